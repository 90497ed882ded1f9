"""Changes in jobs as `event` and `jobs` records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from slurm.as_sonar import sonar_job
from spool.records.event import Event, PolledJob
from spool.records.identity import digest
from spool.records.record import Record, make_record
from spool.records.sonar import JobsAttributes, SlurmJob
from spool.records.times import hour_of, moment

_RECORD_BYTES = 900_000


def event_record(cluster: str, job: PolledJob, happened: float | None, seen: float) -> Record:
    """A change that Slurm gives no time for has the poll's, which is then part of its identity."""
    step = f".{job.step}" if job.step else ""
    fields = digest(msgspec.json.encode(job)).hex()[:16]
    time = happened or seen
    raw = f"{time} {job.job_id}{step} {job.state} {fields}"
    event = Event(moment(time), cluster, "slurm", job.state, str(job.job_id), raw=raw, log="slurm")
    event.seen, event.job = moment(seen), job
    return make_record(event)


def jobs_records(cluster: str, changes: Iterable[tuple[float, PolledJob]]) -> Iterator[Record]:
    """Each record holds changes of one hour, has the time of its last, and stays under 1 MB."""
    by_hour = defaultdict(list)
    for time, job in changes:
        by_hour[hour_of(time)].append((time, job))
    for _, some in sorted(by_hour.items()):
        rows: list[SlurmJob] = []
        size, last = 0, 0.0
        for time, job in sorted(some, key=lambda change: change[0]):
            row = sonar_job(job)
            row_size = len(msgspec.json.encode(row)) + 1
            if rows and size + row_size > _RECORD_BYTES:
                yield make_record(JobsAttributes(moment(int(last)), cluster, rows))
                rows, size = [], 0
            rows.append(row)
            size, last = size + row_size, time
        yield make_record(JobsAttributes(moment(int(last)), cluster, rows))

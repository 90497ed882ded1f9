"""Building `event` and `jobs` records from changed jobs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import itemgetter

import msgspec

from slurm.as_sonar import sonar_job
from slurm.dumps.derived import last_known_time
from spool.records.event import Event, PolledJob
from spool.records.identity import digest
from spool.records.record import Record, make_record
from spool.records.sonar import JobsAttributes, SlurmJob
from spool.records.times import hour_of, moment

_MAX_RECORD_BYTES = 900_000


def event_record(cluster: str, job: PolledJob, happened: float | None, seen: float) -> Record:
    """Return the event for a change. If Slurm gives no time for it, the poll's time becomes part of its identity."""
    return make_record(polled_event(cluster, job, happened, seen))


def polled_event(cluster: str, job: PolledJob, happened: float | None, seen: float) -> Event:
    event = _event(cluster, job, happened or seen, log="slurm")
    event.seen = moment(seen)
    return event


def imported_event_record(cluster: str, job: PolledJob, format_name: str, zone_name: str, imported: datetime) -> Record:
    """Return the event for a row of a dump. Its `log` keeps it from being a duplicate of a polled event."""
    event = _event(cluster, job, last_known_time(job), log=format_name)
    event.dump, event.zone, event.imported = format_name, zone_name, imported
    return make_record(event)


def _event(cluster: str, job: PolledJob, time: float, log: str) -> Event:
    step = f".{job.step}" if job.step else ""
    fields_hash = digest(msgspec.json.encode(job)).hex()[:16]
    raw = f"{time} {job.job_id}{step} {job.state} {fields_hash}"
    return Event(moment(time), cluster, "slurm", job.state, str(job.job_id), raw=raw, log=log, job=job)


def jobs_records(cluster: str, changes: Iterable[tuple[float, PolledJob]]) -> Iterator[Record]:
    """Group changed rows into records. Each covers one hour, has the time of its last row, and is under 1 MB."""
    by_hour = defaultdict(list)
    for time, job in changes:
        by_hour[hour_of(time)].append((time, job))
    for _, changes_of_hour in sorted(by_hour.items()):
        rows: list[SlurmJob] = []
        size_bytes = 0
        last_time = 0.0
        for time, job in sorted(changes_of_hour, key=itemgetter(0)):
            row = sonar_job(job)
            row_bytes = len(msgspec.json.encode(row)) + 1
            if rows and size_bytes + row_bytes > _MAX_RECORD_BYTES:
                yield make_record(JobsAttributes(moment(int(last_time)), cluster, rows))
                rows = []
                size_bytes = 0
            rows.append(row)
            size_bytes += row_bytes
            last_time = time
        yield make_record(JobsAttributes(moment(int(last_time)), cluster, rows))

"""Finding the attempts that a job ID stands for."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from collector.archive.clusters import choose_cluster
from collector.archive.reader import Archive
from collector.jobs.attempts import KINDS, MODELS, runs_of
from collector.jobs.reused_ids import last_use, parent_id
from collector.jobs.runs import CONDOR_SOURCES, REVOKED, JobAttempt, job_id_order, overlaps
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.records.lifecycle import Lifecycle
from spool.records.sonar import JobsAttributes
from spool.records.times import HOUR

_ID = re.compile(r"[0-9]{1,18}(?:[_+.][0-9]{1,18})?")


def normalised_id(job_id: str) -> str:
    """Return a job ID without leading zeros. Raises UsageError."""
    if not _ID.fullmatch(job_id):
        raise UsageError(f"Invalid job ID {job_id!r}. Use an ID such as 123, 123_4, 123+1 or 3758.0")
    return re.sub(r"[0-9]+", lambda number: str(int(number[0])), job_id)


def choose_attempts(
    archive: Archive, job_id: str, query: Query, found: list[JobAttempt], attempt: int | None
) -> tuple[str, list[tuple[JobAttempt, list[JobAttempt]]]]:
    """Return the cluster, and for each part of the job the attempt to show together with all of its attempts."""
    if not found:
        where = " in that time range" if query.start or query.end < math.inf else ""
        raise JobspoolError(f"Job {job_id} not found{where}. Run `jobspool jobs` to list the known jobs")
    cluster = choose_cluster(archive, {run.cluster for run in found}, f"a job {job_id}")
    found = [run for run in found if run.cluster == cluster]
    by_part: dict[str, list[JobAttempt]] = {}
    for run in last_use([run for run in found if run.source not in CONDOR_SOURCES] or found):
        earlier = by_part.get(run.full_id, [])
        by_part[run.full_id] = [*earlier, run] if earlier and (run.attempt or 0) > (earlier[-1].attempt or 0) else [run]
    # Until an array's last task starts, its pending tasks have the array's own ID.
    if any(runs[-1].job_id == job_id != name for name, runs in by_part.items()):
        by_part.pop(job_id, None)
    chosen = [(one, attempts) for attempts in by_part.values() if (one := _choose_attempt(attempts, attempt))]
    if not chosen:
        numbers = sorted({run.attempt or 1 for attempts in by_part.values() for run in attempts})
        raise JobspoolError(f"Job {job_id} has no attempt {attempt}. Its attempts are: {', '.join(map(str, numbers))}")
    chosen.sort(key=lambda pair: job_id_order(pair[0].full_id))
    return cluster, chosen


def scheduled_attempts(archive: Archive, job_id: str, query: Query) -> list[JobAttempt]:
    """Return the attempts with this ID that a scheduler has recorded."""

    def records() -> Iterator[JobsAttributes | Lifecycle]:
        wanted = Query(KINDS, query.clusters, job=job_id)
        for first, last in hour_ranges({mention.hour for mention in archive.mentions(wanted)}, 1):
            yield from archive.records(replace(wanted, start=first * HOUR, end=(last + 1) * HOUR), *MODELS)

    def is_named(run: JobAttempt) -> bool:
        names = (run.job_id, run.full_id, parent_id(run))
        return job_id in names and overlaps(run, query.start, query.end)

    return runs_of(archive.config, records(), is_named, whole=True)


def hour_ranges(hours: set[int], max_step: int) -> list[tuple[int, int]]:
    """Return the first and last hour of each group of hours that are at most `max_step` apart."""
    found: list[tuple[int, int]] = []
    for hour in sorted(hours):
        found.append((found.pop()[0] if found and hour - found[-1][1] <= max_step else hour, hour))
    return found


def _choose_attempt(attempts: list[JobAttempt], number: int | None) -> JobAttempt | None:
    """Return the attempt with this number. Without a number, prefer the last one that started."""
    if number is not None:
        return next((run for run in attempts if (run.attempt or 1) == number), None)
    if attempts[-1].outcome == REVOKED:
        return attempts[-1]
    return ([run for run in attempts if run.start is not None] or attempts)[-1]

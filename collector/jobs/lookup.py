"""Finding the attempts that a job ID stands for."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from collector.archive.clusters import HasOwnCluster, choose_cluster
from collector.archive.reader import Archive
from collector.jobs.attempts import KINDS, MODELS, runs_of
from collector.jobs.pending_tasks import one_for_each_task
from collector.jobs.reused_ids import last_use
from collector.jobs.runs import CONDOR_SOURCES, REVOKED, JobAttempt, job_id_order, overlaps
from collector.lifecycle.job_ids import folded_tasks, is_named_by, job_count, parent_of, task_index
from spool.errors import NotFoundError, UsageError
from spool.query import Query
from spool.records.times import HOUR

_ID = re.compile(r"[0-9]{1,18}(?:[_+.][0-9]{1,18})?")
#: More tasks than this that have not started remain one part, with a folded ID. Each part is analysed in memory.
_MAX_UNFOLDED_TASKS = 20_000

#: Returns the attempts that a job ID stands for, in the order in which they began.
AttemptsOf = Callable[[str, Query], list[JobAttempt]]


def is_job_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def normalised_id(job_id: str) -> str:
    """Return a job ID without leading zeros. Raises UsageError."""
    if not is_job_id(job_id):
        raise UsageError(f"Invalid job ID {job_id!r}. Use an ID such as 123, 123_4, 123+1 or 3758.0")
    return re.sub(r"[0-9]+", lambda number: str(int(number[0])), job_id)


def choose_attempts(
    site: HasOwnCluster, job_id: str, query: Query, found: list[JobAttempt], attempt: int | None
) -> tuple[str, list[tuple[JobAttempt, list[JobAttempt]]]]:
    """Return the cluster, and for each part of the job the attempt to show together with all of its attempts."""
    if not found:
        where = " in that time range" if query.start or query.end < math.inf else ""
        raise NotFoundError(f"Job {job_id} not found{where}", "Run `jobspool jobs` to list the known jobs")
    cluster = choose_cluster(site, {run.cluster for run in found}, f"a job {job_id}")
    found = [run for run in found if run.cluster == cluster]
    by_part: dict[str, list[JobAttempt]] = {}
    for run in _unfolded(last_use([run for run in found if run.source not in CONDOR_SOURCES] or found)):
        earlier = by_part.get(run.full_id, [])
        by_part[run.full_id] = [*earlier, run] if earlier and (run.attempt or 0) > (earlier[-1].attempt or 0) else [run]
    # If the records do not list an array's pending tasks, they have only the array's own ID.
    if any(runs[-1].job_id == job_id != name for name, runs in by_part.items()):
        by_part.pop(job_id, None)
    chosen = [(one, attempts) for attempts in by_part.values() if (one := _choose_attempt(attempts, attempt))]
    if not chosen:
        numbers = sorted({run.attempt or 1 for attempts in by_part.values() for run in attempts})
        raise NotFoundError(
            f"Job {job_id} has no attempt {attempt}", f"Its attempts are: {', '.join(map(str, numbers))}"
        )
    chosen.sort(key=lambda pair: job_id_order(pair[0].full_id))
    return cluster, chosen


def check_no_attempt(job_id: str, attempt: int | None) -> None:
    """Raise JobspoolError if an attempt was chosen of a job that appears only in samples."""
    if attempt not in (None, 1):
        raise NotFoundError(f"Job {job_id} appears only in samples, which have no attempt numbers", "Omit --attempt")


def _unfolded(runs: list[JobAttempt]) -> Iterator[JobAttempt]:
    for run in runs:
        yield from one_for_each_task([run]) if job_count(run.full_id) <= _MAX_UNFOLDED_TASKS else [run]


def scheduled_attempts(archive: Archive, job_id: str, query: Query) -> list[JobAttempt]:
    """Return the attempts with this ID that a scheduler has recorded. A pending task has its array's lifecycle."""

    def is_wanted(run: JobAttempt) -> bool:
        return is_named_by(job_id, run.job_id, run.full_id) and overlaps(run, query.start, query.end)

    def attempts_in_records_of(mentioned_id: str) -> list[JobAttempt]:
        queries = queries_for_job(archive, Query(KINDS, query.clusters, job=mentioned_id))
        records = (record for of_hours in queries for record in archive.records(of_hours, *MODELS))
        return runs_of(archive.config, records, is_wanted, whole=True)

    index = task_index(job_id)
    if index is None:
        return attempts_in_records_of(job_id)
    # Only the array's records have a task that has not started. In `jobs` records, all of those look like task 0.
    found = (attempts_in_records_of(job_id) if index else []) or attempts_in_records_of(parent_of(job_id))
    found = [run for run in found if is_wanted(run)]  # it may have been removed from the pending tasks since
    for run in found:
        if folded_tasks(run.full_id):
            run.full_id = job_id
    return found


def queries_for_job(archive: Archive, query: Query) -> Iterator[Query]:
    """Yield the query once for each range of hours in which its job has records."""
    for first, last in hour_ranges({mention.hour for mention in archive.mentions(query)}, 1):
        yield replace(query, start=first * HOUR, end=(last + 1) * HOUR)


def hour_ranges(hours: set[int], max_step: int) -> list[tuple[int, int]]:
    """Return the first and last hour of each group of hours that are at most `max_step` apart."""
    found: list[tuple[int, int]] = []
    for hour in sorted(hours):
        if found and hour - found[-1][1] <= max_step:
            found[-1] = found[-1][0], hour
        else:
            found.append((hour, hour))
    return found


def _choose_attempt(attempts: list[JobAttempt], number: int | None) -> JobAttempt | None:
    """Return the attempt with this number. Without a number, prefer the last one that started."""
    if number is not None:
        return next((run for run in attempts if (run.attempt or 1) == number), None)
    if attempts[-1].outcome == REVOKED:
        return attempts[-1]
    return ([run for run in attempts if run.start is not None] or attempts)[-1]

"""A user's other runs of the same job, which show what it needs."""

import glob
from collections.abc import Callable, Iterable
from contextlib import suppress

from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.jobs import computing_limit
from collector.jobs.listing import list_jobs
from collector.jobs.selection import JobFilter
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import parent_of
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of

_RECENT_SECONDS = 30 * DAY
_MAX_RUNS = 10
#: The names that Slurm gives to unrelated jobs.
_DEFAULT_NAMES = frozenset({"wrap", "sbatch", "allocation", "interactive", "bash", "sh", "zsh", "csh", "tcsh"})

#: Returns the rows that match a query and a filter.
ListRows = Callable[[Query, JobFilter], Iterable[JobStats]]


def similar_runs(config: Config, job: JobStats, list_rows: ListRows) -> list[JobStats]:
    """Return the last few runs within 30 days of the job, and all other tasks of its array, with the latest first.

    They have its user, name and number of nodes, and they succeeded or reached their limit of time or memory.
    """
    if not (job.user and job.name and job.end_time) or job.source != "slurm" or job.name in _DEFAULT_NAMES:
        return []
    end = hour_of(job.end_time.timestamp()) * HOUR
    clusters = config.all_cluster_names(job.cluster)
    query = Query(clusters=clusters, start=max(end - _RECENT_SECONDS, 0), end=end + _RECENT_SECONDS)
    patterns = {"user": [glob.escape(job.user)], "name": [glob.escape(job.name)]}
    patterns["outcome"] = ["succeeded", "timeout", "failed"]
    rows = list_rows(query, JobFilter(patterns))
    similar = [row for row in rows if _is_whole(row, query) and _is_similar(row, job)]
    similar.sort(key=lambda row: -row.end_time.timestamp() if row.end_time else 0)
    array_id = parent_of(job.full_id)
    return [row for index, row in enumerate(similar) if index < _MAX_RUNS or parent_of(row.full_id) == array_id]


def rows_if_quick(archive: Archive, query: Query, job_filter: JobFilter) -> Iterable[JobStats]:
    """Return the archive's rows, unless they would have to be computed from many records."""
    # Damage in the hours of other jobs is no problem of this job's report.
    archive = archive.without_reporting()
    archive.max_records_to_compute = computing_limit.FEW_RECORDS
    with suppress(computing_limit.TooMuchToComputeError):
        return list_jobs(archive, query, job_filter)
    archive.log_once("Other runs of this job are left out, because the query tables are missing or out of date")
    return []


def _is_whole(row: JobStats, query: Query) -> bool:
    """Return False for a row that reaches outside the range. It has only the peak of the part inside it."""
    if not (row.start_time and row.end_time):
        return False
    return query.start <= row.start_time.timestamp() and row.end_time.timestamp() <= query.end


def _is_similar(row: JobStats, job: JobStats) -> bool:
    is_same_component = row.full_id.partition("+")[2] == job.full_id.partition("+")[2]
    shows_needs = row.outcome != "failed" or row.state == "OUT_OF_MEMORY"
    return row.job_id != job.job_id and len(row.nodes) == len(job.nodes) and is_same_component and shows_needs

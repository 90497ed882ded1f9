"""A user's other successful runs of the same job."""

import glob
import heapq

from collector.archive.reader import Archive
from collector.jobs.listing import list_jobs
from collector.jobs.selection import JobFilter
from collector.jobs.stats import JobStats
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of

_RECENT_SECONDS = 30 * DAY
_MAX_RUNS = 10
#: The names that Slurm gives to unrelated jobs.
_DEFAULT_NAMES = frozenset({"wrap", "sbatch", "allocation", "interactive", "bash", "sh", "zsh", "csh", "tcsh"})


def similar_runs(archive: Archive, job: JobStats) -> list[JobStats]:
    """Return the last few successful runs, within 30 days of the job, with its user, name and number of nodes."""
    if not (job.user and job.name and job.end_time) or job.source != "slurm" or job.name in _DEFAULT_NAMES:
        return []
    end = hour_of(job.end_time.timestamp()) * HOUR
    clusters = archive.config.all_cluster_names(job.cluster)
    query = Query(clusters=clusters, start=max(end - _RECENT_SECONDS, 0), end=end + _RECENT_SECONDS)
    patterns = {"user": [glob.escape(job.user)], "name": [glob.escape(job.name)], "outcome": ["succeeded"]}

    def is_similar(row: JobStats) -> bool:
        # A row that reaches outside the range has only the peak of the part inside it.
        is_whole = row.start_time and row.end_time and query.start <= row.start_time.timestamp()
        is_whole = is_whole and row.end_time and row.end_time.timestamp() <= query.end
        return bool(is_whole) and row.job_id != job.job_id and len(row.nodes) == len(job.nodes)

    # Damage in the hours of other jobs is no problem of this job's report.
    rows = filter(is_similar, list_jobs(archive.without_reporting(), query, JobFilter(patterns)))
    return heapq.nlargest(_MAX_RUNS, rows, key=lambda row: row.end_time.timestamp() if row.end_time else 0)

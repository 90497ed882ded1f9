"""The rows and the totals of `jobs`."""

import functools
from collections.abc import Iterator

from collector.archive.reader import Archive
from collector.jobs.edges import EdgeHours
from collector.jobs.many_jobs import computed_rows
from collector.jobs.selection import JobFilter
from collector.jobs.stats import JobStats
from collector.jobs.totals import Total, totals
from collector.summaries.reader import summaries_of_hour
from spool.query import Query

_ALL_JOBS = JobFilter()


def list_jobs(archive: Archive, query: Query, job_filter: JobFilter = _ALL_JOBS) -> Iterator[JobStats]:
    """Yield a row for each attempt in the query's clusters and range, in the order in which they began."""
    edges = EdgeHours(functools.partial(summaries_of_hour, archive))
    rows = (row.within(query.start, query.end, edges.read_segment) for row in computed_rows(archive, query))
    return filter(job_filter.matches, rows)


def total_jobs(archive: Archive, query: Query, field: str, job_filter: JobFilter = _ALL_JOBS) -> list[Total]:
    """Return the totals of those rows for each value of a field."""
    return totals(list_jobs(archive, query, job_filter), field)

"""The tables that are computed from several records. They have no revisions, so their rows can be added up."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from collector.archive.reader import Archive
from collector.jobs.listing import list_jobs
from collector.jobs.stats import JobStats
from collector.nodes.interval_rows import IntervalRow, interval_rows
from collector.sql.tables import Table, build_table
from collector.sql.usage_rows import JobHour, NodeHour, job_hours, node_hours
from spool.query import Query

JOB_STATS = "job_stats"


class DerivedTable(NamedTuple):
    #: The type of a row. It has a `cluster`, and no nested objects.
    row_type: type
    rows: Callable[[Archive, Query], Iterator[object]]


def _job_stats(archive: Archive, query: Query) -> Iterator[JobStats]:
    """Yield the rows of `jobs`. Like every table that has no `node` column, it is not filtered by node."""
    return list_jobs(archive, replace(query, nodes=frozenset()))


DERIVED_TABLES = {
    JOB_STATS: DerivedTable(JobStats, _job_stats),
    "job_usage": DerivedTable(JobHour, job_hours),
    "node_usage": DerivedTable(NodeHour, node_hours),
    "node_states": DerivedTable(IntervalRow, interval_rows),
}


@functools.cache
def derived_table(name: str) -> Table:
    return build_table(name, DERIVED_TABLES[name].row_type)

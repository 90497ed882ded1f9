"""Listing and adding up attempts within a range of time, wherever their rows come from."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from collector.jobs.figures import SAMPLES
from collector.jobs.pending_tasks import one_for_each_task
from collector.jobs.profile import evenly_cut
from collector.jobs.rows import AttemptRow
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.sums import Sums
from spool.query import Query

_ROWS_AT_A_TIME = 1000


def _is_evident(row: JobStats) -> bool:
    """Return False for a job that only samples show, in a gap in them. It is not known to have run then."""
    return bool(row.samples) or row.source != SAMPLES


def _without_counters(row: AttemptRow) -> AttemptRow:
    """Remove the figures that no sum needs. Cutting them to a period takes longer than cutting all the others."""
    stats = replace(row.stats, cpu_seconds=None, sampled_cpu_seconds=None, gpu_seconds=None, peak_memory_kb=None)
    return replace(row, stats=stats)


class JobPage(NamedTuple):
    rows: list[JobStats]
    #: The number of rows on all pages.
    total: int


class Rows(ABC):
    """The attempts in a query's clusters and range that match a filter."""

    #: The time up to which running jobs are counted, if that is not the present.
    counted_until = math.inf

    def __init__(self, query: Query, job_filter: JobFilter) -> None:
        self._query, self._filter = query, job_filter

    @abstractmethod
    def _whole_rows(self) -> Iterable[AttemptRow]:
        """Return the attempts that overlap the range, in the order in which they began."""

    @abstractmethod
    def _within(self, row: AttemptRow, start: float, end: float) -> JobStats:
        """Return the row with only the hours that belong to a range of time."""

    def rows(self) -> Iterator[JobStats]:
        """Yield the rows in the order in which the attempts began. An array's pending tasks share one row."""
        return self._in_range(self._whole_rows())

    def jobs(self, order: SortOrder | None = None) -> Iterator[JobStats]:
        """Like `rows`, but in any order, and with a row for each pending task."""
        rows = self.rows()
        if order is None:
            return one_for_each_task(rows)
        # An array can have millions of pending tasks. They differ only in their IDs, so they can be sorted as one row.
        return one_for_each_task(order.sort(one_for_each_task(rows) if order.field == "full_id" else rows))

    def whole_jobs(self) -> Iterator[JobStats]:
        """Like `rows`, but with the figures of the whole attempts. The filter applies to those too."""
        return filter(self._filter.matches, (row.stats for row in self._whole_rows()))

    def page(self, order: SortOrder | None, offset: int, count: int) -> JobPage:
        """Return a part of `whole_jobs`, by default with the newest first. Rows that are equal keep that order."""
        # Only the rows up to the end of the page are kept.
        remaining, total = self.whole_jobs(), 0
        first_rows: list[JobStats] = []
        while newer := list(itertools.islice(remaining, max(_ROWS_AT_A_TIME, len(first_rows)))):
            total += len(newer)
            rows = newer[::-1] + first_rows
            first_rows = (order.sort(rows) if order else rows)[: offset + count]
        return JobPage(first_rows[offset:], total)

    def add_to(self, sums: Sums) -> None:
        """Add the rows to the sums. An attempt that crosses the boundary of a period is split."""
        self._add_rows(sums, self._whole_rows())

    def _add_rows(self, sums: Sums, rows: Iterable[AttemptRow]) -> None:
        # The filter applies to the whole range, so that the periods add up to it. Patterns need no figures.
        has_only_patterns = self._filter.has_only_patterns
        for row in rows:
            if not (self._filter.matches(row.stats) if has_only_patterns else list(self._in_range([row]))):
                continue
            plain = _without_counters(row)
            for period in sums.calendar.between(row.first, row.last):
                if row.overlaps(period.start, period.end):
                    part = self._within(plain, period.start, period.end)
                    if _is_evident(part):
                        sums.add_row(period, part, row.first)

    def _in_range(self, rows: Iterable[AttemptRow]) -> Iterator[JobStats]:
        in_range = (self._within(row, self._query.start, self._query.end) for row in rows)
        return filter(self._filter.matches, filter(_is_evident, in_range))


class GivenRows(Rows):
    """Rows that come without the summaries. Within an hour, an attempt's use is taken to be even.

    `read` returns whole rows in the order in which the attempts began. It may return more than the query wants.
    """

    def __init__(self, query: Query, job_filter: JobFilter, read: Callable[[], Iterable[AttemptRow]]) -> None:
        super().__init__(query, job_filter)
        self._read = read

    def _whole_rows(self) -> Iterable[AttemptRow]:
        query = self._query
        return (
            row
            for row in self._read()
            if query.wants_cluster(row.stats.cluster) and row.overlaps(query.start, query.end)
        )

    def _within(self, row: AttemptRow, start: float, end: float) -> JobStats:
        return row.within(start, end, lambda _, first, last: evenly_cut(row.profile, first, last))

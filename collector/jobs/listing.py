"""The rows and the totals of `jobs`. They come from the query tables, and from the archive where those are outdated."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from collector.archive.reader import Archive
from collector.jobs.computing_limit import check_limit
from collector.jobs.edges import EdgeHours
from collector.jobs.row_sets import JobPage, Rows
from collector.jobs.rows import AttemptRow
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.sums import Sums
from collector.jobs.tables.paging import ColumnSelection, page_of
from collector.jobs.tables.reader import Tables
from collector.summaries.live import SealedAndLive
from collector.summaries.published import directory_of
from collector.summaries.reader import summaries_of_hour
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of
from spool.records.usage import Usage

_ALL_JOBS = JobFilter()


def list_jobs(
    archive: Archive, query: Query, job_filter: JobFilter = _ALL_JOBS, order: SortOrder | None = None
) -> Iterator[JobStats]:
    """Yield a row for each attempt in the query's clusters and range, by default in the order in which they began."""
    return Listing(archive, query, job_filter).jobs(order)


class Listing(Rows):
    """The attempts in the query's clusters and range. With `read_once`, they can be listed or added up only once."""

    def __init__(self, archive: Archive, query: Query, job_filter: JobFilter, *, read_once: bool = True) -> None:
        super().__init__(query, job_filter)
        self._archive = archive
        self._tables = Tables.open(archive, query)
        self._outdated_from = self._tables.outdated_from if self._tables else 0
        self.counted_until = self._tables.counted_until if self._tables else math.inf
        self._edges = EdgeHours(self._summaries_of)
        self._computed: Iterable[AttemptRow] = self._compute()
        if self._tables and query.start < self._outdated_from:
            self._computed = list(self._computed)
            self._tables.replace(self._computed)
        elif not read_once:
            self._computed = list(self._computed)

    def _whole_rows(self) -> Iterable[AttemptRow]:
        stored = self._tables.rows(self._filter) if self._tables else iter(())
        return heapq.merge(stored, self._wanted_computed(), key=lambda row: row.order)

    def page(self, order: SortOrder | None, offset: int, count: int) -> JobPage:
        if not self._tables or self._query.start >= self._outdated_from:  # every row is computed
            return super().page(order, offset, count)
        computed = [row for row in self._wanted_computed() if self._filter.matches(row.stats)]
        return page_of([*self._tables.select(self._filter), ColumnSelection.of_rows(computed)], order, offset, count)

    def add_to(self, sums: Sums) -> None:
        stored = self._tables.add_sums(sums, self._filter) if self._tables else ()
        self._add_rows(sums, itertools.chain(stored, self._wanted_computed()))

    def _within(self, row: AttemptRow, start: float, end: float) -> JobStats:
        return row.within(start, end, self._edges.read_segment)

    def _wanted_computed(self) -> Iterator[AttemptRow]:
        return (row for row in self._computed if row.overlaps(self._query.start, self._query.end))

    def _compute(self) -> Iterator[AttemptRow]:
        """Return the rows that the tables do not have."""
        if self._outdated_from == math.inf:
            return iter(())
        from collector.jobs.many_jobs import computed_rows

        query, start = self._query, max(self._query.start, self._outdated_from)
        self._check_if_slow(start)
        outdated = self._tables.outdated if self._tables else []
        return computed_rows(
            self._archive,
            replace(query, start=start, end=max(query.end, start + 1)),
            look_back_to=min((attempt.begin for attempt in outdated), default=math.inf),
            other_jobs={(attempt.cluster, attempt.job_id) for attempt in outdated} if query.start < start else set(),
        )

    def _check_if_slow(self, start: float) -> None:
        """Say if computing the rows will take long. Raises TooMuchToComputeError."""
        archive = self._archive
        # The last day is quickly computed, and a stopped collector is for `status` to report.
        last_hour = hour_of(archive.now - DAY) if self._tables else hour_of(archive.now)
        check_limit(archive, self._query, hour_of(start if self._tables else max(start - DAY, 0)), last_hour)
        clusters = filter(self._query.wants_cluster, archive.sealed_clusters())
        if any(any(archive.sealed_hours(cluster, hour_of(start), last_hour)) for cluster in clusters):
            state = "out of date" if self._tables else "missing or unreadable"
            archive.log_once(
                f"The query tables in {directory_of(archive.store)} are {state}, so this is slow. "
                "Run `jobspool summarise`, or wait for the collector"
            )

    def _summaries_of(self, cluster: str, hour: int) -> Iterable[Usage]:
        if (hour + 1) * HOUR > self._outdated_from:
            return summaries_of_hour(self._archive, cluster, hour)
        return self._published_summaries.of_hour(cluster, hour)

    @functools.cached_property
    def _published_summaries(self) -> SealedAndLive:
        return SealedAndLive(self._archive, self._tables.live_summaries() if self._tables else {})

"""Reading the query tables. This takes no lock and needs no write access."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from operator import itemgetter, not_
from typing import NamedTuple, Self

from collector.archive.reader import Archive
from collector.jobs.rows import AttemptRow
from collector.jobs.runs import AttemptOrder, is_in_range
from collector.jobs.selection import FieldTest, JobFilter
from collector.jobs.sums import Sums
from collector.jobs.tables.catalog import Catalog, Day, current_catalog
from collector.jobs.tables.day_file import DayFile
from collector.jobs.tables.paging import ColumnSelection
from collector.summaries.live import LiveSummaries
from collector.summaries.published import Published, decode_live, outdated_from, read_table_file
from spool.errors import DamageError
from spool.query import Query
from spool.records.times import HOUR


class OutdatedAttempt(NamedTuple):
    cluster: str
    job_id: str
    begin: float


def _outdated_attempts(archive: Archive, days: list[Day], time: float) -> Iterator[OutdatedAttempt]:
    for day in (day for day in days if day.last >= time):
        file = DayFile(read_table_file(archive.store, day.file))
        for job_id, begin, first, last in zip(*map(file.column, ("job_id", "begin", "first", "last")), strict=True):
            if is_in_range(first, last, time, math.inf):
                yield OutdatedAttempt(day.cluster, job_id, begin)


def _add_whole_rows(sums: Sums, day: Day, file: DayFile, indexes: Sequence[int]) -> Sequence[int]:
    """Add the rows that lie within one period, and return the indexes of the others."""
    # Most of the attempts that ended on a day ran in the last of its periods.
    for period in reversed(list(sums.calendar.between(day.first, day.last))):
        if period.start <= day.first and day.last < period.end:
            sums.add(period, file.column, indexes)
            return []
        if not indexes:
            break
        times = zip(*(file.values(name, indexes) for name in ("first", "last", "held_from", "held_until")), strict=True)
        is_inside = [
            period.start <= min(first, held_from) and max(last, held_until) < period.end
            for first, last, held_from, held_until in times
        ]
        sums.add(period, file.column, list(compress(indexes, is_inside)))
        indexes = list(compress(indexes, map(not_, is_inside)))
    return indexes


def outdated_for(archive: Archive, query: Query, published: Published) -> float:
    """Return the time from which the tables cannot answer a query. It is infinite if they can answer all of it."""
    time = outdated_from(archive, published)
    if published.future_from and published.future_from < query.end < math.inf:
        return min(time, published.future_from)
    return time


def report_damage(archive: Archive, query: Query, published: Published) -> None:
    """Report the records that the collector could not read, and that the query's rows may lack."""
    for cluster, hour, problem in published.damage:
        if query.wants_cluster(cluster) and hour >= query.first_hour:  # a job's record can be later than the job
            archive.report_problem(DamageError(problem))


class Tables:
    """The rows for one query. They leave out the attempts that reach the time `outdated_from`."""

    def __init__(self, archive: Archive, query: Query, catalog: Catalog) -> None:
        """Raises OSError or DamageError. All files are read here, because the collector may soon delete them."""
        self._query = query
        published = catalog.published
        self.outdated_from = outdated_for(archive, query, published)
        #: The time up to which running jobs are counted, if that is not the present.
        self.counted_until = published.time if published.follows_clock and self.outdated_from == math.inf else math.inf
        days = [day for day in catalog.days if query.wants_cluster(day.cluster)]
        #: The attempts that are left out, because they reach the outdated time.
        self.outdated = list(_outdated_attempts(archive, days, self.outdated_from))
        self._replacements: dict[str, list[AttemptRow]] = defaultdict(list)
        until = min(query.end, self.outdated_from)
        wanted = [day for day in days if day.first < until and day.last >= query.start and query.start < until]
        self._files = [(day, read_table_file(archive.store, day.file)) for day in wanted]
        cuts_an_hour = any(time % HOUR for time in (query.start, query.end) if time < math.inf)
        self._live = read_table_file(archive.store, published.live) if cuts_an_hour else None
        report_damage(archive, query, published)

    @classmethod
    def open(cls, archive: Archive, query: Query) -> Self | None:
        """Return the tables, or None if they are missing, unreadable, damaged, or of another release or config."""
        for _ in range(2):  # the collector may have replaced them meanwhile
            if catalog := current_catalog(archive):
                with suppress(OSError, DamageError):
                    return cls(archive, query, catalog)
        return None

    def replace(self, rows: Iterable[AttemptRow]) -> None:
        """Also leave out the stored rows that these rows stand for. A changed attempt can have other times."""
        for row in rows:
            self._replacements[row.stats.job_id].append(row)

    def live_summaries(self) -> LiveSummaries:
        return decode_live(self._live) if self._live else {}

    def rows(self, job_filter: JobFilter) -> Iterator[AttemptRow]:
        """Yield the rows that match the filter's patterns, in the order in which the attempts began."""
        tests = JobFilter(job_filter.patterns).field_tests()

        def of_day(day: Day, data: bytes) -> Iterator[tuple[AttemptOrder, AttemptRow | None]]:
            yield (day.begin, 0, "", 0), None  # so that a file is decoded only when its turn has come
            file = DayFile(data)
            for row in file.rows(self._indexes(day, file, tests), self._query.start, self._query.end):
                yield row.order, row

        merged = heapq.merge(*(of_day(day, data) for day, data in self._files), key=itemgetter(0))
        return (row for _, row in merged if row)

    def add_sums(self, sums: Sums, job_filter: JobFilter) -> Iterator[AttemptRow]:
        """Add the rows that match the filter. Yield instead those that need more than their columns to be added."""
        tests = JobFilter(job_filter.patterns).field_tests()
        for day, data in self._files:
            file = DayFile(data)
            remaining = self._indexes(day, file, tests)
            if job_filter.has_only_patterns:
                remaining = _add_whole_rows(sums, day, file, remaining)
            yield from file.rows(remaining, 0, 0)

    def select(self, job_filter: JobFilter) -> list[ColumnSelection]:
        """Return the rows of each file whose whole attempts match the filter."""
        tests = job_filter.field_tests()
        files = ((day, DayFile(data)) for day, data in self._files)
        return [ColumnSelection(file.column, file.stats, self._indexes(day, file, tests)) for day, file in files]

    def _indexes(self, day: Day, file: DayFile, tests: list[FieldTest]) -> Sequence[int]:
        start, end = self._query.start, self._query.end
        indexes: Sequence[int] = range(day.count)
        if day.first < start or day.last >= min(end, self.outdated_from):
            times = zip(file.column("first"), file.column("last"), strict=True)
            indexes = [
                index
                for index, (first, last) in enumerate(times)
                if is_in_range(first, last, start, end) and not is_in_range(first, last, self.outdated_from, math.inf)
            ]
        if self._replacements and not self._replacements.keys().isdisjoint(file.column("job_id")):
            job_ids = file.column("job_id")
            suspects = [index for index in indexes if job_ids[index] in self._replacements]
            rows = zip(suspects, file.rows(suspects, 0, math.inf), strict=True)
            replaced = {index for index, row in rows if any(map(row.is_same_as, self._replacements[row.stats.job_id]))}
            indexes = [index for index in indexes if index not in replaced]
        for name, test in tests:
            values = file.column(name) if len(indexes) == day.count else file.values(name, indexes)
            indexes = list(compress(indexes, map(test, values)))
        return indexes

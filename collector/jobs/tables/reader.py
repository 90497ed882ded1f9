"""Reading the query tables. This takes no lock and needs no write access."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from operator import itemgetter
from typing import Self

from collector.archive.reader import Archive
from collector.jobs.rows import AttemptRow
from collector.jobs.runs import AttemptOrder, is_in_range
from collector.jobs.selection import JobFilter
from collector.jobs.tables.catalog import Catalog, Day, fingerprint_of, read_catalog
from collector.jobs.tables.day_file import DayFile
from collector.jobs.totals import SUMMED, Totals
from collector.summaries.live import LiveSummaries
from collector.summaries.published import decode_live, outdated_from, read_table_file
from spool.errors import DamageError
from spool.query import Query
from spool.records.times import HOUR


class Tables:
    """The rows for one query. They leave out the attempts that reach the time `outdated_from`."""

    def __init__(self, archive: Archive, query: Query, catalog: Catalog) -> None:
        """Raises OSError or DamageError. All files are read here, because the collector may soon delete them."""
        self._query = query
        published = catalog.published
        self.outdated_from = outdated_from(archive, published)
        if published.future_from and published.future_from < query.end < math.inf:
            self.outdated_from = min(self.outdated_from, published.future_from)
        days = [day for day in catalog.days if query.wants_cluster(day.cluster)]
        #: When the first of the attempts began that are left out.
        self.outdated_begin = min((day.begin for day in days if day.last >= self.outdated_from), default=math.inf)
        until = min(query.end, self.outdated_from)
        wanted = [day for day in days if day.first < until and day.last >= query.start and query.start < until]
        self._files = [(day, read_table_file(archive.store, day.file)) for day in wanted]
        cuts_an_hour = any(time % HOUR for time in (query.start, query.end) if time < math.inf)
        self._live = read_table_file(archive.store, published.live) if cuts_an_hour else None

    @classmethod
    def open(cls, archive: Archive, query: Query) -> Self | None:
        """Return the tables, or None if they are missing, unreadable, damaged, or of another release or config."""
        for _ in range(2):  # the collector may have replaced them meanwhile
            catalog = read_catalog(archive.store)
            if catalog and catalog.fingerprint == fingerprint_of(archive.config):
                with suppress(OSError, DamageError):
                    return cls(archive, query, catalog)
        return None

    def live_summaries(self) -> LiveSummaries:
        return decode_live(self._live) if self._live else {}

    def rows(self, job_filter: JobFilter) -> Iterator[AttemptRow]:
        """Yield the rows that match the filter's patterns, in the order in which the attempts began."""

        def of_day(day: Day, data: bytes) -> Iterator[tuple[AttemptOrder, AttemptRow | None]]:
            yield (day.begin, 0, "", 0), None  # so that a file is decoded only when its turn has come
            file = DayFile(data)
            for row in file.rows(self._indexes(day, file, job_filter), self._query.start, self._query.end):
                yield row.order, row

        merged = heapq.merge(*(of_day(day, data) for day, data in self._files), key=itemgetter(0))
        return (row for _, row in merged if row)

    def add_totals(self, totals: Totals, field: str, job_filter: JobFilter) -> Iterator[AttemptRow]:
        """Add up the rows that match the filter's patterns. Yield instead those that reach outside the range."""
        start, end = self._query.start, self._query.end
        for day, data in self._files:
            file = DayFile(data)
            indexes = self._indexes(day, file, job_filter)
            if day.first < start or day.last > end:
                held = zip(file.values("held_from", indexes), file.values("held_until", indexes), strict=True)
                is_inside = [start <= held_from and held_until <= end for held_from, held_until in held]
                yield from file.rows(list(compress(indexes, (not inside for inside in is_inside))), start, end)
                indexes = list(compress(indexes, is_inside))
            by_group = defaultdict(list)
            for index, group in zip(indexes, file.values(field, indexes), strict=True):
                by_group[group].append(index)
            for group, of_group in by_group.items():
                totals.add(group, len(of_group), [sum(filter(None, file.values(name, of_group))) for name in SUMMED])

    def _indexes(self, day: Day, file: DayFile, job_filter: JobFilter) -> Sequence[int]:
        start, end = self._query.start, self._query.end
        indexes: Sequence[int] = range(day.count)
        if day.first < start or day.last >= min(end, self.outdated_from):
            times = zip(file.column("first"), file.column("last"), strict=True)
            indexes = [
                index
                for index, (first, last) in enumerate(times)
                if is_in_range(first, last, start, end) and not is_in_range(first, last, self.outdated_from, math.inf)
            ]
        for name in job_filter.pattern_fields:
            matching = {value for value in set(file.column(name)) if job_filter.matches_field(name, value)}
            indexes = list(compress(indexes, map(matching.__contains__, file.values(name, indexes))))
        return indexes

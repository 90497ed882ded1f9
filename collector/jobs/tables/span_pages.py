"""Finding a page of jobs from the indexes of the spans, without reading the other rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any

from collector.archive.reader import Archive
from collector.jobs.row_sets import JobPage
from collector.jobs.selection import FieldTest, JobFilter, Limits, SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.tables.catalog import Span, current_catalog
from collector.jobs.tables.paging import page_of
from collector.jobs.tables.reader import outdated_for, report_damage
from collector.jobs.tables.span_file import INDEXED_FIELDS, SpanFile
from collector.summaries.published import directory_of
from spool.errors import DamageError
from spool.query import Query


class _SpanSelection:
    """The Selection of a span's rows that are in the query's range and pass some tests."""

    def __init__(self, file: SpanFile, span: Span, query: Query, tests: list[FieldTest]) -> None:
        self._file = file
        self._column = cache(file.column)
        parts = [file.index(name).matching(test) for name, test in tests]
        if span.first < query.start:  # these two conditions are those of `is_in_range`
            ends_later = file.index("last").matching(Limits(math.nextafter(query.start, math.inf), None))
            parts.append(ends_later | file.index("first").matching(Limits(query.start, None)))
        if span.last >= query.end:
            parts.append(file.index("first").matching(Limits(None, math.nextafter(query.end, -math.inf))))
        self._indexes = reduce(set.intersection, parts) if parts else range(span.count)

    def __len__(self) -> int:
        return len(self._indexes)

    def in_order(self, order: SortOrder) -> Iterator[tuple[Any, int]]:
        return self._file.index(order.field).in_order(self._indexes.__contains__, descending=order.descending)

    def value(self, name: str, index: int) -> Any:
        return self._column(name)[index]

    def stats(self, indexes: Sequence[int]) -> list[JobStats]:
        return self._file.stats(indexes)


def page_from_spans(
    archive: Archive, query: Query, job_filter: JobFilter, order: SortOrder | None, offset: int, count: int
) -> JobPage | None:
    """Return what `Rows.page` does, or None if the spans are missing, damaged or outdated, or lack a field."""
    tests, catalog = job_filter.field_tests(), current_catalog(archive)
    fields = [*(name for name, _ in tests), *([order.field] if order else [])]
    if not (catalog and catalog.has_all_spans and set(fields) <= set(INDEXED_FIELDS)):
        return None
    if query.start >= query.end or outdated_for(archive, query, catalog.published) < math.inf:
        return None
    report_damage(archive, query, catalog.published)
    directory = directory_of(archive.store)
    with suppress(OSError, DamageError):
        selections = [
            _SpanSelection(SpanFile(directory, span), span, query, tests)
            for span in catalog.spans
            if query.wants_cluster(span.cluster) and span.first < query.end and span.last >= query.start
        ]
        return page_of(selections, order, offset, count)
    return None

"""Finding one page of rows from their columns. Each file is sorted alone, and all are merged up to the page."""

import heapq
import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from collector.jobs.row_sets import JobPage
from collector.jobs.rows import AttemptRow
from collector.jobs.selection import SortOrder
from collector.jobs.stats import JobStats

#: A page whose files have more rows than this is built without keeping their columns, which would flood the cache.
_MAX_ROWS_TO_KEEP = 30_000
_SMALL_SHARE = 0.25


class Table(Protocol):
    """Rows in the order in which the attempts began."""

    def column(self, name: str) -> list[Any]:
        """Return a field of JobStats, or `begin`, for each row."""

    def sorted_indexes(self, order: SortOrder) -> Sequence[int]:
        """Return what `sort_indexes` does."""

    def stats(self, indexes: Sequence[int], *, keep_columns: bool) -> list[JobStats]: ...


class Selection(NamedTuple):
    """The wanted rows of a table."""

    table: Table
    row_count: int
    #: In ascending order.
    indexes: Sequence[int]


def sort_indexes(values: list[Any], order: SortOrder, indexes: Sequence[int] | None = None) -> Sequence[int]:
    """Return a column's indexes, by default all of them, in a sort order. Of equal values, the last comes first."""
    last_first = (range(len(values)) if indexes is None else indexes)[::-1]
    known = [index for index in last_first if values[index] is not None]
    unknown = [index for index in last_first if values[index] is None]
    key = (lambda index: order.key_of(values[index])) if order.is_by_id else values.__getitem__
    known.sort(key=key, reverse=order.descending)
    return array("I", known + unknown)


class RowList:
    """A Table of rows that are in memory."""

    def __init__(self, rows: list[AttemptRow]) -> None:
        self._rows = rows
        self._columns = {"begin": [row.begin for row in rows]}

    def column(self, name: str) -> list[Any]:
        if name not in self._columns:
            self._columns[name] = [getattr(row.stats, name) for row in self._rows]
        return self._columns[name]

    def sorted_indexes(self, order: SortOrder) -> Sequence[int]:
        return sort_indexes(self.column(order.field), order)

    def stats(self, indexes: Sequence[int], *, keep_columns: bool) -> list[JobStats]:
        return [self._rows[index].stats for index in indexes]


class _SortedRow:
    """Stands for a row while the tables are merged. It is less than the rows that come after it."""

    __slots__ = ("descending", "index", "key", "table", "table_number")

    def __init__(self, table: Table, table_number: int, index: int, key: Any, descending: bool) -> None:
        self.table, self.table_number, self.index = table, table_number, index
        #: None if the value that is sorted by is unknown.
        self.key, self.descending = key, descending

    def __lt__(self, other: "_SortedRow") -> bool:
        if self.key != other.key:
            if self.key is None or other.key is None:
                return other.key is None
            return bool(self.key > other.key if self.descending else self.key < other.key)
        begin, other_begin = self.table.column("begin")[self.index], other.table.column("begin")[other.index]
        if begin != other_begin:
            return bool(begin > other_begin)
        return self._rest_of_order() > other._rest_of_order()

    def _rest_of_order(self) -> tuple[int, str, int, int]:
        """Return what follows `begin` in `AttemptRow.order`, and the table's number. Most pages need few of these."""
        job_id, attempt = self.table.column("job_id")[self.index], self.table.column("attempt")[self.index]
        return len(job_id), job_id, attempt or 0, self.table_number


def _selected_in_order(selection: Selection, order: SortOrder) -> Iterable[int]:
    """The order of a whole table can be in the cache, but a few of its rows are sorted sooner than it is searched."""
    table, row_count, indexes = selection
    if len(indexes) < _SMALL_SHARE * row_count:
        return sort_indexes(table.column(order.field), order, indexes)
    all_in_order = table.sorted_indexes(order)
    return all_in_order if len(indexes) == row_count else filter(set(indexes).__contains__, all_in_order)


def _sorted_rows(selection: Selection, table_number: int, order: SortOrder | None) -> Iterator[_SortedRow]:
    table = selection.table
    if order is None:
        begins = table.column("begin")
        for index in reversed(selection.indexes):
            yield _SortedRow(table, table_number, index, begins[index], descending=True)
        return
    values = table.column(order.field)
    for index in _selected_in_order(selection, order):
        key = None if values[index] is None else order.key_of(values[index])
        yield _SortedRow(table, table_number, index, key, order.descending)


def page_of(selections: list[Selection], order: SortOrder | None, offset: int, count: int) -> JobPage:
    """Return what `Rows.page` does. Of attempts that have the same order, that of the later selection is the newer."""
    total = sum(len(selection.indexes) for selection in selections)
    if offset >= total:
        return JobPage([], total)
    of_tables = (_sorted_rows(one, number, order) for number, one in enumerate(selections) if one.indexes)
    on_page = list(itertools.islice(heapq.merge(*of_tables), offset, min(offset + count, total)))
    indexes_by_table: dict[int, list[int]] = defaultdict(list)
    for row in on_page:
        indexes_by_table[row.table_number].append(row.index)
    keep_columns = sum(selections[number].row_count for number in indexes_by_table) <= _MAX_ROWS_TO_KEEP
    stats_by_table = {
        number: iter(selections[number].table.stats(indexes, keep_columns=keep_columns))
        for number, indexes in indexes_by_table.items()
    }
    return JobPage([next(stats_by_table[row.table_number]) for row in on_page], total)

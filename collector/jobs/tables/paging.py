"""Finding one page of rows. Each file is sorted alone, and all are merged up to the page."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from collector.jobs.row_sets import JobPage
from collector.jobs.rows import AttemptRow
from collector.jobs.selection import SortOrder
from collector.jobs.stats import JobStats

_NEWEST_FIRST = SortOrder("begin", descending=True)


class Selection(Protocol):
    """The wanted rows of a file."""

    def __len__(self) -> int: ...

    def in_order(self, order: SortOrder) -> Iterator[tuple[Any, int]]:
        """Yield each row's value of the order's field, and its index. Of equal rows, the newest comes first."""

    def value(self, name: str, index: int) -> Any:
        """Return a row's `begin`, `job_id` or `attempt`."""

    def stats(self, indexes: Sequence[int]) -> list[JobStats]: ...


@dataclass
class ColumnSelection:
    """A Selection from whole columns, whose rows are in the order in which the attempts began."""

    column: Callable[[str], list[Any]]
    read_stats: Callable[[Sequence[int]], list[JobStats]]
    #: In ascending order.
    indexes: Sequence[int]

    @classmethod
    def of_rows(cls, rows: list[AttemptRow]) -> "ColumnSelection":
        @cache
        def column(name: str) -> list[Any]:
            return [row.begin if name == "begin" else getattr(row.stats, name) for row in rows]

        return cls(column, lambda indexes: [rows[index].stats for index in indexes], range(len(rows)))

    def __len__(self) -> int:
        return len(self.indexes)

    def in_order(self, order: SortOrder) -> Iterator[tuple[Any, int]]:
        values = self.column(order.field)
        known = [index for index in reversed(self.indexes) if values[index] is not None]
        unknown = [index for index in reversed(self.indexes) if values[index] is None]
        key = (lambda index: order.key_of(values[index])) if order.is_by_id else values.__getitem__
        known.sort(key=key, reverse=order.descending)
        return ((values[index], index) for index in known + unknown)

    def value(self, name: str, index: int) -> Any:
        return self.column(name)[index]

    def stats(self, indexes: Sequence[int]) -> list[JobStats]:
        return self.read_stats(indexes)


class _SortedRow:
    """Stands for a row while the selections are merged. It is less than the rows that come after it."""

    __slots__ = ("descending", "index", "key", "selection", "selection_number")

    def __init__(self, selection: Selection, selection_number: int, index: int, key: Any, descending: bool) -> None:
        self.selection, self.selection_number, self.index = selection, selection_number, index
        #: None if the value that is sorted by is unknown.
        self.key, self.descending = key, descending

    def __lt__(self, other: "_SortedRow") -> bool:
        if self.key != other.key:
            if self.key is None or other.key is None:
                return other.key is None
            return bool(self.key > other.key if self.descending else self.key < other.key)
        begin, other_begin = self.selection.value("begin", self.index), other.selection.value("begin", other.index)
        if begin != other_begin:
            return bool(begin > other_begin)
        return self._rest_of_order() > other._rest_of_order()

    def _rest_of_order(self) -> tuple[int, str, int, int]:
        """Return what follows `begin` in `AttemptRow.order`, and the selection's number. Few rows need this."""
        job_id, attempt = self.selection.value("job_id", self.index), self.selection.value("attempt", self.index)
        return len(job_id), job_id, attempt or 0, self.selection_number


def _sorted_rows(selection: Selection, number: int, order: SortOrder) -> Iterator[_SortedRow]:
    for value, index in selection.in_order(order):
        yield _SortedRow(selection, number, index, None if value is None else order.key_of(value), order.descending)


def page_of(selections: Sequence[Selection], order: SortOrder | None, offset: int, count: int) -> JobPage:
    """Return what `Rows.page` does. Of attempts that have the same order, that of the later selection is the newer."""
    total = sum(map(len, selections))
    if offset >= total:
        return JobPage([], total)
    of_each = (_sorted_rows(one, number, order or _NEWEST_FIRST) for number, one in enumerate(selections) if one)
    on_page = list(itertools.islice(heapq.merge(*of_each), offset, min(offset + count, total)))
    indexes: dict[int, list[int]] = defaultdict(list)
    for row in on_page:
        indexes[row.selection_number].append(row.index)
    stats = {number: iter(selections[number].stats(some)) for number, some in indexes.items()}
    return JobPage([next(stats[row.selection_number]) for row in on_page], total)

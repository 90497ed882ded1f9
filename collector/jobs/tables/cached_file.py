"""A day's file whose columns and sort orders are shared with other requests."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from collector.jobs.selection import SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.tables.day_file import DayFile
from collector.jobs.tables.paging import sort_indexes

if TYPE_CHECKING:
    from collector.jobs.tables.cache import TableCache


class CachedDayFile(DayFile):
    """A Table for `page_of`. An instance belongs to one thread. Without a cache, it shares nothing."""

    def __init__(self, data: bytes, file_name: str, cache: "TableCache | None") -> None:
        super().__init__(data)
        self._file_name, self._cache = file_name, cache

    def _decode(self, name: str) -> list[Any]:
        decode = partial(super()._decode, name)
        return self._cache.get((self._file_name, name), decode) if self._cache else decode()

    def sorted_indexes(self, order: SortOrder) -> Sequence[int]:
        sort = partial(sort_indexes, self.column(order.field), order)
        return self._cache.get((self._file_name, order), sort) if self._cache else sort()

    def stats(self, indexes: Sequence[int], *, keep_columns: bool) -> list[JobStats]:
        values = self.values if keep_columns and self._cache else self.decode_few
        return list(map(JobStats, *(values(name, indexes) for name in JobStats.__struct_fields__)))

"""The file with the rows of the attempts that ended on one day. It is stored by column, so that sums are quick."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
import zstandard
from msgspec import Raw

from collector.jobs.profile import Profile
from collector.jobs.rows import AttemptRow
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import job_count

_TIME_COLUMNS = ("begin", "first", "last", "held_from", "held_until")
COLUMNS = (*JobStats.__struct_fields__, *_TIME_COLUMNS, "job_count", "profile")
_TYPES: dict[str, Any] = dict.fromkeys(("submit_time", "start_time", "end_time"), list[datetime | None])
_TYPES["profile"] = list[Raw]

_ROWS_AT_A_TIME = 1000

_decode_profile = msgspec.json.Decoder(Profile).decode
_decode_cells = msgspec.json.Decoder(list[Raw]).decode


def encode_row(row: AttemptRow) -> bytes:
    """Return a row as a JSON list with a value for each of COLUMNS."""
    times = (getattr(row, name) for name in _TIME_COLUMNS)
    return msgspec.json.encode((*msgspec.structs.astuple(row.stats), *times, job_count(row.stats.full_id), row.profile))


def stats_cells(row: bytes) -> list[Raw]:
    """Return the cells of an encoded row that are the fields of JobStats."""
    return _decode_cells(row)[: len(JobStats.__struct_fields__)]


def encode_file(rows: Iterable[bytes]) -> bytes:
    """Turn rows into columns. It takes few at a time, because a decoded row needs ten times the memory."""
    pieces: list[list[bytes]] = [[] for _ in COLUMNS]
    remaining = iter(rows)
    while some := list(itertools.islice(remaining, _ROWS_AT_A_TIME)):
        for of_column, values in zip(pieces, zip(*map(_decode_cells, some), strict=True), strict=True):
            of_column.append(msgspec.json.encode(values)[1:-1])
    compress = zstandard.ZstdCompressor().compress
    columns = (compress(b"[%s]" % b",".join(of_column)) for of_column in pieces)
    return msgspec.msgpack.encode(dict(zip(COLUMNS, columns, strict=True)))


def decode_column(name: str, text: bytes) -> list[Any]:
    values: list[Any] = msgspec.json.decode(text, type=_TYPES.get(name, list))
    return values


class DayFile:
    """Decodes each column when it is first needed."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._columns: dict[str, list[Any]] = {}
        #: The same columns by their type and their bytes. Many are equal, above all those that have no value.
        self._by_content: dict[tuple[object, bytes], list[Any]] = {}

    def column(self, name: str) -> list[Any]:
        """Return a column, which the caller must not change."""
        if name not in self._columns:
            content = _TYPES.get(name), self._compressed[name]
            if content not in self._by_content:
                self._by_content[content] = self.decode(name)
            self._columns[name] = self._by_content[content]
        return self._columns[name]

    def stats(self, indexes: Sequence[int]) -> list[JobStats]:
        """Return a few rows. The others are neither decoded nor kept."""
        return list(map(JobStats, *(self._decode_few(name, indexes) for name in JobStats.__struct_fields__)))

    def _decode_few(self, name: str, indexes: Sequence[int]) -> list[Any]:
        cells = _decode_cells(self._text_of(name))
        return decode_column(name, msgspec.json.encode([cells[index] for index in indexes]))

    def decode(self, name: str) -> list[Any]:
        """Return a column without keeping it."""
        return decode_column(name, self._text_of(name))

    def _text_of(self, name: str) -> bytes:
        return self._decompressor.decompress(self._compressed[name])

    @cached_property
    def _compressed(self) -> dict[str, bytes]:
        return msgspec.msgpack.decode(self._data, type=dict[str, bytes])

    @cached_property
    def _decompressor(self) -> zstandard.ZstdDecompressor:
        return zstandard.ZstdDecompressor()

    def values(self, name: str, indexes: Sequence[int]) -> Iterator[Any]:
        return map(self.column(name).__getitem__, indexes)

    def rows(self, indexes: Sequence[int], start: float, end: float) -> Iterator[AttemptRow]:
        """Yield some rows. Only those that reach outside a range of time get their profile."""
        if not indexes:
            return
        all_stats = map(JobStats, *(self.values(name, indexes) for name in JobStats.__struct_fields__))
        times = zip(*(self.values(name, indexes) for name in _TIME_COLUMNS), strict=True)
        no_profile = Profile()
        for index, stats, (begin, first, last, held_from, held_until) in zip(indexes, all_stats, times, strict=True):
            row = AttemptRow(stats, begin, first, last, held_from, held_until, no_profile)
            if not row.is_inside(start, end):
                row.profile = _decode_profile(self.column("profile")[index])
            yield row

"""The file of a span: the rows of some days, with an index for each field that a list shows or filters by.

It consists of small compressed blocks, so that a page reads little more than it shows. A header says where they are.
"""

import bisect
import functools
import io
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import zstandard

from collector.jobs.selection import Limits, SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.tables.catalog import Span
from collector.jobs.tables.day_file import DayFile, decode_column, stats_cells
from spool.errors import DamageError

INDEXED_FIELDS = (
    *("begin", "first", "last", "job_id", "full_id", "nodes", "start_time", "queue_seconds", "run_seconds"),
    *("user", "account", "partition", "name", "outcome", "state", "qos", "group", "workflow", "cores"),
    *("cpu_efficiency", "memory_efficiency", "gpu_efficiency", "wasted_core_hours", "wasted_gpu_hours"),
)
#: These are also stored by row, because they decide between rows that are otherwise equal.
_COLUMNS = ("begin", "job_id", "attempt")
_ROWS_PER_BLOCK, _VALUES_PER_BLOCK = 16, 512
_HEADER_SIZE_BYTES = 4

_decode_rows = msgspec.json.Decoder(list[list[msgspec.Raw]]).decode


def encode_span(days: Sequence[DayFile], rows: Iterable[bytes]) -> bytes:
    """Return a span's file. `rows` are those of the days, in the same order and in the form of `encode_row`."""
    compress, body = zstandard.ZstdCompressor(1, write_checksum=True).compress, io.BytesIO()
    #: The start of each block of a section, and the end of the last.
    offsets: dict[str, array[int]] = {}

    def add(section: str, blocks: Iterable[bytes]) -> None:
        offsets[section] = array("Q", [body.tell()])
        for block in blocks:
            body.write(compress(block))
            offsets[section].append(body.tell())

    def column(name: str) -> list[Any]:
        return [value for day in days for value in day.decode(name)]

    add("rows", _json_blocks(map(stats_cells, rows), _ROWS_PER_BLOCK))
    for name in _COLUMNS:
        add(f"column {name}", _json_blocks(column(name), _VALUES_PER_BLOCK))
    newest_first = _newest_first(*map(column, _COLUMNS))
    for name in INDEXED_FIELDS:
        values, starts, indexes = _index_of(name, column(name), newest_first)
        add(f"values {name}", _json_blocks(values, _VALUES_PER_BLOCK))
        add(f"index {name}", (array(_index_type(len(indexes)), part).tobytes() for part in (starts, indexes)))
    header = compress(msgspec.msgpack.encode({name: one.tobytes() for name, one in offsets.items()}))
    return len(header).to_bytes(_HEADER_SIZE_BYTES) + header + body.getvalue()


def _index_type(row_count: int) -> Literal["H", "I"]:
    """Return the type of the arrays of an index. Those of two bytes are decompressed several times as fast."""
    return "H" if row_count < 1 << 16 else "I"


def _json_blocks(values: Iterable[Any], size: int) -> Iterator[bytes]:
    remaining = iter(values)
    while some := list(itertools.islice(remaining, size)):
        yield msgspec.json.encode(some)


def _newest_first(begins: list[float], job_ids: list[str], attempts: list[int | None]) -> list[int]:
    """Return the rows' indexes in the reverse of `AttemptRow.order`."""
    orders = list(zip(begins, map(len, job_ids), job_ids, (attempt or 0 for attempt in attempts), strict=True))
    return sorted(range(len(orders)), key=orders.__getitem__)[::-1]


def _index_of(name: str, column: list[Any], newest_first: list[int]) -> tuple[list[Any], list[int], list[int]]:
    """Return the three parts of a FieldIndex."""
    order = SortOrder(name)
    keys = list(map(order.key_of, column)) if order.is_by_id else column
    known = sorted((index for index in newest_first if column[index] is not None), key=keys.__getitem__)
    unknown = [index for index in newest_first if column[index] is None]
    in_order = [keys[index] for index in known]
    starts = [position for position, key in enumerate(in_order) if not position or key != in_order[position - 1]]
    return [column[known[start]] for start in starts], [*starts, len(known)], known + unknown


class _Blocks:
    """A list whose blocks are read when they are first needed."""

    def __init__(self, read_block: Callable[[int], list[Any]], block_size: int) -> None:
        self._block, self._block_size = functools.cache(read_block), block_size

    def __getitem__(self, index: int) -> Any:
        number, position = divmod(index, self._block_size)
        return self._block(number)[position]

    def first(self, count: int) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(self._block, range(-(-count // self._block_size))))


class FieldIndex:
    """The rows in groups that have the same value of one field. In a group, the newest row comes first."""

    def __init__(self, values: _Blocks, starts: Sequence[int], indexes: Sequence[int]) -> None:
        #: The known values in ascending order, and where each one's rows start in `indexes`. The last start is that of
        #: the rows whose value is unknown.
        self._values, self._starts, self._indexes = values, starts, indexes
        self._value_count = len(starts) - 1

    def matching(self, test: Callable[[Any], bool]) -> set[int]:
        """Return the rows whose value passes a test. Each value is tested at most once."""
        if isinstance(test, Limits):
            return self._within(test)
        unknown = self._indexes[self._starts[-1] :]
        found = set(unknown) if unknown and test(None) else set()
        for group in itertools.compress(itertools.count(), map(test, self._values.first(self._value_count))):
            found.update(self._rows_of(group))
        return found

    def _within(self, limits: Limits) -> set[int]:
        first, stop = 0, self._value_count
        if limits.minimum is not None:
            first = bisect.bisect_left(self._values, limits.minimum, hi=stop)
        if limits.maximum is not None:
            stop = bisect.bisect_right(self._values, limits.maximum, hi=stop)
        return set(self._indexes[self._starts[first] : self._starts[stop]])

    def in_order(self, is_wanted: Callable[[int], bool], *, descending: bool) -> Iterator[tuple[Any, int]]:
        """Yield the value and the index of each wanted row. Unknown values come last in both directions."""
        start, stop, step = 0, self._starts[-1], -1 if descending else 1
        while True:
            # Skip to the next group that has a wanted row, without a step in Python for each of the others.
            wanted = itertools.compress(range(start, stop)[::step], map(is_wanted, self._indexes[start:stop][::step]))
            if (position := next(wanted, None)) is None:
                break
            group = bisect.bisect(self._starts, position) - 1
            yield from zip(itertools.repeat(self._values[group]), filter(is_wanted, self._rows_of(group)))
            start, stop = (start, self._starts[group]) if descending else (self._starts[group + 1], stop)
        yield from zip(itertools.repeat(None), filter(is_wanted, self._indexes[self._starts[-1] :]))

    def _rows_of(self, group: int) -> Sequence[int]:
        return self._indexes[self._starts[group] : self._starts[group + 1]]


class SpanFile:
    """Reads each block when it is needed. So its methods, and what they return, can raise OSError or DamageError."""

    def __init__(self, directory: Path, span: Span) -> None:
        self._path, self._span = directory / span.file.name, span
        self._decompress = zstandard.ZstdDecompressor().decompress
        header_size = int.from_bytes(self._read(0, _HEADER_SIZE_BYTES))
        self._body_start = _HEADER_SIZE_BYTES + header_size
        self._offsets: dict[str, bytes] = msgspec.msgpack.decode(self._unpacked(_HEADER_SIZE_BYTES, header_size))

    def index(self, name: str) -> FieldIndex:
        item_type = _index_type(self._span.count)
        starts, indexes = (memoryview(self._block(f"index {name}", number)).cast(item_type) for number in (0, 1))
        return FieldIndex(self._values(f"values {name}", name), starts, indexes)

    def column(self, name: str) -> _Blocks:
        return self._values(f"column {name}", name)

    def stats(self, indexes: Sequence[int]) -> list[JobStats]:
        rows = _Blocks(lambda number: _decode_rows(self._block("rows", number)), _ROWS_PER_BLOCK)
        columns = map(msgspec.json.encode, zip(*(rows[index] for index in indexes), strict=True))
        return list(map(JobStats, *map(decode_column, JobStats.__struct_fields__, columns)))

    def _values(self, section: str, name: str) -> _Blocks:
        return _Blocks(lambda number: decode_column(name, self._block(section, number)), _VALUES_PER_BLOCK)

    def _block(self, section: str, number: int) -> bytes:
        start, end = memoryview(self._offsets[section]).cast("Q")[number : number + 2]
        return self._unpacked(self._body_start + start, end - start)

    def _unpacked(self, start: int, size: int) -> bytes:
        with suppress(zstandard.ZstdError, MemoryError):
            # No block is empty. If a frame's header says that it is, zstandard does not check the checksum.
            if data := self._decompress(self._read(start, size)):
                return data
        raise DamageError(f"{self._path} is damaged")

    def _read(self, start: int, size: int) -> bytes:
        """The file is opened for each read, because a large archive has more spans than a process can keep open."""
        with open(self._path, "rb", buffering=0) as file:
            file.seek(start)
            return file.read(min(size, self._span.file.size))

"""The records of one file, with everything else handed to whoever keeps refusals."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Protocol

from spool.intake.split import Oversize, Splitter
from spool.intake.unpack import Content, CorruptError
from spool.records.check import Checker, MalformedError, RefusedError
from spool.records.record import Record
from spool.store import Limits

_BEFORE_RECORD = re.compile(rb'(?=\{\s*"meta"\s*:)')
#: What a small packed file or one line can make us refuse is bounded, or it could fill the disk and stall the merge.
_MOST_PIECES, _MOST_BYTES = 10_000, 16 << 20

_Outcomes = list[tuple[bytes, Record | str]]


class Refusals(Protocol):
    def refuse(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        """Keep one piece of the file."""

    def refuse_file(self, reason: str, data: Iterable[bytes]) -> None:
        """Keep the file whole."""


class Unkept:
    """For readers, which leave bad input for the merge to find."""

    def refuse(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        pass

    def refuse_file(self, reason: str, data: Iterable[bytes]) -> None:
        pass


class _Sparing:
    """Keeps the pieces of a packed file while they are few and small. After that the file itself must be kept."""

    def __init__(self, refusals: Refusals, packed_size: int) -> None:
        self._refusals = refusals
        self.pieces_left, self.bytes_left = max(_MOST_PIECES, packed_size // 20), _MOST_BYTES

    def refuse(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        piece = b"".join(data)
        self.pieces_left -= 1
        self.bytes_left -= len(piece)
        if self.bytes_left >= 0:
            self._refusals.refuse(line, reason, [piece])

    def refuse_file(self, reason: str, data: Iterable[bytes]) -> None:
        self._refusals.refuse_file(reason, data)


class Intake:
    def __init__(self, cluster: str, limits: Limits) -> None:
        self._check = Checker(cluster, limits.nesting).check
        self._limit = limits.record_bytes

    def records(self, file: BinaryIO, refusals: Refusals) -> Iterator[Record]:
        try:
            content = Content(file)
        except CorruptError as error:
            refusals.refuse_file(str(error), _stretch(file, 0, None))
            return
        keep_whole = None
        sparing = _Sparing(refusals, content.packed_size) if content.packed_size else None
        for line, piece in Splitter(content.read, self._limit):
            if isinstance(piece, Oversize):
                reason = f"a record of over {self._limit} bytes (limits.record_size)"
                if content.verbatim:
                    refusals.refuse(line, reason, _stretch(file, *piece))
                else:
                    keep_whole = f"line {line} is {reason}"
                continue
            try:
                yield self._check(piece)
            except RefusedError as error:
                yield from self._salvage(line, piece, error, sparing or refusals)
                if sparing and (sparing.pieces_left < 0 or sparing.bytes_left < -self._limit):
                    keep_whole = f"so much is refused that it was not read past line {line}; unpack it first"
                    break
                if sparing and sparing.bytes_left < 0:
                    keep_whole = keep_whole or f"line {line}: {error}"
        if whole_reason := keep_whole or content.cut:
            refusals.refuse_file(whole_reason, _stretch(file, 0, None))

    def line_records(self, line: int, piece: bytes, refusals: Refusals) -> list[Record]:
        """The records of one line of a followed file."""
        try:
            return [self._check(piece)]
        except RefusedError as error:
            return self._salvage(line, piece, error, refusals)

    def _salvage(self, line: int, piece: bytes, error: RefusedError, refusals: Refusals) -> list[Record]:
        """Find records that share a line: back to back, or appended to one that a crash tore."""
        outcomes: _Outcomes = [(piece, str(error))]
        if isinstance(error, MalformedError) and b'"meta"' in piece:
            marks = itertools.chain([0], (mark.start() for mark in _BEFORE_RECORD.finditer(piece)), [len(piece)])
            scanned = Splitter(io.BytesIO(piece).read, len(piece), trust_lines=False)
            cuts = (piece[a:b] for a, b in itertools.pairwise(marks)), (p for _, p in scanned if isinstance(p, bytes))
            outcomes = max(
                outcomes, *map(self._attempt, cuts), key=lambda way: sum(isinstance(o, Record) for _, o in way)
            )
        for part, outcome in outcomes:
            if isinstance(outcome, str):
                refusals.refuse(line, outcome, [part])
        return [outcome for _, outcome in outcomes if isinstance(outcome, Record)]

    def _attempt(self, parts: Iterable[bytes]) -> _Outcomes:
        """Each with its record, or the reason against it. None at all if too many are refused."""
        outcomes: _Outcomes = []
        refused = itertools.count(1)
        for part in filter(None, (part.strip(b" \t\r\n\0,") for part in parts)):
            try:
                outcomes.append((part, self._check(part)))
            except RefusedError as error:
                outcomes.append((part, str(error)))
                if next(refused) > _MOST_PIECES:
                    return []
        return outcomes


def _stretch(file: BinaryIO, offset: int, size: int | None) -> Iterator[bytes]:
    """Some of a file's bytes, leaving its position as it was."""
    position = file.tell()
    file.seek(offset)
    while chunk := file.read(1 << 20 if size is None else min(size, 1 << 20)):
        yield chunk
        if size is not None:
            size -= len(chunk)
    file.seek(position)

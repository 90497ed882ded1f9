"""The records of one file, with everything else handed to whoever keeps refusals."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Protocol

from spool.intake.split import Oversize, Splitter
from spool.intake.unpack import Content, CorruptError
from spool.records.check import Checker, MalformedError, RefusedError
from spool.records.record import Record
from spool.store import Limits

_BEFORE_RECORD = re.compile(rb'(?=\{\s*"meta"\s*:)')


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
                yield from self._salvage(line, piece, error, refusals)
        if whole_reason := content.cut or keep_whole:
            refusals.refuse_file(whole_reason, _stretch(file, 0, None))

    def line_records(self, line: int, piece: bytes, refusals: Refusals) -> list[Record]:
        """The records of one line of a followed file."""
        try:
            return [self._check(piece)]
        except RefusedError as error:
            return self._salvage(line, piece, error, refusals)

    def _salvage(self, line: int, piece: bytes, error: RefusedError, refusals: Refusals) -> list[Record]:
        """Find records that share a line: back to back, or appended to one that a crash tore."""
        outcomes: list[tuple[bytes, Record | RefusedError]] = [(piece, error)]
        if isinstance(error, MalformedError):
            scanned = [p for _, p in Splitter(io.BytesIO(piece).read, len(piece), trust_lines=False)]
            cuts = (_BEFORE_RECORD.split(piece), [p for p in scanned if isinstance(p, bytes)])
            ways = [[self._attempt(p) for part in cut if (p := part.strip(b" \t\r\n\0,"))] for cut in cuts]
            outcomes = max([outcomes, *ways], key=lambda way: sum(isinstance(o, Record) for _, o in way))
        for part, outcome in outcomes:
            if isinstance(outcome, RefusedError):
                refusals.refuse(line, str(outcome), [part])
        return [outcome for _, outcome in outcomes if isinstance(outcome, Record)]

    def _attempt(self, piece: bytes) -> tuple[bytes, Record | RefusedError]:
        try:
            return piece, self._check(piece)
        except RefusedError as error:
            return piece, error


def _stretch(file: BinaryIO, offset: int, size: int | None) -> Iterator[bytes]:
    """Some of a file's bytes, leaving its position as it was."""
    position = file.tell()
    file.seek(offset)
    while chunk := file.read(1 << 20 if size is None else min(size, 1 << 20)):
        yield chunk
        if size is not None:
            size -= len(chunk)
    file.seek(position)

"""Reading the valid records of one file. Everything else in it is rejected, with a reason."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, Protocol

from spool.intake.split import OversizedPiece, Splitter
from spool.intake.unpack import CorruptError, FileContent
from spool.records.check import Checker, InvalidRecordError, MalformedJsonError
from spool.records.record import Record
from spool.store import Limits

_SMALL_FILE_BYTES = 1 << 20
_OPEN_BRACE, _CLOSE_BRACE = b"{}"
_BEFORE_RECORD = re.compile(rb'(?=\{\s*"meta"\s*:)')
# A small compressed file or a single line could otherwise cause enough rejections to fill the disk and stall the merge.
_MAX_REJECTED_PIECES = 10_000
_MAX_REJECTED_BYTES = 16 << 20
#: A large file may have more rejected pieces, in proportion to its size.
_COMPRESSED_BYTES_PER_REJECTION = 20


class RejectionSink(Protocol):
    """Receives the invalid input of one file."""

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        """Reject one piece of the file."""

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        """Reject the whole file."""


class ForeignReader(Protocol):
    """Makes records from files in another program's format."""

    def recognises(self, file: BinaryIO) -> bool:
        """Return whether a seekable file is for this reader. Its position stays at the start."""

    def selects(self, file: BinaryIO, source: str) -> bool:
        """Return the same for a file that was only found in a directory. If in doubt, it is not for this reader."""

    def records(self, file: BinaryIO, source: str, rejections: RejectionSink) -> Iterator[Record]:
        """Yield the records of a recognised file, and reject the rest. `source` is the file's name in messages."""


class IgnoredRejections:
    """Ignores invalid input. Readers use this, because only the merge writes to `rejected/`."""

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        pass

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        pass


class _LimitedRejections:
    """Passes on the rejected pieces of a compressed file, up to a limit.

    Over the limit, the caller puts the whole file in rejected/ instead.
    """

    def __init__(self, rejections: RejectionSink, compressed_size: int) -> None:
        self._rejections = rejections
        self.pieces_left = max(_MAX_REJECTED_PIECES, compressed_size // _COMPRESSED_BYTES_PER_REJECTION)
        self.bytes_left = _MAX_REJECTED_BYTES

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        piece = b"".join(data)
        self.pieces_left -= 1
        self.bytes_left -= len(piece)
        if self.bytes_left >= 0:
            self._rejections.reject(line, reason, [piece])

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        self._rejections.reject_file(reason, data)

    def is_far_over_limit(self, record_bytes: int) -> bool:
        """Return whether reading must stop. One large invalid record alone is never enough for that."""
        return self.pieces_left < 0 or self.bytes_left < -record_bytes


class _InvalidPart(NamedTuple):
    data: bytes
    reason: str


class _CheckedParts(NamedTuple):
    """The result of one way to split a piece, which is the bytes of one candidate record."""

    records: list[Record]
    invalid: list[_InvalidPart]


class Intake:
    """Reads and validates records. `cluster` is the default for records that have none."""

    def __init__(self, cluster: str, limits: Limits) -> None:
        self._check = Checker(cluster, limits.nesting).check
        self._max_bytes = limits.record_bytes

    def records(self, file: BinaryIO, rejections: RejectionSink, skipped_lines: int = 0) -> Iterator[Record]:
        """Yield the valid records of a seekable file, and reject the rest.

        `skipped_lines` leaves out the first lines of the content. `valid_lines` must have accepted those.
        """
        head = file.read(_SMALL_FILE_BYTES)
        is_whole_file = len(head) < _SMALL_FILE_BYTES and not file.read(1)
        if is_whole_file and (records := self.valid_lines(head)):
            yield from records[skipped_lines:]
        else:
            file.seek(0)
            yield from self._records_of_any_format(file, rejections, skipped_lines)

    def valid_lines(self, data: bytes) -> list[Record]:
        """Return a record for each line, or no records unless every line is a valid record and nothing else.

        This is the usual case, and it needs none of the work of detecting a format.
        """
        records, start = [], 0
        while start < len(data):
            end = data.find(b"\n", start)  # `split` is several times slower
            if end < 0:
                end = len(data)
            if data[start] != _OPEN_BRACE or data[end - 1] != _CLOSE_BRACE or end - start > self._max_bytes:
                return []
            try:
                records.append(self._check(data[start:end]))
            except InvalidRecordError:
                return []
            start = end + 1
        return records

    def _records_of_any_format(self, file: BinaryIO, rejections: RejectionSink, skipped_lines: int) -> Iterator[Record]:
        try:
            content = FileContent(file)
        except CorruptError as error:
            rejections.reject_file(str(error), read_range(file))
            return
        whole_file_reason = None
        limited = _LimitedRejections(rejections, content.compressed_size) if content.compressed_size else None
        for line, piece in itertools.islice(Splitter(content.read, self._max_bytes), skipped_lines, None):
            if isinstance(piece, OversizedPiece):
                reason = f"the record is larger than {self._max_bytes} bytes (limits.record_size)"
                if content.verbatim:
                    rejections.reject(line, reason, read_range(file, piece.offset, piece.size))
                else:
                    whole_file_reason = f"line {line}: {reason}"
                continue
            try:
                yield self._check(piece)
            except InvalidRecordError as error:
                yield from self._salvage(line, piece, error, limited or rejections)
                if limited and limited.is_far_over_limit(self._max_bytes):
                    whole_file_reason = (
                        f"too much of the file is invalid, so reading stopped at line {line}. "
                        "To read the rest, decompress the file and import it"
                    )
                    break
                if limited and limited.bytes_left < 0:
                    whole_file_reason = whole_file_reason or f"line {line}: {error}"
        whole_file_reason = whole_file_reason or content.truncation_reason
        if whole_file_reason:
            rejections.reject_file(whole_file_reason, read_range(file))

    def line_records(self, line: int, piece: bytes, rejections: RejectionSink) -> list[Record]:
        """Return the valid records in one line of a followed file, and reject the rest."""
        try:
            return [self._check(piece)]
        except InvalidRecordError as error:
            return self._salvage(line, piece, error, rejections)

    def _salvage(self, line: int, piece: bytes, error: InvalidRecordError, rejections: RejectionSink) -> list[Record]:
        """Return the valid records inside an invalid piece, and reject the rest.

        Records can share a line: they may be concatenated, or appended to one that a crash left incomplete. Two ways
        to split the piece are tried, and the one that finds more records is used.
        """
        best = _CheckedParts(records=[], invalid=[_InvalidPart(piece, str(error))])
        if isinstance(error, MalformedJsonError) and b'"meta"' in piece:
            for parts in (_split_before_meta(piece), _split_by_brackets(piece)):
                checked = self._check_parts(parts)
                if checked is not None and len(checked.records) > len(best.records):
                    best = checked
        for part in best.invalid:
            rejections.reject(line, part.reason, [part.data])
        return best.records

    def _check_parts(self, parts: Iterable[bytes]) -> _CheckedParts | None:
        """Validate each part. Return None if too many are invalid."""
        checked = _CheckedParts(records=[], invalid=[])
        for part in filter(None, (part.strip(b" \t\r\n\0,") for part in parts)):
            try:
                checked.records.append(self._check(part))
            except InvalidRecordError as error:
                checked.invalid.append(_InvalidPart(part, str(error)))
                if len(checked.invalid) > _MAX_REJECTED_PIECES:
                    return None
        return checked


def _split_before_meta(piece: bytes) -> Iterator[bytes]:
    starts = (match.start() for match in _BEFORE_RECORD.finditer(piece))
    for start, end in itertools.pairwise(itertools.chain([0], starts, [len(piece)])):
        yield piece[start:end]


def _split_by_brackets(piece: bytes) -> Iterator[bytes]:
    for _, part in Splitter(io.BytesIO(piece).read, len(piece), trust_lines=False):
        if isinstance(part, bytes):
            yield part


def read_range(file: BinaryIO, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    """Yield a range of a file in chunks, by default all of it. Then restore the file's position."""
    position = file.tell()
    file.seek(offset)
    while chunk := file.read(1 << 20 if size is None else min(size, 1 << 20)):
        yield chunk
        if size is not None:
            size -= len(chunk)
    file.seek(position)

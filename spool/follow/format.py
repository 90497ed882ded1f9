"""The interface between the follower and the parser for one file format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from spool.intake.read import RejectionSink
from spool.records.record import Record

#: How long a file must be unchanged before a last entry without a terminator is accepted or rejected.
SETTLE_SECONDS = 600.0


@dataclass(frozen=True)
class LogFile:
    """A followed file."""

    #: The path that the writer uses. For a rotated file, this is the path before the rotation.
    path: str
    owner: int
    modified: float
    #: `read(size, offset)` returns bytes from any part of the file.
    read: Callable[[int, int], bytes]


@dataclass(frozen=True)
class FileChunk:
    """A chunk of a file. It starts where the last complete entry ended."""

    data: bytes
    offset: int
    line: int
    #: Whether it reaches the end of an idle file, so that an unterminated last entry can be accepted or rejected.
    final: bool


class FileFormat(Protocol):
    """The parser for one kind of followed file."""

    #: This parser's name. It is stored with rejected input.
    reader: str
    #: Seconds to wait before reading an unchanged file again, if `read` did not consume all of it.
    revisit_seconds: float = SETTLE_SECONDS

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        """Yield the files for a configured pattern. Directories with no change since that time may be skipped."""

    def read(
        self,
        log: LogFile,
        chunk: FileChunk,
        context: bytes,
        emit: Callable[[Record], None],
        rejections: RejectionSink,
    ) -> tuple[int, bytes]:
        """Emit the complete entries. Return the number of bytes consumed, and the context for the next call.

        The first call gets an empty context. An entry without a terminator may be emitted, but must not be counted as
        consumed. It is then passed in again when it is complete.
        """

    def flush_pending(self, context: bytes, modified: float, emit: Callable[[Record], None]) -> None:
        """Emit the records that are still pending in the context of a file that was deleted or truncated."""
        return

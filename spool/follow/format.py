"""What the follower needs from the reader of one kind of file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from spool.intake.read import Refusals
from spool.records.record import Record

#: How long a file must be still before an entry with no end mark is judged.
SETTLE_SECONDS = 600.0


@dataclass(frozen=True)
class Log:
    #: The name under which it is written, whatever rotation has made of that.
    path: str
    owner: int
    modified: float
    #: `read(size, offset)`.
    read: Callable[[int, int], bytes]


@dataclass(frozen=True)
class Stretch:
    """Bytes that start where the last whole entry ended."""

    data: bytes
    offset: int
    line: int
    #: Whether they reach the end of a file that nobody writes any more, so that a last entry can be judged.
    final: bool


class Format(Protocol):
    #: As `Refusal.reader` has it.
    reader: str
    #: How soon a file of which some was left unread is offered again, though it has not changed.
    revisit_seconds: float = SETTLE_SECONDS

    def files(self, pattern: str, changed_since: float) -> Iterator[str]:
        """What a configured pattern names. Directories of files untouched since that time may be left out."""

    def read(
        self, log: Log, stretch: Stretch, context: bytes, emit: Callable[[Record], None], refusals: Refusals
    ) -> tuple[int, bytes]:
        """Emit the whole entries. Return their size, and the context for the next call; the first gets none.

        An entry with no end mark may be emitted, but is not counted: it is offered again when it has one.
        """

    def abandon(self, context: bytes, modified: float, emit: Callable[[Record], None]) -> None:
        """The file is gone or cut. Emit what waits in its context."""
        return

"""What the reader of job logs needs to know of one syntax."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from spool.text import UTF8_BOM, decode_log_entry


class Entry(msgspec.Struct, gc=False):
    """What an entry says of itself, without its neighbours."""

    #: None where the log gives none.
    seconds: float | None
    event: str
    name: str | None
    job_id: str | None
    #: A note by the program that wrote the log, which differs when it writes the same history again.
    incidental: bool = False
    #: Whether another log of the same owner, begun in the same second, would not have it too.
    distinctive: bool = True
    #: The time as written, where it takes the entries before to understand it.
    stamp: str | None = None
    #: The header of HTCondor's global log, which is no event and is rewritten in place.
    is_header: bool = False
    #: Whether the time's zone is not the log's own word.
    zone_assumed: bool = False


class Syntax(Protocol):
    source: str

    def split(self, data: bytes) -> tuple[list[tuple[int, bytes]], int]:
        """The entries that have their end mark, each with the number of lines before it; and their size."""

    def parse(self, text: str) -> Entry:
        """Raises ValueError, with a message for the user."""

    def is_whole(self, text: str, final: bool, before: Callable[[], str]) -> bool:
        """Whether the last entry of a file is complete, though it lacks its end mark."""


def entry_text(raw: bytes) -> str:
    """The same text whether the log has a BOM, CRLF or Latin-1."""
    return decode_log_entry(raw.removeprefix(UTF8_BOM).strip(b" \t\r\n\0").replace(b"\r\n", b"\n"))

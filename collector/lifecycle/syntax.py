"""The interface between the reader of job logs and the parser of each log syntax."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from spool.text import UTF8_BOM, decode_log_entry

#: The number of lines before an entry, and the entry's bytes. It is a plain tuple, because logs have millions.
RawEntry = tuple[int, bytes]


class LogEntry(msgspec.Struct, gc=False):
    """What can be parsed from one entry of a log, without looking at the other entries."""

    #: Seconds since the epoch. None if the entry has no time, or if `stamp` has not been parsed yet.
    seconds: float | None
    event: str
    #: The name of the DAG node.
    name: str | None
    job_id: str | None
    #: Whether it is a note by the program that wrote the log. Such notes differ when the same history is written again.
    is_incidental: bool = False
    #: Whether it distinguishes this log from another log of the same owner that began in the same second.
    is_distinctive: bool = True
    #: The time as it is written, if the previous entries are needed to parse it.
    stamp: str | None = None
    #: Whether it is the header of HTCondor's global log, which is not an event and is rewritten in place.
    is_header: bool = False
    #: Whether the time zone was assumed, because the timestamp has none.
    zone_assumed: bool = False


class LogSyntax(Protocol):
    #: The `source` field of its event records.
    source: str

    def split(self, data: bytes) -> tuple[list[RawEntry], int]:
        """Return the entries that have their end mark, and the number of bytes that were consumed."""

    def parse(self, text: str) -> LogEntry:
        """Parse one entry. Raises ValueError, with a message for the user."""

    def is_complete(self, text: str, is_final: bool, preceding_text: Callable[[], str]) -> bool:
        """Return whether the last entry of a file is complete, although it has no end mark.

        `is_final` means that the file is no longer being written.
        """


def entry_text(raw: bytes) -> str:
    """Decode an entry. The text is the same with or without a BOM, with CRLF or LF, and in UTF-8 or Latin-1."""
    return decode_log_entry(raw.removeprefix(UTF8_BOM).strip(b" \t\r\n\0").replace(b"\r\n", b"\n"))

"""How far each followed file has been read. Losing a cursor only makes the file be read again."""

import os
from dataclasses import astuple, dataclass

from spool.records.identity import digest
from spool.state import State

SCHEMA = """
CREATE TABLE cursor (
    path BLOB PRIMARY KEY, base BLOB, pattern TEXT, inode TEXT, stamp TEXT, modified REAL, settled INTEGER,
    offset INTEGER, line INTEGER, anchor BLOB, context BLOB
);
CREATE INDEX cursor_base ON cursor (base);
"""
_ANCHOR_BYTES = 4096


@dataclass
class FileCursor:
    """The reading position in one file. The fields are in the order of the table's columns."""

    inode: str = ""
    #: The `change_stamp` of the file when it was read to its end. Empty if part of it is still unread.
    stamp: str = ""
    modified: float = 0
    #: True if the file need not be read again until it changes: no entry is unfinished, or the file has long been idle.
    settled: bool = False
    offset: int = 0
    line: int = 1
    #: The `content_anchor` of the file at `offset`.
    anchor: bytes = b""
    #: What the file's format needs to remember between reads.
    context: bytes = b""


def change_stamp(status: os.stat_result) -> str:
    """Return a text that changes whenever the file does."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def content_anchor(descriptor: int, offset: int) -> bytes:
    """Return a hash of the file's first bytes and of those before `offset`.

    It shows whether a file still has the content that was read, whatever its name and inode are now.
    """
    size = min(offset, _ANCHOR_BYTES)
    return digest(os.pread(descriptor, size, 0) + os.pread(descriptor, size, offset - size))


class FileCursors:
    """The cursors in a state file. A file's `base` is its path before any rotation."""

    _COLUMNS = "inode, stamp, modified, settled, offset, line, anchor, context"

    def __init__(self, state: State) -> None:
        self._state = state

    def stamp_and_settled(self, path: str) -> tuple[str, bool] | None:
        """Return just these two fields. That is faster than `get`, and enough to skip an unchanged file."""
        query = "SELECT stamp, settled FROM cursor WHERE path = ?"
        row: tuple[str, bool] | None = self._state.execute(query, (os.fsencode(path),)).fetchone()
        return row

    def get(self, path: str) -> FileCursor | None:
        query = f"SELECT {self._COLUMNS} FROM cursor WHERE path = ?"
        row = self._state.execute(query, (os.fsencode(path),)).fetchone()
        return FileCursor(*row) if row else None

    def with_base(self, base: str) -> list[FileCursor]:
        """Return the cursors of a file and of its rotated copies, largest offset first."""
        query = f"SELECT {self._COLUMNS} FROM cursor WHERE base = ? ORDER BY offset DESC"
        return [FileCursor(*row) for row in self._state.execute(query, (os.fsencode(base),))]

    def active_files(self, pattern: str, changed_since: float) -> dict[str, str]:
        """Return the path and base of each of a pattern's files that changed since that time or is not settled."""
        query = "SELECT path, base FROM cursor WHERE pattern = ? AND (modified >= ? OR NOT settled)"
        rows = self._state.execute(query, (pattern, changed_since))
        return {os.fsdecode(path): os.fsdecode(base) for path, base in rows}

    def put(self, path: str, base: str, pattern: str, cursor: FileCursor) -> None:
        values = (os.fsencode(path), os.fsencode(base), pattern, *astuple(cursor))
        self._state.execute("REPLACE INTO cursor VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def delete(self, path: str) -> None:
        self._state.execute("DELETE FROM cursor WHERE path = ?", (os.fsencode(path),))

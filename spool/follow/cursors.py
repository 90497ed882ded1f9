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
class Cursor:
    inode: str = ""
    #: Changes when the file does. Empty if some of it is still unread.
    stamp: str = ""
    modified: float = 0
    #: Whether nothing is left to judge: no entry is unfinished, or its writer has long been silent.
    settled: bool = False
    offset: int = 0
    line: int = 1
    anchor: bytes = b""
    context: bytes = b""


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def anchor_of(descriptor: int, offset: int) -> bytes:
    """Tells by content whether a file is still the one that was read up to `offset`."""
    size = min(offset, _ANCHOR_BYTES)
    return digest(os.pread(descriptor, size, 0) + os.pread(descriptor, size, offset - size))


class Cursors:
    _COLUMNS = "inode, stamp, modified, settled, offset, line, anchor, context"

    def __init__(self, state: State) -> None:
        self._state = state

    def glance(self, path: str) -> tuple[str, bool] | None:
        query = "SELECT stamp, settled FROM cursor WHERE path = ?"
        row: tuple[str, bool] | None = self._state.execute(query, (os.fsencode(path),)).fetchone()
        return row

    def get(self, path: str) -> Cursor | None:
        query = f"SELECT {self._COLUMNS} FROM cursor WHERE path = ?"
        row = self._state.execute(query, (os.fsencode(path),)).fetchone()
        return Cursor(*row) if row else None

    def family(self, base: str) -> list[Cursor]:
        query = f"SELECT {self._COLUMNS} FROM cursor WHERE base = ? ORDER BY offset DESC"
        return [Cursor(*row) for row in self._state.execute(query, (os.fsencode(base),))]

    def known(self, pattern: str, changed_since: float) -> dict[str, str]:
        """Paths and their bases."""
        query = "SELECT path, base FROM cursor WHERE pattern = ? AND (modified >= ? OR NOT settled)"
        return {os.fsdecode(p): os.fsdecode(b) for p, b in self._state.execute(query, (pattern, changed_since))}

    def put(self, path: str, base: str, pattern: str, cursor: Cursor) -> None:
        values = (os.fsencode(path), os.fsencode(base), pattern, *astuple(cursor))
        self._state.execute("REPLACE INTO cursor VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def drop(self, path: str) -> None:
        self._state.execute("DELETE FROM cursor WHERE path = ?", (os.fsencode(path),))

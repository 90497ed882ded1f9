"""Cursors and caches under `state/`. Each is an SQLite file that its user can rebuild from nothing."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from spool.durable import FILE_MODE, open_own
from spool.lock import locked
from spool.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

_VALUES = "CREATE TABLE value (name TEXT PRIMARY KEY, value);"


class State(sqlite3.Connection):
    """A database with a table of named values beside its user's own tables."""

    def get(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM value WHERE name = ?", (name,)).fetchone()
        return default if row is None else row[0]

    def put(self, name: str, value: float | str | bytes | None) -> None:
        self.execute("REPLACE INTO value VALUES (?, ?)", (name, value))


def with_state(
    store: Store, name: str, schema: str, work: Callable[[State], T], wait_seconds: float = 0, shared: bool = False
) -> T:
    """Run `work` as the only writer of a state file. A damaged file, or one of another schema, starts anew.

    The archive's readers may read one that is `shared`.
    """
    path = store.state.writable() / f"{name}.db"
    with locked(path.with_suffix(".lock"), f"{name} pass", wait_seconds):
        try:
            return _run(path, schema, work, shared)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            log.warning("%s is damaged (%s); rebuilding it", path, error)
            _remove(path)
            return _run(path, schema, work, shared)


def _remove(path: Path) -> None:
    for suffix in ("-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _connect(path: Path) -> State:
    os.close(open_own(path))
    return sqlite3.connect(path, factory=State)


def _run(path: Path, schema: str, work: Callable[[State], T], shared: bool) -> T:
    version = zlib.crc32(schema.encode()) >> 1
    with closing(_connect(path)) as state:
        current = state.execute("PRAGMA user_version").fetchone()[0] == version
        # SQLite reads zeros for the rest of a page that is cut short, and would give wrong rows without a word.
        if path.stat().st_size % state.execute("PRAGMA page_size").fetchone()[0]:
            log.warning("%s is cut short; rebuilding it", path)
            current = False
    if not current:
        _remove(path)
    with closing(_connect(path)) as state:
        if not current:
            if shared:
                path.chmod(FILE_MODE)
            state.executescript(
                f"PRAGMA auto_vacuum = FULL; BEGIN; {_VALUES} {schema} PRAGMA user_version = {version}; COMMIT;"
            )
        result = work(state)
        state.commit()
        return result

"""Cursors and caches under `state/`. Each is an SQLite file that its user can rebuild from nothing."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from spool.archive.feed import START, Cursor, Feed
from spool.archive.history import history_id
from spool.durable import FILE_MODE, open_own
from spool.errors import JobspoolError, explain
from spool.lock import locked
from spool.mounts import run_unless_hung
from spool.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

_VALUES = "CREATE TABLE value (name TEXT PRIMARY KEY, value);"
#: For the schema of a consumer of the commit feed.
CURSORS = "CREATE TABLE reached (cluster TEXT PRIMARY KEY, number INTEGER, sha256 TEXT);"
#: SQLite's errors that say nothing about the file's content.
_OUTSIDE_CAUSES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
)


class StaleStateError(Exception):
    """A state file cannot be used, and must be rebuilt."""


#: What a damaged page, row or value leads to. SQLite has no checksums, so any value can come back changed.
_SIGNS_OF_DAMAGE = (StaleStateError, sqlite3.Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class State(sqlite3.Connection):
    """A database with a table of named values beside its user's own tables."""

    def get(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM value WHERE name = ?", (name,)).fetchone()
        return default if row is None else row[0]

    def put(self, name: str, value: float | str | bytes | None) -> None:
        self.execute("REPLACE INTO value VALUES (?, ?)", (name, value))

    def cursor_of(self, feed: Feed) -> Cursor:
        """How far the feed has been consumed. The schema needs CURSORS."""
        row = self.execute("SELECT number, sha256 FROM reached WHERE cluster = ?", (feed.cluster,)).fetchone()
        return START if row is None else Cursor(int(row[0]), str(row[1]))

    def valid_cursor_of(self, feed: Feed) -> Cursor:
        """The same for a cache, which is rebuilt if the archive no longer has that commit."""
        cursor = self.cursor_of(feed)
        if not feed.has(cursor):
            raise StaleStateError(f"the archive no longer has commit {cursor.commit} of {feed.cluster}")
        return cursor

    def advance(self, feed: Feed, cursor: Cursor) -> None:
        self.execute("REPLACE INTO reached VALUES (?, ?, ?)", (feed.cluster, *cursor))


def with_state(
    store: Store,
    name: str,
    schema: str,
    work: Callable[[State], T],
    *,
    shared: bool = False,
    mirrors_archive: bool = False,
) -> T:
    """Run `work` as the only writer of a state file. A damaged file, or one of another schema, starts anew.

    The archive's readers may read one that is `shared`. One that `mirrors_archive` says what the archive holds,
    so it also starts anew after a restore from backup.
    """
    path = store.state.writable() / f"{name}.db"
    with locked(path.with_suffix(".lock"), f"{name} pass"):
        file = _StateFile(path, schema, shared, _known_history(store) if mirrors_archive else None)
        try:
            return file.run_or_rebuild(work)
        except sqlite3.Error as error:
            raise JobspoolError(f"{path}: {error} (SQLite {sqlite3.sqlite_version})") from error


def read_state(store: Store, name: str, work: Callable[[State], T]) -> T | None:
    """Run `work` on a state file without a lock or write access. None if the file is missing or damaged."""
    address = f"{(store.state.path / f'{name}.db').as_uri()}?mode=ro"
    with suppress(*_SIGNS_OF_DAMAGE), closing(sqlite3.connect(address, uri=True, factory=State)) as state:
        return work(state)
    return None


def _known_history(store: Store) -> str | None:
    """None while the archive is out of reach, which must not stop a source from filling the spool."""
    with suppress(JobspoolError, OSError):
        return run_unless_hung([store.archive], lambda: history_id(store))
    return None


def _has_outside_cause(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _OUTSIDE_CAUSES


@dataclass
class _StateFile:
    path: Path
    schema: str
    shared: bool
    history: str | None

    def run_or_rebuild(self, work: Callable[[State], T]) -> T:
        """An error that a new file gives too has another cause. It is noted, so that it costs only one rebuild."""
        try:
            return self._run(work)
        except _SIGNS_OF_DAMAGE as error:
            if _has_outside_cause(error) or type(error).__name__ == self._noted_error():
                raise
            cause = str(error) if isinstance(error, StaleStateError) else f"it is damaged: {explain(error)}"
            log.warning("rebuilding %s, because %s", self.path, cause)
        self._remove()
        try:
            return self._run(work)
        except StaleStateError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            with suppress(sqlite3.Error), closing(self._connect()) as state:
                state.put("error", type(error).__name__)
                state.commit()
            raise

    def _noted_error(self) -> object:
        with suppress(*_SIGNS_OF_DAMAGE), closing(self._connect()) as state:
            return state.get("error")
        return None

    def _remove(self) -> None:
        for suffix in ("-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _connect(self) -> State:
        os.close(open_own(self.path))
        return sqlite3.connect(self.path, factory=State)

    def _run(self, work: Callable[[State], T]) -> T:
        version = zlib.crc32(self.schema.encode()) >> 1
        with closing(self._connect()) as state:
            is_current = state.execute("PRAGMA user_version").fetchone()[0] == version
            if is_current:
                self._check(state)
        if not is_current:
            self._create(version)
        with closing(self._connect()) as state:
            result = work(state)
            if state.get("error"):
                state.put("error", None)
            state.commit()
            return result

    def _check(self, state: State) -> None:
        # SQLite reads zeros for the rest of a page that is cut short, and would give wrong rows without a word.
        if self.path.stat().st_size % state.execute("PRAGMA page_size").fetchone()[0]:
            raise StaleStateError("it is cut short")
        if self.history is not None and state.get("history", "") != self.history:
            raise StaleStateError("the archive has lost commits, as after a restore from backup")

    def _create(self, version: int) -> None:
        self._remove()
        with closing(self._connect()) as state:
            if self.shared:
                self.path.chmod(FILE_MODE)
            state.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN; {_VALUES} {self.schema}")
            state.execute(f"PRAGMA user_version = {version}")
            state.put("history", self.history or "")
            state.commit()

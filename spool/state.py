"""Cursors and caches under `state/`. Each is an SQLite file that can be rebuilt if it is lost."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from spool.archive.feed import START, Cursor, Feed
from spool.archive.history import history_id
from spool.durable import FILE_MODE, open_private_file
from spool.errors import JobspoolError, explain
from spool.lock import locked
from spool.mounts import run_unless_hung
from spool.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")

_VALUE_TABLE = "CREATE TABLE value (name TEXT PRIMARY KEY, value);"
#: The table of cursors. A consumer of the commit feed adds this to its schema.
CURSORS = "CREATE TABLE reached (cluster TEXT PRIMARY KEY, number INTEGER, sha256 TEXT);"
#: The limit for one statement before SQLite 3.32.
_MAX_PARAMETERS = 999
#: SQLite errors that are not caused by the file's content.
_EXTERNAL_ERROR_CODES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
)


class StaleStateError(Exception):
    """A state file cannot be used, and must be rebuilt."""


#: The exceptions that a damaged file can cause. SQLite has no checksums, so any value that is read may be wrong.
_DAMAGE_ERRORS = (StaleStateError, sqlite3.Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class State(sqlite3.Connection):
    """A connection to a state file. The file has a table of named values in addition to the caller's tables."""

    def get(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM value WHERE name = ?", (name,)).fetchone()
        return default if row is None else row[0]

    def put(self, name: str, value: float | str | bytes | None) -> None:
        self.execute("REPLACE INTO value VALUES (?, ?)", (name, value))

    def values_among(self, table: str, column: str, values: Sequence[T]) -> set[T]:
        """Return those of the values that a column has. This is quicker than one query for each."""
        found: set[T] = set()
        for start in range(0, len(values), _MAX_PARAMETERS):
            some = values[start : start + _MAX_PARAMETERS]
            query = f"SELECT {column} FROM {table} WHERE {column} IN ({', '.join('?' * len(some))})"
            found.update(value for (value,) in self.execute(query, some))
        return found

    def cursor_of(self, feed: Feed) -> Cursor:
        """Return how far the feed has been consumed. The schema must include CURSORS."""
        row = self.execute("SELECT number, sha256 FROM reached WHERE cluster = ?", (feed.cluster,)).fetchone()
        return START if row is None else Cursor(int(row[0]), str(row[1]))

    def valid_cursor_of(self, feed: Feed) -> Cursor:
        """Like `cursor_of`, but cause a rebuild of this file if the archive no longer has the cursor's commit."""
        cursor = self.cursor_of(feed)
        if not feed.has(cursor):
            raise StaleStateError(f"the archive no longer has commit {cursor.commit} of cluster {feed.cluster}")
        return cursor

    def advance(self, feed: Feed, cursor: Cursor) -> None:
        """Save how far the feed has been consumed."""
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
    """Run `work` as the only writer of a state file. A file that is damaged or has another schema is rebuilt.

    A `shared` file can be read by everyone who can read the archive. A file that `mirrors_archive` describes the
    archive's content, so it is also rebuilt after the archive is restored from a backup.
    """
    path = store.state.writable() / f"{name}.db"
    with locked(path.with_suffix(".lock"), f"{name} pass"):
        history = _history_id_if_reachable(store) if mirrors_archive else None
        file = _StateFile(path, schema, shared, history)
        try:
            return file.run_or_rebuild(work)
        except sqlite3.Error as error:
            raise JobspoolError(f"{path}: {error} (SQLite {sqlite3.sqlite_version})") from error


def read_state(store: Store, name: str, work: Callable[[State], T]) -> T | None:
    """Run `work` on a state file without a lock or write access. Return None if the file is missing or damaged."""
    path = store.state.path / f"{name}.db"
    uri = f"{path.as_uri()}?mode=ro"
    with suppress(*_DAMAGE_ERRORS), closing(sqlite3.connect(uri, uri=True, factory=State)) as state:
        return work(state)
    return None


@contextmanager
def scratch_copy(store: Store, name: str, schema: str) -> Iterator[State]:
    """Yield a copy of a state file in memory, for a dry run. It is empty if the file cannot be used."""
    with closing(sqlite3.connect(":memory:", factory=State)) as copy:

        def copy_if_current(state: State) -> bool:
            is_current: bool = state.execute("PRAGMA user_version").fetchone()[0] == _version_of(schema)
            if is_current:
                state.backup(copy)
            return is_current

        if not read_state(store, name, copy_if_current):
            copy.executescript(f"{_VALUE_TABLE} {schema}")
        yield copy


def _version_of(schema: str) -> int:
    return zlib.crc32(schema.encode()) >> 1


def _history_id_if_reachable(store: Store) -> str | None:
    """Return the archive's history ID, or None if it is unreachable. Sources must still be able to fill the spool."""
    with suppress(JobspoolError, OSError):
        return run_unless_hung([store.archive], lambda: history_id(store))
    return None


def _has_external_cause(error: Exception) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in _EXTERNAL_ERROR_CODES


@dataclass
class _StateFile:
    path: Path
    schema: str
    shared: bool
    history: str | None

    def run_or_rebuild(self, work: Callable[[State], T]) -> T:
        """Run `work`. If it fails in a way that suggests damage, run it again on a new file.

        If the new file fails too, damage was not the cause. The error's class is then recorded in the file, so that
        the same error does not cause another rebuild.
        """
        try:
            return self._run(work)
        except _DAMAGE_ERRORS as error:
            if _has_external_cause(error) or type(error).__name__ == self._recorded_error():
                raise
            cause = str(error) if isinstance(error, StaleStateError) else f"the file is damaged ({explain(error)})"
            log.warning("Rebuilding %s: %s", self.path, cause)
        self._remove()
        try:
            return self._run(work)
        except StaleStateError:
            raise
        except _DAMAGE_ERRORS as error:
            with suppress(sqlite3.Error), closing(self._connect()) as state:
                state.put("error", type(error).__name__)
                state.commit()
            raise

    def _recorded_error(self) -> object:
        with suppress(*_DAMAGE_ERRORS), closing(self._connect()) as state:
            return state.get("error")
        return None

    def _remove(self) -> None:
        for suffix in ("-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _connect(self) -> State:
        os.close(open_private_file(self.path))
        return sqlite3.connect(self.path, factory=State)

    def _run(self, work: Callable[[State], T]) -> T:
        version = _version_of(self.schema)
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
        """Raise StaleStateError if the file is truncated or describes another history of the archive."""
        # SQLite reads zeros for the rest of a truncated page, and would return wrong rows without an error.
        if self.path.stat().st_size % state.execute("PRAGMA page_size").fetchone()[0]:
            raise StaleStateError("the file is truncated")
        if self.history is not None and state.get("history", "") != self.history:
            raise StaleStateError("the archive has lost commits, probably because it was restored from a backup")

    def _create(self, version: int) -> None:
        self._remove()
        with closing(self._connect()) as state:
            if self.shared:
                self.path.chmod(FILE_MODE)
            state.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN; {_VALUE_TABLE} {self.schema}")
            state.execute(f"PRAGMA user_version = {version}")
            state.put("history", self.history or "")
            state.commit()

"""Grouping the events of an import by job id, in bounded memory. A dump can have a job's rows anywhere."""

import itertools
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from operator import itemgetter

from spool.errors import JobspoolError
from spool.store import Store

_BUFFER_BYTES = 1 << 20
_SCHEMA = """
PRAGMA page_size = 65536;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE event (job_id INTEGER, line BLOB);
CREATE INDEX event_job_id ON event (job_id);
"""


class EventsByJob(AbstractContextManager["EventsByJob"]):
    """Keeps a copy of some event records in an unnamed SQLite file in `state/`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._db: sqlite3.Connection | None = None
        self._buffer: list[tuple[int, bytes]] = []
        self._buffered_bytes = 0
        #: Why some events could not be kept. It is raised only by `groups`, so that the import still archives them.
        self._error: Exception | None = None
        self.count = 0

    def add(self, job_id: int, line: bytes) -> None:
        self._buffer.append((job_id, line))
        self._buffered_bytes += len(line)
        self.count += 1
        if self._buffered_bytes > _BUFFER_BYTES:
            self._flush()

    def groups(self) -> Iterator[tuple[int, list[bytes]]]:
        """Yield each job id with its lines, in the order in which those were added. Raises JobspoolError."""
        self._flush()
        try:
            if self._error:
                raise self._error
            rows = self._connection().execute("SELECT job_id, line FROM event ORDER BY job_id, rowid")
            for job_id, group in itertools.groupby(rows, itemgetter(0)):
                yield job_id, [line for _, line in group]
        except (sqlite3.Error, OSError) as error:
            raise JobspoolError(f"Cannot use a temporary file in {self._store.state.path}: {error}") from error

    def _flush(self) -> None:
        rows, self._buffer, self._buffered_bytes = self._buffer, [], 0
        if self._error is None:
            try:
                self._connection().executemany("INSERT INTO event VALUES (?, ?)", rows)
            except (sqlite3.Error, OSError, JobspoolError) as error:
                self._error = error
                self._close()  # The archive may need the space.

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            with tempfile.NamedTemporaryFile(prefix=".scratch-", dir=self._store.state.writable()) as file:
                self._db = sqlite3.connect(file.name)
                self._db.executescript(_SCHEMA)
        return self._db

    def _close(self) -> None:
        if self._db is not None:
            self._db.close()

    def __exit__(self, *details: object) -> None:
        self._close()

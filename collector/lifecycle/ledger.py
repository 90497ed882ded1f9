"""What deriving lifecycles remembers. All of it can be rebuilt from the archive.

It holds the events of open and recent subjects. Of the others it keeps only the hours in which their events
lie, so that a late event can call them back.
"""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from collector.lifecycle.subjects import parent_of, subject_of
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.identity import digest, entry_identity
from spool.records.lifecycle import Lifecycle
from spool.records.times import hour_of
from spool.state import State

SCHEMA = """
CREATE TABLE subject (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, parent TEXT, touched REAL, dirty INTEGER, open INTEGER,
    evicted INTEGER, hours TEXT
);
CREATE INDEX subject_dirty ON subject (dirty) WHERE dirty;
CREATE INDEX subject_open ON subject (parent) WHERE open;
CREATE INDEX subject_closed ON subject (touched) WHERE NOT open AND NOT evicted;
CREATE TABLE fact (subject INTEGER, identity BLOB, hour INTEGER, line BLOB, PRIMARY KEY (subject, identity));
CREATE TABLE attempt (
    subject INTEGER, id TEXT, generation INTEGER, revision INTEGER, content BLOB, supersedes TEXT,
    PRIMARY KEY (subject, id)
) WITHOUT ROWID;
CREATE TABLE log (id TEXT PRIMARY KEY, workflow TEXT) WITHOUT ROWID;
CREATE TABLE seen (name BLOB PRIMARY KEY) WITHOUT ROWID;
"""
_CACHED = 20_000


class Written(msgspec.Struct):
    """The latest record of one attempt."""

    generation: int
    revision: int
    content: bytes
    supersedes: list[str]


def content_of(attempt: Lifecycle) -> bytes:
    bare = msgspec.structs.replace(attempt, generation=0, revision=0, supersedes=[])
    return digest(msgspec.json.encode(bare))[:8]


class Ledger:
    def __init__(self, state: State, now: float) -> None:
        self._db = state
        self._now = now
        self._ids: dict[str, int] = {}
        self._workflows: dict[str, str | None] = {}

    def _id(self, key: str) -> int:
        if key not in self._ids:
            if len(self._ids) > _CACHED:
                self._ids.clear()
            row = self._db.execute("SELECT id FROM subject WHERE key = ?", (key,)).fetchone()
            insert = "INSERT INTO subject VALUES (NULL, ?, ?, ?, 0, 0, 0, '')"
            self._ids[key] = (
                row[0] if row else self._db.execute(insert, (key, parent_of(key), self._now)).lastrowid or 0
            )
        return self._ids[key]

    def _event(self, line: bytes) -> Event:
        """A log stays with the workflow in which it was first seen, though it be moved or copied."""
        event = decode(line, Event)
        if event.log and event.workflow:
            if event.log not in self._workflows:
                self._db.execute("INSERT OR IGNORE INTO log VALUES (?, ?)", (event.log, event.workflow))
                row = self._db.execute("SELECT workflow FROM log WHERE id = ?", (event.log,)).fetchone()
                self._workflows[event.log] = row[0]
            event.workflow = self._workflows[event.log]
        return event

    def add(self, line: bytes, only: set[str] | None = None) -> None:
        event = self._event(line)
        key = subject_of(event)
        if key is None or (only is not None and key not in only):
            return
        subject = self._id(key)
        identity = entry_identity(event.raw or "", event.log or "", event.rank)
        values = (subject, identity, hour_of(event.time.timestamp()), line)
        if self._db.execute("INSERT OR IGNORE INTO fact VALUES (?, ?, ?, ?)", values).rowcount and only is None:
            self._db.execute(
                "UPDATE subject SET dirty = 1, touched = ? WHERE id = ? AND NOT dirty", (self._now, subject)
            )

    def events(self, key: str) -> list[Event]:
        query = "SELECT line FROM fact WHERE subject = (SELECT id FROM subject WHERE key = ?)"
        return [self._event(line) for (line,) in self._db.execute(query, (key,)).fetchall()]

    def dirty(self, recall: Callable[[set[int]], Iterable[bytes]]) -> Iterator[list[str]]:
        """The subjects to fold again, some at a time, with all of their events at hand."""
        self._db.execute("UPDATE subject SET dirty = 1 WHERE open AND parent IN (SELECT key FROM subject WHERE dirty)")
        while keys := [key for (key,) in self._db.execute("SELECT key FROM subject WHERE dirty LIMIT ?", (_CACHED,))]:
            self._call_back({*keys, *filter(None, map(parent_of, keys))}, recall)
            yield keys

    def _call_back(self, keys: set[str], recall: Callable[[set[int]], Iterable[bytes]]) -> None:
        evicted = set()
        hours: set[int] = set()
        for key in keys:
            row = self._db.execute("SELECT hours FROM subject WHERE key = ? AND evicted", (key,)).fetchone()
            if row:
                evicted.add(key)
                hours.update(int(hour) for hour in row[0].split(",") if hour)
        for line in recall(hours):
            self.add(line, evicted)
        update = "UPDATE subject SET evicted = 0, touched = ? WHERE key = ?"
        self._db.executemany(update, ((self._now, key) for key in evicted))

    def folded(self, key: str, is_open: bool) -> None:
        self._db.execute("UPDATE subject SET dirty = 0, open = ? WHERE id = ?", (is_open, self._id(key)))

    def written(self, key: str) -> dict[str, Written]:
        query = "SELECT id, generation, revision, content, supersedes FROM attempt WHERE subject = ?"
        return {
            row[0]: Written(row[1], row[2], row[3], row[4].split()) for row in self._db.execute(query, (self._id(key),))
        }

    def note_written(self, attempt: Lifecycle) -> None:
        if (key := subject_of(attempt)) is None:
            return
        values = (attempt.generation, attempt.revision, content_of(attempt), " ".join(attempt.supersedes))
        self._db.execute(
            "INSERT INTO attempt VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "(generation, revision, content, supersedes) = "
            "(excluded.generation, excluded.revision, excluded.content, excluded.supersedes) "
            "WHERE (excluded.generation, excluded.revision) >= (generation, revision)",
            (self._id(key), attempt.id, *values),
        )

    def evict(self, touched_before: float) -> None:
        closed = "NOT open AND NOT evicted AND touched < ?"
        self._db.execute(
            "UPDATE subject SET hours = "
            "coalesce((SELECT group_concat(DISTINCT hour) FROM fact WHERE fact.subject = subject.id), '') "
            f"WHERE {closed}",
            (touched_before,),
        )
        self._db.execute(
            f"DELETE FROM fact WHERE subject IN (SELECT id FROM subject WHERE {closed})", (touched_before,)
        )
        self._db.execute(f"UPDATE subject SET evicted = 1 WHERE {closed}", (touched_before,))

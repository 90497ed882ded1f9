"""What deriving lifecycles remembers. All of it can be rebuilt from the archive.

It holds the facts of open and recent subjects. Of the others it keeps only the hours in which their facts
lie, so that a late one can call them back, and the last revision of their attempts, so that it can add one.
That much is an index of the archive, and goes when `prune` has removed what it points to.
"""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from collector.lifecycle.subjects import Fact, link_of, parent_of, subject_of
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.hook import Hook
from spool.records.identity import digest, entry_identity, identity
from spool.records.lifecycle import Lifecycle
from spool.records.times import hour_of
from spool.state import CURSORS, StaleStateError, State

#: A subject's `steps` is how many its last fold had, and `new_steps` counts the changes to steps since then.
SCHEMA = f"""
{CURSORS}
CREATE TABLE subject (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, parent TEXT, touched REAL, dirty INTEGER, open INTEGER,
    evicted INTEGER, hours TEXT, steps INTEGER, new_steps INTEGER
);
CREATE INDEX subject_dirty ON subject (dirty) WHERE dirty;
CREATE INDEX subject_new_steps ON subject (new_steps) WHERE new_steps;
CREATE INDEX subject_open ON subject (parent) WHERE open;
CREATE INDEX subject_closed ON subject (touched) WHERE NOT open AND NOT evicted;
CREATE TABLE fact (subject INTEGER, identity BLOB, hour INTEGER, kind TEXT, line BLOB, PRIMARY KEY (subject, identity));
CREATE TABLE link (node INTEGER, job TEXT, PRIMARY KEY (node, job)) WITHOUT ROWID;
CREATE INDEX link_job ON link (job);
CREATE TABLE attempt (
    id TEXT PRIMARY KEY, generation INTEGER, revision INTEGER, content BLOB, supersedes TEXT, hour INTEGER
) WITHOUT ROWID;
CREATE TABLE ending (mark BLOB PRIMARY KEY, hour INTEGER) WITHOUT ROWID;
CREATE TABLE log (id TEXT PRIMARY KEY, workflow TEXT, hour INTEGER) WITHOUT ROWID;
CREATE TABLE seen (name BLOB PRIMARY KEY) WITHOUT ROWID;
"""
FACTS = frozenset({"event", "hook"})
_SECONDS = [name for name in Lifecycle.__struct_fields__ if name.endswith("_seconds")]
_AT_ONCE = 10_000
#: A lifecycle record lists every step. A running job with many gets a new record only when they have grown by
#: a quarter, so that all its records together stay in proportion to its steps.
_STEPS_ARE_DUE = "new_steps AND (NOT open OR steps < 100 OR new_steps * 4 >= steps)"
_ID = "(SELECT id FROM subject WHERE key = ?)"
_LATEST = "DO UPDATE SET hour = excluded.hour WHERE excluded.hour > hour"

#: The types and lines of the records of some hours.
Recall = Callable[[set[int]], Iterable[tuple[str, bytes]]]
#: Whether `prune` has left an hour with no record of some types.
IsGone = Callable[[frozenset[str], int], bool]


class Written(msgspec.Struct):
    """The latest record of one attempt."""

    generation: int
    revision: int
    content: bytes
    supersedes: list[str]


def content_of(attempt: Lifecycle) -> bytes:
    """The same for a fold's result as for its record read back, in which a whole 0 has become 0.0."""
    seconds = {name: float(value) for name in _SECONDS if (value := getattr(attempt, name)) is not None}
    bare = msgspec.structs.replace(attempt, generation=0, revision=0, supersedes=[], **seconds)
    return digest(msgspec.json.encode(bare))[:8]


def _ending(attempt: Lifecycle) -> bytes:
    return digest(msgspec.json.encode((attempt.source, attempt.workflow, attempt.job_id, attempt.end_time)))


class Ledger:
    def __init__(self, state: State, now: float) -> None:
        self._db = state
        self._now = now
        self._ids: dict[str, int] = {}
        self._marked: set[int] = set()
        self._workflows: dict[tuple[str, int], str | None] = {}
        self._parents: dict[str, list[Fact]] = {}

    def _id(self, key: str) -> int:
        if key not in self._ids:
            if len(self._ids) > _AT_ONCE:
                self._ids, self._marked, self._workflows = {}, set(), {}
            row = self._db.execute("SELECT id FROM subject WHERE key = ?", (key,)).fetchone()
            insert = "INSERT INTO subject VALUES (NULL, ?, ?, ?, 0, 0, 0, '', 0, 0)"
            self._ids[key] = (
                row[0] if row else self._db.execute(insert, (key, parent_of(key), self._now)).lastrowid or 0
            )
        return self._ids[key]

    def _fact(self, kind: str, line: bytes) -> Fact:
        """A log stays with the workflow in which it was first seen, though it be moved or copied."""
        if kind == "hook":
            return decode(line, Hook)
        event = decode(line, Event)
        if event.log and event.workflow:
            if (key := (event.log, hour_of(event.time.timestamp()))) not in self._workflows:
                self._db.execute(
                    f"INSERT INTO log (id, hour, workflow) VALUES (?, ?, ?) ON CONFLICT (id) {_LATEST}",
                    (*key, event.workflow),
                )
                row = self._db.execute("SELECT workflow FROM log WHERE id = ?", (event.log,)).fetchone()
                self._workflows[key] = row[0]
            event.workflow = self._workflows[key]
        return event

    def _store(self, key: str, fact: Fact, kind: str, line: bytes) -> bool:
        """Whether it is new."""
        known_by = (
            entry_identity(fact.raw, fact.log, fact.rank)
            if isinstance(fact, Event) and fact.raw and fact.log
            else identity(kind, line)
        )
        values = (self._id(key), known_by, hour_of(fact.time.timestamp()), kind, line)
        return bool(self._db.execute("INSERT OR IGNORE INTO fact VALUES (?, ?, ?, ?, ?)", values).rowcount)

    def add(self, kind: str, line: bytes, refold: bool = False) -> None:
        """Its subject is to be folded again if the fact is new, or with `refold`."""
        fact = self._fact(kind, line)
        key = subject_of(fact)
        if key is None or not (self._store(key, fact, kind, line) or refold):
            return
        if link := link_of(fact, key):
            self._db.execute("INSERT OR IGNORE INTO link VALUES (?, ?)", (self._id(link[0]), link[1]))
        subject = self._id(key)
        if isinstance(fact, Event) and fact.job and fact.job.step and not refold:
            self._db.execute(
                "UPDATE subject SET new_steps = new_steps + 1, touched = ? WHERE id = ?", (self._now, subject)
            )
        elif subject not in self._marked:
            self._marked.add(subject)
            self._db.execute("UPDATE subject SET dirty = 1, touched = ? WHERE id = ?", (self._now, subject))

    def of(self, subject: str) -> list[Fact]:
        if subject in self._parents:
            return self._parents[subject]
        rows = self._db.execute(f"SELECT kind, line FROM fact WHERE subject = {_ID}", (subject,)).fetchall()
        try:
            facts = [self._fact(kind, line) for kind, line in rows]
        except (TypeError, ValueError, AssertionError) as error:  # each was decoded before it was stored
            raise StaleStateError(f"an event of {subject} in it is damaged") from error
        if subject.startswith("node  "):  # asked for again by each of the workflow's nodes
            self._parents = {subject: facts}
        return facts

    def jobs_of(self, node: str) -> list[str]:
        return [job for (job,) in self._db.execute(f"SELECT job FROM link WHERE node = {_ID}", (node,))]

    def nodes_of(self, job: str) -> list[str]:
        return [
            key for (key,) in self._db.execute("SELECT key FROM link JOIN subject ON id = node WHERE job = ?", (job,))
        ]

    def dirty(self, recall: Recall) -> Iterator[list[str]]:
        """The subjects to fold again, some at a time, with all the facts that they need at hand."""
        self._db.execute(f"UPDATE subject SET dirty = 1 WHERE {_STEPS_ARE_DUE}")
        changed = "(SELECT key FROM subject WHERE dirty)"
        self._db.execute(f"UPDATE subject SET dirty = 1 WHERE open AND parent IN {changed}")
        self._db.execute(f"UPDATE subject SET dirty = 1 WHERE id IN (SELECT node FROM link WHERE job IN {changed})")
        while keys := [key for (key,) in self._db.execute("SELECT key FROM subject WHERE dirty LIMIT ?", (_AT_ONCE,))]:
            if self._db.get("has evicted"):
                needed = {*keys, *(job for key in keys for job in self.jobs_of(key))}
                needed.update([node for key in needed for node in self.nodes_of(key)])
                self._call_back({*needed, *filter(None, map(parent_of, needed))}, recall)
            self._parents = {}
            yield keys

    def _call_back(self, keys: set[str], recall: Recall) -> None:
        evicted = set()
        hours: set[int] = set()
        for key in keys:
            if row := self._db.execute("SELECT hours FROM subject WHERE key = ? AND evicted", (key,)).fetchone():
                evicted.add(key)
                hours.update(int(hour) for hour in row[0].split(",") if hour)
        for kind, line in recall(hours):
            fact = self._fact(kind, line)
            if (subject := subject_of(fact)) and subject in evicted:
                self._store(subject, fact, kind, line)
        update = "UPDATE subject SET evicted = 0, touched = ? WHERE key = ?"
        self._db.executemany(update, ((self._now, key) for key in evicted))

    def folded(self, key: str, is_open: bool, steps: int) -> None:
        update = "UPDATE subject SET dirty = 0, open = ?, steps = ?, new_steps = 0 WHERE key = ?"
        if not self._db.execute(update, (is_open, steps, key)).rowcount:  # it would be folded again for ever
            raise StaleStateError("its index of jobs is damaged")

    def written(self, attempt_id: str) -> Written | None:
        query = "SELECT generation, revision, content, supersedes FROM attempt WHERE id = ?"
        row = self._db.execute(query, (attempt_id,)).fetchone()
        return Written(row[0], row[1], row[2], row[3].split()) if row else None

    def is_remnant(self, attempt: Lifecycle) -> bool:
        """Whether it is the end of an attempt that was written whole, and whose first events have been pruned."""
        query = "SELECT 1 FROM ending WHERE mark = ?"
        return not attempt.submit_time and bool(self._db.execute(query, (_ending(attempt),)).fetchone())

    def note_written(self, attempt: Lifecycle) -> None:
        hour = hour_of(attempt.time.timestamp())
        if attempt.submit_time and attempt.end_time and attempt.job_id:
            self._db.execute(f"INSERT INTO ending VALUES (?, ?) ON CONFLICT (mark) {_LATEST}", (_ending(attempt), hour))
        written = (attempt.generation, attempt.revision, content_of(attempt), " ".join(attempt.supersedes))
        self._db.execute(
            "INSERT INTO attempt VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "(generation, revision, content, supersedes, hour) = "
            "(excluded.generation, excluded.revision, excluded.content, excluded.supersedes, max(hour, excluded.hour)) "
            "WHERE (excluded.generation, excluded.revision) >= (generation, revision)",
            (attempt.id, *written, hour),
        )

    def evict(self, touched_before: float) -> None:
        closed, values = "NOT open AND NOT evicted AND touched < ?", (touched_before,)
        hours = "SELECT group_concat(DISTINCT hour) FROM fact WHERE fact.subject = subject.id"
        self._db.execute(f"UPDATE subject SET hours = coalesce(({hours}), '') WHERE {closed}", values)
        self._db.execute(f"DELETE FROM fact WHERE subject IN (SELECT id FROM subject WHERE {closed})", values)
        if self._db.execute(f"UPDATE subject SET evicted = 1 WHERE {closed}", values).rowcount:
            self._db.put("has evicted", True)

    def forget(self, is_gone: IsGone) -> None:
        """Drop what a ledger rebuilt from the pruned archive would not know either. It reads every table whole."""
        self._db.create_function("gone", 2, lambda kind, hour: is_gone(frozenset({kind}), hour))
        self._db.create_function(
            "facts_gone", 1, lambda hours: all(is_gone(FACTS, int(hour)) for hour in hours.split(",") if hour)
        )
        for table, kind in (("attempt", "lifecycle"), ("ending", "lifecycle"), ("log", "event")):
            self._db.execute(f"DELETE FROM {table} WHERE gone(?, hour)", (kind,))
        spent = "evicted AND facts_gone(hours)"
        # A node stays for as long as one of its jobs does, as it says whose that job is.
        job_stays = f"SELECT 1 FROM link JOIN subject AS its ON its.key = job WHERE node = subject.id AND NOT ({spent})"
        self._db.execute(f"DELETE FROM subject WHERE {spent} AND NOT EXISTS ({job_stays})")
        self._db.execute("DELETE FROM link WHERE node NOT IN (SELECT id FROM subject)")
        self._ids, self._marked, self._workflows = {}, set(), {}

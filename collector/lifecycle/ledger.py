"""The ledger: the state file that `derive` keeps between passes. All of it can be rebuilt from the archive.

It holds the facts of the subjects that are unfinished or have changed recently. The other subjects are *evicted*. For
those it keeps only the hours that contain their facts, so that a late fact can reload them, and the last revision of
their attempts, so that another revision can follow. That part is an index of the archive. It is deleted when `prune`
has deleted the records that it refers to.

For a job that `import` has folded, it keeps only the hours. A late fact then reloads the job's lifecycle records too.

| Table | One row for each |
|---|---|
| `subject` | Subject. It is `dirty` if it must be folded again, and `open` if it has an unfinished attempt |
| `fact` | Event or hook record of a subject that is not evicted |
| `link` | HTCondor job of a DAG node |
| `attempt` | Attempt, with its latest written record |
| `ending` | Attempt that was written with both its submit time and its end time |
| `log` | Job log, with the workflow in which it was first seen |
| `seen` | Spool file that has been read |
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec

from collector.lifecycle.subjects import Fact, Subject, SubjectKind, link_of, subject_of
from spool.reader import StoredRecord
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.hook import Hook
from spool.records.identity import digest, entry_identity, identity
from spool.records.lifecycle import Lifecycle
from spool.records.times import hour_of
from spool.state import CURSORS, StaleStateError, State

#: A subject's `steps` is the number of steps in its last fold. `new_steps` counts the changes to steps since then.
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
#: The record types from which lifecycles are derived.
FACT_KINDS = frozenset({"event", "hook"})
FACTS_AND_LIFECYCLES = FACT_KINDS | {"lifecycle"}

_DURATION_FIELDS = [name for name in Lifecycle.__struct_fields__ if name.endswith("_seconds")]
#: The number of subjects that are folded in one batch, and the number whose row ids are cached.
_BATCH_SIZE = 10_000
#: The value of `evicted` for a subject whose attempts have no rows either. For other evicted subjects it is 1.
_WITHOUT_ATTEMPTS = 2
#: A value in the state file: whether any subject has ever been evicted.
_HAS_EVICTED = "has evicted"
_DAMAGED_SUBJECTS = "its table of jobs is damaged"

#: A lifecycle record lists every step. So a running job with many steps gets a new record only when their number has
#: grown by a quarter. That keeps the total size of its records proportional to the number of steps.
_HAS_ENOUGH_NEW_STEPS = "new_steps AND (NOT open OR steps < 100 OR new_steps * 4 >= steps)"
_ID_OF_KEY = "(SELECT id FROM subject WHERE key = ?)"
_KEEP_LATEST_HOUR = "DO UPDATE SET hour = excluded.hour WHERE excluded.hour > hour"

#: Returns the records of some types in some hours.
ReadHours = Callable[[frozenset[str], set[int]], Iterable[StoredRecord]]
#: Returns whether `prune` has deleted all records of some types from an hour.
IsPruned = Callable[[frozenset[str], int], bool]


class WrittenRecord(msgspec.Struct):
    """What the ledger remembers of an attempt's latest record."""

    generation: int
    revision: int
    content_digest: bytes
    supersedes: list[str]


def content_digest(attempt: Lifecycle) -> bytes:
    """Return a hash of an attempt without its generation, its revision and `supersedes`.

    Durations are converted to floats, because a fold's 0 becomes 0.0 when its record is read back.
    """
    durations = {name: float(value) for name in _DURATION_FIELDS if (value := getattr(attempt, name)) is not None}
    content = msgspec.structs.replace(attempt, generation=0, revision=0, supersedes=[], **durations)
    return digest(msgspec.json.encode(content))[:8]


def _ending_digest(attempt: Lifecycle) -> bytes:
    """Return a hash that identifies an attempt by its end, even after its first events have been pruned."""
    return digest(msgspec.json.encode((attempt.source, attempt.workflow, attempt.job_id, attempt.end_time)))


def _fact_identity(fact: Fact, kind: str, line: bytes) -> bytes:
    if isinstance(fact, Event) and fact.raw and fact.log:
        return entry_identity(fact.raw, fact.log, fact.rank)
    return identity(kind, line)


class Ledger:
    """The ledger of one cluster, during one pass. It is a `FactStore`."""

    def __init__(self, state: State, now: float) -> None:
        self._db = state
        self._now = now
        #: The rows that `add_finished` has inserted. No other subject may be inserted between its calls.
        self._finished_row_ids = range(0)
        # These caches save queries.
        self._row_ids: dict[Subject, int] = {}
        self._dirty_row_ids: set[int] = set()
        self._workflow_by_log_and_hour: dict[tuple[str, int], str | None] = {}
        self._workflow_facts: dict[Subject, list[Fact]] = {}

    # Adding facts.

    def add(self, kind: str, line: bytes, refold: bool = False) -> None:
        """Add an event or hook record. Its subject becomes dirty if the record is new, or if `refold` is set."""
        fact = self._decode_fact(kind, line)
        subject = subject_of(fact)
        if subject is None or self._row_id(subject) in self._finished_row_ids:
            return
        is_new = self._store_fact(subject, fact, kind, line)
        if not is_new and not refold:
            return
        if link := link_of(fact, subject):
            self._db.execute("INSERT OR IGNORE INTO link VALUES (?, ?)", (self._row_id(link.node), link.job.key))
        row_id = self._row_id(subject)
        if isinstance(fact, Event) and fact.job and fact.job.step and not refold:
            update = "UPDATE subject SET new_steps = new_steps + 1, touched = ? WHERE id = ?"
            self._db.execute(update, (self._now, row_id))
        elif row_id not in self._dirty_row_ids:
            self._dirty_row_ids.add(row_id)
            self._db.execute("UPDATE subject SET dirty = 1, touched = ? WHERE id = ?", (self._now, row_id))

    def _row_id(self, subject: Subject) -> int:
        """Return the id of a subject's row, which is inserted if it is missing."""
        if subject not in self._row_ids:
            if len(self._row_ids) > _BATCH_SIZE:
                self._clear_caches()
            row = self._db.execute("SELECT id FROM subject WHERE key = ?", (subject.key,)).fetchone()
            self._row_ids[subject] = row[0] if row else self._insert_subject(subject)
        return self._row_ids[subject]

    def _insert_subject(self, subject: Subject) -> int:
        insert = (
            "INSERT INTO subject (key, parent, touched, dirty, open, evicted, hours, steps, new_steps) "
            "VALUES (?, ?, ?, 0, 0, 0, '', 0, 0)"
        )
        parent = subject.parent
        return self._db.execute(insert, (subject.key, parent.key if parent else None, self._now)).lastrowid or 0

    def _clear_caches(self) -> None:
        self._row_ids.clear()
        self._dirty_row_ids.clear()
        self._workflow_by_log_and_hour.clear()

    def _decode_fact(self, kind: str, line: bytes) -> Fact:
        """Decode a record. A log keeps the workflow in which it was first seen, even if it is moved or copied."""
        if kind == "hook":
            return decode(line, Hook)
        event = decode(line, Event)
        if event.log and event.workflow:
            hour = hour_of(event.time.timestamp())
            if (event.log, hour) not in self._workflow_by_log_and_hour:
                self._db.execute(
                    f"INSERT INTO log (id, hour, workflow) VALUES (?, ?, ?) ON CONFLICT (id) {_KEEP_LATEST_HOUR}",
                    (event.log, hour, event.workflow),
                )
                (workflow,) = self._db.execute("SELECT workflow FROM log WHERE id = ?", (event.log,)).fetchone()
                self._workflow_by_log_and_hour[event.log, hour] = workflow
            event.workflow = self._workflow_by_log_and_hour[event.log, hour]
        return event

    def _store_fact(self, subject: Subject, fact: Fact, kind: str, line: bytes) -> bool:
        """Store a fact, and return whether it is new."""
        values = (self._row_id(subject), _fact_identity(fact, kind, line), hour_of(fact.time.timestamp()), kind, line)
        return bool(self._db.execute("INSERT OR IGNORE INTO fact VALUES (?, ?, ?, ?, ?)", values).rowcount)

    # Reading facts, for a fold.

    def facts_of(self, subject: Subject) -> list[Fact]:
        if subject in self._workflow_facts:
            return self._workflow_facts[subject]
        rows = self._db.execute(f"SELECT kind, line FROM fact WHERE subject = {_ID_OF_KEY}", (subject.key,)).fetchall()
        try:
            facts = [self._decode_fact(kind, line) for kind, line in rows]
        except (TypeError, ValueError, AssertionError) as error:  # Each fact was valid when it was stored.
            raise StaleStateError(f"its copy of an event of {subject.key} is damaged") from error
        if subject.kind == SubjectKind.WORKFLOW:  # Each of the workflow's nodes needs these facts.
            self._workflow_facts = {subject: facts}
        return facts

    def jobs_of(self, node: Subject) -> list[Subject]:
        return self._select_subjects(f"SELECT job FROM link WHERE node = {_ID_OF_KEY}", node.key)

    def nodes_of(self, job: Subject) -> list[Subject]:
        return self._select_subjects("SELECT key FROM link JOIN subject ON id = node WHERE job = ?", job.key)

    def _select_subjects(self, query: str, *parameters: object) -> list[Subject]:
        try:
            return [Subject.from_key(key) for (key,) in self._db.execute(query, parameters)]
        except ValueError as error:
            raise StaleStateError(_DAMAGED_SUBJECTS) from error

    # The subjects that must be folded again.

    def mark_dependents_dirty(self) -> None:
        """Mark the jobs with enough new steps, the open nodes of dirty workflows, and the nodes of dirty jobs."""
        self._db.execute(f"UPDATE subject SET dirty = 1 WHERE {_HAS_ENOUGH_NEW_STEPS}")
        dirty_keys = "(SELECT key FROM subject WHERE dirty)"
        self._db.execute(f"UPDATE subject SET dirty = 1 WHERE open AND parent IN {dirty_keys}")
        self._db.execute(f"UPDATE subject SET dirty = 1 WHERE id IN (SELECT node FROM link WHERE job IN {dirty_keys})")

    def count_dirty(self) -> int:
        (count,) = self._db.execute("SELECT count(*) FROM subject WHERE dirty").fetchone()
        return int(count)

    def dirty_batches(self, read_hours: ReadHours) -> Iterator[list[Subject]]:
        """Yield the dirty subjects in batches, after reloading any evicted facts that their folds need.

        The caller must call `mark_folded` for each subject before it takes the next batch.
        """
        while subjects := self._select_subjects("SELECT key FROM subject WHERE dirty LIMIT ?", _BATCH_SIZE):
            if self._db.get(_HAS_EVICTED):
                needed = set(subjects)
                needed |= {job for subject in needed for job in self.jobs_of(subject)}
                needed |= {node for subject in needed for node in self.nodes_of(subject)}
                needed |= {parent for subject in needed if (parent := subject.parent)}
                self._reload_evicted(needed, read_hours)
            self._workflow_facts = {}
            yield subjects

    def _reload_evicted(self, subjects: set[Subject], read_hours: ReadHours) -> None:
        evicted, without_attempts = set(), set()
        hours: set[int] = set()
        query = "SELECT hours, evicted FROM subject WHERE key = ? AND evicted"
        for subject in subjects:
            for hours_text, eviction in self._db.execute(query, (subject.key,)):
                evicted.add(subject)
                hours.update(_parse_hours(hours_text))
                if eviction == _WITHOUT_ATTEMPTS:
                    without_attempts.add(subject)
        for stored in read_hours(FACTS_AND_LIFECYCLES if without_attempts else FACT_KINDS, hours):
            with suppress(msgspec.ValidationError):  # It was reported when it was first read, or is not ours.
                if stored.kind == "lifecycle":
                    attempt = decode(stored.line, Lifecycle)
                    if attempt.source == "slurm" and Subject.slurm_job(attempt.job_id or "") in without_attempts:
                        self.note_written(attempt)
                    continue
                fact = self._decode_fact(stored.kind, stored.line)
                if (owner := subject_of(fact)) and owner in evicted:
                    self._store_fact(owner, fact, stored.kind, stored.line)
        update = "UPDATE subject SET evicted = 0, touched = ? WHERE key = ?"
        self._db.executemany(update, ((self._now, subject.key) for subject in evicted))

    def mark_folded(self, subject: Subject, is_open: bool, step_count: int) -> None:
        update = "UPDATE subject SET dirty = 0, open = ?, steps = ?, new_steps = 0 WHERE key = ?"
        if not self._db.execute(update, (is_open, step_count, subject.key)).rowcount:
            # The subject would stay dirty, and the pass would never end.
            raise StaleStateError(_DAMAGED_SUBJECTS)

    # The lifecycle records that have been written.

    def last_written(self, attempt_id: str) -> WrittenRecord | None:
        query = "SELECT generation, revision, content, supersedes FROM attempt WHERE id = ?"
        row = self._db.execute(query, (attempt_id,)).fetchone()
        if row is None:
            return None
        generation, revision, content, supersedes = row
        return WrittenRecord(generation, revision, content, supersedes.split())

    def is_remainder_of_pruned(self, attempt: Lifecycle) -> bool:
        """Return whether this is only the end of an attempt that was written in full before its start was pruned."""
        if attempt.submit_time:
            return False
        return bool(self._db.execute("SELECT 1 FROM ending WHERE mark = ?", (_ending_digest(attempt),)).fetchone())

    def note_written(self, attempt: Lifecycle) -> None:
        """Remember a lifecycle record, unless a later revision of its attempt is already known."""
        hour = hour_of(attempt.time.timestamp())
        if attempt.submit_time and attempt.end_time and attempt.job_id:
            insert = f"INSERT INTO ending VALUES (?, ?) ON CONFLICT (mark) {_KEEP_LATEST_HOUR}"
            self._db.execute(insert, (_ending_digest(attempt), hour))
        supersedes = " ".join(attempt.supersedes)
        self._db.execute(
            "INSERT INTO attempt VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "(generation, revision, content, supersedes, hour) = "
            "(excluded.generation, excluded.revision, excluded.content, excluded.supersedes, max(hour, excluded.hour)) "
            "WHERE (excluded.generation, excluded.revision) >= (generation, revision)",
            (attempt.id, attempt.generation, attempt.revision, content_digest(attempt), supersedes, hour),
        )

    # Subjects that are folded without storing their facts.

    def known_subjects(self, subjects: Iterable[Subject]) -> set[Subject]:
        """Return those of the subjects that have a row."""
        by_key = {subject.key: subject for subject in subjects}
        return {by_key[key] for key in self._db.values_among("subject", "key", list(by_key))}

    def known_attempts(self, attempt_ids: list[str]) -> set[str]:
        """Return those of the attempts that have a record."""
        return self._db.values_among("attempt", "id", attempt_ids)

    def add_finished(self, hours_by_subject: dict[Subject, set[int]]) -> None:
        """Add unknown subjects as if they had been folded and evicted. For the rest of this pass, `add` skips them.

        Each is a Slurm job without an unfinished attempt. Its hours contain its facts and its lifecycle records.
        """
        if not hours_by_subject:
            return
        (last_id,) = self._db.execute("SELECT coalesce(max(id), 0) FROM subject").fetchone()
        rows = [
            (row_id, subject.key, self._now, ",".join(map(str, hours)))
            for row_id, (subject, hours) in enumerate(hours_by_subject.items(), last_id + 1)
        ]
        self._db.executemany(
            "INSERT INTO subject (id, key, touched, hours, steps, dirty, open, evicted, new_steps) "
            f"VALUES (?, ?, ?, ?, 0, 0, 0, {_WITHOUT_ATTEMPTS}, 0)",
            rows,
        )
        self._finished_row_ids = range(self._finished_row_ids.start or last_id + 1, last_id + 1 + len(rows))
        self._db.put(_HAS_EVICTED, True)

    # Keeping the file small.

    def evict(self, touched_before: float) -> None:
        """Delete the facts of the finished subjects that have not changed since this time, and keep their hours."""
        is_idle = "NOT open AND NOT evicted AND touched < ? AND NOT dirty AND NOT new_steps"
        values = (touched_before,)
        hours = "SELECT group_concat(DISTINCT hour) FROM fact WHERE fact.subject = subject.id"
        self._db.execute(f"UPDATE subject SET hours = coalesce(({hours}), '') WHERE {is_idle}", values)
        self._db.execute(f"DELETE FROM fact WHERE subject IN (SELECT id FROM subject WHERE {is_idle})", values)
        if self._db.execute(f"UPDATE subject SET evicted = 1 WHERE {is_idle}", values).rowcount:
            self._db.put(_HAS_EVICTED, True)

    def forget_pruned(self, is_pruned: IsPruned) -> None:
        """Delete the rows that a ledger rebuilt from the pruned archive would not have. This scans every table."""

        def records_are_pruned(hours: str, eviction: int) -> bool:
            kinds = FACTS_AND_LIFECYCLES if eviction == _WITHOUT_ATTEMPTS else FACT_KINDS
            return all(is_pruned(kinds, hour) for hour in _parse_hours(hours))

        self._db.create_function("is_pruned", 2, lambda kind, hour: is_pruned(frozenset({kind}), hour))
        self._db.create_function("records_are_pruned", 2, records_are_pruned)
        for table, kind in (("attempt", "lifecycle"), ("ending", "lifecycle"), ("log", "event")):
            self._db.execute(f"DELETE FROM {table} WHERE is_pruned(?, hour)", (kind,))
        is_obsolete = "evicted AND NOT dirty AND NOT new_steps AND records_are_pruned(hours, evicted)"
        # A node is kept while any of its jobs is kept, because its links say which node each job belongs to.
        kept_jobs = (
            "SELECT 1 FROM link JOIN subject AS job_row ON job_row.key = job "
            f"WHERE node = subject.id AND NOT ({is_obsolete})"
        )
        self._db.execute(f"DELETE FROM subject WHERE {is_obsolete} AND NOT EXISTS ({kept_jobs})")
        self._db.execute("DELETE FROM link WHERE node NOT IN (SELECT id FROM subject)")
        self._clear_caches()


def _parse_hours(text: str) -> Iterator[int]:
    """Parse the `hours` column of a subject."""
    return (int(hour) for hour in text.split(",") if hour)

"""Keeping the `lifecycle` records up to date with the event and hook records, wherever those came from."""

import functools
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from collector.archive.reader import Archive
from collector.lifecycle.clock import Clock
from collector.lifecycle.fold import fold_subject
from collector.lifecycle.fold_jobstate import OPEN_OUTCOMES
from collector.lifecycle.ledger import FACT_KINDS, SCHEMA, Ledger, WrittenRecord, content_digest
from collector.lifecycle.rebuild import Rebuild
from collector.lifecycle.subjects import Subject
from spool.archive.feed import Feed, cursor_at
from spool.batch import Batch, sync_delivered
from spool.errors import explain
from spool.hints import FileNameHint
from spool.progress import progress_of
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.lifecycle import Lifecycle
from spool.records.record import make_record
from spool.records.times import DAY, HOUR
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store

PRODUCER = "_lifecycle"

_FACTS_AND_LIFECYCLES = FACT_KINDS | {"lifecycle"}
#: A value in the state file: whether the ledger knows every lifecycle record that has been written.
_IN_SYNC = "in step"
#: A value in the state file: the last hour that was pruned since the ledger was last cleaned up.
_LAST_PRUNED_HOUR = "last pruned hour"


def derive(store: Store, cluster: str, now: float, clock: Clock, rebuild: Rebuild | None = None) -> Report:
    """Spool a record for each attempt of this cluster that new events or hooks have changed. Raises BusyError."""

    def work(state: State) -> Report:
        return _DerivePass(store, cluster, now, clock, rebuild, state).run()

    return with_state(store, f"lifecycle-{cluster}", SCHEMA, work, mirrors_archive=True)


@dataclass
class _DerivePass:
    """One call of `derive`."""

    store: Store
    cluster: str
    now: float
    clock: Clock
    rebuild: Rebuild | None
    state: State
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        self.archive = Archive(self.store, self.cluster, self.report.add_error)
        self.ledger = Ledger(self.state, self.now)
        # If the ledger is new or the last pass crashed, it must first learn which lifecycles are already written.
        self.kinds_to_read = FACT_KINDS if self.state.get(_IN_SYNC) else _FACTS_AND_LIFECYCLES

    def run(self) -> Report:
        if "lifecycle" in self.kinds_to_read:
            sync_delivered(self.store.spool, PRODUCER)
        self._read_new_records()
        if self.rebuild:
            self._read_rebuild_range(self.rebuild)
        self._fold_dirty_subjects()
        self.state.put(_IN_SYNC, True)
        self.ledger.evict(touched_before=self.now - DAY)
        if (last_pruned_hour := self.state.get(_LAST_PRUNED_HOUR)) is not None:
            self._forget_pruned(last_pruned_hour)
        return self.report

    def _read_new_records(self) -> None:
        # The archive is read first, so that its events take precedence over duplicates in the spool.
        # It is read again at the end, because a merge may have moved records there in the meantime.
        for new_records in (self._new_sealed_records, self._new_spooled_records, self._new_sealed_records):
            for stored in new_records():
                if stored.kind != "lifecycle":
                    self._add_fact(stored)
                elif attempt := self.archive.decode(stored, Lifecycle):
                    self.ledger.note_written(attempt)

    def _add_fact(self, stored: StoredRecord, refold: bool = False) -> None:
        try:
            self.ledger.add(stored.kind, stored.line, refold)
        except msgspec.ValidationError as error:  # An earlier release did not check the fields that it did not know.
            self.report.add_error(f"Skipped an invalid {stored.kind} record of {self.cluster}: {error}")

    def _new_sealed_records(self) -> Iterator[StoredRecord]:
        feed = Feed(self.store.archive.readable(), self.cluster)
        for entry in feed.entries_after(self.state.valid_cursor_of(feed), self.report.add_error):
            sealed = self.archive.sealed_commit(feed, entry)
            yield from self.archive.stored_in(sealed, Query(kinds=self.kinds_to_read))
            if sealed.pruned_kinds & _FACTS_AND_LIFECYCLES:
                self.state.put(_LAST_PRUNED_HOUR, max(sealed.hour, self.state.get(_LAST_PRUNED_HOUR) or 0))
            self.state.advance(feed, cursor_at(entry))

    def _new_spooled_records(self) -> Iterator[StoredRecord]:
        """Yield the records of spool files that have not been read before.

        A file that another program named has no hint in its name, and is skipped. Its records are read after the
        merge has sealed them or renamed the file.
        """
        already_read = {os.fsdecode(name) for (name,) in self.state.execute("SELECT name FROM seen")}
        present = set()

        def wants_file(name: str, hint: FileNameHint | None) -> bool:
            if hint is None or not hint.may_hold(self.kinds_to_read):
                return False
            present.add(name)
            return name not in already_read

        for record in self.archive.spooled(wants_file):
            if record.kind in self.kinds_to_read and record.cluster == self.cluster:
                yield StoredRecord(record.cluster, record.kind, record.node, record.line)
        removed, added = already_read - present, present - already_read
        self.state.executemany("DELETE FROM seen WHERE name = ?", ((os.fsencode(name),) for name in removed))
        self.state.executemany("INSERT INTO seen VALUES (?)", ((os.fsencode(name),) for name in added))

    def _read_rebuild_range(self, rebuild: Rebuild) -> None:
        with progress_of(f"Reading the events of {self.cluster}") as advance:
            for stored in self._records_between(_FACTS_AND_LIFECYCLES, rebuild.start, rebuild.end):
                if stored.kind != "lifecycle":
                    self._add_fact(stored, refold=True)
                elif attempt := self.archive.decode(stored, Lifecycle):
                    rebuild.note_old_record(attempt)
                advance(1)

    def _records_between(self, kinds: frozenset[str], start: float, end: float) -> Iterator[StoredRecord]:
        return self.archive.stored(Query(kinds=kinds, clusters=frozenset({self.cluster}), start=start, end=end))

    def _facts_in_hours(self, hours: set[int]) -> Iterator[StoredRecord]:
        """Yield the event and hook records of some hours, with one query for each range of consecutive hours."""
        ordered = sorted(hours)
        for _, group in itertools.groupby(range(len(ordered)), key=lambda index: ordered[index] - index):
            consecutive = [ordered[index] for index in group]
            yield from self._records_between(FACT_KINDS, consecutive[0] * HOUR, (consecutive[-1] + 1) * HOUR)

    def _fold_dirty_subjects(self) -> None:
        self.ledger.mark_dependents_dirty()
        total = self.ledger.count_dirty()
        if not total:
            return
        with progress_of(f"Deriving the lifecycles of {self.cluster}", total) as advance:
            for subjects in self.ledger.dirty_batches(self._facts_in_hours):
                self.state.put(_IN_SYNC, False)
                self.state.commit()
                with Batch(self.store.spool, PRODUCER) as batch:
                    for subject in subjects:
                        self._fold_and_write(subject, batch)
                        advance(1)
                    batch.publish()
                self.report.records += batch.records

    def _fold_and_write(self, subject: Subject, batch: Batch) -> None:
        try:
            attempts = fold_subject(subject, self.ledger, self.clock)
        except (ArithmeticError, LookupError, ValueError) as error:  # Any producer can spool an invalid event.
            self.report.add_error(f"Cannot derive a lifecycle from the events of {subject.key}: {explain(error)}")
            attempts = []
        if self.rebuild:
            self.rebuild.supersede_obsolete_records(attempts)
        for attempt in attempts:
            if self.ledger.is_remainder_of_pruned(attempt):
                continue
            previous = self.ledger.last_written(attempt.id)
            is_rebuilt = self.rebuild is not None and self.rebuild.covers(attempt)
            _set_version(attempt, previous, is_rebuilt)
            if previous is None or is_rebuilt or _has_changed(attempt, previous):
                batch.add(make_record(attempt))
                self.ledger.note_written(attempt)
        is_open = any(attempt.outcome in OPEN_OUTCOMES for attempt in attempts)
        self.ledger.mark_folded(subject, is_open, step_count=sum(len(attempt.steps) for attempt in attempts))

    def _forget_pruned(self, last_pruned_hour: int) -> None:
        @functools.cache
        def is_pruned(kinds: frozenset[str], hour: int) -> bool:
            if hour > last_pruned_hour:
                return False
            sealed = self.archive.sealed_hour(self.cluster, hour)
            return bool(kinds & sealed.pruned_kinds) and not kinds & sealed.kinds()

        self.ledger.forget_pruned(is_pruned)
        self.state.put(_LAST_PRUNED_HOUR, None)


def _set_version(attempt: Lifecycle, previous: WrittenRecord | None, is_rebuilt: bool) -> None:
    """Set the generation and revision so that the attempt ranks above its previous record."""
    attempt.generation = previous.generation if previous else 0
    if is_rebuilt:
        attempt.generation += 1
    elif previous:
        attempt.revision = max(attempt.revision, previous.revision + 1)
        if previous.generation:  # The records that a rebuild has superseded must stay superseded.
            attempt.supersedes = sorted({*attempt.supersedes, *previous.supersedes})


def _has_changed(attempt: Lifecycle, previous: WrittenRecord) -> bool:
    return content_digest(attempt) != previous.content_digest or attempt.supersedes != previous.supersedes

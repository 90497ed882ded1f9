"""Keeping a ledger in step with the records in the archive and the spool."""

import functools
import os
from collections.abc import Callable, Iterator

import msgspec

from collector.archive.reader import Archive
from collector.lifecycle.ledger import FACT_KINDS, FACTS_AND_LIFECYCLES, SCHEMA, Ledger
from spool.archive.feed import Feed, cursor_at
from spool.batch import sync_delivered
from spool.hints import FileNameHint
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store

PRODUCER = "_lifecycle"

#: A value in the state file: whether the ledger knows every lifecycle record that has been written.
_IN_SYNC = "in step"
#: A value in the state file: the latest hour from which facts or lifecycles have ever been pruned.
_LAST_PRUNED_HOUR = "last pruned hour"
#: A value in the state file: whether anything was pruned since the ledger was last cleaned up.
_NEEDS_CLEAN_UP = "needs clean-up"


def with_ledger(store: Store, cluster: str, now: float, work: Callable[["LedgerUpdater"], Report]) -> Report:
    """Run `work` as the only writer of a cluster's ledger. It runs again if that is damaged. Raises BusyError."""

    def work_on_state(state: State) -> Report:
        return work(LedgerUpdater(store, cluster, now, state))

    return with_state(store, f"lifecycle-{cluster}", SCHEMA, work_on_state, mirrors_archive=True)


class LedgerUpdater:
    """Reads new records into a cluster's ledger, during one pass."""

    def __init__(self, store: Store, cluster: str, now: float, state: State) -> None:
        self.store = store
        self.cluster = cluster
        self.now = now
        self.report = Report()
        self.archive = Archive(store, cluster, self.report.add_error)
        self.ledger = Ledger(state, now)
        self._state = state
        # If the ledger is new or the last pass crashed, it must first learn which lifecycles are already written.
        self._kinds_to_read = FACT_KINDS if state.get(_IN_SYNC) else FACTS_AND_LIFECYCLES
        self._last_pruned_hour: int = state.get(_LAST_PRUNED_HOUR) or 0

    def begin_writing(self) -> None:
        """Commit the ledger. Call this before writing lifecycles, so that the pass after a crash looks for them."""
        self._state.put(_IN_SYNC, False)
        self._state.commit()

    def end_writing(self) -> None:
        """Note that the ledger knows every lifecycle record, and that those are durable."""
        self._state.put(_IN_SYNC, True)

    def read_new_records(self) -> None:
        if "lifecycle" in self._kinds_to_read:
            sync_delivered(self.store.spool, PRODUCER)
        # The archive is read first, so that its events take precedence over duplicates in the spool.
        # It is read again at the end, because a merge may have moved records there in the meantime.
        self._read_new_commits()
        for stored in self._new_spooled_records():
            self._add_record(stored)
        self._read_new_commits()

    def _add_record(self, stored: StoredRecord, refold: bool = False) -> None:
        if stored.kind != "lifecycle":
            self.add_fact(stored, refold)
        elif attempt := self.archive.decode(stored, Lifecycle):
            self.ledger.note_written(attempt)

    def read_own_commits(self, commits: set[int], hours: set[int]) -> None:
        """Move past the caller's own commits. Only those to `hours` are read. The ledger must know the rest."""
        feed = Feed(self.store.archive.readable(), self.cluster)
        for entry in feed.entries_after(self._state.valid_cursor_of(feed), self.report.add_error):
            if entry.commit not in commits:  # another writer's, on a file system whose locks do not work
                return
            if entry.hour_number in hours:
                for stored in self.archive.stored_in(self.archive.sealed_commit(feed, entry), Query(kinds=FACT_KINDS)):
                    self.add_fact(stored, refold=self._may_restore_facts(entry.hour_number))
            self._state.advance(feed, cursor_at(entry))

    def _may_restore_facts(self, hour: int) -> bool:
        """Return whether a commit to this hour may have facts that the ledger knows, but whose lifecycle was pruned."""
        return hour <= self._last_pruned_hour

    def add_fact(self, stored: StoredRecord, refold: bool = False) -> None:
        try:
            self.ledger.add(stored.kind, stored.line, refold)
        except msgspec.ValidationError as error:  # An earlier release did not check the fields that it did not know.
            self.report.add_error(f"Skipped an invalid {stored.kind} record of {self.cluster}: {error}")

    def _read_new_commits(self) -> None:
        feed = Feed(self.store.archive.readable(), self.cluster)
        for entry in feed.entries_after(self._state.valid_cursor_of(feed), self.report.add_error):
            sealed = self.archive.sealed_commit(feed, entry)
            for stored in self.archive.stored_in(sealed, Query(kinds=self._kinds_to_read)):
                self._add_record(stored, refold=self._may_restore_facts(sealed.hour))
            if sealed.pruned_kinds & FACTS_AND_LIFECYCLES:
                self._last_pruned_hour = max(self._last_pruned_hour, sealed.hour)
                self._state.put(_LAST_PRUNED_HOUR, self._last_pruned_hour)
                self._state.put(_NEEDS_CLEAN_UP, True)
            self._state.advance(feed, cursor_at(entry))

    def _new_spooled_records(self) -> Iterator[StoredRecord]:
        """Yield the records of spool files that have not been read before.

        A file that another program named has no hint in its name, and is skipped. Its records are read after the
        merge has sealed them or renamed the file.
        """
        already_read = {os.fsdecode(name) for (name,) in self._state.execute("SELECT name FROM seen")}
        present = set()

        def wants_file(name: str, hint: FileNameHint | None) -> bool:
            if hint is None or not hint.may_hold(self._kinds_to_read):
                return False
            present.add(name)
            return name not in already_read

        for record in self.archive.spooled(wants_file):
            if record.kind in self._kinds_to_read and record.cluster == self.cluster:
                yield StoredRecord(record.cluster, record.kind, record.node, record.line)
        removed, added = already_read - present, present - already_read
        self._state.executemany("DELETE FROM seen WHERE name = ?", ((os.fsencode(name),) for name in removed))
        self._state.executemany("INSERT INTO seen VALUES (?)", ((os.fsencode(name),) for name in added))

    def clean_up(self) -> None:
        """Evict the idle subjects, and forget what has been pruned.

        Call this before folding. An attempt whose record was pruned would otherwise count as written.
        """
        self.ledger.evict(touched_before=self.now - DAY)
        if self._state.get(_NEEDS_CLEAN_UP):
            self.ledger.forget_pruned(functools.cache(self._is_pruned))
            self._state.put(_NEEDS_CLEAN_UP, False)

    def _is_pruned(self, kinds: frozenset[str], hour: int) -> bool:
        """Return whether `prune` has deleted all records of some types from an hour."""
        if hour > self._last_pruned_hour:
            return False
        sealed = self.archive.sealed_hour(self.cluster, hour)
        may_have_records = sealed.has_damage or bool(kinds & sealed.kinds())
        return bool(kinds & sealed.pruned_kinds) and not may_have_records

    def has_pruned_facts(self, hour: int) -> bool:
        """Return whether `prune` has ever deleted events or hooks from an hour."""
        if hour > self._last_pruned_hour:
            return False
        return bool(FACT_KINDS & self.archive.sealed_hour(self.cluster, hour).pruned_kinds)

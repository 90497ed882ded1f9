"""Keeping the `lifecycle` records up to date with the event and hook records, wherever those came from."""

import functools
import itertools
from collections.abc import Iterator

from collector.lifecycle.clock import Clock
from collector.lifecycle.fold import fold_subject
from collector.lifecycle.fold_jobstate import OPEN_OUTCOMES
from collector.lifecycle.ledger import FACTS_AND_LIFECYCLES, WrittenRecord, content_digest
from collector.lifecycle.ledger_updater import PRODUCER, LedgerUpdater, with_ledger
from collector.lifecycle.rebuild import Rebuild
from collector.lifecycle.subjects import Subject
from spool.batch import Batch
from spool.errors import explain
from spool.progress import progress_of
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.lifecycle import Lifecycle
from spool.records.record import make_record
from spool.records.times import HOUR, hour_of
from spool.report import Report
from spool.store import Store


def derive(store: Store, cluster: str, now: float, clock: Clock, rebuild: Rebuild | None = None) -> Report:
    """Spool a record for each attempt of this cluster that new events or hooks have changed. Raises BusyError."""
    return with_ledger(store, cluster, now, lambda updater: _DerivePass(updater, clock, rebuild).run())


class _DerivePass:
    """One call of `derive`."""

    def __init__(self, updater: LedgerUpdater, clock: Clock, rebuild: Rebuild | None) -> None:
        self.updater = updater
        self.cluster = updater.cluster
        self.archive = updater.archive
        self.ledger = updater.ledger
        self.report = updater.report
        self.clock = clock
        self.rebuild = rebuild
        #: Whether this pass could not read all the lifecycles that the ledger had to reload.
        self._may_lack_lifecycles = False

    def run(self) -> Report:
        self.updater.read_new_records()
        if self.rebuild:
            self._read_rebuild_range(self.rebuild)
        self.updater.clean_up()
        self._fold_dirty_subjects()
        self.updater.end_writing()
        return self.report

    def _read_rebuild_range(self, rebuild: Rebuild) -> None:
        has_pruned_facts = functools.cache(self.updater.has_pruned_facts)
        with progress_of(f"Reading the events of {self.cluster}") as advance:
            for stored in self._records_between(FACTS_AND_LIFECYCLES, rebuild.start, rebuild.end):
                if stored.kind != "lifecycle":
                    self.updater.add_fact(stored, refold=True)
                elif attempt := self.archive.decode(stored, Lifecycle):
                    # No fold can produce an attempt whose facts are pruned, but its record is not obsolete.
                    hours = {hour_of(attempt.begin.timestamp()), hour_of(attempt.time.timestamp())}
                    if not any(map(has_pruned_facts, hours)):
                        rebuild.note_old_record(attempt)
                advance(1)

    def _records_between(self, kinds: frozenset[str], start: float, end: float) -> Iterator[StoredRecord]:
        return self.archive.stored(Query(kinds=kinds, clusters=frozenset({self.cluster}), start=start, end=end))

    def _records_in_hours(self, kinds: frozenset[str], hours: set[int]) -> Iterator[StoredRecord]:
        """Yield the records of some hours, with one query for each range of consecutive hours."""
        ordered = sorted(hours)
        earlier_problem = self.archive.last_problem
        for _, group in itertools.groupby(range(len(ordered)), key=lambda index: ordered[index] - index):
            consecutive = [ordered[index] for index in group]
            yield from self._records_between(kinds, consecutive[0] * HOUR, (consecutive[-1] + 1) * HOUR)
        if "lifecycle" in kinds and self.archive.last_problem is not earlier_problem:
            self._may_lack_lifecycles = True

    def _fold_dirty_subjects(self) -> None:
        self.ledger.mark_dependents_dirty()
        total = self.ledger.count_dirty()
        if not total:
            return
        with progress_of(f"Deriving the lifecycles of {self.cluster}", total) as advance:
            for subjects in self.ledger.dirty_batches(self._records_in_hours):
                self.updater.begin_writing()
                with Batch(self.archive.store.spool, PRODUCER) as batch:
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
        current_ids = {attempt.id for attempt in attempts}
        for attempt in attempts:
            if self.ledger.is_remainder_of_pruned(attempt):
                continue
            previous = self.ledger.last_written(attempt.id)
            is_rebuilt = self.rebuild is not None and self.rebuild.covers(attempt)
            _set_version(attempt, previous, is_rebuilt)
            if previous and _keeps_superseding(attempt, previous, is_rebuilt):
                still_superseded = set(previous.supersedes) - current_ids
                attempt.supersedes = sorted(still_superseded.union(attempt.supersedes))
            if previous is None and self._may_lack_lifecycles:
                attempt.revision += 1  # A correction adds no revision by itself, and the unread record may be repaired.
            if previous is None or is_rebuilt or _has_changed(attempt, previous):
                batch.add(make_record(attempt))
                self.ledger.note_written(attempt)
        is_open = any(attempt.outcome in OPEN_OUTCOMES for attempt in attempts)
        self.ledger.mark_folded(subject, is_open, step_count=sum(len(attempt.steps) for attempt in attempts))


def _set_version(attempt: Lifecycle, previous: WrittenRecord | None, is_rebuilt: bool) -> None:
    """Set the generation and revision so that the attempt ranks above its previous record."""
    attempt.generation = previous.generation if previous else 0
    if is_rebuilt:
        attempt.generation += 1
    elif previous:
        attempt.revision = max(attempt.revision, previous.revision + 1)


def _keeps_superseding(attempt: Lifecycle, previous: WrittenRecord, is_rebuilt: bool) -> bool:
    """Return whether an attempt must supersede all that its previous record did, even if its fold no longer says so.

    A Slurm job's fold cannot name the records from hooks or rows that have been pruned. No fold names the records
    that an earlier rebuild found obsolete.
    """
    return attempt.source == "slurm" or (previous.generation > 0 and not is_rebuilt)


def _has_changed(attempt: Lifecycle, previous: WrittenRecord) -> bool:
    return content_digest(attempt) != previous.content_digest or attempt.supersedes != previous.supersedes

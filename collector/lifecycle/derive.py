"""Keeping the `lifecycle` records in step with the events, whichever way those arrived."""

import functools
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from collector.archive.reader import Archive
from collector.lifecycle.clock import Clock
from collector.lifecycle.fold_jobstate import OPEN
from collector.lifecycle.ledger import FACTS, SCHEMA, Ledger, Written, content_of
from collector.lifecycle.rebuild import Rebuild
from collector.lifecycle.subjects import fold
from spool.archive.feed import Feed, cursor_at
from spool.batch import Batch, sync_delivered
from spool.errors import explain
from spool.hints import Hint
from spool.query import Query
from spool.reader import Stored
from spool.records.lifecycle import Lifecycle
from spool.records.record import make_record
from spool.records.times import DAY, HOUR
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store

PRODUCER = "_lifecycle"


def derive(store: Store, cluster: str, now: float, clock: Clock, rebuild: Rebuild | None = None) -> Report:
    """Spool a record for each attempt of this cluster that new facts have changed. Raises BusyError."""

    def work(state: State) -> Report:
        return _Pass(store, cluster, now, clock, rebuild, state).run()

    return with_state(store, f"lifecycle-{cluster}", SCHEMA, work, mirrors_archive=True)


@dataclass
class _Pass:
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
        # A new ledger, or one whose last pass died, first learns which lifecycles are written already.
        self.kinds = FACTS if self.state.get("in step") else FACTS | {"lifecycle"}

    def run(self) -> Report:
        if "lifecycle" in self.kinds:
            sync_delivered(self.store.spool, PRODUCER)
        # Sealed events go first, so that they win over copies. The second look catches a merge meanwhile.
        for source in (self._sealed, self._unsealed, self._sealed):
            for stored in source():
                if stored.kind != "lifecycle":
                    self.ledger.add(stored.kind, stored.line)
                elif attempt := self.archive.decode(stored, Lifecycle):
                    self.ledger.note_written(attempt)
        if self.rebuild:
            for stored in self._read(FACTS | {"lifecycle"}, self.rebuild.start, self.rebuild.end):
                if stored.kind != "lifecycle":
                    self.ledger.add(stored.kind, stored.line, refold=True)
                elif attempt := self.archive.decode(stored, Lifecycle):
                    self.rebuild.note_old(attempt)
        for keys in self.ledger.dirty(self._recall):
            self.state.put("in step", False)
            self.state.commit()
            with Batch(self.store.spool, PRODUCER) as batch:
                for key in keys:
                    self._refold(key, batch)
                batch.publish()
            self.report.records += batch.records
        self.state.put("in step", True)
        self.ledger.evict(self.now - DAY)
        if (pruned := self.state.get("last pruned hour")) is not None:
            self._forget(pruned)
        return self.report

    def _forget(self, last_hour: int) -> None:
        @functools.cache
        def is_gone(kinds: frozenset[str], hour: int) -> bool:
            if hour > last_hour:
                return False
            sealed = self.archive.sealed_hour(self.cluster, hour)
            return bool(kinds & sealed.pruned_kinds) and not kinds & sealed.kinds()

        self.ledger.forget(is_gone)
        self.state.put("last pruned hour", None)

    def _sealed(self) -> Iterator[Stored]:
        feed = Feed(self.store.archive.readable(), self.cluster)
        for entry in feed.entries_after(self.state.valid_cursor_of(feed), self.report.add_error):
            sealed = self.archive.sealed_commit(feed, entry)
            yield from self.archive.stored_in(sealed, Query(kinds=self.kinds))
            if sealed.pruned_kinds & {*FACTS, "lifecycle"}:
                self.state.put("last pruned hour", max(sealed.hour, self.state.get("last pruned hour") or 0))
            self.state.advance(feed, cursor_at(entry))

    def _unsealed(self) -> Iterator[Stored]:
        """Files with other people's names are left to the merge, which seals or renames what they hold."""
        seen = {os.fsdecode(name) for (name,) in self.state.execute("SELECT name FROM seen")}
        present = set()

        def wanted(name: str, hint: Hint | None) -> bool:
            if hint is None or not hint.may_hold(self.kinds):
                return False
            present.add(name)
            return name not in seen

        for record in self.archive.spooled(wanted):
            if record.kind in self.kinds and record.cluster == self.cluster:
                yield Stored(record.cluster, record.kind, record.node, record.line)
        self.state.executemany("DELETE FROM seen WHERE name = ?", ((os.fsencode(n),) for n in seen - present))
        self.state.executemany("INSERT INTO seen VALUES (?)", ((os.fsencode(n),) for n in present - seen))

    def _read(self, kinds: frozenset[str], start: float, end: float) -> Iterator[Stored]:
        query = Query(kinds, frozenset({self.cluster}), start=start, end=end)
        return self.archive.stored(query)

    def _recall(self, hours: set[int]) -> Iterator[tuple[str, bytes]]:
        for _, run in itertools.groupby(enumerate(sorted(hours)), key=lambda pair: pair[1] - pair[0]):
            span = [hour for _, hour in run]
            yield from ((s.kind, s.line) for s in self._read(FACTS, span[0] * HOUR, (span[-1] + 1) * HOUR))

    def _refold(self, key: str, batch: Batch) -> None:
        try:
            attempts = fold(key, self.ledger, self.clock)
        except (ArithmeticError, LookupError, ValueError) as error:  # anyone can spool an event
            self.report.add_error(f"the events of {key} make no lifecycle: {explain(error)}")
            attempts = []
        if self.rebuild:
            self.rebuild.retire_into(attempts)
        for attempt in attempts:
            rebuilt = self.rebuild is not None and self.rebuild.covers(attempt)
            if not self.ledger.is_remnant(attempt) and _revise(attempt, self.ledger.written(attempt.id), rebuilt):
                batch.add(make_record(attempt))
                self.ledger.note_written(attempt)
        is_open = any(attempt.outcome in OPEN for attempt in attempts)
        self.ledger.folded(key, is_open, sum(len(attempt.steps) for attempt in attempts))


def _revise(attempt: Lifecycle, before: Written | None, rebuilt: bool) -> bool:
    """Number it after its last record. Whether it needs a new one."""
    if before is None:
        attempt.generation = int(rebuilt)
        return True
    attempt.generation = before.generation + rebuilt
    if rebuilt:
        return True
    if before.generation:  # what a rebuild has retired stays so
        attempt.supersedes = sorted({*attempt.supersedes, *before.supersedes})
    attempt.revision = max(attempt.revision, before.revision + 1)
    return (before.content, before.supersedes) != (content_of(attempt), attempt.supersedes)

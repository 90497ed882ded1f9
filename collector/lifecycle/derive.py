"""Keeping the `lifecycle` records in step with the events, whichever way those arrived."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from collector.lifecycle.fold_jobstate import OPEN
from collector.lifecycle.ledger import SCHEMA, Ledger, Written, content_of
from collector.lifecycle.subjects import fold
from spool.archive.frames import Codec
from spool.archive.journal import Journal
from spool.archive.sealed import SealedHour
from spool.batch import Batch
from spool.errors import DamageError, explain
from spool.hints import Hint
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.lifecycle import Lifecycle
from spool.records.record import make_record
from spool.records.times import DAY, HOUR, parse_hour
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store
from spool.unsealed import unsealed_records

PRODUCER = "_lifecycle"
FACTS = frozenset({"event"})


def derive(store: Store, cluster: str, now: float, wait_seconds: float = 0) -> Report:
    """Spool a record for each attempt of this cluster that new events have changed. Raises BusyError."""
    name = f"lifecycle-{cluster}"
    return with_state(store, name, SCHEMA, lambda state: _Pass(store, cluster, now, state).run(), wait_seconds)


@dataclass
class _Pass:
    store: Store
    cluster: str
    now: float
    state: State
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.state, self.now)
        # A new ledger, or one whose last pass died, first learns which lifecycles are written already.
        self.kinds = FACTS if self.state.get("in step") else FACTS | {"lifecycle"}

    def run(self) -> Report:
        # Sealed events go first, so that they win over copies. The second look catches a merge meanwhile.
        for source in (self._sealed, self._unsealed, self._sealed):
            for kind, line in source():
                if kind == "lifecycle":
                    self.ledger.note_written(decode(line, Lifecycle))
                else:
                    self.ledger.add(line)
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
        return self.report

    def _sealed(self) -> Iterator[tuple[str, bytes]]:
        archive, codec = self.store.archive.readable(), Codec()
        journal = Journal(archive, self.cluster)
        head = journal.head()
        pending = journal.intent()
        done = self.state.get("commit", 0)
        for commit in journal.commits(after=done if done <= head else 0):
            if commit > head or (pending and commit >= pending.commit):
                break
            try:
                hour = parse_hour(journal.entry(commit).hour.replace("/", ""))
            except DamageError as error:
                self.report.complain(error)
            else:
                sealed = SealedHour(archive, self.cluster, hour, codec, self.report.complain, commit)
                for kind in sorted(self.kinds):
                    for piece in itertools.chain.from_iterable(sealed.slices(kind).values()):
                        yield from zip(itertools.repeat(kind), sealed.lines(piece))
            self.state.put("commit", commit)

    def _unsealed(self) -> Iterator[tuple[str, bytes]]:
        """Files with other people's names are left to the merge, which seals or renames what they hold."""
        seen = {os.fsdecode(name) for (name,) in self.state.execute("SELECT name FROM seen")}
        present = set()

        def wanted(name: str, hint: Hint | None) -> bool:
            if hint is None or not hint.may_hold(self.kinds):
                return False
            present.add(name)
            return name not in seen

        for record in unsealed_records(self.store, self.cluster, wanted, self.report.complain):
            if record.kind in self.kinds and record.cluster == self.cluster:
                yield record.kind, record.line
        self.state.executemany("DELETE FROM seen WHERE name = ?", ((os.fsencode(n),) for n in seen - present))
        self.state.executemany("INSERT INTO seen VALUES (?)", ((os.fsencode(n),) for n in present - seen))

    def _recall(self, hours: set[int]) -> Iterator[bytes]:
        for _, run in itertools.groupby(enumerate(sorted(hours)), key=lambda pair: pair[1] - pair[0]):
            span = [hour for _, hour in run]
            query = Query(FACTS, frozenset({self.cluster}), start=span[0] * HOUR, end=(span[-1] + 1) * HOUR)
            yield from (
                stored.line for stored in read(self.store, query, self.cluster, on_problem=self.report.complain)
            )

    def _refold(self, key: str, batch: Batch) -> None:
        try:
            attempts = fold(key, self.ledger.events)
        except (ArithmeticError, LookupError, ValueError) as error:  # anyone can spool an event
            self.report.complain(f"the events of {key} make no lifecycle: {explain(error)}")
            attempts = []
        if attempts:
            for attempt in _revised(attempts, self.ledger.written(key)):
                batch.add(make_record(attempt))
                self.ledger.note_written(attempt)
        self.ledger.folded(key, any(attempt.outcome in OPEN for attempt in attempts))


def _revised(attempts: list[Lifecycle], written: dict[str, Written]) -> Iterator[Lifecycle]:
    """Those that differ from their last record. Ids that the fold no longer gives go to the last attempt."""
    covered = {old for a in attempts for old in a.supersedes} | {old for w in written.values() for old in w.supersedes}
    attempts[-1].supersedes = [*attempts[-1].supersedes, *(written.keys() - covered - {a.id for a in attempts})]
    for attempt in attempts:
        before = written.get(attempt.id)
        attempt.supersedes = sorted({*attempt.supersedes, *(before.supersedes if before else ())})
        if before is None:
            yield attempt
        elif (before.content, before.supersedes) != (content_of(attempt), attempt.supersedes):
            attempt.generation = before.generation
            attempt.revision = max(attempt.revision, before.revision + 1)
            yield attempt

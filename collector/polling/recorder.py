"""Putting what has changed into the spool, and into the cache of what is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from collector.polling.changes import Jobs, change_time, combine, is_change, key_of, repeats
from collector.polling.known import PRODUCER, Known
from collector.polling.progress import SOURCE
from collector.polling.records import event_record, jobs_records
from slurm.states import PHASE_LOST, REVOKED, phase
from spool.batch import Batch
from spool.records.event import PolledJob
from spool.report import Report
from spool.state import State
from spool.store import Store


@dataclass
class Recorder:
    store: Store
    cluster: str
    state: State
    known: Known
    reports: dict[str, Report]
    clock: Callable[[], float]

    def record(self, queued: Jobs, accounted: Jobs, guesses: Jobs, snapshot: bool = False) -> None:
        """Events and `jobs` records go into one file, so that a crash cannot part them.

        With `snapshot`, unfinished jobs get a row even if they have not changed.
        """
        seen = self.clock()
        changed, rows = [], []
        with Batch(self.store.spool, PRODUCER) as batch:
            for source, known, job in self._changes(queued, accounted, guesses, snapshot):
                if known is None and job.state == REVOKED:  # a federation's copy of another cluster's job
                    continue
                if is_change(known, job):
                    happened = change_time(known, job)
                    batch.add(event_record(self.cluster, job, happened, seen))
                    changed.append(job)
                    # A later `jobs` record overrides an earlier one, so this must not come before the last.
                    last_change = min(self.known.seen(key_of(job)), seen) if known else 0
                    rows.append((max(happened or seen, last_change), job))
                    self.reports[source].records += 1
                elif snapshot and phase(job.state) < PHASE_LOST:
                    rows.append((seen, job))
            for record in jobs_records(self.cluster, rows):
                batch.add(record)
            if not rows:
                return
            self.state.put("writing", True)
            self.state.commit()
            batch.publish()
        self.known.put(changed, seen)
        self.state.put("writing", False)
        self.state.commit()

    def _changes(
        self, queued: Jobs, accounted: Jobs, guesses: Jobs, snapshot: bool
    ) -> Iterator[tuple[str, PolledJob | None, PolledJob]]:
        """The source, what was known and what is true, for each job that may have changed or for a snapshot all.

        The answers are emptied on the way, or a snapshot would hold every job twice.
        """
        keys = sorted(queued | accounted | guesses)
        for key, known in zip(keys, self.known.each(keys), strict=True):
            in_queue, in_accounting = queued.pop(key, None), accounted.pop(key, None)
            source = SOURCE if in_accounting else "squeue"
            if key in guesses:
                yield source, known, guesses[key]
            elif snapshot or not (known and repeats(known, in_queue, in_accounting)):
                yield source, known, combine(known, in_queue, in_accounting)

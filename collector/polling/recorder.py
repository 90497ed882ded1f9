"""Writing changed jobs to the spool and to the job cache."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from collector.polling.changes import JobKey, JobsByKey, change_time, combine, is_change, is_unchanged, key_of
from collector.polling.checkpoint import ACCOUNTING_SOURCE
from collector.polling.job_cache import PRODUCER, JobCache
from collector.polling.records import event_record, jobs_records
from slurm.states import PHASE_LOST, REVOKED, phase
from spool.batch import Batch
from spool.records.event import PolledJob
from spool.report import Report
from spool.state import State
from spool.store import Store


@dataclass
class ChangeRecorder:
    store: Store
    cluster: str
    state: State
    cache: JobCache
    reports: dict[str, Report]
    clock: Callable[[], float]

    def record(self, queued: JobsByKey, accounted: JobsByKey, inferred: JobsByKey, snapshot: bool = False) -> None:
        """Record each job that has changed. `inferred` has the final rows of jobs that Slurm no longer knows.

        Events and `jobs` records go into one file, so that a crash cannot keep one without the other. With `snapshot`,
        unfinished jobs get a row even if they have not changed. `queued` and `accounted` are emptied.
        """
        seen = self.clock()
        changed, rows, with_new_dependency = [], [], []
        with Batch(self.store.spool, PRODUCER) as batch:
            for source, known, job in self._changes(queued, accounted, inferred, snapshot):
                if known is None and job.state == REVOKED:  # a federation's copy of another cluster's job
                    continue
                if is_change(known, job):
                    happened = change_time(known, job)
                    batch.add(event_record(self.cluster, job, happened, seen))
                    changed.append(job)
                    # A later `jobs` record overrides an earlier one, so this row must not predate the previous row.
                    last_change = min(self.cache.last_change_time(key_of(job)), seen) if known else 0
                    rows.append((max(happened or seen, last_change), job))
                    self.reports[source].records += 1
                    continue
                if snapshot and phase(job.state) < PHASE_LOST:
                    rows.append((seen, job))
                if known and job.dependency != known.dependency:
                    with_new_dependency.append(job)
            self.cache.remember_details(with_new_dependency)
            for record in jobs_records(self.cluster, rows):
                batch.add(record)
            if not rows:
                return
            # If this flag is still set after a crash, the cache is rebuilt from the archive and the spool.
            self.state.put("writing", True)
            self.state.commit()
            batch.publish()
        self.cache.put(changed, seen)
        self.state.put("writing", False)
        self.state.commit()

    def _changes(
        self, queued: JobsByKey, accounted: JobsByKey, inferred: JobsByKey, snapshot: bool
    ) -> Iterator[tuple[str, PolledJob | None, PolledJob]]:
        """Yield the source, the known row and the current row of each job that may have changed.

        With `snapshot`, yield every job. Rows are removed from `queued` and `accounted` as they are used. Otherwise a
        snapshot would hold every job in memory twice.
        """
        dependency_of_array = functools.cache(self._known_dependency)
        keys = sorted(queued | accounted | inferred)
        for key, known in zip(keys, self.cache.get_many(keys), strict=True):
            in_queue, in_accounting = queued.pop(key, None), accounted.pop(key, None)
            source = ACCOUNTING_SOURCE if in_accounting else "squeue"
            if key in inferred:
                yield source, known, inferred[key]
            elif snapshot or not (known and is_unchanged(known, in_queue, in_accounting)):
                job = combine(known, in_queue, in_accounting)
                # A task gets its own job id when it is about to start, and its dependency is gone by then.
                if known is None and job.array_job_id and not job.step:
                    job.dependency = job.dependency or dependency_of_array((job.array_job_id, job.submit, ""))
                yield source, known, job

    def _known_dependency(self, key: JobKey) -> str | None:
        (known,) = self.cache.get_many([key])
        return known.dependency if known else None

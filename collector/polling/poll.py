"""One poll of Slurm: squeue, sacct for a window, sacct for jobs that left unseen, and sinfo."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from collector.polling.changes import Key, change_time, combine, is_change, key_of, repeats
from collector.polling.known import PRODUCER, SCHEMA, Known
from collector.polling.progress import SOURCE, Progress
from collector.polling.records import event_record, jobs_records
from slurm.as_sonar import sonar_cluster
from slurm.backend import Answer, Backend
from slurm.errors import NoAccountingError, SlurmError
from slurm.states import LOST, PHASE_ENDED, PHASE_LOST, phase
from spool.batch import Batch, deliver
from spool.records.event import PolledJob
from spool.records.record import make_error, make_record
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, moment
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store

log = logging.getLogger(__name__)

_MOST_IDS = 5000

T = TypeVar("T")
Jobs = dict[Key, PolledJob]


@dataclass
class Poll:
    store: Store
    cluster: str
    node: str
    backend: Backend
    overlap_seconds: float = 600
    window_seconds: float = 6 * 3600
    clock: Callable[[], float] = time.time
    reports: dict[str, Report] = field(default_factory=dict)
    no_accounting: bool = False

    def run(self, since: float | None = None, wait_seconds: float = 0) -> dict[str, Report]:
        """What came of each command. Raises BusyError."""
        self.reports = {name: Report() for name in ("squeue", SOURCE, "sinfo")}
        now = self.clock()

        def work(state: State) -> None:
            if (nodes := self.ask("sinfo", self.backend.nodes)) is not None:
                record = make_record(ClusterAttributes(moment(int(now)), self.cluster, True, *sonar_cluster(nodes)))
                deliver(self.store.spool, PRODUCER, [record])
                self.reports["sinfo"].records = 1
            _JobPoll(self, state).run(since)

        with_state(self.store, "slurm", SCHEMA, work, wait_seconds)
        problems = (problem for report in self.reports.values() for problem in report.problems)
        deliver(self.store.spool, PRODUCER, (make_error(self.cluster, self.node, now, text) for text in problems))
        return self.reports

    def ask(self, source: str, question: Callable[[], Answer[T]]) -> list[T] | None:
        """None is no answer, which is not the same as no rows."""
        report = self.reports[source]
        try:
            answer = question()
        except NoAccountingError as error:
            report.note, self.no_accounting = str(error), True
        except SlurmError as error:
            report.complain(error)
        else:
            for problem in answer.problems:
                report.complain(problem)
            if answer.note and answer.note != report.note:
                log.warning("%s", answer.note)
                report.note = answer.note
            return answer.rows
        return None


def _by_key(rows: list[PolledJob]) -> Jobs:
    """Of rows with one key, which a requeue within a second can make, the one that has come furthest."""
    jobs = {key_of(job): job for job in rows}
    if len(jobs) == len(rows):
        return jobs
    return {key_of(job): job for job in sorted(rows, key=lambda job: (phase(job.state), job.end or 0))}


class _JobPoll:
    def __init__(self, poll: Poll, state: State) -> None:
        self.poll = poll
        self.state = state
        self.now = poll.clock()
        self.progress = Progress.load(poll.store, poll.cluster, state, self.now)
        self.known = Known(poll.store, poll.cluster, state, self.now)
        self.today = int(self.now // DAY)

    def run(self, since: float | None) -> None:
        poll, progress = self.poll, self.progress
        start = min(progress.complete_until, self.now, math.inf if since is None else since)
        if progress.sweep_day != self.today:
            start = min(start, progress.complete_until - DAY)
        if self.known.is_new:
            self.known.recall_from(min(progress.complete_until, self.now) - 2 * DAY)
        last = self._backfill(int(start))

        self.now = poll.clock()
        queued = self._queue()
        accounted = None if last is None else self._window(last, math.ceil(poll.clock()))
        self.known.recall_for([*(queued or {}).values(), *(accounted or {}).values()])
        no_accounting = poll.no_accounting
        unseen = self.known.unseen(queued or {}, accounted or {})
        guesses: Jobs = {}
        if queued is not None and (no_accounting or (accounted is not None and self._ask_by_id(unseen, accounted))):
            guesses = self._gone(unseen, queued, accounted or {}, no_accounting)
        snapshot = queued is not None and progress.snapshot_day != self.today
        self._record(queued or {}, accounted or {}, guesses, snapshot)

        if snapshot:
            progress.snapshot_day = self.today
        if accounted is not None or no_accounting:
            progress.succeeded(self.now, poll.overlap_seconds)
            progress.sweep_day = self.today
        else:
            progress.candidate = None
        progress.save(self.state)
        self.known.forget_before(progress.complete_until - 2 * DAY)
        poll.reports[SOURCE].complete_until = progress.complete_until
        for problem in self.known.problems:
            poll.reports[SOURCE].complain(problem)

    def _queue(self) -> Jobs | None:
        rows = self.poll.ask("squeue", self.poll.backend.queue)
        return None if rows is None else _by_key(rows)

    def _window(self, start: int, end: int) -> Jobs | None:
        rows = self.poll.ask(SOURCE, lambda: self.poll.backend.accounted(start, end))
        return None if rows is None else _by_key(rows)

    def _backfill(self, start: int) -> int | None:
        """Archive all windows but the last, and return where that starts. None if accounting failed."""
        while (end := start + int(self.poll.window_seconds)) < self.now:
            rows = self._window(start, end)
            if rows is None:
                return None
            ended = {key: job for key, job in rows.items() if phase(job.state) == PHASE_ENDED}
            self.known.recall_for(ended.values())
            self._record({}, ended, {}, snapshot=False)
            start = end
        return start

    def _ask_by_id(self, unseen: list[PolledJob], accounted: Jobs) -> bool:
        """Add what accounting knows of jobs not yet seen to end.

        Too many for one call take turns, and `unseen` is cut to those asked about. Whether accounting answered.
        """
        ids = sorted({job.job_id for job in unseen})
        if not ids:
            return True
        turn = self.state.get("turn", 0) % math.ceil(len(ids) / _MOST_IDS)
        self.state.put("turn", turn + 1)
        some = set(ids[turn * _MOST_IDS : (turn + 1) * _MOST_IDS])
        rows = self.poll.ask(SOURCE, lambda: self.poll.backend.accounted_by_id(some))
        if rows is None:
            return False
        # An id that has wrapped also names jobs from long ago.
        earliest = min(job.submit for job in unseen)
        found = _by_key([job for job in rows if job.submit >= earliest])
        self.known.recall_for(found.values())
        accounted.update(found)
        unseen[:] = [job for job in unseen if job.job_id in some]
        return True

    def _gone(self, unseen: list[PolledJob], queued: Jobs, accounted: Jobs, at_once: bool) -> Jobs:
        """Close the jobs that neither the controller nor accounting knows. Accounting gets time to catch up."""
        ids = {job.job_id for job in unseen}
        runs = {key: job for jobs in (accounted, queued) for key, job in jobs.items() if key[0] in ids and not job.step}
        latest = {job_id: job for (job_id, _, _), job in sorted(runs.items())}
        gone = {}
        for job in unseen:
            if key_of(job) in accounted or phase(job.state) >= PHASE_LOST:
                continue
            if not at_once and self.known.missing_since(job) > self.now - self.poll.overlap_seconds:
                continue
            successor = latest.get(job.job_id)
            if successor and successor.submit > job.submit and (successor.restarts or 0) > (job.restarts or 0):
                gone[key_of(job)] = replace(job, state="REQUEUED", end=successor.submit, reason=None, accounted=False)
            else:
                gone[key_of(job)] = replace(job, state=LOST, reason=None, accounted=False)
        return gone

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

    def _record(self, queued: Jobs, accounted: Jobs, guesses: Jobs, snapshot: bool) -> None:
        """Events and `jobs` records go into one file, so that a crash cannot part them."""
        poll = self.poll
        seen = poll.clock()
        changed, rows = [], []
        with Batch(poll.store.spool, PRODUCER) as batch:
            for source, known, job in self._changes(queued, accounted, guesses, snapshot):
                if is_change(known, job):
                    happened = change_time(known, job)
                    batch.add(event_record(poll.cluster, job, happened, seen))
                    changed.append(job)
                    # A later `jobs` record overrides an earlier one, so this must not come before the last.
                    rows.append((max(happened or seen, self.known.seen(key_of(job)) if known else 0), job))
                    poll.reports[source].records += 1
                elif snapshot and phase(job.state) < PHASE_LOST:
                    rows.append((self.now, job))
            for record in jobs_records(poll.cluster, rows):
                batch.add(record)
            if not rows:
                return
            self.state.put("writing", True)
            self.state.commit()
            batch.publish()
        self.known.put((job, seen) for job in changed)
        self.state.put("writing", False)
        self.state.commit()

"""One poll of Slurm: the nodes, the queue, the recent window of accounting, and then some of what is behind."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from collector.archive.reader import Archive
from collector.polling.accounting import MOST_ID_CALLS, MOST_WIDTH_SECONDS, Accounting, Window, rows_of
from collector.polling.backoff import Backoff
from collector.polling.changes import Jobs, by_key, key_of, submit_times
from collector.polling.known import PRODUCER, SCHEMA, Known
from collector.polling.omissions import omission_problem, omitted_ids, privacy_problem, unlisted_running_jobs
from collector.polling.progress import FIRST_WINDOW_SECONDS, SOURCE, Progress
from collector.polling.recorder import Recorder
from collector.polling.steps import complete_ended_jobs
from slurm.as_sonar import sonar_cluster
from slurm.backend import Answer, Backend
from slurm.errors import SlurmError, SlurmTimeoutError
from slurm.states import LOST, PHASE_ENDED, PHASE_LOST, PHASE_RUNNING, phase
from spool.batch import deliver
from spool.errors import JobspoolError
from spool.records.event import PolledJob
from spool.records.record import make_error, make_record
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, moment, rfc3339
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store

T = TypeVar("T")


@dataclass
class Poll:
    store: Store
    cluster: str
    node: str
    backend: Backend
    overlap_seconds: float = 600
    #: The widest window, if the site has set one.
    window_seconds: float | None = None
    #: How long accounting is left alone after its first timeout.
    pause_seconds: float = 120
    #: Whether slurmdbd hides other users' jobs from this account. Raises SlurmError.
    is_private: Callable[[], bool] = lambda: False
    clock: Callable[[], float] = time.time
    reports: dict[str, Report] = field(default_factory=dict)

    def run(self, since: float | None = None) -> dict[str, Report]:
        """What came of each command. Raises BusyError."""
        now = self.clock()

        def work(state: State) -> None:
            self.reports = {name: Report() for name in ("squeue", SOURCE, "sinfo")}
            if (nodes := self.ask("sinfo", self.backend.nodes)) is not None:
                record = make_record(ClusterAttributes(moment(int(now)), self.cluster, True, *sonar_cluster(nodes)))
                deliver(self.store.spool, PRODUCER, [record])
                self.reports["sinfo"].records = 1
            _JobPoll(self, state, since).run()

        with_state(self.store, "slurm", SCHEMA, work, mirrors_archive=True)
        problems = (problem for report in self.reports.values() for problem in report.problems)
        deliver(self.store.spool, PRODUCER, (make_error(self.cluster, self.node, now, text) for text in problems))
        return self.reports

    def ask(self, source: str, question: Callable[[], Answer[T]]) -> list[T] | None:
        """Ask the controller. None is no answer, which is not the same as no rows."""
        try:
            return rows_of(question(), self.reports[source])
        except SlurmError as error:
            self.reports[source].add_error(error)
            return None


class _JobPoll:
    def __init__(self, poll: Poll, state: State, since: float | None) -> None:
        self.poll = poll
        self.state = state
        self.since = since
        self.now = poll.clock()
        self.today = int(self.now // DAY)
        self.report = poll.reports[SOURCE]
        self.read_problems: list[JobspoolError] = []
        archive = Archive(poll.store, poll.cluster, self.read_problems.append)
        self.progress = Progress.load(archive, state, self.now)
        # A backfill trusts only the archive, since it is the way to bring back what a restore has lost.
        self.known = Known(archive, state, self.now, reload=since is not None)
        self.recorder = Recorder(poll.store, poll.cluster, state, self.known, poll.reports, poll.clock)
        self.backoff = Backoff(poll.store, poll.pause_seconds)
        self.accounting = Accounting(
            poll.backend,
            self.report,
            self.backoff,
            poll.clock,
            width_seconds=self.progress.width_seconds,
            most_width_seconds=poll.window_seconds or MOST_WIDTH_SECONDS,
            ids_a_call=self.progress.ids_a_call,
            lone_failures=self.progress.lone_failures,
        )

    def run(self) -> None:
        progress, accounting = self.progress, self.accounting
        if self.known.is_new:
            self.known.recall_from(progress.complete_until - 2 * DAY)
        if self.since is None:
            try:
                self.backoff.check(self.now)
            except SlurmError as error:
                accounting.fail(error)
        else:
            accounting.lift_limits()
        self._poll_jobs()
        if accounting.is_disabled:
            progress.note_success(self.now, self.poll.overlap_seconds)
            progress.complete_until = max(progress.complete_until, progress.settled_until)
        elif not accounting.has_failed:
            self.backoff.note_success(self.now)
        progress.width_seconds = accounting.width_seconds
        progress.ids_a_call = accounting.ids_a_call
        progress.save(self.state)
        self.known.forget_before(max(progress.complete_until, self.now - DAY) - 2 * DAY)
        self.report.complete_until = progress.complete_until
        for problem in self.read_problems:
            self.report.add_error(problem)

    def _poll_jobs(self) -> None:
        """The present comes first, so that nothing in the past can hold it up."""
        poll, progress = self.poll, self.progress
        self.now = poll.clock()
        answer = self._queue()
        has_queue, queued = answer is not None, answer or {}
        earliest = max(progress.complete_until, self.now - max(FIRST_WINDOW_SECONDS, 3 * poll.overlap_seconds))
        window = self.accounting.recent(earliest, poll.clock())
        accounted = window.jobs if window else {}
        self.known.recall_for([*queued.values(), *accounted.values()])
        unseen = self.known.unseen(queued, accounted) if has_queue else []
        snapshot = has_queue and progress.snapshot_day != self.today
        if snapshot:
            progress.snapshot_day = self.today
        if window is None:
            if not self.accounting.is_disabled:
                progress.note_failure()
            guesses = self._gone(unseen, queued, {}, at_once=True) if self.accounting.is_disabled else {}
            self.recorder.record(queued, {}, guesses, snapshot)
            return
        if window.start > progress.read_until or self.since is not None:
            progress.restart_running_jobs(window.start)
        running = [job for job in queued.values() if self._may_lack_steps(job)]
        listed = _ids(accounted)
        done_until = complete_ended_jobs(window, self.known, self.accounting, even_known=self.since is not None)
        asked = self._find_missing(unseen, queued, listed, accounted)
        left = [job for job in asked if key_of(job) not in queued]
        self.recorder.record(queued, accounted, self._gone(left, queued, accounted, at_once=False), snapshot)
        self._catch_up(window, done_until)
        self._ask_running(running)
        self._backfill(window)

    def _queue(self) -> Jobs | None:
        rows = self.poll.ask("squeue", self.poll.backend.queue)
        return None if rows is None else by_key(rows)

    def _is_private(self) -> bool:
        try:
            return not self.accounting.has_failed and self.poll.is_private()
        except SlurmTimeoutError as error:
            self.accounting.fail(error)
        except SlurmError:  # without sacctmgr, the jobs that are omitted still show it
            pass
        return False

    def _find_missing(
        self, unseen: list[PolledJob], queued: Jobs, listed: set[int], accounted: Jobs
    ) -> list[PolledJob]:
        """Ask for the jobs that the window lacks, and judge whether it was complete. Returns those asked for."""
        if self._is_private():
            self.report.add_error(privacy_problem())
            self.progress.note_omission()
            return []
        due = self.now - self.poll.overlap_seconds
        unlisted = unlisted_running_jobs(queued, listed, due)
        asked = self._ask_unseen(unseen + unlisted, accounted)
        listed = listed | _ids(accounted)
        if omitted := omitted_ids(asked, listed, self.known, due):
            self.report.add_error(omission_problem(omitted))
            self.progress.note_omission()
        elif all(job.job_id in listed for job in unlisted):  # otherwise a later poll has calls left to decide
            self.progress.note_success(self.now, self.poll.overlap_seconds)
        return asked

    def _ask_unseen(self, unseen: list[PolledJob], accounted: Jobs) -> list[PolledJob]:
        """Add what accounting knows of jobs that the window lacks. Returns those whose turn it was."""
        last_id = self.progress.last_unseen_id
        in_turn = sorted(unseen, key=lambda job: (job.job_id <= last_id, job.job_id))
        # Some calls are kept for catching up, as these jobs may never be found.
        found, asked = self.accounting.by_id(submit_times(in_turn), MOST_ID_CALLS // 2)
        self.known.recall_for(found.values())
        accounted.update(found)
        if asked:
            self.progress.last_unseen_id = asked[-1]
        ids = {job_id for job_id in asked if not self.accounting.has_given_up(job_id)}
        return [job for job in unseen if job.job_id in ids]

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

    def _catch_up(self, recent: Window, done_until: float) -> None:
        """Read what lies before the recent window: what is settled, then what was never read, then the sweep."""
        progress = self.progress
        progress.plan_sweep(self.today)
        progress.complete_until = self._read_ended(progress.complete_until, min(progress.settled_until, recent.start))
        progress.read_until = self._read_ended(max(progress.read_until, progress.complete_until), recent.start)
        if progress.complete_until >= recent.start:
            progress.complete_until = max(progress.complete_until, min(progress.settled_until, done_until))
        if progress.read_until >= recent.start:
            progress.read_until = min(self.now, done_until)
        self.report.behind = progress.read_until < self.now
        progress.sweep_from = self._read_ended(progress.sweep_from, progress.sweep_to)

    def _read_ended(self, start: float, end: float, even_known: bool = False) -> float:
        """Archive the jobs that ended in that time, as far as the calls allow. Returns how far that was."""
        while start < end and (window := self.accounting.ended(start, end)):
            self.known.recall_for(window.jobs.values())
            done_until = complete_ended_jobs(window, self.known, self.accounting, even_known)
            self.recorder.record({}, _ended(window.jobs), {})
            if done_until < math.inf:
                return max(start, done_until)
            start = window.end
        return start

    def _may_lack_steps(self, job: PolledJob) -> bool:
        started_unseen = job.start is not None and job.start < self.progress.steps_seen_from
        return started_unseen and phase(job.state) == PHASE_RUNNING and job.job_id > self.progress.last_running_id

    def _ask_running(self, running: list[PolledJob]) -> None:
        """Archive the steps that these jobs had finished before the windows began."""
        found, asked = self.accounting.by_id(submit_times(sorted(running, key=key_of)))
        steps = {key: job for key, job in _ended(found).items() if job.step}
        self.known.recall_for(steps.values())
        self.recorder.record({}, steps, {})
        if asked:
            self.progress.last_running_id = asked[-1]

    def _backfill(self, recent: Window) -> None:
        if self.since is not None:
            reached = self._read_ended(max(self.since, 0), recent.start, even_known=True)
            if reached < recent.start:
                self.report.add_error(
                    f"the backfill stopped early. Continue it with: collect --since {rfc3339(reached)}"
                )


def _ids(jobs: Jobs) -> set[int]:
    return {job.job_id for job in jobs.values()}


def _ended(jobs: Jobs) -> Jobs:
    return {key: job for key, job in jobs.items() if phase(job.state) == PHASE_ENDED}

"""One poll of Slurm. It reads the nodes, the queue, the recent accounting window, and then part of any backlog."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from collector.archive.reader import Archive
from collector.polling.accounting import MAX_ID_CALLS, MAX_WIDTH_SECONDS, Accounting, AccountingWindow, rows_of
from collector.polling.backoff import Backoff
from collector.polling.changes import JobsByKey, by_key, key_of, submit_times
from collector.polling.checkpoint import ACCOUNTING_SOURCE, FIRST_WINDOW_SECONDS, Checkpoint
from collector.polling.job_cache import PRODUCER, SCHEMA, JobCache
from collector.polling.nodes import archive_nodes
from collector.polling.omissions import omission_message, omitted_ids, private_data_message, unlisted_running_jobs
from collector.polling.recorder import ChangeRecorder
from collector.polling.repeated_hour import with_archived_times
from collector.polling.steps import add_early_steps
from slurm.backend import Answer, Backend
from slurm.errors import SlurmError, SlurmTimeoutError
from slurm.states import LOST, PHASE_ENDED, PHASE_LOST, PHASE_RUNNING, RESIZING, phase
from spool.batch import deliver
from spool.errors import JobspoolError
from spool.progress import Advance, progress_of
from spool.records.event import PolledJob
from spool.records.record import make_error
from spool.records.times import DAY, rfc3339
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store

T = TypeVar("T")


@dataclass
class Poll:
    """The settings and the results of one poll."""

    store: Store
    cluster: str
    node: str
    backend: Backend
    #: How late a record may reach accounting (`slurm.overlap`).
    overlap_seconds: float = 600
    #: The maximum width of a window, if the site has set one (`slurm.window`).
    window_seconds: float | None = None
    #: How long accounting is not queried after its first timeout.
    pause_seconds: float = 120
    #: Returns whether slurmdbd hides other users' jobs from the current user. Raises SlurmError.
    is_private: Callable[[], bool] = lambda: False
    clock: Callable[[], float] = time.time
    reports: dict[str, Report] = field(default_factory=dict)

    def run(self, since: float | None = None) -> dict[str, Report]:
        """Poll, and return a report for each Slurm command. With `since`, also backfill. Raises BusyError."""
        now = self.clock()

        def poll_nodes_and_jobs(state: State) -> None:
            self.reports = {name: Report() for name in ("squeue", ACCOUNTING_SOURCE, "sinfo")}
            nodes = self.query_controller("sinfo", self.backend.nodes)
            if nodes is not None:
                self.reports["sinfo"].records = archive_nodes(self.store, state, self.cluster, nodes, now)
            _JobPoll(self, state, since).run()

        with_state(self.store, "slurm", SCHEMA, poll_nodes_and_jobs, mirrors_archive=True)
        problems = (problem for report in self.reports.values() for problem in report.problems)
        deliver(self.store.spool, PRODUCER, (make_error(self.cluster, self.node, now, text) for text in problems))
        return self.reports

    def query_controller(self, source: str, query: Callable[[], Answer[T]]) -> list[T] | None:
        """Return the rows of a query to slurmctld. If it fails, report the error and return None."""
        try:
            return rows_of(query(), self.reports[source])
        except SlurmError as error:
            self.reports[source].add_error(error)
            return None


class _JobPoll:
    """The part of a poll that reads jobs from the queue and from accounting."""

    def __init__(self, poll: Poll, state: State, backfill_since: float | None) -> None:
        self.poll = poll
        self.state = state
        self.backfill_since = backfill_since
        self.is_backfill = backfill_since is not None
        self.now = poll.clock()
        self.today = int(self.now // DAY)
        self.report = poll.reports[ACCOUNTING_SOURCE]
        self.archive_errors: list[JobspoolError] = []
        archive = Archive(poll.store, poll.cluster, self.archive_errors.append)
        self.checkpoint = Checkpoint.load(archive, state, self.now)
        # A backfill is how jobs are recovered after a restore, so it trusts only the archive and not the cache.
        self.cache = JobCache(archive, state, self.now, reload=self.is_backfill)
        self.recorder = ChangeRecorder(poll.store, poll.cluster, state, self.cache, poll.reports, poll.clock)
        self.backoff = Backoff(poll.store, poll.pause_seconds)
        self.accounting = Accounting(
            poll.backend,
            self.cache,
            self.report,
            self.backoff,
            poll.clock,
            width_seconds=self.checkpoint.width_seconds,
            max_width_seconds=poll.window_seconds or MAX_WIDTH_SECONDS,
            ids_per_call=self.checkpoint.ids_per_call,
            single_job_failures=self.checkpoint.single_job_failures,
        )

    def run(self) -> None:
        checkpoint, accounting = self.checkpoint, self.accounting
        if self.cache.is_new:
            self.cache.load_since(checkpoint.complete_until - 2 * DAY)
        if self.is_backfill:
            accounting.remove_limits()
        else:
            try:
                self.backoff.check(self.now)
            except SlurmError as error:
                accounting.fail(error)
        self._poll_jobs()
        if accounting.is_disabled:
            checkpoint.note_success(self.now, self.poll.overlap_seconds)
            checkpoint.complete_until = max(checkpoint.complete_until, checkpoint.settled_until)
        elif not accounting.has_failed:
            self.backoff.note_success(self.now)
        checkpoint.width_seconds = accounting.width_seconds
        checkpoint.ids_per_call = accounting.ids_per_call
        checkpoint.save(self.state)
        self.cache.remove_before(max(checkpoint.complete_until, self.now - DAY) - 2 * DAY)
        self.report.complete_until = checkpoint.complete_until
        for problem in self.archive_errors:
            self.report.add_error(problem)

    def _poll_jobs(self) -> None:
        """Archive the current jobs first and older ones afterwards, so that a backlog cannot delay current data."""
        poll, checkpoint = self.poll, self.checkpoint
        self.now = poll.clock()
        queue = self._read_queue()
        has_queue = queue is not None
        queued = queue or {}
        earliest = max(checkpoint.complete_until, self.now - max(FIRST_WINDOW_SECONDS, 3 * poll.overlap_seconds))
        window = self.accounting.recent(earliest, poll.clock())
        accounted = window.jobs if window else {}
        self.cache.load_for([*queued.values(), *accounted.values()])
        missing = self.cache.missing_jobs(queued, accounted) if has_queue else []
        snapshot = has_queue and checkpoint.snapshot_day != self.today
        if snapshot:
            checkpoint.snapshot_day = self.today
        if window is None:
            inferred: JobsByKey = {}
            if self.accounting.is_disabled:
                inferred = self._infer_ends(missing, queued, accounted={}, wait_for_accounting=False)
            else:
                checkpoint.note_failure()
            self.recorder.record(queued=queued, accounted={}, inferred=inferred, snapshot=snapshot)
            return
        if window.start > checkpoint.read_until or self.is_backfill:
            checkpoint.requery_running_jobs(started_before=window.start)
        running = [job for job in queued.values() if self._may_lack_steps(job)]
        listed_ids = _job_ids(accounted)
        steps_complete_until = add_early_steps(window, self.cache, self.accounting, even_if_archived=self.is_backfill)
        queried = self._check_for_omissions(missing, queued, listed_ids, accounted)
        left_queue = [job for job in queried if key_of(job) not in queued]
        inferred = self._infer_ends(left_queue, queued, accounted, wait_for_accounting=True)
        self.recorder.record(queued=queued, accounted=accounted, inferred=inferred, snapshot=snapshot)
        self._catch_up(window, steps_complete_until)
        self._archive_early_steps_of_running(running)
        if self.backfill_since is not None:
            self._backfill(max(self.backfill_since, 0), window.start)

    def _read_queue(self) -> JobsByKey | None:
        rows = self.poll.query_controller("squeue", lambda: with_archived_times(self.poll.backend.queue(), self.cache))
        return None if rows is None else by_key(rows)

    def _accounting_is_private(self) -> bool:
        try:
            return not self.accounting.has_failed and self.poll.is_private()
        except SlurmTimeoutError as error:
            self.accounting.fail(error)
        except SlurmError:  # without sacctmgr, hidden jobs are still detected when sacct omits them
            pass
        return False

    def _check_for_omissions(
        self, missing: list[PolledJob], queued: JobsByKey, listed_ids: set[int], accounted: JobsByKey
    ) -> list[PolledJob]:
        """Query the jobs that the window lacks, and note whether accounting omits any. Return the queried jobs."""
        if self._accounting_is_private():
            self.report.add_error(private_data_message())
            self.checkpoint.note_omission()
            return []
        cutoff = self.now - self.poll.overlap_seconds
        unlisted = unlisted_running_jobs(queued, listed_ids, cutoff)
        queried = self._query_missing(missing + unlisted, accounted)
        listed_ids = listed_ids | _job_ids(accounted)
        if omitted := omitted_ids(queried, listed_ids, self.cache, cutoff):
            self.report.add_error(omission_message(omitted))
            self.checkpoint.note_omission()
        elif all(job.job_id in listed_ids for job in unlisted):  # otherwise the calls ran out, and a later poll decides
            self.checkpoint.note_success(self.now, self.poll.overlap_seconds)
        return queried

    def _query_missing(self, missing: list[PolledJob], accounted: JobsByKey) -> list[PolledJob]:
        """Query these jobs by id, and add their rows to `accounted`. Return the jobs whose turn it was."""
        last_id = self.checkpoint.last_missing_id
        in_turn = sorted(missing, key=lambda job: (job.job_id <= last_id, job.job_id))
        # These jobs may never be found, so keep half of the calls for catching up.
        found, queried_ids = self.accounting.by_id(submit_times(in_turn), max_calls=MAX_ID_CALLS // 2)
        self.cache.load_for(found.values())
        accounted.update(found)
        if queried_ids:
            self.checkpoint.last_missing_id = queried_ids[-1]
        answered_ids = {job_id for job_id in queried_ids if not self.accounting.has_given_up(job_id)}
        return [job for job in missing if job.job_id in answered_ids]

    def _infer_ends(
        self, missing: list[PolledJob], queued: JobsByKey, accounted: JobsByKey, wait_for_accounting: bool
    ) -> JobsByKey:
        """Return a final row for each run that neither slurmctld nor accounting knows.

        Its state is REQUEUED if the job has a later run with a higher restart count, and otherwise UNKNOWN. With
        `wait_for_accounting`, a run must first have been missing for `slurm.overlap`.
        """
        ids = {job.job_id for job in missing}
        runs = {
            key: job for jobs in (accounted, queued) for key, job in jobs.items() if job.job_id in ids and not job.step
        }
        latest_runs = {job.job_id: job for job in sorted(runs.values(), key=key_of)}
        inferred = {}
        for job in missing:
            key = key_of(job)
            if key in accounted or phase(job.state) >= PHASE_LOST:
                continue
            if wait_for_accounting and self.cache.mark_missing(job) > self.now - self.poll.overlap_seconds:
                continue
            next_run = latest_runs.get(job.job_id)
            if next_run and next_run.submit > job.submit and (next_run.restarts or 0) > (job.restarts or 0):
                inferred[key] = replace(job, state="REQUEUED", end=next_run.submit, reason=None, accounted=False)
            else:
                inferred[key] = replace(job, state=LOST, reason=None, accounted=False)
        return inferred

    def _catch_up(self, recent: AccountingWindow, steps_complete_until: float) -> None:
        """Read older windows: first what has settled, then what was never read, then the daily re-read."""
        checkpoint = self.checkpoint
        checkpoint.schedule_daily_reread(self.today)
        settled_end = min(checkpoint.settled_until, recent.start)
        checkpoint.complete_until = self._archive_ended(checkpoint.complete_until, settled_end)
        unread_start = max(checkpoint.read_until, checkpoint.complete_until)
        checkpoint.read_until = self._archive_ended(unread_start, recent.start)
        # Once the older windows reach the recent one, the recent one counts too.
        if checkpoint.complete_until >= recent.start:
            recent_complete_until = min(checkpoint.settled_until, steps_complete_until)
            checkpoint.complete_until = max(checkpoint.complete_until, recent_complete_until)
        if checkpoint.read_until >= recent.start:
            checkpoint.read_until = min(self.now, steps_complete_until)
        self.report.has_backlog = checkpoint.read_until < self.now
        checkpoint.reread_from = self._archive_ended(checkpoint.reread_from, checkpoint.reread_to)

    def _archive_ended(
        self, start: float, end: float, even_if_archived: bool = False, advance: Advance | None = None
    ) -> float:
        """Archive the jobs that ended in this time, as far as the remaining calls allow. Return the time reached.

        `advance` is called with the number of seconds that each window covered.
        """
        while start < end and (window := self.accounting.ended(start, end)):
            self.cache.load_for(window.jobs.values())
            steps_complete_until = add_early_steps(window, self.cache, self.accounting, even_if_archived)
            self.recorder.record(queued={}, accounted=_only_ended(window.jobs), inferred={})
            if steps_complete_until < math.inf:
                return max(start, steps_complete_until)
            if advance:
                advance(window.end - start)
            start = window.end
        return start

    def _may_lack_steps(self, job: PolledJob) -> bool:
        """Return whether this is a running job that still needs a query by id for its early steps."""
        started_early = job.start is not None and job.start < self.checkpoint.steps_seen_from
        return started_early and phase(job.state) == PHASE_RUNNING and job.job_id > self.checkpoint.last_running_id

    def _archive_early_steps_of_running(self, running: list[PolledJob]) -> None:
        """Archive the steps that these running jobs had finished before the first window, and their earlier sizes."""
        found, queried_ids = self.accounting.by_id(submit_times(sorted(running, key=key_of)))
        steps = {key: job for key, job in _only_ended(found).items() if job.step or job.state == RESIZING}
        self.cache.load_for(steps.values())
        self.recorder.record(queued={}, accounted=steps, inferred={})
        if queried_ids:
            self.checkpoint.last_running_id = queried_ids[-1]

    def _backfill(self, start: float, end: float) -> None:
        """Archive the jobs that ended in this time. If that fails partway, report how to continue."""
        if start >= end:
            return
        with progress_of("Backfilling from Slurm accounting", total=end - start) as advance:
            reached = self._archive_ended(start, end, even_if_archived=True, advance=advance)
        if reached < end:
            self.report.add_error(
                f"The backfill stopped early. To continue it, run: jobspool collect --since {rfc3339(reached)}"
            )


def _job_ids(jobs: JobsByKey) -> set[int]:
    return {job.job_id for job in jobs.values()}


def _only_ended(jobs: JobsByKey) -> JobsByKey:
    return {key: job for key, job in jobs.items() if phase(job.state) == PHASE_ENDED}

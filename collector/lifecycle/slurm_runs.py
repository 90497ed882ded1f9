"""Grouping the rows of one Slurm job id into runs, and numbering those. No I/O."""

import bisect
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from collector.lifecycle.hook_groups import HookGroup
from collector.lifecycle.resize import JobChange, last_rows
from slurm.corrections import corrected_job
from slurm.states import RESIZING, phase
from spool.records.base import LARGEST_UINT
from spool.records.event import Event, PolledJob
from spool.records.times import moment

#: The final states after which Slurm may requeue a job, and how soon it then submits the next run.
_REQUEUEABLE_STATES = ("NODE_FAIL", "PREEMPTED", "BOOT_FAIL")
_MAX_REQUEUE_SECONDS = 3600
#: The states in which the controller may already show the restart count of the next run.
_CLEANUP_STATES = ("COMPLETING", "REQUEUED", *_REQUEUEABLE_STATES)


@dataclass
class PolledRun:
    """One run of a job, from its submit or requeue to its end. It becomes one attempt."""

    changes: list[JobChange]
    steps: dict[str, PolledJob] = field(default_factory=dict)
    hook_group: HookGroup | None = None
    attempt_number: int = 1
    #: Whether the next run is a requeue of this job, and not another job with the same id.
    was_requeued: bool = False

    @property
    def job(self) -> PolledJob:
        """The job as it was last polled, but with the times of the whole run.

        A resized job has several rows in accounting, each with its own submit time. The first row gives the start.
        """
        last = self.changes[-1].job
        if len(self.changes) == 1 and last.state != RESIZING:
            return last
        jobs = [change.job for change in self.changes]
        first_row = [job for job in jobs if job.submit == jobs[0].submit][-1]
        end = last.end
        if last.state == RESIZING:
            end = None
        elif last.state == "REQUEUED":
            # Requeuing a job that has already ended moves its end in accounting, so use the earliest end.
            end = min((job.end for job in jobs if job.end and job.submit == last.submit), default=end)
        whole_run = replace(last, submit=first_row.submit, eligible=first_row.eligible, start=first_row.start, end=end)
        if last.submit != first_row.submit:
            whole_run.submit_is_unknown = first_row.submit_is_unknown
            whole_run.suspended_seconds = sum(row.suspended_seconds or 0 for row in last_rows(self.changes))
        return whole_run

    @property
    def restart_count(self) -> int | None:
        counts = [
            job.restarts for _, job in self.changes if job.restarts is not None and job.state not in _CLEANUP_STATES
        ]
        return min(counts) if counts else None


def _change_order(event: Event) -> tuple[int, datetime, str]:
    assert event.job
    return phase(event.job.state), event.seen or event.time, event.raw or ""


def group_into_runs(events: list[Event]) -> list[PolledRun]:
    changes_by_submit: dict[int, list[JobChange]] = defaultdict(list)
    steps = []
    for event in sorted(events, key=_change_order):
        assert event.job
        job = corrected_job(event.job)
        if job.step:
            steps.append(job)
        else:
            # The time of an end event is the job's end, which may have been corrected.
            time = moment(job.end) if job.end and job.end != event.job.end else event.time
            changes_by_submit[job.submit].append(JobChange(time, job))
    runs: list[PolledRun] = []
    for _, changes in sorted(changes_by_submit.items()):
        if runs and runs[-1].job.state == RESIZING:  # Accounting starts a new row, but the same run continues.
            runs[-1].changes += changes
        else:
            runs.append(PolledRun(changes))
    if steps:
        _assign_steps(runs, steps)
    _number_runs(runs)
    return runs


def _assign_steps(runs: list[PolledRun], steps: list[PolledJob]) -> None:
    """Give each step to the last run that started no later than the step."""
    runs_by_start = {start: run for run in runs if (start := run.job.start)}
    starts = sorted(runs_by_start)
    for step in steps:
        # A step's submit time is the time at which it started.
        if started_count := bisect.bisect_right(starts, step.start or step.submit):
            runs_by_start[starts[started_count - 1]].steps[step.step] = step


def _number_runs(runs: list[PolledRun]) -> None:
    """Set `was_requeued` and `attempt_number`. A new job that reuses the id counts from 1 again."""
    for run, next_run in itertools.pairwise(runs):
        job = run.job
        follows_soon = next_run.job.submit - (job.end or 0) < _MAX_REQUEUE_SECONDS
        run.was_requeued = (
            job.state == "REQUEUED"
            or (job.state in _REQUEUEABLE_STATES and follows_soon)
            or bool(next_run.restart_count)
        )
    earlier_attempts = 0
    for run in runs:
        run.attempt_number = min(max(run.restart_count or 0, earlier_attempts) + 1, LARGEST_UINT)
        earlier_attempts = run.attempt_number if run.was_requeued else 0

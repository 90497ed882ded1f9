"""Computing the attempts of one Slurm job id from its polled changes and its hook records. No I/O."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from collector.lifecycle.hook_groups import HookGroup, group_hooks
from collector.lifecycle.resize import JobChange, fill_sizes, last_rows
from collector.lifecycle.slurm_ids import slurm_attempt_id
from collector.lifecycle.timeline import seconds_between
from slurm import hostlist
from slurm.corrections import corrected_job
from slurm.details import ALL_DETAILS, merge_dependencies
from slurm.dumps.derived import with_derived_values
from slurm.dumps.reconcile import reconcile
from slurm.states import LOST, PHASE_ENDED, PHASE_RUNNING, PHASE_WAITING, RESIZING, phase
from spool.records.base import LARGEST_UINT
from spool.records.event import Event, PolledJob
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Step
from spool.records.times import moment

_OUTCOME_OF_STATE = {
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "REVOKED": "revoked",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "REQUEUED": "requeued",
    RESIZING: "running",
    LOST: "unknown",
}
#: For all other states.
_OUTCOME_OF_PHASE = {PHASE_WAITING: "pending", PHASE_RUNNING: "running", PHASE_ENDED: "failed"}
#: The final states after which Slurm may requeue a job, and how soon it then submits the next run.
_REQUEUEABLE_STATES = ("NODE_FAIL", "PREEMPTED", "BOOT_FAIL")
_MAX_REQUEUE_SECONDS = 3600
#: The states in which the controller may already show the restart count of the next run.
_CLEANUP_STATES = ("COMPLETING", "REQUEUED", *_REQUEUEABLE_STATES)
_HOLD_REASON_PREFIXES = ("JobHeld", "job requeued in held state", "launch failed requeued held", "JobHoldMaxRequeue")
#: How far a hook's time may lie outside its run.
_SKEW_SECONDS = 300
#: The same after the run's end, for epilogs that have no prolog.
_MAX_EPILOG_DELAY_SECONDS = 3600
#: sacct drops this bit of an exit code, but an epilog has it.
_EXIT_CODE_TOP_BIT = 128

_ARRAY_AND_HET_FIELDS = ("array_job_id", "array_task_id", "het_job_id", "het_job_offset")
#: The fields that a lifecycle copies from the last change that has them. squeue and sacct each show only some of them.
_DETAIL_FIELDS = sorted({"uid", *ALL_DETAILS} - {"dependency", "tres_usage"})
#: The fields that a lifecycle takes from a hook if they were not polled, each with its name in the hook record.
_HOOK_FIELDS = {name: name for name in ("name", "user", "account", *_ARRAY_AND_HET_FIELDS)} | {"site": "partition"}


@dataclass
class _PolledRun:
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


def fold_slurm_job(events: Sequence[Event], hooks: Collection[Hook], cluster: str) -> list[Lifecycle]:
    """Return the attempts of one job id, from its event and hook records in any order."""
    if not hooks and len(events) == 1 and (attempt := _attempt_from_only_row(events[0], cluster)):
        return [attempt]
    events, other_submits = reconcile(events)
    runs = _group_into_runs(events)
    groups = group_hooks(hooks) if hooks else []
    unmatched_indexes = _match_hooks_to_runs(runs, groups) if groups else []
    attempts = [_attempt_from_run(run, cluster, other_submits) for run in runs]
    for index in unmatched_indexes:
        attempts.append(_attempt_from_hooks(groups[index], groups[index + 1 :], cluster))
    for attempt in attempts:
        if attempt.supersedes:
            current_ids = {other.id for other in attempts}
            attempt.supersedes = [old_id for old_id in attempt.supersedes if old_id not in current_ids]
    return attempts


def _change_order(event: Event) -> tuple[int, datetime, str]:
    assert event.job
    return phase(event.job.state), event.seen or event.time, event.raw or ""


def _group_into_runs(events: list[Event]) -> list[_PolledRun]:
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
    runs: list[_PolledRun] = []
    for _, changes in sorted(changes_by_submit.items()):
        if runs and runs[-1].job.state == RESIZING:  # Accounting starts a new row, but the same run continues.
            runs[-1].changes += changes
        else:
            runs.append(_PolledRun(changes))
    if steps:
        _assign_steps(runs, steps)
    _number_runs(runs)
    return runs


def _assign_steps(runs: list[_PolledRun], steps: list[PolledJob]) -> None:
    """Give each step to the last run that started no later than the step."""
    runs_by_start = {start: run for run in runs if (start := run.job.start)}
    starts = sorted(runs_by_start)
    for step in steps:
        # A step's submit time is the time at which it started.
        if started_count := bisect.bisect_right(starts, step.start or step.submit):
            runs_by_start[starts[started_count - 1]].steps[step.step] = step


def _number_runs(runs: list[_PolledRun]) -> None:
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


def _match_hooks_to_runs(runs: list[_PolledRun], groups: list[HookGroup]) -> list[int]:
    """Give each run its hook group, closest pairs first. Return the indexes of the groups that match no run."""
    pairs = []
    for run_index, run in enumerate(runs):
        for group_index, group in enumerate(groups):
            if (distance := _distance_seconds(run, group)) is not None:
                pairs.append((distance, run_index, group_index))
    unmatched = dict(enumerate(groups))
    for _, run_index, group_index in sorted(pairs):
        if runs[run_index].hook_group is None and group_index in unmatched:
            runs[run_index].hook_group = unmatched.pop(group_index)
    return list(unmatched)


def _distance_seconds(run: _PolledRun, group: HookGroup) -> float | None:
    """Return how far the hooks are from the time that the run predicts. None if they cannot belong to the run."""
    job = run.job
    ended_without_starting = job.end is not None and not job.start
    if ended_without_starting or not group.matches_user(job.uid):
        return None
    if None not in (run.restart_count, group.restart_count) and run.restart_count != group.restart_count:
        return None
    hook_time = group.first.time.timestamp()
    if group.prologs:
        expected_time, max_delay = job.start, _SKEW_SECONDS
    else:
        expected_time, max_delay = job.end, _MAX_EPILOG_DELAY_SECONDS
    earliest = (job.start or job.submit) - _SKEW_SECONDS
    if hook_time < earliest or (job.end and hook_time > job.end + max_delay):
        return None
    return abs(hook_time - (expected_time or earliest))


def _time_or_none(seconds: int | None) -> datetime | None:
    return moment(seconds) if seconds else None


def _attempt_from_row(job: PolledJob, time: datetime, cluster: str, batch_step: PolledJob | None = None) -> Lifecycle:
    """Return an attempt with all that the last row of its run says."""
    attempt = Lifecycle(time, cluster)
    attempt.id = slurm_attempt_id(job.job_id, job.submit)
    attempt.source = "slurm"
    attempt.job_id = str(job.job_id)
    attempt.name = job.name
    attempt.user = job.user
    attempt.account = job.account
    attempt.qos = job.qos
    attempt.site = job.partition
    attempt.state = job.state
    attempt.outcome = _OUTCOME_OF_STATE.get(job.state) or _OUTCOME_OF_PHASE[phase(job.state)]
    attempt.cancelled_by = job.cancelled_by
    attempt.signal = job.signal or (batch_step.signal if batch_step else None)
    # Slurm also shows exit code 0 for a job that Slurm itself ended, so 0 counts only for a completed job.
    if not attempt.signal and (job.exit_code or job.state == "COMPLETED"):
        attempt.exit_code = job.exit_code
    attempt.submit_time = None if job.submit_is_unknown else _time_or_none(job.submit)
    attempt.eligible_time = _time_or_none(job.eligible)
    attempt.start_time = _time_or_none(job.start)
    attempt.end_time = _time_or_none(job.end)
    attempt.held_seconds = 0.0 if job.eligible == job.submit else None
    attempt.time_limit_minutes = job.time_limit_minutes
    attempt.hosts = hostlist.ranges(job.nodes or "")
    attempt.requested_resources = job.requested_resources
    attempt.allocated_resources = job.allocated_resources
    attempt.user_cpu_seconds = job.user_cpu_seconds
    attempt.system_cpu_seconds = job.system_cpu_seconds
    attempt.array_job_id = job.array_job_id
    attempt.array_task_id = job.array_task_id
    attempt.array_tasks = job.array_tasks
    attempt.het_job_id = job.het_job_id
    attempt.het_job_offset = job.het_job_offset
    return attempt


def _attempt_from_only_row(event: Event, cluster: str) -> Lifecycle | None:
    """Return the attempt of a job that is one finished row of a dump. Return None for any other event.

    That is nearly every job of a dump without steps. The general fold gives the same result in twice the time.
    """
    row = event.job
    if not (event.dump and row and row.submit and row.end) or row.step or row.restarts or row.submit_is_unknown:
        return None
    if phase(row.state) != PHASE_ENDED or row.state == RESIZING:
        return None
    job = corrected_job(with_derived_values(row))
    if job.end != row.end:
        return None
    attempt = _attempt_from_row(job, event.time, cluster)
    assert attempt.submit_time and attempt.end_time
    attempt.attempt = attempt.revision = 1
    attempt.events.append(LifecycleEvent(attempt.submit_time, "SUBMITTED"))
    if attempt.start_time:
        attempt.events.append(LifecycleEvent(attempt.start_time, "RUNNING"))
    attempt.events.append(LifecycleEvent(attempt.end_time, job.state))
    _add_details(attempt, job)
    _fill_suspended_seconds(attempt, job)
    _fill_durations(attempt)
    return attempt


def _attempt_from_run(run: _PolledRun, cluster: str, other_submits: dict[int, set[int]]) -> Lifecycle:
    job = run.job
    attempt = _attempt_from_row(job, run.changes[-1].time, cluster, run.steps.get("batch"))
    attempt.revision = len(run.changes) + len(run.steps)
    attempt.attempt = run.attempt_number
    if run.was_requeued:
        attempt.outcome = "requeued"
    attempt.steps = list(map(_step_of, sorted(run.steps.values(), key=_step_order)))
    attempt.events = _lifecycle_events(run)
    for change in run.changes:
        _add_details(attempt, change.job)
    _fill_pending_and_held(attempt, run)
    _fill_suspended_seconds(attempt, job)
    if run.hook_group:
        _add_hooks(attempt, run.hook_group, run.was_requeued)
        attempt.supersedes = run.hook_group.attempt_ids
    fill_sizes(attempt, run.changes)
    attempt.supersedes = sorted(attempt.supersedes + _former_ids(run, other_submits))
    _fill_durations(attempt)
    return attempt


def _former_ids(run: _PolledRun, other_submits: dict[int, set[int]]) -> list[str]:
    """Return the ids under which a later size, or a dump's row with an uncertain submit time, may have been written."""
    first = run.changes[0].job
    submits = set()
    for _, job in run.changes:
        submits.add(job.submit)
        submits.update(other_submits.get(job.submit, ()))
    submits.discard(first.submit)
    return [slurm_attempt_id(first.job_id, submit) for submit in submits]


def _attempt_from_hooks(group: HookGroup, later_groups: list[HookGroup], cluster: str) -> Lifecycle:
    """Return the attempt of a run that no poll has seen."""
    first = group.first
    attempt_number = min((first.restart_count or 0) + 1, LARGEST_UINT)
    attempt_id, *former_ids = group.attempt_ids
    attempt = Lifecycle(
        time=first.time,
        cluster=cluster,
        id=attempt_id,
        supersedes=sorted(former_ids),
        source="slurm",
        job_id=first.job_id,
        attempt=attempt_number,
    )
    was_requeued = any((later.restart_count or 0) >= attempt_number for later in later_groups)
    _add_hooks(attempt, group, was_requeued)
    _fill_durations(attempt)
    return attempt


def _add_details(attempt: Lifecycle, job: PolledJob) -> None:
    """Add the details of a row. Call this for each change of a run, in order."""
    attempt.first_array_tasks = attempt.first_array_tasks or job.array_tasks
    attempt.dependency = merge_dependencies(attempt.dependency, job.dependency)
    for name in _DETAIL_FIELDS:
        if (value := getattr(job, name)) is not None:
            setattr(attempt, name, value)


def _step_order(step: PolledJob) -> tuple[int, int, str]:
    return step.submit, len(step.step), step.step


def _step_of(job: PolledJob) -> Step:
    step = Step(
        step=job.step,
        name=job.name,
        state=job.state,
        start_time=_time_or_none(job.start),
        end_time=_time_or_none(job.end),
        exit_code=None if job.signal else job.exit_code,
        signal=job.signal,
        hosts=hostlist.ranges(job.nodes or ""),
        user_cpu_seconds=job.user_cpu_seconds,
        system_cpu_seconds=job.system_cpu_seconds,
        max_rss_kb=job.max_rss_kb,
        ave_rss_kb=job.ave_rss_kb,
        tasks=job.tasks,
        ave_cpu_seconds=job.ave_cpu_seconds,
        tres_usage=job.tres_usage,
    )
    if job.state == RESIZING:  # The step went on after the resize, but accounting never got its end or its usage.
        step.exit_code = None
        step.user_cpu_seconds = step.user_cpu_seconds or None
        step.system_cpu_seconds = step.system_cpu_seconds or None
    return step


def _lifecycle_events(run: _PolledRun) -> list[LifecycleEvent]:
    """Return the run's events. They include the submit and the start, even if it was first polled after its end."""
    job = run.job
    events = [] if job.submit_is_unknown else [LifecycleEvent(moment(job.submit), "SUBMITTED")]
    has_start_event = False
    for (state, reason), equal_changes in itertools.groupby(run.changes, _state_and_pending_reason):
        change = next(equal_changes)
        if phase(state) > PHASE_WAITING and job.start and not has_start_event:
            events.append(LifecycleEvent(moment(job.start), "RUNNING"))
            has_start_event = True
            if state == "RUNNING":
                continue
        if state not in ("COMPLETING", "CONFIGURING"):
            events.append(LifecycleEvent(_time_or_none(change.job.end) or change.time, state, detail=reason))
    return events


def _is_pending(change: JobChange) -> bool:
    return phase(change.job.state) == PHASE_WAITING


def _state_and_pending_reason(change: JobChange) -> tuple[str, str | None]:
    return change.job.state, change.job.reason if _is_pending(change) else None


def _fill_pending_and_held(attempt: Lifecycle, run: _PolledRun) -> None:
    """Set the pending reasons, the hold reasons and the time on hold."""
    pending = list(filter(_is_pending, run.changes))
    if not pending:
        return
    attempt.held_seconds = 0.0
    attempt.pending_reasons = list(dict.fromkeys(change.job.reason for change in pending if change.job.reason))
    attempt.hold_reasons = [reason for reason in attempt.pending_reasons if reason.startswith(_HOLD_REASON_PREFIXES)]
    end_times = [*(change.time for change in pending[1:]), attempt.start_time or attempt.end_time]
    for change, end_time in zip(pending, end_times, strict=False):
        if change.job.reason not in attempt.hold_reasons:
            continue
        # The eligible time is the exact end of a hold. The next poll only gives an upper limit.
        if end_time and attempt.eligible_time and change.time < attempt.eligible_time:
            end_time = min(end_time, attempt.eligible_time)
        held_seconds = seconds_between(change.time, end_time)
        attempt.held_seconds = None if held_seconds is None else round((attempt.held_seconds or 0) + held_seconds, 3)


def _fill_suspended_seconds(attempt: Lifecycle, job: PolledJob) -> None:
    """Set the suspended time of an ended job. It comes from accounting, or else from the polled suspensions."""
    if not (job.start and job.end):
        return
    if job.suspended_seconds or job.accounted:
        attempt.suspended_seconds = float(job.suspended_seconds or 0)
        return
    suspensions = (
        seconds_between(event.time, next_event.time) or 0
        for event, next_event in itertools.pairwise(attempt.events)
        if event.event == "SUSPENDED"
    )
    attempt.suspended_seconds = float(round(sum(suspensions), 3))


def _first_value(hooks: list[Hook], name: str) -> Any:
    """Return a field from the first hook that has it."""
    return next((value for hook in hooks if (value := getattr(hook, name)) is not None), None)


def _add_hooks(attempt: Lifecycle, group: HookGroup, was_requeued: bool) -> None:
    """Add a run's hooks to its attempt. They also supply a start or an end that no poll has seen yet."""
    hooks = group.hooks
    for name, name_in_hook in _HOOK_FIELDS.items():
        if getattr(attempt, name) is None:
            setattr(attempt, name, _first_value(hooks, name_in_hook))
    attempt.hooks = group.by_node()
    if not attempt.hosts:
        listed_nodes = hostlist.ranges(_first_value(hooks, "nodes") or "")
        attempt.hosts = listed_nodes or [daemon.node for daemon in attempt.hooks if not daemon.controller]
    status = group.exit_status()
    was_never_polled = attempt.state is None
    polling_missed_end = attempt.state == LOST and group.end is not None
    was_open_at_last_poll = attempt.outcome in ("pending", "running") and not was_requeued
    if was_never_polled or polling_missed_end or was_open_at_last_poll:
        attempt.start_time = attempt.start_time or group.start
        attempt.end_time = group.end
        highest_restart_count = max(hook.restart_count or 0 for hook in hooks)
        if was_requeued or (group.restart_count is not None and highest_restart_count > group.restart_count):
            attempt.outcome = "requeued"
        elif group.end is None:
            attempt.outcome = "running"
        else:
            attempt.exit_code, attempt.signal = status
            attempt.outcome = "failed" if group.has_failed else "unknown"
    elif attempt.state == "FAILED" and status.exit_code == (attempt.exit_code or 0) + _EXIT_CODE_TOP_BIT:
        attempt.exit_code = status.exit_code
    # Only the first hook of each kind becomes an event. A job can have thousands, and `attempt.hooks` has their times.
    first_by_kind = {hook.hook: hook for hook in reversed(hooks)}
    events = [LifecycleEvent(hook.time, (kind or "").upper(), detail=hook.node) for kind, hook in first_by_kind.items()]
    attempt.events = sorted(attempt.events + events, key=lambda event: event.time)
    attempt.time = max(attempt.time, hooks[-1].time)
    attempt.revision += len(hooks)


def _fill_durations(attempt: Lifecycle) -> None:
    attempt.queue_seconds = seconds_between(attempt.submit_time, attempt.start_time)
    elapsed_seconds = seconds_between(attempt.start_time, attempt.end_time)
    if elapsed_seconds is not None:
        attempt.run_seconds = max(elapsed_seconds - (attempt.suspended_seconds or 0), 0)

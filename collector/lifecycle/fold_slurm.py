"""Computing the attempts of one Slurm job id from its polled changes and its hook records. No I/O."""

import itertools
from collections.abc import Collection, Sequence

from collector.lifecycle.hook_groups import group_hooks
from collector.lifecycle.resize import JobChange, fill_sizes
from collector.lifecycle.slurm_hooks import add_hooks, attempt_from_hooks, match_hooks_to_runs
from collector.lifecycle.slurm_ids import slurm_attempt_id
from collector.lifecycle.slurm_rows import (
    add_details,
    attempt_from_only_row,
    attempt_from_row,
    fill_durations,
    fill_suspended_seconds,
    step_of,
    time_or_none,
)
from collector.lifecycle.slurm_runs import PolledRun, group_into_runs
from collector.lifecycle.timeline import seconds_between
from slurm.dumps.reconcile import reconcile
from slurm.states import PHASE_WAITING, phase
from spool.records.event import Event, PolledJob
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle, LifecycleEvent
from spool.records.times import moment

_HOLD_REASON_PREFIXES = ("JobHeld", "job requeued in held state", "launch failed requeued held", "JobHoldMaxRequeue")


def fold_slurm_job(events: Sequence[Event], hooks: Collection[Hook], cluster: str) -> list[Lifecycle]:
    """Return the attempts of one job id, from its event and hook records in any order."""
    if not hooks and len(events) == 1 and (attempt := attempt_from_only_row(events[0], cluster)):
        return [attempt]
    events, other_submits = reconcile(events)
    runs = group_into_runs(events)
    groups = group_hooks(hooks) if hooks else []
    unmatched_indexes = match_hooks_to_runs(runs, groups) if groups else []
    attempts = [_attempt_from_run(run, cluster, other_submits) for run in runs]
    for index in unmatched_indexes:
        attempts.append(attempt_from_hooks(groups[index], groups[index + 1 :], cluster))
    for attempt in attempts:
        if attempt.supersedes:
            current_ids = {other.id for other in attempts}
            attempt.supersedes = [old_id for old_id in attempt.supersedes if old_id not in current_ids]
    return attempts


def _attempt_from_run(run: PolledRun, cluster: str, other_submits: dict[int, set[int]]) -> Lifecycle:
    job = run.job
    attempt = attempt_from_row(job, run.changes[-1].time, cluster, run.steps.get("batch"))
    attempt.revision = len(run.changes) + len(run.steps)
    attempt.attempt = run.attempt_number
    if run.was_requeued:
        attempt.outcome = "requeued"
    attempt.steps = list(map(step_of, sorted(run.steps.values(), key=_step_order)))
    attempt.events = _lifecycle_events(run)
    for change in run.changes:
        add_details(attempt, change.job)
    _fill_pending_and_held(attempt, run)
    fill_suspended_seconds(attempt, job)
    if run.hook_group:
        add_hooks(attempt, run.hook_group, run.was_requeued)
        attempt.supersedes = run.hook_group.attempt_ids
    fill_sizes(attempt, run.changes)
    attempt.supersedes = sorted(attempt.supersedes + _former_ids(run, other_submits))
    fill_durations(attempt)
    return attempt


def _former_ids(run: PolledRun, other_submits: dict[int, set[int]]) -> list[str]:
    """Return the ids under which a later size, or a dump's row with an uncertain submit time, may have been written."""
    first = run.changes[0].job
    submits = set()
    for _, job in run.changes:
        submits.add(job.submit)
        submits.update(other_submits.get(job.submit, ()))
    submits.discard(first.submit)
    return [slurm_attempt_id(first.job_id, submit) for submit in submits]


def _step_order(step: PolledJob) -> tuple[int, int, str]:
    return step.submit, len(step.step), step.step


def _lifecycle_events(run: PolledRun) -> list[LifecycleEvent]:
    """Return the run's events. They include the submit and the start, even if it was first polled after its end."""
    job = run.job
    events = [] if job.submit_is_unknown else [LifecycleEvent(moment(job.submit), "SUBMITTED")]
    has_start_event = False
    for (state, reason), equal_changes in itertools.groupby(run.changes, _state_and_pending_reason):
        change = next(equal_changes)
        if phase(state) > PHASE_WAITING and job.start and not has_start_event:
            events.append(LifecycleEvent(moment(job.start), "RUNNING"))
            has_start_event = True
        if state == "RUNNING" and events and events[-1].event == "RUNNING":
            continue
        if state not in ("COMPLETING", "CONFIGURING"):
            events.append(LifecycleEvent(time_or_none(change.job.end) or change.time, state, detail=reason))
    return events


def _is_pending(change: JobChange) -> bool:
    return phase(change.job.state) == PHASE_WAITING


def _state_and_pending_reason(change: JobChange) -> tuple[str, str | None]:
    return change.job.state, change.job.reason if _is_pending(change) else None


def _fill_pending_and_held(attempt: Lifecycle, run: PolledRun) -> None:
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

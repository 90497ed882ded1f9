"""Matching groups of hook records to the runs of a Slurm job, and adding them to its attempts. No I/O."""

from typing import Any

from collector.lifecycle.hook_groups import HookGroup
from collector.lifecycle.slurm_rows import fill_durations
from collector.lifecycle.slurm_runs import PolledRun
from slurm import hostlist
from slurm.states import LOST
from spool.records.base import LARGEST_UINT
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle, LifecycleEvent

#: How far a hook's time may lie outside its run.
_SKEW_SECONDS = 300
#: The same after the run's end, for epilogs that have no prolog.
_MAX_EPILOG_DELAY_SECONDS = 3600
#: sacct drops this bit of an exit code, but an epilog has it.
_EXIT_CODE_TOP_BIT = 128
_ARRAY_AND_HET_FIELDS = ("array_job_id", "array_task_id", "het_job_id", "het_job_offset")
#: The fields that a lifecycle takes from a hook if they were not polled, each with its name in the hook record.
_HOOK_FIELDS = {name: name for name in ("name", "user", "account", *_ARRAY_AND_HET_FIELDS)} | {"site": "partition"}


def match_hooks_to_runs(runs: list[PolledRun], groups: list[HookGroup]) -> list[int]:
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


def _distance_seconds(run: PolledRun, group: HookGroup) -> float | None:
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


def attempt_from_hooks(group: HookGroup, later_groups: list[HookGroup], cluster: str) -> Lifecycle:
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
    add_hooks(attempt, group, was_requeued)
    fill_durations(attempt)
    return attempt


def _first_value(hooks: list[Hook], name: str) -> Any:
    """Return a field from the first hook that has it."""
    return next((value for hook in hooks if (value := getattr(hook, name)) is not None), None)


def add_hooks(attempt: Lifecycle, group: HookGroup, was_requeued: bool) -> None:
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

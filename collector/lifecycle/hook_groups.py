"""Grouping the hook records of one Slurm job id by the run that they belong to. No I/O.

Prologs and epilogs do not always come in pairs: a node may run only its epilog. Also, an epilog after a requeue may
already show the restart count of the next run. So prologs are grouped by restart count first, and then each epilog is
matched to a group.
"""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from collector.lifecycle.timeline import ExitStatus
from slurm.corrections import corrected_hook
from slurm.values import is_signal
from spool.records.hook import Hook
from spool.records.identity import digest
from spool.records.lifecycle import NodeHooks
from spool.records.times import DAY

#: How far the clocks of two machines may differ.
_SKEW_SECONDS = 5
_PROLOGS = ("prolog", "prolog_slurmctld")


class _Daemon(NamedTuple):
    """The daemon that ran a hook: slurmctld, or the slurmd of a node. One host can have both."""

    is_controller: bool
    node: str


def _ran_on_controller(hook: Hook) -> bool:
    return (hook.hook or "").endswith("_slurmctld")


def _daemon_of(hook: Hook) -> _Daemon:
    return _Daemon(_ran_on_controller(hook), hook.node)


@dataclass
class HookGroup:
    """The prologs and epilogs of one run of a job."""

    prologs: dict[_Daemon, Hook] = field(default_factory=dict)
    epilogs: dict[_Daemon, Hook] = field(default_factory=dict)
    _final_epilog: Hook | None = None

    def add_epilog(self, hook: Hook) -> None:
        self.epilogs[_daemon_of(hook)] = hook
        self._final_epilog = max(
            self._final_epilog or hook, hook, key=lambda epilog: (_ran_on_controller(epilog), epilog.time)
        )

    @property
    def hooks(self) -> list[Hook]:
        """All hooks, in order of time."""
        hooks = [*self.prologs.values(), *self.epilogs.values()]
        return sorted(hooks, key=lambda hook: (hook.time, _ran_on_controller(hook), hook.node))

    @property
    def first(self) -> Hook:
        """The first prolog, or the first epilog if there is no prolog."""
        return next(iter((self.prologs or self.epilogs).values()))

    @property
    def start(self) -> datetime | None:
        return self.first.time if self.prologs else None

    @property
    def end(self) -> datetime | None:
        """The time of the controller's epilog, or else of the last node's. A job that shrinks leaves nodes early."""
        return self._final_epilog.time if self._final_epilog else None

    @property
    def restart_count(self) -> int | None:
        return self.first.restart_count if self.prologs else None

    @property
    def attempt_ids(self) -> list[str]:
        """The attempt's id, followed by the ids that it may have had when only some of these hooks were known."""
        # A job on many nodes has thousands of hooks, so those of the same second share an id.
        # The text of each tuple is hashed, so it must remain a plain tuple.
        keys = {(hook.hook not in _PROLOGS, int(hook.time.timestamp()), hook.restart_count or 0) for hook in self.hooks}
        return [digest(f"hooks {self.first.job_id} {key}".encode()).hex() for key in sorted(keys)]

    @property
    def has_failed(self) -> bool:
        """Whether an epilog shows a failure. Its status may be one of Slurm's own codes, as for out of memory."""
        return any(hook.exit_code or hook.signal for hook in self.epilogs.values())

    def exit_status(self) -> ExitStatus:
        """Return the exit code or the signal. An exit code of 0 is ignored, because a cancelled job shows 0 too."""
        failed = [hook for hook in self.epilogs.values() if hook.exit_code or hook.signal]
        if not failed:
            return ExitStatus()
        hook = max(failed, key=_ran_on_controller)
        if not hook.signal:
            return ExitStatus(exit_code=hook.exit_code)
        return ExitStatus(signal=hook.signal) if is_signal(hook.signal) else ExitStatus()

    def by_node(self) -> list[NodeHooks]:
        """Return the `hooks` field of the lifecycle record."""
        nodes = []
        for daemon in sorted(self.prologs.keys() | self.epilogs.keys()):
            prolog, epilog = self.prologs.get(daemon), self.epilogs.get(daemon)
            node = NodeHooks(
                node=daemon.node,
                controller=daemon.is_controller,
                prolog_time=prolog.time if prolog else None,
                epilog_time=epilog.time if epilog else None,
                gpus=next((hook.gpus for hook in (prolog, epilog) if hook and hook.gpus), None),
            )
            nodes.append(node)
        return nodes

    def matches_user(self, uid: int | None) -> bool:
        """Return whether the hooks may belong to this user. An unknown user matches every user."""
        return uid is None or self.first.uid is None or uid == self.first.uid


def _seconds_after(later: Hook, earlier: Hook) -> float:
    return (later.time - earlier.time).total_seconds()


def group_hooks(hooks: Iterable[Hook]) -> list[HookGroup]:
    """Return a group for each run, in order of time."""
    ordered = sorted(map(corrected_hook, hooks), key=lambda hook: (hook.time, hook.hook or "", hook.node))
    prologs = [hook for hook in ordered if hook.hook in _PROLOGS]
    epilogs = [hook for hook in ordered if hook.hook not in _PROLOGS]
    groups: list[HookGroup] = []
    for prolog in prologs:
        group = _group_of_prolog(prolog, groups, epilogs)
        if group is None:
            group = HookGroup()
            groups.append(group)
        group.prologs[_daemon_of(prolog)] = prolog
    for epilog in epilogs:
        group = _group_of_epilog(epilog, groups)
        if group is None:
            group = HookGroup()
            groups.append(group)
        group.add_epilog(epilog)
    return sorted(groups, key=lambda group: group.first.time)


def _group_of_prolog(prolog: Hook, groups: list[HookGroup], epilogs: list[Hook]) -> HookGroup | None:
    """Return the group that a prolog belongs to, or None if it starts a new run."""
    for group in reversed(groups):
        is_same_run = group.restart_count == prolog.restart_count and group.first.sluid == prolog.sluid
        if is_same_run and group.matches_user(prolog.uid):
            if _daemon_of(prolog) in group.prologs or _is_job_id_reused(prolog, group, epilogs):
                return None
            return group
    return None


def _is_job_id_reused(prolog: Hook, group: HookGroup, epilogs: list[Hook]) -> bool:
    """Return whether a prolog belongs to a later job that has the same id as the group's job.

    A node may run its prolog days after the job's start, but not after the job's end.
    """
    if _seconds_after(prolog, group.first) <= DAY:
        return False
    next_index = bisect.bisect_right(epilogs, group.first.time, key=lambda epilog: epilog.time)
    has_ended = next_index < len(epilogs) and epilogs[next_index].time < prolog.time
    return has_ended or _ran_on_controller(prolog)


def _group_of_epilog(epilog: Hook, groups: list[HookGroup]) -> HookGroup | None:
    """Return the group that an epilog belongs to, or None if it fits none."""
    daemon = _daemon_of(epilog)

    def started_before_epilog(group: HookGroup) -> bool:
        if daemon in group.prologs:  # Both times come from the same clock.
            return group.prologs[daemon].time <= epilog.time
        return _seconds_after(epilog, group.first) >= -_SKEW_SECONDS

    started = sorted(filter(started_before_epilog, groups), key=lambda group: group.first.time)
    if not started:
        return None
    latest = started[-1]
    # If the latest run has only just started, that may be an effect of clock skew. Then try the previous run first.
    may_be_skew = _seconds_after(epilog, latest.first) < _SKEW_SECONDS and daemon not in latest.prologs
    candidates = started[-2:] if may_be_skew else [latest]
    for group in candidates:
        if daemon in group.epilogs or not group.matches_user(epilog.uid):
            continue
        ended_long_ago = group.end is not None and (epilog.time - group.end).total_seconds() > DAY
        requeues = (epilog.restart_count or 0) - (group.first.restart_count or 0)
        if not ended_long_ago and 0 <= requeues <= 1:
            return group
    return None

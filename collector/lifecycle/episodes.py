"""One job id's hook records, grouped by the run that they belong to. Pure.

Hooks do not pair up: a node may run only its epilog. And an epilog after a requeue may already show the next
run's restart count. So prologs are grouped by that count, and each epilog looks for its prolog.
"""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from spool.records.hook import Hook
from spool.records.identity import digest
from spool.records.lifecycle import NodeHooks
from spool.records.times import DAY

#: How far two machines' clocks may differ.
_SKEW_SECONDS = 5
_PROLOGS = ("prolog", "prolog_slurmctld")


def _role(hook: Hook) -> tuple[bool, str]:
    return (hook.hook or "").endswith("_slurmctld"), hook.node


@dataclass
class Episode:
    prologs: dict[tuple[bool, str], Hook] = field(default_factory=dict)
    epilogs: dict[tuple[bool, str], Hook] = field(default_factory=dict)
    _last_epilog: Hook | None = None

    def add_epilog(self, hook: Hook) -> None:
        self.epilogs[_role(hook)] = hook
        self._last_epilog = max(self._last_epilog or hook, hook, key=lambda epilog: (_role(epilog)[0], epilog.time))

    @property
    def hooks(self) -> list[Hook]:
        return sorted([*self.prologs.values(), *self.epilogs.values()], key=lambda hook: (hook.time, _role(hook)))

    @property
    def first(self) -> Hook:
        return next(iter((self.prologs or self.epilogs).values()))

    @property
    def start(self) -> datetime | None:
        return self.first.time if self.prologs else None

    @property
    def end(self) -> datetime | None:
        """The controller's epilog, or else the last node's: a job that shrinks leaves some nodes early."""
        return self._last_epilog.time if self._last_epilog else None

    @property
    def restarts(self) -> int | None:
        return self.first.restart_count if self.prologs else None

    @property
    def ids(self) -> list[str]:
        """Every id that an attempt known from some of these hooks can have had. The first is the one to use."""
        # A wide job has thousands of hooks, which share ids by their second.
        keys = {(h.hook not in _PROLOGS, int(h.time.timestamp()), h.restart_count or 0) for h in self.hooks}
        return [digest(f"hooks {self.first.job_id} {key}".encode()).hex() for key in sorted(keys)]

    def status(self) -> tuple[int | None, int | None]:
        """The exit code and the signal. Epilogs show 0 for a job that was cancelled too, so that says nothing."""
        told = [hook for hook in self.epilogs.values() if hook.exit_code or hook.signal]
        hook = max(told, key=lambda hook: _role(hook)[0], default=None)
        return (None, None) if hook is None else (None, hook.signal) if hook.signal else (hook.exit_code, None)

    def by_node(self) -> list[NodeHooks]:
        found = []
        for role in sorted(self.prologs.keys() | self.epilogs.keys()):
            prolog, epilog = self.prologs.get(role), self.epilogs.get(role)
            gpus = next((hook.gpus for hook in (prolog, epilog) if hook and hook.gpus), None)
            found.append(
                NodeHooks(role[1], role[0], prolog.time if prolog else None, epilog.time if epilog else None, gpus)
            )
        return found

    def fits(self, hook: Hook) -> bool:
        return None in (hook.uid, self.first.uid) or hook.uid == self.first.uid


def _seconds(later: Hook, earlier: Hook) -> float:
    return (later.time - earlier.time).total_seconds()


def episodes_of(hooks: Iterable[Hook]) -> list[Episode]:
    ordered = sorted(hooks, key=lambda hook: (hook.time, hook.hook or "", hook.node))
    epilogs = [hook for hook in ordered if hook.hook not in _PROLOGS]
    episodes: list[Episode] = []
    for hook in (hook for hook in ordered if hook.hook in _PROLOGS):
        same = [
            e for e in episodes if e.restarts == hook.restart_count and e.first.sluid == hook.sluid and e.fits(hook)
        ]
        if not same or _role(hook) in same[-1].prologs or _is_later_job(hook, same[-1], epilogs):
            episodes.append(Episode())
            same = episodes
        same[-1].prologs[_role(hook)] = hook
    for hook in epilogs:
        episode = _episode_of_epilog(hook, episodes)
        if episode is None:
            episodes.append(episode := Episode())
        episode.add_epilog(hook)
    return sorted(episodes, key=lambda episode: episode.first.time)


def _is_later_job(prolog: Hook, episode: Episode, epilogs: list[Hook]) -> bool:
    """Whether the id has been used again. A node may run its prolog days into a job, but not after the job's end."""
    if _seconds(prolog, episode.first) <= DAY:
        return False
    following = bisect.bisect_right(epilogs, episode.first.time, key=lambda epilog: epilog.time)
    ended = following < len(epilogs) and epilogs[following].time < prolog.time
    return ended or _role(prolog)[0]


def _episode_of_epilog(hook: Hook, episodes: list[Episode]) -> Episode | None:
    role = _role(hook)

    def began_before(episode: Episode) -> bool:
        if role in episode.prologs:  # by the same machine's clock
            return episode.prologs[role].time <= hook.time
        return _seconds(hook, episode.first) >= -_SKEW_SECONDS

    begun = sorted(filter(began_before, episodes), key=lambda episode: episode.first.time)
    # Within the clocks' difference, the next run may seem to have begun already.
    for episode in begun[-2:] if begun and _seconds(hook, begun[-1].first) < _SKEW_SECONDS else begun[-1:]:
        stale = episode.end is not None and (hook.time - episode.end).total_seconds() > DAY
        requeues = (hook.restart_count or 0) - (episode.first.restart_count or 0)
        elsewhere = episode is not begun[-1] and role in begun[-1].prologs
        if role not in episode.epilogs and episode.fits(hook) and not stale and not elsewhere and 0 <= requeues <= 1:
            return episode
    return None

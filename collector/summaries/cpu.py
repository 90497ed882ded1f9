"""The CPU time that a job used on a node between two samples. This module does no I/O.

A process's `cpu_time` includes the children that it has reaped. So when a child ends, its time appears again in its
parent, and must not be counted twice. If the parent is not in the job, the child's time disappears from the samples.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from spool.records.sonar import SampleProcess

Processes = Sequence[SampleProcess]
#: By parent's process ID: the CPU seconds of each ended child that have not yet appeared in the parent's time.
UnreapedCpuTime = dict[int, list[int]]

_MAX_ANCESTORS = 256


def _is_rollup(process: SampleProcess) -> bool:
    return bool(process.rolledup or not process.pid)


def _is_same(old: SampleProcess, new: SampleProcess) -> bool:
    """Return whether both are one process.

    An exec changes the command, and the parent's exit changes the parent. If both changed, the ID was reused.
    """
    return new.cpu_time >= old.cpu_time and (new.cmd == old.cmd or new.ppid == old.ppid)


def _families(processes: Processes, stayed: Collection[int]) -> dict[tuple[int, str | None], Processes]:
    """Group the processes that started or ended.

    The key is their nearest ancestor that is in both samples, or else the parent and command of their top ancestor.
    """
    by_pid = {p.pid: p for p in processes if not _is_rollup(p)}
    found = defaultdict(list)
    for process in (p for p in processes if _is_rollup(p) or p.pid not in stayed):
        root = process
        for _ in range(_MAX_ANCESTORS):
            if root.ppid in stayed or root.ppid not in by_pid:
                break
            root = by_pid[root.ppid]
        found[root.ppid, None if root.ppid in stayed else root.cmd].append(process)
    return dict(found)


def used_between(
    before: Processes, after: Processes, unreaped: UnreapedCpuTime, step_seconds: float
) -> tuple[int, UnreapedCpuTime]:
    """Return the CPU seconds used between two samples, and the time of ended children that is still unreaped.

    Time can stay unreaped because a scan may miss a child before its time has been added to the parent.
    """
    olds = {p.pid: p for p in before if not _is_rollup(p)}
    stayed = {p.pid: p for p in after if not _is_rollup(p) and p.pid in olds and _is_same(olds[p.pid], p)}
    gained = {
        pid: _subtract_children(p.cpu_time - olds[pid].cpu_time, unreaped.get(pid, []))[0] for pid, p in stayed.items()
    }
    ended, started = _families(before, stayed), _families(after, stayed)
    total, still_unreaped = 0, UnreapedCpuTime()
    for key in ended.keys() | started.keys():
        (parent, _), old, new = key, ended.get(key, ()), started.get(key, ())
        if any(map(_is_rollup, (*old, *new))):  # a rollup's members change, so only the sums can be compared
            if parent in stayed and gained[parent] + _seconds(new) - _seconds(old) >= -len(old):
                gained[parent] += _seconds(new) - _seconds(old)
            else:
                total += _rollup_gain(parent, old, new, step_seconds)
            continue
        total += _seconds(new)
        if parent in stayed:
            gained[parent], unmatched = _subtract_children(gained[parent], [p.cpu_time for p in old])
            # In the next sample, a child's time is recognisable only if the parent could not have used so much itself.
            if large := [
                seconds for seconds in unmatched if seconds > 2 * step_seconds * (stayed[parent].num_threads + 1)
            ]:
                still_unreaped[parent] = large
    return total + sum(max(seconds, 0) for seconds in gained.values()), still_unreaped


def _subtract_children(gained: int, child_seconds: list[int]) -> tuple[int, list[int]]:
    """Subtract ended children's seconds from a parent's gain. Return the rest, and the seconds that did not fit.

    Each value is rounded, so a difference of one second for each child is allowed.
    """
    unmatched = []
    for seconds in sorted(child_seconds, reverse=True):
        if seconds <= gained + len(child_seconds):
            gained -= seconds
        else:
            unmatched.append(seconds)
    return gained, unmatched


def _seconds(processes: Processes) -> int:
    return sum(p.cpu_time for p in processes)


def could_be_new(processes: Processes, step_seconds: float) -> bool:
    """Return whether the processes could have used all of their CPU time since the last sample."""
    return _seconds(processes) <= sum(p.rolledup + p.num_threads + 1 for p in processes) * (step_seconds + 1)


def _rollup_gain(parent: int, old: Processes, new: Processes, step_seconds: float) -> int:
    """Return the CPU seconds that a rollup gained when its parent is not in the job.

    The time of the members that ended is unknown then, so each member is assumed to have had an equal share.
    """
    before, after = _seconds(old), _seconds(new)
    old_count, new_count = (sum(p.rolledup + 1 for p in some if p.ppid == parent) for some in (old, new))
    kept = min(old_count, new_count)
    if after * old_count < before * kept:  # some members were replaced; assume as few as possible
        kept = 0 if could_be_new(new, step_seconds) else after * old_count // before
    return after - before * kept // (old_count or 1)

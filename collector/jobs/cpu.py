"""The CPU time that a job used on a node between two samples. Pure.

A process's `cpu_time` includes the children that it has reaped. So when a child ends, its time turns up again in
its parent, and must not be counted again. If the parent is not in the job, the child's time just vanishes.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from spool.records.sonar import SampleProcess

Processes = Sequence[SampleProcess]
#: By process id, the seconds of children that have ended and that it has not been seen to take over.
UnreapedCpuTime = dict[int, list[int]]

_MOST_ANCESTORS = 256


def _is_rollup(process: SampleProcess) -> bool:
    return bool(process.rolledup or not process.pid)


def _is_same(old: SampleProcess, new: SampleProcess) -> bool:
    """An exec changes the command, and a parent's end the parent. Both at once is a reused id."""
    return new.cpu_time >= old.cpu_time and (new.cmd == old.cmd or new.ppid == old.ppid)


def _families(processes: Processes, stayed: Collection[int]) -> dict[tuple[int, str | None], Processes]:
    """Those that came or went, by their nearest ancestor that stayed, or else by their root's parent and command."""
    by_pid = {p.pid: p for p in processes if not _is_rollup(p)}
    found = defaultdict(list)
    for process in (p for p in processes if _is_rollup(p) or p.pid not in stayed):
        root = process
        for _ in range(_MOST_ANCESTORS):
            if root.ppid in stayed or root.ppid not in by_pid:
                break
            root = by_pid[root.ppid]
        found[root.ppid, None if root.ppid in stayed else root.cmd].append(process)
    return dict(found)


def used_between(
    before: Processes, after: Processes, owed: UnreapedCpuTime, step_seconds: float
) -> tuple[int, UnreapedCpuTime]:
    """The seconds, and what is still owed: a scan can miss a child and yet not see its time in the parent."""
    olds = {p.pid: p for p in before if not _is_rollup(p)}
    stayed = {p.pid: p for p in after if not _is_rollup(p) and p.pid in olds and _is_same(olds[p.pid], p)}
    gained = {pid: _settle(p.cpu_time - olds[pid].cpu_time, owed.get(pid, []))[0] for pid, p in stayed.items()}
    went, came = _families(before, stayed), _families(after, stayed)
    total, left = 0, UnreapedCpuTime()
    for key in went.keys() | came.keys():
        (parent, _), old, new = key, went.get(key, ()), came.get(key, ())
        if any(map(_is_rollup, (*old, *new))):  # processes join and leave those, so only the sums can be compared
            if parent in stayed and gained[parent] + _seconds(new) - _seconds(old) >= -len(old):
                gained[parent] += _seconds(new) - _seconds(old)
            else:
                total += _rollup_gain(parent, old, new, step_seconds)
            continue
        total += _seconds(new)
        if parent in stayed:
            gained[parent], unpaid = _settle(gained[parent], [p.cpu_time for p in old])
            # Only what the parent could not use by itself can be told from its own time in the next sample.
            if large := [debt for debt in unpaid if debt > 2 * step_seconds * (stayed[parent].num_threads + 1)]:
                left[parent] = large
    return total + sum(max(seconds, 0) for seconds in gained.values()), left


def _settle(gained: int, debts: list[int]) -> tuple[int, list[int]]:
    """What remains of a parent's gain, and the debts that it is too small to include. Each figure is rounded."""
    unpaid = []
    for debt in sorted(debts, reverse=True):
        if debt <= gained + len(debts):
            gained -= debt
        else:
            unpaid.append(debt)
    return gained, unpaid


def _seconds(processes: Processes) -> int:
    return sum(p.cpu_time for p in processes)


def could_be_new(processes: Processes, step_seconds: float) -> bool:
    """Whether they could have used all their time since the last sample."""
    return _seconds(processes) <= sum(p.rolledup + p.num_threads + 1 for p in processes) * (step_seconds + 1)


def _rollup_gain(parent: int, old: Processes, new: Processes, step_seconds: float) -> int:
    """With no parent to tell what the members that left had used, each is taken to have had an equal share."""
    before, after = _seconds(old), _seconds(new)
    were, are = (sum(p.rolledup + 1 for p in some if p.ppid == parent) for some in (old, new))
    kept = min(were, are)
    if after * were < before * kept:  # some were replaced, and as few as can be
        kept = 0 if could_be_new(new, step_seconds) else after * were // before
    return after - before * kept // (were or 1)

"""Each node's intervals of state and capacity. They come from the cached digests, so a long range is cheap."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from collector.archive.clusters import newest_hours
from collector.archive.digests import DigestReader
from collector.archive.gaps import GAP_INTERVALS
from collector.archive.reader import Archive
from collector.nodes.changes import MAX_STEP_SECONDS, CurrentStatuses, PollRun, RunJoiner
from collector.nodes.hour_changes import NODE_CHANGES
from collector.nodes.status import OUTAGE_STATES, NodeState, NodeStatus
from spool.query import Query
from spool.records.times import DAY, HOUR

#: Polls that are rare but regular, like Sonar's, have no gap between them if they are at most this far apart.
_MAX_REGULAR_STEP_SECONDS = 6 * HOUR
#: How far after a range to look for the next poll, whose reasons can tell what happened in the range.
_LOOK_AHEAD_SECONDS = 31 * DAY
UNKNOWN_STATUS = NodeStatus(NodeState.UNKNOWN)


class NodeInterval(NamedTuple):
    """A time in which a node's state, reason and capacity were the same."""

    start: float
    end: float
    status: NodeStatus


class _Change(NamedTuple):
    time: float
    #: None if Slurm no longer has the node.
    status: NodeStatus | None


class _PollGap(NamedTuple):
    """From the last poll before a gap to the first one after it."""

    start: float
    end: float


@dataclass(frozen=True)
class StateHistory:
    """The states of one cluster's nodes in and around a range of time."""

    cluster: str
    #: The first and the last poll that were read. They can be outside the range.
    first_poll: float
    last_poll: float
    _changes: dict[str, list[_Change]]
    _gaps: list[_PollGap]
    #: The present, or a poll whose clock was ahead of it.
    _end: float

    @property
    def nodes(self) -> list[str]:
        return sorted(self._changes)

    def nodes_by_history(self) -> list[list[str]]:
        """Return the nodes in groups that have the same intervals. Most nodes of a large cluster are in a few."""
        groups: dict[tuple[_Change, ...], list[str]] = defaultdict(list)
        for node, changes in self._changes.items():
            groups[tuple(changes)].append(node)
        return list(groups.values())

    def last_status(self, node: str) -> NodeStatus | None:
        """Return what the last poll showed, or None if Slurm no longer had the node."""
        return self._changes[node][-1].status

    def intervals(self, node: str, start: float = -math.inf, end: float = math.inf) -> Iterator[NodeInterval]:
        """Yield a node's intervals in order, cut to a range. There is none for a time in which Slurm lacked the node.

        With a `start` after 0, the time from it to the first poll is an unknown interval.
        """
        changes = self._changes[node]
        if 0 < start < changes[0].time <= self.first_poll:
            changes = [_Change(start, UNKNOWN_STATUS), *changes]
        ends = [*(change.time for change in changes[1:]), math.inf]
        for (first, status), last in zip(changes, ends, strict=True):
            for interval in self._with_gaps(first, last, status) if status else ():
                cut = NodeInterval(max(interval.start, start), min(interval.end, end, self._end), interval.status)
                if cut.start < cut.end:
                    yield cut

    def unpolled(self, start: float, end: float) -> list[tuple[float, float]]:
        """Return the parts of a range, from the first poll on, in which Slurm was not polled."""
        cut = ((max(gap.start, start), min(gap.end, end, self._end)) for gap in self._gaps)
        return [(first, last) for first, last in cut if first < last]

    def _with_gaps(self, start: float, end: float, status: NodeStatus) -> Iterator[NodeInterval]:
        """Split the time from one change to the next into what the polls showed and what is unknown."""
        first = bisect.bisect_right(self._gaps, start, key=attrgetter("end"))
        stop = bisect.bisect_left(self._gaps, end, key=attrgetter("start"))
        for gap in self._gaps[first:stop] if status != UNKNOWN_STATUS else ():
            # A resume clears the reason and its time. So if a poll after the gap still has them, there was none.
            if status.reason_time is None or gap.end >= end:
                yield NodeInterval(start, gap.start, status)
                yield NodeInterval(max(gap.start, start), min(gap.end, end), UNKNOWN_STATUS)
                start = gap.end
        yield NodeInterval(start, end, status)


def clusters_of(archive: Archive, query: Query) -> list[str]:
    """Return the full names of the query's clusters that have records."""
    return sorted(set(map(archive.config.full_cluster_name, filter(query.wants_cluster, newest_hours(archive)))))


def state_history(archive: Archive, cluster: str, query: Query) -> StateHistory:
    """Return the history of the query's nodes that covers its range. `cluster` is a full name."""
    runs = _read_runs(archive, cluster, query)
    changes: dict[str, list[_Change]] = defaultdict(list)
    gaps = []
    statuses = CurrentStatuses()
    last_poll = -math.inf
    for index, run in enumerate(runs):
        follows_gap = index > 0 and run.first - last_poll > MAX_STEP_SECONDS and not _is_regular_step(runs, index)
        if follows_gap:
            gaps.append(_PollGap(last_poll, run.first))
        for update in statuses.apply(run):
            for node in filter(query.wants_node, update.names.split(",")):
                previous_poll = min(last_poll, run.first)
                _add_change(changes[node], _Change(run.first, statuses.by_node.get(node)), previous_poll, follows_gap)
        last_poll = max(last_poll, run.last)
    if runs and archive.now - last_poll > _seconds_until_gap(runs):
        gaps.append(_PollGap(last_poll, math.inf))
    first_poll = runs[0].first if runs else math.inf
    return StateHistory(cluster, first_poll, last_poll, dict(changes), gaps, max(archive.now, last_poll))


def _read_runs(archive: Archive, cluster: str, query: Query) -> list[PollRun]:
    # Only the first poll of a day is sure to have written a `nodes` record.
    start = max(query.start - 2 * _MAX_REGULAR_STEP_SECONDS, 0) // DAY * DAY
    end = max(min(query.end + _LOOK_AHEAD_SECONDS, archive.now + HOUR), start + 1)
    names = archive.config.all_cluster_names(cluster)
    runs: list[PollRun] = []
    with DigestReader(archive, Query(NODE_CHANGES.record_kinds, names, start=start, end=end)) as reader:
        for name in sorted(names):
            joiner = RunJoiner()
            for _, digest in reader.read(NODE_CHANGES, name):
                joiner.add(digest.runs)
                if joiner.runs and _is_past(joiner.runs, query.end):
                    break
            runs += joiner.runs
    return sorted(runs, key=attrgetter("first"))


def _is_past(runs: list[PollRun], time: float) -> bool:
    """Return whether there are enough polls after a time to tell whether rare polls are regular."""
    last = runs[-1]
    return (last.last > time and last.first < last.last) or (len(runs) > 2 and runs[-3].last > time)


def _add_change(changes: list[_Change], change: _Change, previous_poll: float, follows_gap: bool) -> None:
    """Add what a poll showed. If the reason has a time, the change is moved back to that."""
    time, status = change
    before = changes[-1].status if changes else None
    if status and status.reason_time is not None:
        if status.reason_time >= previous_poll:
            time = min(status.reason_time, time)
        elif follows_gap and before and before.state in OUTAGE_STATES:
            time = previous_poll
    changes.append(_Change(time, status))


def _step_before(runs: list[PollRun], index: int) -> float:
    return runs[index].first - runs[index - 1].last


def _is_regular_step(runs: list[PollRun], index: int) -> bool:
    """Return whether two more steps next to the one to a run are about as long. One could be a second gap."""
    step = _step_before(runs, index)

    def is_similar(other: int, run_between: PollRun) -> bool:
        is_one_poll = run_between.first == run_between.last
        return is_one_poll and step / GAP_INTERVALS < _step_before(runs, other) < step * GAP_INTERVALS

    earlier = takewhile(lambda other: is_similar(other, runs[other]), range(index - 1, max(index - 3, 0), -1))
    later = takewhile(lambda other: is_similar(other, runs[other - 1]), range(index + 1, min(index + 3, len(runs))))
    return step <= _MAX_REGULAR_STEP_SECONDS + MAX_STEP_SECONDS and len([*earlier, *later]) >= 2


def _seconds_until_gap(runs: list[PollRun]) -> float:
    """Return for how long the last poll is valid."""
    last = len(runs) - 1
    is_regular = last > 0 and runs[last].first == runs[last].last and _is_regular_step(runs, last)
    return max(MAX_STEP_SECONDS, GAP_INTERVALS * _step_before(runs, last) if is_regular else 0)

"""One attempt's usage on each node, according to one kind of record. It is summed up one hour at a time."""

import functools
import math
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.hosts import host_names
from collector.jobs.runs import JobAttempt
from collector.jobs.timeline import SampleTimeline
from spool.records.hosts import HostSet
from spool.records.times import HOUR

_MAX_POINTS = 400
#: A node's interval may not be known yet, so a step of up to this many seconds is never treated as a gap.
_LONGEST_INTERVAL = 450


class Point(NamedTuple):
    """The usage during the `seconds` that end at `time`."""

    time: float
    seconds: float
    #: Busy cores, or busy GPUs.
    load: float
    memory_kb: int = 0


def covered_seconds(step_seconds: float, interval: float) -> float:
    """Return the time that a reading stands for: the step since the one before, unless that is a gap."""
    return max(step_seconds, 0) if step_seconds < GAP_INTERVALS * interval else interval


def thinned(points: list[Point]) -> list[Point]:
    """Merge neighbours if there are too many points. No point reaches across a gap."""
    if len(points) <= _MAX_POINTS:
        return points
    widest_seconds = 4 * (points[-1].time - points[0].time) / _MAX_POINTS
    merged = points[:1]
    for point in points[1:]:
        before = merged[-1]
        seconds = before.seconds + point.seconds
        if 0 < seconds <= widest_seconds and point.time - point.seconds <= before.time + 1:
            load = (before.load * before.seconds + point.load * point.seconds) / seconds
            merged[-1] = Point(point.time, seconds, load, max(before.memory_kb, point.memory_kb))
        else:
            merged.append(point)
    return merged


class NodeUsage:
    """The CPU time and memory of one attempt on one node. A subclass reads them from one kind of record."""

    __slots__ = (
        *("cpu_seconds", "first", "first_cores", "first_cpu_seconds", "folded", "hour_readings", "last"),
        *("peak_memory_kb", "points", "readings", "run", "timeline", "unreliable_cpu_seconds", "unreliable_seconds"),
    )

    def __init__(self, run: JobAttempt, timeline: SampleTimeline, time: float) -> None:
        self.run = run
        self.timeline = timeline
        #: The times of the first and the last reading.
        self.first = self.last = time
        #: The CPU time that was used before the first reading, and the CPU load that it shows.
        self.first_cpu_seconds: float = 0
        self.first_cores: float | None = None
        self.cpu_seconds: float = 0
        #: The total length of the gaps in which CPU time may have been missed, and the CPU seconds counted in them.
        self.unreliable_seconds: float = 0
        self.unreliable_cpu_seconds: float = 0
        self.peak_memory_kb = 0
        self.readings = 0
        #: This hour's readings: the time, the CPU seconds so far, and the memory. They are many, so plain tuples.
        self.hour_readings: list[tuple[float, float, int]] = []
        #: The time and the CPU seconds of the last reading of earlier hours.
        self.folded: tuple[float, float] | None = None
        self.points: list[Point] = []

    def note_lost_counter(self, step_seconds: float, counted_cpu_seconds: float) -> None:
        """Note that a counter disappeared during a step. If the step is a gap, it is left out of the mean."""
        if step_seconds > max(2 * self.timeline.interval, _LONGEST_INTERVAL):
            self.unreliable_seconds += step_seconds
            self.unreliable_cpu_seconds += counted_cpu_seconds

    def release(self) -> None:
        """Free what is needed only for adding the next reading."""

    def fold(self, keep_points: bool) -> None:
        """Sum up this hour's readings."""
        self.readings += len(self.hour_readings)
        self.peak_memory_kb = max(self.peak_memory_kb, *map(itemgetter(2), self.hour_readings))
        if keep_points:
            self._add_points()
        self.folded = self.last, self.cpu_seconds
        self.hour_readings = []

    def _add_points(self) -> None:
        interval, start = self.timeline.interval, self.run.start
        time_before, cpu_before = self.folded or (self.first - interval if start is None else start, 0)
        for time, cpu_seconds, memory_kb in self.hour_readings:
            step = time - time_before
            seconds = covered_seconds(step, interval)
            has_no_baseline = time == self.first and (start is None or step != seconds or step < 1)
            cores = self.first_cores if has_no_baseline else (cpu_seconds - cpu_before) / max(step, 1)
            if cores is not None:
                self.points.append(Point(time, seconds, cores, memory_kb))
            time_before, cpu_before = time, cpu_seconds
        self.points = thinned(self.points)


@functools.lru_cache(maxsize=1024)
def _host_set(hosts: str) -> HostSet:
    return HostSet(host_names(hosts))


U = TypeVar("U", bound=NodeUsage)


class UsageByNode(Generic[U]):
    """The usage of one attempt on all of its nodes."""

    __slots__ = ("_rounds", "by_node", "on_hosts", "peak_memory_kb")

    def __init__(self) -> None:
        self.by_node: dict[SampleTimeline, U] = {}
        #: The highest total of all nodes at one time.
        self.peak_memory_kb = 0
        #: Whether the readings come from nodes that the scheduler names. Others count only if none does.
        self.on_hosts = False
        self._rounds: _Rounds | None = None

    def get_or_add(self, node: SampleTimeline, new: U) -> U | None:
        """Return the usage on a node, which is `new` if it had none. None if the node does not count."""
        if node not in self.by_node:
            is_host = node.name in _host_set(new.run.hosts)
            if self.on_hosts and not is_host:
                return None
            if is_host and not self.on_hosts:
                self.on_hosts, self.by_node, self.peak_memory_kb, self._rounds = True, {}, 0, None
            self.by_node[node] = new
        return self.by_node[node]

    def fold(self, keep_points: bool) -> None:
        """Sum up this hour's readings."""
        usages: list[NodeUsage] = [usage for usage in self.by_node.values() if usage.hour_readings]
        if usages and len(self.by_node) > 1:
            self._rounds = self._rounds or _Rounds()
            self.peak_memory_kb = max(self.peak_memory_kb, self._rounds.largest_sum(usages))
        elif usages and usages[0].last % HOUR > HOUR - usages[0].timeline.interval:  # others may join next hour
            self._rounds = _Rounds()
            self._rounds.begin_with(usages[0])
        for usage in usages:
            usage.fold(keep_points)
            self.peak_memory_kb = max(self.peak_memory_kb, usage.peak_memory_kb)


class _Rounds:
    """Finds the peak of the memory summed over several nodes.

    Nodes sample at slightly different times, so readings are grouped into rounds: half an interval in which each node
    has one. A node that is not in a round counts with its last reading, if that is less than an interval old.
    """

    __slots__ = ("_began", "_latest")

    def __init__(self) -> None:
        self._began = -math.inf
        #: The time and the memory of each node's last reading.
        self._latest: dict[NodeUsage, tuple[float, int]] = {}

    def begin_with(self, usage: NodeUsage) -> None:
        """Begin a round with a node's last reading."""
        self._began, _, memory_kb = usage.hour_readings[-1]
        self._latest[usage] = self._began, memory_kb

    def largest_sum(self, usages: list[NodeUsage]) -> int:
        """Return the largest sum of any round in this hour's readings. A round may continue in the next hour."""
        interval, latest = max(usage.timeline.interval for usage in usages), self._latest
        readings = [(time, usage, memory_kb) for usage in usages for time, _, memory_kb in usage.hour_readings]

        def total() -> int:
            return sum(memory_kb for time, memory_kb in latest.values() if time > self._began - 0.75 * interval)

        peak_kb = 0
        for time, usage, memory_kb in sorted(readings, key=itemgetter(0)):
            if time - self._began >= interval / 2 or (usage in latest and latest[usage][0] >= self._began):
                peak_kb = max(peak_kb, total())
                self._began = time
            latest[usage] = time, memory_kb
        return max(peak_kb, total())

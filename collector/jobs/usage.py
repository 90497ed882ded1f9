"""One attempt's usage on each node, according to one kind of record. It is summed up one hour at a time."""

import functools
import itertools
import math
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct, field

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.hosts import host_names
from collector.jobs.hourly import HourlyCounts
from collector.jobs.series_parts import reading_times
from collector.jobs.timeline import SampleTimeline
from collector.summaries.processes import LONGEST_INTERVAL
from spool.records.hosts import HostSet
from spool.records.times import HOUR, hour_of

_MAX_POINTS = 400


class Point(Struct, array_like=True, frozen=True, gc=False):
    """The usage during the `seconds` that end at `time`. A checkpoint has hundreds, and tuples decode slowly."""

    time: float
    seconds: float
    #: Busy cores, or busy GPUs.
    load: float
    memory_kb: int = 0


def covered_seconds(step_seconds: float, interval: float, readings: int = 1) -> float:
    """Return the time that a bin stands for: the step since the one before, unless that is a gap."""
    return max(step_seconds, 0) if readings > 1 or step_seconds < GAP_INTERVALS * interval else interval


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


class NewBins(NamedTuple):
    """Bins of one hour. The first one's CPU time is all that the attempt has used since its reading before."""

    ends: list[float]
    readings: list[int]
    cpu_seconds: list[float]
    memory_kb: list[int]
    #: Whether a counter disappeared during the first bin.
    lost_counter: bool


class NodeUsage(Struct, eq=False, array_like=True):
    """The CPU time and memory of one attempt on one node. A subclass reads them from one kind of record."""

    timeline: SampleTimeline
    run_start: float | None
    #: The times of the first and the last reading.
    first: float
    last: float
    #: None if no plot is wanted.
    points: list[Point] | None = None
    #: The CPU time that was used before the first reading, and the CPU load that it shows.
    first_cpu_seconds: float = 0
    first_cores: float | None = None
    cpu_seconds: float = 0
    #: The total length of the gaps in which CPU time may have been missed, and the CPU seconds counted in them.
    unreliable_seconds: float = 0
    unreliable_cpu_seconds: float = 0
    peak_memory_kb: int = 0
    readings: int = 0
    #: This hour's bins, for adding up the nodes' memory: the start, the end, the readings and the memory.
    hour_bins: list[tuple[float, float, int, int]] = []

    def add_bins(self, bins: NewBins, hours: HourlyCounts) -> None:
        ends, cpu_seconds = bins.ends, bins.cpu_seconds
        if self.points is not None:
            self.points = thinned(self.points + self._points_of(bins))
        self._count_first_bin(ends[0], cpu_seconds[0], bins.lost_counter, hours)
        if len(ends) > 1:
            hours.add_cpu(ends[0], ends[-1], sum(cpu_seconds[1:]))
        hours.at(hour_of(ends[-1])).readings += sum(bins.readings)
        self.hour_bins += zip([self.last, *ends], ends, bins.readings, bins.memory_kb, strict=False)
        self.cpu_seconds += sum(cpu_seconds)
        self.peak_memory_kb = max(self.peak_memory_kb, *bins.memory_kb)
        self.readings += sum(bins.readings)
        self.last = ends[-1]

    def _count_first_bin(self, time: float, cpu_seconds: float, lost_counter: bool, hours: HourlyCounts) -> None:
        step, interval = time - self.last, self.timeline.interval
        if not self.readings:
            start = time if self.run_start is None else self.run_start
            if time - start < GAP_INTERVALS * interval:
                hours.add_cpu(min(start, time), time, cpu_seconds)
        elif lost_counter and step > max(2 * interval, LONGEST_INTERVAL):  # this gap is left out of the mean
            self.unreliable_seconds += step
            self.unreliable_cpu_seconds += cpu_seconds
        else:
            hours.add_cpu(self.last, time, cpu_seconds)

    def _points_of(self, bins: NewBins) -> list[Point]:
        interval, start = self.timeline.interval, self.run_start
        time_before = self.last if self.readings else self.first - interval if start is None else start
        points = []
        for time, readings, cpu_seconds, memory_kb in zip(
            bins.ends, bins.readings, bins.cpu_seconds, bins.memory_kb, strict=True
        ):
            step = time - time_before
            seconds = covered_seconds(step, interval, readings)
            has_no_baseline = time == self.first and (start is None or step != seconds or step < 1)
            cores = self.first_cores if has_no_baseline else cpu_seconds / max(step, 1)
            if cores is not None:
                points.append(Point(time, seconds, cores, memory_kb))
            time_before = time
        return points


@functools.lru_cache(maxsize=1024)
def host_set(hosts: str) -> HostSet:
    return HostSet(host_names(hosts))


class _Rounds(Struct, array_like=True):
    """Finds the peak of the memory summed over several nodes.

    Nodes sample at slightly different times, so readings are grouped into rounds: half an interval in which each node
    has one. A node that is not in a round counts with its last reading, if that is less than an interval old.
    """

    began: float = -math.inf
    #: The time and the memory of each node's last reading.
    latest: dict[str, tuple[float, int]] = {}

    def largest_sum(self, usages: list[NodeUsage]) -> int:
        """Return the largest sum of any round in this hour's readings. A round may continue in the next hour."""
        interval, latest = max(usage.timeline.interval for usage in usages), self.latest
        readings = [
            (time, usage.timeline.name, memory_kb)
            for usage in usages
            for start, end, count, memory_kb in usage.hour_bins
            for time in reading_times(start, end, count)
        ]

        def total() -> int:
            return sum(memory_kb for time, memory_kb in latest.values() if time > self.began - 0.75 * interval)

        peak_kb = 0
        for time, node, memory_kb in sorted(readings, key=itemgetter(0)):
            if time - self.began >= interval / 2 or (node in latest and latest[node][0] >= self.began):
                peak_kb = max(peak_kb, total())
                self.began = time
            latest[node] = time, memory_kb
        return max(peak_kb, total())


U = TypeVar("U", bound=NodeUsage)


class UsageByNode(Struct, Generic[U], array_like=True):
    """The usage of one attempt on all of its nodes."""

    #: By the name of the node's timeline.
    by_node: dict[str, U] = {}
    #: The highest total of all nodes at one time.
    peak_memory_kb: int = 0
    #: Whether the readings come from nodes that the scheduler names. Others count only if none does.
    on_hosts: bool = False
    hours: HourlyCounts = field(default_factory=HourlyCounts)
    rounds: _Rounds = field(default_factory=_Rounds)

    def admits(self, node: str, hosts: str) -> bool:
        """Return whether a new node counts for the attempt. The first of its own hosts displaces any others."""
        is_host = node in host_set(hosts)
        if is_host and not self.on_hosts:
            self.on_hosts, self.by_node, self.peak_memory_kb = True, {}, 0
            self.hours, self.rounds = HourlyCounts(), _Rounds()
        return is_host or not self.on_hosts

    def end_hour(self, hour: int) -> None:
        """Find the peak of the hour's memory."""
        usages: list[NodeUsage] = [usage for usage in self.by_node.values() if usage.hour_bins]
        if not usages:
            return
        peak_kb = max(map(itemgetter(3), itertools.chain.from_iterable(usage.hour_bins for usage in usages)))
        if len(self.by_node) > 1:
            peak_kb = max(peak_kb, self.rounds.largest_sum(usages))
        elif usages[0].last % HOUR > HOUR - usages[0].timeline.interval:  # others may join this round next hour
            _, time, _, memory_kb = usages[0].hour_bins[-1]
            self.rounds = _Rounds(time, {usages[0].timeline.name: (time, memory_kb)})
        self.hours.at(hour).peak_memory_kb = peak_kb
        self.peak_memory_kb = max(self.peak_memory_kb, peak_kb)
        for usage in usages:
            usage.hour_bins = []

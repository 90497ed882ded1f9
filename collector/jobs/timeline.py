"""The times at which a node was sampled, regardless of which jobs ran on it."""

import bisect
import math
from collections.abc import Iterator
from operator import attrgetter, sub

from msgspec import Struct

from collector.archive.gaps import (
    GAP_INTERVALS,
    MIN_SAMPLES,
    Stretch,
    estimate_interval,
    extend_stretches,
    gaps_between,
)
from spool.records.hosts import same_host
from spool.records.usage import ReadingTimes, Usage


class SampleTimeline(Struct, eq=False, array_like=True):
    """The times of one node's samples, kept as stretches without gaps."""

    name: str
    interval: float
    #: The interval in the node's heartbeats.
    reported_interval: float | None = None
    stretches: list[Stretch] = []
    last: float = -math.inf
    has_gpus: bool = False
    cpu_count: int = 0
    #: The times of the same node's `cgroup` records.
    cgroups: "SampleTimeline | None" = None
    #: The longest name under which the node has sent records.
    longest_name: str = ""
    #: What `last` was before the latest summary.
    last_before_summary: float = -math.inf
    #: The times that are not in the stretches yet.
    new_times: list[float] = []

    def add(self, time: float) -> None:
        self.new_times.append(time)
        self.last = time

    def add_summary(self, summary: Usage, default_interval: float) -> None:
        """Add the times and the hardware of one hour."""
        hour_start = summary.time.timestamp()
        self._add_times(hour_start, summary.sample_times)
        if summary.cgroup_times:
            self.cgroups = self.cgroups or SampleTimeline(self.name, default_interval)
            self.cgroups._add_times(hour_start, summary.cgroup_times)
        for series in summary.load:
            self.has_gpus = self.has_gpus or bool(series.cards)
            self.cpu_count = series.cpus or self.cpu_count
        self.update_stretches()

    def _add_times(self, hour_start: float, readings: ReadingTimes | None) -> None:
        self.last_before_summary = self.last
        if readings is None:
            return
        self.reported_interval = readings.interval_seconds or self.reported_interval
        # Earlier times mean that the node has sent records under two names.
        new_times = readings.times[bisect.bisect(readings.times, self.last - hour_start) :]
        self.new_times += [hour_start + time for time in new_times]
        self.last = self.new_times[-1] if new_times else self.last

    def update_stretches(self, *, final: bool = False, likely_interval: float | None = None) -> None:
        """Update the interval, and add the new samples to the stretches. Unless `final`, too few are left waiting."""
        has_enough = len(self.new_times) >= MIN_SAMPLES
        known_interval = self.reported_interval or (None if has_enough else likely_interval)
        if known_interval:
            self.interval = known_interval
        elif has_enough or not self.stretches:
            self.interval = estimate_interval(self.new_times) or self.interval
        if self.reported_interval or has_enough or final:
            self._move_new_times_to_stretches()
        if self.cgroups:  # an idle node writes no such records, so a few of them do not show their interval
            self.cgroups.update_stretches(final=final, likely_interval=self.interval)

    def _move_new_times_to_stretches(self) -> None:
        times, self.new_times = self.new_times, []
        has_no_gap = len(times) > 1 and max(map(sub, times[1:], times)) < GAP_INTERVALS * self.interval
        extend_stretches(self.stretches, times[:1] if has_no_gap else times, lambda _: self.interval)
        if has_no_gap:
            self.stretches[-1].last = times[-1]

    def within(self, start: float, end: float) -> list[Stretch]:
        """Return the stretches that overlap a range of time."""
        low = bisect.bisect_left(self.stretches, start, key=attrgetter("last"))
        high = bisect.bisect_right(self.stretches, end, key=attrgetter("first"))
        return self.stretches[low:high]

    def gaps(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Yield the parts of a range that no sample covers."""
        for gap in gaps_between(self.within(start, end), start, end):
            if uncovered := gap.uncovered():
                yield uncovered

    def coverage(self, start: float, end: float) -> float:
        """Return the share of a range that samples cover."""
        if end <= start:
            return 1.0 if self.within(start, start) else 0.0
        missing_seconds = sum(gap_end - gap_start for gap_start, gap_end in self.gaps(start, end))
        return max(1 - missing_seconds / (end - start), 0.0)


def short_name(node: str) -> str:
    """Return a host's name without its domain. All names of one host have the same."""
    return node.partition(".")[0]


class Timelines(Struct, array_like=True):
    """The timelines of some nodes, which can be found under any of their names."""

    by_short_name: dict[str, list[SampleTimeline]] = {}

    def __iter__(self) -> Iterator[SampleTimeline]:
        return (timeline for timelines in self.by_short_name.values() for timeline in timelines)

    def find(self, name: str) -> SampleTimeline | None:
        """Return the node with this name, or with a matching one."""
        found = None
        for timeline in self.by_short_name.get(short_name(name), ()):
            if timeline.name == name:
                return timeline
            if found is None and same_host(name, timeline.name):
                found = timeline
        return found

    def of_sender(self, name: str, default_interval: float) -> SampleTimeline:
        """Return the node that sends records under this name. `c1` can stand for `c1.a` or `c1.b`, but not for both."""
        timeline = self.find(name)
        if timeline is None or not same_host(name, timeline.longest_name):
            timeline = SampleTimeline(name, default_interval)
            self.by_short_name.setdefault(short_name(name), []).append(timeline)
        timeline.longest_name = max(name, timeline.longest_name, key=len)
        return timeline

"""The times at which a node was sampled, regardless of which jobs ran on it."""

import bisect
import math
from collections.abc import Iterator
from operator import attrgetter

from collector.archive.gaps import Stretch, estimate_interval, extend_stretches, gaps_between

#: Without a heartbeat, the interval is estimated from at least this many samples.
_MIN_SAMPLES = 6


class SampleTimeline:
    """The times of one node's samples, kept as stretches without gaps."""

    __slots__ = (
        *("_cpu_seconds", "_new_times", "boot", "cgroups", "cpu_count", "has_gpus", "idle", "interval", "last"),
        *("name", "reported_interval", "stretches"),
    )

    def __init__(self, name: str, interval: float) -> None:
        self.name = name
        self.interval = interval
        #: The interval in the node's heartbeats.
        self.reported_interval: float | None = None
        self.stretches: list[Stretch] = []
        self.last = -math.inf
        self.boot = ""
        self.has_gpus = False
        self.cpu_count = 0
        #: The seconds for which the node's CPU counters are known so far, and the idle CPU seconds in that time.
        self.idle = (0.0, 0.0)
        #: The times of the same node's `cgroup` records.
        self.cgroups: SampleTimeline | None = None
        self._cpu_seconds = 0
        self._new_times: list[float] = []

    def add_cpu_counters(self, time: float, counters: list[int]) -> None:
        """Count the idle CPU time since the last sample. Call this before `add`."""
        cpu_seconds, step = sum(counters), time - self.last
        if len(counters) == self.cpu_count and cpu_seconds >= self._cpu_seconds:
            seconds, idle_seconds = self.idle
            self.idle = seconds + step, idle_seconds + step * self.cpu_count - (cpu_seconds - self._cpu_seconds)
        self.cpu_count, self._cpu_seconds = len(counters), cpu_seconds

    def add(self, time: float) -> None:
        self._new_times.append(time)
        self.last = time

    def update_stretches(self, *, final: bool = False, likely_interval: float | None = None) -> None:
        """Update the interval, and add the new samples to the stretches. Unless `final`, too few are left waiting."""
        has_enough = len(self._new_times) >= _MIN_SAMPLES
        known_interval = self.reported_interval or (None if has_enough else likely_interval)
        if known_interval:
            self.interval = known_interval
        elif has_enough or not self.stretches:
            self.interval = estimate_interval(self._new_times) or self.interval
        if self.reported_interval or has_enough or final:
            extend_stretches(self.stretches, self._new_times, lambda _: self.interval)
            self._new_times.clear()
        if self.cgroups:  # an idle node writes no such records, so a few of them do not show their interval
            self.cgroups.update_stretches(final=final, likely_interval=self.interval)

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

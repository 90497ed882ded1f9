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

    __slots__ = ("_new_times", "boot", "has_gpus", "interval", "last", "name", "reported_interval", "stretches")

    def __init__(self, name: str, interval: float) -> None:
        self.name = name
        self.interval = interval
        #: The interval in the node's heartbeats.
        self.reported_interval: float | None = None
        self.stretches: list[Stretch] = []
        self.last = -math.inf
        self.boot = ""
        self.has_gpus = False
        self._new_times: list[float] = []

    def add(self, time: float) -> None:
        self._new_times.append(time)
        self.last = time

    def update_stretches(self, *, final: bool = False) -> None:
        """Update the interval, and add the new samples to the stretches. Unless `final`, too few are left waiting."""
        has_enough = len(self._new_times) >= _MIN_SAMPLES
        if self.reported_interval:
            self.interval = self.reported_interval
        elif has_enough or not self.stretches:
            self.interval = estimate_interval(self._new_times) or self.interval
        if self.reported_interval or has_enough or final:
            extend_stretches(self.stretches, self._new_times, lambda _: self.interval)
            self._new_times.clear()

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

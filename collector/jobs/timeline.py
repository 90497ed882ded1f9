"""When a node was being sampled, whatever ran on it."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

#: Without a heartbeat, the interval is judged from at least this many samples.
_ENOUGH = 6


@dataclass(slots=True)
class Stretch:
    """Samples with none missing between them."""

    first: float
    last: float
    interval: float


class SampleTimeline:
    __slots__ = ("_waiting", "boot", "has_gpus", "interval", "last", "name", "stretches", "told_interval")

    def __init__(self, name: str, interval: float) -> None:
        self.name = name
        self.interval = interval
        #: What the node's heartbeats say.
        self.told_interval: float | None = None
        self.stretches: list[Stretch] = []
        self.last = -math.inf
        self.boot = ""
        self.has_gpus = False
        self._waiting: list[float] = []

    def add(self, time: float) -> None:
        self._waiting.append(time)
        self.last = time

    def settle(self, for_good: bool = False) -> None:
        """Judge the interval, and with it which steps between the samples so far were gaps."""
        times, stretches = self._waiting, self.stretches
        enough = len(times) >= _ENOUGH
        if self.told_interval:
            self.interval = self.told_interval
        elif len(times) > 1 and (enough or not stretches):
            steps = sorted(b - a for a, b in itertools.pairwise(times))
            least = steps[(len(steps) - 1) * 3 // 4] / 4  # shorter steps come of a hook, or of a second sampler
            self.interval = max(round(statistics.median_low(step for step in steps if step >= least)), 1)
        if not (self.told_interval or enough or for_good):
            return
        for time in times:
            last = stretches[-1] if stretches else None
            if last is None or time - last.last >= 1.5 * max(last.interval, self.interval):
                stretches.append(Stretch(time, time, self.interval))
            else:
                last.last, last.interval = time, max(last.interval, self.interval)
        times.clear()

    def within(self, start: float, end: float) -> list[Stretch]:
        low = bisect.bisect_left(self.stretches, start, key=attrgetter("last"))
        return self.stretches[low : bisect.bisect_right(self.stretches, end, key=attrgetter("first"))]

    def gaps(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Each sample that is missing between those times stands for one interval. Outside of them, none is."""
        found = self.within(start, end)
        if not found:
            yield start, end
            return
        first, last = found[0], found[-1]
        if first.first - start > 1.1 * first.interval:
            yield start, first.first - first.interval / 2
        for a, b in itertools.pairwise(found):
            yield a.last + a.interval / 2, b.first - b.interval / 2
        if end - last.last > 1.1 * last.interval:
            yield last.last + last.interval / 2, end

    def coverage(self, start: float, end: float) -> float:
        if end <= start:
            return float(bool(self.within(start, start)))
        return max(1 - sum(b - a for a, b in self.gaps(start, end)) / (end - start), 0.0)

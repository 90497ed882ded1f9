"""Finding the gaps in something that should happen at a regular interval, such as a node's samples."""

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from collector.config.schema import Config

#: Two samples this many intervals apart have a gap between them. Anything less is jitter.
GAP_INTERVALS = 1.5
#: Without a heartbeat, the interval is estimated from at least this many samples.
MIN_SAMPLES = 6
#: At the start or end of a range, time without samples counts as uncovered from this many intervals on.
_EDGE_INTERVALS = 1.1


@dataclass(slots=True)
class Stretch:
    """Samples with none missing between them. The interval can change on the way."""

    first: float
    last: float
    first_interval: float
    last_interval: float


class Gap(NamedTuple):
    """The time between two stretches, or between a stretch and an end of the range."""

    start: float
    end: float
    #: The interval at the sample before the gap, and at the one after it. None is an end of the range.
    interval_before: float | None
    interval_after: float | None

    def uncovered(self) -> tuple[float, float] | None:
        """Return the part of the gap that no sample covers. A sample covers half an interval on each side."""
        before, after = self.interval_before or 0, self.interval_after or 0
        if bool(before) != bool(after) and self.end - self.start <= _EDGE_INTERVALS * (before or after):
            return None
        return self.start + before / 2, self.end - after / 2

    def missing_samples(self, default_interval: float) -> "MissingSamples":
        """Return the times at which samples were due. The default applies if there are no samples at all."""
        before, after = self.interval_before, self.interval_after
        length = self.end - self.start
        if before and after:
            interval = max(before, after)
            return MissingSamples(self.start + interval, interval, int(length / interval + 0.5) - 1)
        if before:
            return MissingSamples(self.start + before, before, math.ceil(length / before) - 1)
        if after:
            count = int(length // after)
            return MissingSamples(self.end - after * count, after, count)
        return MissingSamples(self.start, default_interval, math.ceil(length / default_interval))


class MissingSamples(NamedTuple):
    """Evenly spaced times. There can be too many to list."""

    first: float
    interval: float
    total: int

    def count_between(self, start: float, end: float) -> int:
        """Count the times from `start` up to, but not including, `end`."""
        first_index = math.ceil((start - self.first) / self.interval)
        end_index = math.ceil((end - self.first) / self.interval)
        return max(min(end_index, self.total) - max(first_index, 0), 0)


def estimate_interval(times: Sequence[float]) -> float | None:
    """Return the usual step between sorted times, in whole seconds. None if there is no step."""
    steps = sorted(filter(None, map(operator.sub, times[1:], times)))
    if not steps:
        return None
    upper_quartile = steps[(len(steps) - 1) * 3 // 4]
    # Much shorter steps come from a sample that a hook asked for, or from a second sampler.
    first_regular = bisect.bisect_left(steps, upper_quartile / 4)
    return max(round(steps[(first_regular + len(steps) - 1) // 2]), 1)


def extend_stretches(stretches: list[Stretch], times: Iterable[float], interval_at: Callable[[float], float]) -> None:
    """Add sorted times, which all come after the stretches so far."""
    for time in times:
        interval = interval_at(time)
        current = stretches[-1] if stretches else None
        if current is None or time - current.last >= GAP_INTERVALS * max(current.last_interval, interval):
            stretches.append(Stretch(time, time, interval, interval))
        else:
            current.last = time
            current.last_interval = interval


def gaps_between(stretches: Sequence[Stretch], start: float, end: float) -> Iterator[Gap]:
    """Yield the gaps before, between and after the stretches, in the range from `start` to `end`."""
    if not stretches:
        yield Gap(start, end, None, None)
        return
    first, last = stretches[0], stretches[-1]
    if start < first.first:
        yield Gap(start, first.first, None, first.first_interval)
    for earlier, later in itertools.pairwise(stretches):
        yield Gap(earlier.last, later.first, earlier.last_interval, later.first_interval)
    if last.last < end:
        yield Gap(last.last, end, last.last_interval, None)


def transit_seconds(config: Config, interval: float) -> float:
    """Return how long a sample may be on its way from a node before it counts as missing."""
    agent = config.agent
    shipping_delay = agent.ship_interval or min(agent.ship_spread, interval / 2)
    return shipping_delay + min(interval, agent.timeout) + 2

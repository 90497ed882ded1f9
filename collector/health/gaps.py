"""Finding the holes in something that should happen at an interval. Pure."""

import bisect
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Gap(NamedTuple):
    #: The times around it that are known, or the ends of the range.
    start: float
    end: float
    #: When something should have happened.
    marks: list[float]


class Schedule:
    """The interval at each time. A report speaks of the period that it ends, and the last one of what follows too."""

    def __init__(self, reports: Sequence[tuple[float, float]], times: Sequence[float], default: float) -> None:
        self._reports = sorted(reports)
        steps = [b - a for a, b in itertools.pairwise(times) if b > a]
        self._fallback = max(round(statistics.median(steps)), 1) if len(steps) >= 2 else default

    def at(self, time: float) -> float:
        if not self._reports:
            return self._fallback
        return self._reports[min(bisect.bisect_left(self._reports, (time, 0)), len(self._reports) - 1)][1]


def gaps(times: Sequence[float], schedule: Schedule, start: float, end: float) -> Iterator[Gap]:
    """`times` are sorted. A step counts as a gap from one and a half intervals on, so jitter makes none."""
    times = times[: bisect.bisect_left(times, end + schedule.at(end) / 2)]
    if not times:
        step = schedule.at(start)
        yield Gap(start, end, [start + step * n for n in range(int(-((start - end) // step)))])
        return
    step = schedule.at(times[0])
    if (count := int((times[0] - start) // step)) > 0:
        yield Gap(start, times[0], [times[0] - step * n for n in range(count, 0, -1)])
    for before, after in itertools.pairwise(times):
        step = max(schedule.at(before), schedule.at(after))
        if after - before >= 1.5 * step:
            yield Gap(before, after, [before + step * n for n in range(1, int((after - before) / step + 0.5))])
    step = schedule.at(times[-1])
    if (count := int(-((times[-1] - end) // step)) - 1) > 0:
        yield Gap(times[-1], end, [times[-1] + step * n for n in range(1, count + 1)])

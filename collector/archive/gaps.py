"""Finding the holes in something that should happen at an interval. Pure."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Gap(NamedTuple):
    #: The times around it that are known, or the ends of the range.
    start: float
    end: float
    #: Something should have happened at `marks` times, `step` apart. There can be too many to list.
    first_mark: float
    step: float
    marks: int

    def marks_between(self, start: float, end: float) -> int:
        """Count the marks from `start` up to, but not including, `end`."""
        first, last = (math.ceil((time - self.first_mark) / self.step) for time in (start, end))
        return max(min(last, self.marks) - max(first, 0), 0)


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
        yield Gap(start, end, start, step, math.ceil((end - start) / step))
        return
    step = schedule.at(times[0])
    if (count := int((times[0] - start) // step)) > 0:
        yield Gap(start, times[0], times[0] - step * count, step, count)
    for before, after in itertools.pairwise(times):
        step = max(schedule.at(before), schedule.at(after))
        if after - before >= 1.5 * step:
            yield Gap(before, after, before + step, step, int((after - before) / step + 0.5) - 1)
    step = schedule.at(times[-1])
    if (count := int(-((times[-1] - end) // step)) - 1) > 0:
        yield Gap(times[-1], end, times[-1] + step, step, count)

"""Dividing a series of readings into bins of time. This module does no I/O."""

import itertools
import math
from collections.abc import Iterable, Sequence
from operator import mul, sub
from typing import NamedTuple

from spool.records.base import LARGEST_UINT
from spool.records.usage import LARGEST_AMOUNT

BIN_SECONDS = 300
#: A bin in which the usage varies is divided into up to this many parts.
_MAX_PARTS = 10


class Variation(NamedTuple):
    """How far the readings in one bin may be below the highest of them."""

    share: float
    amount: float = 0


#: CPU time is counted in whole seconds, so a steady load seems to vary a little.
CPU_VARIATION = Variation(0.2, 0.05)
MEMORY_VARIATION = Variation(0.05)
GPU_VARIATION = Variation(0.2, 5)
POWER_VARIATION = Variation(0.2, 20)

#: A value for each reading, and how much it may vary.
Signal = tuple[Sequence[float], Variation]


def number(value: float, digits: int = 3) -> float:
    """Return an amount as it is stored: rounded, and without a fraction if it is whole."""
    if isinstance(value, int) and value < 2**53:
        return value
    rounded = round(min(value, LARGEST_AMOUNT), digits)
    return int(rounded) if rounded < 2**53 and rounded == int(rounded) else float(rounded)


def whole(value: float) -> int:
    """Return a sum of whole numbers as it is stored."""
    return min(int(value), LARGEST_UINT)


class Bins:
    """The bins of some readings. A step of `gap_seconds` or more is a gap, and gets a bin of its own."""

    def __init__(self, start: float, times: Sequence[float], gap_seconds: float) -> None:
        self.start = number(start)
        self._times = times
        self._steps = list(map(sub, times, [start, *times]))
        #: For each bin, the index of its first reading, and that of the next bin's.
        self._ranges = list(itertools.pairwise(self._first_indexes(gap_seconds)))

    def _first_indexes(self, gap_seconds: float) -> list[int]:
        slots = [-(-time // BIN_SECONDS) for time in self._times]
        indexes = {0, 1, len(slots)}
        indexes.update(index for index, step in enumerate(map(sub, slots[1:], slots), 1) if step)
        if max(self._steps) >= gap_seconds:
            gaps = [index for index, step in enumerate(self._steps) if step >= gap_seconds]
            indexes.update(gaps, (index + 1 for index in gaps))
        return sorted(indexes)

    def rates(self, gains: Iterable[float]) -> list[float]:
        """Return each reading's gain for one second."""
        return [gain / (step or 1) for gain, step in zip(gains, self._steps, strict=True)]

    def divide_where_varying(self, signals: Iterable[Signal]) -> None:
        """Divide the bins in which a signal varies, so that a short burst or peak keeps its place in time."""
        varying = set()
        for values, (share, amount) in signals:
            if min(values[1:], default=0) >= (1 - share) * max(values[1:], default=0) - amount:
                continue
            for low, high in self._ranges:
                if min(values[low:high]) < (1 - share) * max(values[low:high]) - amount:
                    varying.add(low)
        if varying:
            indexes: list[int] = []
            for low, high in self._ranges:
                indexes += range(low, high, math.ceil((high - low) / _MAX_PARTS)) if low in varying else [low]
            self._ranges = list(itertools.pairwise([*indexes, len(self._times)]))

    @property
    def ends(self) -> list[float]:
        return [self._times[high - 1] for _, high in self._ranges]

    @property
    def readings(self) -> list[int]:
        return [high - low for low, high in self._ranges]

    def sums(self, gains: Sequence[float]) -> list[float]:
        sums = [sum(gains[low:high]) for low, high in self._ranges]
        is_stored_form = isinstance(total := sum(sums), int) and total < 2**53
        return sums if is_stored_form else list(map(number, sums))

    def peaks(self, values: Sequence[int]) -> list[int]:
        peaks = [max(values[low:high]) for low, high in self._ranges]
        return peaks if max(peaks) <= LARGEST_UINT else list(map(whole, peaks))

    def integrals(self, rates: Sequence[float]) -> list[float]:
        """Return the amount in each bin, if each reading is a rate that held since the reading before it."""
        return self.sums(list(map(mul, rates, self._steps)))

    def means(self, values: Sequence[float], digits: int) -> list[float]:
        """Return the mean in each bin. Each reading stands for the time since the one before it."""
        means = []
        for low, high in self._ranges:
            steps = self._steps[low:high]
            mean = sum(map(mul, values[low:high], steps)) / sum(steps) if high - low > 1 else values[low]
            means.append(number(mean, digits))
        return means

    def counter_gains(self, before: float | None, totals: Sequence[float]) -> list[float]:
        """Return how much a total rose in each bin. `before` is the total at `start`, if that is known."""
        gains = list(map(sub, totals, [totals[0] if before is None else before, *totals]))
        return self.sums(gains if min(gains) >= 0 else [max(gain, 0) for gain in gains])

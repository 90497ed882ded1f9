"""Dividing a series of a `usage` record between attempts. This module does no I/O."""

import bisect
from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from spool.records.times import HOUR
from spool.records.usage import CgroupSeries, ProcessSeries

S = TypeVar("S", ProcessSeries, CgroupSeries)
T = TypeVar("T")

#: A record's times have three decimals, and adding the start of the hour makes them inexact.
TIME_TOLERANCE = 0.0005
#: Far above any agent's rate. An imported record can claim millions of readings in one bin.
_MAX_READINGS_PER_SECOND = 10


class SeriesPart(Struct, Generic[S], gc=False):
    """The bins of a series from `low` up to, but not including, `high`."""

    series: S
    hour_start: float
    low: int
    high: int

    @property
    def start(self) -> float:
        return self.hour_start + (self.series.ends[self.low - 1] if self.low else self.series.start)

    @property
    def first_time(self) -> float:
        return self.hour_start + self.series.ends[self.low]

    @property
    def ends(self) -> list[float]:
        return [self.hour_start + end for end in self.series.ends[self.low : self.high]]

    @property
    def is_at_end(self) -> bool:
        return self.high == len(self.series.ends)

    def of(self, column: list[T]) -> list[T]:
        """Return the values of these bins."""
        return column[self.low : self.high]

    def after(self, time: float) -> "SeriesPart[S] | None":
        """Return the bins that are wholly after a time, if there are any."""
        part = self
        while part.low < part.high and (part.start < time - TIME_TOLERANCE or part.first_time < time + TIME_TOLERANCE):
            part = replace(part, low=part.low + 1)
        return part if part.low < part.high else None

    def before(self, time: float) -> "SeriesPart[S]":
        """Return the bins that end before a time, but at least one."""
        high = bisect.bisect_left(self.series.ends, time - self.hour_start, self.low + 1, self.high)
        return replace(self, high=high)


def _plausible_readings(start: float, end: float, readings: int) -> int:
    """Return a bin's number of readings, lowered to what can have been read in its time."""
    seconds = min(max(end - start, 0), HOUR)
    return min(readings, int(seconds * _MAX_READINGS_PER_SECOND) + 1)


def reading_times(start: float, end: float, readings: int) -> list[float]:
    """Return the times of a bin's readings, if they were evenly spaced."""
    if readings == 1:  # most bins, so this saves time
        return [end]
    readings = _plausible_readings(start, end, readings)
    step = (end - start) / readings
    return [end - step * later for later in range(readings - 1, -1, -1)]


def with_a_bin_for_each_reading(series: S) -> S:
    """Return the series with each bin divided evenly. A bin has several readings only if the usage in it was steady."""
    bins = list(zip([series.start, *series.ends], series.ends, series.readings, strict=False))
    counts = [_plausible_readings(start, end, count) for start, end, count in bins]

    def repeated(column: Sequence[T]) -> list[T]:
        return [value for value, count in zip(column, counts, strict=True) for _ in range(count)]

    def shared(column: Sequence[float]) -> list[float]:
        return repeated([value / count for value, count in zip(column, counts, strict=True)])

    ends = [time for start, end, count in bins for time in reading_times(start, end, count)]
    divided = replace(
        series,
        ends=ends,
        readings=[1] * len(ends),
        cpu_seconds=series.cpu_seconds and shared(series.cpu_seconds),
        memory_kb=series.memory_kb and repeated(series.memory_kb),
    )
    if isinstance(divided, ProcessSeries):
        divided.gpus = [
            replace(gpu, util_percent=gpu.util_percent and repeated(gpu.util_percent)) for gpu in divided.gpus
        ]
    return divided

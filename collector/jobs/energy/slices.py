"""Dividing a summary's time into slices in which none of its series changes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from collector.archive.gaps import GAP_INTERVALS
from spool.records.times import HOUR
from spool.records.usage import Series

T = TypeVar("T")
#: A summary's times have three decimals.
SHORTEST_SECONDS = 0.001


def continues_in_next_hour(series: Series) -> bool:
    """Return whether the reading after a series' last one was due in the next hour."""
    bin_start = series.ends[-2] if len(series.ends) > 1 else series.start
    step_seconds = (series.ends[-1] - bin_start) / series.readings[-1]
    return series.ends[-1] + GAP_INTERVALS * step_seconds > HOUR


def rates(series: Series, amounts: Sequence[float]) -> list[float]:
    """Return each bin's amount for one second."""
    bins = pairwise([series.start, *series.ends])
    return [amount / max(end - start, SHORTEST_SECONDS) for (start, end), amount in zip(bins, amounts, strict=True)]


def sums(columns: Iterable[list[float]], count: int) -> list[float]:
    """Add up columns of `count` slices."""
    return list(map(sum, zip([0.0] * count, *columns, strict=True)))


class Slices:
    """Times are seconds since the start of the hour. A column has a value for each slice."""

    def __init__(self, all_series: Iterable[Series], more_edges: Iterable[float]) -> None:
        times = set(more_edges)
        for series in all_series:
            times.update((series.start, *series.ends))
        self.edges = sorted(times)
        self.count = len(self.edges) - 1
        self._index_of = {time: index for index, time in enumerate(self.edges)}

    def write(
        self, column: list[T], series: Series, values: Iterable[T], backwards: bool = False, forwards: bool = False
    ) -> None:
        """Write each bin's value into its slices. The first can be extended backwards, and the last forwards."""
        indexes = [self._index_of[time] for time in (series.start, *series.ends)]
        if backwards:
            indexes[0] = 0
        if forwards:
            indexes[-1] = self.count
        for (low, high), value in zip(pairwise(indexes), values, strict=True):
            column[low:high] = [value] * (high - low)

    def between(self, start: float, end: float) -> range:
        """Return the indexes of the slices between two edges."""
        return range(self._index_of[start], self._index_of[end])

    def seconds_in(self, start: float, end: float) -> list[float]:
        """Return how much of each slice is in a range of time."""
        edges = [start if edge < start else end if edge > end else edge for edge in self.edges]
        return [last - first for first, last in pairwise(edges)]

"""A job's usage over time, in bins of equal width for plots. A value of None is a gap."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import NodeUsage

PlotLine = list[float | None]
MEASURES = ("cores", "memory_kb", "gpus")


@dataclass(frozen=True)
class TimeBins:
    """A range of time, divided into bins of equal width."""

    start: float
    width: float
    count: int

    @property
    def end(self) -> float:
        return self.start + self.width * self.count

    def middles(self) -> list[float]:
        return [self.start + (index + 0.5) * self.width for index in range(self.count)]

    def overlaps(self, start: float, end: float) -> list[tuple[int, float]]:
        """Return the index of each bin that a range of time overlaps, with the seconds of the overlap."""
        first = max((start - self.start) / self.width, 0)
        last = min((end - self.start) / self.width, self.count)
        if last <= first:
            return []
        indexes = range(int(first), math.ceil(last))
        return [(index, (min(last, index + 1) - max(first, index)) * self.width) for index in indexes]

    def time_weighted_means(
        self, readings: Sequence[tuple[float, Mapping[str, float]]], max_seconds: float
    ) -> dict[str, PlotLine]:
        """Return the mean of each name in each bin.

        A reading is valid until the next one, but for at most `max_seconds`. A missing name counts as zero.
        """
        seconds = [0.0] * self.count
        sums: dict[str, list[float]] = defaultdict(lambda: [0.0] * self.count)
        for (time, values), (following, _) in itertools.pairwise([*readings, (math.inf, {})]):
            for index, overlap_seconds in self.overlaps(time, min(following, time + max_seconds)):
                seconds[index] += overlap_seconds
                for name, value in values.items():
                    sums[name][index] += value * overlap_seconds
        return {
            name: [round(total / seen, 1) if seen else None for total, seen in zip(line, seconds, strict=True)]
            for name, line in sorted(sums.items())
        }


@dataclass
class Series:
    bins: TimeBins
    #: By measure, then by node.
    lines: dict[str, dict[str, PlotLine]]

    def total(self, measure: str) -> PlotLine:
        """Return the sum over the nodes. Nodes without any sample are ignored.

        Where another node has a gap, the sum has one too, because a partial sum would look like a drop in usage.
        """
        lines = [line for line in self.lines[measure].values() if any(value is not None for value in line)]
        return [None if None in values else sum(values) for values in zip(*lines, strict=True)]


def series_of(calculator: EfficiencyCalculator, max_bins: int) -> Series:
    tracks, span = calculator.usage.tracks, calculator.until - calculator.since
    interval = max((node.interval for node in tracks), default=1)
    count = max(min(max_bins, round(span / interval)), 1)
    if span:
        bins = TimeBins(calculator.since, span / count, count)
    else:  # show the one interval before the job
        bins = TimeBins(calculator.since - interval, interval, count)
    lines: dict[str, dict[str, PlotLine]] = {measure: {} for measure in MEASURES}
    blank: PlotLine = [None] * count
    for stats, node in zip(calculator.per_node, calculator.timelines.values(), strict=False):
        found = _lines(bins, node, tracks.get(node)) if node and stats.coverage else [blank] * len(MEASURES)
        for measure, line in zip(MEASURES, found, strict=True):
            lines[measure][stats.node] = line
    return Series(bins, lines)


def _lines(bins: TimeBins, node: SampleTimeline, usage: NodeUsage | None) -> list[PlotLine]:
    """Return one node's mean cores, peak memory and mean GPUs. They are zero where samples show no job process."""
    seconds, cores, memory, gpus = ([0.0] * bins.count for _ in range(4))
    for point in usage.points if usage else ():
        for index, overlap_seconds in bins.overlaps(point.time - point.seconds, point.time):
            seconds[index] += overlap_seconds
            cores[index] += point.cores * overlap_seconds
            gpus[index] += point.gpus * overlap_seconds
            memory[index] = max(memory[index], point.memory_kb)
    missing = [0.0] * bins.count
    for start, end in node.gaps(bins.start, bins.end):
        for index, overlap_seconds in bins.overlaps(start, end):
            missing[index] += overlap_seconds
    # The time between the job's last sample and its end was not measured.
    unmeasured_from = math.inf
    if usage and bins.end - usage.last < GAP_INTERVALS * node.interval:
        unmeasured_from = usage.last
    gaps = []
    for missing_seconds, measured_seconds, middle in zip(missing, seconds, bins.middles(), strict=True):
        is_all_missing = missing_seconds > 0.99 * bins.width
        is_unknown = not measured_seconds and (missing_seconds > 0 or middle > unmeasured_from)
        gaps.append(is_all_missing or is_unknown)

    def means(totals: list[float]) -> list[float]:
        return [total / (measured or 1) for total, measured in zip(totals, seconds, strict=True)]

    return [
        [None if gap else round(value, 3) for value, gap in zip(line, gaps, strict=True)]
        for line in (means(cores), memory, means(gpus))
    ]

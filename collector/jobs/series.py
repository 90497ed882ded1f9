"""A job's usage over time, in columns of equal width for plots. A value of None is a gap."""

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
class Columns:
    start: float
    width: float
    count: int

    @property
    def end(self) -> float:
        return self.start + self.width * self.count

    def middles(self) -> list[float]:
        return [self.start + (index + 0.5) * self.width for index in range(self.count)]

    def shares(self, start: float, end: float) -> list[tuple[int, float]]:
        """Return the index of each column that a range of time overlaps, with the seconds of the overlap."""
        a, b = max((start - self.start) / self.width, 0), min((end - self.start) / self.width, self.count)
        return [(n, (min(b, n + 1) - max(a, n)) * self.width) for n in range(int(a), math.ceil(b)) if b > a]

    def held_means(
        self, readings: Sequence[tuple[float, Mapping[str, float]]], max_seconds: float
    ) -> dict[str, PlotLine]:
        """Return the mean of each name in each column.

        A reading is valid until the next one, but for at most `max_seconds`. A missing name counts as zero.
        """
        seconds = [0.0] * self.count
        sums: dict[str, list[float]] = defaultdict(lambda: [0.0] * self.count)
        for (time, values), (following, _) in itertools.pairwise([*readings, (math.inf, {})]):
            for n, share in self.shares(time, min(following, time + max_seconds)):
                seconds[n] += share
                for name, value in values.items():
                    sums[name][n] += value * share
        return {
            name: [round(total / seen, 1) if seen else None for total, seen in zip(line, seconds, strict=True)]
            for name, line in sorted(sums.items())
        }


@dataclass
class Series:
    columns: Columns
    #: By measure, then by node.
    lines: dict[str, dict[str, PlotLine]]

    def total(self, measure: str) -> PlotLine:
        """Return the sum over the nodes. Nodes without any sample are ignored.

        Where another node has a gap, the sum has one too, because a partial sum would look like a drop in usage.
        """
        lines = [line for line in self.lines[measure].values() if any(value is not None for value in line)]
        return [None if None in values else sum(values) for values in zip(*lines, strict=True)]


def series_of(calculator: EfficiencyCalculator, max_columns: int) -> Series:
    tracks, span = calculator.usage.tracks, calculator.until - calculator.since
    interval = max((node.interval for node in tracks), default=1)
    count = max(min(max_columns, round(span / interval)), 1)
    columns = Columns(calculator.since - (0 if span else interval), (span or interval) / count, count)
    lines: dict[str, dict[str, PlotLine]] = {measure: {} for measure in MEASURES}
    blank: PlotLine = [None] * count
    for stats, node in zip(calculator.per_node, calculator.timelines.values(), strict=False):
        found = _lines(columns, node, tracks.get(node)) if node and stats.coverage else [blank] * len(MEASURES)
        for measure, line in zip(MEASURES, found, strict=True):
            lines[measure][stats.node] = line
    return Series(columns, lines)


def _lines(columns: Columns, node: SampleTimeline, track: NodeUsage | None) -> list[PlotLine]:
    """Return one node's mean cores, peak memory and mean GPUs. They are zero where samples show no job process."""
    seconds, cores, memory, gpus = ([0.0] * columns.count for _ in range(4))
    for point in track.points if track else ():
        for n, share in columns.shares(point.time - point.seconds, point.time):
            seconds[n] += share
            cores[n] += point.cores * share
            gpus[n] += point.gpus * share
            memory[n] = max(memory[n], point.memory_kb)
    missing = [0.0] * columns.count
    for start, end in node.gaps(columns.start, columns.end):
        for n, share in columns.shares(start, end):
            missing[n] += share
    # The time between the job's last sample and its end was not measured.
    unseen = track.last if track and columns.end - track.last < GAP_INTERVALS * node.interval else math.inf
    gaps = [
        lost > 0.99 * columns.width or (not seen and (lost > 0 or middle > unseen))
        for lost, seen, middle in zip(missing, seconds, columns.middles(), strict=True)
    ]
    means = ([total / (seen or 1) for total, seen in zip(line, seconds, strict=True)] for line in (cores, gpus))
    return [
        [None if gap else round(value, 3) for value, gap in zip(line, gaps, strict=True)]
        for line in (next(means), memory, next(means))
    ]

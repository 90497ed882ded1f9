"""A job's usage over time, in bins of equal width for plots. A value of None is a gap."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import Figure, Unknown
from collector.jobs.node_figures import NodeFigures
from collector.jobs.usage import NodeUsage, Point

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
    span, nodes = calculator.span, calculator.nodes
    seconds = span.until - span.since
    interval = max((usage.timeline.interval for node in nodes if (usage := node.cpu_usage or node.cgroup)), default=1)
    count = max(min(max_bins, round(seconds / interval)), 1)
    # A job that took no time is shown as the one interval before it.
    start, width = (span.since, seconds / count) if seconds else (span.since - interval, interval)
    bins = TimeBins(start, width, count)
    lines: dict[str, dict[str, PlotLine]] = {measure: {} for measure in MEASURES}
    for node in nodes:
        lines["cores"][node.name] = _line(bins, node, node.cpu, node.cpu_usage, _means)
        lines["memory_kb"][node.name] = _line(bins, node, node.memory, node.memory_usage, _peaks)
        lines["gpus"][node.name] = _gpu_line(bins, node)
    return Series(bins, lines)


def _points(usage: NodeUsage | None) -> list[Point]:
    return (usage.points or []) if usage else []


def _seconds_in_bins(bins: TimeBins, ranges: Iterable[tuple[float, float]]) -> list[float]:
    seconds = [0.0] * bins.count
    for start, end in ranges:
        for index, overlap_seconds in bins.overlaps(start, end):
            seconds[index] += overlap_seconds
    return seconds


def _measured_seconds(bins: TimeBins, points: list[Point]) -> list[float]:
    return _seconds_in_bins(bins, ((point.time - point.seconds, point.time) for point in points))


def _means(bins: TimeBins, points: list[Point]) -> list[float]:
    totals = [0.0] * bins.count
    for point in points:
        for index, overlap_seconds in bins.overlaps(point.time - point.seconds, point.time):
            totals[index] += point.load * overlap_seconds
    return [total / (seconds or 1) for total, seconds in zip(totals, _measured_seconds(bins, points), strict=True)]


def _peaks(bins: TimeBins, points: list[Point]) -> list[float]:
    peaks = [0.0] * bins.count
    for point in points:
        for index, _ in bins.overlaps(point.time - point.seconds, point.time):
            peaks[index] = max(peaks[index], point.memory_kb)
    return peaks


def _gaps(bins: TimeBins, node: NodeFigures, usage: NodeUsage | None) -> list[bool]:
    """Return for each bin whether the node has no reading in it. After a resize gave the node up, none is missing."""
    timeline = usage.timeline if usage else node.node
    if timeline is None:
        return [True] * bins.count
    missing = _seconds_in_bins(bins, timeline.gaps(node.since, node.until))
    measured = _measured_seconds(bins, _points(usage))
    # The time between the job's last reading and its end was not measured.
    unmeasured_from = math.inf
    if usage and bins.end - usage.last < GAP_INTERVALS * timeline.interval:
        unmeasured_from = usage.last
    gaps = []
    for missing_seconds, measured_seconds, middle in zip(missing, measured, bins.middles(), strict=True):
        is_all_missing = missing_seconds > 0.99 * bins.width
        is_unknown = not measured_seconds and (missing_seconds > 0 or middle > unmeasured_from)
        gaps.append(is_all_missing or is_unknown)
    return gaps


def _with_gaps(values: list[float], gaps: list[bool]) -> PlotLine:
    return [None if is_gap else round(value, 3) for value, is_gap in zip(values, gaps, strict=True)]


def _line(
    bins: TimeBins,
    node: NodeFigures,
    figure: Figure,
    usage: NodeUsage | None,
    summarise: Callable[[TimeBins, list[Point]], list[float]],
) -> PlotLine:
    """Return one node's CPU or memory line. It is zero where readings show nothing of the job."""
    if isinstance(figure, Unknown):
        return [None] * bins.count
    return _with_gaps(summarise(bins, _points(usage)), _gaps(bins, node, usage))


def _gpu_line(bins: TimeBins, node: NodeFigures) -> PlotLine:
    """Return one node's GPU line. It also has a gap where the job was sampled, but its GPU load is unknown."""
    if isinstance(node.gpu, Unknown):
        return [None] * bins.count
    processes = node.processes
    points = (processes.gpus.points or []) if processes and processes.gpus else []
    sampled = _measured_seconds(bins, _points(processes))
    gaps = [
        is_gap or (sampled_seconds > 0 and not gpu_seconds)
        for is_gap, sampled_seconds, gpu_seconds in zip(
            _gaps(bins, node, processes), sampled, _measured_seconds(bins, points), strict=True
        )
    ]
    return _with_gaps(_means(bins, points), gaps)

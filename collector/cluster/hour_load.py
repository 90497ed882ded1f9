"""The load of a cluster's nodes in one hour, from their summaries. This module does no I/O."""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add, mul
from typing import NamedTuple

from msgspec import Struct

from collector.archive.gaps import GAP_INTERVALS, MIN_SAMPLES, estimate_interval
from collector.summaries.processes import LONGEST_INTERVAL
from spool.records.hosts import canonical_names
from spool.records.times import HOUR
from spool.records.usage import NodeSeries, ReadingTimes, Usage

MEASURES = ("cores", "busy_cores", "gpus", "measured_gpus", "busy_gpus")
_MINUTE = 60


class LoadBin(NamedTuple):
    """One node's mean of each measure in a part of the hour. Times are seconds since the hour's start."""

    start: float
    end: float
    values: tuple[float, ...]


class HourLoad(Struct):
    """Most nodes are sampled throughout the hour. Those are added up, and only the others have bins of their own."""

    whole_nodes: list[str] = []
    #: For each minute: the sum of those nodes for each measure.
    by_minute: list[list[float]] = []
    #: For each of those nodes in turn: its mean of each measure, as an array of doubles.
    whole_means: bytes = b""
    partial_nodes: dict[str, list[LoadBin]] = {}
    #: By node: when its samples had zero for a GPU's load. Under MIG they always do, so it may not be a measurement.
    zero_gpu_times: dict[str, list[tuple[float, float]]] = {}

    def integrals(self, start: float, end: float) -> list[float]:
        """Return the integral of each measure of the whole nodes over a part of the hour."""
        minutes = list(_minutes(start, end)) if self.by_minute else []
        weights = [seconds for _, seconds in minutes]
        columns = zip(*(self.by_minute[minute] for minute, _ in minutes), strict=True)
        return [sum(map(mul, column, weights)) for column in columns] or [0.0] * len(MEASURES)


class NodeLoad(NamedTuple):
    """The part of a summary that is needed here."""

    node: str
    sample_times: ReadingTimes
    series: list[NodeSeries]


def node_loads(summaries: Iterable[Usage]) -> list[NodeLoad]:
    return [NodeLoad(usage.node, usage.sample_times, usage.load) for usage in summaries if usage.sample_times]


def _minutes(start: float, end: float) -> Iterator[tuple[int, float]]:
    """Yield each minute of the hour that a range overlaps, with the seconds of the overlap."""
    for minute in range(int(max(start, 0) // _MINUTE), math.ceil(min(end, HOUR) / _MINUTE)):
        yield minute, min(end, (minute + 1) * _MINUTE) - max(start, minute * _MINUTE)


def hour_load(this_hour: Sequence[NodeLoad], next_hour: Sequence[NodeLoad]) -> HourLoad:
    """Return the load of an hour. The time after a node's last sample is in the first bin of the next hour."""
    names = canonical_names(load.node for load in (*this_hour, *next_hour))
    loads_by_node: dict[str, list[tuple[int, NodeLoad]]] = defaultdict(list)
    for offset, loads in ((0, this_hour), (HOUR, next_hour)):
        for load in loads:
            loads_by_node[names[load.node]].append((offset, load))

    result, means = HourLoad(), array("d")
    sums_by_range: dict[tuple[float, float], Sequence[float]] = defaultdict(lambda: [0.0] * len(MEASURES))
    for node, of_node in loads_by_node.items():
        bins, zero_gpu_times = _node_bins(of_node)
        if zero_gpu_times:
            result.zero_gpu_times[node] = zero_gpu_times
        if _is_whole(bins):
            result.whole_nodes.append(node)
            shares = [(end - start) / HOUR for start, end, _ in bins]
            means.extend(sum(map(mul, column, shares)) for column in zip(*(b.values for b in bins), strict=True))
            for start, end, values in bins:
                sums_by_range[start, end] = list(map(add, sums_by_range[start, end], values))
        elif bins:
            result.partial_nodes[node] = bins
    if result.whole_nodes:
        result.whole_means = means.tobytes()
        result.by_minute = [[0.0] * len(MEASURES) for _ in range(HOUR // _MINUTE)]
    for (start, end), sums in sums_by_range.items():
        for minute, seconds in _minutes(start, end):
            for index, value in enumerate(sums):
                result.by_minute[minute][index] += value * seconds / _MINUTE
    return result


def _is_whole(bins: list[LoadBin]) -> bool:
    return [0, *(found.end for found in bins)] == [*(found.start for found in bins), HOUR]


def _node_bins(loads: list[tuple[int, NodeLoad]]) -> tuple[list[LoadBin], list[tuple[float, float]]]:
    """Return a node's bins without its gaps, and the times in which a sample had zero for a GPU's load."""
    bins: list[LoadBin] = []
    zero_gpu_times: list[tuple[float, float]] = []
    for offset, load in loads:
        for series in load.series:
            for index, (start, end) in enumerate(itertools.pairwise([series.start, *series.ends])):
                first, last = max(start + offset, 0), min(end + offset, HOUR)
                if first >= HOUR:
                    break
                if first >= last or (series.readings[index] == 1 and end - start >= _gap_seconds(load, loads)):
                    continue
                bins.append(LoadBin(first, last, _values(series, index, end - start)))
                if series.gpu_source == "sample" and any(percent == 0 for _, percent in _gpu_loads(series, index)):
                    is_continued = zero_gpu_times and zero_gpu_times[-1][1] == first
                    zero_gpu_times.append((zero_gpu_times.pop()[0] if is_continued else first, last))
    return bins, zero_gpu_times


def _gap_seconds(load: NodeLoad, all_loads: list[tuple[int, NodeLoad]]) -> float:
    """Return the shortest step that is a gap. If an hour has too few samples to tell, the other hour's help."""
    if load.sample_times.interval_seconds:
        return GAP_INTERVALS * load.sample_times.interval_seconds
    times = load.sample_times.times
    if len(times) < MIN_SAMPLES:
        times = sorted(offset + time for offset, other in all_loads for time in other.sample_times.times)
    gap_seconds = GAP_INTERVALS * (estimate_interval(times) or 0) if len(times) > 2 else 0
    return gap_seconds if len(times) >= MIN_SAMPLES else max(gap_seconds, LONGEST_INTERVAL)


def _gpu_loads(series: NodeSeries, index: int) -> list[tuple[float, float]]:
    """Return the share and the load of each GPU whose load in a bin is known."""
    return [(gpu.share, gpu.util_percent[index]) for gpu in series.gpus if gpu.util_percent]


def _values(series: NodeSeries, index: int, seconds: float) -> tuple[float, ...]:
    """Return each measure in one bin. A sample's zero for a GPU's load does not count as measured."""
    busy_cores = min(series.cpu_seconds[index] / seconds, series.cpus or math.inf)
    measured_gpus = busy_gpus = 0.0
    for share, percent in _gpu_loads(series, index) if series.gpus else ():
        if percent or series.gpu_source != "sample":
            measured_gpus += share
        busy_gpus += share * percent / 100
    return float(series.cpus or 0), busy_cores, len(series.cards), measured_gpus, busy_gpus

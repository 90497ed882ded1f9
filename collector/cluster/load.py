"""The total and busy cores and GPUs of a cluster's nodes over time, including use outside of jobs."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from collector.cluster.hour_load import MEASURES, HourLoad
from collector.jobs.series import PlotLine, TimeBins
from spool.records.hosts import canonical_names
from spool.records.times import HOUR, hour_of

#: Takes a node and a time. Returns whether the node's GPUs were divided with MIG then.
HasMig = Callable[[str, float], bool]

_MEASURED_GPUS = MEASURES.index("measured_gpus")


@dataclass
class _Integrals:
    """The integral of each measure, and the seconds that they cover."""

    seconds: float = 0
    sums: list[float] = field(default_factory=lambda: [0.0] * len(MEASURES))

    def add(self, values: Iterable[float], seconds: float) -> None:
        self.seconds += seconds
        self.sums = [total + value * seconds for total, value in zip(self.sums, values, strict=True)]

    def means(self) -> list[float]:
        return [total / self.seconds for total in self.sums]


@dataclass
class _Column:
    #: Each hour that it overlaps, with the overlap in seconds since the hour's start.
    hours: list[tuple[HourLoad, float, float]] = field(default_factory=list)
    partial_nodes: dict[str, _Integrals] = field(default_factory=lambda: defaultdict(_Integrals))
    #: The nodes whose samples had zero for a GPU's load.
    zero_gpu_nodes: set[str] = field(default_factory=set)


class Load:
    """In each column, the sum of the nodes' means. A node's mean is that of the time in which it was sampled."""

    def __init__(self, bins: TimeBins, has_mig: HasMig) -> None:
        self._bins = bins
        self._has_mig = has_mig
        self._open: dict[int, _Column] = defaultdict(_Column)
        self._sums: dict[int, list[float]] = {}
        self._has_gpu_load: set[int] = set()

    def add(self, hour: int, load: HourLoad) -> None:
        """Add an hour. The hours must come in order."""
        bins, hour_start = self._bins, hour * HOUR
        self._close_before(hour_start)
        for index, _ in bins.overlaps(hour_start, hour_start + HOUR) if load.whole_nodes else ():
            start = self._start_of(index) - hour_start
            self._open[index].hours.append((load, max(start, 0), min(start + bins.width, HOUR)))
        for node, node_bins in load.partial_nodes.items():
            for start, end, values in node_bins:
                for index, seconds in bins.overlaps(hour_start + start, hour_start + end):
                    self._open[index].partial_nodes[node].add(values, seconds)
        for node, times in load.zero_gpu_times.items():
            for start, end in times:
                for index, _ in bins.overlaps(hour_start + start, hour_start + end):
                    self._open[index].zero_gpu_nodes.add(node)

    def line(self, measure: str) -> PlotLine:
        """Return a measure for each column, or None if no node was sampled."""
        self._close_before(math.inf)
        position = MEASURES.index(measure)
        columns = map(self._sums.get, range(self._bins.count))
        return [round(max(sums[position], 0.0), 2) if sums else None for sums in columns]

    def busy_gpus(self) -> PlotLine:
        """Return the busy GPUs in each column, or None if no GPU's load is known."""
        return [busy if index in self._has_gpu_load else None for index, busy in enumerate(self.line("busy_gpus"))]

    def _start_of(self, index: int) -> float:
        return self._bins.start + index * self._bins.width

    def _close_before(self, time: float) -> None:
        for index in [index for index in self._open if self._start_of(index + 1) < time]:
            column, start = self._open.pop(index), self._start_of(index)
            sums = self._sums[index] = self._sums_of(column, start)
            is_measured = round(sums[_MEASURED_GPUS], 2) > 0
            if is_measured or not all(self._has_mig(node, start) for node in column.zero_gpu_nodes):
                self._has_gpu_load.add(index)

    def _sums_of(self, column: _Column, column_start: float) -> list[float]:
        """Return the sum of the nodes' means. Only the nodes that have a gap in the column are looked at one by one."""
        width = self._bins.width
        parts = [[total / width for total in load.integrals(start, end)] for load, start, end in column.hours]
        hour_count = math.ceil((column_start + width) / HOUR) - hour_of(column_start)
        whole_hours: Counter[str] = Counter()
        for load, _, _ in column.hours:
            whole_hours.update(load.whole_nodes)
        with_gaps = {node for node, count in whole_hours.items() if count != hour_count} | column.partial_nodes.keys()

        names = canonical_names(with_gaps)
        by_node: dict[str, _Integrals] = defaultdict(_Integrals)
        for node, integrals in column.partial_nodes.items():
            by_node[names[node]].add(integrals.means(), integrals.seconds)
        counted_already = _Integrals()
        for load, start, end in column.hours if with_gaps else ():
            all_means = array("d", load.whole_means)
            for position in [position for position, node in enumerate(load.whole_nodes) if node in with_gaps]:
                means = all_means[position * len(MEASURES) : (position + 1) * len(MEASURES)]
                by_node[names[load.whole_nodes[position]]].add(means, end - start)
                counted_already.add(means, end - start)
        parts.append([-total / width for total in counted_already.sums])
        parts += [integrals.means() for integrals in by_node.values() if integrals.seconds > 0]
        return [sum(values) for values in zip(*parts, strict=True)]

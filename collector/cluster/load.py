"""The total and busy cores and GPUs of a cluster's nodes over time, including use outside of jobs."""

import itertools
import math
from collections import defaultdict

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.capacity import CapacityOf
from collector.jobs.series import PlotLine, TimeBins
from collector.jobs.timeline import SampleTimeline
from collector.summaries.processes import LONGEST_INTERVAL
from spool.records.usage import NodeSeries, Usage

_MEASURES = ("cores", "busy_cores", "gpus", "measured_gpus", "busy_gpus")


def _values(series: NodeSeries, index: int, seconds: float, hides_load: bool) -> tuple[float, ...]:
    """Return 1, and then each measure in one bin. Under MIG, a sample has zero for a GPU's load, which hides it."""
    busy_cores = min(series.cpu_seconds[index] / seconds, series.cpus or math.inf)
    loads = [(gpu.share, gpu.util_percent[index]) for gpu in series.gpus if gpu.util_percent]
    measured_gpus = sum(share for share, percent in loads if percent or not hides_load)
    busy_gpus = sum(share * percent / 100 for share, percent in loads)
    return 1, series.cpus or 0, busy_cores, len(series.cards), measured_gpus, busy_gpus


class Load:
    def __init__(self, bins: TimeBins, capacity_of: CapacityOf) -> None:
        self._capacity_of = capacity_of
        self._columns = bins
        #: By node: its latest column, with the sampled seconds and each measure's sum in that column.
        self._open: dict[SampleTimeline, tuple[int, list[float]]] = {}
        self._sums: dict[int, list[float]] = defaultdict(lambda: [0.0] * len(_MEASURES))

    def add(self, node: SampleTimeline, summary: Usage) -> None:
        """Add a node's hour, without its gaps."""
        hour_start = summary.time.timestamp()
        gap_seconds = max(GAP_INTERVALS * node.interval, 0 if node.stretches else LONGEST_INTERVAL)
        for series in summary.load:
            hides_load = (
                series.gpu_source == "sample" and self._capacity_of(summary.cluster, node.name, hour_start).has_mig
            )
            for index, (start, end) in enumerate(itertools.pairwise([series.start, *series.ends])):
                if start < end and (series.readings[index] > 1 or end - start < gap_seconds):
                    values = _values(series, index, end - start, hides_load)
                    self._add_bin(node, hour_start + start, hour_start + end, values)

    def _add_bin(self, node: SampleTimeline, then: float, time: float, values: tuple[float, ...]) -> None:
        for n, seconds in self._columns.overlaps(then, time):
            if node not in self._open or self._open[node][0] != n:
                self._close(node)
                self._open[node] = n, [0.0] * len(values)
            sums = self._open[node][1]
            for index, value in enumerate(values):
                sums[index] += value * seconds

    def _close(self, node: SampleTimeline) -> None:
        if node in self._open:
            n, (seconds, *sums) = self._open.pop(node)
            self._sums[n] = [total + value / seconds for total, value in zip(self._sums[n], sums, strict=True)]

    def line(self, measure: str) -> PlotLine:
        """Return a measure for each column: the sum of the nodes' means, or None if no node was sampled."""
        for node in list(self._open):
            self._close(node)
        index = _MEASURES.index(measure)
        return [round(self._sums[n][index], 2) if n in self._sums else None for n in range(self._columns.count)]

    def busy_gpus(self) -> PlotLine:
        """Return the busy GPUs in each column, or None if no GPU's load is known."""
        columns = zip(self.line("busy_gpus"), self.line("measured_gpus"), strict=True)
        return [busy if measured else None for busy, measured in columns]

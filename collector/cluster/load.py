"""The total and busy cores and GPUs of a cluster's nodes over time, including use outside of jobs."""

from collections import defaultdict

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.capacity import CapacityOf
from collector.jobs.gpu_devices import NodeGpus, possible_percent, share_of
from collector.jobs.process_usage import MAX_CORES
from collector.jobs.series import PlotLine, TimeBins
from collector.jobs.timeline import SampleTimeline
from spool.records.sonar import SampleAttributes

_MEASURES = ("cores", "busy_cores", "gpus", "measured_gpus", "busy_gpus")
#: Until a node's interval is known, a step of up to this many seconds is not treated as a gap.
_FIRST_STEP_SECONDS = 450


class Load:
    def __init__(self, bins: TimeBins, capacity_of: CapacityOf) -> None:
        self._capacity_of = capacity_of
        self._columns = bins
        self._before: dict[SampleTimeline, tuple[float, int, int]] = {}
        #: By node: its latest column, with the sampled seconds and each measure's sum in that column.
        self._open: dict[SampleTimeline, tuple[int, list[float]]] = {}
        self._sums: dict[int, list[float]] = defaultdict(lambda: [0.0] * len(_MEASURES))

    def add(self, node: SampleTimeline, sample: SampleAttributes, node_gpus: NodeGpus) -> None:
        """Add a sample. It covers the time since the node's previous sample, unless that time is a gap."""
        time, cpus, gpus = sample.time.timestamp(), *((s.cpus, s.gpus) if (s := sample.system) else ([], []))
        then, used, cores = self._before.get(node, (0, 0, 0))
        self._before[node] = time, (total := sum(cpus)), len(cpus)
        if time - then >= max(
            GAP_INTERVALS * node.interval, 0 if node.stretches or node.reported_interval else _FIRST_STEP_SECONDS
        ):
            return
        if cpus and (total < used or cores != len(cpus)):  # a reboot
            return
        uses = (process.cpu_util for job in sample.jobs for process in job.processes)
        busy = min((total - used) / (time - then), cores) if cpus else min(sum(uses) / 100, MAX_CORES)
        loads = [(share_of(device), possible_percent(device.util_percent)) for device in node_gpus.devices]
        if loads and not node_gpus.from_gpu_record and self._capacity_of(sample.cluster, node.name, time).has_mig:
            loads = [(share, percent or None) for share, percent in loads]  # under MIG, a sample has zero
        measured_gpus = sum(share for share, percent in loads if percent is not None)
        busy_gpus = sum(share * (percent or 0) / 100 for share, percent in loads)
        values = (1, cores, busy, len(gpus), measured_gpus, busy_gpus)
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

"""The samplers `meminfo`, `vmstat`, `procstat` and `loadavg`: memory, CPU time and load."""

from collections.abc import Iterator

from collector.node.plugin import Metric
from collector.node.samplers.base import FileSampler, MetricValue, counter

_CPU_MODES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal", "guest", "guest_nice")
_STAT_TOTALS = {
    "intr": counter("interrupts"),
    "ctxt": counter("context_switches"),
    "processes": counter("forks"),
    "softirq": counter("softirqs"),
    "btime": Metric("boot_time", unit="s"),
    "procs_running": Metric("procs_running"),
    "procs_blocked": Metric("procs_blocked"),
}
#: Most `nr_` values in /proc/vmstat are current amounts. These are counters.
_NR_COUNTERS = {"nr_dirtied", "nr_written", "nr_vmscan_write", "nr_vmscan_immediate_reclaim", "nr_throttled_written"}
_NR_COUNTERS |= {"nr_foll_pin_acquired", "nr_foll_pin_released"}
#: How the names of current amounts start.
_VMSTAT_AMOUNTS = ("nr_", "workingset_nodes")


class Meminfo(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        for name, value, *kb_suffix in self.read_rows("/proc/meminfo"):
            name = name.rstrip(":)").replace("(", "_")
            if kb_suffix:
                yield MetricValue(Metric(name, unit="B"), int(value) * 1024)
            else:
                yield MetricValue(Metric(name), int(value))


class Vmstat(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        for name, value in self.read_rows("/proc/vmstat"):
            is_counter = not name.startswith(_VMSTAT_AMOUNTS) or name in _NR_COUNTERS
            yield MetricValue(Metric(name, counter=is_counter), int(value))


class Procstat(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        modes = [counter(mode, "s") for mode in _CPU_MODES]
        for name, *numbers in self.read_rows("/proc/stat"):
            if name.startswith("cpu"):
                device = "" if name == "cpu" else name
                for mode, ticks in zip(modes, numbers, strict=False):
                    yield MetricValue(mode, int(ticks) / self.machine.ticks_per_second, device)
            elif name in _STAT_TOTALS:
                yield MetricValue(_STAT_TOTALS[name], int(numbers[0]))


class Loadavg(FileSampler):
    def read_values(self) -> Iterator[MetricValue]:
        load1, load5, load15, entities = self.machine.read("/proc/loadavg").split()[:4]
        runnable, existing = entities.split("/")
        yield MetricValue(Metric("load1", float), float(load1))
        yield MetricValue(Metric("load5", float), float(load5))
        yield MetricValue(Metric("load15", float), float(load15))
        yield MetricValue(Metric("runnable"), int(runnable))
        yield MetricValue(Metric("existing"), int(existing))

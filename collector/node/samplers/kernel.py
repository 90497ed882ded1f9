"""Memory, CPU time and load."""

from collections.abc import Iterator

from collector.node.plugin import Metric
from collector.node.samplers.base import FileSampler, Reading, counter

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
_RISING_NR = frozenset({"nr_dirtied", "nr_written", "nr_vmscan_write", "nr_vmscan_immediate_reclaim"})


class Meminfo(FileSampler):
    def readings(self) -> Iterator[Reading]:
        for name, value, *in_kb in self.rows("/proc/meminfo"):
            name = name.rstrip(":)").replace("(", "_")
            yield Metric(name, unit="B" if in_kb else ""), "", int(value) * (1024 if in_kb else 1)


class Vmstat(FileSampler):
    def readings(self) -> Iterator[Reading]:
        for name, value in self.rows("/proc/vmstat"):
            yield Metric(name, counter=not name.startswith("nr_") or name in _RISING_NR), "", int(value)


class Procstat(FileSampler):
    def readings(self) -> Iterator[Reading]:
        modes = [counter(mode, "s") for mode in _CPU_MODES]
        for name, *numbers in self.rows("/proc/stat"):
            if name.startswith("cpu"):
                for mode, ticks in zip(modes, numbers, strict=False):
                    yield mode, "" if name == "cpu" else name, int(ticks) / self.machine.ticks_per_second
            elif name in _STAT_TOTALS:
                yield _STAT_TOTALS[name], "", int(numbers[0])


class Loadavg(FileSampler):
    def readings(self) -> Iterator[Reading]:
        row = self.machine.read("/proc/loadavg").split()
        for name, value in zip(("load1", "load5", "load15"), row, strict=False):
            yield Metric(name, float), "", float(value)
        for name, value in zip(("runnable", "existing"), row[3].split("/"), strict=True):
            yield Metric(name), "", int(value)

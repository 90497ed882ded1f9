"""One attempt's usage on one node, according to the processes in `sample` records."""

from collector.jobs.cpu import UnreapedCpuTime, could_be_new, used_between
from collector.jobs.gpu_usage import GpuUsage
from collector.jobs.runs import JobAttempt
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import NodeUsage
from spool.records.sonar import SampleProcess

#: A limit on CPU load. A record may hold any finite number, whose sums and products could overflow.
MAX_CORES = 1e9


class ProcessUsage(NodeUsage):
    __slots__ = ("_first_idle", "_gone", "_last_idle", "_processes", "_unreaped", "gpus", "is_on_gpus", "pids")

    def __init__(self, run: JobAttempt, timeline: SampleTimeline, time: float, processes: list[SampleProcess]) -> None:
        super().__init__(run, timeline, time)
        self.first_cpu_seconds = sum(process.cpu_time for process in processes)
        self.first_cores = min(sum(process.cpu_util for process in processes) / 100, MAX_CORES)
        self.gpus: GpuUsage | None = None
        #: Whether a process in the last sample had a GPU.
        self.is_on_gpus = False
        #: If a caller sets this, it collects the IDs of all processes.
        self.pids: set[int] | None = None
        self._processes: list[SampleProcess] = []
        self._unreaped: UnreapedCpuTime | None = None
        #: The processes that were in the sample before the last one, but not in the last.
        self._gone: list[SampleProcess] = []
        self._first_idle = self._last_idle = timeline.idle

    def add(self, time: float, processes: list[SampleProcess]) -> None:
        """Add a sample. This is the hot path of `jobs`, and is fastest in the usual case of unchanged processes."""
        used = memory_kb = 0
        is_on_gpus = False
        same = len(processes) == len(self._processes) and not self._unreaped
        for new, old in zip(processes, self._processes if same else processes, strict=True):
            gain = new.cpu_time - old.cpu_time
            if gain < 0 or new.pid != old.pid or new.ppid != old.ppid or new.rolledup != old.rolledup:
                same = False
            used += gain
            memory_kb += new.resident_memory
            if new.gpus:
                is_on_gpus = True
        if not same:
            used = self._used_after_change(time - self.last, processes)
        self.cpu_seconds += used
        self._processes = processes
        self.last = time
        self.is_on_gpus = is_on_gpus
        self._last_idle = self.timeline.idle
        self.hour_readings.append((time, self.cpu_seconds, memory_kb))

    def _used_after_change(self, step: float, processes: list[SampleProcess]) -> int:
        """Return the CPU seconds since the last sample, when processes have started or ended.

        A process that one scan missed is recognised again. If one ended during a gap, its last CPU time is lost.
        """
        now = {(p.pid, p.ppid, p.cmd): p for p in processes}
        back = [p for p in self._gone if (new := now.get((p.pid, p.ppid, p.cmd))) and not could_be_new([new], step)]
        self._gone = [p for p in self._processes if p.pid and not p.rolledup and (p.pid, p.ppid, p.cmd) not in now]
        used, self._unreaped = used_between([*self._processes, *back], processes, self._unreaped or {}, step)
        pids = {p.pid for p in processes}
        if self._gone or pids.isdisjoint(p.pid for p in self._processes):
            self.note_lost_counter(step, used)
        if self.pids is not None:
            self.pids |= pids
        return used

    @property
    def idle_node_cpus(self) -> float | None:
        """The mean number of the node's CPUs that nothing used while the attempt ran."""
        (first_seconds, first_idle), (last_seconds, last_idle) = self._first_idle, self._last_idle
        return (last_idle - first_idle) / (last_seconds - first_seconds) if last_seconds > first_seconds else None

    def release(self) -> None:
        self._processes, self._gone = [], []

    def fold(self, keep_points: bool) -> None:
        super().fold(keep_points)
        if self.gpus:
            self.gpus.fold(self.timeline.interval, keep_points)

"""Summarising one job's processes on one node. This module does no I/O."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.summaries.bins import CPU_VARIATION, MEMORY_VARIATION, Bins, number, whole
from collector.summaries.cpu import UnreapedCpuTime, could_be_new, used_between
from collector.summaries.gpus import GpuReading, gpu_loads, gpu_signals
from spool.records.sonar import SampleProcess
from spool.records.usage import ProcessSeries, ProcessTotals

#: A limit on CPU load. A record may hold any finite number, whose sums and products could overflow.
MAX_CORES = 1e9
#: The interval may not be known, so a step of up to this many seconds is never taken for a gap that lost CPU time.
LONGEST_INTERVAL = 450

#: The time, the CPU seconds since the reading before, the memory, the totals read and written, and the GPUs.
#: There are many, so they are plain tuples.
_Reading = tuple[float, int, int, int, int, GpuReading]


class _Change(NamedTuple):
    """The result of comparing two samples in which processes have started or ended."""

    cpu_seconds: int = 0
    lost_process: bool = False
    restarted: bool = False
    #: Whether the job may have started again, although some process IDs are the same.
    total_fell: bool = False


_NO_CHANGE = _Change()


@dataclass
class _Draft:
    """The readings of one series."""

    before: _Reading | None
    first: ProcessTotals
    change: _Change
    last_processes: list[SampleProcess]
    readings: list[_Reading] = field(default_factory=list)


def _totals(processes: list[SampleProcess]) -> ProcessTotals:
    pids = ",".join(map(str, sorted(process.pid for process in processes)))
    totals = ProcessTotals(number(sum(process.cpu_time for process in processes)), zlib.crc32(pids.encode()))
    read_kb, written_kb = sum(p.data_read for p in processes), sum(p.data_written for p in processes)
    if read_kb or written_kb:  # a sample has zero for counters that could not be read
        totals.read_kb, totals.written_kb = whole(read_kb), whole(written_kb)
    return totals


def _without_heirs(before: list[SampleProcess], after: list[SampleProcess]) -> Iterator[SampleProcess]:
    """Yield the processes that have ended, and have no ancestor left in the job that inherits their I/O totals."""
    parents, remaining = {p.pid: p.ppid for p in before if p.pid}, {p.pid for p in after}
    for process in before:
        pid, seen = process.pid, set()
        while pid in parents and pid not in remaining and pid not in seen:
            seen.add(pid)
            pid = parents[pid]
        if pid not in remaining:
            yield process


class ProcessSummariser:
    """Takes a job's samples in time order. Those with a negative time are of the hour before, and only a baseline."""

    def __init__(self) -> None:
        self._last: _Reading | None = None
        self._processes: list[SampleProcess] = []
        self._unreaped: UnreapedCpuTime = {}
        #: The processes that were in the sample before the last one, but not in the last.
        self._gone: list[SampleProcess] = []
        #: The I/O of the processes that have ended and that no other process accounts for.
        self._ended_read_kb = self._ended_written_kb = 0
        self._drafts: list[_Draft] = []

    def note_reboot(self) -> None:
        self._keep_io_of(self._processes)
        self._processes, self._gone, self._unreaped = [], [], {}

    def add(self, time: float, processes: list[SampleProcess], gpus: GpuReading) -> None:
        """Add a sample. This is the hot path, and is fastest in the usual case of unchanged processes."""
        used = memory_kb = read_kb = written_kb = 0
        last = self._last
        same = len(processes) == len(self._processes) and not self._unreaped
        for new, old in zip(processes, self._processes if same else processes, strict=True):
            gain = new.cpu_time - old.cpu_time
            if gain < 0 or new.pid != old.pid or new.ppid != old.ppid or new.rolledup != old.rolledup:
                same = False
            used += gain
            memory_kb += new.resident_memory
            read_kb += new.data_read
            written_kb += new.data_written
        change, starts_series = _NO_CHANGE, False
        if not same and last:
            step = time - last[0]
            change = self._compare(step, processes)
            used = change.cpu_seconds
            starts_series = change.restarted or change.total_fell or (change.lost_process and step > LONGEST_INTERVAL)
        read_kb += self._ended_read_kb
        written_kb += self._ended_written_kb
        reading = self._last = time, used, memory_kb, read_kb, written_kb, gpus
        self._processes = processes
        if time < 0:
            return
        if starts_series or not self._drafts or (last and gpus is not last[5] and gpus.state != last[5].state):
            first = _totals(processes)
            first.busy_cores = number(min(sum(process.cpu_util for process in processes) / 100, MAX_CORES), 4)
            self._drafts.append(_Draft(last, first, change, processes))
        draft = self._drafts[-1]
        draft.readings.append(reading)
        draft.last_processes = processes

    def _compare(self, step: float, processes: list[SampleProcess]) -> _Change:
        """Compare a sample with the last one. A process that one scan missed is recognised again."""
        before = self._processes
        now = {(p.pid, p.ppid, p.cmd): p for p in processes}
        back = [p for p in self._gone if (new := now.get((p.pid, p.ppid, p.cmd))) and not could_be_new([new], step)]
        self._gone = [p for p in before if p.pid and not p.rolledup and (p.pid, p.ppid, p.cmd) not in now]
        used, self._unreaped = used_between([*before, *back], processes, self._unreaped, step)
        self._keep_io_of(_without_heirs(before, processes))
        for process in _without_heirs(back, before):
            self._ended_read_kb -= process.data_read
            self._ended_written_kb -= process.data_written
        restarted = {p.pid for p in processes}.isdisjoint(p.pid for p in before)
        total_fell = sum(p.cpu_time for p in processes) < sum(p.cpu_time for p in before)
        return _Change(used, bool(self._gone) or restarted, restarted, total_fell)

    def _keep_io_of(self, ended: Iterable[SampleProcess]) -> None:
        for process in ended:
            self._ended_read_kb += process.data_read
            self._ended_written_kb += process.data_written

    def series(self, gap_seconds: float) -> list[ProcessSeries]:
        return [_series(draft, gap_seconds) for draft in self._drafts]


def _series(draft: _Draft, gap_seconds: float) -> ProcessSeries:
    times, cpu_seconds, memory_kb, read_kb, written_kb, gpus = zip(*draft.readings, strict=True)
    start, _, _, read_before, written_before, _ = draft.before or (times[0], 0, 0, None, None, None)
    bins = Bins(start, times, gap_seconds)
    bins.divide_where_varying(
        [(bins.rates(cpu_seconds), CPU_VARIATION), (memory_kb, MEMORY_VARIATION), *gpu_signals(gpus)]
    )
    series = ProcessSeries(
        start=bins.start,
        ends=bins.ends,
        readings=bins.readings,
        first=draft.first,
        last=_totals(draft.last_processes),
        cpu_seconds=bins.sums(cpu_seconds),
        memory_kb=bins.peaks(memory_kb),
        lost_process=draft.change.lost_process,
        restarted=draft.change.restarted,
        gpu_source=gpus[0].state.source,
        node_devices=gpus[0].state.node_devices,
        gpus=gpu_loads(gpus, bins),
    )
    if any(read_kb) or any(written_kb):
        series.read_kb = bins.counter_gains(read_before, read_kb)
        series.written_kb = bins.counter_gains(written_before, written_kb)
    return series

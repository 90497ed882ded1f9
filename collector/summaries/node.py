"""Summarising the load of a whole node. This module does no I/O."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import astuple, replace

from collector.summaries.bins import CPU_VARIATION, Bins
from collector.summaries.gpus import GpuReading, gpu_loads, gpu_signals
from collector.summaries.processes import MAX_CORES
from spool.records.sonar import SampleAttributes, SampleDisk, SampleGpu, SampleSystem
from spool.records.usage import Card, NodeSeries

#: The positions of the sectors that were read and written in a line of /proc/diskstats. A sector is half a KiB.
_READ_SECTORS, _WRITTEN_SECTORS = 2, 6
#: These devices pass their I/O on to disks, or have none.
_VIRTUAL_DISKS = ("dm-", "loop", "md", "ram", "zram")
_NO_SYSTEM = SampleSystem()


class _Reading(Struct, gc=False):
    time: float
    #: The counters of the CPUs, added up.
    cpu_seconds: int
    #: Only for a sample without such counters: the load of its processes.
    busy_cores: float
    memory_kb: int
    load_average: float
    read_kb: int
    written_kb: int
    gpus: GpuReading
    cards: list[SampleGpu]


class _Hardware(Struct, gc=False):
    """What stays the same throughout a series."""

    cpus: int
    #: The index of each GPU, and whether it is failing.
    cards: tuple[tuple[int, bool], ...]
    has_memory: bool
    disks: tuple[str, ...]


@dataclass
class _Draft:
    """The readings of one series."""

    before: _Reading | None
    hardware: _Hardware
    readings: list[_Reading] = field(default_factory=list)


@functools.lru_cache(maxsize=64)
def _whole_disks(names: tuple[str, ...]) -> frozenset[str]:
    """Return the disks without their partitions, such as `sda1` and `nvme0n1p1`, which would count their I/O twice."""
    real = {name for name in names if not name.startswith(_VIRTUAL_DISKS)}

    def is_partition(name: str) -> bool:
        stem = name.rstrip("0123456789")
        return stem != name and (stem in real or (stem.endswith("p") and stem[:-1] in real))

    return frozenset(name for name in real if not is_partition(name))


def _disk_totals_kb(disks: list[SampleDisk], names: tuple[str, ...]) -> tuple[int, int]:
    wanted = _whole_disks(names)
    read = written = 0
    for disk in disks:
        if disk.name in wanted and len(disk.stats) > _WRITTEN_SECTORS:
            read += disk.stats[_READ_SECTORS]
            written += disk.stats[_WRITTEN_SECTORS]
    return read // 2, written // 2


class NodeSummariser:
    """Takes a node's samples in time order. Those with a negative time are of the hour before, and only a baseline."""

    def __init__(self) -> None:
        self._last: _Reading | None = None
        self._hardware = _Hardware(0, (), False, ())
        self._drafts: list[_Draft] = []

    def note_reboot(self) -> None:
        self._last = None

    def add(self, time: float, sample: SampleAttributes, gpus: GpuReading) -> None:
        system = sample.system or _NO_SYSTEM
        cards = tuple([(card.index, card.failing > 0) for card in system.gpus]) if system.gpus else ()
        disks = tuple([disk.name for disk in system.disks])
        hardware = _Hardware(len(system.cpus), cards, system.used_memory > 0, disks)
        busy_cores = 0.0
        if not system.cpus:
            busy_cores = min(sum(process.cpu_util for job in sample.jobs for process in job.processes) / 100, MAX_CORES)
        read_kb, written_kb = _disk_totals_kb(system.disks, hardware.disks)
        load_average = min(system.load1, MAX_CORES)
        reading = _Reading(
            time, sum(system.cpus), busy_cores, system.used_memory, load_average, read_kb, written_kb, gpus, system.gpus
        )
        last, earlier_hardware = self._last, self._hardware
        self._last, self._hardware = reading, hardware
        if time < 0:
            return
        if last is None or hardware.cpus != earlier_hardware.cpus or reading.cpu_seconds < last.cpu_seconds:
            self._drafts.append(_Draft(None, hardware))
        elif hardware.disks != earlier_hardware.disks:  # a new disk's totals are not a gain
            self._drafts.append(_Draft(replace(last, read_kb=read_kb, written_kb=written_kb), hardware))
        elif not self._drafts or hardware != earlier_hardware or gpus.state != last.gpus.state:
            self._drafts.append(_Draft(last, hardware))
        self._drafts[-1].readings.append(reading)

    def series(self, gap_seconds: float) -> list[NodeSeries]:
        return [_series(draft, gap_seconds) for draft in self._drafts]


def _card(readings: Sequence[SampleGpu]) -> Card:
    return Card(readings[0].index, readings[0].failing > 0, max(reading.temperature for reading in readings) or None)


def _series(draft: _Draft, gap_seconds: float) -> NodeSeries:
    times, counters, busy_cores, memory_kb, load_averages, read_kb, written_kb, gpus, cards = zip(
        *map(astuple, draft.readings), strict=True
    )
    before, hardware = draft.before or draft.readings[0], draft.hardware
    bins = Bins(before.time, times, gap_seconds)
    gains = [total - earlier for earlier, total in zip([before.cpu_seconds, *counters], counters, strict=False)]
    bins.divide_where_varying([(bins.rates(gains) if hardware.cpus else busy_cores, CPU_VARIATION), *gpu_signals(gpus)])
    series = NodeSeries(
        start=bins.start,
        ends=bins.ends,
        readings=bins.readings,
        cpu_seconds=bins.sums(gains) if hardware.cpus else bins.integrals(busy_cores),
        cpus=hardware.cpus or None,
        cards=[_card(readings) for readings in zip(*cards, strict=True)],
        gpu_source=gpus[0].state.source,
        gpus=gpu_loads(gpus, bins),
    )
    # A sample has zero for what it does not report.
    if hardware.has_memory:
        series.memory_kb = bins.peaks(memory_kb)
    if any(load_averages):
        series.load_average = bins.means(load_averages, 1)
    if _whole_disks(hardware.disks):
        series.read_kb = bins.counter_gains(before.read_kb, read_kb)
        series.written_kb = bins.counter_gains(before.written_kb, written_kb)
    return series

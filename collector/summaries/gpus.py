"""Summarising the loads of GPUs, for a job or for the whole node. This module does no I/O."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from collector.summaries.bins import GPU_VARIATION, Bins, Signal, number
from collector.summaries.gpu_devices import NodeGpus, is_shared, percent_from_device, possible_percent, share_of
from spool.records.gpu import GpuDevice
from spool.records.usage import GpuLoad

_MAX_PROBLEM_LENGTH = 300


class _DeviceState(Struct, gc=False):
    """What stays the same about a device throughout a series."""

    card_index: int
    uuid: str | None
    mig: bool
    share: float
    has_load: bool
    has_memory: bool
    problem: str | None
    shared: bool
    unattributed: bool


class GpuState(Struct, gc=False):
    """What stays the same throughout a series. When it changes, a new series begins."""

    source: str | None = None
    node_devices: int = 0
    devices: tuple[_DeviceState, ...] = ()


class GpuReading(Struct, gc=False):
    state: GpuState
    #: For each of the state's devices. An unknown value is zero here.
    percents: Sequence[float] = ()
    memory_kb: Sequence[int] = ()


NO_READING = GpuReading(GpuState())


class _DeviceReading(Struct, gc=False):
    device: GpuDevice
    percent: float | None
    memory_kb: int | None
    shared: bool = False
    unattributed: bool = False


def job_reading(job_id: int, gpus: NodeGpus) -> GpuReading:
    """Return a job's load on its devices, and the load of the devices that list no job and so may be the job's."""
    found = []
    for device, job in gpus.by_job.get(job_id, ()):
        percent = job.util_percent
        if not percent or percent > 100:
            percent = percent_from_device(job_id, device, possible_percent(percent))
        shared = len(device.jobs or ()) > 1 and is_shared(job_id, device)
        found.append(_DeviceReading(device, percent, job.memory_kb, shared))
    for device in gpus.unattributed:
        found.append(_DeviceReading(device, possible_percent(device.util_percent), None, unattributed=True))
    return _reading(gpus, found)


def node_reading(gpus: NodeGpus) -> GpuReading:
    """Return the load of each of the node's devices."""
    return _reading(gpus, [_DeviceReading(d, possible_percent(d.util_percent), d.memory_kb) for d in gpus.devices])


def _reading(gpus: NodeGpus, found: list[_DeviceReading]) -> GpuReading:
    if not gpus.devices:
        return NO_READING
    states = tuple(
        _DeviceState(
            device.index,
            device.uuid,
            device.mig,
            share_of(device) if device.mig else 1,
            percent is not None,
            memory_kb is not None,
            device.problem if percent is None else None,
            shared,
            unattributed,
        )
        for device, percent, memory_kb, shared, unattributed in map(astuple, found)
    )
    return GpuReading(
        GpuState("gpu" if gpus.from_gpu_record else "sample", len(gpus.devices), states),
        [reading.percent or 0 for reading in found],
        [reading.memory_kb or 0 for reading in found],
    )


def gpu_signals(readings: Sequence[GpuReading]) -> Iterator[Signal]:
    """Yield the total load of readings that have one state."""
    if readings[0].percents:
        yield [sum(reading.percents) / len(reading.percents) for reading in readings], GPU_VARIATION


def gpu_loads(readings: Sequence[GpuReading], bins: Bins) -> list[GpuLoad]:
    """Return the load of each device in readings that have one state."""
    loads = []
    for position, device in enumerate(readings[0].state.devices):
        load = GpuLoad(device.card_index, device.uuid, device.mig, device.share)
        load.shared, load.unattributed = device.shared, device.unattributed
        if device.has_load:
            percents = [reading.percents[position] for reading in readings]
            load.util_percent, load.peak_percent = bins.means(percents, 2), number(max(percents))
        elif device.problem:
            load.problem = device.problem[:_MAX_PROBLEM_LENGTH]
        if device.has_memory:
            load.memory_kb = bins.peaks([reading.memory_kb[position] for reading in readings])
        loads.append(load)
    return loads

"""The GPUs of a node at the time of a sample, with unknown loads kept apart from zero."""

import math
from collections import defaultdict
from collections.abc import Iterable

from slurm.gres import mig_share
from spool.records.gpu import GpuDevice, GpuJob, Gpus
from spool.records.sonar import SampleAttributes, SampleGpu

#: A device with a lower load than this is not in use.
BUSY_PERCENT = 1
#: A GPU that draws this share of its power limit is working, whatever load it reports.
_WORKING_POWER_SHARE = 0.5
#: The driver reserves less memory than this on a GPU that has no process.
_MAX_RESERVED_KB = 2 << 20


class GpuRecords:
    """Finds the `gpu` record that was written with a sample. Both must be of one node, and come in time order."""

    def __init__(self, records: Iterable[Gpus]) -> None:
        self._records = iter(records)
        self._current: Gpus | None = None
        self._second: float = -1

    def devices_at(self, sample: SampleAttributes) -> list[GpuDevice] | None:
        if self._second == math.inf:
            return None
        wanted = int(sample.time.timestamp())
        while self._second < wanted:
            self._current = next(self._records, None)
            if self._current is None:
                self._second = math.inf
                return None
            self._second = int(self._current.time.timestamp())
        return self._current.devices if self._current and self._second == wanted else None


def share_of(device: GpuDevice) -> float:
    """Return the share of a whole GPU that a device is."""
    return (device.mig_profile and mig_share(device.mig_profile)) or min(device.share or 1, 1)


def possible_percent(percent: float | None) -> float | None:
    return percent if percent is not None and percent <= 100 else None


class NodeGpus:
    """The devices of one sample, arranged so that each job can look up its own."""

    __slots__ = ("by_job", "devices", "from_gpu_record", "unattributed")

    def __init__(self, devices: list[GpuDevice], from_gpu_record: bool) -> None:
        self.devices = devices
        self.from_gpu_record = from_gpu_record
        #: Each job's devices, with what its processes use of each.
        self.by_job: dict[int, list[tuple[GpuDevice, GpuJob]]] = defaultdict(list)
        #: The devices that list no job, but are busy or cannot list their processes.
        self.unattributed: list[GpuDevice] = []
        for device in devices:
            has_job = False
            for job in device.jobs or ():
                if job.job_id:
                    self.by_job[job.job_id].append((device, job))
                    has_job = True
            if not has_job and _may_be_busy(device):
                self.unattributed.append(device)


def _may_be_busy(device: GpuDevice) -> bool:
    if device.jobs is None:
        return True
    return device.jobs != [] if device.util_percent is None else device.util_percent >= BUSY_PERCENT


NO_GPUS = NodeGpus([], from_gpu_record=False)


def percent_from_device(job_id: int, device: GpuDevice, percent: float | None) -> float | None:
    """Return a job's load if that of its processes, `percent`, is zero or unknown. The device's own load may tell."""
    jobs, device_percent = device.jobs or [], possible_percent(device.util_percent)
    is_contradicted = (device_percent or 0) >= BUSY_PERCENT and not any(job.util_percent for job in jobs)
    if percent == 0 and not is_contradicted:
        return 0
    return device_percent if device_percent == 0 or not is_shared(job_id, device) else None


def is_shared(job_id: int, device: GpuDevice) -> bool:
    """Return whether another job has a process on the device."""
    return any(job.job_id not in (job_id, 0) for job in device.jobs or ())


def devices_in(sample: SampleAttributes) -> list[GpuDevice]:
    """Return the GPUs of a sample that has no `gpu` record.

    A sample has zero for a load that could not be read. So a zero that other readings contradict becomes unknown.
    """
    #: By card and job.
    loads: dict[str | int, dict[int, GpuJob]] = {}
    indexes = {}
    for job in sample.jobs:
        job_id = 0 if job.epoch else job.job
        for process in job.processes:
            for use in process.gpus:
                key = use.uuid or use.index
                percent = use.gpu_util if use.gpu_util <= 100 * (process.rolledup + 1) else None
                if key not in loads:
                    loads[key], indexes[key] = {}, use.index
                memory_kb = use.gpu_memory
                if earlier := loads[key].get(job_id):
                    memory_kb += earlier.memory_kb or 0
                    percent = (
                        None if percent is None or earlier.util_percent is None else percent + earlier.util_percent
                    )
                loads[key][job_id] = GpuJob(job_id, 100 if percent and percent > 100 else percent, memory_kb or None)
    cards = sample.system.gpus if sample.system else []
    devices = [_device(card, list(loads.pop(card.uuid or card.index, {}).values())) for card in cards]
    for key, by_job in loads.items():  # the sample does not describe these cards
        jobs = list(by_job.values())
        if str(key).startswith("MIG-"):
            jobs = [GpuJob(job.job_id, job.util_percent or None, job.memory_kb) for job in jobs]
        devices.append(GpuDevice(indexes[key], key if isinstance(key, str) else None, jobs=jobs))
    return devices


def _device(card: SampleGpu, jobs: list[GpuJob]) -> GpuDevice:
    is_unreadable = not card.ce_util and card.power > _WORKING_POWER_SHARE * card.power_limit > 0
    load = None if card.failing or is_unreadable or card.ce_util > 100 else card.ce_util
    device = GpuDevice(card.index, card.uuid or None, util_percent=load, memory_kb=card.memory or None)
    for job in jobs:
        if job.util_percent:  # so the processes' loads can be read
            device.jobs = jobs
            return device
    if jobs or (load == 0 and card.memory < _MAX_RESERVED_KB):
        device.jobs = [GpuJob(job.job_id, memory_kb=job.memory_kb) for job in jobs]
    return device

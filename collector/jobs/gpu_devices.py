"""The GPUs of a node at the time of a sample, with unknown loads kept apart from zero."""

from collections import defaultdict
from collections.abc import Iterable

from collector.jobs.resources import mig_share
from spool.records.gpu import GpuDevice, GpuJob, Gpus
from spool.records.sonar import SampleAttributes, SampleGpu
from spool.records.times import hour_of

#: A device with a lower load than this is not in use.
BUSY_PERCENT = 1
#: A GPU that draws this share of its power limit is working, whatever load it reports.
_WORKING_POWER_SHARE = 0.5
#: The driver reserves less memory than this on a GPU that has no process.
_MAX_RESERVED_KB = 2 << 20


class GpuRecords:
    """Finds the `gpu` record that was written with a sample. Both must come in the archive's order."""

    def __init__(self, records: Iterable[Gpus] = ()) -> None:
        self._records = iter(records)
        self._current: Gpus | None = None
        self._position: tuple[int, str, str, int] = (-1, "", "", 0)

    def devices_at(self, sample: SampleAttributes) -> list[GpuDevice] | None:
        wanted = _position(sample)
        while self._position < wanted:
            self._current = next(self._records, None)
            if self._current is None:
                return None
            self._position = _position(self._current)
        return self._current.devices if self._current and self._position == wanted else None


def _position(record: Gpus | SampleAttributes) -> tuple[int, str, str, int]:
    seconds = record.time.timestamp()
    return hour_of(seconds), record.cluster, record.node, int(seconds)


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
        self.by_job: dict[int, list[GpuDevice]] = {}
        #: The devices that list no job, but are busy or may be.
        self.unattributed: list[GpuDevice] = []
        for device in devices:
            job_ids = {job.job_id for job in device.jobs if job.job_id} if device.jobs else ()
            for job_id in job_ids:
                self.by_job.setdefault(job_id, []).append(device)
            if job_ids:
                continue
            may_be_busy = device.jobs != [] if device.util_percent is None else device.util_percent >= BUSY_PERCENT
            if may_be_busy:
                self.unattributed.append(device)


NO_GPUS = NodeGpus([], from_gpu_record=False)


def job_percent(job_id: int, device: GpuDevice) -> float | None:
    """Return the load of a job's processes. If that is unknown, the device's own load may answer for them."""
    jobs, device_percent = device.jobs or [], possible_percent(device.util_percent)
    percent = possible_percent(next(job.util_percent for job in jobs if job.job_id == job_id))
    if percent:
        return percent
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
    cards = {card.uuid or card.index: card for card in sample.system.gpus} if sample.system else {}
    percents: dict[str | int, dict[int, float | None]] = defaultdict(dict)  # by card and job
    indexes = {}
    for job in sample.jobs:
        job_id = 0 if job.epoch else job.job
        for process in job.processes:
            for use in process.gpus:
                key = use.uuid or use.index
                indexes[key] = use.index
                total = percents[key].get(job_id, 0)
                is_possible = total is not None and use.gpu_util <= 100 * (process.rolledup + 1)
                percents[key][job_id] = min((total or 0) + use.gpu_util, 100) if is_possible else None
    devices = [_device(card, percents.get(key, {})) for key, card in cards.items()]
    for key in percents.keys() - cards.keys():
        is_mig = str(key).startswith("MIG-")
        jobs = [GpuJob(job_id, (percent or None) if is_mig else percent) for job_id, percent in percents[key].items()]
        devices.append(GpuDevice(indexes[key], key if isinstance(key, str) else None, jobs=jobs))
    return devices


def _device(card: SampleGpu, percents: dict[int, float | None]) -> GpuDevice:
    has_process_load = any(percents.values())
    is_working = card.power > _WORKING_POWER_SHARE * card.power_limit > 0
    load = None if card.failing or (is_working and not card.ce_util) else possible_percent(card.ce_util)
    device = GpuDevice(card.index, card.uuid or None, util_percent=load)
    if percents or (load == 0 and card.memory < _MAX_RESERVED_KB):
        device.jobs = [GpuJob(job_id, percent if has_process_load else None) for job_id, percent in percents.items()]
    return device

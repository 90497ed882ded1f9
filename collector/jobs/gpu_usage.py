"""One attempt's use of the GPUs of one node."""

from collector.jobs.gpu_devices import (
    BUSY_PERCENT,
    NodeGpus,
    is_shared,
    percent_from_device,
    possible_percent,
    share_of,
)
from collector.jobs.hosts import host_names
from collector.jobs.runs import JobAttempt
from collector.jobs.usage import Point, covered_seconds, thinned
from spool.records.gpu import GpuDevice
from spool.records.hosts import same_host


class GpuUsage:
    """Loads are in whole GPUs, so a busy MIG instance counts with its share."""

    def __init__(self, run: JobAttempt, node: str) -> None:
        self.gpu_seconds = 0.0
        #: The time for which the load is known, and for which it is not.
        self.measured_seconds = 0.0
        self.unknown_seconds = 0.0
        #: The part of `measured_seconds` in which only Sonar's format shows a load of zero. Under MIG it always does.
        self.unconfirmed_seconds = 0.0
        #: The share of a whole GPU of each device that the attempt had, and the devices that were ever busy.
        self.devices: dict[str | int, float] = {}
        self.busy_devices: set[str | int] = set()
        #: The whole GPUs that those MIG instances are part of.
        self.card_indexes: set[int] = set()
        #: Whether another job had a process on one of them.
        self.shared_a_device = False
        #: Why the agent could not read a load.
        self.problem: str | None = None
        self.points: list[Point] = []

        allocated = run.allocated
        #: The number of devices that the attempt should have here.
        self._expected = 1 if allocated.gpu_shares else (allocated.gpus or 0) / (len(host_names(run.hosts)) or 1)
        self._has_whole_gpus = bool(allocated.gpus) and not allocated.has_mig
        by_node = run.gpu_indexes or {}
        self._indexes = by_node.get(node) or next((by_node[name] for name in by_node if same_host(name, node)), None)
        self._last_time = run.start
        #: The time, the load and whether a `gpu` record gave it.
        self._hour_readings: list[tuple[float, float | None, bool]] = []

    def add(self, time: float, job_id: int, gpus: NodeGpus) -> None:
        """Add a reading. It is unknown if the load of any of the job's devices is."""
        loads = []
        for device, percent in gpus.by_job.get(job_id, ()):
            if len(device.jobs or ()) > 1 and is_shared(job_id, device):
                self.shared_a_device = True
            if not percent or percent > 100:
                percent = percent_from_device(job_id, device, possible_percent(percent))
            loads.append(self._add_device(device, percent))
        if gpus.unattributed and len(loads) < self._expected:
            for device in filter(self._may_be_allocated, gpus.unattributed):
                if self._has_to_itself(device, len(gpus.devices)):
                    loads.append(self._add_device(device, possible_percent(device.util_percent)))
                else:
                    self.problem = device.problem or self.problem
                    loads.append(None)
        load = sum(filter(None, loads)) if gpus.devices and None not in loads else None
        self._hour_readings.append((time, load, gpus.from_gpu_record))

    def _add_device(self, device: GpuDevice, percent: float | None) -> float | None:
        """Remember a device of the attempt, and return the attempt's load on it in whole GPUs."""
        name = device.uuid or device.index
        share = self.devices[name] = share_of(device) if device.mig else 1
        if device.mig:
            self.card_indexes.add(device.index)
        if percent is None:
            self.problem = device.problem or self.problem
            return None
        if percent >= BUSY_PERCENT:
            self.busy_devices.add(name)
        return share * percent / 100

    def _may_be_allocated(self, device: GpuDevice) -> bool:
        return not self._indexes or not self._has_whole_gpus or device.mig or device.index in self._indexes

    def _has_to_itself(self, device: GpuDevice, device_count: int) -> bool:
        """Return whether the allocation shows that all of the device's load is the job's."""
        if not self._has_whole_gpus or device.mig:
            return False
        return device.index in self._indexes if self._indexes else self._expected >= device_count

    def fold(self, interval: float, keep_points: bool) -> None:
        """Sum up this hour's readings."""
        for time, load, from_gpu_record in self._hour_readings:
            seconds = interval if self._last_time is None else covered_seconds(time - self._last_time, interval)
            self._last_time = time
            if load is None:
                self.unknown_seconds += seconds
                continue
            self.gpu_seconds += load * seconds
            self.measured_seconds += seconds
            if not load and not from_gpu_record:
                self.unconfirmed_seconds += seconds
            if keep_points:
                self.points.append(Point(time, seconds, load))
        self.points = thinned(self.points)
        self._hour_readings = []

"""One attempt's use of the GPUs of one node."""

from collector.jobs.gpu_devices import possible_percent, share_of
from collector.jobs.runs import JobAttempt, host_names
from collector.jobs.usage import Point, covered_seconds, thinned
from spool.records.gpu import GpuDevice
from spool.records.hosts import same_host

#: A device with a lower load than this is not in use.
_BUSY_PERCENT = 1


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

    def add(self, time: float, job_id: int, devices: list[GpuDevice], from_gpu_record: bool) -> None:
        self._hour_readings.append((time, self._load(job_id, devices), from_gpu_record))

    def _load(self, job_id: int, devices: list[GpuDevice]) -> float | None:
        """Return the job's load, or None if that of any of its devices is unknown."""
        if not devices:
            return None
        own = [device for device in devices if any(job.job_id == job_id for job in device.jobs or ())]
        percents = [(device, self._job_percent(job_id, device)) for device in own]
        if len(own) < self._expected:
            for device in filter(self._may_hide_the_job, devices):
                if not self._has_to_itself(device, len(devices)):
                    self.problem = device.problem or self.problem
                    return None
                percents.append((device, possible_percent(device.util_percent)))
        load: float | None = 0.0
        for device, percent in percents:
            name = device.uuid or device.index
            self.devices[name] = share_of(device)
            if device.mig:
                self.card_indexes.add(device.index)
            if percent is None:
                self.problem = device.problem or self.problem
                load = None
                continue
            if percent >= _BUSY_PERCENT:
                self.busy_devices.add(name)
            if load is not None:
                load += self.devices[name] * percent / 100
        return load

    def _job_percent(self, job_id: int, device: GpuDevice) -> float | None:
        """Return the load of the job's processes. If that is unknown, the device's own load may answer for them."""
        jobs = device.jobs or []
        is_alone = all(job.job_id in (job_id, 0) for job in jobs)
        self.shared_a_device |= not is_alone
        percent = possible_percent(next(job.util_percent for job in jobs if job.job_id == job_id))
        if percent is None and (is_alone or device.util_percent == 0):
            return possible_percent(device.util_percent)
        return percent

    def _may_hide_the_job(self, device: GpuDevice) -> bool:
        """Return whether the job may be using a device on which none of its processes is listed."""
        if self._indexes and not device.mig and self._has_whole_gpus and device.index not in self._indexes:
            return False
        if device.jobs == [] or any(job.job_id for job in device.jobs or ()):
            return False
        return device.util_percent is None or device.util_percent >= _BUSY_PERCENT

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

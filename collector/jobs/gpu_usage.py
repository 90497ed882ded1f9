"""One attempt's use of the GPUs of one node."""

from typing import Self

from msgspec import Struct

from collector.jobs.hosts import host_names
from collector.jobs.hourly import HourlyCounts
from collector.jobs.runs import JobAttempt, gpu_indexes_on
from collector.jobs.series_parts import SeriesPart
from collector.jobs.usage import Point, covered_seconds, thinned
from collector.summaries.gpu_devices import BUSY_PERCENT
from spool.records.usage import GpuLoad, ProcessSeries


class GpuUsage(Struct, array_like=True):
    """Loads are in whole GPUs, so a busy MIG instance counts with its share."""

    #: The number of devices that the attempt should have here, and their indexes if a prolog recorded them.
    expected: float
    indexes: list[int] | None
    has_whole_gpus: bool
    last_time: float | None
    #: None if no plot is wanted.
    points: list[Point] | None
    gpu_seconds: float = 0
    #: The time for which the load is known, and for which it is not.
    measured_seconds: float = 0
    unknown_seconds: float = 0
    #: The part of `measured_seconds` in which only Sonar's format shows a load of zero. Under MIG it always does.
    unconfirmed_seconds: float = 0
    #: The share of a whole GPU of each device that the attempt had, and the devices that were ever busy.
    devices: dict[str | int, float] = {}
    busy_devices: set[str | int] = set()
    #: The whole GPUs that those MIG instances are part of.
    card_indexes: set[int] = set()
    #: Whether another job had a process on one of them.
    shared_a_device: bool = False
    #: Why the agent could not read a load.
    problem: str | None = None

    @classmethod
    def of(cls, run: JobAttempt, node: str, keep_points: bool) -> Self:
        allocated = run.allocated
        return cls(
            expected=1 if allocated.gpu_shares else (allocated.gpus or 0) / (len(host_names(run.hosts)) or 1),
            indexes=gpu_indexes_on(run, node),
            has_whole_gpus=bool(allocated.gpus) and not allocated.has_mig,
            last_time=run.start,
            points=[] if keep_points else None,
        )

    def add(self, part: SeriesPart[ProcessSeries], interval: float, hours: HourlyCounts) -> None:
        for time, readings, load in zip(part.ends, part.of(part.series.readings), self._loads(part), strict=True):
            seconds = interval if self.last_time is None else covered_seconds(time - self.last_time, interval, readings)
            self.last_time = time
            if load is None:
                self.unknown_seconds += seconds
                continue
            self.gpu_seconds += load * seconds
            self.measured_seconds += seconds
            hours.add_gpu(time - seconds, time, load * seconds)
            if not load and part.series.gpu_source != "gpu":
                self.unconfirmed_seconds += seconds
            if self.points is not None:
                self.points.append(Point(time, seconds, load))
        self.points = self.points and thinned(self.points)

    def _loads(self, part: SeriesPart[ProcessSeries]) -> list[float | None]:
        """Return the load in each bin. It is unknown if the load of any device that may be the job's is."""
        series, count = part.series, part.high - part.low
        devices = [gpu for gpu in series.gpus if not gpu.unattributed]
        is_known = [series.gpu_source is not None] * count
        for gpu in series.gpus if len(devices) < self.expected else ():
            is_idle = gpu.peak_percent is not None and gpu.peak_percent < BUSY_PERCENT
            if not gpu.unattributed or is_idle or not self._may_be_allocated(gpu):
                continue
            if gpu.util_percent is None:
                self.problem, is_known = gpu.problem or self.problem, [False] * count
            if self._has_to_itself(gpu, series.node_devices):
                devices.append(gpu)
            elif gpu.util_percent:
                percents = zip(is_known, part.of(gpu.util_percent), strict=True)
                is_known = [known and percent < BUSY_PERCENT for known, percent in percents]
        loads = [0.0] * count
        for gpu in devices:
            self._note_device(gpu)
            if gpu.util_percent is None:
                self.problem, is_known = gpu.problem or self.problem, [False] * count
            else:
                loads = [load + gpu.share * p / 100 for load, p in zip(loads, part.of(gpu.util_percent), strict=True)]
        return [load if known else None for load, known in zip(loads, is_known, strict=True)]

    def _note_device(self, gpu: GpuLoad) -> None:
        name = gpu.uuid or gpu.index
        self.devices[name] = gpu.share
        self.shared_a_device = self.shared_a_device or gpu.shared
        if gpu.mig:
            self.card_indexes.add(gpu.index)
        if (gpu.peak_percent or 0) >= BUSY_PERCENT:
            self.busy_devices.add(name)

    def _may_be_allocated(self, gpu: GpuLoad) -> bool:
        return not self.indexes or not self.has_whole_gpus or gpu.mig or gpu.index in self.indexes

    def _has_to_itself(self, gpu: GpuLoad, device_count: int) -> bool:
        """Return whether the allocation shows that all of the device's load is the job's."""
        if not self.has_whole_gpus or gpu.mig:
            return False
        return gpu.index in self.indexes if self.indexes else self.expected >= device_count

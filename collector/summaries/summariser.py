"""Summarising one node's readings of one hour into a `usage` record. This module does no I/O."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from collector.archive.gaps import GAP_INTERVALS, MIN_SAMPLES, estimate_interval
from collector.summaries.bins import number
from collector.summaries.cgroups import CgroupSummariser
from collector.summaries.energy import EnergySummariser
from collector.summaries.gpu_devices import NO_GPUS, GpuRecords, NodeGpus, devices_in
from collector.summaries.gpus import NO_READING, job_reading, node_reading
from collector.summaries.node import NodeSummariser
from collector.summaries.processes import ProcessSummariser
from spool.records.base import Attributes
from spool.records.cgroup import Cgroups
from spool.records.gpu import Gpus
from spool.records.heartbeat import Heartbeat
from spool.records.metrics import Metrics
from spool.records.sensor import Sensor
from spool.records.sonar import SampleAttributes, SampleJob
from spool.records.times import HOUR, moment
from spool.records.usage import JobUsage, ReadingTimes, Usage

#: The boot time that a node reports varies by up to this much when its clock is adjusted.
BOOT_JITTER_SECONDS = 60


class _Times:
    """The times of a node's records of one type."""

    def __init__(self) -> None:
        self.last = -math.inf
        self.in_hour: list[float] = []
        self.reported_interval: float | None = None

    def accept(self, time: float) -> bool:
        """Add a time, and return whether it is new. If not, two programs sample this node."""
        if time <= self.last:
            return False
        self.last = time
        if time >= 0:
            self.in_hour.append(time)
        return True

    def gap_seconds(self) -> float:
        """Return the shortest step that may be a gap. If the interval is unknown, any step may be."""
        estimate = estimate_interval(self.in_hour) if len(self.in_hour) >= MIN_SAMPLES else None
        return GAP_INTERVALS * (self.reported_interval or estimate or 0)

    def summary(self) -> ReadingTimes | None:
        interval = self.reported_interval and number(self.reported_interval)
        return ReadingTimes(self.in_hour, interval) if self.in_hour else None


class Summariser:
    """Takes a node's records of each type in time order. Those of the hour before serve only as a baseline."""

    def __init__(self, cluster: str, node: str, hour: int) -> None:
        self._cluster, self._name = cluster, node
        self._start = hour * HOUR
        self._sample_times, self._cgroup_times = _Times(), _Times()
        self._node = NodeSummariser()
        self._energy = EnergySummariser()
        self._processes: dict[int, ProcessSummariser] = defaultdict(ProcessSummariser)
        self._cgroups: dict[int, CgroupSummariser] = defaultdict(CgroupSummariser)
        self._users: dict[int, str] = {}
        self._boot_text = ""
        self._boot_time: float | None = None
        self._boots: list[int] = []

    def _offset(self, record: Attributes) -> float:
        seconds = record.time.timestamp() - self._start
        return int(seconds) if seconds.is_integer() else math.floor(seconds * 1000 + 0.001) / 1000

    def add_heartbeats(self, beats: Iterable[Heartbeat]) -> None:
        times_by_sampler = {"sample": self._sample_times, "cgroup": self._cgroup_times}
        for source in (source for beat in beats if beat.role == "agent" for source in beat.sources):
            if (times := times_by_sampler.get(source.name)) and (interval := source.plausible_interval_seconds):
                times.reported_interval = max(interval, times.reported_interval or 1)

    def add_meters(self, records: Iterable[Metrics | Sensor]) -> None:
        for record in records:
            if isinstance(record, Metrics):
                self._energy.add_metrics(self._offset(record), record)
            else:
                self._energy.add_sensors(self._offset(record), record)

    def add_cgroups(self, records: Iterable[Cgroups]) -> None:
        for record in records:
            time = self._offset(record)
            if self._cgroup_times.accept(time):
                for job_id, reading in {job.job_id: job for job in record.jobs if job.job_id}.items():
                    self._cgroups[job_id].add(time, reading)

    def add_samples(self, samples: Iterable[SampleAttributes], gpu_records: Iterable[Gpus]) -> None:
        recorded_gpus = GpuRecords(gpu_records)
        for sample in samples:
            time, time_before = self._offset(sample), self._sample_times.last
            if not self._sample_times.accept(time):
                continue
            if sample.system and sample.system.boot != self._boot_text:
                self._note_boot(sample.system.boot, time, time_before)
            gpus = _gpus_of(sample, recorded_gpus)
            self._node.add(time, sample, node_reading(gpus) if gpus.devices else NO_READING)
            if sample.system and sample.system.gpus:
                self._energy.add_cards(time, sample.system.gpus)
            self._add_jobs(time, sample.jobs, gpus)

    def _note_boot(self, text: str, time: float, time_before: float) -> None:
        self._boot_text = text
        with suppress(ValueError):
            boot_time = datetime.fromisoformat(text).timestamp()
            has_rebooted = boot_time - self._start > time_before
            if has_rebooted:
                self._node.note_reboot()
                for job in self._processes.values():
                    job.note_reboot()
            is_new = self._boot_time is None or abs(boot_time - self._boot_time) > BOOT_JITTER_SECONDS
            if time < 0:
                self._boots = [int(boot_time)]
            elif has_rebooted or is_new:
                self._boots.append(int(boot_time))
            self._boot_time = boot_time

    def _add_jobs(self, time: float, entries: list[SampleJob], gpus: NodeGpus) -> None:
        entries_by_job: dict[int, list[SampleJob]] = defaultdict(list)
        for entry in entries:  # a job has one entry for each of its users
            if entry.job and not entry.epoch:
                entries_by_job[entry.job].append(entry)
        for job_id, of_job in entries_by_job.items():
            processes = of_job[0].processes if len(of_job) == 1 else [p for entry in of_job for p in entry.processes]
            self._processes[job_id].add(time, processes, job_reading(job_id, gpus) if gpus.devices else NO_READING)
            if self._users.get(job_id, "root") == "root":
                self._users[job_id] = min((entry.user for entry in of_job), key=lambda name: name == "root")

    def summary(self) -> Usage:
        sample_gap_seconds, cgroup_gap_seconds = self._sample_times.gap_seconds(), self._cgroup_times.gap_seconds()
        jobs = [
            JobUsage(
                job_id,
                user=self._users.get(job_id) or None,
                processes=self._processes[job_id].series(sample_gap_seconds),
                cgroups=self._cgroups[job_id].series(cgroup_gap_seconds),
            )
            for job_id in sorted(self._processes.keys() | self._cgroups.keys())
        ]
        return Usage(
            moment(self._start),
            self._cluster,
            self._name,
            sample_times=self._sample_times.summary(),
            cgroup_times=self._cgroup_times.summary(),
            boots=self._boots,
            load=self._node.series(sample_gap_seconds),
            energy=self._energy.series(),
            jobs=[job for job in jobs if job.processes or job.cgroups],
        )


def _gpus_of(sample: SampleAttributes, recorded: GpuRecords) -> NodeGpus:
    if devices := recorded.devices_at(sample):
        return NodeGpus(devices, from_gpu_record=True)
    has_gpus = (sample.system and sample.system.gpus) or _has_process_on_gpu(sample)
    return NodeGpus(devices_in(sample), from_gpu_record=False) if has_gpus else NO_GPUS


def _has_process_on_gpu(sample: SampleAttributes) -> bool:
    """Sonar can be told to list only processes, and no cards. These loops are twice as fast as `any`."""
    for job in sample.jobs:
        for process in job.processes:
            if process.gpus:
                return True
    return False

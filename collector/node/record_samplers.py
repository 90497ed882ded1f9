"""One interface for all kinds of sampler: processes, cgroups, system information, hardware, and metrics."""

import math
import os
import time
from dataclasses import dataclass, field
from typing import Protocol

from collector.config.schema import Processes
from collector.config.site import Site
from collector.node.attribution import assign_jobs
from collector.node.gpu.cards import GpuCards
from collector.node.gpu.record import device_entry
from collector.node.grouping import sample_jobs
from collector.node.jobs import NodeJobs
from collector.node.machine import Machine
from collector.node.plan import CGROUP, HARDWARE, SAMPLE, SYSINFO, SamplerPlan, resolve_options, sampler_class
from collector.node.plugin import Metric, Sampler, Value
from collector.node.processes import MIN_CPU_INTERVAL_SECONDS, ProcessTable
from collector.node.sysinfo import read_sysinfo
from collector.node.system import read_system
from spool.records.base import Attributes, ErrorObject
from spool.records.gpu import Gpus
from spool.records.metrics import Metrics
from spool.records.sonar import EPOCH_BASE, SampleAttributes
from spool.records.times import moment, rfc3339
from spool.report import Report
from spool.text import path_text

#: GPUs get this much of a sampler's timeout, so that one that hangs does not cost the whole sample.
_GPU_SHARE_OF_TIMEOUT = 2 / 3


@dataclass(frozen=True)
class NodeContext:
    """What the samplers need to know about the node that they run on."""

    cluster: str
    name: str
    jobs: NodeJobs
    machine: Machine = field(default_factory=Machine)
    site: Site | None = None


@dataclass
class SamplerOutput:
    """The records of one sample, and the problems that the heartbeat should report."""

    records: list[Attributes] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add_problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


class RecordSampler(Protocol):
    """A sampler that produces whole records. A plugin's `Sampler` produces only values, and is wrapped in one."""

    def take(self, sample_time: float) -> Attributes | SamplerOutput | Report | None:
        """Take a sample and return its record's attributes, or None if the machine has no such data.

        A sampler with several records, or with problems that do not stop it, returns a `SamplerOutput`.
        A sampler that follows a log writes its records to the outbox itself, and returns a report.
        """

    def release(self) -> None: ...


def create_sampler(plan: SamplerPlan, node: NodeContext) -> RecordSampler:
    """Create and configure the sampler that the plan names."""
    if plan.name == SAMPLE:
        return ProcessSampler(node, plan.processes or Processes(), plan.timeout_seconds)
    if plan.name == SYSINFO:
        return _SysinfoSampler(node, plan.timeout_seconds)
    if (plan.name == CGROUP and not plan.replaces_built_in) or plan.name in HARDWARE:
        record_class = sampler_class(plan.name)
        sampler: RecordSampler = record_class(node, resolve_options(plan.name, plan.options, record_class.options))
        return sampler
    return _MetricsSampler(node, plan)


class ProcessSampler:
    """Produces `sample` records, and `gpu` records from the same reading.

    `cpu_util` is measured between two scans, so the first sample waits briefly.
    """

    def __init__(self, node: NodeContext, config: Processes, timeout_seconds: float = 30) -> None:
        self._node = node
        self._config = config
        self._cards = GpuCards(node.machine, _GPU_SHARE_OF_TIMEOUT * timeout_seconds)
        self._table = ProcessTable(node.machine)
        self._table.scan()
        self._ready_at = time.monotonic() + MIN_CPU_INTERVAL_SECONDS + 0.1

    def take(self, sample_time: float) -> SamplerOutput:
        time.sleep(max(self._ready_at - time.monotonic(), 0))
        node = self._node
        processes = self._table.scan()
        assign_jobs(processes, node.jobs.known_jobs(), trusted_uids={0, os.geteuid()})
        node.jobs.set_jobs_with_processes(frozenset(process.job for process in processes.values() if process.job))
        system, boot_time = read_system(node.machine)
        snapshot = self._cards.read()
        system.gpus = snapshot.gpus
        jobs = sample_jobs(processes, snapshot.usage_by_pid, max(boot_time - EPOCH_BASE, 1), self._config)
        errors = [ErrorObject(rfc3339(sample_time), problem, node.cluster, node.name) for problem in snapshot.problems]
        sample = SampleAttributes(moment(int(sample_time)), node.cluster, node.name, system, jobs, errors)
        output = SamplerOutput([sample], snapshot.problems)
        devices = [
            device_entry(index, state, processes)
            for index, states in snapshot.devices_by_index.items()
            for state in states
        ]
        if devices:
            output.records.append(Gpus(sample.time, node.cluster, node.name, devices))
        return output

    def release(self) -> None:
        self._node.jobs.set_jobs_with_processes(frozenset())


class _SysinfoSampler:
    """Produces `sysinfo` records."""

    def __init__(self, node: NodeContext, timeout_seconds: float) -> None:
        self._node = node
        self._cards = GpuCards(node.machine, _GPU_SHARE_OF_TIMEOUT * timeout_seconds)

    def take(self, sample_time: float) -> Attributes:
        sysinfo = read_sysinfo(self._node.machine, moment(int(sample_time)), self._node.cluster, self._node.name)
        sysinfo.cards = self._cards.describe()
        return sysinfo

    def release(self) -> None:
        pass


class _MetricsSampler:
    """Produces `metrics` records from a `Sampler`, which is built in or a plugin, and checks its values."""

    def __init__(self, node: NodeContext, plan: SamplerPlan) -> None:
        self._node = node
        self._name = plan.name
        plugin_class = sampler_class(plan.name, plan.replaces_built_in)
        self._sampler: Sampler = plugin_class()
        self._sampler.configure(resolve_options(plan.name, plan.options, plugin_class.options))

    def take(self, sample_time: float) -> Metrics | None:
        values = dict(self._sampler.sample())
        declared = {metric.name: metric for metric in self._sampler.metrics()}
        record = Metrics(moment(sample_time), self._node.cluster, self._node.name, self._name)
        present = {}
        for key, value in values.items():
            metric = declared.get(key.partition("#")[0])
            if metric is None:
                raise ValueError(f"sample() returned a value for {key}, but metrics() does not declare that metric")
            if value is None or (isinstance(value, float) and not math.isfinite(value)):
                continue
            record.values[path_text(key)] = _as_declared_type(metric, key, value)
            present[path_text(metric.name)] = metric
        record.units = {name: str(metric.unit) for name, metric in present.items() if metric.unit}
        record.counters = [name for name, metric in present.items() if metric.counter]
        return record if record.values else None

    def release(self) -> None:
        self._sampler.release()


def _as_declared_type(metric: Metric, key: str, value: Value) -> Value:
    if metric.type is str and isinstance(value, str):
        return path_text(value)
    if metric.type is float and isinstance(value, int | float):
        return float(value)
    if metric.type is int and isinstance(value, int) and -(2**63) <= value < 2**64:
        return int(value)
    raise ValueError(f"sample() returned {value!r} for {key}, but metrics() declares it as {metric.type.__name__}")

"""Each kind of sampler behind one interface, that gives a record's attributes."""

import math
import os
import time
from dataclasses import dataclass, field
from typing import Protocol

from collector.config.schema import Processes
from collector.config.site import Site
from collector.node.attribution import attribute
from collector.node.gpu.cards import Cards
from collector.node.grouping import sample_jobs
from collector.node.jobs import NodeJobs
from collector.node.machine import Machine
from collector.node.plan import HARDWARE, SAMPLE, SYSINFO, Plan, full_options, sampler_class
from collector.node.plugin import Metric, Sampler, Value
from collector.node.processes import LEAST_SECONDS, ProcessTable
from collector.node.sysinfo import read_sysinfo
from collector.node.system import read_system
from spool.records.base import Attributes, ErrorObject
from spool.records.metrics import Metrics
from spool.records.sonar import EPOCH_BASE, SampleAttributes
from spool.records.times import moment, rfc3339
from spool.report import Report
from spool.text import path_text


@dataclass(frozen=True)
class Node:
    cluster: str
    name: str
    jobs: NodeJobs
    machine: Machine = field(default_factory=Machine)
    site: Site | None = None


class Source(Protocol):
    def take(self, seconds: float) -> Attributes | Report | None:
        """None if the machine has nothing of the kind. A source that follows a log writes its records itself."""

    def release(self) -> None: ...


def open_source(plan: Plan, node: Node) -> Source:
    if plan.name == SAMPLE:
        return ProcessSource(node, plan.processes or Processes())
    if plan.name in HARDWARE:
        kind = sampler_class(plan.name)
        source: Source = kind(node, full_options(plan.name, plan.options, kind.options))
        return source
    return _SysinfoSource(node) if plan.name == SYSINFO else _PluginSource(node, plan)


class ProcessSource:
    """`cpu_util` covers the time since the last sample, so the first has to wait a moment."""

    def __init__(self, node: Node, config: Processes) -> None:
        self._node = node
        self._config = config
        self._cards = Cards(node.machine)
        self._table = ProcessTable(node.machine)
        self._table.scan()
        self._ready = time.monotonic() + LEAST_SECONDS + 0.1

    def take(self, seconds: float) -> SampleAttributes:
        time.sleep(max(self._ready - time.monotonic(), 0))
        node = self._node
        processes = self._table.scan()
        attribute(processes, node.jobs.announced(), {0, os.geteuid()})
        node.jobs.scanned(frozenset(process.job for process in processes.values() if process.job))
        system, boot = read_system(node.machine)
        system.gpus, by_pid, problems = self._cards.read()
        jobs = sample_jobs(processes, by_pid, max(boot - EPOCH_BASE, 1), self._config)
        errors = [ErrorObject(rfc3339(seconds), problem, node.cluster, node.name) for problem in problems]
        return SampleAttributes(moment(int(seconds)), node.cluster, node.name, system, jobs, errors)

    def release(self) -> None:
        self._node.jobs.scanned(frozenset())


class _SysinfoSource:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._cards = Cards(node.machine)

    def take(self, seconds: float) -> Attributes:
        sysinfo = read_sysinfo(self._node.machine, moment(int(seconds)), self._node.cluster, self._node.name)
        sysinfo.cards = self._cards.describe()
        return sysinfo

    def release(self) -> None:
        pass


class _PluginSource:
    def __init__(self, node: Node, plan: Plan) -> None:
        self._node = node
        self._name = plan.name
        kind = sampler_class(plan.name)
        self._sampler: Sampler = kind()
        self._sampler.configure(full_options(plan.name, plan.options, kind.options))

    def take(self, seconds: float) -> Metrics | None:
        values = dict(self._sampler.sample())
        declared = {metric.name: metric for metric in self._sampler.metrics()}
        record = Metrics(moment(seconds), self._node.cluster, self._node.name, self._name)
        present = {}
        for key, value in values.items():
            metric = declared.get(key.partition("#")[0])
            if metric is None:
                raise ValueError(f"it gave {key}, which it has not declared")
            if value is not None and not (isinstance(value, float) and not math.isfinite(value)):
                record.values[path_text(key)] = _typed(metric, key, value)
                present[path_text(metric.name)] = metric
        record.units = {name: str(metric.unit) for name, metric in present.items() if metric.unit}
        record.counters = [name for name, metric in present.items() if metric.counter]
        return record if record.values else None

    def release(self) -> None:
        self._sampler.release()


def _typed(metric: Metric, key: str, value: Value) -> Value:
    if metric.type is str and isinstance(value, str):
        return path_text(value)
    if metric.type is float and isinstance(value, int | float):
        return float(value)
    if metric.type is int and isinstance(value, int) and -(2**63) <= value < 2**64:
        return int(value)
    raise ValueError(f"it gave {value!r} for {key}, which it has declared as {metric.type.__name__}")

"""Computing an attempt's statistics from its scheduler's records and its nodes' readings. This module does no I/O."""

from datetime import datetime

from collector.jobs import job_figures
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.capacity import CapacityOf
from collector.jobs.energy.figure import EnergyFigure
from collector.jobs.figures import CGROUP, SAMPLES, Measured, coverage_of, efficiency, source_of, split_hours, value_of
from collector.jobs.gpu_usage import GpuUsage
from collector.jobs.hosts import host_names
from collector.jobs.limits import HardwareLimits
from collector.jobs.node_figures import NodeFigures
from collector.jobs.profile import Profile
from collector.jobs.resources import Resources
from collector.jobs.span import AnalysisWindow, RunSpan
from collector.jobs.stats import JobStats, NodeStats, ratio
from collector.lifecycle.job_ids import last_task_id
from spool.records.times import HOUR, moment

#: The GPUs that were never busy are counted only if the load is known for this share of the sampled time.
_MIN_KNOWN_GPU_SHARE = 0.9


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


def _cpus(resources: Resources) -> int | None:
    return resources.cpus


class EfficiencyCalculator:
    """Holds the figures of one attempt, and turns them into the rows that `job` and `jobs` print."""

    def __init__(self, usage: AttemptUsage, window: AnalysisWindow, capacity_of: CapacityOf) -> None:
        self.usage, self.capacity_of = usage, capacity_of
        self.run = run = usage.run
        # A cgroup can outlast its job, so processes are the better evidence of when and where it ran.
        self._seen = usage.processes if usage.processes.by_node else usage.cgroups
        self.span = RunSpan(run, self._seen.by_node.values(), window)
        self.hosts = list(host_names(run.hosts))
        self.timelines = {name: usage.timelines.find(name) for name in self.hosts}
        if self.node_names_differ:
            names = sorted(self._seen.by_node, key=lambda name: (len(name), name))
            self.timelines = {name: usage.timelines.find(name) for name in names}
        self._limits = limits = HardwareLimits(run, capacity_of)
        self.nodes = self._node_figures()

        self.accounted_cpu = job_figures.accounted_cpu(run, self.span, limits)
        self.accounted_memory = job_figures.accounted_memory(run, limits)
        self.cpu = job_figures.cpu_figure(self.nodes, self.accounted_cpu)
        self.memory = job_figures.memory_figure(usage, self.nodes, self.accounted_memory)
        self.gpu = job_figures.gpu_figure(run, self.nodes, self.span)
        self.usable_cpus = limits.usable_cpus()
        self.energy = EnergyFigure(usage, self.span, capacity_of, self._whole_gpus)

    @property
    def node_names_differ(self) -> bool:
        """Whether there are readings, but none from a node that the scheduler names."""
        return bool(self._seen.by_node) and not self._seen.on_hosts

    @property
    def has_enough_readings(self) -> bool:
        """Whether some node has enough readings to base advice on."""
        return any(node.readings >= job_figures.ENOUGH_READINGS for node in self.nodes)

    @property
    def is_resized(self) -> bool:
        return self.run.source == "slurm" and len(self.run.periods) > 1

    @property
    def sampled_share(self) -> float:
        """The share of the nodes that have readings. Compare sums of readings with this share of the allocation."""
        return sum(node.coverage > 0 for node in self.nodes) / max(len(self.nodes), 1) or 1.0

    def sampling_interval(self, default: float) -> float:
        """Return the longest sampling interval of the attempt's nodes, or `default` if none of them has samples."""
        return max((node.interval for node in self.timelines.values() if node), default=default)

    def _node_figures(self) -> list[NodeFigures]:
        if self.span.start is None:
            return []
        held: dict[str, tuple[float, float]] = {}
        for period in self.run.periods if self.is_resized else ():
            for name in host_names(period.hosts):
                first_start = held[name][0] if name in held else period.start
                held[name] = first_start, period.end or self.span.end
        return [
            NodeFigures(name, node, self.usage, self.span, self._limits, held.get(name))
            for name, node in self.timelines.items()
        ]

    def stats(self) -> JobStats:
        run, span = self.run, self.span
        row = JobStats(
            cluster=run.cluster,
            job_id=run.job_id,
            full_id=run.full_id if span.start is None else last_task_id(run.full_id),
            attempt=run.attempt,
            source=run.source,
            name=run.name,
            user=run.user,
            account=run.account,
            partition=run.partition,
            outcome=run.outcome if span.start is None else span.outcome,
            state=run.state,
            exit_code=run.exit_code,
            signal=run.signal,
            submit_time=_time(run.submit),
            start_time=_time(span.start),
            end_time=_time(span.end if run.source == SAMPLES else run.end),
            time_limit_seconds=run.limit_seconds,
            nodes=self.hosts or list(self.timelines),
            cores=run.allocated.cpus,
            requested_memory_kb=run.allocated.memory_kb,
            gpus=run.allocated.gpus,
            usable_cores=self.usable_cpus,
            group=run.group,
            qos=run.qos,
            workflow=run.workflow,
        )
        if span.start is None:
            return row
        row.queue_seconds = None if run.submit is None else max(span.start - run.submit, 0)
        row.wait_seconds = None if run.eligible is None else max(span.start - run.eligible, 0)
        row.run_seconds = round(span.run_seconds, 3)
        row.time_efficiency = ratio(min(row.run_seconds, run.limit_seconds or 0), run.limit_seconds)
        row.samples = sum(node.readings for node in self.nodes)
        covered = sum(node.coverage * node.held_share for node in self.nodes)
        row.coverage = ratio(covered, sum(node.held_share for node in self.nodes)) or 0.0
        self._add_cpu(row)
        self._add_memory(row)
        self._add_gpus(row)
        self._add_node_and_billing_hours(row)
        self.energy.add_to(row)
        return row

    def _add_node_and_billing_hours(self, row: JobStats) -> None:
        span = self.span
        if row.source == SAMPLES:
            return
        # Slurm's allocation has the number of nodes. An HTCondor job runs on one at a time.
        node_count = len(self.hosts) if row.source == "slurm" else 1
        if node_count or self.run.allocated.nodes:
            row.node_hours = round(span.held_hours(lambda held: held.nodes or node_count), 4)
        if self.run.allocated.billing is not None:
            row.billing_hours = round(span.held_hours(lambda held: held.billing), 4)

    def _add_cpu(self, row: JobStats) -> None:
        cpu, span = self.cpu, self.span
        if sampled := self.usage.processes.by_node.values():
            row.sampled_cpu_seconds = round(sum(usage.cpu_seconds for usage in sampled))
        row.accounted_cpu_seconds = self.run.accounting.cpu_seconds
        row.cpu_seconds = round(cpu.seconds) if isinstance(cpu, Measured) else None
        row.busy_cores, row.cpu_source, row.cpu_coverage = value_of(cpu), source_of(cpu), coverage_of(cpu)
        mean_cpus = span.mean_held(_cpus)
        if mean_cpus and row.cores and self.usable_cpus:
            available = mean_cpus * self.usable_cpus / row.cores
            row.cpu_efficiency = efficiency(cpu, available)
            hours = split_hours(span.held_hours(_cpus), cpu, available)
            row.core_hours, row.used_core_hours, row.wasted_core_hours, row.unmeasured_core_hours = hours
        elif isinstance(cpu, Measured):
            row.used_core_hours = round(self._used_core_hours_without_allocation(cpu), 4)

    def _used_core_hours_without_allocation(self, cpu: Measured) -> float:
        if self.run.source != SAMPLES:
            return cpu.value * cpu.coverage * self.span.held_hours(lambda _: 1)
        return cpu.seconds / HOUR  # the start is unknown, so the CPU counters are more exact than the mean

    def _add_memory(self, row: JobStats) -> None:
        memory = self.memory
        row.accounted_memory_kb = self.run.accounting.peak_memory_kb
        row.peak_memory_kb = round(memory.value) if isinstance(memory, Measured) else None
        row.memory_source = source_of(memory)
        share = 1 if memory is self.accounted_memory else self.sampled_share
        row.memory_efficiency = efficiency(memory, (row.requested_memory_kb or 0) * share)

    def _gpu_usages(self) -> list[GpuUsage]:
        return [usage.gpus for usage in self.usage.processes.by_node.values() if usage.gpus]

    def _whole_gpus(self, resources: Resources) -> float | None:
        """Return the GPUs that were held, in whole GPUs. The devices in the readings settle what is left open."""
        usages = self._gpu_usages()
        sizes = [share for usage in usages for share in usage.devices.values()]
        if not resources.has_gpus:
            if self.is_resized and self.run.allocated.has_gpus:  # it has given its GPUs up
                return 0
            is_unknown = not sizes or any(usage.shared_a_device for usage in usages)
            return None if is_unknown else sum(sizes)
        if len(sizes) == resources.gpus and any(share < 1 for share in sizes):
            return sum(sizes)
        return self._limits.whole_gpus(resources)

    def _add_gpus(self, row: JobStats) -> None:
        gpu, usages = self.gpu, self._gpu_usages()
        if not self.run.allocated.gpu_shares:
            row.gpus = row.gpus or sum(len(usage.devices) for usage in usages) or None
        if not (row.gpus or self.run.allocated.has_gpus):
            return
        row.busy_gpus, row.gpu_source, row.gpu_coverage = value_of(gpu), source_of(gpu), coverage_of(gpu)
        row.gpu_seconds = round(gpu.seconds, 1) if isinstance(gpu, Measured) else None
        if held := self.span.mean_held(self._whole_gpus):
            row.allocated_gpus = round(held, 4)
            row.gpu_efficiency = efficiency(gpu, held)
            hours = split_hours(self.span.held_hours(self._whole_gpus), gpu, held)
            row.gpu_hours, row.used_gpu_hours, row.wasted_gpu_hours, row.unmeasured_gpu_hours = hours
        elif isinstance(gpu, Measured):
            row.used_gpu_hours = round(gpu.value * gpu.coverage * self.span.held_hours(lambda _: 1), 4)
        nodes = [node for node in self.nodes if self.run.allocated.gpus or isinstance(node.gpu, Measured)]
        is_known = (coverage_of(node.gpu) > _MIN_KNOWN_GPU_SHARE * node.sample_coverage for node in nodes)
        if row.gpus and nodes and all(is_known):
            row.unused_gpus = max(row.gpus - sum(len(usage.busy_devices) for usage in usages), 0)

    @property
    def memory_uses_cgroups(self) -> bool:
        """Whether any node's peak memory comes from its cgroup."""
        return any(source_of(node.memory) == CGROUP for node in self.nodes)

    def profile(self, row: JobStats) -> Profile:
        """Return when the hours of the attempt's row were held and used."""
        span, processes, cgroups = self.span, self.usage.processes, self.usage.cgroups
        from_cgroups = bool(cgroups.by_node) and (row.cpu_source == CGROUP or not processes.by_node)
        if span.start is None:
            return Profile()
        return Profile(
            cpus=span.held_amounts(_cpus if row.core_hours is not None else lambda _: 1),
            gpus=span.held_amounts(self._whole_gpus) if row.gpu_hours is not None else [],
            processes=processes.hours.by_hour,
            cgroups=cgroups.hours.by_hour,
            process_nodes=len(processes.by_node),
            cgroup_nodes=len(cgroups.by_node),
            cpu_is_from_cgroups=from_cgroups,
            memory_uses_cgroups=self.memory_uses_cgroups,
            energy=self.energy.periods,
        )

    def node_stats(self) -> list[NodeStats]:
        """Return a row for each node. The nodes are assumed to have equal shares of the allocation."""
        allocated, count = self.run.allocated, len(self.nodes)
        held_gpus = self._whole_gpus(allocated) if allocated.has_gpus else None
        rows = []
        for node in self.nodes:
            row = NodeStats(node.name, samples=node.readings, coverage=node.coverage)
            row.cpu_seconds = round(node.cpu.seconds) if isinstance(node.cpu, Measured) else None
            row.busy_cores, row.cpu_coverage = value_of(node.cpu), coverage_of(node.cpu)
            row.cpu_efficiency = efficiency(node.cpu, (self.usable_cpus or 0) / count)
            row.peak_memory_kb = round(node.memory.value) if isinstance(node.memory, Measured) else None
            row.memory_efficiency = efficiency(node.memory, (allocated.memory_kb or 0) / count)
            row.cpu_source, row.memory_source = source_of(node.cpu), source_of(node.memory)
            row.busy_gpus = value_of(node.gpu)
            if held_gpus:
                row.gpu_efficiency = efficiency(node.gpu, held_gpus / count)
            elif node.processes and (gpus := node.processes.gpus) and not (allocated.has_gpus or gpus.shared_a_device):
                row.gpu_efficiency = efficiency(node.gpu, sum(gpus.devices.values()))
            if cgroup := node.cgroup:
                latest = cgroup.latest
                row.peak_cache_kb, row.memory_limit_kb = cgroup.peak_cache_kb, latest.limit_kb
                row.oom_kills, row.cpuset = cgroup.oom_kills, latest.cpuset
                row.cpu_stall = cgroup.stall_share(latest.cpu_stall_seconds)
                row.memory_stall = cgroup.stall_share(latest.memory_stall_seconds)
                row.io_stall = cgroup.stall_share(latest.io_stall_seconds)
            rows.append(row)
        return rows

"""Computing each job's usage in one pass over the nodes' records, in the order in which they are read."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Generic

from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.jobs.cgroup_usage import CgroupUsage
from collector.jobs.figures import SAMPLES
from collector.jobs.gpu_devices import NO_GPUS, GpuRecords, NodeGpus, devices_in
from collector.jobs.gpu_usage import GpuUsage
from collector.jobs.process_usage import ProcessUsage
from collector.jobs.runs import JobAttempt
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import U, UsageByNode
from spool.query import Query
from spool.records.cgroup import Cgroups
from spool.records.gpu import Gpus
from spool.records.heartbeat import Heartbeat
from spool.records.hosts import HostSet, same_host
from spool.records.sonar import SampleAttributes, SampleJob, SampleProcess, SampleSystem
from spool.records.times import DAY, HOUR

NodeRecord = SampleAttributes | Cgroups | Heartbeat
MODELS: tuple[type[NodeRecord], ...] = (SampleAttributes, Cgroups, Heartbeat)
#: How far a node's clock may be from the scheduler's, and how long a job's processes may outlast it.
SKEW_SECONDS = 120

OnSample = Callable[[SampleTimeline, SampleAttributes, NodeGpus], None]


class Usage:
    """One attempt, and what the nodes' records show of it."""

    __slots__ = ("cgroups", "processes", "run")

    def __init__(self, run: JobAttempt) -> None:
        self.run = run
        self.processes: UsageByNode[ProcessUsage] = UsageByNode()
        self.cgroups: UsageByNode[CgroupUsage] = UsageByNode()

    def last_seen(self) -> float:
        on_nodes = (*self.processes.by_node.values(), *self.cgroups.by_node.values())
        return max((usage.last for usage in on_nodes), default=-math.inf)


class _Open(Generic[U]):
    """Where a job ID's new readings from one node are added, and until when that is the right attempt."""

    __slots__ = ("on_all_nodes", "on_node", "until")

    def __init__(self, on_all_nodes: UsageByNode[U], on_node: U, until: float) -> None:
        self.on_all_nodes: UsageByNode[U] = on_all_nodes
        self.on_node: U = on_node
        self.until = until


class _OpenJobs(Generic[U]):
    """The jobs that each node's next records of one type may continue."""

    def __init__(self) -> None:
        #: By node and job ID.
        self.by_node: dict[SampleTimeline, dict[int, _Open[U]]] = defaultdict(dict)
        self._replaced: set[UsageByNode[U]] = set()

    def open(self, node: SampleTimeline, job_id: int, usages: UsageByNode[U], new: U, until: float) -> _Open[U] | None:
        """Send a job ID's readings to an attempt. Return None if the node does not count for that attempt."""
        on_node = usages.get_or_add(node, new)
        if on_node is None:
            return None
        before = self.by_node[node].get(job_id)
        if before and before.on_node is not on_node:
            before.on_node.release()
            self._replaced.add(before.on_all_nodes)
        opened = self.by_node[node][job_id] = _Open(usages, on_node, until)
        return opened

    def fold(self, nodes: Collection[SampleTimeline], keep_points: bool) -> None:
        """Sum up the hour on these nodes, and forget the jobs that have left them."""
        for usages in self._replaced.union(job.on_all_nodes for node in nodes for job in self.by_node[node].values()):
            usages.fold(keep_points)
        self._replaced = set()
        for node in nodes:
            jobs = self.by_node[node]
            for job_id, job in list(jobs.items()):
                if job.on_node.last < job.on_node.timeline.last - HOUR or node not in job.on_all_nodes.by_node:
                    job.on_node.release()
                    del jobs[job_id]


class Scan:
    """Assigns readings to attempts. `only` restricts it to some job IDs, and `keep_points` keeps data for plots."""

    def __init__(
        self, config: Config, runs: Iterable[JobAttempt], only: Collection[int] | None = None, keep_points: bool = False
    ) -> None:
        self._config, self._only, self._keep_points = config, only, keep_points
        #: The usage of each given attempt, followed by that of each job that appears only in samples.
        self.usages = [Usage(run) for run in runs]
        #: By cluster and name.
        self.nodes: dict[tuple[str, str], SampleTimeline] = {}
        self._names: dict[str, HostSet] = defaultdict(HostSet)
        #: The longest name under which each node has sent records.
        self._longest_names: dict[SampleTimeline, str] = {}
        self._by_id: dict[tuple[str, str], list[Usage]] = defaultdict(list)
        for usage in self.usages:
            if usage.run.source == "slurm":
                self._by_id[usage.run.cluster, usage.run.job_id].append(usage)
        self._open_processes: _OpenJobs[ProcessUsage] = _OpenJobs()
        self._open_cgroups: _OpenJobs[CgroupUsage] = _OpenJobs()
        #: The nodes that have a record in this hour.
        self._active: set[SampleTimeline] = set()
        self._hour = -1
        self._reported_intervals: dict[SampleTimeline, float] = {}

    def node(self, cluster: str, name: str) -> SampleTimeline | None:
        """Return the node with this name, or with a matching one."""
        known_name = self._names[cluster].find(name)
        return None if known_name is None else self.nodes[cluster, known_name]

    def read(self, archive: Archive, query: Query, on_sample: OnSample | None = None) -> None:
        gpus = archive.records_by_full_name(query, Gpus)  # they are not read before a sample has a GPU
        self.feed(archive.records_by_full_name(query, *MODELS), gpus, on_sample)

    def feed(self, records: Iterable[NodeRecord], gpus: Iterable[Gpus] = (), on_sample: OnSample | None = None) -> None:
        """Add records that are in the archive's order, and have the full names of their clusters."""
        gpu_records = GpuRecords(gpus)
        sender, node = ("", ""), SampleTimeline("", 0)
        for record in records:
            cluster = record.cluster
            if sender != (cluster, record.node):
                sender = cluster, record.node
                node = self._sender(cluster, record.node)
            time = record.time.timestamp()
            if time // HOUR != self._hour:
                self._next_hour(time)
            self._active.add(node)
            if isinstance(record, SampleAttributes):
                if time > node.last:  # an earlier or equal time means that two programs sample this node
                    node_gpus = self._add_sample(cluster, node, time, record, gpu_records)
                    if on_sample:
                        on_sample(node, record, node_gpus)
            elif isinstance(record, Cgroups):
                self._add_cgroups(cluster, node, time, record)
            else:
                self._add_heartbeat(node, record)
        self._next_hour(0)
        for node in self.nodes.values():
            node.update_stretches(final=True)
        # Slurm can leave a cgroup behind, so one alone is no evidence of a job.
        self.usages = [usage for usage in self.usages if usage.run.source != SAMPLES or usage.processes.by_node]

    def _sender(self, cluster: str, name: str) -> SampleTimeline:
        """Return the node that sends records under this name. `c1` can stand for `c1.a` or `c1.b`, but not for both."""
        node = self.node(cluster, name)
        if node and same_host(name, self._longest_names[node]):
            self._longest_names[node] = max(name, self._longest_names[node], key=len)
            return node
        node = SampleTimeline(name, self._config.agent.interval)
        self.nodes[cluster, name] = node
        self._names[cluster].add(name)
        self._longest_names[node] = name
        return node

    def _add_heartbeat(self, node: SampleTimeline, beat: Heartbeat) -> None:
        for source in beat.sources if beat.role == "agent" else ():
            timeline = node if source.name == "sample" else node.cgroups if source.name == "cgroup" else None
            if timeline and (interval := source.plausible_interval_seconds):
                longest = max(interval, self._reported_intervals.get(timeline, 1))
                timeline.reported_interval = self._reported_intervals[timeline] = longest

    def _add_cgroups(self, cluster: str, node: SampleTimeline, time: float, record: Cgroups) -> None:
        timeline = node.cgroups = node.cgroups or SampleTimeline(node.name, self._config.agent.interval)
        if time <= timeline.last:
            return
        timeline.add(time)
        open_jobs = self._open_cgroups.by_node[node]
        for job_id, reading in {job.job_id: job for job in record.jobs}.items():
            if not job_id or (self._only is not None and job_id not in self._only):
                continue
            job = open_jobs.get(job_id)
            if job is None or time >= job.until:
                usage, until = self._usage(cluster, job_id, time)
                if usage is None:
                    continue
                new = CgroupUsage(usage.run, timeline, time, reading)
                job = self._open_cgroups.open(node, job_id, usage.cgroups, new, until)
            if job:
                job.on_node.add(time, reading)

    def _add_sample(
        self, cluster: str, node: SampleTimeline, time: float, sample: SampleAttributes, gpu_records: GpuRecords
    ) -> NodeGpus:
        """Add a sample to its node and its jobs. Return the node's GPUs."""
        if sample.system:
            self._add_system(node, time, sample.system)
        node.add(time)
        only = self._only
        entries_by_job: dict[int, list[SampleJob]] = defaultdict(list)
        for entry in sample.jobs:  # a job has one entry for each of its users
            if entry.job and not entry.epoch and (only is None or entry.job in only):
                entries_by_job[entry.job].append(entry)
        gpus = NO_GPUS
        if node.has_gpus or sample.errors:  # a driver that is not ready lists no GPU
            recorded = gpu_records.devices_at(sample)
            gpus = NodeGpus(recorded or devices_in(sample), from_gpu_record=bool(recorded))
        open_jobs = self._open_processes.by_node[node]
        for job_id, entries in entries_by_job.items():
            processes = entries[0].processes if len(entries) == 1 else [p for e in entries for p in e.processes]
            job = open_jobs.get(job_id)
            if job is None or time >= job.until:
                job = self._open_job(cluster, node, time, entries, processes)
                if job is None:
                    continue
            usage = job.on_node
            usage.add(time, processes)
            if usage.is_on_gpus and gpus is NO_GPUS:  # Sonar can be told to list only processes
                gpus = NodeGpus(devices_in(sample), from_gpu_record=False)
            if gpus.devices and usage.gpus is None:
                usage.gpus = GpuUsage(usage.run, node.name)
            if usage.gpus is not None:
                usage.gpus.add(time, job_id, gpus)
        return gpus

    def _add_system(self, node: SampleTimeline, time: float, system: SampleSystem) -> None:
        if system.gpus:
            node.has_gpus = True
        if system.cpus and self._only is not None:  # only a job's advice needs the node's idle time
            node.add_cpu_counters(time, system.cpus)
        elif system.cpus:
            node.cpu_count = len(system.cpus)
        if system.boot != node.boot:
            node.boot = system.boot
            with suppress(ValueError):  # the reported boot time varies when the clock is adjusted
                if datetime.fromisoformat(system.boot).timestamp() > node.last:
                    for job in self._open_processes.by_node[node].values():
                        job.on_node.release()

    def _open_job(
        self, cluster: str, node: SampleTimeline, time: float, entries: list[SampleJob], processes: list[SampleProcess]
    ) -> _Open[ProcessUsage] | None:
        job_id = entries[0].job
        usage, until = self._usage(cluster, job_id, time)
        if usage is None:
            return None
        if usage.run.source == SAMPLES and usage.run.user is None:
            usage.run.user = min((entry.user for entry in entries), key=lambda name: name == "root") or None
        new = ProcessUsage(usage.run, node, time, processes)
        if usage.run.allocated.has_gpus:
            new.gpus = GpuUsage(usage.run, node.name)
        if self._keep_points:
            new.pids = set()
        return self._open_processes.open(node, job_id, usage.processes, new, until)

    def _usage(self, cluster: str, number: int, time: float) -> tuple[Usage | None, float]:
        """Return the attempt that ran at `time`, and until when that answer stays valid.

        A process that was left behind belongs to no attempt. A reused ID is a new job.
        """
        usages = self._by_id[cluster, str(number)]
        started = [usage for usage in usages if usage.run.start is not None]
        until = min((start for usage in started if (start := usage.run.start or 0) > time), default=math.inf)
        begun = [usage for usage in started if (usage.run.start or 0) <= time]
        for usage in begun[-1:] + [usage for usage in started if usage.run.start == until < time + SKEW_SECONDS]:
            if time < (end := (usage.run.end or math.inf) + SKEW_SECONDS):
                return usage, min(until, end)
        for usage in usages:
            run = usage.run
            # A job that was pending at the last poll may have started since.
            waited = run.start is None and run.end is None and run.begin - SKEW_SECONDS < time
            if waited and (run.source != SAMPLES or time - usage.last_seen() < DAY):
                return usage, min(until, time + HOUR)
        if any((run := usage.run).begin - DAY < time < (run.end or 0) + DAY for usage in started):
            return None, 0
        usage = Usage(JobAttempt(cluster, str(number), str(number), SAMPLES, begin=time // HOUR * HOUR))
        usages.append(usage)
        self.usages.append(usage)
        return usage, min(until, time + HOUR)

    def _next_hour(self, time: float) -> None:
        """Sum up the hour that has ended. Only its active nodes are visited, to avoid a cost of nodes times hours."""
        for node in self._active:
            node.update_stretches()
        self._open_processes.fold(self._active, self._keep_points)
        self._open_cgroups.fold(self._active, self._keep_points)
        self._hour = int(time // HOUR)
        self._reported_intervals = {}
        self._active = set()

"""What else ran on an attempt's nodes, according to their summaries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from collector.archive.reader import Archive
from collector.jobs.figures import value_of
from collector.jobs.node_figures import NodeFigures
from collector.jobs.runs import JobAttempt
from collector.summaries.reader import usage_records
from spool.query import Query
from spool.records.hosts import HostSet
from spool.records.usage import CgroupSeries, NodeSeries, ProcessSeries, Usage


@dataclass
class Load:
    """The use of one job, or of the whole node, in the time for which the attempt held the node."""

    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_kb: int = 0

    @property
    def busy_cpus(self) -> float:
        return self.cpu_seconds / self.seconds if self.seconds else 0

    def add(self, of_hour: Sequence[NodeSeries | ProcessSeries | CgroupSeries], since: float, until: float) -> None:
        """Add the parts of the bins that are between two times, which count from the start of the hour."""
        for series in of_hour:
            for index, (start, end) in enumerate(zip([series.start, *series.ends], series.ends, strict=False)):
                if series.cpu_seconds and (overlap := min(end, until) - max(start, since)) > 0:
                    self.seconds += overlap
                    self.cpu_seconds += series.cpu_seconds[index] * overlap / (end - start)
                    self.peak_memory_kb = max(self.peak_memory_kb, series.memory_kb[index] if series.memory_kb else 0)


@dataclass
class Neighbours:
    """Everything on one node."""

    node: Load = field(default_factory=Load)
    own: Load = field(default_factory=Load)
    #: The other jobs, by their IDs.
    jobs: dict[str, Load] = field(default_factory=lambda: defaultdict(Load))

    @property
    def cpus_outside_jobs(self) -> float:
        in_jobs = self.own.cpu_seconds + sum(load.cpu_seconds for load in self.jobs.values())
        return max(self.node.cpu_seconds - in_jobs, 0) / self.node.seconds if self.node.seconds else 0

    @property
    def cpus_of_other_jobs(self) -> float:
        seconds = max(self.node.seconds, self.own.seconds)
        return sum(load.cpu_seconds for load in self.jobs.values()) / seconds if seconds else 0

    def add(self, summary: Usage, job_id: str, since: float, until: float) -> None:
        hour_start = summary.time.timestamp()
        since, until = since - hour_start, until - hour_start
        self.node.add(summary.load, since, until)
        for job in summary.jobs:
            load = self.own if str(job.job_id) == job_id else self.jobs[str(job.job_id)]
            load.add([series for series in job.cgroups if series.cpu_seconds] or job.processes, since, until)
            if not load.seconds:
                self.jobs.pop(str(job.job_id), None)


def neighbours_of(archive: Archive, run: JobAttempt, nodes: Iterable[NodeFigures]) -> dict[str, Neighbours]:
    """Return what ran on each of these nodes of the attempt. A node without summaries is left out."""
    by_name = {node.name: node for node in nodes}
    if not by_name:
        return {}
    query = Query(
        clusters=archive.config.all_cluster_names(run.cluster),
        nodes=frozenset(by_name),
        start=min(node.since for node in by_name.values()),
        end=max(node.until for node in by_name.values()) + 1,
        skip_other_nodes_directories=True,
    )
    names = HostSet(by_name)
    found: dict[str, Neighbours] = defaultdict(Neighbours)
    for summary in usage_records(archive, query):
        if name := names.find(summary.node):
            found[name].add(summary, run.job_id, by_name[name].since, by_name[name].until)
    return {name: neighbours for name, neighbours in found.items() if neighbours.node.seconds or neighbours.own.seconds}


def cpus_of_everything_else(node: NodeFigures) -> float | None:
    """Return the mean number of the node's CPUs that were busy with anything but the attempt. This does no I/O."""
    idle_cpus, own_cpus = node.processes.idle_node_cpus if node.processes else None, value_of(node.cpu)
    if idle_cpus is None or own_cpus is None or node.node is None:
        return None
    return max(node.node.cpu_count - idle_cpus - own_cpus, 0)

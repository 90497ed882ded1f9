"""One attempt, and what the summaries of its nodes show of it."""

import math

from msgspec import Struct, field

from collector.config.reporting import Energy
from collector.jobs.cgroup_usage import CgroupUsage
from collector.jobs.energy.metered import Metered, MeteredEnergy
from collector.jobs.energy.node_shares import NodeShares, may_be_whole_node
from collector.jobs.figures import SAMPLES
from collector.jobs.gpu_usage import GpuUsage
from collector.jobs.hosts import host_names
from collector.jobs.process_usage import ProcessUsage
from collector.jobs.runs import JobAttempt
from collector.jobs.series_parts import SeriesPart
from collector.jobs.timeline import SampleTimeline, Timelines
from collector.jobs.usage import UsageByNode
from spool.records.usage import CgroupSeries, ProcessSeries, Usage

#: The samples from this long before and after an attempt are read to find its nodes' interval.
MARGIN_SECONDS = 600
#: The clocks of Slurm and the nodes differ, so the jobs before and after an attempt can seem to overlap it this long.
_HANDOVER_SECONDS = 60


class AttemptUsage(Struct, eq=False, array_like=True):
    """It depends only on the attempt and on the summaries, so it can be saved, and continued with later hours."""

    run: JobAttempt
    #: When its nodes were sampled, whether or not the samples show the attempt.
    timelines: Timelines = field(default_factory=Timelines)
    processes: UsageByNode[ProcessUsage] = field(default_factory=UsageByNode)
    cgroups: UsageByNode[CgroupUsage] = field(default_factory=UsageByNode)
    #: None if its nodes have no meters.
    energy: MeteredEnergy | None = None
    #: When a sample first showed another job on one of its nodes. It is only noted if it may hold whole nodes.
    first_neighbour_time: float | None = None
    #: Set by `finish`.
    energy_config: Energy | None = None

    def first_seen(self) -> float:
        on_nodes = (*self.processes.by_node.values(), *self.cgroups.by_node.values())
        return min((usage.first for usage in on_nodes), default=math.inf)

    def last_seen(self) -> float:
        on_nodes = (*self.processes.by_node.values(), *self.cgroups.by_node.values())
        return max((usage.last for usage in on_nodes), default=-math.inf)

    def watched_until(self) -> float:
        """Return until when the samples of its nodes matter, even if they do not show the attempt."""
        return (self.last_seen() if self.run.source == SAMPLES else self.run.end or math.inf) + MARGIN_SECONDS

    def add_processes(
        self, node: SampleTimeline, part: SeriesPart[ProcessSeries], summary: Usage, keep_points: bool
    ) -> None:
        usage = self.processes.by_node.get(node.name)
        if usage is None:
            if not self.processes.admits(node.name, self.run.hosts):
                return
            usage = ProcessUsage(node, self.run.start, part.first_time, part.first_time, [] if keep_points else None)
            self.processes.by_node[node.name] = usage
        elif later := part.after(usage.last):  # a node that has two names can have two summaries of one time
            part = later
        else:
            return
        if usage.gpus is None and (part.series.gpu_source or self.run.allocated.has_gpus):
            usage.gpus = GpuUsage.of(self.run, node.name, keep_points)
        usage.add(part, summary, self.processes.hours)

    def add_cgroup(self, node: SampleTimeline, part: SeriesPart[CgroupSeries], keep_points: bool) -> None:
        usage = self.cgroups.by_node.get(node.name)
        if usage is None:
            if node.cgroups is None or not self.cgroups.admits(node.name, self.run.hosts):
                return
            time = part.first_time
            usage = CgroupUsage(node.cgroups, self.run.start, time, time, [] if keep_points else None)
            self.cgroups.by_node[node.name] = usage
        elif later := part.after(usage.last):
            part = later
        else:
            return
        usage.add(part, self.cgroups.hours)

    def add_energy(self, node: SampleTimeline, shares: NodeShares, hour: int) -> None:
        self.energy = self.energy or MeteredEnergy(Metered(), Metered())
        self.energy.add(self.run, node.name, self.processes.by_node.get(node.name), shares, hour)

    def note_neighbours(self, node: SampleTimeline, summary: Usage) -> None:
        run, hour_start = self.run, summary.time.timestamp()
        cpus_on_node = (run.allocated.cpus or 0) / (len(host_names(run.hosts)) or 1)
        if run.start is None or not may_be_whole_node(cpus_on_node, node.cpu_count):
            return
        others = (series for job in summary.jobs if str(job.job_id) != run.job_id for series in job.processes)
        times = (hour_start + time for series in others for time in series.ends)
        if later := [time for time in times if time > run.start + _HANDOVER_SECONDS]:
            self.first_neighbour_time = min(*later, self.first_neighbour_time or math.inf)

    def had_neighbours(self, end: float) -> bool:
        return self.first_neighbour_time is not None and self.first_neighbour_time < end - _HANDOVER_SECONDS

    def end_hour(self, hour: int) -> None:
        self.processes.end_hour(hour)
        self.cgroups.end_hour(hour)

    def finish(self, energy_config: Energy) -> None:
        """Call this after the last hour, and before any figure is computed."""
        self.energy_config = energy_config
        for timeline in self.timelines:
            timeline.update_stretches(final=True)

    def share_timelines(self) -> None:
        """Call this after decoding, which gives each usage a copy of its node's timeline."""
        for timeline in self.timelines:
            if processes := self.processes.by_node.get(timeline.name):
                processes.timeline = timeline
            if timeline.cgroups and (cgroup := self.cgroups.by_node.get(timeline.name)):
                cgroup.timeline = timeline.cgroups

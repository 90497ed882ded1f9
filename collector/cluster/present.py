"""What runs and waits on a cluster now, and the state of its nodes."""

import heapq
from collections import Counter
from dataclasses import dataclass

from collector.archive.reader import Archive
from collector.cluster.node_states import NodeStates, node_states
from collector.jobs.listing import Listing
from collector.jobs.selection import JobFilter
from collector.jobs.stats import JobStats
from collector.jobs.timeline import short_name
from collector.lifecycle.job_ids import job_count
from collector.nodes.intervals import state_history
from collector.nodes.outages import Outage, whole_outages
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of

RECENT_DAYS = 7
_MAX_WASTEFUL_JOBS = 10
#: A job that uses this share of its CPUs, or of its GPUs if it has any, is not listed as wasteful.
_GOOD_EFFICIENCY = 0.75
#: When jobs are ranked, a GPU-hour counts as this many core-hours.
CORE_HOURS_PER_GPU_HOUR = 20


@dataclass
class PartitionNow:
    partition: str | None
    running_jobs: int = 0
    cores: int = 0
    gpus: float = 0
    pending_jobs: int = 0
    pending_cores: int = 0
    longest_wait_seconds: float | None = None

    def add(self, job: JobStats, now: float) -> None:
        if job.outcome == "running":
            self.running_jobs += 1
            self.cores += job.cores or 0
            self.gpus += job.allocated_gpus or 0
            return
        self.pending_jobs += job_count(job.full_id)
        self.pending_cores += job_count(job.full_id) * (job.cores or 0)
        if job.submit_time:
            self.longest_wait_seconds = max(self.longest_wait_seconds or 0, now - job.submit_time.timestamp())


@dataclass
class Present:
    cluster: str
    #: The time of the cluster's newest records, and the time up to which its jobs are known.
    time: float
    jobs_time: float
    partitions: list[PartitionNow]
    #: The running jobs that have wasted the most so far.
    wasteful: list[JobStats]
    #: As of Slurm's last poll. There are none if no poll is recent.
    nodes: NodeStates
    last_poll: float | None
    #: The outages that last, or have ended recently, with the latest first.
    outages: list[Outage]


def present_of(archive: Archive, cluster: str, last_record_time: float) -> Present:
    """`cluster` is a full name."""
    names = archive.config.all_cluster_names(cluster)
    last_hours = Query(clusters=names, start=max(hour_of(last_record_time) - 1, 0) * HOUR)
    partitions: dict[str | None, PartitionNow] = {}
    jobs_by_node: Counter[str] = Counter()
    wasteful = []
    listing = Listing(archive, last_hours, JobFilter({"outcome": ["running", "pending"]}))
    for job in listing.whole_jobs():
        if job.partition not in partitions:
            partitions[job.partition] = PartitionNow(job.partition)
        partitions[job.partition].add(job, last_record_time)
        if job.outcome == "running":
            jobs_by_node.update(map(short_name, job.nodes))
            if _waste(job):
                wasteful.append(job)

    recent = Query(clusters=names, start=max(last_record_time - RECENT_DAYS * DAY, 0))
    history = state_history(archive, cluster, recent)
    return Present(
        cluster,
        last_record_time,
        jobs_time=min(last_record_time, listing.counted_until),
        partitions=sorted(partitions.values(), key=lambda one: (-one.cores, one.partition or "")),
        wasteful=heapq.nlargest(_MAX_WASTEFUL_JOBS, wasteful, key=_waste),
        nodes=node_states(history, jobs_by_node),
        last_poll=history.last_poll if history.nodes else None,
        outages=whole_outages(archive, history, recent)[::-1],
    )


def _waste(job: JobStats) -> float:
    """Return what a job has wasted, in core-hours. A job that keeps its GPUs busy may need no CPU time."""
    efficiency = job.gpu_efficiency if job.allocated_gpus else job.cpu_efficiency
    if efficiency is None or efficiency >= _GOOD_EFFICIENCY:
        return 0
    return (job.wasted_core_hours or 0) + CORE_HOURS_PER_GPU_HOUR * (job.wasted_gpu_hours or 0)

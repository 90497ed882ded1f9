"""Converting jobs and nodes from Slurm to the types in Sonar's specification."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from slurm import hostlist
from slurm.backend import NodeRow
from slurm.values import UNLIMITED
from spool.records.event import PolledJob
from spool.records.sonar import EXTENDED_BASE, INFINITE, UNSET, ClusterNodes, ClusterPartition, SacctData, SlurmJob
from spool.records.times import rfc3339

_NO_USAGE = SacctData()


def _extended_uint(value: int | None) -> int:
    """Encode a value as Sonar's ExtendedUint, which has special codes for unset and unlimited."""
    if value is None:
        return UNSET
    return INFINITE if value == UNLIMITED else value + EXTENDED_BASE


@functools.lru_cache(maxsize=4096)
def _time_text(seconds: int | None) -> str:
    return rfc3339(seconds) if seconds else ""


def sonar_job(job: PolledJob) -> SlurmJob:
    """Return a job or step as a row of a `jobs` record."""
    usage = SacctData(
        AllocTRES=job.allocated_resources or "",
        AveCPU=job.ave_cpu_seconds or 0,
        AveDiskRead=job.ave_read_kb or 0,
        AveDiskWrite=job.ave_write_kb or 0,
        AveRSS=job.ave_rss_kb or 0,
        AveVMSize=job.ave_vm_kb or 0,
        ElapsedRaw=job.elapsed_seconds or 0,
        MaxRSS=job.max_rss_kb or 0,
        MaxVMSize=job.max_vm_kb or 0,
        MinCPU=job.min_cpu_seconds or 0,
        SystemCPU=job.system_cpu_seconds or 0,
        UserCPU=job.user_cpu_seconds or 0,
    )
    return SlurmJob(
        job_id=job.job_id,
        job_step=job.step,
        job_name=job.name or "",
        job_state=job.state,
        array_job_id=job.array_job_id or 0,
        array_task_id=job.array_task_id or 0,
        het_job_id=job.het_job_id or 0,
        het_job_offset=job.het_job_offset or 0,
        user_name=job.user or "",
        account=job.account or "",
        submit_time=_time_text(job.submit),
        time_limit=_extended_uint(job.time_limit_minutes),
        partition=job.partition or "",
        reservation=job.reservation or "",
        nodes=hostlist.ranges(job.nodes or ""),
        priority=_extended_uint(job.priority),
        distribution=job.distribution or "",
        requested_resources=job.requested_resources or "",
        allocated_resources=job.allocated_resources or "",
        requested_cpus=job.requested_cpus or 0,
        requested_memory_per_node=(job.requested_memory_kb or 0) // (job.requested_nodes or 1),
        requested_node_count=job.requested_nodes or 0,
        start_time=_time_text(job.start),
        suspend_time=job.suspended_seconds or 0,
        end_time=_time_text(job.end),
        exit_code=job.exit_code or 0,
        sacct=None if usage == _NO_USAGE else usage,
    )


def sonar_cluster(rows: Iterable[NodeRow]) -> tuple[list[ClusterPartition], list[ClusterNodes]]:
    """Return the nodes of a `cluster` record: grouped by partition, and grouped by state."""
    by_partition, by_states = defaultdict(set), defaultdict(set)
    for row in rows:
        if row.partition:
            by_partition[row.partition].add(row.name)
        by_states[row.states].add(row.name)
    return (
        [ClusterPartition(name, hostlist.fold(nodes)) for name, nodes in sorted(by_partition.items())],
        [ClusterNodes(hostlist.fold(nodes), list(states)) for states, nodes in sorted(by_states.items())],
    )

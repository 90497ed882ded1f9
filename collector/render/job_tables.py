"""The columns of tables of jobs, of their totals, and of one job's nodes and events."""

from collector.formatting import amount, duration, percent, size
from collector.jobs.stats import JobStats
from collector.render.columns import CLUSTER, Column, Hide


def _job_and_attempt(job: JobStats) -> str:
    return f"{job.full_id} #{job.attempt}" if (job.attempt or 1) > 1 else job.full_id


JOBS = (
    CLUSTER,
    Column("JOB", "full_id", compute=_job_and_attempt),
    Column("USER", "user", rank=2, min_width=12),
    Column("NAME", "name", rank=6, min_width=10, truncate=True),
    Column("OUTCOME", "outcome", is_state=True),
    Column("START", "start_time", rank=8, show_seconds=False),
    Column("ELAPSED", "run_seconds", duration, rank=3),
    Column("CPUS", "cores", rank=5),
    Column("CPU_EFF", "cpu_efficiency", percent, rank=1),
    Column("MEM_EFF", "memory_efficiency", percent, rank=4),
    Column("GPU_EFF", "gpu_efficiency", percent, rank=7, hide=Hide.IF_UNKNOWN),
    Column("COVERAGE", "coverage", percent, compute=lambda job: job.coverage if job.start_time else None, rank=10),
    Column("USED_CPU_H", "used_core_hours", amount, rank=11),
    Column("WASTED_CPU_H", "wasted_core_hours", amount, rank=9),
    Column("WASTED_GPU_H", "wasted_gpu_hours", amount, rank=12, hide=Hide.IF_EMPTY),
)

NODES_OF_JOB = (
    Column("NODE", "node", min_width=12),
    Column("BUSY_CPUS", "busy_cores", amount, rank=3),
    Column("CPU_EFF", "cpu_efficiency", percent),
    Column("PEAK_MEM", "peak_memory_kb", size, rank=2),
    Column("MEM_EFF", "memory_efficiency", percent, rank=6),
    Column("GPU_EFF", "gpu_efficiency", percent, rank=1, hide=Hide.IF_UNKNOWN),
    Column("COVERAGE", "coverage", percent, rank=5),
)

EVENTS = (Column("TIME", "time"), Column("EVENT", "event"), Column("DETAIL", compute=lambda event: event.detail or ""))


def total_columns(group: str, field: str = "group") -> tuple[Column, ...]:
    """Return the columns of totals by `group`, which is `user`, `account` or `partition`. `field` has its value."""
    return (
        Column(group.upper(), field, min_width=12),
        Column("JOBS", "jobs", "{:,}".format),
        Column("CPU_H", "core_hours", amount),
        Column("USED_CPU_H", "used_core_hours", amount, rank=6),
        Column("WASTED_CPU_H", "wasted_core_hours", amount, rank=2),
        Column("UNMEASURED_CPU_H", "unmeasured_core_hours", amount, rank=5, hide=Hide.IF_EMPTY),
        Column("CPU_EFF", "cpu_efficiency", percent, rank=1),
        Column("GPU_H", "gpu_hours", amount, rank=3, hide=Hide.IF_EMPTY),
        Column("USED_GPU_H", "used_gpu_hours", amount, rank=9, hide=Hide.IF_EMPTY),
        Column("WASTED_GPU_H", "wasted_gpu_hours", amount, rank=7, hide=Hide.IF_EMPTY),
        Column("UNMEASURED_GPU_H", "unmeasured_gpu_hours", amount, rank=8, hide=Hide.IF_EMPTY),
        Column("GPU_EFF", "gpu_efficiency", percent, rank=4, hide=Hide.IF_UNKNOWN),
    )

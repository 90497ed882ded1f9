"""The columns of tables of jobs, of their totals, and of one job's nodes and events."""

from collections.abc import Collection

from collector.formatting import amount, duration, percent, size
from collector.jobs.explain.exits import SIGNALS
from collector.jobs.stats import JobStats
from collector.render.columns import CLUSTER, Column, Hide
from slurm import hostlist
from slurm.states import LOST, PHASE_RUNNING, PHASE_WAITING, phase
from spool.records.lifecycle import Step

_OUTCOME_OF_OPEN_PHASE = {PHASE_WAITING: "pending", PHASE_RUNNING: "running"}


def _job_and_attempt(job: JobStats) -> str:
    return f"{job.full_id} #{job.attempt}" if (job.attempt or 1) > 1 else job.full_id


def state_text(job: JobStats) -> str:
    """Return Slurm's own state, or the outcome if there is none or if hooks or samples show that it is outdated."""
    if job.source != "slurm" or not job.state:
        return job.outcome
    is_current = _OUTCOME_OF_OPEN_PHASE.get(phase(job.state), job.outcome) == job.outcome
    return job.state if is_current and job.state != LOST else job.outcome


def exit_text(job: JobStats | Step) -> str | None:
    if job.signal:
        return SIGNALS[job.signal].name if job.signal in SIGNALS else f"signal {job.signal}"
    return None if job.exit_code is None else str(job.exit_code)


def folded_nodes(names: Collection[str]) -> str | None:
    """Return node names as one host list, or None if there are none."""
    return ",".join(hostlist.fold(names) if len(names) > 1 else names) or None


def _energy_label(job: JobStats) -> str | None:
    return job.energy_source and f"{job.energy_source} ({job.energy_scope})"


JOBS = (
    CLUSTER,
    Column("JOB", "full_id", compute=_job_and_attempt),
    Column("USER", "user", rank=2, min_width=12),
    Column("NAME", "name", rank=6, min_width=10, truncate=True),
    Column("STATE", "state", compute=state_text, is_state=True),
    Column("EXIT", "exit_code", compute=exit_text, rank=9, hide=Hide.IF_UNKNOWN),
    Column("START", "start_time", rank=8, show_seconds=False),
    Column("WAITED", "queue_seconds", duration, rank=13, hide=Hide.IF_UNKNOWN),
    Column("ELAPSED", "run_seconds", duration, rank=3),
    Column("CPUS", "cores", rank=5),
    Column("CPU_EFF", "cpu_efficiency", percent, rank=1),
    Column("MEM_EFF", "memory_efficiency", percent, rank=4),
    Column("GPU_EFF", "gpu_efficiency", percent, rank=7, hide=Hide.IF_UNKNOWN),
    Column("COVERAGE", "coverage", percent, compute=lambda job: job.coverage if job.start_time else None, rank=10),
    Column("USED_CPU_H", "used_core_hours", amount, rank=11),
    Column("WASTED_CPU_H", "wasted_core_hours", amount, rank=9),
    Column("WASTED_GPU_H", "wasted_gpu_hours", amount, rank=12, hide=Hide.IF_EMPTY),
    Column("KWH", "energy_kwh", amount, rank=13, hide=Hide.IF_UNKNOWN),
    Column("ENERGY", "energy_source", compute=_energy_label, rank=14, hide=Hide.IF_UNKNOWN),
    Column("NODES", "nodes", compute=lambda job: folded_nodes(job.nodes), rank=14, min_width=12, truncate=True),
)
#: The columns that `--columns` and `--sort` can name.
SELECTABLE_JOBS = (
    *JOBS,
    Column("SUBMIT", "submit_time", show_seconds=False),
    Column("END", "end_time", show_seconds=False),
)

_ACCOUNT = Column("ACCOUNT", "account", rank=6, hide=Hide.IF_UNKNOWN)
_NOT_LISTED = ("exit_code", "used_core_hours", "energy_kwh", "energy_source", "coverage")
JOBS_WITH_ACCOUNT = (*JOBS[:3], _ACCOUNT, *JOBS[3:])
#: The columns that fit a laptop's screen.
LISTED_JOBS = tuple(column for column in JOBS_WITH_ACCOUNT if column.field not in _NOT_LISTED)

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


def total_columns(*keys: str, field: str | None = None) -> tuple[Column, ...]:
    """Return the columns of totals by some keys. `field` has the value of a single key, if it has another name."""
    return (
        *(Column(key.upper(), field or key, min_width=12) for key in keys),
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

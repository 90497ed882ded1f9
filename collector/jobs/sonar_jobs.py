"""Building attempts from Sonar's job rows, which are partial and repeated. This module does no I/O."""

from datetime import datetime

from collector.lifecycle.fold_slurm import fold_slurm_job
from slurm.states import LOST, PHASE_ENDED, PHASE_WAITING, phase
from slurm.values import UNLIMITED
from spool.records.event import Event, PolledJob
from spool.records.lifecycle import Lifecycle
from spool.records.sonar import EXTENDED_BASE, INFINITE, SlurmJob
from spool.records.times import LAST_SECOND


def attempts_of_rows(rows: list[tuple[datetime, SlurmJob]], cluster: str) -> list[Lifecycle]:
    """Return the attempts of one job ID from its rows, which are in time order."""
    events = [Event(time, cluster, job=_polled(row, time)) for time, row in merged_rows(rows)]
    return fold_slurm_job(events, (), cluster)


def merged_rows(rows: list[tuple[datetime, SlurmJob]]) -> list[tuple[datetime, SlurmJob]]:
    """Return one row for each step of each submission. Later rows' fields override earlier ones."""
    merged: dict[tuple[str, int | None], tuple[datetime, SlurmJob]] = {}
    submits: dict[str, int | None] = {}
    for time, row in rows:
        submit = submits[row.job_step] = epoch_seconds(row.submit_time) or submits.get(row.job_step)
        if before := merged.pop((row.job_step, submit), None) or merged.pop((row.job_step, None), None):
            for name in row.__struct_fields__:
                setattr(row, name, getattr(row, name) or getattr(before[1], name))
        merged[row.job_step, submit] = time, row
    return list(merged.values())


def epoch_seconds(text: str) -> int | None:
    """Parse a time in a row. An empty or impossible one gives None."""
    try:
        return seconds if 0 < (seconds := int(datetime.fromisoformat(text).timestamp())) < LAST_SECOND else None
    except ValueError:
        return None


def _polled(row: SlurmJob, time: datetime) -> PolledJob:
    state, start = row.job_state or LOST, epoch_seconds(row.start_time)
    job = PolledJob(
        row.job_id, epoch_seconds(row.submit_time) or start or int(time.timestamp()), state, row.job_step, True
    )
    job.name, job.user, job.account = row.job_name or None, row.user_name or None, row.account or None
    job.partition, job.nodes, job.suspended_seconds = row.partition or None, ",".join(row.nodes), row.suspend_time
    job.start = start if phase(state) > PHASE_WAITING else None
    if row.array_job_id:
        job.array_job_id, job.array_task_id = row.array_job_id, row.array_task_id
    if row.het_job_id:
        job.het_job_id, job.het_job_offset = row.het_job_id, row.het_job_offset
    if row.time_limit:
        job.time_limit_minutes = UNLIMITED if row.time_limit == INFINITE else row.time_limit - EXTENDED_BASE
    memory_kb = row.requested_memory_per_node * (row.requested_node_count or 1)
    job.requested_resources = f"{row.requested_resources},cpu={row.requested_cpus},mem={memory_kb}K".lstrip(",")
    job.allocated_resources = row.allocated_resources or (row.sacct.AllocTRES if row.sacct else None)
    if phase(state) == PHASE_ENDED:
        job.end, job.exit_code = epoch_seconds(row.end_time), row.exit_code
        if usage := row.sacct:
            job.user_cpu_seconds, job.system_cpu_seconds = usage.UserCPU, usage.SystemCPU
            job.ave_cpu_seconds, job.max_rss_kb = usage.AveCPU or None, usage.MaxRSS or None
    return job

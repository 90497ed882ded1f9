"""Computing the values that a dump lacks from those that it has."""

from msgspec.structs import replace

from slurm.local_times import LAST_SLURM_SECOND
from slurm.states import PHASE_ENDED, phase
from spool.records.event import PolledJob


def with_derived_values(row: PolledJob) -> PolledJob:
    """Return a copy of a row, with the values that follow from its other values.

    They are not stored, so that they never hide the real ones of a dump that is imported later.
    """
    job = replace(row)
    if job.elapsed_seconds is not None:
        _derive_times(job, job.elapsed_seconds)
    if job.requested_resources is None and not job.step:
        job.requested_resources = _resources(job.requested_cpus, job.requested_memory_kb, job.requested_nodes)
    job.requested_resources = _with_gpus(job.requested_resources, job.requested_gpus)
    if job.start is None and job.nodes is None:  # sacct shows the request of a job that never ran as its allocation
        job.allocated_resources = None
    else:
        allocated = job.allocated_resources or _resources(job.allocated_cpus, None, job.allocated_nodes)
        job.allocated_resources = _with_gpus(allocated, job.allocated_gpus)
    if job.user_cpu_seconds is None and job.total_cpu_seconds is not None:
        job.user_cpu_seconds = max(job.total_cpu_seconds - (job.system_cpu_seconds or 0), 0)
    return job


def last_known_time(job: PolledJob) -> int:
    """Return a job's end. For a job that had not ended, return the last time at which it is known to have existed."""
    if job.end or not job.start:
        return job.end or job.submit
    return min(job.start + (job.elapsed_seconds or 0) + (job.suspended_seconds or 0), LAST_SLURM_SECOND)


def _derive_times(job: PolledJob, elapsed_seconds: int) -> None:
    """Use that the elapsed time is the time from start to end, less the suspended time."""
    if job.start and job.end:
        if job.suspended_seconds is None:
            job.suspended_seconds = max(job.end - job.start - elapsed_seconds, 0)
    elif job.start and phase(job.state) == PHASE_ENDED:
        job.end = last_known_time(job)
    elif job.end and elapsed_seconds:
        job.start = max(job.end - elapsed_seconds - (job.suspended_seconds or 0), job.submit)


def _with_gpus(resources: str | None, gpus: int | None) -> str | None:
    """Add GPUs to a TRES list that has none. Slurm lists them there only if the site tracks them."""
    if not gpus or "gres/gpu" in (resources or ""):
        return resources
    return f"{resources or ''},gres/gpu={gpus}".lstrip(",")


def _resources(cpus: int | None, memory_kb: int | None, nodes: int | None) -> str | None:
    """Return a TRES list."""
    amounts = {"cpu": cpus, "mem": memory_kb and f"{memory_kb}K", "node": nodes}
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount) or None

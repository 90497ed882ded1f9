"""Reading a job's figures from cgroup v1. Slurm creates a job only in the controllers that its plugins need."""

from collections.abc import Mapping

from collector.node.cgroup.files import named_number, read_cpu_list, read_file, read_number, to_kb, to_seconds
from spool.records.cgroup import JobCgroup

_NANOSECONDS_PER_SECOND = 10**9


def read_v1(job_id: int, paths: Mapping[str, str], ticks_per_second: int) -> JobCgroup:
    """Return all figures but the OOM counts. `paths` has the job's directory for each controller."""
    job = JobCgroup(job_id)
    if path := paths.get("cpuacct"):
        _add_cpu_time(job, path, ticks_per_second)
    if path := paths.get("memory"):
        _add_memory(job, path)
    if path := paths.get("cpuset"):
        job.cpuset = read_cpu_list(f"{path}/cpuset.effective_cpus") or read_cpu_list(f"{path}/cpuset.cpus")
    return job


def _add_cpu_time(job: JobCgroup, path: str, ticks_per_second: int) -> None:
    job.cpu_seconds = to_seconds(read_number(f"{path}/cpuacct.usage"), _NANOSECONDS_PER_SECOND)
    job.system_cpu_seconds = to_seconds(named_number(read_file(f"{path}/cpuacct.stat"), b"system"), ticks_per_second)
    if job.cpu_seconds is not None and job.system_cpu_seconds is not None:
        # The total is exact, but the system time is counted in whole ticks.
        job.system_cpu_seconds = min(job.system_cpu_seconds, job.cpu_seconds)


def _add_memory(job: JobCgroup, path: str) -> None:
    """Add the memory figures. In `memory.stat`, only the lines that start with `total_` include the job's steps."""
    stat = read_file(f"{path}/memory.stat")
    anonymous_bytes = named_number(stat, b"total_rss")
    shared_bytes = _shared_bytes(stat)
    file_bytes = named_number(stat, b"total_cache")  # this includes the shared memory
    if shared_bytes is not None and anonymous_bytes is not None:
        job.memory_kb = to_kb(anonymous_bytes + shared_bytes)
    if shared_bytes is not None and file_bytes is not None:
        job.cache_kb = to_kb(max(file_bytes - shared_bytes, 0))
    job.shared_memory_kb = to_kb(shared_bytes)
    job.swap_kb = to_kb(named_number(stat, b"total_swap"))
    job.charged_kb = to_kb(read_number(f"{path}/memory.usage_in_bytes"))
    job.peak_charged_kb = to_kb(read_number(f"{path}/memory.max_usage_in_bytes"))
    job.limit_kb = to_kb(read_number(f"{path}/memory.limit_in_bytes"))


def _shared_bytes(stat: bytes) -> int | None:
    """Return the size of the shared memory.

    Old kernels, such as EL7's, have no line for it. There it is the part of the cache that is on neither list of
    file pages, and so cannot be dropped.
    """
    if b"total_shmem " in stat:
        return named_number(stat, b"total_shmem")
    cache_bytes = named_number(stat, b"total_cache")
    active_bytes = named_number(stat, b"total_active_file")
    inactive_bytes = named_number(stat, b"total_inactive_file")
    if cache_bytes is None or active_bytes is None or inactive_bytes is None:
        return None
    return max(cache_bytes - active_bytes - inactive_bytes, 0)

"""Reading a job's figures from cgroup v2. Each figure of a cgroup includes the cgroups below it."""

from collector.node.cgroup.files import (
    named_number,
    parse_number,
    read_cpu_list,
    read_file,
    read_number,
    to_kb,
    to_seconds,
)
from spool.records.cgroup import JobCgroup

_MICROSECONDS_PER_SECOND = 10**6


def read_v2(job_id: int, path: str) -> JobCgroup:
    """Return all figures but the OOM counts."""
    cpu = read_file(f"{path}/cpu.stat")
    memory = read_file(f"{path}/memory.stat")
    anonymous_bytes = named_number(memory, b"anon")
    shared_bytes = named_number(memory, b"shmem")
    file_bytes = named_number(memory, b"file")  # this includes the shared memory
    job = JobCgroup(
        job_id,
        cpu_seconds=to_seconds(named_number(cpu, b"usage_usec"), _MICROSECONDS_PER_SECOND),
        system_cpu_seconds=to_seconds(named_number(cpu, b"system_usec"), _MICROSECONDS_PER_SECOND),
        shared_memory_kb=to_kb(shared_bytes),
        swap_kb=to_kb(read_number(f"{path}/memory.swap.current")),
        charged_kb=to_kb(read_number(f"{path}/memory.current")),
        peak_charged_kb=to_kb(read_number(f"{path}/memory.peak")),
        limit_kb=to_kb(read_number(f"{path}/memory.max")),
        cpuset=read_cpu_list(f"{path}/cpuset.cpus.effective"),
        cpu_stall_seconds=_stall_seconds(f"{path}/cpu.pressure"),
        memory_stall_seconds=_stall_seconds(f"{path}/memory.pressure"),
        io_stall_seconds=_stall_seconds(f"{path}/io.pressure"),
    )
    if shared_bytes is not None and anonymous_bytes is not None:
        job.memory_kb = to_kb(anonymous_bytes + shared_bytes)
    if shared_bytes is not None and file_bytes is not None:
        job.cache_kb = to_kb(max(file_bytes - shared_bytes, 0))
    return job


def _stall_seconds(path: str) -> float | None:
    """Return the total in a pressure file's first line, which is `some avg10=0.00 ... total=MICROSECONDS`."""
    line = read_file(path).partition(b"\n")[0]
    if not line.startswith(b"some "):
        return None
    return to_seconds(parse_number(line.partition(b" total=")[2]), _MICROSECONDS_PER_SECOND)

"""Converting the state of a GPU device to its entry in a `gpu` record."""

from collections import defaultdict
from collections.abc import Mapping

from collector.node.gpu.card import DeviceState, GpuProcessUsage
from collector.node.processes import Process
from spool.records.gpu import GpuDevice, GpuJob


def device_entry(index: int, state: DeviceState, processes: Mapping[int, Process]) -> GpuDevice:
    """Return the entry, with the device's processes added up by job."""
    problems = list(state.problems)
    usages_by_job = defaultdict(list)
    has_hidden_processes = False
    for pid, usage in (state.usage_by_pid or {}).items():
        if pid in processes:
            usages_by_job[processes[pid].job].append(usage)
        else:
            has_hidden_processes = True
    if has_hidden_processes:
        problems.append("A process on this device is not visible in /proc, so its job is unknown")
    jobs = [_job_entry(job_id, usages) for job_id, usages in sorted(usages_by_job.items())]
    is_unused = state.usage_by_pid == {}
    return GpuDevice(
        index,
        uuid=state.uuid,
        mig=state.mig,
        mig_profile=state.mig_profile,
        share=state.share,
        util_percent=state.util_percent,
        memory_kb=state.memory_kb,
        total_memory_kb=state.total_memory_kb,
        jobs=jobs if jobs or is_unused else None,
        problem=". ".join(dict.fromkeys(problems)) or None,
    )


def _job_entry(job_id: int, usages: list[GpuProcessUsage]) -> GpuJob:
    """Add up the processes of one job. A total is unknown if any of its parts is."""
    percents = [usage.util_percent for usage in usages if usage.util_percent is not None]
    sizes_kb = [usage.memory_kb for usage in usages if usage.memory_kb is not None]
    job = GpuJob(job_id)
    if len(percents) == len(usages):
        job.util_percent = min(round(sum(percents), 1), 100.0)  # processes can be active at the same time
    if len(sizes_kb) == len(usages):
        job.memory_kb = sum(sizes_kb)
    return job

"""Building the `jobs` list of a sample: filtering processes, grouping them by job, and the optional roll-up."""

import zlib
from collections import defaultdict
from collections.abc import Mapping

from collector.config.schema import Processes
from collector.node.attribution import ancestors
from collector.node.processes import Process
from spool.records.sonar import SampleJob, SampleProcess, SampleProcessGpu
from spool.records.users import user_name

_FIRST_ORDINARY_UID = 1000
_BUSY_PERCENT = 1.0
#: Linux's PID_MAX_LIMIT. The artificial pids of rolled-up processes start here, so they never equal a real one.
_FIRST_ROLLUP_PID = 1 << 22
_SUMMED_FIELDS = (
    "resident_memory",
    "virtual_memory",
    "num_threads",
    "cpu_avg",
    "cpu_util",
    "cpu_time",
    "data_read",
    "data_written",
    "data_cancelled",
)
#: msgspec omits a float field only if its value is the same object as the default. An equal 0.0 is written out.
_DEFAULTS = SampleProcess()


def _is_container_runtime(process: Process) -> bool:
    """Return whether this is Docker's or Podman's container monitor, or Apptainer's starter."""
    return (process.cmd.startswith("containerd") and process.ppid == 1) or process.cmd in ("conmon", "starter-suid")


def sample_jobs(
    processes: dict[int, Process], gpus_by_pid: Mapping[int, list[SampleProcessGpu]], epoch: int, config: Processes
) -> list[SampleJob]:
    """Group the processes by job and user.

    A batch job has epoch 0. Outside batch jobs, each process group counts as a job, with the given `epoch`.
    """
    runtime_pids = {pid for pid, process in processes.items() if _is_container_runtime(process)}
    excluded_commands = tuple(config.exclude_commands)
    groups = defaultdict(list)
    for pid, process in processes.items():
        if not process.job and process.cpu_util < _BUSY_PERCENT and pid not in gpus_by_pid:
            excluded_user = config.exclude_system_users and process.uid < _FIRST_ORDINARY_UID
            if process.is_kernel_thread or excluded_user or config.exclude_idle:
                continue
        if excluded_commands and process.cmd.startswith(excluded_commands):
            continue
        in_container = bool(runtime_pids) and any(a.pid in runtime_pids for a in ancestors(process, processes))
        job_epoch, job_id = (0, process.job) if process.job else (epoch, process.process_group)
        groups[job_epoch, job_id, process.uid].append(
            SampleProcess(
                resident_memory=process.resident_kb,
                virtual_memory=process.virtual_kb,
                cmd=f"{process.cmd} <defunct>" if process.is_zombie else process.cmd,
                exe=process.exe,
                pid=pid,
                ppid=process.ppid,
                in_container=in_container,
                num_threads=max(process.threads - 1, 0),
                cpu_avg=process.cpu_avg or _DEFAULTS.cpu_avg,
                cpu_util=process.cpu_util or _DEFAULTS.cpu_util,
                cpu_time=process.cpu_seconds,
                data_read=process.read_kb,
                data_written=process.written_kb,
                data_cancelled=process.cancelled_kb,
                gpus=gpus_by_pid.get(pid, []),
            )
        )
    parent_pids = {process.ppid for process in processes.values()} if config.rollup else set()
    jobs = []
    for (job_epoch, job_id, uid), members in sorted(groups.items()):
        if config.rollup and job_epoch == 0:
            members = _roll_up(job_id, members, parent_pids)
        jobs.append(SampleJob(job_id, user_name(uid), job_epoch, members))
    return jobs


def _roll_up(job_id: int, processes: list[SampleProcess], parent_pids: set[int]) -> list[SampleProcess]:
    """Merge the processes that have the same parent, the same command and no children."""
    groups = defaultdict(list)
    for process in processes:
        separate_pid = process.pid if process.pid in parent_pids else None
        groups[process.ppid, process.cmd, separate_pid].append(process)
    return [_merge_processes(job_id, group) for group in groups.values()]


def _merge_processes(job_id: int, group: list[SampleProcess]) -> SampleProcess:
    """Return the first process of the group, changed to hold the group's totals."""
    merged = group[0]
    if len(group) > 1:
        merged.pid = _FIRST_ROLLUP_PID + zlib.crc32(f"{job_id} {merged.ppid} {merged.cmd}".encode())
        merged.rolledup = len(group) - 1
        for name in _SUMMED_FIELDS:
            if total := round(sum(getattr(process, name) for process in group), 1):
                setattr(merged, name, total)
        merged.gpus = _sum_by_gpu([usage for process in group for usage in process.gpus])
    return merged


def _sum_by_gpu(usages: list[SampleProcessGpu]) -> list[SampleProcessGpu]:
    totals: dict[int, SampleProcessGpu] = {}
    for usage in usages:
        total = totals.setdefault(usage.index, SampleProcessGpu(usage.index, usage.uuid))
        total.gpu_util += usage.gpu_util
        total.gpu_memory += usage.gpu_memory
        total.gpu_memory_util += usage.gpu_memory_util
    return list(totals.values())

"""Processes as a sample's jobs: filtered, grouped, and perhaps rolled up."""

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
_ABOVE_ALL_PIDS = 1 << 22
_SUMMED = (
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
# msgspec leaves a float out only if it is the very object that is its default.
_NONE = SampleProcess()


def _is_runtime(process: Process) -> bool:
    """Docker's and Podman's monitors, and Apptainer's starter."""
    return (process.cmd.startswith("containerd") and process.ppid == 1) or process.cmd in ("conmon", "starter-suid")


def sample_jobs(
    processes: dict[int, Process], gpus: Mapping[int, list[SampleProcessGpu]], epoch: int, config: Processes
) -> list[SampleJob]:
    """Outside batch jobs, a job is a process group."""
    runtimes = {pid for pid, process in processes.items() if _is_runtime(process)}
    excluded = tuple(config.exclude_commands)
    groups = defaultdict(list)
    for pid, p in processes.items():
        if not p.job and p.cpu_util < _BUSY_PERCENT and pid not in gpus:
            system = config.exclude_system_users and p.uid < _FIRST_ORDINARY_UID
            if p.kernel or system or config.exclude_idle:
                continue
        if excluded and p.cmd.startswith(excluded):
            continue
        contained = bool(runtimes) and any(parent.pid in runtimes for parent in ancestors(p, processes))
        groups[0 if p.job else epoch, p.job or p.group, p.uid].append(
            SampleProcess(
                resident_memory=p.resident_kb,
                virtual_memory=p.virtual_kb,
                cmd=f"{p.cmd} <defunct>" if p.zombie else p.cmd,
                exe=p.exe,
                pid=pid,
                ppid=p.ppid,
                in_container=contained,
                num_threads=max(p.threads - 1, 0),
                cpu_avg=p.cpu_avg or _NONE.cpu_avg,
                cpu_util=p.cpu_util or _NONE.cpu_util,
                cpu_time=p.cpu_seconds,
                data_read=p.read_kb,
                data_written=p.written_kb,
                data_cancelled=p.cancelled_kb,
                gpus=gpus.get(pid, []),
            )
        )
    parents = {process.ppid for process in processes.values()} if config.rollup else set()
    return [
        SampleJob(job, user_name(uid), when, _rolled_up(job, found, parents) if config.rollup and not when else found)
        for (when, job, uid), found in sorted(groups.items())
    ]


def _rolled_up(job: int, found: list[SampleProcess], parents: set[int]) -> list[SampleProcess]:
    alike = defaultdict(list)
    for process in found:
        alike[process.ppid, process.cmd, process.pid in parents and process.pid].append(process)
    for (ppid, cmd, _), (first, *others) in alike.items():
        if others:
            first.pid = _ABOVE_ALL_PIDS + zlib.crc32(f"{job} {ppid} {cmd}".encode())
            first.rolledup = len(others)
            for name in _SUMMED:
                if total := round(sum(getattr(process, name) for process in (first, *others)), 1):
                    setattr(first, name, total)
            first.gpus = _summed_gpus([gpu for process in (first, *others) for gpu in process.gpus])
    return [same[0] for same in alike.values()]


def _summed_gpus(uses: list[SampleProcessGpu]) -> list[SampleProcessGpu]:
    cards: dict[str, SampleProcessGpu] = {}
    for use in uses:
        total = cards.setdefault(use.uuid, SampleProcessGpu(use.index, use.uuid))
        total.gpu_util += use.gpu_util
        total.gpu_memory += use.gpu_memory
        total.gpu_memory_util += use.gpu_memory_util
    return list(cards.values())

"""Scanning `/proc` for processes, and tracking them between scans.

This is the agent's hot path. Each scan reads three small files for each process. The identity of a process (its user,
program and cgroup) is read less often.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from collector.node.machine import Machine
from slurm.membership import STEP_DAEMON, job_of_cgroup, job_of_title, jobs_of_environment
from spool.text import decode_text

#: The shortest time over which CPU use is measured. The kernel counts in ticks, so a shorter one is mostly rounding.
MIN_CPU_INTERVAL_SECONDS = 0.4
#: A new process may still change its user or cgroup. Until it has this age, every scan reads its identity.
_NEW_PROCESS_SECONDS = 5
#: After that, its identity is read once in this many scans, and whenever its name changes.
_SCANS_PER_IDENTITY_READ = 16
_PF_KTHREAD = 0x00200000

# Positions in /proc/PID/stat, counted from the field after the command name. Plain indexes keep the scan fast.
_STATE, _PPID, _PGRP, _FLAGS = 0, 1, 2, 6
_UTIME, _STIME, _CUTIME, _CSTIME = 11, 12, 13, 14
_NUM_THREADS, _STARTTIME = 17, 19
# Positions in /proc/PID/statm.
_RESIDENT_PAGES, _SHARED_PAGES, _DATA_PAGES = 1, 2, 5
# Positions among the words of /proc/PID/io.
_RCHAR, _WCHAR, _CANCELLED_WRITE_BYTES = 1, 3, 13


@dataclass(slots=True)
class Process:
    pid: int
    start_ticks: int
    #: The start of `stat`, with the pid and the undecoded command name. It shows when the name has changed.
    stat_prefix: bytes = b""
    cmd: str = ""
    ppid: int = 0
    process_group: int = 0
    is_zombie: bool = False
    is_kernel_thread: bool = False
    threads: int = 1
    cpu_seconds: int = 0
    cpu_avg: float = 0.0
    cpu_util: float = 0.0
    resident_kb: int = 0
    virtual_kb: int = 0
    read_kb: int = 0
    written_kb: int = 0
    cancelled_kb: int = 0
    uid: int = -1
    exe: str = ""
    #: The job id or the SLUID in the path of its cgroup.
    cgroup_job: int | str | None = None
    #: For a slurmstepd, the job that it runs.
    stepd_job: int | None = None
    #: The job ids in its environment, which its user controls.
    environment_jobs: list[int] = field(default_factory=list)
    #: Set by `assign_jobs`. 0 means no job.
    job: int = 0
    #: A job that it keeps even if the evidence disappears, for example when its parent exits.
    confirmed_job: int = 0
    is_new: bool = True
    io_readable: bool = True
    #: The CPU ticks and the monotonic time from which the next `cpu_util` is measured.
    baseline_ticks: int = 0
    baseline_time: float | None = None


class ProcessTable:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._proc_descriptor = -1
        self._scan_count = 0
        self.processes: dict[int, Process] = {}

    def scan(self) -> dict[int, Process]:
        """Return the current processes by pid. A process that ends during the scan is omitted."""
        uptime_seconds = float(self._machine.read("/proc/uptime").split()[0])
        self._scan_count += 1
        found = {}
        self._proc_descriptor = os.open(self._machine.path("/proc"), os.O_RDONLY | os.O_DIRECTORY)
        try:
            for directory in os.listdir(self._proc_descriptor):
                if directory.isdigit():
                    try:
                        process = self._read_process(directory, uptime_seconds)
                    except (OSError, ValueError, IndexError, OverflowError):
                        continue
                    if process is not None:
                        found[process.pid] = process
        finally:
            os.close(self._proc_descriptor)
        self.processes = found
        return found

    def _read(self, name: str, max_bytes: int = 4096) -> bytes:
        descriptor = os.open(name, os.O_RDONLY, dir_fd=self._proc_descriptor)
        try:
            return os.read(descriptor, max_bytes)
        finally:
            os.close(descriptor)

    def _read_process(self, directory: str, uptime_seconds: float) -> Process | None:
        """Return the updated process, or None if it is exiting."""
        stat_prefix, _, rest = self._read(directory + "/stat").rpartition(b") ")  # the name can contain `) ` too
        stat = rest.split(None, _STARTTIME + 1)
        if stat[_STATE] in (b"X", b"x"):
            return None
        pid, start_ticks = int(directory), int(stat[_STARTTIME])
        process = self.processes.get(pid)
        if process is None or process.start_ticks != start_ticks:
            process = Process(pid, start_ticks, is_kernel_thread=bool(int(stat[_FLAGS]) & _PF_KTHREAD))
        process.ppid = int(stat[_PPID])
        process.process_group = int(stat[_PGRP])
        process.threads = int(stat[_NUM_THREADS])
        process.is_zombie = stat[_STATE] == b"Z" and process.threads == 1  # the main thread can end before the others
        if process.process_group < 0:
            return None
        hertz = self._machine.ticks_per_second
        age_seconds = max(uptime_seconds - start_ticks / hertz, 1 / hertz)
        identity_is_due = (pid + self._scan_count) % _SCANS_PER_IDENTITY_READ == 0
        if identity_is_due or process.is_new or stat_prefix != process.stat_prefix:
            process.stat_prefix = stat_prefix
            process.cmd = decode_text(stat_prefix.partition(b"(")[2])
            self._read_identity(process, directory)
            process.is_new = age_seconds <= _NEW_PROCESS_SECONDS

        ticks = int(stat[_UTIME]) + int(stat[_STIME])
        child_ticks = int(stat[_CUTIME]) + int(stat[_CSTIME])
        process.cpu_seconds = (ticks + child_ticks + hertz // 2) // hertz
        process.cpu_avg = round(100 * ticks / hertz / max(age_seconds, MIN_CPU_INTERVAL_SECONDS), 1) if ticks else 0.0
        now = self._machine.monotonic()
        if process.baseline_time is None:
            process.cpu_util = process.cpu_avg
            process.baseline_ticks, process.baseline_time = ticks, now
        elif (elapsed_seconds := now - process.baseline_time) >= MIN_CPU_INTERVAL_SECONDS:
            used_ticks = ticks - process.baseline_ticks
            process.cpu_util = round(100 * used_ticks / hertz / elapsed_seconds, 1) if used_ticks > 0 else 0.0
            process.baseline_ticks, process.baseline_time = ticks, now
        if not process.is_kernel_thread:
            self._read_memory_and_io(process, directory)
        return process

    def _read_memory_and_io(self, process: Process, directory: str) -> None:
        statm = self._read(directory + "/statm").split()
        page_kb = self._machine.page_kb
        process.resident_kb = max(int(statm[_RESIDENT_PAGES]) - int(statm[_SHARED_PAGES]), 0) * page_kb
        process.virtual_kb = int(statm[_DATA_PAGES]) * page_kb
        if process.io_readable:
            try:
                io = self._read(directory + "/io").split()
            except OSError:  # it belongs to another user, and we are not root
                process.io_readable = False
            else:  # bytes, rounded up to KiB
                process.read_kb = (int(io[_RCHAR]) + 1023) >> 10
                process.written_kb = (int(io[_WCHAR]) + 1023) >> 10
                process.cancelled_kb = (int(io[_CANCELLED_WRITE_BYTES]) + 1023) >> 10

    def _read_identity(self, process: Process, directory: str) -> None:
        """Read the user, the program, and the evidence for the job."""
        if process.is_kernel_thread:
            process.uid = 0
            return
        # Use the real uid. Any user can start a process whose effective uid, or whose files in /proc, are root's.
        process.uid = int(self._read(directory + "/status").partition(b"\nUid:")[2].split(None, 1)[0])
        process.io_readable = True
        with suppress(OSError):
            process.exe = decode_text(os.readlink(os.fsencode(directory + "/exe"), dir_fd=self._proc_descriptor))
        with suppress(OSError):
            process.cgroup_job = job_of_cgroup(decode_text(self._read(directory + "/cgroup", 1 << 14)))
        # `cmdline` and `environ` come from the process's memory, which can block on a hung mount. Read them only
        # where they are needed.
        with suppress(OSError):
            if process.uid == 0 and process.cmd == STEP_DAEMON:
                process.stepd_job = process.stepd_job or job_of_title(self._read(directory + "/cmdline"))
            elif not process.job and process.is_new and not isinstance(process.cgroup_job, int):
                process.environment_jobs = jobs_of_environment(self._read(directory + "/environ", 1 << 18))

"""The machine's processes, from one scan of `/proc` to the next.

This is the agent's hot path. Three small files are read for each process; who it is, is read only now and then.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from collector.node.machine import Machine
from slurm.membership import STEP_DAEMON, job_of_cgroup, job_of_title, jobs_of_environment
from spool.text import decode_text

_KERNEL_THREAD = 0x00200000
#: The kernel counts CPU time in ticks, so a shorter stretch gives a figure that is mostly rounding.
LEAST_SECONDS = 0.4
#: A young process may still change its user or its cgroup. An old one is looked at in turn.
_YOUNG_SECONDS = 5
_TURNS = 16


@dataclass(slots=True)
class Process:
    pid: int
    start_ticks: int
    comm: bytes = b""
    cmd: str = ""
    ppid: int = 0
    group: int = 0
    zombie: bool = False
    kernel: bool = False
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
    cgroup_job: int | str | None = None
    #: The job whose step daemon this is.
    daemon_of: int | None = None
    claimed_jobs: list[int] = field(default_factory=list)
    #: Set by attribution. A proven job is kept once the evidence has gone.
    job: int = 0
    proven_job: int = 0
    settled: bool = False
    io_readable: bool = True
    base_ticks: int = 0
    base_time: float | None = None


class ProcessTable:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._proc = -1
        self._scans = 0
        self.processes: dict[int, Process] = {}

    def scan(self) -> dict[int, Process]:
        """A process that ends during the scan is left out."""
        uptime = float(self._machine.read("/proc/uptime").split()[0])
        self._scans += 1
        found = {}
        self._proc = os.open(self._machine.path("/proc"), os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(self._proc):
                if name.isdigit():
                    try:
                        process = self._update(name, uptime)
                    except (OSError, ValueError, IndexError, OverflowError):
                        continue
                    if process is not None:
                        found[process.pid] = process
        finally:
            os.close(self._proc)
        self.processes = found
        return found

    def _read(self, name: str, size: int = 4096) -> bytes:
        descriptor = os.open(name, os.O_RDONLY, dir_fd=self._proc)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)

    def _update(self, name: str, uptime: float) -> Process | None:
        head, _, rest = self._read(name + "/stat").rpartition(b") ")  # the name may hold `) ` itself
        stat = rest.split(None, 20)
        if stat[0] in (b"X", b"x"):
            return None
        pid, start_ticks = int(name), int(stat[19])
        process = self.processes.get(pid)
        if process is None or process.start_ticks != start_ticks:
            process = Process(pid, start_ticks, kernel=bool(int(stat[6]) & _KERNEL_THREAD))
        process.ppid, process.group, process.threads = int(stat[1]), int(stat[2]), int(stat[17])
        process.zombie = stat[0] == b"Z" and process.threads == 1  # a main thread can end before the others
        if process.group < 0:
            return None
        hertz = self._machine.ticks_per_second
        age = max(uptime - start_ticks / hertz, 1 / hertz)
        if head != process.comm or not process.settled or (pid + self._scans) % _TURNS == 0:
            process.comm, process.cmd = head, decode_text(head.partition(b"(")[2])
            self._identify(process, name)
            process.settled = age > _YOUNG_SECONDS

        ticks = int(stat[11]) + int(stat[12])
        process.cpu_seconds = (ticks + int(stat[13]) + int(stat[14]) + hertz // 2) // hertz
        process.cpu_avg = round(100 * ticks / hertz / max(age, LEAST_SECONDS), 1) if ticks else 0.0
        now = self._machine.monotonic()
        if process.base_time is None:
            process.cpu_util, process.base_ticks, process.base_time = process.cpu_avg, ticks, now
        elif now - process.base_time >= LEAST_SECONDS:
            used = ticks - process.base_ticks
            process.cpu_util = round(100 * used / hertz / (now - process.base_time), 1) if used > 0 else 0.0
            process.base_ticks, process.base_time = ticks, now
        if not process.kernel:
            self._measure(process, name)
        return process

    def _measure(self, process: Process, name: str) -> None:
        pages = self._read(name + "/statm").split()
        page_kb = self._machine.page_kb
        process.resident_kb = max(int(pages[1]) - int(pages[2]), 0) * page_kb
        process.virtual_kb = int(pages[5]) * page_kb
        if process.io_readable:
            try:
                io = self._read(name + "/io").split()
            except OSError:  # another user's, and we are not root
                process.io_readable = False
            else:
                process.read_kb, process.written_kb = (int(io[1]) + 1023) >> 10, (int(io[3]) + 1023) >> 10
                process.cancelled_kb = (int(io[13]) + 1023) >> 10

    def _identify(self, process: Process, name: str) -> None:
        if process.kernel:
            process.uid = 0
            return
        # The real user: anyone can make a process whose files, or whose effective user, are root's.
        process.uid = int(self._read(name + "/status").partition(b"\nUid:")[2].split(None, 1)[0])
        process.io_readable = True
        with suppress(OSError):
            process.exe = decode_text(os.readlink(os.fsencode(name + "/exe"), dir_fd=self._proc))
        with suppress(OSError):
            process.cgroup_job = job_of_cgroup(decode_text(self._read(name + "/cgroup", 1 << 14)))
        # These two are read from the process's memory, which can wait on a stuck mount: only where needed.
        with suppress(OSError):
            if process.uid == 0 and process.cmd == STEP_DAEMON:
                process.daemon_of = process.daemon_of or job_of_title(self._read(name + "/cmdline"))
            elif not process.job and not process.settled and not isinstance(process.cgroup_job, int):
                process.claimed_jobs = jobs_of_environment(self._read(name + "/environ", 1 << 18))

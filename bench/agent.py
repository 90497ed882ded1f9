"""A sample of 1,000 processes and 64 job cgroups in the running agent, beside psutil reading only the processes."""

import contextlib
import json
import pwd
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil

from bench.measure import jobspool, show

_PROCESSES = 1000
#: One job for each core of a shared node.
_JOBS = 64
_SAMPLES = 16
_FIELDS = (
    "name",
    "exe",
    "ppid",
    "status",
    "uids",
    "num_threads",
    "cpu_times",
    "create_time",
    "memory_info",
    "io_counters",
)


def _psutil_sample() -> None:
    rows = [process.info for process in psutil.process_iter(_FIELDS)]
    for uid in {row["uids"].real for row in rows if row["uids"]}:
        with contextlib.suppress(KeyError):
            pwd.getpwuid(uid)
    psutil.cpu_times(percpu=True), psutil.virtual_memory(), psutil.disk_io_counters(perdisk=True)


def _write_cgroups(root: Path) -> None:
    """Write a cgroup v2 tree of ordinary files, with the sizes of Linux 6.12's."""
    pressure = "".join(f"{kind} avg10=3.13 avg60=2.36 avg300=0.66 total=2301131\n" for kind in ("some", "full"))
    events = "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\noom_group_kill 0\n"
    other_counters = "".join(f"other_counter_{number} 123456\n" for number in range(55))
    files = {
        "cpu.stat": "usage_usec 33204408\nuser_usec 6989924\nsystem_usec 26214483\nnr_periods 0\nnr_throttled 0\n",
        "cpuset.cpus.effective": "0-1\n",
        "memory.stat": f"anon 14467072\nfile 629403648\nshmem 629145600\n{other_counters}",
        **dict.fromkeys(("memory.current", "memory.peak", "memory.max", "memory.swap.current"), "650190848\n"),
        **dict.fromkeys(("memory.events", "memory.events.local"), events),
        **dict.fromkeys(("cpu.pressure", "memory.pressure", "io.pressure"), pressure),
    }
    services = root / "sys/fs/cgroup/system.slice"
    for number in range(40):
        (services / f"other-{number}.service").mkdir(parents=True)
    for job in range(1, _JOBS + 1):
        directory = services / f"slurmstepd.scope/job_{job}"
        (directory / "step_batch/user/task_0").mkdir(parents=True)
        for name, text in files.items():
            (directory / name).write_text(text)


def _last_record(directory: Path, kind: str) -> Any:
    printed = subprocess.run(jobspool(directory, "cat", "--type", kind), capture_output=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])["data"]["attributes"]


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # the kernel's name for that process's CPU clock


def _mid_second() -> None:
    time.sleep(1 - (time.time() - 0.7) % 1)


def run(directory: Path) -> None:
    children = [subprocess.Popen(["sleep", "300"]) for _ in range(_PROCESSES)]
    _write_cgroups(directory / "machine")
    command = jobspool(directory, "agent", "--interval", "1s", "--sampler", f"cgroup root={directory / 'machine'}")
    agent = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        time.sleep(7)  # young processes are looked at more closely
        _mid_second()
        before = _cpu_seconds(agent.pid)
        time.sleep(_SAMPLES)
        ours = (_cpu_seconds(agent.pid) - before) / _SAMPLES
        peak_kb = int(Path(f"/proc/{agent.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        agent.terminate()
        agent.wait()
        _psutil_sample()
        theirs = 0.0
        for _ in range(_SAMPLES // 2):
            _mid_second()
            before = time.process_time()
            _psutil_sample()
            theirs += (time.process_time() - before) / (_SAMPLES // 2)
    finally:
        for child in (agent, *children):
            child.kill()
            child.wait()
    last = _last_record(directory, "sample")
    show("processes in a sample", sum(len(job["processes"]) for job in last["jobs"]), "", least=_PROCESSES)
    show("jobs in a cgroup record", len(_last_record(directory, "cgroup")["jobs"]), "", least=_JOBS)
    show("the agent: read, encode, write and ship", ours * 1000, "CPU ms")
    show("psutil: read only", theirs * 1000, "CPU ms")
    show("CPU, against psutil", ours / theirs, "times", most=0.4)
    show("peak memory", peak_kb / 1024, "MiB", most=30)

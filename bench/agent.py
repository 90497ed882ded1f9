"""A sample of 1,000 processes in the running agent, beside the same fields read with psutil."""

import contextlib
import json
import pwd
import subprocess
import time
from pathlib import Path

import psutil

from bench.measure import jobspool, show

_PROCESSES = 1000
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


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # the kernel's name for that process's CPU clock


def _mid_second() -> None:
    time.sleep(1 - (time.time() - 0.7) % 1)


def run(directory: Path) -> None:
    children = [subprocess.Popen(["sleep", "300"]) for _ in range(_PROCESSES)]
    agent = subprocess.Popen(jobspool(directory, "agent", "--interval", "1s"), stderr=subprocess.DEVNULL)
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
    printed = subprocess.run(jobspool(directory, "cat", "--type", "sample"), capture_output=True, check=True).stdout
    last = json.loads(printed.splitlines()[-1])["data"]["attributes"]
    show("processes in a sample", sum(len(job["processes"]) for job in last["jobs"]), "", least=_PROCESSES)
    show("the agent: read, encode, write and ship", ours * 1000, "CPU ms")
    show("psutil: read only", theirs * 1000, "CPU ms")
    show("CPU, against psutil", ours / theirs, "times", most=0.5)
    show("peak memory", peak_kb / 1024, "MiB", most=30)

#!/usr/bin/python3
"""In the guest: `workload.py NAME` runs the function NAME, as the program of a job."""

import ctypes
import mmap
import os
import subprocess
import sys
import time
from pathlib import Path

MIB = 1 << 20
SIZE = 220 * MIB
CPU_SECONDS = 20
#: Several sampling intervals.
HOLD_SECONDS = 20
JOB = os.environ["SLURM_JOB_ID"]
CGROUP = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text()[3:].partition("/step_")[0])


def job_cpu_seconds():
    return int((CGROUP / "cpu.stat").read_text().split()[1]) / 1e6


def compute(seconds=CPU_SECONDS):
    while job_cpu_seconds() < seconds:
        sum(range(200_000))


def touch(memory):
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1
    return memory


def private_memory(size):
    return touch(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))


def fill_shm():
    """No process maps the file, so none has it as resident memory."""
    path = Path(f"/dev/shm/job-{JOB}")
    with path.open("wb") as file:
        for _ in range(SIZE // MIB):
            file.write(bytes(MIB))
    compute()
    time.sleep(HOLD_SECONDS)
    path.unlink()


def share_mapping():
    """Three processes map the same pages."""
    memory = mmap.mmap(-1, SIZE)
    for _ in range(3):
        if os.fork() == 0:
            touch(memory)
            compute()
            time.sleep(HOLD_SECONDS)
            os._exit(0)
    for _ in range(3):
        os.wait()


def spawn_orphans():
    """Each orphan lives for half a second, and no process of the job reaps it."""
    with private_memory(SIZE):
        while job_cpu_seconds() < CPU_SECONDS:
            subprocess.run("timeout 0.5 sh -c 'while :; do :; done' &", shell=True, check=True)
            time.sleep(0.5)
        time.sleep(HOLD_SECONDS)


def grow_until_killed():
    """The job stays just below its limit for a while, and ends when it passes it."""
    compute(3 * CPU_SECONDS)  # so that freeing its memory, after the last sample, is a small part
    limit = int((CGROUP / "memory.max").read_text())
    held = []
    while int((CGROUP / "memory.current").read_text()) < 0.98 * limit:
        held.append(private_memory(MIB))
    time.sleep(HOLD_SECONDS)
    private_memory(limit)


def lose_a_child():
    """A child passes the limit between two samples and is killed. Only the kernel's own peak shows that."""
    compute()
    if os.fork() == 0:
        private_memory(4 * SIZE)
        os._exit(0)
    os.wait()


def spin_on_first_cpu(processes):
    os.sched_setaffinity(0, {0})
    subprocess.run(f"for n in $(seq {processes}); do timeout 90 sh -c 'while :; do :; done' & done; wait", shell=True)
    sys.exit()


def need_a_cpu():
    spin_on_first_cpu(1)


def crowd_that_cpu():
    spin_on_first_cpu(3)


def use_one_page():
    """Say where a page is, and keep writing to it."""
    page = private_memory(mmap.PAGESIZE)
    print(os.getpid(), ctypes.addressof(ctypes.c_char.from_buffer(page)), flush=True)
    for _ in range(600):
        touch(page)
        time.sleep(1)


globals()[sys.argv[1]]()
time.sleep(HOLD_SECONDS)  # freeing memory takes seconds under emulation, and a sample should include that

"""Reading the machine's CPU time, memory, load and disk counters, for the `system` field of a sample."""

import re

from collector.node.machine import Machine
from spool.records.sonar import SampleDisk, SampleSystem
from spool.records.times import LAST_SECOND, rfc3339

#: The columns of /proc/stat that count as busy time, as in Sonar: user, nice, system, irq and softirq.
_BUSY_COLUMNS = (1, 2, 3, 6, 7)


def read_system(machine: Machine) -> tuple[SampleSystem, int]:
    """Return the `system` field without its GPUs, and the boot time in seconds since the epoch."""
    busy_seconds_by_cpu, boot_time = {}, 0
    for line in machine.read("/proc/stat").splitlines():
        if cpu := re.match("cpu([0-9]{1,5}) ", line):
            columns = line.split()
            busy_ticks = sum(int(columns[index]) for index in _BUSY_COLUMNS)
            busy_seconds_by_cpu[int(cpu[1])] = busy_ticks // machine.ticks_per_second
        elif line.startswith("btime "):
            boot_time = int(line.split()[1])
            if not 0 <= boot_time <= LAST_SECOND:
                raise ValueError(f"invalid btime {boot_time} in /proc/stat")
    cpu_count = max(busy_seconds_by_cpu, default=-1) + 1
    meminfo = machine.meminfo_kb()
    available_kb = meminfo.get("MemAvailable", sum(meminfo.get(name, 0) for name in ("MemFree", "Buffers", "Cached")))
    load1, load5, load15, entities = machine.read("/proc/loadavg").split()[:4]
    runnable, _, existing = entities.partition("/")
    system = SampleSystem(
        boot=rfc3339(boot_time),
        cpus=[busy_seconds_by_cpu.get(index, 0) for index in range(cpu_count)],
        disks=_used_disks(machine),
        used_memory=max(meminfo["MemTotal"] - available_kb, 0),
        load1=float(load1),
        load5=float(load5),
        load15=float(load15),
        runnable_entities=int(runnable),
        existing_entities=int(existing),
    )
    return system, boot_time


def _used_disks(machine: Machine) -> list[SampleDisk]:
    """Return the disks that have had any I/O. Most loop and RAM devices have had none."""
    disks = []
    for line in machine.read_or_empty("/proc/diskstats").splitlines():
        columns = line.split()
        if len(columns) > 3:
            major, minor, name, *counters = columns
            disks.append(SampleDisk(name, int(major), int(minor), list(map(int, counters))))
    return [disk for disk in disks if any(disk.stats)]

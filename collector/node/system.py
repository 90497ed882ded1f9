"""The machine as a whole, as a sample has it."""

import re

from collector.node.machine import Machine
from spool.records.sonar import SampleDisk, SampleSystem
from spool.records.times import rfc3339

#: user, nice, system, irq and softirq, as in Sonar.
_BUSY_COLUMNS = (1, 2, 3, 6, 7)


def read_system(machine: Machine) -> tuple[SampleSystem, int]:
    """With the time of the boot."""
    cpus, boot = {}, 0
    for line in machine.read("/proc/stat").splitlines():
        if re.match("cpu[0-9]{1,5} ", line):
            row = line.split()
            cpus[int(row[0][3:])] = sum(int(row[column]) for column in _BUSY_COLUMNS) // machine.ticks_per_second
        elif line.startswith("btime "):
            boot = int(line.split()[1])
    memory = machine.meminfo_kb()
    free = memory.get("MemAvailable", sum(memory.get(name, 0) for name in ("MemFree", "Buffers", "Cached")))
    load = machine.read("/proc/loadavg").split()
    runnable, _, existing = load[3].partition("/")
    system = SampleSystem(
        boot=rfc3339(boot),
        cpus=[cpus.get(index, 0) for index in range(max(cpus, default=-1) + 1)],
        disks=_disks(machine),
        used_memory=max(memory["MemTotal"] - free, 0),
        load1=float(load[0]),
        load5=float(load[1]),
        load15=float(load[2]),
        runnable_entities=int(runnable),
        existing_entities=int(existing),
    )
    return system, boot


def _disks(machine: Machine) -> list[SampleDisk]:
    """Those that have ever been used: most loop and RAM devices have not."""
    rows = (line.split() for line in machine.read_or_empty("/proc/diskstats").splitlines())
    disks = (SampleDisk(row[2], int(row[0]), int(row[1]), list(map(int, row[3:]))) for row in rows if len(row) > 3)
    return [disk for disk in disks if any(disk.stats)]

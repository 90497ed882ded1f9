"""Reading the machine's CPUs, memory and topology, for `sysinfo` records."""

import base64
import os
import shutil
from datetime import datetime
from typing import NamedTuple

from collector.node.machine import Machine
from spool.process import run_program
from spool.records.sonar import SysinfoAttributes

_LSTOPO_TIMEOUT_SECONDS = 10


class _HardwareThread(NamedTuple):
    socket: str
    #: Any text that identifies the core within its socket.
    core: str


def read_sysinfo(machine: Machine, time: datetime, cluster: str, node: str) -> SysinfoAttributes:
    uname = os.uname()
    blocks = map(_parse_cpuinfo_block, machine.read("/proc/cpuinfo").split("\n\n"))
    cpus = [block for block in blocks if "processor" in block]
    threads = _threads_from_sysfs(machine) or _threads_from_cpuinfo(cpus)
    sockets = len({thread.socket for thread in threads}) or 1
    cores = len(set(threads)) or 1
    distance_files = machine.glob("/sys/devices/system/node/node[0-9]*/distance")
    distance_files.sort(key=lambda name: (len(name), name))  # node2 before node10
    return SysinfoAttributes(
        time,
        cluster,
        node,
        os_name=uname.sysname,
        os_release=uname.release,
        architecture=uname.machine,
        numa_nodes=len(distance_files),
        sockets=sockets,
        cores_per_socket=max(cores // sockets, 1),
        threads_per_core=max(len(threads) // cores, 1),
        cpu_model=_cpu_model(cpus[0]) if cpus else "",
        memory=machine.meminfo_kb()["MemTotal"],
        topo_svg=_topology("svg"),
        topo_text=_topology("console"),
        distances=[list(map(int, machine.read(name).split())) for name in distance_files],
    )


def _parse_cpuinfo_block(block: str) -> dict[str, str]:
    rows = (line.partition(":") for line in block.split("\n"))
    return {name.rstrip(): value.lstrip() for name, colon, value in rows if colon}


def _threads_from_sysfs(machine: Machine) -> list[_HardwareThread]:
    """Return the hardware threads. A core is identified by its threads, because core ids are not always unique."""
    threads = []
    for siblings_file in machine.glob("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list"):
        socket_file = f"{os.path.dirname(siblings_file)}/physical_package_id"
        threads.append(_HardwareThread(socket=machine.read(socket_file), core=machine.read(siblings_file)))
    return threads


def _threads_from_cpuinfo(cpus: list[dict[str, str]]) -> list[_HardwareThread]:
    return [_HardwareThread(cpu.get("physical id", "0"), cpu.get("core id", cpu["processor"])) for cpu in cpus]


def _cpu_model(cpu: dict[str, str]) -> str:
    if "model name" not in cpu and "CPU part" in cpu:
        return f"ARMv{cpu.get('CPU architecture')} implementer {cpu.get('CPU implementer')} part {cpu['CPU part']}"
    return cpu.get("model name") or cpu.get("cpu") or ""


def _topology(output_format: str) -> str:
    """Return the output of hwloc's `lstopo` in base64, or "" if it is not installed or fails."""
    program = shutil.which("lstopo-no-graphics") or shutil.which("lstopo")
    if program is None:
        return ""
    try:
        result = run_program([program, "--of", output_format], _LSTOPO_TIMEOUT_SECONDS)
    except OSError:
        return ""
    return "" if result.exit_code else base64.b64encode(result.stdout).decode()

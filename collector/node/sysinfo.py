"""What the machine is made of."""

import base64
import os
import shutil
from datetime import datetime

from collector.node.machine import Machine
from spool.process import run_program
from spool.records.sonar import SysinfoAttributes

_LSTOPO_SECONDS = 10


def read_sysinfo(machine: Machine, time: datetime, cluster: str, node: str) -> SysinfoAttributes:
    uname = os.uname()
    cpus = [cpu for block in machine.read("/proc/cpuinfo").split("\n\n") if "processor" in (cpu := _fields(block))]
    threads = _threads(machine) or [(c.get("physical id", "0"), c.get("core id", c["processor"])) for c in cpus]
    sockets, cores = len({socket for socket, _ in threads}) or 1, len(set(threads)) or 1
    nodes = sorted(machine.glob("/sys/devices/system/node/node[0-9]*/distance"), key=lambda name: (len(name), name))
    return SysinfoAttributes(
        time,
        cluster,
        node,
        os_name=uname.sysname,
        os_release=uname.release,
        architecture=uname.machine,
        numa_nodes=len(nodes),
        sockets=sockets,
        cores_per_socket=max(cores // sockets, 1),
        threads_per_core=max(len(threads) // cores, 1),
        cpu_model=_model(cpus[0]) if cpus else "",
        memory=machine.meminfo_kb()["MemTotal"],
        topo_svg=_topology("svg"),
        topo_text=_topology("console"),
        distances=[list(map(int, machine.read(name).split())) for name in nodes],
    )


def _fields(block: str) -> dict[str, str]:
    rows = (line.partition(":") for line in block.split("\n"))
    return {name.rstrip(): value.lstrip() for name, colon, value in rows if colon}


def _threads(machine: Machine) -> list[tuple[str, str]]:
    """Each hardware thread's socket and core. A core's id is not unique on every machine; its threads are."""
    return [
        (machine.read(f"{directory}/physical_package_id"), machine.read(f"{directory}/thread_siblings_list"))
        for name in machine.glob("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")
        for directory in [os.path.dirname(name)]
    ]


def _model(cpu: dict[str, str]) -> str:
    if "model name" not in cpu and "CPU part" in cpu:
        return f"ARMv{cpu.get('CPU architecture')} implementer {cpu.get('CPU implementer')} part {cpu['CPU part']}"
    return cpu.get("model name") or cpu.get("cpu") or ""


def _topology(form: str) -> str:
    """From hwloc, where that is installed."""
    program = shutil.which("lstopo-no-graphics") or shutil.which("lstopo")
    if program is None:
        return ""
    try:
        result = run_program([program, "--of", form], _LSTOPO_SECONDS)
    except OSError:
        return ""
    return "" if result.exit_code else base64.b64encode(result.stdout).decode()

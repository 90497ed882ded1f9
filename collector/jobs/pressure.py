"""The signs that an attempt had to wait for CPUs, memory or disks. This module does no I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from collector.formatting import percent
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import Measured
from collector.jobs.node_figures import NodeFigures

#: Less use than this, of one CPU or of the GPUs, counts as idle.
IDLE = 0.05
#: Threads that waited for a resource for this share of the run were held up by it.
_HIGH_STALL = 0.25
CPU, MEMORY, DISK = "a CPU", "memory", "disk I/O"


class Pressure(NamedTuple):
    node: NodeFigures
    resource: str
    #: The share of the run in which some thread waited. None if only the node's load suggests it.
    share: float | None

    @property
    def sentence(self) -> str:
        if self.share is None:
            return f"Other processes kept the CPUs of {self.node.name} busy, so it may have waited for a CPU."
        return f"On {self.node.name} its threads waited for {self.resource} for {percent(self.share)} of the time."


def pressures(calculator: EfficiencyCalculator, *resources: str) -> list[Pressure]:
    """Return the nodes on which the attempt waited for one of these resources, with the worst first."""
    found = (pressure for node in calculator.nodes for pressure in _on_node(node, cpus_on_node(calculator)))
    return sorted((one for one in found if one.resource in resources), key=lambda one: -(one.share or 0))


def cpus_on_node(calculator: EfficiencyCalculator) -> float:
    return (calculator.usable_cpus or 1) / max(len(calculator.nodes), 1)


def _on_node(node: NodeFigures, allocated_cpus: float) -> Iterator[Pressure]:
    shares: dict[str, float | None] = {}
    if cgroup := node.cgroup:
        latest = cgroup.latest
        seconds = {CPU: latest.cpu_stall_seconds, MEMORY: latest.memory_stall_seconds, DISK: latest.io_stall_seconds}
        shares = {resource: cgroup.stall_share(stall_seconds) for resource, stall_seconds in seconds.items()}
    yield from (Pressure(node, resource, share) for resource, share in shares.items() if (share or 0) >= _HIGH_STALL)
    if shares.get(CPU) is None and _had_no_free_cpus(node, allocated_cpus):
        yield Pressure(node, CPU, None)


def _had_no_free_cpus(node: NodeFigures, allocated_cpus: float) -> bool:
    """Return whether other processes took the CPUs that the attempt left unused."""
    idle_cpus = node.processes.idle_node_cpus if node.processes else None
    # A process that wants a CPU gets some time even on a full node.
    if idle_cpus is None or not isinstance(node.cpu, Measured) or node.cpu.value < IDLE:
        return False
    unused_cpus = min(allocated_cpus, node.node.cpu_count if node.node else 0) - node.cpu.value
    return unused_cpus >= 0.25 and idle_cpus < unused_cpus / 2

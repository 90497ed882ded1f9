"""A node's status at one poll: whether it could take jobs, why not, and its capacity. This module does no I/O."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from slurm.gres import mig_share, parse_gres
from spool.records.nodes import NodeGroup


class NodeState(StrEnum):
    """Idle, mixed and allocated nodes are all `up`. Telling them apart would need an interval for nearly every job."""

    UP = "up"
    #: By Slurm's power saving. The node is started when a job needs it.
    POWERED_DOWN = "powered_down"
    MAINTENANCE = "maintenance"
    #: Slurm has not set it down yet. A node also has this state from a resume until its next ping.
    NOT_RESPONDING = "not_responding"
    #: It takes no new jobs, but some still run.
    DRAINING = "draining"
    DRAINED = "drained"
    DOWN = "down"
    UNKNOWN = "unknown"


#: From the least to the most severe.
OUTAGE_STATES = (NodeState.MAINTENANCE, NodeState.NOT_RESPONDING, NodeState.DRAINING, NodeState.DRAINED, NodeState.DOWN)

#: The first row that has one of a node's Slurm states applies.
_STATE_OF_FLAGS = (
    ({"DOWN", "ERROR", "REBOOT_ISSUED"}, NodeState.DOWN),
    ({"DRAINING", "FAILING"}, NodeState.DRAINING),
    ({"DRAIN", "DRAINED", "FAIL", "INVALID_REG"}, NodeState.DRAINED),
    # Power saving also sets NOT_RESPONDING.
    ({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"}, NodeState.POWERED_DOWN),
    ({"NOT_RESPONDING"}, NodeState.NOT_RESPONDING),
    ({"MAINTENANCE", "MAINT"}, NodeState.MAINTENANCE),
    ({"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED", "RESERVED"}, NodeState.UP),
)
_BUSY_FLAGS = frozenset({"MIXED", "ALLOCATED", "COMPLETING"})


class NodeCapacity(NamedTuple):
    """What Slurm can allocate on one node. None is unknown."""

    cpus: int | None = None
    threads_per_core: int | None = None
    memory_kb: int | None = None
    #: In whole GPUs. A MIG instance counts as its share of one.
    gpus: float | None = None


class NodeStatus(NamedTuple):
    state: NodeState
    reason: str | None = None
    set_by: str | None = None
    reason_time: float | None = None
    #: None if only `cluster` records describe the node. They have no reasons either.
    capacity: NodeCapacity | None = None


def status_of_states(slurm_states: Iterable[str]) -> NodeStatus | None:
    """Return the status of a node in a `cluster` record, or None for a node that does not exist yet."""
    flags = set(map(str.upper, slurm_states))
    if "FUTURE" in flags:
        return None
    state = next((state for names, state in _STATE_OF_FLAGS if names & flags), NodeState.UNKNOWN)
    return NodeStatus(NodeState.DRAINING if state == NodeState.DRAINED and flags & _BUSY_FLAGS else state)


def status_of_group(group: NodeGroup) -> NodeStatus | None:
    """Return the status of a node in a `nodes` record, or None for a node that does not exist yet."""
    status = status_of_states(group.states)
    if status is None:
        return None
    capacity = NodeCapacity(group.cpus, group.threads_per_core, group.memory_kb, _gpu_count(group))
    if status.state not in OUTAGE_STATES:
        return NodeStatus(status.state, capacity=capacity)
    reason_time = group.reason_time.timestamp() if group.reason_time else 0
    return NodeStatus(status.state, group.reason, group.reason_user, reason_time if reason_time > 0 else None, capacity)


def _gpu_count(group: NodeGroup) -> float | None:
    try:
        gpus = [gres for gres in parse_gres(group.gres or "") if gres.name == "gpu"]
        return round(float(sum(gres.amount * (mig_share(gres.type) or 1) for gres in gpus)), 3)
    except (ValueError, OverflowError):
        return None

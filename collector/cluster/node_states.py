"""The present states of a cluster's nodes, in a form that is quick to load and to show even for many nodes."""

import bisect
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec import Struct

from collector.jobs.timeline import short_name
from collector.nodes.intervals import StateHistory
from collector.nodes.status import NodeState
from slurm import hostlist
from spool.records.hosts import HostSet

BUSY, IDLE = "busy", "idle"
#: What a node can be shown as, from the most to the least useful.
STATES = (BUSY, IDLE, *(state.value for state in NodeState if state is not NodeState.UP))
_ANY_STATE = "any"
_MAX_SINGLE_NODES = 256
#: A group has a round number of nodes, so that there are at most about this many groups.
_MAX_GROUPS = 64
_GROUP_SIZES = (50, 100, 200, 250)
_NODES_PER_BLOCK = 100


class NodeNow(NamedTuple):
    name: str
    #: One of STATES.
    state: str
    running_jobs: int
    reason: str | None


_decode_nodes = msgspec.msgpack.Decoder(list[NodeNow]).decode


class NodeGroup(NamedTuple):
    #: A host list, and its first and last name.
    hosts: str
    first: str
    last: str
    counts: dict[str, int]


class NodeMap(NamedTuple):
    #: The number of nodes in each state, including the states that are not shown.
    counts: dict[str, int]
    #: The shown nodes, or else their groups if they are too many.
    nodes: list[NodeNow]
    groups: list[NodeGroup]


class _Block(NamedTuple):
    """Some nodes, which are decoded only if a wanted short name is between their least and their greatest."""

    least: str
    greatest: str
    data: bytes

    @classmethod
    def of(cls, nodes: Sequence[NodeNow]) -> "_Block":
        names = [short_name(node.name) for node in nodes]
        return cls(min(names), max(names), msgspec.msgpack.encode(nodes))

    def may_have(self, sorted_names: Sequence[str]) -> bool:
        return bisect.bisect_left(sorted_names, self.least) < bisect.bisect_right(sorted_names, self.greatest)


class NodeStates(Struct):
    cpus: int
    gpus: float
    #: The map of all nodes, and one for each of STATES.
    maps: dict[str, NodeMap]
    #: All nodes, in the order of their names.
    blocks: list[_Block]

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    @property
    def counts(self) -> dict[str, int]:
        return self.maps[_ANY_STATE].counts

    def map_of(self, wanted: Collection[str], state: str | None) -> NodeMap:
        """Return the map of some nodes, or by default of all. With a `state`, only those that have it are shown."""
        if not wanted:
            return self.maps[state or _ANY_STATE]
        hosts, names = HostSet(wanted), sorted(map(short_name, wanted))
        blocks = (_decode_nodes(block.data) for block in self.blocks if block.may_have(names))
        return _map_of([node for nodes in blocks for node in nodes if node.name in hosts], state)


def node_states(history: StateHistory, jobs_by_node: Mapping[str, int]) -> NodeStates:
    """Return the states at the history's last poll. `jobs_by_node` has the running jobs by short name."""
    nodes, capacities = [], []
    for name in sorted(history.nodes, key=hostlist.name_order):
        if status := history.last_status(name):
            jobs = jobs_by_node.get(short_name(name), 0)
            state = (BUSY if jobs else IDLE) if status.state is NodeState.UP else status.state.value
            nodes.append(NodeNow(name, state, jobs, status.reason))
            capacities.append(status.capacity)
    return NodeStates(
        cpus=sum(capacity.cpus or 0 for capacity in capacities if capacity),
        gpus=sum(capacity.gpus or 0 for capacity in capacities if capacity),
        maps={state or _ANY_STATE: _map_of(nodes, state) for state in (None, *STATES)},
        blocks=[_Block.of(nodes[start : start + _NODES_PER_BLOCK]) for start in range(0, len(nodes), _NODES_PER_BLOCK)],
    )


def _map_of(nodes: list[NodeNow], state: str | None) -> NodeMap:
    shown = [node for node in nodes if state in (None, node.state)]
    if len(shown) <= _MAX_SINGLE_NODES:
        return NodeMap(_counts(nodes), shown, [])
    return NodeMap(_counts(nodes), [], list(map(_group_of, _cut(shown))))


def _counts(nodes: Sequence[NodeNow]) -> dict[str, int]:
    counts = Counter(node.state for node in nodes)
    return {state: counts[state] for state in STATES if counts[state]}


def _cut(nodes: Sequence[NodeNow]) -> Iterator[Sequence[NodeNow]]:
    """Cut the nodes into groups. Those with different prefixes stay apart, unless there are too many prefixes."""
    size = next((size for size in _GROUP_SIZES if len(nodes) <= size * _MAX_GROUPS), _GROUP_SIZES[-1])
    families = [list(family) for _, family in groupby(nodes, lambda node: re.split("[0-9]", node.name)[0])]
    for family in families if len(families) <= _MAX_GROUPS else [list(nodes)]:
        yield from (family[start : start + size] for start in range(0, len(family), size))


def _group_of(nodes: Sequence[NodeNow]) -> NodeGroup:
    names = [node.name for node in nodes]
    return NodeGroup(",".join(hostlist.fold(names)), names[0], names[-1], _counts(nodes))

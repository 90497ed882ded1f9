"""The states of many nodes at a glance. A tile stands for one node, or for a group if there are too many for that."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from collector.cluster.present import NodeNow
from collector.formatting import counted
from collector.nodes.status import OUTAGE_STATES, NodeState
from collector.render.html import links
from collector.render.html.links import Link
from collector.render.job_tables import folded_nodes

BUSY, IDLE = "busy", "idle"
#: What a node can be shown as, from the most to the least useful.
STATES = (BUSY, IDLE, *(state.value for state in NodeState if state is not NodeState.UP))
_MAX_NODE_TILES = 256
#: A group has a round number of nodes, so that there are at most about this many groups.
_MAX_GROUPS = 64
_GROUP_SIZES = (50, 100, 200, 250)
_MAX_LABEL_LENGTH = 24


class Part(NamedTuple):
    """The nodes of a tile that have one state. The numbers are percentages of the tile's width."""

    state: str
    start: float
    width: float


class Tile(NamedTuple):
    label: str
    #: Says in words what the colours do.
    detail: str
    #: A node's state, or for a group the most severe one.
    state: str
    link: Link
    reason: str | None = None
    parts: Sequence[Part] = ()


class NodeMap(NamedTuple):
    counts: dict[str, int]
    tiles: list[Tile]
    has_groups: bool


def state_of(node: NodeNow) -> str:
    if node.status.state is NodeState.UP:
        return BUSY if node.running_jobs else IDLE
    return node.status.state.value


def node_map(cluster: str, nodes: Sequence[NodeNow], state: str | None) -> NodeMap:
    """With a `state`, only those nodes get tiles. The counts are of all."""
    shown = [node for node in nodes if state in (None, state_of(node))]
    if len(shown) <= _MAX_NODE_TILES:
        return NodeMap(_counts(nodes), [_node_tile(cluster, node) for node in shown], has_groups=False)
    return NodeMap(_counts(nodes), [_group_tile(cluster, group, state) for group in _groups(shown)], has_groups=True)


def _counts(nodes: Sequence[NodeNow]) -> dict[str, int]:
    counts = Counter(map(state_of, nodes))
    return {state: counts[state] for state in STATES if counts[state]}


def _node_tile(cluster: str, node: NodeNow) -> Tile:
    state = state_of(node)
    detail = counted(node.running_jobs, "job") if state == BUSY else state.replace("_", " ")
    return Tile(node.name, detail, state, links.node_link(cluster, node.name), node.status.reason)


def _groups(nodes: Sequence[NodeNow]) -> Iterator[Sequence[NodeNow]]:
    """Cut the nodes into groups. Those with different prefixes stay apart, unless there are too many prefixes."""
    size = next((size for size in _GROUP_SIZES if len(nodes) <= size * _MAX_GROUPS), _GROUP_SIZES[-1])
    families = [list(family) for _, family in groupby(nodes, lambda node: re.split("[0-9]", node.name)[0])]
    for family in families if len(families) <= _MAX_GROUPS else [list(nodes)]:
        yield from (family[start : start + size] for start in range(0, len(family), size))


def _group_tile(cluster: str, nodes: Sequence[NodeNow], state: str | None) -> Tile:
    counts, hosts = _counts(nodes), folded_nodes([node.name for node in nodes]) or ""
    parts, start = [], 0.0
    for name, count in counts.items():
        parts.append(Part(name, round(start, 1), round(100 * count / len(nodes), 1)))
        start += 100 * count / len(nodes)
    return Tile(
        label=hosts if len(hosts) <= _MAX_LABEL_LENGTH else f"{nodes[0].name} to {nodes[-1].name}",
        detail=", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()),
        state=next((name.value for name in reversed(OUTAGE_STATES) if name in counts), "group"),
        link=Link(links.NODES, {"node": hosts, "state": state, "cluster": cluster}),
        parts=parts,
    )

"""The tiles of the page of nodes. A tile stands for one node, or for a group if there are too many for that."""

from collections.abc import Sequence
from typing import NamedTuple

from collector.cluster.node_states import BUSY, NodeGroup, NodeMap, NodeNow
from collector.formatting import counted
from collector.nodes.status import OUTAGE_STATES
from collector.render.html import links
from collector.render.html.links import Link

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


def tiles_of(cluster: str, shown: NodeMap, state: str | None) -> list[Tile]:
    """`state` is the one by which the nodes were chosen."""
    of_groups = [_group_tile(cluster, group, state) for group in shown.groups]
    return of_groups or [_node_tile(cluster, node) for node in shown.nodes]


def _node_tile(cluster: str, node: NodeNow) -> Tile:
    detail = counted(node.running_jobs, "job") if node.state == BUSY else node.state.replace("_", " ")
    return Tile(node.name, detail, node.state, links.node_link(cluster, node.name), node.reason)


def _group_tile(cluster: str, group: NodeGroup, state: str | None) -> Tile:
    counts, total = group.counts, sum(group.counts.values())
    parts, start = [], 0.0
    for name, count in counts.items():
        parts.append(Part(name, round(start, 1), round(100 * count / total, 1)))
        start += 100 * count / total
    return Tile(
        label=group.hosts if len(group.hosts) <= _MAX_LABEL_LENGTH else f"{group.first} to {group.last}",
        detail=", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()),
        state=next((name.value for name in reversed(OUTAGE_STATES) if name in counts), "group"),
        link=Link(links.NODES, {"node": group.hosts, "state": state, "cluster": cluster}),
        parts=parts,
    )

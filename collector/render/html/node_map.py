"""The tiles of the page of nodes. A tile stands for one node, or for a group if there are too many for that."""

from typing import NamedTuple

from collector.cluster.node_states import BUSY, NodeGroup, NodeNow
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


class GroupTile(NamedTuple):
    label: str
    #: Says in words what the colours do.
    detail: str
    #: The most severe state of its nodes.
    state: str
    link: Link
    parts: list[Part]


def node_detail(node: NodeNow) -> str:
    """Return the text under a node's name."""
    return counted(node.running_jobs, "job") if node.state == BUSY else node.state.replace("_", " ")


def group_tile(cluster: str, group: NodeGroup, state: str | None) -> GroupTile:
    """Return a group's tile. `state` is the one by which the nodes were chosen."""
    counts, total = group.counts, sum(group.counts.values())
    parts, start = [], 0.0
    for name, count in counts.items():
        parts.append(Part(name, round(start, 1), round(100 * count / total, 1)))
        start += 100 * count / total
    return GroupTile(
        label=group.hosts if len(group.hosts) <= _MAX_LABEL_LENGTH else f"{group.first} to {group.last}",
        detail=", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()),
        state=next((name.value for name in reversed(OUTAGE_STATES) if name in counts), "group"),
        link=Link(links.NODES, {"node": group.hosts, "state": state, "cluster": cluster}),
        parts=parts,
    )

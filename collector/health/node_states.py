"""The nodes and their Slurm states in a `cluster` record."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from slurm import hostlist
from spool.records.sonar import ClusterAttributes

_DOWN_STATES = frozenset(
    {"DOWN", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED", "FUTURE"}
)


def is_down(states: list[str]) -> bool:
    """Return whether a node with these Slurm states cannot be expected to send samples."""
    return not _DOWN_STATES.isdisjoint(states)


class NodeGroup(NamedTuple):
    """Nodes that have the same states in Slurm. `hosts` is a host list, such as `c[1-9]`."""

    hosts: str
    size: int
    states: list[str]


def node_groups(record: ClusterAttributes, max_names: int) -> Iterator[NodeGroup]:
    """Yield the record's groups without expanding them. Skip a group that is invalid or would exceed `max_names`."""
    names_left = min(max_names, hostlist.MAX_RECORDED_NAMES)
    for group in record.nodes:
        hosts = ",".join(group.names)
        try:
            size = hostlist.size(hosts)
        except ValueError:
            continue
        if size <= names_left:
            names_left -= size
            yield NodeGroup(hosts, size, group.states)


def node_states(record: ClusterAttributes, max_names: int) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and the Slurm states of each node in the record."""
    for group in node_groups(record, max_names):
        with suppress(ValueError):
            yield from ((name, group.states) for name in hostlist.expand(group.hosts))

"""Archiving Slurm's nodes as `cluster` and `nodes` records."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from collector.polling.job_cache import PRODUCER
from slurm import hostlist
from slurm.as_sonar import sonar_cluster
from slurm.backend import NodeRow
from spool.batch import deliver
from spool.records.identity import digest
from spool.records.nodes import NodeGroup, Nodes
from spool.records.record import make_record
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, moment
from spool.state import State
from spool.store import Store

#: A value in the state file: a hash of the last `nodes` record's cluster, day and groups.
_LAST_SNAPSHOT = "last nodes"


def archive_nodes(store: Store, state: State, cluster: str, rows: list[NodeRow], now: float) -> int:
    """Write a `cluster` record, and a `nodes` record if one is due. Return the number of records.

    A `nodes` record is due when anything in it has changed, and at the first poll of each UTC day.
    """
    time = moment(int(now))
    partitions, node_states = sonar_cluster(rows)
    records = [make_record(ClusterAttributes(time, cluster, slurm=True, partitions=partitions, nodes=node_states))]
    groups = node_groups(rows)
    snapshot = digest(msgspec.json.encode((cluster, int(now // DAY), groups)))
    if groups and snapshot != state.get(_LAST_SNAPSHOT):
        records.append(make_record(Nodes(time, cluster, groups)))
    deliver(store.spool, PRODUCER, records)
    state.put(_LAST_SNAPSHOT, snapshot)
    state.commit()
    return len(records)


def node_groups(rows: Iterable[NodeRow]) -> list[NodeGroup]:
    """Group the nodes that differ only in their names and partitions. The order of the rows does not matter."""
    one_row_a_node = {row.name: row for row in rows}
    names_by_description: dict[NodeRow, list[str]] = defaultdict(list)
    for name, row in sorted(one_row_a_node.items()):
        names_by_description[row._replace(name="", partition=None)].append(name)
    return [_node_group(description, names) for description, names in names_by_description.items()]


def _node_group(description: NodeRow, names: list[str]) -> NodeGroup:
    return NodeGroup(
        names=hostlist.fold(names),
        states=list(description.states),
        reason=description.reason,
        reason_user=description.reason_user,
        reason_time=moment(description.reason_time) if description.reason_time else None,
        cpus=description.cpus,
        threads_per_core=description.threads_per_core,
        memory_kb=description.memory_kb,
        gres=description.gres,
    )

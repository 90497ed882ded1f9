"""The digest of an hour's `nodes` and `cluster` records: when Slurm was polled, and which nodes changed."""

import functools
import heapq
from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec import Struct

from collector.archive.digests import DigestKind, DigestReader
from collector.jobs.hosts import uncached_host_names
from collector.nodes.changes import PollRun, RunJoiner, Update
from collector.nodes.status import NodeStatus, status_of_group, status_of_states
from slurm import hostlist
from spool.records.nodes import Nodes
from spool.records.sonar import ClusterAttributes


class NodeChanges(Struct):
    runs: list[PollRun] = []

    def extend(self, later: "NodeChanges") -> None:
        joiner = RunJoiner()
        joiner.add([*self.runs, *later.runs])
        self.runs = joiner.runs


def _hour_changes(reader: DigestReader, cluster: str, hour: int) -> NodeChanges:
    archive, records = reader.archive, reader.records(cluster, hour)
    snapshots = list(archive.decoded_of_all_nodes(records, Nodes))
    # The `cluster` record of a poll that also wrote a `nodes` record adds nothing.
    times = {snapshot.time for snapshot in snapshots}
    others = (record for record in archive.decoded_of_all_nodes(records, ClusterAttributes) if record.time not in times)
    joiner = RunJoiner()
    joiner.add(_polls(heapq.merge(snapshots, others, key=attrgetter("time")), archive.config.limits.host_names))
    return NodeChanges(joiner.runs)


NODE_CHANGES = DigestKind(
    name="nodes",
    format=1,
    model=NodeChanges,
    record_kinds=frozenset({"nodes", "cluster"}),
    compute=_hour_changes,
    extend=NodeChanges.extend,
)


def _polls(records: Iterable[Nodes | ClusterAttributes], max_names: int) -> Iterator[PollRun]:
    """Yield a run for each record that lists any node."""
    last_groups = None
    for record in records:
        time = record.time.timestamp()
        if isinstance(record, Nodes):
            groups = [(status_of_group(group), group.names) for group in record.groups]
        else:
            groups = [(status_of_states(group.states), group.names) for group in record.nodes]
        if groups == last_groups:
            yield PollRun(time, time, [], is_complete=False)
        elif updates := list(_updates(groups, max_names)):
            last_groups = groups
            yield PollRun(time, time, updates, is_complete=True)


def _updates(groups: list[tuple[NodeStatus | None, list[str]]], max_names: int) -> Iterator[Update]:
    """Expand the host ranges. Skip a group that is invalid or would exceed `max_names`."""
    names_left = min(max_names, hostlist.MAX_RECORDED_NAMES)
    for status, ranges in groups:
        count, names = _expanded(",".join(ranges)) if status and names_left > 0 else (0, "")
        names_left -= count
        if names and names_left >= 0:
            yield Update(status, names)


@functools.lru_cache(maxsize=512)
def _expanded(hosts: str) -> tuple[int, str]:
    """Return the number of names in a host list, and the names as one text, which needs a tenth of the memory."""
    names = uncached_host_names(hosts)
    return len(names), ",".join(names)

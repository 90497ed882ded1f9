"""The nodes' intervals as flat rows, for SQL and JSON."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from collector.archive.reader import Archive
from collector.nodes.intervals import NodeInterval, clusters_of, state_history
from collector.nodes.status import NodeCapacity, NodeState
from spool.query import Query
from spool.records.times import LAST_SECOND, moment


class IntervalRow(Struct, gc=False):
    """None is unknown."""

    cluster: str
    node: str
    state: NodeState
    reason: str | None
    set_by: str | None
    reason_time: datetime | None
    start_time: datetime
    end_time: datetime
    seconds: int
    cpus: int | None
    threads_per_core: int | None
    memory_kb: int | None
    gpus: float | None


def interval_row(cluster: str, node: str, interval: NodeInterval) -> IntervalRow:
    status = interval.status
    start, end = int(interval.start), int(interval.end)
    return IntervalRow(
        cluster=cluster,
        node=node,
        state=status.state,
        reason=status.reason,
        set_by=status.set_by,
        reason_time=moment(min(status.reason_time, LAST_SECOND)) if status.reason_time else None,
        start_time=moment(start),
        end_time=moment(end),
        seconds=end - start,
        **(status.capacity or NodeCapacity())._asdict(),
    )


def interval_rows(archive: Archive, query: Query) -> Iterator[IntervalRow]:
    """Yield the intervals of the query's clusters and nodes, cut to its range."""
    for cluster in clusters_of(archive, query):
        history = state_history(archive, cluster, query)
        for node in history.nodes:
            for interval in history.intervals(node, query.start, query.end):
                yield interval_row(cluster, node, interval)

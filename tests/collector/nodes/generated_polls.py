"""Made-up polls of Slurm's nodes, as the collector would archive them."""

from collector.polling.nodes import node_groups
from slurm.as_sonar import sonar_cluster
from slurm.backend import NodeRow
from spool.records.nodes import Nodes
from spool.records.record import make_record
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, moment
from tests.support import T0


def node(name, states="IDLE", reason=None, since=None, user="root", **capacity):
    """`since` is in seconds after T0."""
    fields = {"cpus": 8, "threads_per_core": 1, "memory_kb": 1 << 24} | capacity
    if reason:
        fields |= {"reason": reason, "reason_user": user, "reason_time": T0 + since}
    return NodeRow(name, "normal", tuple(states.split("+")), **fields)


def polls(times, rows_at, *, with_reasons=True, cluster="lab"):
    """Yield the lines of a poll at each time after T0. Without reasons, they are those of release 0.1 and Sonar."""
    last = None
    for time in times:
        rows = rows_at(time)
        yield make_record(ClusterAttributes(moment(T0 + time), cluster, True, *sonar_cluster(rows))).line
        snapshot = (T0 + time) // DAY, rows
        if with_reasons and snapshot != last:
            yield make_record(Nodes(moment(T0 + time), cluster, node_groups(rows))).line
        last = snapshot


def drained(start, end, reason="bad DIMM"):
    """Return `rows_at` for two nodes, of which c1 is drained for a while."""
    return lambda time: [node("c1", "IDLE+DRAIN", reason, start) if start <= time < end else node("c1"), node("c2")]

"""Which of an attempt's nodes went down around its end, and why."""

from collections.abc import Iterator
from typing import NamedTuple

from collector.archive.reader import RecordReader
from collector.formatting import duration
from collector.hardware.anonymous import without_processes
from collector.jobs.advice.wording import SITE_FAULT
from collector.jobs.explain.statement import ENDED, Statement, quoted
from collector.jobs.hosts import host_names
from collector.jobs.runs import JobAttempt
from slurm import hostlist
from spool.query import Query
from spool.records.hardware import Hardware
from spool.records.nodes import NodeGroup, Nodes
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY

#: Slurm takes minutes to notice that a node has stopped, and the next poll can come minutes after that.
_NEAR_SECONDS = 900
_PROLOG_SECONDS = 10
_FAILED_STATES = frozenset({"DOWN", "NOT_RESPONDING", "FAIL"})
_SEVERE = ("uncorrected", "fatal")


class DownNodes(NamedTuple):
    names: list[str]
    reason: str | None
    set_by: str | None


def node_failure(reader: RecordReader, run: JobAttempt) -> Iterator[Statement]:
    """Explain an attempt that Slurm ended because of a node."""
    down = down_nodes(reader, run)
    failed_node = run.lifecycle.failed_node if run.lifecycle else None
    hosts = host_names(run.hosts)
    names = down.names if down else [failed_node] if failed_node else list(hosts) if len(hosts) == 1 else []
    what = "did not boot" if run.state == "BOOT_FAIL" else "went down"
    text = f"Node {_listed(names)} {what}." if names else f"One of its nodes {what}. The records do not say which."
    evidence = f"Slurm's state {run.state}" + (" and node list" if down else "")
    advice = "" if run.outcome == "requeued" else " Submit it again."
    yield Statement(ENDED, "node_failure", f"{text} {_reason(down)} {SITE_FAULT}{advice}", evidence, site_fault=True)
    if run.end and (nodes := frozenset(names or hosts)):
        query = _query(reader, run, run.end - _NEAR_SECONDS, run.end + _NEAR_SECONDS, nodes)
        yield from severe_fault([without_processes(fault) for fault in reader.records(query, Hardware)], run.end)


def node_down_nearby(reader: RecordReader, run: JobAttempt) -> Iterator[Statement]:
    """Name a node that went down around the end. A program can notice that, and fail, before Slurm does."""
    if down := down_nodes(reader, run):
        text = f"Node {_listed(down.names)} went down at about that time, which may be the cause. {_reason(down)}"
        yield Statement(ENDED, "node_down_nearby", text, "Slurm's node list")


def prolog_failure(reader: RecordReader, run: JobAttempt) -> Statement | None:
    """Explain an attempt that ended soon after its start, when Slurm drained one of its nodes for a prolog's error."""
    if not (run.start and run.end) or run.end - run.start > _NEAR_SECONDS:
        return None
    for group in _groups_around(reader, run, run.end):
        was_set_then = group.reason_time and abs(group.reason_time.timestamp() - run.end) <= _PROLOG_SECONDS
        if was_set_then and (group.reason or "").startswith("Prolog") and (names := _own_nodes(run, group)):
            text = f"The site's prolog script failed on {_listed(names)}, so the job could not run. {SITE_FAULT}"
            return Statement(ENDED, "prolog_failure", text, f"Slurm's node reason {quoted(group.reason or '')}", True)
    return None


def severe_fault(faults: list[Hardware], end: float) -> Iterator[Statement]:
    """Name the first uncorrected hardware error around the end of an attempt."""
    near = [
        fault
        for fault in faults
        if fault.severity in _SEVERE and fault.kind != "oom" and abs(fault.time.timestamp() - end) <= _NEAR_SECONDS
    ]
    if not near:
        return
    fault = min(near, key=lambda fault: fault.time)
    offset = fault.time.timestamp() - end
    when = f"{duration(abs(offset))} {'after' if offset > 0 else 'before'} the job ended"
    details = ", ".join(filter(None, (fault.component, fault.message and quoted(fault.message))))
    severity = "a fatal" if fault.severity == "fatal" else "an uncorrected"
    text = f"{fault.node} reported {severity} hardware error {when}{f' ({details})' if details else ''}."
    yield Statement(
        ENDED, "hardware_error_nearby", f"{text} That may be the cause.", f"the hardware errors of {fault.node}"
    )


def down_nodes(reader: RecordReader, run: JobAttempt) -> DownNodes | None:
    """Return the first of the attempt's nodes that were down around its end, preferably with Slurm's reason."""
    if not (run.end and run.hosts):
        return None
    without_reason = None
    for group in _groups_around(reader, run, run.end):
        if _FAILED_STATES.intersection(group.states) and (names := _own_nodes(run, group)):
            if group.reason:
                return DownNodes(names, group.reason, group.reason_user)
            without_reason = without_reason or DownNodes(names, None, None)
    return without_reason


def _own_nodes(run: JobAttempt, group: NodeGroup) -> list[str]:
    return sorted(set(host_names(run.hosts)).intersection(host_names(",".join(group.names))))


def _groups_around(reader: RecordReader, run: JobAttempt, end: float) -> Iterator[NodeGroup]:
    """Yield the states that nodes had around a time."""
    start = max(end - _NEAR_SECONDS, run.start or 0)
    for record in reader.records(_query(reader, run, start, end + DAY), Nodes):
        if record.time.timestamp() > end + _NEAR_SECONDS:
            # If nothing polled Slurm at that time, the first later poll still has the time of each reason.
            dated = ((group, group.reason_time.timestamp()) for group in record.groups if group.reason_time)
            yield from (group for group, time in dated if abs(time - end) <= _NEAR_SECONDS)
            break
        yield from record.groups
    # Release 0.1 and Sonar wrote only these records.
    for cluster in reader.records(_query(reader, run, start, end + _NEAR_SECONDS), ClusterAttributes):
        yield from (NodeGroup(nodes.names, nodes.states) for nodes in cluster.nodes)


def _query(
    reader: RecordReader, run: JobAttempt, start: float, end: float, nodes: frozenset[str] = frozenset()
) -> Query:
    clusters = reader.config.all_cluster_names(run.cluster)
    return Query(clusters=clusters, nodes=nodes, start=max(start, 0), end=end, skip_other_nodes_directories=bool(nodes))


def _listed(names: list[str]) -> str:
    return ",".join(hostlist.fold(names))


def _reason(down: DownNodes | None) -> str:
    if not (down and down.reason):
        return "Slurm's reason was not recorded."
    return f"Slurm's reason is {quoted(down.reason)}{f', given by the user {down.set_by}' if down.set_by else ''}."

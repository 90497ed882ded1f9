"""The current health of a cluster's nodes: which ones send samples, and which have a problem."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from collector.archive.gaps import transit_seconds
from collector.archive.latest import latest_by_node
from collector.archive.reader import Archive
from collector.health.node_states import is_down, node_states
from collector.node.hook_drafts import LOST_HOOK
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from slurm import hostlist
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.base import MetadataObject
from spool.records.decode import seconds_of
from spool.records.heartbeat import Heartbeat
from spool.records.hosts import canonical_names
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY

#: A node that has missed this many samples is silent.
_MAX_MISSED_SAMPLES = 2
#: Sonar's usual interval. It is assumed for a node that another program samples, and that sends no heartbeat.
_SONAR_INTERVAL_SECONDS = 300


class NodeProblem(StrEnum):
    DOWN = "down in Slurm"
    SILENT = "stopped sending samples"
    NO_SAMPLES = "no samples in the last day"
    CLOCK_WRONG = "clock is wrong"
    OUTBOX_FULL = "outbox was full, records lost"


@dataclass
class NodeHealth:
    #: The nodes that have sent a sample recently.
    reporting: set[str] = field(default_factory=set)
    #: Node names by problem. A problem is a `NodeProblem`, or an error message from the node's agent.
    by_problem: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def with_problem(self, problem: NodeProblem) -> set[str]:
        return self.by_problem.get(problem, set())

    @property
    def silent(self) -> set[str]:
        """The nodes that send no samples, except those that are down in Slurm."""
        return self.with_problem(NodeProblem.SILENT) | self.with_problem(NodeProblem.NO_SAMPLES)


def host_list(names: set[str]) -> str:
    """Return the names as a Slurm host list, such as `c[1-3],g1`."""
    return ",".join(hostlist.fold(names))


class _Envelope(msgspec.Struct):
    meta: MetadataObject


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def lost_hooks(archive: Archive, cluster: str) -> Counter[str]:
    """Return how many hook records each node has lost in the last day."""
    start, end = max(archive.now - DAY, 0), archive.now + MAX_CLOCK_OFFSET_SECONDS
    errors = archive.stored(
        Query(frozenset({"error"}), archive.config.all_cluster_names(cluster), start=start, end=end)
    )
    return Counter(error.node for error in errors if LOST_HOOK in _decode_envelope(error.line).meta.attrs)


def check_nodes(archive: Archive, cluster: str) -> NodeHealth:
    """Return the health of the nodes that Slurm lists, or that have reported in the last day.

    If no node has sent a sample, the site may run no agents. Then no node is reported as silent or down.
    """
    config, now = archive.config, archive.now
    samples = latest_by_node(archive, cluster, "sample", now - DAY)
    heartbeats = latest_by_node(archive, cluster, "heartbeat", now - DAY)
    states = _slurm_states(archive, cluster)
    names = canonical_names([*samples, *heartbeats, *states])
    health = NodeHealth()

    intervals: dict[str, float] = {}
    for name, (_, stored) in heartbeats.items():
        heartbeat = archive.decode(stored, Heartbeat) if stored else None
        if heartbeat is None:
            continue
        node = names[name]
        if heartbeat.dropped:
            health.by_problem[NodeProblem.OUTBOX_FULL].add(node)
        if heartbeat.role == "collector":  # its host may run an agent too
            heartbeat = _latest_agent_heartbeat(archive, cluster, name)
            if heartbeat and heartbeat.dropped:
                health.by_problem[NodeProblem.OUTBOX_FULL].add(node)
        if heartbeat is None or heartbeat.role != "agent":
            continue
        for source in heartbeat.sources:
            if source.name == "sample" and (interval := source.plausible_interval_seconds):
                intervals[node] = interval
            if abs(source.clock_offset_seconds or 0) > MAX_CLOCK_OFFSET_SECONDS:
                health.by_problem[NodeProblem.CLOCK_WRONG].add(node)
            if source.problems:
                health.by_problem[source.problems[0]].add(node)

    for name, (time, stored) in samples.items():
        node = names[name]
        interval = intervals.get(node) or _assumed_interval(stored, config.agent.interval)
        if time > now + MAX_CLOCK_OFFSET_SECONDS:
            health.by_problem[NodeProblem.CLOCK_WRONG].add(node)
        if now - time <= _MAX_MISSED_SAMPLES * interval + transit_seconds(config, interval):
            health.reporting.add(node)

    if samples:
        sampled = {names[name] for name in samples}
        listed = {names[name] for name in states}
        down = {names[name] for name in states if is_down(states[name])}
        for node in (sampled | listed) - health.reporting:
            if node in down:
                health.by_problem[NodeProblem.DOWN].add(node)
            elif node in sampled:
                health.by_problem[NodeProblem.SILENT].add(node)
            else:
                health.by_problem[NodeProblem.NO_SAMPLES].add(node)
    return health


def _latest_agent_heartbeat(archive: Archive, cluster: str, host: str) -> Heartbeat | None:
    """Return the newest heartbeat of the last day from the agent on one host."""
    query = Query(
        kinds=frozenset({"heartbeat"}),
        clusters=archive.config.all_cluster_names(cluster),
        nodes=frozenset({host}),
        start=max(archive.now - DAY, 0),
        skip_other_nodes_directories=True,
    )
    # Looking at the bytes avoids decoding the collector's heartbeats.
    of_agent = (stored for stored in archive.stored(query) if b'"role":"agent"' in stored.line)
    newest = max(of_agent, key=lambda stored: seconds_of(stored.line), default=None)
    return archive.decode(newest, Heartbeat) if newest else None


def _slurm_states(archive: Archive, cluster: str) -> dict[str, list[str]]:
    """Return each node's states from the latest `cluster` record of the last day."""
    _, stored = latest_by_node(archive, cluster, "cluster", archive.now - DAY).get("", (0, None))
    record = archive.decode(stored, ClusterAttributes) if stored else None
    return dict(node_states(record, archive.config.limits.host_names)) if record else {}


def _assumed_interval(sample: StoredRecord | None, agent_interval: float) -> float:
    """Return the sampling interval of a node whose heartbeats report none."""
    if sample is not None and b'"producer":"jobspool"' not in sample.line[:40]:
        return max(agent_interval, _SONAR_INTERVAL_SECONDS)
    return agent_interval

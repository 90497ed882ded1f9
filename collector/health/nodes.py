"""Which nodes are in trouble now."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from collector.archive.gaps import transit_seconds
from collector.archive.latest import latest_by_node
from collector.archive.reader import Archive
from collector.health.coverage import NEVER
from collector.health.evidence import CLOCK_OFF, CLOCK_SECONDS, is_down, node_states
from collector.node.hook_drafts import LOST_HOOK
from slurm import hostlist
from spool.query import Query
from spool.records.base import MetadataObject
from spool.records.heartbeat import Heartbeat
from spool.records.hosts import canonical_names
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY

DOWN, SILENT = "Slurm has the node down", "its agent is silent"
_MISSED_SAMPLES = 2
#: For a node with no heartbeat, whose interval is not known: Sonar's usual one.
_FOREIGN_INTERVAL_SECONDS = 300


@dataclass
class Nodes:
    reporting: set[str] = field(default_factory=set)
    #: Nodes by what is wrong with them.
    troubled: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def silent(self) -> set[str]:
        """But for those that Slurm has down."""
        return self.troubled.get(SILENT, set()) | self.troubled.get(NEVER, set())


def ranges(names: set[str]) -> str:
    return ",".join(hostlist.fold(names))


class _Envelope(msgspec.Struct):
    meta: MetadataObject


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def lost_hooks(archive: Archive, cluster: str) -> Counter[str]:
    """How many hook records each node has lost in the last day."""
    now = archive.now
    query = Query(frozenset({"error"}), frozenset({cluster}), start=max(now - DAY, 0), end=now + CLOCK_SECONDS)
    errors = archive.stored(query)
    return Counter(error.node for error in errors if LOST_HOOK in _decode_envelope(error.line).meta.attrs)


def survey(archive: Archive, cluster: str) -> Nodes:
    """Of the nodes that Slurm lists or that have reported in the last day. None, if no node has."""
    config, now = archive.config, archive.now
    samples, beats = (latest_by_node(archive, cluster, kind, now - DAY) for kind in ("sample", "heartbeat"))
    _, stored = latest_by_node(archive, cluster, "cluster", now - DAY).get("", (0, None))
    listing = archive.decode(stored, ClusterAttributes) if stored else None
    states = dict(node_states(listing, config.limits.host_names)) if listing else {}
    names = canonical_names([*samples, *beats, *states])
    nodes = Nodes()
    intervals: dict[str, float] = {}
    for name, (_, stored) in beats.items():
        beat = archive.decode(stored, Heartbeat) if stored else None
        if beat and beat.dropped:
            nodes.troubled["its outbox overflows"].add(names[name])
        for source in beat.sources if beat and beat.role == "agent" else ():
            if source.name == "sample" and (interval := source.plausible_interval_seconds):
                intervals[names[name]] = interval
            if abs(source.clock_offset_seconds or 0) > CLOCK_SECONDS:
                nodes.troubled[CLOCK_OFF].add(names[name])
            if source.problems:
                nodes.troubled[source.problems[0]].add(names[name])
    for name, (time, stored) in samples.items():
        foreign = stored is not None and b'"producer":"jobspool"' not in stored.line[:40]
        interval = intervals.get(names[name], max(config.agent.interval, _FOREIGN_INTERVAL_SECONDS * foreign))
        if time > now + CLOCK_SECONDS:
            nodes.troubled[CLOCK_OFF].add(names[name])
        if now - time <= _MISSED_SAMPLES * interval + transit_seconds(config, interval):
            nodes.reporting.add(names[name])
    down = {names[name] for name, node in states.items() if is_down(node)}
    sampled = {names[name] for name in samples}
    for name in (sampled | {names[name] for name in states}) - nodes.reporting if sampled else ():
        nodes.troubled[DOWN if name in down else SILENT if name in sampled else NEVER].add(name)
    return nodes

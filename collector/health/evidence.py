"""The evidence for finding and explaining gaps: the histories of a range of time, with one for each node."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from collector.archive.digests import DigestReader
from collector.archive.reader import Archive
from collector.health.history import ClusterHistory, GapReason, History, NodeList, Trouble
from collector.health.hour_history import HISTORY, SAMPLED_NODES
from collector.health.rejected_samples import rejected_samples
from collector.health.streaks import IntervalReport, Streak
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from spool.query import Query
from spool.records.hosts import HostSet, canonical_names
from spool.records.times import DAY, HOUR, hour_of


class Incident(NamedTuple):
    """Something that can explain a gap. For an event without a duration, such as a reboot, `start` equals `end`."""

    start: float
    end: float
    #: A `GapReason`, or the error message of a sampler or a poll.
    reason: str

    def overlaps(self, start: float, end: float) -> bool:
        return self.start <= end and start <= self.end


@dataclass
class SamplingHistory:
    """The samples of one node, or the polls of one Slurm command, under all names of the node and its cluster."""

    streaks: list[Streak] = field(default_factory=list)
    reports: list[IntervalReport] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    #: The time of the first record that shows that the node or the poll exists.
    first_known: float = math.inf
    #: The time of the first sample that the outbox dropped. Unlike `first_known`, it does not affect other nodes.
    first_dropped: float = math.inf
    #: Numbers of samples, by hour.
    late: Counter[int] = field(default_factory=Counter)
    rejected: Counter[int] = field(default_factory=Counter)

    @property
    def default_reason(self) -> GapReason:
        """The reason for a node's gap that no incident explains."""
        return GapReason.AGENT_SILENT if self.streaks or self.reports else GapReason.NO_AGENT

    def merge(self, other: "SamplingHistory") -> None:
        """Add the history of the same node under another name."""
        self.streaks += other.streaks
        self.reports += other.reports
        self.incidents += other.incidents
        self.first_known = min(self.first_known, other.first_known)
        self.first_dropped = min(self.first_dropped, other.first_dropped)
        self.late += other.late
        self.rejected += other.rejected


class Evidence:
    """The sampling histories of one cluster in the query's nodes, from its start on.

    `parts` has a history for each of the cluster's names. Call `unify_names` when all evidence is added.
    """

    def __init__(self, parts: list[ClusterHistory], query: Query, now: float) -> None:
        self._query = query
        self._now = now
        self.nodes: dict[str, SamplingHistory] = defaultdict(SamplingHistory)
        self.polls: dict[str, SamplingHistory] = defaultdict(SamplingHistory)
        self._canonical_names: dict[str, str] = {}
        node_lists = sorted((found for part in parts for found in part.node_lists), key=lambda found: found.time)
        self.has_node_list = bool(node_lists)
        #: The nodes that Slurm listed before the query's end.
        self.listed = {name for found in node_lists if found.time < query.end for name in found.new_nodes}

        # A gap shows only its first few reasons. Outages and reboots come first, in the order in which they were seen.
        seen: dict[str, list[tuple[float, Incident]]] = defaultdict(list)
        self._add_node_lists(node_lists, seen)
        nodes = [(name, history) for part in parts for name, history in part.nodes.items() if query.wants_node(name)]
        for name, history in nodes:
            self._add_times(self.nodes[name], history, seen[name])
        for name, incidents in seen.items():
            self.nodes[name].incidents += [incident for _, incident in sorted(incidents)]
        for name, history in nodes:
            self._add_troubles(self.nodes[name], history.troubles)
        for command, history in (item for part in parts for item in part.polls.items()):
            self.polls[command].merge(
                SamplingHistory(history.streaks, history.reports, first_known=history.first_known)
            )
            self.polls[command].incidents += [Incident(t.start, t.end, t.reason) for t in history.troubles]
        self._lost_hours = sorted({hour for part in parts for hour in part.lost_hours})

    def _add_node_lists(self, node_lists: list[NodeList], seen: dict[str, list[tuple[float, Incident]]]) -> None:
        down_since: dict[str, float] = {}
        last_down: list[str] = []
        for node_list in node_lists:
            time = node_list.time
            for name in filter(self._query.wants_node, node_list.new_nodes):
                self.nodes[name].first_known = min(self.nodes[name].first_known, time)
            if node_list.down == last_down:
                continue
            last_down = node_list.down
            for name in down_since.keys() - last_down:
                seen[name].append((hour_of(time), Incident(down_since.pop(name), time, GapReason.NODE_DOWN)))
            for name in filter(self._query.wants_node, last_down):
                down_since.setdefault(name, time)
        for name, since in down_since.items():
            seen[name].append((math.inf, Incident(since, math.inf, GapReason.NODE_DOWN)))

    def _add_times(self, node: SamplingHistory, history: History, seen: list[tuple[float, Incident]]) -> None:
        latest = self._now + MAX_CLOCK_OFFSET_SECONDS
        # Within an hour, an outage sorts before what the samples show.
        seen += [
            (boot.seen_in_hour + 0.5, Incident(boot.time, boot.time, GapReason.REBOOTED)) for boot in history.boots
        ]
        streaks = history.streaks
        if streaks and streaks[-1].last > latest:
            seen.append((hour_of(latest) + 0.75, Incident(0, math.inf, GapReason.CLOCK_WRONG)))
            streaks = [Streak(s.first, min(s.last, latest), s.step) for s in streaks if s.first <= latest]
        node.streaks += streaks
        node.reports += history.reports
        node.first_known = min(node.first_known, history.first_known)
        if history.late:
            node.late.update(history.late)

    def _add_troubles(self, node: SamplingHistory, troubles: list[Trouble]) -> None:
        for trouble in troubles:
            is_lasting = trouble.clock_offset_seconds and trouble.end > self._now - HOUR
            start = trouble.start - trouble.clock_offset_seconds
            node.incidents.append(Incident(start, math.inf if is_lasting else trouble.end, trouble.reason))
            if trouble.reason == GapReason.OUTBOX_FULL and trouble.end >= self._query.start:
                node.first_dropped = min(node.first_dropped, trouble.start)

    def add_pruning(self, end: float) -> None:
        """Explain the gaps of the hours whose samples were pruned without a summary."""
        incidents: list[Incident] = []
        for hour in (hour for hour in self._lost_hours if hour <= hour_of(end)):
            is_continued = incidents and incidents[-1].end == hour * HOUR - 1
            start = incidents.pop().start if is_continued else hour * HOUR
            incidents.append(Incident(start, (hour + 1) * HOUR - 1, GapReason.PRUNED))
        for history in self.nodes.values():
            history.incidents += incidents

    def add_rejected(self, node: str, time: float) -> None:
        """Count a rejected sample, if its node is known."""
        if node in self.nodes:
            self.nodes[node].rejected[hour_of(time)] += 1
            self.nodes[node].incidents.append(Incident(time, time, GapReason.REJECTED))

    def unify_names(self) -> None:
        """Merge the histories of names that mean the same node, such as `c1` and `c1.example`."""
        self._canonical_names = canonical_names(self.nodes)
        for name, canonical in self._canonical_names.items():
            if name != canonical:
                self.nodes[canonical].merge(self.nodes.pop(name))

    def history_of(self, node: str) -> SamplingHistory:
        """Return a node's history, by any of its names."""
        return self.nodes[self._canonical_names.get(node, node)]


def add_earlier_nodes(archive: Archive, cluster: str, evidence: Evidence, start: float, end: float) -> None:
    """Also expect the nodes that sent samples in these earlier sealed hours."""
    last_hours: dict[str, int] = {}
    with DigestReader(archive, Query(start=start, end=end), with_spool=False) as reader:
        for name in archive.config.all_cluster_names(cluster):
            for _, part in reader.read(SAMPLED_NODES, name):
                for node, history in part.nodes.items():
                    if history.streaks:
                        last_hours[node] = max(last_hours.get(node, 0), hour_of(history.streaks[-1].last))
    known = HostSet(evidence.nodes)
    for node, hour in sorted(last_hours.items(), key=lambda item: (-item[1], item[0])):
        if node not in known:
            known.add(node)
            evidence.nodes[node] = SamplingHistory([Streak(hour * HOUR, hour * HOUR, 0)], first_known=hour * HOUR)


def read_history(reader: DigestReader, name: str) -> ClusterHistory:
    """Return the history of the reader's whole range, under one name of a cluster."""
    whole = ClusterHistory()
    for _, part in reader.read(HISTORY, name):
        whole.extend(part)
    return whole


def gather_for_clusters(archive: Archive, clusters: Iterable[str], start: float, end: float) -> dict[str, Evidence]:
    """Read the evidence of some clusters, which are given by their full names."""
    return _gather(archive, list(clusters), Query(start=start), end, archive.now)


def gather_for_nodes(
    archive: Archive, cluster: str, nodes: Collection[str], start: float, end: float, now: float
) -> Evidence:
    """Read the evidence of some nodes, which may have no record. It reads at most a day past `end`."""
    names = frozenset({"", *nodes})  # records about the whole cluster have an empty node name
    query = Query(nodes=names, start=start, end=end + DAY, skip_other_nodes_directories=True)
    return _gather(archive, [cluster], query, end, now)[cluster]


def _gather(archive: Archive, clusters: list[str], query: Query, end: float, now: float) -> dict[str, Evidence]:
    config = archive.config
    names = frozenset(name for cluster in clusters for name in config.all_cluster_names(cluster))
    histories = _read_histories(archive, replace(query, clusters=names), end, now)
    by_cluster = {}
    for cluster in clusters:
        evidence = Evidence([histories[name] for name in sorted(config.all_cluster_names(cluster))], query, now)
        for node in filter(None, query.nodes):
            evidence.nodes.setdefault(node, SamplingHistory())
        evidence.add_pruning(end)
        by_cluster[cluster] = evidence
    with suppress(PermissionError):  # only the collector's account may read rejected/
        for sample in rejected_samples(archive):
            for cluster in by_cluster if sample.cluster is None else [config.full_cluster_name(sample.cluster)]:
                if cluster in by_cluster and query.start <= sample.time < end:
                    by_cluster[cluster].add_rejected(sample.node, sample.time)
    for evidence in by_cluster.values():
        evidence.unify_names()
    return by_cluster


def _read_histories(archive: Archive, query: Query, end: float, now: float) -> dict[str, ClusterHistory]:
    """Return the history under each of the query's cluster names.

    It reads past `end`, because samples from a clock that is ahead, and heartbeats that report a loss, come later.
    """
    samples_end = query.end if end >= now else math.ceil(end / HOUR + 1) * HOUR
    with DigestReader(archive, replace(query, kinds=HISTORY.record_kinds, end=samples_end)) as reader:
        histories = {name: read_history(reader, name) for name in query.clusters}
    if samples_end < query.end:
        with DigestReader(archive, replace(query, kinds=frozenset({"heartbeat"}), start=samples_end)) as reader:
            for name, history in histories.items():
                for _, later in reader.read(HISTORY, name):
                    history.extend(later.of_heartbeats())
    return histories

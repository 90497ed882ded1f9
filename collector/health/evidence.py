"""Collecting from a cluster's records when each node was sampled and Slurm was polled, and what can explain a gap."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from collector.archive.clusters import sealed_under_any_name
from collector.archive.reader import Archive
from slurm import hostlist
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.base import Attributes, Instant
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.hosts import HostSet, canonical_names
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, HOUR, hour_of
from spool.rejected import list_rejected
from spool.text import decode_text

#: Two clocks that differ by more than this are reported.
MAX_CLOCK_OFFSET_SECONDS = 30

_POLL_COMMANDS = ("squeue", "sacct", "sinfo")
_DOWN_STATES = frozenset({"DOWN", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_UP", "REBOOT_ISSUED", "FUTURE"})
#: Finds the identifying fields in a rejected record, which may not be valid JSON.
_HEADER_FIELD = re.compile(rb'"(type|time|cluster|node)"\s*:\s*"([^"\\]{1,253})"')
_HEADER_BYTES = 1024


class GapReason(StrEnum):
    """Why samples or polls are missing. Scripts can match these texts in the `reason` field of `coverage`."""

    NODE_DOWN = "Slurm had the node down"
    REBOOTED = "it rebooted"
    OUTBOX_FULL = "its outbox overflowed"
    CLOCK_WRONG = "its clock is off"
    REJECTED = "samples were rejected"
    PRUNED = "its samples were pruned"
    SAMPLER_SLOW = "its sampler was too slow"
    POLL_FAILED = "it failed"
    AGENT_SILENT = "its agent was silent"
    NO_AGENT = "no agent has reported"
    COLLECTOR_STOPPED = "the collector did not run"


class _System(msgspec.Struct):
    boot: str = ""


class _SampleHeader(Attributes):
    """The few fields of a sample that are needed here. Decoding only these is much faster."""

    system: _System | None = None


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
    """The samples of one node, or the polls of one Slurm command."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    #: For each heartbeat: its time, and the interval that it reports.
    intervals: list[tuple[float, float]] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    #: The time of the first record that shows that the node or the poll exists.
    first_known: float = math.inf
    #: The time of the first sample that the outbox dropped. Unlike `first_known`, it does not affect other nodes.
    first_dropped: float = math.inf
    last_heartbeat: float | None = None
    boot: str = ""
    #: Numbers of samples, by hour.
    late: Counter[int] = field(default_factory=Counter)
    rejected: Counter[int] = field(default_factory=Counter)

    @property
    def default_reason(self) -> GapReason:
        """The reason for a node's gap that no incident explains."""
        return GapReason.AGENT_SILENT if self.times or self.intervals else GapReason.NO_AGENT

    def add_incident(self, start: float, end: float, reason: str) -> None:
        """Add an incident. If it continues the previous one, join the two."""
        if self.incidents:
            previous = self.incidents[-1]
            if previous.reason == reason and previous.start <= start <= previous.end:
                self.incidents[-1] = previous._replace(end=end)
                return
        self.incidents.append(Incident(start, end, reason))

    def merge(self, other: "SamplingHistory") -> None:
        """Add the history of the same node under another name."""
        self.times.extend(other.times)
        self.intervals += other.intervals
        self.incidents += other.incidents
        self.first_known = min(self.first_known, other.first_known)
        self.first_dropped = min(self.first_dropped, other.first_dropped)
        self.late += other.late
        self.rejected += other.rejected


class Evidence:
    """The sampling histories of one cluster from `start` on. `gather_for_clusters` or `gather_for_nodes` fills it."""

    def __init__(
        self, archive: Archive, cluster: str, start: float, now: float, expected_nodes: Iterable[str] = ()
    ) -> None:
        self._archive = archive
        self._cluster = cluster
        self._start = start
        self._now = now
        self.nodes = defaultdict(SamplingHistory, {name: SamplingHistory() for name in expected_nodes})
        self.polls: dict[str, SamplingHistory] = defaultdict(SamplingHistory)
        self._canonical_names: dict[str, str] = {}
        self._down_since: dict[str, float] = {}
        self._last_states: object = None
        #: By node and hour.
        self._sample_counts: Counter[tuple[str, int]] = Counter()

    def add(self, stored: StoredRecord) -> None:
        """Add a `sample`, `cluster` or `heartbeat` record."""
        if stored.kind == "sample":
            if sample := self._archive.decode(stored, _SampleHeader):
                self._add_sample(stored.node, sample)
        elif stored.kind == "cluster":
            if states := self._archive.decode(stored, ClusterAttributes):
                self._add_states(states)
        elif heartbeat := self._archive.decode(stored, Heartbeat):
            if heartbeat.role == "collector":
                self._add_collector_heartbeat(heartbeat)
            else:
                self._add_node_heartbeat(heartbeat)

    def finish_states(self) -> None:
        """Record that the nodes which were down in the last `cluster` record are still down."""
        for name, since in self._down_since.items():
            self.nodes[name].add_incident(since, math.inf, GapReason.NODE_DOWN)

    def add_rejected(self, node: str, time: float) -> None:
        """Count a rejected sample, if its node is known."""
        if node in self.nodes:
            self.nodes[node].rejected[hour_of(time)] += 1
            self.nodes[node].add_incident(time, time, GapReason.REJECTED)

    def add_commits(self, end: float) -> None:
        """Find pruned and late samples in the manifests. A late one arrived after its hour ended and was sealed."""
        on_time_by_hour: dict[int, Counter[str]] = defaultdict(Counter)  # over all of the cluster's names
        for sealed in sealed_under_any_name(self._archive, self._cluster, hour_of(self._start), hour_of(end)):
            hour = sealed.hour
            if "sample" in sealed.pruned_kinds:
                for history in self.nodes.values():
                    history.add_incident(hour * HOUR, (hour + 1) * HOUR - 1, GapReason.PRUNED)
            on_time = on_time_by_hour[hour]
            for manifest in sealed.manifests:
                frames = [frame for part in manifest.parts if part.type == "sample" for frame in part.frames]
                for frame in frames:
                    on_time.update(frame.nodes)
                if frames and datetime.fromisoformat(manifest.time).timestamp() >= (hour + 1) * HOUR:
                    for name, history in self.nodes.items():
                        history.late[hour] = max(self._sample_counts[name, hour] - on_time[name], 0)
                    break

    def unify_names(self) -> None:
        """Merge the histories of names that mean the same node, such as `c1` and `c1.example`."""
        self._canonical_names = canonical_names(self.nodes)
        for name, canonical in self._canonical_names.items():
            if name != canonical:
                self.nodes[canonical].merge(self.nodes.pop(name))

    def history_of(self, node: str) -> SamplingHistory:
        """Return a node's history, by any of its names."""
        return self.nodes[self._canonical_names.get(node, node)]

    def add_earlier_nodes(self, hours: list[int]) -> None:
        """Also expect the nodes that sent samples in these earlier hours, unless there is a node list from Slurm."""
        if self._last_states is not None:
            return
        known = HostSet(self.nodes)
        for hour in reversed(hours):
            all_sealed = sealed_under_any_name(self._archive, self._cluster, hour, hour)
            for node in (node for sealed in all_sealed for node in sealed.nodes("sample")):
                if node not in known:
                    known.add(node)
                    self.nodes[node].times.append(hour * HOUR)
                    self.nodes[node].first_known = hour * HOUR

    def _add_sample(self, node: str, sample: _SampleHeader) -> None:
        history = self.nodes[node]
        time = sample.time.timestamp()
        history.first_known = min(history.first_known, time)
        if time > self._now + MAX_CLOCK_OFFSET_SECONDS:
            history.add_incident(0, math.inf, GapReason.CLOCK_WRONG)
            return
        history.times.append(time)
        self._sample_counts[node, hour_of(time)] += 1
        if sample.system and sample.system.boot not in ("", history.boot):
            history.boot = sample.system.boot
            with suppress(ValueError):
                boot_time = datetime.fromisoformat(history.boot).timestamp()
                history.add_incident(boot_time, boot_time, GapReason.REBOOTED)

    def _add_states(self, record: ClusterAttributes) -> None:
        time = record.time.timestamp()
        if record.nodes == self._last_states:
            return
        down = set()
        for name, states in node_states(record, self._archive.config.limits.host_names):
            self.nodes[name].first_known = min(self.nodes[name].first_known, time)
            if is_down(states):
                down.add(name)
                self._down_since.setdefault(name, time)
        for name in self._down_since.keys() - down:
            self.nodes[name].add_incident(self._down_since.pop(name), time, GapReason.NODE_DOWN)
        self._last_states = record.nodes

    def _add_collector_heartbeat(self, heartbeat: Heartbeat) -> None:
        time = heartbeat.time.timestamp()
        for source in heartbeat.sources:
            if source.name not in _POLL_COMMANDS:
                continue
            history = self.polls[source.name]
            history.first_known = min(history.first_known, time)
            if interval := source.plausible_interval_seconds:
                history.intervals.append((time, interval))
            if source.ok:
                history.times.append(time)
            else:
                history.add_incident(time - (source.seconds or 0), time, _first_problem(source, GapReason.POLL_FAILED))

    def _add_node_heartbeat(self, heartbeat: Heartbeat) -> None:
        time = heartbeat.time.timestamp()
        history = self.nodes[heartbeat.node]
        previous_time = history.last_heartbeat or time
        history.last_heartbeat = time
        for loss in heartbeat.dropped:
            if loss.type == "sample":
                history.add_incident(loss.first.timestamp(), loss.last.timestamp(), GapReason.OUTBOX_FULL)
                if loss.last.timestamp() >= self._start:
                    history.first_dropped = min(history.first_dropped, loss.first.timestamp())
        for source in heartbeat.sources:
            offset_seconds = abs(source.clock_offset_seconds or 0)
            if offset_seconds > MAX_CLOCK_OFFSET_SECONDS:
                end = math.inf if time > self._now - HOUR else time
                history.add_incident(previous_time - offset_seconds, end, GapReason.CLOCK_WRONG)
            if source.name == "sample" and (interval := source.plausible_interval_seconds):
                history.first_known = min(history.first_known, time)
                history.intervals.append((time, max(interval, 1)))
                if source.missed:
                    history.add_incident(previous_time, time, _first_problem(source, GapReason.SAMPLER_SLOW))


def _first_problem(source: SourceResult, default: GapReason) -> str:
    return source.problems[0] if source.problems else default


def gather_for_clusters(archive: Archive, clusters: Iterable[str], start: float, end: float) -> dict[str, Evidence]:
    """Read the evidence of some clusters, which are given by their full names."""
    by_cluster = {cluster: Evidence(archive, cluster, start, archive.now) for cluster in clusters}
    names = frozenset(name for cluster in by_cluster for name in archive.config.all_cluster_names(cluster))
    _fill(archive, by_cluster, Query(clusters=names, start=start), end, archive.now)
    return by_cluster


def gather_for_nodes(
    archive: Archive, cluster: str, nodes: Collection[str], start: float, end: float, now: float
) -> Evidence:
    """Read the evidence of some nodes, which may have no record. It reads at most a day past `end`."""
    evidence = Evidence(archive, cluster, start, now, expected_nodes=nodes)
    names = frozenset({"", *nodes})  # records about the whole cluster have an empty node name
    clusters = archive.config.all_cluster_names(cluster)
    query = Query(clusters=clusters, nodes=names, start=start, end=end + DAY, skip_other_nodes_directories=True)
    _fill(archive, {cluster: evidence}, query, end, now)
    return evidence


def _fill(archive: Archive, by_cluster: dict[str, Evidence], query: Query, end: float, now: float) -> None:
    # Read past `end`: samples from a clock that is ahead, and heartbeats that report a loss, can have much later times.
    samples_end = query.end if end >= now else end + HOUR
    for stored in archive.stored_by_full_name(replace(query, kinds=frozenset({"sample", "cluster"}), end=samples_end)):
        by_cluster[stored.cluster].add(stored)
    for evidence in by_cluster.values():
        evidence.finish_states()
    for stored in archive.stored_by_full_name(replace(query, kinds=frozenset({"heartbeat"}))):
        by_cluster[stored.cluster].add(stored)
    for evidence in by_cluster.values():
        evidence.add_commits(end)
    with suppress(PermissionError):  # only the collector's account may read rejected/
        for sample in _rejected_samples(archive):
            for cluster in by_cluster if sample.cluster is None else [archive.config.full_cluster_name(sample.cluster)]:
                if cluster in by_cluster and query.start <= sample.time < end:
                    by_cluster[cluster].add_rejected(sample.node, sample.time)
    for evidence in by_cluster.values():
        evidence.unify_names()


class _RejectedSample(NamedTuple):
    cluster: str | None
    node: str
    time: float


def _rejected_samples(archive: Archive) -> Iterator[_RejectedSample]:
    """Yield the rejected records that seem to be samples.

    The fields are taken from the rejected bytes where possible. Otherwise the node is the spool directory that the
    record came from, and the time is when it was rejected.
    """
    for batch in list_rejected(archive.store.rejected):
        with suppress(FileNotFoundError), batch.data.open("rb") as data:
            for rejection in batch.rejections():
                if rejection.reader != "records":
                    continue
                data.seek(rejection.offset)
                header = _header_fields(data.read(min(rejection.size, _HEADER_BYTES)))
                if header.get("type", "sample") != "sample":
                    continue
                producer = rejection.source.partition("/")[2].partition("/")[0]  # as in spool/PRODUCER/FILE
                try:
                    time = msgspec.convert(header.get("time"), Instant)
                except msgspec.ValidationError:
                    time = datetime.fromisoformat(rejection.time)
                yield _RejectedSample(header.get("cluster"), header.get("node") or producer, time.timestamp())


def _header_fields(data: bytes) -> dict[str, str]:
    """Return the identifying fields that are found in the data. If one occurs twice, the first is used."""
    return {key.decode(): decode_text(value) for key, value in reversed(_HEADER_FIELD.findall(data))}

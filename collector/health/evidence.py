"""What the records of one cluster say of each node's samples and each Slurm poll, and of why some are not there."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from collector.archive.reader import Archive
from slurm import hostlist
from spool.query import Query
from spool.reader import Stored
from spool.records.base import Attributes, Instant
from spool.records.heartbeat import Heartbeat
from spool.records.hosts import HostSet, canonical_names
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, HOUR, hour_of
from spool.rejected import list_rejected
from spool.text import decode_text

POLLS = ("squeue", "sacct", "sinfo")
DOWN, REBOOTED, OVERFLOWED = "Slurm had the node down", "it rebooted", "its outbox overflowed"
CLOCK_OFF, REJECTED, PRUNED = "its clock is off", "samples were rejected", "its samples were pruned"
#: A clock that is further from another's than this is off.
CLOCK_SECONDS = 30


_DOWN_STATES = frozenset({"DOWN", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_UP", "REBOOT_ISSUED", "FUTURE"})
_FIELD = re.compile(rb'"(type|time|cluster|node)"\s*:\s*"([^"\\]{1,253})"')


class _System(msgspec.Struct):
    boot: str = ""


class _SampleHeader(Attributes):
    """The few fields of a sample that are needed here. Decoding only these is much faster."""

    system: _System | None = None


def is_down(states: list[str]) -> bool:
    return not _DOWN_STATES.isdisjoint(states)


class NodeGroup(NamedTuple):
    hosts: str
    size: int
    states: list[str]


def node_groups(record: ClusterAttributes, most_names: int) -> Iterator[NodeGroup]:
    """The record's groups, unexpanded. One is skipped if it is invalid, or would give the record too many names."""
    room = min(most_names, hostlist.MOST_RECORDED_NAMES)
    for group in record.nodes:
        hosts = ",".join(group.names)
        try:
            size = hostlist.size(hosts)
        except ValueError:
            continue
        if size <= room:
            room -= size
            yield NodeGroup(hosts, size, group.states)


def node_states(record: ClusterAttributes, most_names: int) -> Iterator[tuple[str, list[str]]]:
    for group in node_groups(record, most_names):
        with suppress(ValueError):
            yield from ((name, group.states) for name in hostlist.expand(group.hosts))


@dataclass
class Series:
    """One node's samples, or one command's polls."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    intervals: list[tuple[float, float]] = field(default_factory=list)
    #: Stretches of time, with what was wrong in them.
    troubles: list[tuple[float, float, str]] = field(default_factory=list)
    first_known: float = math.inf
    #: The first sample that its outbox lost. Unlike `first_known`, this says nothing of when other nodes began.
    first_lost: float = math.inf
    last_beat: float | None = None
    boot: str = ""
    late: Counter[int] = field(default_factory=Counter)
    rejected: Counter[int] = field(default_factory=Counter)

    def trouble(self, start: float, end: float, what: str) -> None:
        if self.troubles and self.troubles[-1][2] == what and self.troubles[-1][0] <= start <= self.troubles[-1][1]:
            start = self.troubles.pop()[0]
        self.troubles.append((start, end, what))

    def absorb(self, other: "Series") -> None:
        self.times.extend(other.times)
        self.intervals += other.intervals
        self.troubles += other.troubles
        self.first_known = min(self.first_known, other.first_known)
        self.first_lost = min(self.first_lost, other.first_lost)
        self.late += other.late
        self.rejected += other.rejected


class Evidence:
    """What the records of one cluster say from `start` on. `gather` fills it."""

    def __init__(self, archive: Archive, cluster: str, start: float, now: float, expected: Iterable[str]) -> None:
        self._archive = archive
        self._cluster = cluster
        self._start = start
        self._now = now
        self.nodes: dict[str, Series] = defaultdict(Series, {name: Series() for name in expected})
        self.polls: dict[str, Series] = defaultdict(Series)
        self._canonical_names: dict[str, str] = {}
        self._down_since: dict[str, float] = {}
        self._last_states: object = None
        self._counts: Counter[tuple[str, int]] = Counter()

    def add(self, stored: Stored) -> None:
        if stored.kind == "sample":
            if sample := self._archive.decode(stored, _SampleHeader):
                self._sample(stored.node, sample)
        elif stored.kind == "cluster":
            if states := self._archive.decode(stored, ClusterAttributes):
                self._states(states)
        elif heartbeat := self._archive.decode(stored, Heartbeat):
            self._heartbeat(heartbeat)

    def end_states(self) -> None:
        """Note that the nodes which Slurm last had down are still down."""
        for name, since in self._down_since.items():
            self.nodes[name].trouble(since, math.inf, DOWN)

    def add_rejected(self, node: str, time: float) -> None:
        if node in self.nodes:
            self.nodes[node].rejected[hour_of(time)] += 1
            self.nodes[node].trouble(time, time, REJECTED)

    def unify_names(self) -> None:
        self._canonical_names = canonical_names(self.nodes)
        for name, canonical in self._canonical_names.items():
            if name != canonical:
                self.nodes[canonical].absorb(self.nodes.pop(name))

    def series_of(self, node: str) -> Series:
        """Return a node's series, by any of its names."""
        return self.nodes[self._canonical_names.get(node, node)]

    def recall_nodes(self, hours: list[int]) -> None:
        """Without Slurm's list, the nodes that sampled in these earlier hours are expected too."""
        known = HostSet(self.nodes)
        for hour in hours[::-1] if self._last_states is None else ():
            for node in self._archive.sealed_hour(self._cluster, hour).nodes("sample"):
                if node not in known:
                    known.add(node)
                    self.nodes[node].times.append(hour * HOUR)
                    self.nodes[node].first_known = hour * HOUR

    def _sample(self, node: str, sample: _SampleHeader) -> None:
        series = self.nodes[node]
        time = sample.time.timestamp()
        series.first_known = min(series.first_known, time)
        if time > self._now + CLOCK_SECONDS:
            series.trouble(0, math.inf, CLOCK_OFF)
            return
        series.times.append(time)
        self._counts[node, hour_of(time)] += 1
        if sample.system and sample.system.boot not in ("", series.boot):
            series.boot = sample.system.boot
            with suppress(ValueError):
                boot = datetime.fromisoformat(series.boot).timestamp()
                series.trouble(boot, boot, REBOOTED)

    def _states(self, record: ClusterAttributes) -> None:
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
            self.nodes[name].trouble(self._down_since.pop(name), time, DOWN)
        self._last_states = record.nodes

    def _heartbeat(self, beat: Heartbeat) -> None:
        time = beat.time.timestamp()
        if beat.role == "collector":
            for source in (source for source in beat.sources if source.name in POLLS):
                series = self.polls[source.name]
                series.first_known = min(series.first_known, time)
                if interval := source.plausible_interval_seconds:
                    series.intervals.append((time, interval))
                if source.ok:
                    series.times.append(time)
                else:
                    series.trouble(
                        time - (source.seconds or 0), time, source.problems[0] if source.problems else "it failed"
                    )
            return
        series = self.nodes[beat.node]
        since, series.last_beat = series.last_beat or time, time
        for loss in (loss for loss in beat.dropped if loss.type == "sample"):
            series.trouble(loss.first.timestamp(), loss.last.timestamp(), OVERFLOWED)
            if loss.last.timestamp() >= self._start:
                series.first_lost = min(series.first_lost, loss.first.timestamp())
        for source in beat.sources:
            if abs(source.clock_offset_seconds or 0) > CLOCK_SECONDS:
                series.trouble(
                    since - abs(source.clock_offset_seconds or 0),
                    math.inf if time > self._now - HOUR else time,
                    CLOCK_OFF,
                )
            if source.name == "sample" and (interval := source.plausible_interval_seconds):
                series.first_known = min(series.first_known, time)
                series.intervals.append((time, max(interval, 1)))
                if source.missed:
                    series.trouble(since, time, source.problems[0] if source.problems else "its sampler was too slow")

    def add_commits(self, end: float) -> None:
        """A sample is late if it came after its hour had ended and been sealed."""
        for hour in self._archive.sealed_hours(self._cluster, hour_of(self._start), hour_of(end)):
            sealed = self._archive.sealed_hour(self._cluster, hour)
            if "sample" in sealed.pruned_kinds:
                for series in self.nodes.values():
                    series.trouble(hour * HOUR, (hour + 1) * HOUR - 1, PRUNED)
            on_time: Counter[str] = Counter()
            for manifest in sealed.manifests:
                frames = [frame for part in manifest.parts if part.type == "sample" for frame in part.frames]
                for frame in frames:
                    on_time.update(frame.nodes)
                if frames and datetime.fromisoformat(manifest.time).timestamp() >= (hour + 1) * HOUR:
                    for name, series in self.nodes.items():
                        series.late[hour] = max(self._counts[name, hour] - on_time[name], 0)
                    break


def gather(archive: Archive, clusters: Iterable[str], start: float, end: float) -> dict[str, Evidence]:
    """Read the evidence of some clusters."""
    found = {cluster: Evidence(archive, cluster, start, archive.now, ()) for cluster in clusters}
    return _fill(archive, found, Query(clusters=frozenset(found), start=start), end, archive.now)


def gather_for_nodes(
    archive: Archive, cluster: str, nodes: Collection[str], start: float, end: float, now: float
) -> Evidence:
    """Read the evidence of some nodes, which may have no record. It reads at most a day past `end`."""
    found = {cluster: Evidence(archive, cluster, start, now, nodes)}
    names = frozenset({"", *nodes})  # the empty name is that of the whole cluster's records
    query = Query(clusters=frozenset(found), nodes=names, start=start, end=end + DAY, own_directories=True)
    return _fill(archive, found, query, end, now)[cluster]


def _fill(archive: Archive, found: dict[str, Evidence], query: Query, end: float, now: float) -> dict[str, Evidence]:
    start = query.start
    # Samples that are ahead, and heartbeats that tell of a loss, can come long after `end`.
    samples_end = query.end if end >= now else end + HOUR
    for stored in archive.stored(replace(query, kinds=frozenset({"sample", "cluster"}), end=samples_end)):
        found[stored.cluster].add(stored)
    for evidence in found.values():
        evidence.end_states()
    for stored in archive.stored(replace(query, kinds=frozenset({"heartbeat"}))):
        found[stored.cluster].add(stored)
    for evidence in found.values():
        evidence.add_commits(end)
    with suppress(PermissionError):  # only the collector may read them
        for cluster, node, time in _rejected_samples(archive):
            for name in found if cluster is None else [cluster]:
                if name in found and start <= time < end:
                    found[name].add_rejected(node, time)
    for evidence in found.values():
        evidence.unify_names()
    return found


def _rejected_samples(archive: Archive) -> Iterator[tuple[str | None, str, float]]:
    """The cluster, node and time of each: as far as the refused bytes show them, or else by where and when it came."""
    for batch in list_rejected(archive.store.rejected):
        with suppress(FileNotFoundError), batch.data.open("rb") as data:
            for refusal in (refusal for refusal in batch.refusals() if refusal.reader == "records"):
                data.seek(refusal.offset)
                found = {
                    key.decode(): decode_text(value)
                    for key, value in _FIELD.findall(data.read(min(refusal.size, 1024)))[::-1]
                }
                node = found.get("node") or [*refusal.source.split("/"), ""][1]
                try:
                    time = msgspec.convert(found.get("time"), Instant).timestamp()
                except msgspec.ValidationError:
                    time = datetime.fromisoformat(refusal.time).timestamp()
                if found.get("type", "sample") == "sample":
                    yield found.get("cluster"), node, time

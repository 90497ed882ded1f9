"""What the records of one cluster say of each node's samples and each Slurm poll, and of why some are not there."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec

from collector.config.site import Site
from collector.health.names import unify
from slurm import hostlist
from spool.archive import tree
from spool.archive.frames import Codec
from spool.archive.sealed import SealedHour
from spool.query import Query
from spool.reader import Stored
from spool.records.base import Instant
from spool.records.decode import decode
from spool.records.heartbeat import Heartbeat
from spool.records.sonar import ClusterAttributes
from spool.records.times import HOUR, hour_of
from spool.rejected import list_rejected

POLLS = ("squeue", "sacct", "sinfo")
DOWN, REBOOTED, OVERFLOWED = "Slurm had the node down", "it rebooted", "its outbox overflowed"
CLOCK_OFF, REJECTED, PRUNED = "its clock is off", "samples were rejected", "its samples were pruned"
#: A clock that is further from another's than this is off.
CLOCK_SECONDS = 30

Read = Callable[[Query], Iterator[Stored]]

_DOWN_STATES = frozenset({"DOWN", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_UP", "REBOOT_ISSUED", "FUTURE"})
_FIELD = re.compile(rb'"(type|time|cluster|node)"\s*:\s*"([^"\\]{1,253})"')


class _System(msgspec.Struct):
    boot: str = ""


class _Attributes(msgspec.Struct):
    time: Instant
    system: _System | None = None


class _Data(msgspec.Struct):
    attributes: _Attributes


class _Sample(msgspec.Struct):
    data: _Data


_decode_sample = msgspec.json.Decoder(_Sample).decode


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

    def __init__(self, site: Site, cluster: str, start: float, now: float, expected: Iterable[str]) -> None:
        self._site = site
        self._cluster = cluster
        self._start = start
        self._now = now
        self.nodes: dict[str, Series] = defaultdict(Series, {name: Series() for name in expected})
        self.polls: dict[str, Series] = defaultdict(Series)
        self._down_since: dict[str, float] = {}
        self._last_states: object = None
        self._counts: Counter[tuple[str, int]] = Counter()

    def add(self, stored: Stored) -> None:
        if stored.kind == "sample":
            self._sample(stored)
        elif stored.kind == "cluster":
            self._states(decode(stored.line, ClusterAttributes))
        else:
            self._heartbeat(decode(stored.line, Heartbeat))

    def end_states(self) -> None:
        """Note that the nodes which Slurm last had down are still down."""
        for name, since in self._down_since.items():
            self.nodes[name].trouble(since, math.inf, DOWN)

    def add_rejected(self, node: str, time: float) -> None:
        if node in self.nodes:
            self.nodes[node].rejected[hour_of(time)] += 1
            self.nodes[node].trouble(time, time, REJECTED)

    def unify_names(self) -> None:
        for name, short in unify(self.nodes).items():
            if name != short:
                self.nodes[short].absorb(self.nodes.pop(name))

    def recall_nodes(self, hours: list[int]) -> None:
        """Without Slurm's list, the nodes that sampled in these earlier hours are expected too."""
        archive, codec = self._site.store.archive.readable(), Codec()
        for hour in hours[::-1] if self._last_states is None else ():
            for node in SealedHour(archive, self._cluster, hour, codec, lambda _: None).slices("sample"):
                if node not in self.nodes and node.partition(".")[0] not in self.nodes:
                    self.nodes[node].times.append(hour * HOUR)
                    self.nodes[node].first_known = hour * HOUR

    def _sample(self, stored: Stored) -> None:
        sample, series = _decode_sample(stored.line).data.attributes, self.nodes[stored.node]
        time = sample.time.timestamp()
        series.first_known = min(series.first_known, time)
        if time > self._now + CLOCK_SECONDS:
            series.trouble(0, math.inf, CLOCK_OFF)
            return
        series.times.append(time)
        self._counts[stored.node, hour_of(time)] += 1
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
        for name, states in node_states(record, self._site.config.limits.host_names):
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
        archive, codec = self._site.store.archive.readable(), Codec()
        for hour in tree.hours(archive, self._cluster, hour_of(self._start), hour_of(end)):
            sealed = SealedHour(archive, self._cluster, hour, codec, lambda _: None)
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


def gather(
    site: Site, clusters: Iterable[str], read: Read, start: float, end: float, now: float, expected: Iterable[str] = ()
) -> dict[str, Evidence]:
    """Read the evidence of some clusters. `expected` names nodes that may have no record."""
    found = {cluster: Evidence(site, cluster, start, now, expected) for cluster in clusters}
    # Samples that are ahead, and heartbeats that tell of a loss, can come long after `end`.
    ahead = math.inf if end >= now else end + HOUR
    for stored in read(Query(frozenset({"sample", "cluster"}), frozenset(found), start=start, end=ahead)):
        found[stored.cluster].add(stored)
    for evidence in found.values():
        evidence.end_states()
    for stored in read(Query(frozenset({"heartbeat"}), frozenset(found), start=start)):
        found[stored.cluster].add(stored)
    for evidence in found.values():
        evidence.add_commits(end)
    with suppress(PermissionError):  # only the collector may read them
        for cluster, node, time in _rejected_samples(site):
            for name in found if cluster is None else [cluster]:
                if name in found and start <= time < end:
                    found[name].add_rejected(node, time)
    for evidence in found.values():
        evidence.unify_names()
    return found


def _rejected_samples(site: Site) -> Iterator[tuple[str | None, str, float]]:
    """The cluster, node and time of each: as far as the refused bytes show them, or else by where and when it came."""
    for batch in list_rejected(site.store.rejected):
        with suppress(FileNotFoundError), batch.data.open("rb") as data:
            for refusal in (refusal for refusal in batch.refusals() if refusal.reader == "records"):
                data.seek(refusal.offset)
                found = {
                    key.decode(): value.decode("ascii", "replace")
                    for key, value in _FIELD.findall(data.read(min(refusal.size, 1024)))[::-1]
                }
                node = found.get("node") or [*refusal.source.split("/"), ""][1]
                try:
                    time = msgspec.convert(found.get("time"), Instant).timestamp()
                except msgspec.ValidationError:
                    time = datetime.fromisoformat(refusal.time).timestamp()
                if found.get("type", "sample") == "sample":
                    yield found.get("cluster"), node, time

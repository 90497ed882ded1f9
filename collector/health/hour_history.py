"""Reading the history of one hour from its summaries, heartbeats and `cluster` records."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from collector.archive.digests import DigestKind, DigestReader
from collector.archive.reader import Archive
from collector.health.history import (
    Boot,
    ClusterHistory,
    GapReason,
    History,
    NodeList,
    Trouble,
)
from collector.health.node_states import is_down, node_states
from collector.health.streaks import Streak, extend_reports, streaks_of
from collector.summaries.hours import current_in
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from spool.archive.sealed import SealedHour
from spool.reader import HourRecords
from spool.records.base import Attributes
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.sonar import ClusterAttributes
from spool.records.times import HOUR, LAST_SECOND

_POLL_COMMANDS = ("squeue", "sacct", "sinfo")


class _System(msgspec.Struct):
    boot: str = ""


class _SampleHeader(Attributes):
    """The few fields of a sample that are needed here. Decoding only these is much faster than summarising it."""

    system: _System | None = None


class _Samples(NamedTuple):
    """One node's samples of one hour."""

    times: list[float]
    boot_times: list[float]
    #: The interval according to the summary, which outlives the heartbeats.
    interval: float | None


def _hour_history(reader: DigestReader, cluster: str, hour: int) -> ClusterHistory:
    archive, records = reader.archive, reader.records(cluster, hour)
    nodes, polls = _heartbeat_histories(archive, records)
    on_time = _on_time_counts(records.sealed)
    has_samples = False
    for node in sorted(
        {node for kind in {"sample", "usage"}.intersection(records.kinds()) for node in records.nodes(kind)}
    ):
        samples = _samples_of(archive, records, node)
        if samples.times:
            has_samples = True
            _add_samples(nodes[node], samples, hour)
            if on_time is not None and (late := records.count("sample", node) - on_time[node]) > 0:
                nodes[node].late[hour] = late
    is_lost = "sample" in records.sealed.pruned_kinds and not (has_samples and "usage" in records.kinds())
    return ClusterHistory(dict(nodes), polls, list(_node_lists(archive, records)), [hour] if is_lost else [])


HISTORY = DigestKind(
    name="history",
    format=1,
    model=ClusterHistory,
    record_kinds=frozenset({"sample", "usage", "heartbeat", "cluster"}),
    compute=_hour_history,
    extend=ClusterHistory.extend,
)


def _sampled_nodes(reader: DigestReader, cluster: str, hour: int) -> ClusterHistory:
    records = reader.records(cluster, hour)
    if "sample" in records.sealed.pruned_kinds:
        return _hour_history(reader, cluster, hour)
    return ClusterHistory({node: History([Streak(hour * HOUR, hour * HOUR, 0)]) for node in records.nodes("sample")})


#: Uses the same cache. Without that it reads only the manifests, and tells only in which hours a node has samples.
SAMPLED_NODES = replace(HISTORY, compute=_sampled_nodes)


def _samples_of(archive: Archive, records: HourRecords, node: str) -> _Samples:
    """Return what the stored summary says, together with the samples that it may not have."""
    times: set[float] = set()
    boot_times: list[float] = []
    interval = None
    summary = current_in(archive, records.sealed.cluster, node, records.lines("usage", node))
    if summary and summary.sample_times:
        hour_start = records.sealed.hour * HOUR
        times.update(hour_start + offset for offset in summary.sample_times.times)
        boot_times += [boot for boot in summary.boots if 0 <= boot <= LAST_SECOND]
        interval = summary.sample_times.interval_seconds
    if not times or not summary or summary.inputs.get("sample") != records.count("sample", node):
        boots: dict[str, None] = {}
        for sample in archive.decoded(records, "sample", node, _SampleHeader):
            times.add(sample.time.timestamp())
            if sample.system:
                boots[sample.system.boot] = None
        for text in boots:
            with suppress(ValueError):
                boot_times.append(datetime.fromisoformat(text).timestamp())
    return _Samples(sorted(times), list(dict.fromkeys(boot_times)), interval)


def _add_samples(history: History, samples: _Samples, hour: int) -> None:
    if samples.interval and not history.reports:
        history.reports = [(samples.times[-1], samples.interval)]
    history.streaks = streaks_of(samples.times, _shortest_interval(history))
    history.first_known = min(history.first_known, samples.times[0])
    history.boots = [Boot(time, hour) for time in samples.boot_times]


def _shortest_interval(history: History) -> float | None:
    return min((interval for _, interval in history.reports), default=None)


def _on_time_counts(sealed: SealedHour) -> Counter[str] | None:
    """Return how many samples each node had when the hour was first sealed after its end. None if that is unknown."""
    if "sample" in sealed.pruned_kinds:
        return None
    counts: Counter[str] = Counter()
    for manifest in sealed.manifests:
        frames = [frame for part in manifest.parts if part.type == "sample" for frame in part.frames]
        for frame in frames:
            counts.update(frame.nodes)
        if frames and datetime.fromisoformat(manifest.time).timestamp() >= (sealed.hour + 1) * HOUR:
            return counts
    return None


def _node_lists(archive: Archive, records: HourRecords) -> Iterator[NodeList]:
    known: set[str] = set()
    last_groups: object = None
    last_down: list[str] | None = None
    for record in archive.decoded_of_all_nodes(records, ClusterAttributes):
        if record.nodes == last_groups:
            continue
        states = list(node_states(record, archive.config.limits.host_names))
        new_names = {name for name, _ in states} - known
        down = sorted({name for name, node_state in states if is_down(node_state)})
        if new_names or down != last_down:
            yield NodeList(record.time.timestamp(), sorted(new_names), down)
        known |= new_names
        last_groups, last_down = record.nodes, down


def _heartbeat_histories(archive: Archive, records: HourRecords) -> tuple[dict[str, History], dict[str, History]]:
    """Return the histories of the nodes and those of the polls."""
    nodes: dict[str, History] = defaultdict(History)
    results: dict[str, list[tuple[float, SourceResult]]] = defaultdict(list)
    for heartbeat in archive.decoded_of_all_nodes(records, Heartbeat):
        if heartbeat.role != "collector":
            _add_node_heartbeat(nodes[heartbeat.node], heartbeat)
            continue
        for source in heartbeat.sources:
            if source.name in _POLL_COMMANDS:
                results[source.name].append((heartbeat.time.timestamp(), source))
    return nodes, {command: _poll_history(found) for command, found in results.items()}


def _poll_history(results: list[tuple[float, SourceResult]]) -> History:
    results.sort(key=lambda result: result[0])  # several hosts can run a collector
    history = History(first_known=results[0][0])
    for time, source in results:
        if interval := source.plausible_interval_seconds:
            extend_reports(history.reports, [(time, interval)])
        if not source.ok:
            reason = _first_problem(source, GapReason.POLL_FAILED)
            history.add_trouble(Trouble(time - (source.seconds or 0), time, reason))
    history.streaks = streaks_of([time for time, source in results if source.ok], _shortest_interval(history))
    return history


def _add_node_heartbeat(history: History, heartbeat: Heartbeat) -> None:
    time = heartbeat.time.timestamp()
    is_first = history.last_heartbeat is None
    previous_time = history.last_heartbeat or time
    history.last_heartbeat = time
    for loss in heartbeat.dropped:
        if loss.type == "sample":
            history.add_trouble(Trouble(loss.first.timestamp(), loss.last.timestamp(), GapReason.OUTBOX_FULL))
    for source in heartbeat.sources:
        offset_seconds = abs(source.clock_offset_seconds or 0)
        if offset_seconds > MAX_CLOCK_OFFSET_SECONDS:
            history.add_trouble(Trouble(previous_time, time, GapReason.CLOCK_WRONG, float(offset_seconds), is_first))
        if source.name == "sample" and (interval := source.plausible_interval_seconds):
            history.first_known = min(history.first_known, time)
            extend_reports(history.reports, [(time, max(interval, 1))])
            if source.missed:
                reason = _first_problem(source, GapReason.SAMPLER_SLOW)
                history.add_trouble(Trouble(previous_time, time, reason, began_earlier=is_first))


def _first_problem(source: SourceResult, default: GapReason) -> str:
    return source.problems[0] if source.problems else default

"""Computing an attempt's statistics from its scheduler's records and its samples. This module does no I/O."""

import math
from collections.abc import Callable
from datetime import datetime

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.runs import SAMPLES, host_names
from collector.jobs.stats import ACCOUNTING, ENOUGH_SAMPLES, AnalysisWindow, JobStats, NodeStats, ratio
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import NodeUsage, Usage
from spool.records.times import HOUR, moment


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


class EfficiencyCalculator:
    """Computes the statistics of one attempt. `find` returns a node's timeline, by cluster and node name."""

    def __init__(self, usage: Usage, window: AnalysisWindow, find: Callable[[str, str], SampleTimeline | None]) -> None:
        self.usage, self.window = usage, window
        self.run = run = usage.run
        tracks = usage.tracks.values()
        first, last = min((t.first for t in tracks), default=None), max((t.last for t in tracks), default=0)
        self.start = run.start if run.start is not None else first
        #: Whether the start and end come from the samples, because the scheduler has given no start.
        self.times_from_samples = run.start is None
        is_running = run.outcome == "running" or (run.outcome == "pending" and first is not None)
        overdue = run.start and run.limit_seconds and run.start + run.limit_seconds + HOUR < window.now
        left_its_nodes = tracks and all(track.node.last > last + HOUR for track in tracks)
        #: Whether the attempt must have ended, although there is no record of its end.
        self.end_is_missing = bool(is_running and last < window.now - HOUR and (overdue or left_its_nodes))
        self.end = run.end or max(window.now if is_running and not self.end_is_missing else run.latest, last)
        self.hosts = list(host_names(run.hosts))
        self.timelines: dict[str, SampleTimeline | None] = {name: find(run.cluster, name) for name in self.hosts}
        if tracks and not usage.on_hosts:
            self.timelines = {node.name: node for node in sorted(usage.tracks, key=lambda n: (len(n.name), n.name))}
        #: The part of the run for which samples are expected.
        self.since = max(self.start or 0, window.start)
        self.until = max(min(self.end, window.end, max(window.sampled_until, last)), self.since)
        started = self.start is not None
        self.per_node = [self._node(name, node) for name, node in self.timelines.items()] if started else []

    def _node(self, name: str, node: SampleTimeline | None) -> NodeStats:
        run, stats, share = self.run, NodeStats(name), 1 / len(self.timelines)
        track = self.usage.tracks.get(node) if node else None
        # A node that was sampled and had no process of the job was idle, unless the job fell between two samples.
        if node is None or not (track or (self.until - self.since > 2 * node.interval and self.usage.tracks)):
            return stats
        stretches = node.within(self.since, self.until)
        if not stretches and track is None:
            return stats
        stats.coverage = round(node.coverage(self.since, self.until), 4) if stretches else 1.0
        stats.cpu_seconds, stats.peak_memory_kb, stats.busy_cores = 0, 0, 0.0
        stats.cpu_coverage = stats.coverage
        stats.busy_gpus = 0.0 if node.has_gpus and run.gpus else None
        if track:
            stats.samples, stats.cpu_seconds = track.samples, track.cpu_seconds
            stats.peak_memory_kb = track.peak_memory_kb
            stats.busy_cores, stats.cpu_coverage = self._busy_cores(track)
            if track.cards or stats.busy_gpus is not None:
                watched = stats.coverage * (self.until - self.since) - GAP_INTERVALS * node.interval
                stats.busy_gpus = ratio(track.gpu_seconds, max(track.watched_seconds, watched))
        stats.cpu_efficiency = ratio(stats.busy_cores, run.cores and run.cores * share)
        stats.memory_efficiency = ratio(stats.peak_memory_kb, run.memory_kb and run.memory_kb * share)
        cards = run.gpus * share if run.gpus else len(track.cards) if track else 0
        stats.gpu_efficiency = ratio(stats.busy_gpus, cards)
        return stats

    def _busy_cores(self, track: NodeUsage) -> tuple[float | None, float]:
        """Return the mean number of busy cores, and the share of the run that this mean covers.

        The mean is over the time that the CPU counters span. They count across gaps, but not past the last sample.
        """
        node, start, used = track.node, self.start or 0, track.cpu_seconds
        stretches = node.within(self.since, self.until)
        first = max(stretches[0].first, self.since) if stretches else track.first
        last = min(stretches[-1].last, self.until) if stretches else track.last
        if last - track.last < GAP_INTERVALS * node.interval:
            last = track.last
        if self.times_from_samples or first - start > GAP_INTERVALS * node.interval:
            start = first
            used -= track.first_cpu_seconds if track.first < first + node.interval else 0
        seconds, used = last - start - track.unreliable_gaps[0], used - track.unreliable_gaps[1]
        if seconds < 2:
            return (round(track.first_cores, 4), 1.0) if self.times_from_samples else (None, 0.0)
        unmeasured = self.until - self.since - seconds
        share = (
            1
            if unmeasured < 2.5 * node.interval and seconds >= node.interval
            else seconds / (seconds + max(unmeasured, 0))
        )
        return ratio(used, seconds * self._running_share()), round(share, 4)

    @property
    def sampled_share(self) -> float:
        """The share of the nodes that were sampled. Compare sums of samples with this share of the allocation."""
        return sum(node.coverage > 0 for node in self.per_node) / max(len(self.per_node), 1) or 1.0

    def _running_share(self) -> float:
        return max(1 - self.run.suspended_seconds / max(self.end - (self.start or 0), 1), 0)

    def stats(self) -> JobStats:
        run = self.run
        row = JobStats(*(getattr(run, name) for name in JobStats.__struct_fields__[:13]))
        row.submit_time, row.start_time = _time(run.submit), _time(self.start)
        row.end_time = _time(self.end if run.source == SAMPLES else run.end)
        row.cores, row.gpus, row.requested_memory_kb = run.cores, run.gpus, run.memory_kb
        row.time_limit_seconds, row.nodes = run.limit_seconds, self.hosts or list(self.timelines)
        if self.start is None:
            return row
        row.outcome = "unknown" if self.end_is_missing else "running" if run.outcome == "pending" else run.outcome
        row.queue_seconds = None if run.submit is None else max(self.start - run.submit, 0)
        row.run_seconds = round(max(self.end - self.start, 0) * self._running_share(), 3)
        row.time_efficiency = ratio(row.run_seconds, run.limit_seconds)
        row.samples = sum(node.samples for node in self.per_node)
        row.coverage = ratio(sum(node.coverage for node in self.per_node), len(self.per_node)) or 0.0
        self._add_cpu(row)
        self._add_memory(row)
        self._add_gpus(row)
        self._add_hours(row)
        return row

    def _sum_over_nodes(self, known: list[float | None]) -> float | None:
        """Return the sum over all nodes. A node without a value is assumed to be like the mean of the others."""
        values = [value for value in known if value is not None]
        return ratio(sum(values) * len(known), len(values))

    def _add_cpu(self, row: JobStats) -> None:
        """Set the CPU fields from the source that saw more CPU time.

        Both can only miss time. Accounting misses killed processes, and samples miss the time after the last sample.
        """
        sampled = sum(track.cpu_seconds for track in self.usage.tracks.values()) if row.samples else None
        row.sampled_cpu_seconds, row.accounted_cpu_seconds = sampled, self.run.cpu_seconds
        possible = (sampled or 0) <= 1.05 * (row.cores or math.inf) * (row.run_seconds or 1)
        if self.run.cpu_seconds is not None and ((sampled or 0) <= 1.05 * self.run.cpu_seconds + 2 or not possible):
            row.cpu_source, row.cpu_seconds, row.cpu_coverage = ACCOUNTING, self.run.cpu_seconds, 1.0
            row.busy_cores = ratio(row.cpu_seconds, row.run_seconds)
        elif sampled is not None:
            row.cpu_source, row.cpu_seconds = SAMPLES, sampled
            row.cpu_coverage = ratio(sum(node.cpu_coverage for node in self.per_node), len(self.per_node)) or 0.0
            row.busy_cores = self._sum_over_nodes([node.busy_cores for node in self.per_node])
        row.cpu_efficiency = ratio(row.busy_cores, row.cores)

    def _add_memory(self, row: JobStats) -> None:
        row.accounted_memory_kb = accounted = self.run.peak_memory_kb
        well_sampled = row.coverage >= 0.5 and row.samples >= ENOUGH_SAMPLES * len(self.usage.tracks)
        if row.samples and (well_sampled or self.usage.peak_memory_kb >= (accounted or 0)):
            row.memory_source, row.peak_memory_kb = SAMPLES, self.usage.peak_memory_kb
        elif accounted:
            row.memory_source, row.peak_memory_kb = ACCOUNTING, accounted
        share = self.sampled_share if row.memory_source == SAMPLES else 1
        row.memory_efficiency = ratio(row.peak_memory_kb, (row.requested_memory_kb or 0) * share)

    def _add_gpus(self, row: JobStats) -> None:
        tracks = self.usage.tracks.values()
        row.gpus = row.gpus or sum(len(track.cards) for track in tracks) or None
        known = [node.busy_gpus for node in self.per_node]
        if row.gpus and any(busy is not None for busy in known):
            row.busy_gpus = self._sum_over_nodes(known) if self.run.gpus else sum(busy or 0 for busy in known)
            row.gpu_seconds = round(sum(track.gpu_seconds for track in tracks), 1)
            row.gpu_efficiency = ratio(row.busy_gpus, row.gpus)
            if None not in known or not self.run.gpus:
                row.unused_gpus = max(row.gpus - sum(sum(track.cards.values()) for track in tracks), 0)

    def _add_hours(self, row: JobStats) -> None:
        """Set the core-hours and GPU-hours. Only the part of the run that is in the requested range counts."""
        hours = max(min(self.end, self.window.end) - self.since, 0) * self._running_share() / HOUR
        cores, gpus = (
            _hours(hours, row.cores, row.busy_cores, row.cpu_coverage),
            _hours(hours, row.gpus, row.busy_gpus, row.coverage),
        )
        row.core_hours, row.used_core_hours, row.wasted_core_hours, row.unmeasured_core_hours = cores
        row.gpu_hours, row.used_gpu_hours, row.wasted_gpu_hours, row.unmeasured_gpu_hours = gpus
        if self.run.source == SAMPLES:  # the start is unknown, so the CPU counters are more exact than the mean
            tracks = self.usage.tracks.values()
            before = sum(t.first_cpu_seconds for t in tracks if t.first < self.window.start + t.node.interval)
            row.used_core_hours = round(((row.cpu_seconds or 0) - before) / HOUR, 4)


def _hours(hours: float, allocated: int | None, busy: float | None, measured_share: float) -> tuple[float | None, ...]:
    """Return the allocated, used, wasted and unmeasured hours. Only the `measured_share` can be used or wasted."""
    used = None if busy is None else busy * measured_share
    wasted = None if allocated is None or busy is None else max(allocated - busy, 0) * measured_share
    unmeasured = allocated and allocated * (1 if busy is None else 1 - measured_share)
    return tuple(None if count is None else round(count * hours, 4) for count in (allocated, used, wasted, unmeasured))

"""Gathering what the archive knows about one node in a range of time."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from collector.archive.clusters import choose_cluster, last_record_times
from collector.archive.gaps import GAP_INTERVALS, gaps_between, transit_seconds
from collector.archive.reader import Archive
from collector.formatting import duration
from collector.health.evidence import SamplingHistory, gather_for_nodes
from collector.health.history import GapReason
from collector.health.streaks import Schedule
from collector.jobs.capacity import Capacities
from collector.jobs.listing import list_jobs
from collector.jobs.selection import JobFilter
from collector.jobs.series import TimeBins
from collector.jobs.stats import JobStats
from collector.nodes.intervals import UNKNOWN_STATUS, NodeInterval, state_history
from collector.nodes.load import LoadPoint, load_points
from collector.nodes.status import NodeCapacity
from collector.summaries.reader import usage_records
from collector.summaries.summariser import BOOT_JITTER_SECONDS
from spool.errors import NotFoundError, UsageError
from spool.query import Query
from spool.records.hardware import Hardware
from spool.records.hosts import HostSet, canonical_names
from spool.records.times import DAY, HOUR

_MIN_BIN_SECONDS = 60
_NO_RECORDS = "nothing was recorded about the node"


class SamplingGap(NamedTuple):
    """From the last sample before a gap, or the range's start, to the next sample or the range's end."""

    start: float
    end: float
    reasons: list[str]


@dataclass
class NodeHistory:
    cluster: str
    node: str
    start: float
    end: float
    states: list[NodeInterval]
    jobs: list[JobStats]
    load: list[LoadPoint]
    boot_times: list[float]
    faults: list[Hardware]
    gaps: list[SamplingGap]

    @property
    def is_empty(self) -> bool:
        return not (self.states or self.jobs or self.load or self.faults or self.boot_times)

    @property
    def capacity(self) -> NodeCapacity:
        """The latest that Slurm reported in the range, or else what the samples show."""
        for interval in reversed(self.states):
            if interval.status.capacity:
                return interval.status.capacity
        return NodeCapacity(cpus=self.load[-1].cpus, gpus=self.load[-1].gpus) if self.load else NodeCapacity()

    def bins(self, max_count: int) -> TimeBins:
        seconds = self.end - self.start
        count = max(min(max_count, int(seconds // _MIN_BIN_SECONDS)), 1)
        return TimeBins(self.start, seconds / count, count)

    def run_of(self, job: JobStats) -> tuple[float, float]:
        """Return the start and end of one of the jobs. A job that is still running ends with the range."""
        assert job.start_time is not None
        start = job.start_time.timestamp()
        if job.end_time:
            return start, job.end_time.timestamp()
        return start, self.end if job.outcome == "running" else start + (job.run_seconds or 0)

    def state_at(self, time: float) -> NodeInterval:
        """Return the interval that has this time. At a change, that is the later one."""
        found = (interval for interval in reversed(self.states) if interval.start <= time <= interval.end)
        return next(found, NodeInterval(self.start, self.end, UNKNOWN_STATUS))

    def jobs_at(self, time: float) -> list[JobStats]:
        return [job for job in self.jobs if self.run_of(job)[0] <= time <= self.run_of(job)[1]]

    def load_at(self, time: float) -> LoadPoint | None:
        return next((point for point in self.load if point.start <= time <= point.end), None)


def find_node(archive: Archive, node: str, query: Query) -> NodeHistory:
    """Return a node's history. Without a start, the range is the day before its end or before the newest record."""
    if query.start >= min(query.end, archive.now):
        raise UsageError("Invalid time range: it is empty or in the future")
    found = {}
    for cluster, last_time in last_record_times(archive).items():
        if query.wants_cluster(cluster):
            end = min(query.end, archive.now) if query.start or query.end < math.inf else last_time
            start = int(query.start or max(end - DAY, 0))
            names = archive.config.all_cluster_names(cluster)
            history = _read(archive, cluster, node, Query(clusters=names, start=start, end=end))
            if not history.is_empty:
                found[cluster] = history
    if not found:
        raise NotFoundError(f"No records of node {node[:60]!r} in that time range", "Check the name, --from and --to")
    return found[choose_cluster(archive, found, f"a node {node}")]


def _read(archive: Archive, cluster: str, node: str, query: Query) -> NodeHistory:
    start, end = query.start, query.end
    of_node = replace(query, nodes=frozenset({node}), skip_other_nodes_directories=True)
    states = state_history(archive, cluster, of_node)
    # The bin that has the range's end can be in the next hour's summary.
    summaries = list(usage_records(archive, replace(of_node, end=end + HOUR)))
    hosts = set(canonical_names([*states.nodes, *(usage.node for usage in summaries)]).values())
    if len(hosts) > 1:
        raise UsageError(f"Several nodes are called {node}: {', '.join(sorted(hosts))}. Give the full name")
    slurm_name = HostSet(states.nodes).find(node)

    evidence = gather_for_nodes(archive, cluster, [node], max(start - HOUR, 0), end, archive.now)
    sampling = evidence.history_of(node)
    gaps = list(_gaps(archive, sampling, start, end))
    has_mig = bool(summaries) and Capacities(archive).of(cluster, node, start).has_mig
    points = (point for point in load_points(summaries, has_mig=has_mig) if point.start < end and start < point.end)
    return NodeHistory(
        cluster=cluster,
        node=slurm_name or node,
        start=start,
        end=end,
        states=list(states.intervals(slurm_name, start, end)) if slurm_name else [],
        jobs=[job for job in list_jobs(archive, query, JobFilter(nodes=of_node.nodes)) if job.start_time],
        load=[point for point in points if not _is_in_gap((max(point.start, start) + min(point.end, end)) / 2, gaps)],
        boot_times=[time for time in _boot_times(sampling) if start <= time < end],
        faults=sorted(archive.records(of_node, Hardware), key=attrgetter("time")),
        gaps=gaps,
    )


def _gaps(archive: Archive, sampling: SamplingHistory, start: float, end: float) -> Iterator[SamplingGap]:
    schedule = Schedule(sampling.reports, sampling.streaks, archive.config.agent.interval)
    due_until = min(end, archive.now - transit_seconds(archive.config, schedule.interval_at(end)))
    if start + GAP_INTERVALS * schedule.interval_at(start) < sampling.first_known < math.inf:
        yield _gap_before_first_record(sampling, start, min(sampling.first_known, end))
        start = sampling.first_known
    for gap in gaps_between(schedule.stretches(), start, due_until):
        first, last = max(gap.start, start), min(gap.end, end)
        if first < last and gap.uncovered():
            yield SamplingGap(first, last, _gap_reasons(sampling, gap.start, gap.end))


def _gap_before_first_record(sampling: SamplingHistory, start: float, end: float) -> SamplingGap:
    """Return a gap in which the archive may not have begun yet. So neither the agent nor a reboot is its reason."""
    lasting = (incident for incident in sampling.incidents if max(incident.start, start) < min(incident.end, end))
    reasons = list(dict.fromkeys(incident.reason for incident in lasting))
    return SamplingGap(start, end, reasons or [_NO_RECORDS])


def _gap_reasons(sampling: SamplingHistory, start: float, end: float) -> list[str]:
    """Return the reasons for a gap. One that lasted for only a small part of it says how long."""
    seconds: dict[str, float] = defaultdict(float)
    for incident in sampling.incidents:
        if incident.overlaps(start, end):
            seconds[incident.reason] += min(incident.end, end) - max(incident.start, start)
    is_partial = 0 < sum(seconds.values()) < (end - start) / 2
    if not is_partial:
        return list(seconds) or [sampling.default_reason]
    reasons = [f"{reason} ({duration(length)})" if length else reason for reason, length in seconds.items()]
    return [*reasons, f"otherwise {sampling.default_reason}"]


def _is_in_gap(time: float, gaps: list[SamplingGap]) -> bool:
    index = bisect.bisect(gaps, time, key=attrgetter("end"))
    return index < len(gaps) and gaps[index].start < time


def _boot_times(sampling: SamplingHistory) -> list[float]:
    times: list[float] = []
    for time in sorted(incident.start for incident in sampling.incidents if incident.reason == GapReason.REBOOTED):
        if not times or time - times[-1] > BOOT_JITTER_SECONDS:
            times.append(time)
    return times

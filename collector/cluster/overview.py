"""The data for a cluster's report: usage, node states, wait times, wasted resources and sample coverage."""

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from collector.archive.clusters import choose_cluster, first_record_time, has_content, last_record_times
from collector.archive.reader import Archive
from collector.cluster.faults import Component, summarise
from collector.cluster.load import Load
from collector.health.evidence import is_down, node_groups, node_states
from collector.jobs.capacity import Capacities
from collector.jobs.listing import list_jobs
from collector.jobs.series import PlotLine, TimeBins
from collector.jobs.span import window_of
from collector.jobs.stats import JobStats
from collector.jobs.timeline import Timelines
from collector.jobs.totals import Total, totals
from collector.summaries.reader import usage_records
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.records.decode import seconds_of
from spool.records.queue import Queue, Work
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, HOUR, hour_of

STATES = ("allocated", "mixed", "idle", "drained", "down", "other")
_WIDTHS = (60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
_MAX_COLUMNS, _MAX_JOBS = 200, 20
#: Slurm is polled every few minutes at most, so a list of node states is valid for this long.
_STATE_SECONDS = 900
_MAX_QUEUED_JOBS = 10**12


@dataclass
class Overview:
    cluster: str
    bins: TimeBins
    load: Load
    #: The cores and GPUs that were allocated to jobs.
    held: dict[str, list[float]] = field(default_factory=dict)
    states: dict[str, PlotLine] = field(default_factory=dict)
    #: The seconds that each job which started had waited, by partition.
    waits: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    #: Pending jobs by partition, and running jobs, from the `queue` records.
    waiting: dict[str, PlotLine] = field(default_factory=dict)
    running: PlotLine = field(default_factory=list)
    wasteful: list[JobStats] = field(default_factory=list)
    totals: dict[str, list[Total]] = field(default_factory=dict)
    components: list[Component] = field(default_factory=list)
    #: The share of each column that was sampled, by node.
    coverage: dict[str, list[float]] = field(default_factory=dict)


def overview_of(archive: Archive, query: Query) -> Overview:
    last_times = {name: last for name, last in last_record_times(archive).items() if query.wants_cluster(name)}
    cluster = _choose_cluster(archive, set(last_times), is_named=bool(query.clusters))
    query = _bounded(archive, replace(query, clusters=archive.config.all_cluster_names(cluster)), last_times[cluster])
    span = query.end - query.start
    width = next((w for w in _WIDTHS if span / w <= _MAX_COLUMNS), math.ceil(span / _MAX_COLUMNS / DAY) * DAY)
    count = math.ceil(span / width)
    bins = TimeBins(query.start, span / count, count)
    overview = Overview(cluster, bins, Load(bins, Capacities(archive).of))
    timelines, interval = Timelines(), float(archive.config.agent.interval)
    for summary in usage_records(archive, query):
        node = timelines.of_sender(summary.node, interval)
        node.add_summary(summary, interval)
        overview.load.add(node, summary)
    rows = list(list_jobs(archive, query))
    hosts = {name for row in rows if row.source == "slurm" for name in row.nodes}
    sampled_until = window_of(archive, archive.now).sampled_until
    _add_coverage(overview, timelines, hosts | _add_states(overview, archive, query), sampled_until)
    _add_queue(overview, archive, query)
    overview.components = summarise(archive, query)[:_MAX_JOBS]
    _add_jobs(overview, rows, query, last_times[cluster])
    return overview


def _choose_cluster(archive: Archive, candidates: set[str], *, is_named: bool) -> str:
    """Return the cluster to report on. A collector that only imports has nothing to report of its own cluster."""
    if not candidates:
        raise JobspoolError("No records to report on. Check --root, --config and --cluster")
    if len(candidates) > 1:
        if is_named:
            raise UsageError("A report covers one cluster. Give --cluster only once")
        own = archive.config.full_cluster_name(archive.own_cluster)
        if not has_content(archive, own):
            candidates = candidates - {own}
    return choose_cluster(archive, candidates, "records")


def _bounded(archive: Archive, query: Query, last_record_time: float) -> Query:
    """Return the query with a finite range.

    Without a start, the range is the week before its end, but it does not start before the first sample or poll.
    """
    end = min(query.end, archive.now) if query.end < math.inf else last_record_time
    start = query.start
    if not start:
        week = replace(
            query, kinds=frozenset({"sample", "cluster", "jobs", "queue"}), start=max(end - 7 * DAY, 0), end=end
        )
        last = hour_of(end - 1)
        hours = [hour for name in query.clusters for hour in archive.sealed_hours(name, week.first_hour, last)]
        if not hours or min(hours) > last - 3:  # the spool may hold earlier ones
            hours += [hour_of(seconds_of(stored.line)) for stored in itertools.islice(archive.stored(week), 1)]
        hour = min(hours, default=last)
        began = min(first_record_time(archive, name, hour) for name in query.clusters) - archive.config.agent.interval
        start = max(hour * HOUR, began if began < end else 0, week.start)
    if start >= end:
        raise JobspoolError("No records in that time range. Check --from and --to")
    return replace(query, start=start, end=end)


def _state(states: list[str]) -> str:
    if is_down(states):
        return "down"
    if any(state.startswith(("DRAIN", "MAINT", "FAIL")) for state in states):
        return "drained"
    return next((state.lower() for state in states if state.lower() in STATES), "other")


def _add_states(overview: Overview, archive: Archive, query: Query) -> set[str]:
    """Add the number of nodes in each state over time. Return the names of the nodes that Slurm listed."""
    bins, names = overview.bins, set[str]()
    polls: list[tuple[float, Counter[str]]] = []
    max_names = archive.config.limits.host_names
    before, counts = None, Counter[str]()
    for record in archive.records(replace(query, start=max(query.start - _STATE_SECONDS, 0)), ClusterAttributes):
        if record.nodes != before:
            counts = Counter[str]()
            for group in node_groups(record, max_names):
                counts[_state(group.states)] += group.size
            if not polls or counts.total() != polls[-1][1].total():
                names.update(name for name, _ in node_states(record, max_names))
        polls.append((record.time.timestamp(), counts))
        before = record.nodes
    means = bins.time_weighted_means(polls, _STATE_SECONDS)
    overview.states = {state: means[state] for state in STATES if state in means}
    return names


def _job_count(work: Work) -> float:
    """Return the number of jobs, or zero if it is implausible. Such a count would flatten the plot, or overflow."""
    jobs = work.sum_jobs or 0
    return jobs if 0 <= jobs <= _MAX_QUEUED_JOBS else 0


def _add_queue(overview: Overview, archive: Archive, query: Query) -> None:
    lasts = 1.5 * (archive.config.queue.interval or _STATE_SECONDS)
    waiting, running = [], []
    for queue in archive.records(replace(query, start=max(query.start - lasts, 0)), Queue):
        sites = queue.exactJobsPerSite.get("Available", {})
        waiting.append((queue.time.timestamp(), {name: _job_count(work) for name, work in sites.items()}))
        running.append((queue.time.timestamp(), {"": _job_count(queue.workByStatus.get("Running", Work()))}))
    overview.waiting = overview.bins.time_weighted_means(waiting, lasts)
    overview.running = overview.bins.time_weighted_means(running, lasts).get("", [])


def _add_coverage(overview: Overview, timelines: Timelines, listed: set[str], sampled_until: float) -> None:
    bins = overview.bins
    for timeline in timelines:
        timeline.update_stretches(final=True)
    nodes = {node.name: node for node in timelines if node.within(bins.start, bins.end)}
    silent = {name for name in listed if not ((node := timelines.find(name)) and node.name in nodes)}
    for name in sorted({*nodes, *silent}, key=lambda name: re.sub("[0-9]+", lambda n: n[0].zfill(12), name)):
        line = overview.coverage[name] = [float(name in nodes)] * bins.count
        for gap in nodes[name].gaps(bins.start, min(bins.end, sampled_until)) if name in nodes else ():
            for n, share in bins.overlaps(*gap):
                line[n] = max(line[n] - share / bins.width, 0)


def _add_jobs(overview: Overview, rows: list[JobStats], query: Query, last_record_time: float) -> None:
    bins = overview.bins
    overview.held = {"cores": [0.0] * bins.count, "gpus": [0.0] * bins.count}
    for row in rows:
        if row.start_time is None or row.submit_time is None:
            continue
        start = row.start_time.timestamp()
        end = (
            row.end_time.timestamp()
            if row.end_time
            else last_record_time
            if row.outcome == "running"
            else start + (row.run_seconds or 0)
        )
        overlaps = bins.overlaps(start, end)
        seconds_in_range = sum(seconds for _, seconds in overlaps)
        for name, hours in (("cores", row.core_hours), ("gpus", row.gpu_hours)):
            mean_held = (hours or 0) * HOUR / (seconds_in_range or 1)
            for index, seconds in overlaps:
                overview.held[name][index] += mean_held * seconds / bins.width
        if start >= query.start and row.queue_seconds is not None:
            overview.waits[row.partition or "unknown"].append(row.queue_seconds)
    worst = {
        id(row): row
        for column in ("wasted_core_hours", "wasted_gpu_hours")
        for row in heapq.nlargest(
            _MAX_JOBS // (1 + (column == "wasted_gpu_hours")), rows, key=lambda r: getattr(r, column) or 0
        )
        if getattr(row, column)
    }
    overview.wasteful = list(worst.values())
    overview.totals = {name: totals(rows, name) for name in ("cluster", "account", "user")}

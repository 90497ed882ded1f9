"""A cluster over some time: its use, its nodes' states, its waits, its waste, and how much of that was seen."""

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from collector.archive.reader import Source
from collector.cluster.faults import Component, summarise
from collector.cluster.load import Load
from collector.health.evidence import is_down, node_groups, node_states
from collector.jobs.many_jobs import Total, figures_of, scan_jobs, totals
from collector.jobs.runs import host_names
from collector.jobs.scan import Scan
from collector.jobs.series import Columns, Line
from collector.jobs.stats import JobStats
from spool.archive import tree
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.records.decode import decode, seconds_of
from spool.records.queue import Queue, Work
from spool.records.sonar import ClusterAttributes
from spool.records.times import DAY, HOUR, hour_of

STATES = ("allocated", "mixed", "idle", "drained", "down", "other")
_WIDTHS = (60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
_MOST_COLUMNS, _MOST_JOBS = 200, 20
#: Slurm is polled every few minutes at most, so a list of states holds for this long.
_STATE_SECONDS = 900
_MOST_QUEUED_JOBS = 10**12


@dataclass
class Overview:
    cluster: str
    columns: Columns
    load: Load
    #: Cores and GPUs that jobs held.
    held: dict[str, list[float]] = field(default_factory=dict)
    states: dict[str, Line] = field(default_factory=dict)
    #: The seconds that each job which started had waited, by partition.
    waits: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    #: Waiting jobs by partition, and those that run, from the summaries of the queue.
    waiting: dict[str, Line] = field(default_factory=dict)
    running: Line = field(default_factory=list)
    wasteful: list[JobStats] = field(default_factory=list)
    totals: dict[str, list[Total]] = field(default_factory=dict)
    components: list[Component] = field(default_factory=list)
    #: The share of each column that was sampled, by node.
    coverage: dict[str, list[float]] = field(default_factory=dict)


def overview_of(source: Source, query: Query) -> Overview:
    site = source.site
    horizons = {name: last for name, last in source.horizons().items() if query.wants_cluster(name)}
    own = site.full_name(site.reading_cluster)
    if not horizons:
        raise JobspoolError("there are no records to report on; --root, --config or --cluster may be wrong")
    if len(horizons) > 1 and (query.clusters or own not in horizons):
        raise UsageError(f"a report is of one cluster; pick one of {', '.join(sorted(horizons))} with --cluster")
    cluster = own if own in horizons else min(horizons)
    query = _bounded(source, replace(query, clusters=frozenset(site.spellings(cluster))), horizons[cluster])
    span = query.end - query.start
    width = next((w for w in _WIDTHS if span / w <= _MOST_COLUMNS), math.ceil(span / _MOST_COLUMNS / DAY) * DAY)
    count = math.ceil(span / width)
    columns = Columns(query.start, span / count, count)
    overview = Overview(cluster, columns, Load(columns))
    seen = scan_jobs(source, query, overview.load.add)
    hosts = {name for usage in seen.usages if usage.run.source == "slurm" for name in host_names(usage.run.hosts)}
    _add_coverage(overview, seen, hosts | _add_states(overview, source, query), source.window(source.now).sampled_until)
    _add_queue(overview, source, query)
    overview.components = summarise(source, query)[:_MOST_JOBS]
    _add_jobs(overview, list(figures_of(source, query, seen)), query, horizons[cluster])
    return overview


def _bounded(source: Source, query: Query, horizon: float) -> Query:
    """Without a start, the week up to the end, less the time before the first samples and polls."""
    end = min(query.end, source.now) if query.end < math.inf else horizon
    start = query.start
    if not start:
        week = replace(
            query, kinds=frozenset({"sample", "cluster", "jobs", "queue"}), start=max(end - 7 * DAY, 0), end=end
        )
        archive, last = source.site.store.archive.readable(), hour_of(end - 1)
        hours = [hour for name in query.clusters for hour in tree.hours(archive, name, week.first_hour, last)]
        if not hours or min(hours) > last - 3:  # the spool may hold earlier ones
            hours += [hour_of(seconds_of(stored.line)) for stored in itertools.islice(source.read(week), 1)]
        hour = min(hours, default=last)
        began = min(source.span(name, hour)[0] for name in query.clusters) - source.site.config.agent.interval
        start = max(hour * HOUR, began if began < end else 0, week.start)
    if start >= end:
        raise JobspoolError("there are no records in that time")
    return replace(query, start=start, end=end)


def _state(states: list[str]) -> str:
    if is_down(states):
        return "down"
    if any(state.startswith(("DRAIN", "MAINT", "FAIL")) for state in states):
        return "drained"
    return next((state.lower() for state in states if state.lower() in STATES), "other")


def _add_states(overview: Overview, source: Source, query: Query) -> set[str]:
    """Gives the nodes that Slurm listed."""
    columns, names = overview.columns, set[str]()
    polls: list[tuple[float, Counter[str]]] = []
    most_names = source.site.config.limits.host_names
    before, counts = None, Counter[str]()
    for stored in source.read(replace(query, kinds=frozenset({"cluster"}), start=max(query.start - _STATE_SECONDS, 0))):
        record = decode(stored.line, ClusterAttributes)
        if record.nodes != before:
            counts = Counter[str]()
            for group in node_groups(record, most_names):
                counts[_state(group.states)] += group.size
            if not polls or counts.total() != polls[-1][1].total():
                names.update(name for name, _ in node_states(record, most_names))
        polls.append((record.time.timestamp(), counts))
        before = record.nodes
    means = columns.held_means(polls, _STATE_SECONDS)
    overview.states = {state: means[state] for state in STATES if state in means}
    return names


def _job_count(work: Work) -> float:
    """Zero for a count that no queue can have. It would flatten the plot, or make its sums infinite."""
    jobs = work.sum_jobs or 0
    return jobs if 0 <= jobs <= _MOST_QUEUED_JOBS else 0


def _add_queue(overview: Overview, source: Source, query: Query) -> None:
    lasts = 1.5 * (source.site.config.queue.interval or _STATE_SECONDS)
    waiting, running = [], []
    for stored in source.read(replace(query, kinds=frozenset({"queue"}), start=max(query.start - lasts, 0))):
        queue = decode(stored.line, Queue)
        sites = queue.exactJobsPerSite.get("Available", {})
        waiting.append((queue.time.timestamp(), {name: _job_count(work) for name, work in sites.items()}))
        running.append((queue.time.timestamp(), {"": _job_count(queue.workByStatus.get("Running", Work()))}))
    overview.waiting = overview.columns.held_means(waiting, lasts)
    overview.running = overview.columns.held_means(running, lasts).get("", [])


def _add_coverage(overview: Overview, seen: Scan, listed: set[str], sampled_until: float) -> None:
    columns = overview.columns
    nodes = {node.name: node for node in seen.nodes.values() if node.stretches}
    silent = {name for name in listed if not ((node := seen.node(overview.cluster, name)) and node.stretches)}
    for name in sorted({*nodes, *silent}, key=lambda name: re.sub("[0-9]+", lambda n: n[0].zfill(12), name)):
        line = overview.coverage[name] = [float(name in nodes)] * columns.count
        for gap in nodes[name].gaps(columns.start, min(columns.end, sampled_until)) if name in nodes else ():
            for n, share in columns.shares(*gap):
                line[n] = max(line[n] - share / columns.width, 0)


def _add_jobs(overview: Overview, rows: list[JobStats], query: Query, horizon: float) -> None:
    columns = overview.columns
    overview.held = {"cores": [0.0] * columns.count, "gpus": [0.0] * columns.count}
    for row in rows:
        if row.start_time is None or row.submit_time is None:
            continue
        start = row.start_time.timestamp()
        end = (
            row.end_time.timestamp()
            if row.end_time
            else horizon
            if row.outcome == "running"
            else start + (row.run_seconds or 0)
        )
        for n, share in columns.shares(start, end):
            for name, line in overview.held.items():
                line[n] += (getattr(row, name) or 0) * share / columns.width
        if start >= query.start and row.queue_seconds is not None:
            overview.waits[row.partition or "unknown"].append(row.queue_seconds)
    worst = {
        id(row): row
        for column in ("wasted_core_hours", "wasted_gpu_hours")
        for row in heapq.nlargest(
            _MOST_JOBS // (1 + (column == "wasted_gpu_hours")), rows, key=lambda r: getattr(r, column) or 0
        )
        if getattr(row, column)
    }
    overview.wasteful = list(worst.values())
    overview.totals = {name: totals(rows, name) for name in ("cluster", "account", "user")}

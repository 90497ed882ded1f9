"""The data for a cluster's report: usage, node states, wait times, wasted resources and sample coverage."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter

from collector.archive.clusters import choose_cluster, first_record_time, has_content, last_record_times
from collector.archive.digests import DigestReader
from collector.archive.gaps import transit_seconds
from collector.archive.reader import Archive
from collector.cluster.faults import Component, Placement, components_with_jobs
from collector.cluster.hour_overview import OVERVIEW, STATES, Reading
from collector.cluster.load import Load
from collector.cluster.sampled_shares import sampled_shares
from collector.health.evidence import Evidence, read_history
from collector.jobs.capacity import Capacities
from collector.jobs.figures import SAMPLES
from collector.jobs.listing import list_jobs
from collector.jobs.series import PlotLine, TimeBins
from collector.jobs.stats import JobStats
from collector.jobs.totals import Total, totals
from collector.nodes.intervals import state_history
from collector.nodes.outages import OutageTotal, outage_totals, outages_in
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.records.decode import seconds_of
from spool.records.hardware import Hardware
from spool.records.times import DAY, HOUR, hour_of

_WIDTHS = (60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
_MAX_COLUMNS, _MAX_JOBS = 200, 20
#: Slurm is polled every few minutes at most, so a list of node states is valid for this long.
_STATE_SECONDS = 900


@dataclass
class Overview:
    cluster: str
    bins: TimeBins
    load: Load
    #: The cores and GPUs that were allocated to jobs.
    held: dict[str, list[float]] = field(default_factory=dict)
    states: dict[str, PlotLine] = field(default_factory=dict)
    #: The outages by node, with the longest first.
    outages: list[OutageTotal] = field(default_factory=list)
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
    capacities, config = Capacities(archive), archive.config
    overview = Overview(cluster, bins, Load(bins, lambda node, time: capacities.of(cluster, node, time).has_mig))
    # The node states and the queue at the range's start come from the records before it.
    start = max(query.start - max(_STATE_SECONDS, _queue_seconds(archive)), 0)
    with DigestReader(archive, replace(query, kinds=OVERVIEW.record_kinds, start=start), margin_hours=1) as reader:
        faults = _add_hours(overview, reader, query)
        evidence = Evidence([read_history(reader, name) for name in sorted(query.clusters)], query, archive.now)
    evidence.unify_names()
    overview.outages = outage_totals(outages_in(state_history(archive, cluster, query), query), "node", query)
    rows = list(list_jobs(archive, query))
    hosts = {name for row in rows if row.source == "slurm" for name in row.nodes}
    sampled_until = archive.now - transit_seconds(config, config.agent.interval)
    overview.coverage = sampled_shares(evidence, hosts, bins, sampled_until, config.agent.interval)
    overview.components = components_with_jobs(archive, faults, lambda _: _placements(rows), _MAX_JOBS)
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


def _queue_seconds(archive: Archive) -> float:
    """Return for how long a summary of the queue is valid."""
    return 1.5 * (archive.config.queue.interval or _STATE_SECONDS)


def _add_hours(overview: Overview, reader: DigestReader, query: Query) -> list[Hardware]:
    """Add the load, the node states and the queue. Return the hardware faults."""
    archive, bins = reader.archive, overview.bins
    states: list[Reading] = []
    waiting: list[Reading] = []
    running: list[Reading] = []
    faults: list[Hardware] = []
    by_name = (zip(reader.read(OVERVIEW, name), itertools.repeat(name)) for name in sorted(query.clusters))
    for (hour, digest), name in heapq.merge(*by_name, key=lambda found: found[0][0]):
        overview.load.add(hour, digest.load)
        states += digest.states
        waiting += digest.waiting
        running += digest.running
        if digest.has_faults:
            faults += archive.decoded_of_all_nodes(reader.records(name, hour), Hardware)

    def means(readings: list[Reading], valid_seconds: float) -> dict[str, PlotLine]:
        return bins.time_weighted_means(sorted(readings, key=itemgetter(0)), valid_seconds)

    nodes_by_state = means(states, _STATE_SECONDS)
    overview.states = {state: nodes_by_state[state] for state in STATES if state in nodes_by_state}
    overview.waiting = means(waiting, _queue_seconds(archive))
    overview.running = means(running, _queue_seconds(archive)).get("", [])
    return [fault for fault in faults if query.start <= fault.time.timestamp() < query.end]


def _end_of(row: JobStats, start: float, end_if_running: float) -> float:
    if row.end_time:
        return row.end_time.timestamp()
    return end_if_running if row.outcome == "running" else start + (row.run_seconds or 0)


def _placements(rows: list[JobStats]) -> Iterator[Placement]:
    for row in rows:
        if row.start_time and row.source != SAMPLES:
            start = row.start_time.timestamp()
            yield Placement(row.cluster, row.job_id, row.full_id, row.nodes, start, _end_of(row, start, math.inf))


def _add_jobs(overview: Overview, rows: list[JobStats], query: Query, last_record_time: float) -> None:
    bins = overview.bins
    overview.held = {"cores": [0.0] * bins.count, "gpus": [0.0] * bins.count}
    for row in rows:
        if row.start_time is None or row.submit_time is None:
            continue
        start = row.start_time.timestamp()
        overlaps = bins.overlaps(start, _end_of(row, start, last_record_time))
        seconds_in_range = sum(seconds for _, seconds in overlaps)
        for name, hours in (("cores", row.core_hours), ("gpus", row.gpu_hours)):
            mean_held = (hours or 0) * HOUR / (seconds_in_range or 1)
            for index, seconds in overlaps:
                overview.held[name][index] += mean_held * seconds / bins.width
        if start >= query.start and row.queue_seconds is not None:
            overview.waits[row.partition or "unknown"].append(row.queue_seconds)
    worst = _with_most("wasted_core_hours", rows, _MAX_JOBS)
    worst += [row for row in _with_most("wasted_gpu_hours", rows, _MAX_JOBS // 2) if row not in worst]
    overview.wasteful = worst
    overview.totals = {name: totals(rows, name) for name in ("cluster", "account", "user")}


def _with_most(name: str, rows: list[JobStats], count: int) -> list[JobStats]:
    """Return the rows with the largest values of a field, without those in which it is zero or unknown."""
    return heapq.nlargest(count, filter(attrgetter(name), rows), key=attrgetter(name))

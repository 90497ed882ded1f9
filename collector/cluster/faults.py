"""Summarising archived hardware faults by component, with the jobs that were running there."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from collector.archive.reader import Archive
from collector.hardware.timing import is_during_run
from collector.jobs.hosts import host_names
from collector.summaries.reader import usage_records
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from spool.query import Query
from spool.records.hardware import SEVERITIES, Hardware
from spool.records.hosts import HostSet
from spool.records.times import HOUR, hour_of
from spool.records.usage import Usage

#: Without scheduler records, a job counts as running if it is in a sample within this time of the fault.
_NEAR_SECONDS = 300

#: By cluster and node: each second with a fault, its component and kind, and the job that it names.
_FaultTimes = dict[tuple[str, str], list[tuple[int, str, str, str]]]


class Placement(NamedTuple):
    """Where and when an attempt ran."""

    cluster: str
    job_id: str
    full_id: str
    nodes: Sequence[str]
    start: float
    end: float


class Component(Struct):
    cluster: str
    node: str | None
    component: str | None
    kind: str | None
    #: The highest severity, and the latest message with that severity.
    severity: str
    message: str | None
    first: datetime
    last: datetime
    faults: int = 0
    errors: int = 0
    jobs: list[str] = []


def rank(severity: str | None) -> int:
    return SEVERITIES.index(severity if severity in SEVERITIES else "unknown")


def components(faults: Iterable[Hardware]) -> list[Component]:
    """Return one row for each component and kind of fault, with the most severe first."""
    found: dict[tuple[str | None, ...], Component] = {}
    for f in faults:
        key = f.cluster, f.node or None, f.component, f.kind
        row = found.setdefault(key, Component(*key, "info", None, f.time, f.time))
        row.first, row.last = min(row.first, f.time), max(row.last, f.time)
        row.faults, row.errors = row.faults + 1, row.errors + (f.count or 1)
        if rank(f.severity) >= rank(row.severity):
            row.severity, row.message = f.severity or "unknown", f.message
    return sorted(found.values(), key=lambda row: (-rank(row.severity), -row.errors, row.node or "", row.first))


def summarise(archive: Archive, query: Query) -> list[Component]:
    """Return the components with faults in the query's range, each with the jobs that may have been affected."""
    from collector.jobs.many_jobs import runs_between

    def placements(period: tuple[float, float]) -> Iterator[Placement]:
        start, end = period
        for run in runs_between(archive, Query(clusters=query.clusters, start=start, end=end)):
            if run.start:
                run_end = run.end or (math.inf if run.outcome == "running" else run.latest)
                yield Placement(run.cluster, run.job_id, run.full_id, host_names(run.hosts), run.start, run_end)

    return components_with_jobs(archive, archive.records(query, Hardware), placements)


def components_with_jobs(
    archive: Archive,
    faults: Iterable[Hardware],
    placements_in: Callable[[tuple[float, float]], Iterable[Placement]],
    limit: int | None = None,
) -> list[Component]:
    """Return the worst components, with their jobs. `placements_in` gives the attempts of a range of time."""
    seen: dict[tuple[str, str], set[tuple[int, str, str, str]]] = defaultdict(set)

    def noted_faults() -> Iterable[Hardware]:
        for fault in faults:
            fault.cluster = archive.config.full_cluster_name(fault.cluster)
            if fault.node:
                what = fault.component or "", fault.kind or "", fault.job_id or ""
                seen[fault.cluster, fault.node].add((int(fault.time.timestamp()), *what))
            yield fault

    rows = components(noted_faults())[:limit]
    times = {place: sorted(seen[place]) for place in {(row.cluster, row.node) for row in rows if row.node}}
    if not times:
        return rows
    first, last = min(found[0][0] for found in times.values()), max(found[-1][0] for found in times.values())
    hit = _jobs_hit(archive, placements_in((first, last + 1)), times)
    for row in rows:
        jobs = hit.get((row.cluster, row.node or "", row.component or "", row.kind or ""), ())
        row.jobs = sorted(jobs, key=lambda job: (len(job), job))
    return rows


def _nodes_by_cluster(times: _FaultTimes) -> dict[str, HostSet]:
    nodes: dict[str, HostSet] = defaultdict(HostSet)
    for cluster, node in times:
        nodes[cluster].add(node)
    return nodes


def _jobs_hit(archive: Archive, placements: Iterable[Placement], times: _FaultTimes) -> dict[tuple[str, ...], set[str]]:
    hit: dict[tuple[str, ...], set[str]] = defaultdict(set)
    scheduled = set()
    nodes = _nodes_by_cluster(times)
    for run in placements:
        for node in (node for host in run.nodes for node in nodes[run.cluster].matches(host)):
            scheduled.add((run.cluster, node))
            found = times.get((run.cluster, node), [])
            first = bisect.bisect_left(found, (run.start - MAX_CLOCK_OFFSET_SECONDS,))
            stop = bisect.bisect_left(found, (run.end + MAX_CLOCK_OFFSET_SECONDS,))
            for time, *what, job in found[first:stop]:
                if job == run.job_id or (not job and is_during_run(time, run.start, run.end)):
                    hit[run.cluster, node, *what].add(run.full_id)
    _add_sampled_jobs(archive, {place: found for place, found in times.items() if place not in scheduled}, hit)
    return hit


def _add_sampled_jobs(archive: Archive, times: _FaultTimes, hit: dict[tuple[str, ...], set[str]]) -> None:
    """Add the jobs of the sample that is nearest to each fault. All clusters are read together, an hour at a time."""
    by_hour: dict[int, _FaultTimes] = defaultdict(lambda: defaultdict(list))
    for place, faults in times.items():
        for fault in faults:
            by_hour[hour_of(fault[0])][place].append(fault)
    for hour, places in by_hour.items():
        start, end = hour * HOUR - _NEAR_SECONDS, (hour + 1) * HOUR + _NEAR_SECONDS
        clusters = frozenset(name for cluster, _ in places for name in archive.config.all_cluster_names(cluster))
        nodes = frozenset(node for _, node in places)
        seen: dict[tuple[str, str], list[tuple[float, list[str]]]] = defaultdict(list)
        query = Query(clusters=clusters, nodes=nodes, start=max(start, 0), end=end, skip_other_nodes_directories=True)
        faulty_nodes = _nodes_by_cluster(places)
        for summary in usage_records(archive, query):
            for node in faulty_nodes[summary.cluster].matches(summary.node):
                seen[summary.cluster, node] += _jobs_by_sample(summary)
        for place, faults in places.items():
            for time, *what, job in faults:
                away, jobs = min(((abs(at - time), jobs) for at, jobs in seen[place]), default=(math.inf, []))
                hit[*place, *what].update([job] if job else jobs if away <= _NEAR_SECONDS else ())


def _jobs_by_sample(summary: Usage) -> Iterator[tuple[float, list[str]]]:
    """Yield the time of each of a summary's samples, with the jobs that it showed."""
    periods = [(str(job.job_id), series.ends[0], series.ends[-1]) for job in summary.jobs for series in job.processes]
    for time in summary.sample_times.times if summary.sample_times else ():
        yield summary.time.timestamp() + time, [job_id for job_id, first, last in periods if first <= time <= last]

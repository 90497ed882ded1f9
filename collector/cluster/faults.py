"""Archived faults by component, with the jobs that were running there."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from msgspec import Struct

from collector.archive.reader import Source
from collector.jobs.many_jobs import runs_between
from collector.jobs.runs import host_names
from collector.jobs.usage import short
from spool.query import Query
from spool.records.decode import decode, seconds_of
from spool.records.hardware import SEVERITIES, Hardware
from spool.records.mentions import jobs_in
from spool.records.times import HOUR, hour_of

#: Without a scheduler's word, a job was running if a sample this near shows it.
_NEAR_SECONDS = 300

#: By cluster and node: each second with a fault, its component and kind, and the job that it names.
_FaultTimes = dict[tuple[str, str], list[tuple[int, str, str, str]]]


class Component(Struct):
    cluster: str
    node: str | None
    component: str | None
    kind: str | None
    #: The worst, and its latest message.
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
    """The worst first."""
    found: dict[tuple[str | None, ...], Component] = {}
    for f in faults:
        key = f.cluster, f.node or None, f.component, f.kind
        row = found.get(key) or found.setdefault(key, Component(*key, "info", None, f.time, f.time))
        row.first, row.last = min(row.first, f.time), max(row.last, f.time)
        row.faults, row.errors = row.faults + 1, row.errors + (f.count or 1)
        if rank(f.severity) >= rank(row.severity):
            row.severity, row.message = f.severity or "unknown", f.message
    return sorted(found.values(), key=lambda row: (-rank(row.severity), -row.errors, row.node or "", row.first))


def summarise(source: Source, query: Query) -> list[Component]:
    times: dict[tuple[str, str], set[tuple[int, str, str, str]]] = defaultdict(set)

    def faults() -> Iterable[Hardware]:
        for stored in source.read(replace(query, kinds=frozenset({"hardware"}))):
            fault = decode(stored.line, Hardware)
            fault.cluster = source.site.full_name(fault.cluster)
            if fault.node:
                what = fault.component or "", fault.kind or "", fault.job_id or ""
                times[fault.cluster, short(fault.node)].add((int(fault.time.timestamp()), *what))
            yield fault

    rows = components(faults())
    hit = _jobs_hit(source, query, {place: sorted(found) for place, found in times.items()}) if times else {}
    for row in rows:
        jobs = hit.get((row.cluster, short(row.node or ""), row.component or "", row.kind or ""), ())
        row.jobs = sorted(jobs, key=lambda job: (len(job), job))
    return rows


def _jobs_hit(source: Source, query: Query, times: _FaultTimes) -> dict[tuple[str, ...], set[str]]:
    hit: dict[tuple[str, ...], set[str]] = defaultdict(set)
    first, last = min(found[0][0] for found in times.values()), max(found[-1][0] for found in times.values())
    scheduled = set()
    for run in runs_between(source, Query(clusters=query.clusters, start=first, end=last + 1)):
        end = run.end or (math.inf if run.outcome == "running" else run.latest)
        for node in map(short, host_names(run.hosts) if run.start else ()):
            scheduled.add((run.cluster, node))
            found = times.get((run.cluster, node), [])
            for _, *what, job in found[bisect.bisect_left(found, (run.start,)) : bisect.bisect_left(found, (end + 1,))]:
                if job in ("", run.job_id):
                    hit[run.cluster, node, *what].add(run.full_id)
    _add_sampled_jobs(source, {place: found for place, found in times.items() if place not in scheduled}, hit)
    return hit


def _add_sampled_jobs(source: Source, times: _FaultTimes, hit: dict[tuple[str, ...], set[str]]) -> None:
    """Add the jobs of the sample that is nearest to each fault. All clusters are read together, an hour at a time."""
    by_hour: dict[int, _FaultTimes] = defaultdict(lambda: defaultdict(list))
    for place, faults in times.items():
        for fault in faults:
            by_hour[hour_of(fault[0])][place].append(fault)
    for hour, places in by_hour.items():
        start, end = hour * HOUR - _NEAR_SECONDS, (hour + 1) * HOUR + _NEAR_SECONDS
        clusters = frozenset(name for cluster, _ in places for name in source.site.spellings(cluster))
        nodes = frozenset(node for _, node in places)
        seen: dict[tuple[str, str], list[tuple[float, list[str]]]] = defaultdict(list)
        for stored in source.read(Query(frozenset({"sample"}), clusters, nodes, start=start, end=end)):
            place = source.site.full_name(stored.cluster), short(stored.node)
            seen[place].append((seconds_of(stored.line), jobs_in("sample", stored.line)))
        for place, faults in places.items():
            for time, *what, job in faults:
                away, jobs = min(((abs(at - time), jobs) for at, jobs in seen[place]), default=(math.inf, []))
                hit[*place, *what].update([job] if job else jobs if away <= _NEAR_SECONDS else ())

"""The statistics of all attempts in a range of time, and their totals."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import Struct

from collector.archive.clusters import last_record_times
from collector.archive.reader import Archive
from collector.jobs import attempts, runs, scan
from collector.jobs.capacity import Capacities
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import SAMPLES
from collector.jobs.runs import overlaps
from collector.jobs.span import window_of
from collector.jobs.stats import JobStats, ratio
from spool.query import Query
from spool.records.times import DAY

#: A job that has not ended is listed in a `jobs` record at least once a day.
_LOOK_BACK_SECONDS = 2 * DAY
_SUMMED = [name for name in JobStats.__struct_fields__ if name.endswith("_hours")]


def runs_between(archive: Archive, query: Query) -> list[runs.JobAttempt]:
    """Return the attempts of the query's range and of the day before it, except revoked ones.

    All later records are read too, because an attempt's end can be recorded at any later time.
    """
    wider = replace(query, start=max(query.start - _LOOK_BACK_SECONDS, 0), end=math.inf)
    found = attempts.runs_of(
        archive.config,
        archive.records(wider, *attempts.MODELS),
        lambda run: overlaps(run, query.start - DAY, query.end),
    )
    return [run for run in found if run.outcome != runs.REVOKED]


def scan_jobs(archive: Archive, query: Query, on_sample: scan.OnSample | None = None) -> scan.Scan:
    """Find the attempts and read their samples. Samples are read only for the query's range."""
    job_scan = scan.Scan(archive.config, runs_between(archive, query))
    job_scan.read(archive, archive.not_far_ahead(query), on_sample)
    return job_scan


def stats_of(archive: Archive, query: Query, job_scan: scan.Scan) -> Iterator[JobStats]:
    """Yield the statistics of each attempt. To save memory, this empties `job_scan.usages` as it goes."""
    last_times = last_record_times(archive)
    capacities = Capacities(archive)
    job_scan.usages.reverse()
    while job_scan.usages:
        usage = job_scan.usages.pop()
        if usage.run.source == SAMPLES or overlaps(usage.run, query.start, query.end):
            window = window_of(archive, last_times.get(usage.run.cluster, archive.now), query.start, query.end)
            yield EfficiencyCalculator(usage, window, job_scan.node, capacities.of).stats()
        usage.processes.by_node.clear()
        usage.cgroups.by_node.clear()


class Total(Struct):
    """A row of `jobs --by`. Hours whose use is unknown are `unmeasured`, and never `wasted`."""

    group: str | None
    jobs: int = 0
    core_hours: float = 0
    used_core_hours: float = 0
    wasted_core_hours: float = 0
    unmeasured_core_hours: float = 0
    cpu_efficiency: float | None = None
    gpu_hours: float = 0
    used_gpu_hours: float = 0
    wasted_gpu_hours: float = 0
    unmeasured_gpu_hours: float = 0
    gpu_efficiency: float | None = None


def totals(rows: Iterable[JobStats], field: str) -> list[Total]:
    """Return the totals for each value of `field`, with the most wasted core-hours first."""
    groups: dict[str | None, Total] = {}
    for row in rows:
        name = getattr(row, field)
        total = groups.get(name) or groups.setdefault(name, Total(name))
        total.jobs += 1
        for column in _SUMMED:
            setattr(total, column, round(getattr(total, column) + (getattr(row, column) or 0), 4))
    for total in groups.values():
        cores, gpus = total.core_hours - total.unmeasured_core_hours, total.gpu_hours - total.unmeasured_gpu_hours
        total.cpu_efficiency = ratio(max(cores - total.wasted_core_hours, 0), round(cores, 4))
        total.gpu_efficiency = ratio(max(gpus - total.wasted_gpu_hours, 0), round(gpus, 4))
    return sorted(groups.values(), key=lambda t: (-t.wasted_core_hours, -t.used_core_hours, t.group or ""))

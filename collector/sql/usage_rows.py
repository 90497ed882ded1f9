"""The totals of the current `usage` records: a row for each node and hour, and for each job in those.

None is unknown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from msgspec import Struct

from collector.archive.reader import Archive
from collector.summaries.reader import usage_records
from spool.query import Query
from spool.records.times import HOUR, hour_of
from spool.records.usage import NodeSeries, ProcessSeries, Series, Usage


class _Hour(Struct):
    cluster: str
    #: The start of the hour.
    time: datetime
    node: str
    samples: int
    #: The time in which `cpu_seconds`, `read_kb` and `written_kb` were counted.
    seconds: float
    cpu_seconds: float | None
    peak_memory_kb: int | None
    read_kb: float | None
    written_kb: float | None
    busy_gpus: float | None


class JobHour(_Hour):
    job_id: str
    user: str | None
    cgroup_samples: int
    cgroup_seconds: float
    cgroup_cpu_seconds: float | None
    cgroup_peak_memory_kb: int | None
    oom_kills: float | None


class NodeHour(_Hour):
    partial: bool
    jobs: int
    reboots: int
    cpus: int | None
    gpus: int | None


def job_hours(archive: Archive, query: Query) -> Iterator[JobHour]:
    for usage in usage_records(archive, query):
        for job in usage.jobs:
            yield JobHour(
                cluster=usage.cluster,
                time=usage.time,
                node=usage.node,
                job_id=str(job.job_id),
                user=job.user,
                samples=_readings(job.processes),
                seconds=_seconds(job.processes),
                cpu_seconds=_total(job.processes, "cpu_seconds"),
                peak_memory_kb=_peak_memory_kb(job.processes),
                read_kb=_total(job.processes, "read_kb"),
                written_kb=_total(job.processes, "written_kb"),
                busy_gpus=_busy_gpus(job.processes),
                cgroup_samples=_readings(job.cgroups),
                cgroup_seconds=_seconds(job.cgroups),
                cgroup_cpu_seconds=_total(job.cgroups, "cpu_seconds"),
                cgroup_peak_memory_kb=_peak_memory_kb(job.cgroups),
                oom_kills=_total(job.cgroups, "oom_kills"),
            )


def node_hours(archive: Archive, query: Query) -> Iterator[NodeHour]:
    for usage, reboots in _with_reboots(archive, query):
        yield NodeHour(
            cluster=usage.cluster,
            time=usage.time,
            node=usage.node,
            partial=usage.partial,
            jobs=len(usage.jobs),
            reboots=reboots,
            cpus=max((series.cpus for series in usage.load if series.cpus), default=None),
            gpus=max((len(series.cards) for series in usage.load if series.cards), default=None),
            samples=_readings(usage.load),
            seconds=_seconds(usage.load),
            cpu_seconds=_total(usage.load, "cpu_seconds"),
            peak_memory_kb=_peak_memory_kb(usage.load),
            read_kb=_total(usage.load, "read_kb"),
            written_kb=_total(usage.load, "written_kb"),
            busy_gpus=_busy_gpus(usage.load),
        )


def _with_reboots(archive: Archive, query: Query) -> Iterator[tuple[Usage, int]]:
    """Yield each record with the number of boots that it is the first to show. That needs the hour before too."""
    last_sampled_hours: dict[tuple[str, str], int] = {}
    for usage in usage_records(archive, replace(query, start=max(query.start - HOUR, 0))):
        node, hour = (usage.cluster, usage.node), hour_of(usage.time.timestamp())
        reboots = len(usage.boots[1:])
        # Without samples in the hour before, the first entry is from this hour's own samples.
        if usage.boots and last_sampled_hours.get(node) != hour - 1 and usage.boots[0] >= (hour - 1) * HOUR:
            reboots += 1
        if usage.boots and usage.sample_times:
            last_sampled_hours[node] = hour
        if hour >= hour_of(query.start):
            yield usage, reboots


def _readings(all_series: Sequence[Series]) -> int:
    return sum(sum(series.readings) for series in all_series)


def _seconds(all_series: Sequence[Series]) -> float:
    return round(sum(series.ends[-1] - series.start for series in all_series), 3)


def _total(all_series: Sequence[Series], field: str) -> float | None:
    """Add up the gains of a counter. A series that has no length says nothing about them."""
    columns = [getattr(series, field) for series in all_series if series.start < series.ends[-1]]
    return round(sum(map(sum, columns)), 3) if columns and None not in columns else None


def _peak_memory_kb(all_series: Sequence[Series]) -> int | None:
    return max((kb for series in all_series for kb in getattr(series, "memory_kb", None) or ()), default=None)


def _busy_gpus(all_series: Sequence[NodeSeries | ProcessSeries]) -> float | None:
    """Return the mean load of the readings in whole GPUs, or None if that of any device is unknown."""
    total = 0.0
    for series in all_series:
        for gpu in series.gpus:
            if gpu.util_percent is None or gpu.unattributed:
                return None
            bins = zip(gpu.util_percent, series.readings, strict=True)
            total += gpu.share * sum(percent * readings for percent, readings in bins) / 100
    has_gpus = any(series.gpus for series in all_series)
    return round(total / _readings(all_series), 4) if has_gpus else None

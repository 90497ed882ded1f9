"""One node's load over time, from its summaries. This module does no I/O."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from collector.jobs.series import PlotLine, TimeBins
from spool.records.usage import NodeSeries, Usage

MEASURES = ("busy_cpus", "load_average", "memory_kb", "busy_gpus")


class LoadPoint(NamedTuple):
    """The load between two samples that are about five minutes apart. None is unknown."""

    start: float
    end: float
    busy_cpus: float
    load_average: float | None
    #: The highest reading.
    memory_kb: int | None
    busy_gpus: float | None
    #: What the samples show the node to have.
    cpus: int | None
    gpus: int


def load_points(summaries: Iterable[Usage], *, has_mig: bool) -> Iterator[LoadPoint]:
    for usage in summaries:
        hour_start = usage.time.timestamp()
        for series in usage.load:
            for index, (start, end) in enumerate(itertools.pairwise([series.start, *series.ends])):
                if start < end:
                    busy_cpus = series.cpu_seconds[index] / (end - start)
                    yield LoadPoint(
                        start=hour_start + start,
                        end=hour_start + end,
                        busy_cpus=round(min(busy_cpus, series.cpus or busy_cpus), 2),
                        load_average=series.load_average[index] if series.load_average else None,
                        memory_kb=series.memory_kb[index] if series.memory_kb else None,
                        busy_gpus=_busy_gpus(series, index, has_mig),
                        cpus=series.cpus,
                        gpus=len(series.cards),
                    )


def _busy_gpus(series: NodeSeries, index: int, has_mig: bool) -> float | None:
    """Return the load in whole GPUs, or None if any device's is unknown. Under MIG, a sample always has zero."""
    loads = [gpu.share * gpu.util_percent[index] / 100 for gpu in series.gpus if gpu.util_percent]
    if not loads or len(loads) < len(series.gpus) or (has_mig and series.gpu_source == "sample" and 0 in loads):
        return None
    return round(sum(loads), 2)


def load_line(points: Sequence[LoadPoint], measure: str, bins: TimeBins) -> PlotLine:
    """Return the peak memory, or the mean of another measure, in each bin."""
    readings: list[list[tuple[float, float]]] = [[] for _ in range(bins.count)]
    for point in points:
        if (value := getattr(point, measure)) is not None:
            for index, seconds in bins.overlaps(point.start, point.end):
                readings[index].append((value, seconds))

    def summary(of_bin: list[tuple[float, float]]) -> float | None:
        total_seconds = sum(seconds for _, seconds in of_bin)
        if not total_seconds:
            return None
        if measure == "memory_kb":
            return max(value for value, _ in of_bin)
        return round(sum(value * seconds for value, seconds in of_bin) / total_seconds, 2)

    return list(map(summary, readings))

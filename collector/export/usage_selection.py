"""Reducing a `usage` record to what the selected jobs' own samples would show."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from collector.export.pseudonym_rules import SENSOR_SOURCES, Json
from collector.node.plan import BUILT_IN
from collector.summaries.energy import CARDS

#: The meters whose readings come from `sample` and `metrics` records. A selection of jobs has no `sensor` records.
_SELECTED_METERS = {CARDS, *BUILT_IN} - set(SENSOR_SOURCES)
#: The fields of a node's series, and of its GPUs, that have a value for each bin.
_BIN_FIELDS = ("ends", "readings", "cpu_seconds", "memory_kb", "load_average", "read_kb", "written_kb", "util_percent")

#: Takes two times. Returns whether selected jobs were on the node from the first to the second.
_Covers = Callable[[float, float], bool]


def keep_only_jobs_usage(usage: Json, job_ids: frozenset[int]) -> list[Json]:
    """Remove the other jobs from a consistent record, and return the selected ones.

    The node's load is kept only while a selected job was there. At other times it is the other jobs' usage.
    """
    jobs = [job for job in usage.get("jobs", []) if job["job_id"] in job_ids]
    processes = [series for job in jobs for series in job.get("processes", [])]
    covers = _coverage_of(processes)
    times = (usage.get("sample_times") or {}).get("times", [])
    has_whole_hour = bool(times) and covers(times[0], times[-1])
    selected = {
        "jobs": jobs,
        "load": [part for series in usage.get("load", []) for part in _covered_parts(series, covers)],
        "energy": [
            meter for meter in usage.get("energy", []) if has_whole_hour and meter["source"] in _SELECTED_METERS
        ],
    }
    for name, kept in selected.items():
        if kept != usage.get(name, []):
            usage |= {name: kept, "partial": True}
    for series in (*processes, *usage.get("load", [])):
        for gpu in series.get("gpus", []):
            gpu.pop("problem", None)
    return jobs


def _coverage_of(all_series: Iterable[Json]) -> _Covers:
    spans: list[tuple[float, float]] = []
    for start, end in sorted((series["start"], series["ends"][-1]) for series in all_series):
        if spans and start <= spans[-1][1]:
            earlier_start, earlier_end = spans.pop()
            start, end = earlier_start, max(end, earlier_end)
        spans.append((start, end))
    return lambda first, last: any(start <= first and last <= end for start, end in spans)


def _covered_parts(series: Json, covers: _Covers) -> Iterator[Json]:
    """Yield a series for each unbroken row of covered bins."""
    edges = [series["start"], *series["ends"]]
    numbers = range(len(series["ends"]))
    for is_covered, group in itertools.groupby(numbers, key=lambda number: covers(edges[number], edges[number + 1])):
        row = list(group)
        if is_covered and len(row) == len(numbers):
            yield series
        elif is_covered:
            yield _part_of(series, slice(row[0], row[-1] + 1)) | {"start": edges[row[0]]}


def _part_of(series: Json, bins: slice) -> Json:
    """Return some bins of a series or of one of its GPUs, without the peaks of the whole series."""
    part = {name: value for name, value in series.items() if name not in ("peak_percent", "peak_celsius")}
    part |= {name: series[name][bins] for name in _BIN_FIELDS if isinstance(series.get(name), list)}
    part |= {name: [_part_of(device, bins) for device in series[name]] for name in ("gpus", "cards") if name in series}
    return part

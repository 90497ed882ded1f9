"""The revisions of a node's `usage` record for one hour: which one counts, and what a new one may replace.

A summary has three parts, which come from different types of record. Those can be pruned at different times.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from collector.summaries.energy import CARDS
from spool.records.usage import JobUsage, ReadingTimes, Usage

_SAMPLE_KINDS, _CGROUP_KINDS, METER_KINDS = ("sample", "gpu"), ("cgroup",), ("metrics", "sensor")
_PARTS = (_SAMPLE_KINDS, _CGROUP_KINDS, METER_KINDS)
#: The types that summaries are made from.
INPUT_KINDS = frozenset({"heartbeat"}.union(*_PARTS))
#: The types whose last records are also needed for the next hour's summary.
BASELINE_KINDS = ("cgroup", "metrics", "sample", "sensor")
_LAST_REVISION = 2**53


class Stored(NamedTuple):
    usage: Usage
    line: bytes


class InputCounts(NamedTuple):
    """The number of a node's records of each type in an hour, and in the hour before."""

    inputs: dict[str, int]
    earlier: dict[str, int]


def current_of(records: Iterable[Stored]) -> Usage | None:
    """Return the record that counts. It gets the jobs that only the others have.

    A record that is not partial can lack jobs too, if it was made from the samples of a selection.
    """
    ranked = sorted(records, key=lambda stored: (not stored.usage.partial, stored.usage.revision, stored.line))
    if len(ranked) < 2:
        return ranked[-1].usage if ranked else None
    jobs = {job.job_id: job for stored in ranked for job in stored.usage.jobs}
    return replace(ranked[-1].usage, jobs=[jobs[job_id] for job_id in sorted(jobs)])


def _has_more(first: Mapping[str, int], second: Mapping[str, int], kinds: Iterable[str]) -> bool:
    return any(first.get(kind, 0) > second.get(kind, 0) for kind in kinds)


def outdated_parts(stored: Usage, counts: InputCounts, rebuild: bool) -> list[tuple[str, ...]]:
    """Return the input types of each part that should be made again."""

    def is_outdated(kinds: tuple[str, ...]) -> bool:
        if _has_more(stored.inputs, counts.inputs, kinds) or counts.inputs.keys().isdisjoint(kinds):
            return False
        if _has_more(counts.inputs, stored.inputs, kinds):
            return True
        if _has_more(stored.earlier_inputs, counts.earlier, kinds):  # its first bin would be lost for no gain
            return False
        has_new_interval = kinds != METER_KINDS and _has_more(counts.inputs, stored.inputs, ["heartbeat"])
        return rebuild or has_new_interval or _has_more(counts.earlier, stored.earlier_inputs, kinds)

    return list(filter(is_outdated, _PARTS))


def first_revision(new: Usage, counts: InputCounts) -> Usage:
    """Return a new summary with its counts. Two sites that summarise the same records get the same revision."""
    revision = sum(counts.inputs.values()) + sum(counts.earlier.values())
    return replace(new, revision=revision, inputs=counts.inputs, earlier_inputs=counts.earlier)


def next_revision(stored: Usage, new: Usage, counts: InputCounts, parts: list[tuple[str, ...]]) -> Usage | None:
    """Return the stored summary with those of these parts from `new` that lose no reading. None if nothing changes."""
    has_all = {
        _SAMPLE_KINDS: _has_all_times(new.sample_times, stored.sample_times),
        _CGROUP_KINDS: _has_all_times(new.cgroup_times, stored.cgroup_times),
        METER_KINDS: _meter_readings(new) >= _meter_readings(stored),
    }
    renewed = {kind for kinds in parts if has_all[kinds] for kind in kinds}
    if not renewed:
        return None
    of_samples, of_cgroups, of_meters = (new if renewed.issuperset(kinds) else stored for kinds in _PARTS)
    energy = [series for series in of_samples.energy if series.source == CARDS]
    energy += [series for series in of_meters.energy if series.source != CARDS]
    combined = replace(
        of_samples,
        revision=stored.revision,
        partial=stored.partial and of_samples is stored,
        inputs=_updated(stored.inputs, counts.inputs, {*renewed, "heartbeat"}),
        earlier_inputs=_updated(stored.earlier_inputs, counts.earlier, renewed),
        cgroup_times=of_cgroups.cgroup_times,
        energy=sorted(energy, key=lambda series: series.source),
        jobs=_jobs(stored, of_samples, of_cgroups),
    )
    if combined == stored:
        return None
    total = sum(combined.inputs.values()) + sum(combined.earlier_inputs.values())
    return replace(combined, revision=min(max(total, stored.revision + 1), _LAST_REVISION))


def _has_all_times(new: ReadingTimes | None, stored: ReadingTimes | None) -> bool:
    return stored is None or (new is not None and set(stored.times).issubset(new.times))


def _meter_readings(usage: Usage) -> int:
    return sum(sum(series.readings) for series in usage.energy if series.source != CARDS)


def _updated(stored: Mapping[str, int], present: Mapping[str, int], kinds: set[str]) -> dict[str, int]:
    higher = {kind: count for kind, count in present.items() if kind in kinds and count > stored.get(kind, 0)}
    return dict(sorted({**stored, **higher}.items()))


def _jobs(stored: Usage, of_samples: Usage, of_cgroups: Usage) -> list[JobUsage]:
    """Combine the jobs' series. A stored job that has no readings here, as after a selection, is kept."""
    jobs = {job.job_id: replace(job, cgroups=[]) for job in of_samples.jobs if job.processes}
    for job in of_cgroups.jobs:
        if job.cgroups:
            jobs.setdefault(job.job_id, JobUsage(job.job_id)).cgroups = job.cgroups
    jobs = {job.job_id: job for job in stored.jobs} | jobs
    return [jobs[job_id] for job_id in sorted(jobs)]

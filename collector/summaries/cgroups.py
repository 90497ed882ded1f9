"""Summarising one job's cgroup on one node. This module does no I/O."""

from dataclasses import dataclass, field
from operator import attrgetter

from collector.summaries.bins import CPU_VARIATION, MEMORY_VARIATION, Bins, Signal, whole
from spool.records.base import LARGEST_UINT
from spool.records.cgroup import JobCgroup
from spool.records.usage import CgroupSeries


def cpu_counter(reading: JobCgroup) -> float:
    return min(reading.cpu_seconds or 0, LARGEST_UINT)


def was_created_again(before: JobCgroup, reading: JobCgroup) -> bool:
    """Return whether the totals have restarted. Slurm can remove a cgroup between two steps, and create it again."""
    has_new_id = None not in (reading.cgroup_id, before.cgroup_id) and reading.cgroup_id != before.cgroup_id
    return has_new_id or (reading.cpu_seconds is not None and cpu_counter(reading) < cpu_counter(before))


def _overhead_kb(reading: JobCgroup) -> int | None:
    """Return what counts against the limit but is not the job's memory. It is mostly cached files."""
    if reading.charged_kb is None or reading.memory_kb is None:
        return reading.cache_kb
    return max(reading.charged_kb - reading.memory_kb, reading.cache_kb or 0)


def highest_memory_kb(before: JobCgroup, reading: JobCgroup) -> int:
    """Return the highest memory between two readings of one cgroup.

    The kernel's peak includes cached files. If it has risen, the larger of the two readings' caches is subtracted.
    A cgroup that ran out of memory at its limit had no cache left.
    """
    memory_kb, peak_kb = reading.memory_kb or 0, reading.peak_charged_kb or 0
    if (reading.limit_ooms or 0) > (before.limit_ooms or 0):
        return max(memory_kb, peak_kb)
    if peak_kb <= (before.peak_charged_kb or 0) or (overhead_kb := _overhead_kb(reading)) is None:
        return memory_kb
    return max(memory_kb, peak_kb - max(overhead_kb, _overhead_kb(before) or 0))


#: The totals besides the CPU time that get a value for each bin.
_OTHER_TOTALS = ("cpu_stall_seconds", "memory_stall_seconds", "io_stall_seconds", "oom_kills")
_NEW_CGROUP = JobCgroup(0, cpu_stall_seconds=0, memory_stall_seconds=0, io_stall_seconds=0, oom_kills=0)
_values_that_may_be_unknown = attrgetter("cpu_seconds", "memory_kb", "limit_ooms", *_OTHER_TOTALS)


def _unknown_fields(reading: JobCgroup) -> list[bool]:
    return [value is None for value in _values_that_may_be_unknown(reading)]


@dataclass
class _Draft:
    """The readings of one series."""

    start: float
    #: The reading at `start`. It has zero totals if the cgroup is new, and is the first reading if there was none.
    before: JobCgroup
    times: list[float] = field(default_factory=list)
    readings: list[JobCgroup] = field(default_factory=list)


class CgroupSummariser:
    """Takes a job's readings in time order. Those with a negative time are of the hour before, and only a baseline."""

    def __init__(self) -> None:
        self._last: tuple[float, JobCgroup] | None = None
        self._unknown: list[bool] = []
        self._drafts: list[_Draft] = []

    def add(self, time: float, reading: JobCgroup) -> None:
        last_time, last = self._last or (time, reading)
        self._last = time, reading
        if time < 0:
            return
        unknown_before, self._unknown = self._unknown, _unknown_fields(reading)
        if was_created_again(last, reading):
            self._drafts.append(_Draft(last_time, _NEW_CGROUP))
        elif last.cpu_seconds is None and reading.cpu_seconds is not None:
            self._drafts.append(_Draft(time, reading))
        elif not self._drafts or self._unknown != unknown_before:
            self._drafts.append(_Draft(last_time, last))
        self._drafts[-1].times.append(time)
        self._drafts[-1].readings.append(reading)

    def series(self, gap_seconds: float) -> list[CgroupSeries]:
        return [_series(draft, gap_seconds) for draft in self._drafts]


def _series(draft: _Draft, gap_seconds: float) -> CgroupSeries:
    readings, first = draft.readings, draft.readings[0]
    pairs = list(zip([draft.before, *readings], readings, strict=False))
    cpu_seconds = [max(cpu_counter(reading) - cpu_counter(before), 0) for before, reading in pairs]
    memory_kb = [highest_memory_kb(before, reading) for before, reading in pairs]
    bins = Bins(draft.start, draft.times, gap_seconds)
    signals: list[Signal] = [(bins.rates(cpu_seconds), CPU_VARIATION), (memory_kb, MEMORY_VARIATION)]
    bins.divide_where_varying(signals)
    series = CgroupSeries(bins.start, bins.ends, bins.readings, first=first, last=readings[-1])
    if first.cpu_seconds is not None:
        series.cpu_seconds = bins.sums(cpu_seconds)
    if first.memory_kb is not None:
        series.memory_kb = bins.peaks(memory_kb)
    with_swap = [r.memory_kb + r.swap_kb for r in readings if r.memory_kb is not None and r.swap_kb is not None]
    series.peak_with_swap_kb = whole(max(with_swap)) if with_swap else None
    series.peak_cache_kb = max((r.cache_kb for r in readings if r.cache_kb is not None), default=None)
    for name in _OTHER_TOTALS:
        if getattr(first, name) is not None:
            setattr(
                series, name, bins.counter_gains(getattr(draft.before, name), list(map(attrgetter(name), readings)))
            )
    return series

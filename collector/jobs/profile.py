"""When an attempt's hours were held and used, and how many of them belong to a range of time. It does no I/O.

The hours of adjoining ranges add up to those of the whole attempt.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from collector.jobs.energy.periods import EnergyPeriod, clip_energy
from collector.jobs.figures import ACCOUNTING, CGROUP, SAMPLES, Hours
from collector.jobs.hourly import Counted
from collector.jobs.span import HeldAmount, held_between
from collector.jobs.stats import JobStats, ratio
from spool.records.times import HOUR, hour_of

_NOTHING = Counted()


class Profile(Struct, array_like=True):
    #: What was held. If the number of CPUs is unknown, it counts as 1.
    cpus: list[HeldAmount] = []
    gpus: list[HeldAmount] = []
    #: What each kind of record counted, by hour, and on how many nodes.
    processes: dict[int, Counted] = {}
    cgroups: dict[int, Counted] = {}
    process_nodes: int = 0
    cgroup_nodes: int = 0
    cpu_is_from_cgroups: bool = False
    energy: list[EnergyPeriod] = []
    #: Whether any node's peak is its cgroup's. It can be so even if the job's peak has the source `samples`.
    memory_uses_cgroups: bool = False


class Segment(NamedTuple):
    """A part of the run, with what the readings counted in it."""

    start: float
    end: float
    processes: Counted = _NOTHING
    cgroups: Counted = _NOTHING


#: Returns what an attempt's readings counted in a part of one hour.
ReadSegment = Callable[[JobStats, float, float], Segment]


class _Evidence(NamedTuple):
    """What is known of one resource in one segment, in hours."""

    held: float
    #: The part of `held` for which there are readings, and the use that they counted.
    read: float
    counted: float


class _Share(NamedTuple):
    """The part of a resource's hours that falls to a segment."""

    held: float
    measured: float
    used: float


class _Resource(NamedTuple):
    """How to find the evidence for CPUs or for GPUs."""

    held: list[HeldAmount]
    #: Returns the seconds of use that were counted in a segment, and the node-seconds in which they were.
    counted: Callable[[Segment], tuple[float, float]]
    nodes: int
    has_allocation: bool
    #: The hours that count as used for each hour of use.
    factor: float = 1

    def evidence(self, segment: Segment) -> _Evidence:
        held_hours = held_between(self.held, segment.start, segment.end) / HOUR
        counted_seconds, read_seconds = self.counted(segment)
        read_share = min(read_seconds / ((segment.end - segment.start) * self.nodes or 1), 1)
        return _Evidence(held_hours, read_share * held_hours, self.factor * counted_seconds / HOUR)

    def divide(self, whole: _Share, segments: Sequence[Segment]) -> list[_Share]:
        """Divide hours among segments. Use that was counted stays where it was, and the rest fills the unread time."""
        held, read, counted = zip(*map(self.evidence, segments), strict=True)
        measured = _fill(whole.measured, read, held)
        if self.has_allocation:
            certain = list(map(min, counted, measured))
            with_unread = [
                min(used + max(most - seen, 0), most) for used, seen, most in zip(certain, read, measured, strict=True)
            ]
            used = _fill(whole.used, certain, with_unread, measured)
        else:
            unread = [most - seen for most, seen in zip(held, read, strict=True)]
            rest = _scaled(max(whole.used - sum(counted), 0), unread if sum(unread) > 1e-9 else held)
            used = [first + second for first, second in zip(_fill(whole.used, counted), rest, strict=True)]
        return list(map(_Share, held, measured, used))


def _scaled(total: float, weights: Sequence[float]) -> list[float]:
    factor = total / sum(weights) if any(weights) else 0
    return [factor * weight for weight in weights]


def _fill(total: float, *levels: Sequence[float]) -> list[float]:
    """Divide a total by filling all parts evenly up to the first level, then up to the second, and so on."""
    amounts = [0.0] * len(levels[0])
    for level in levels:
        if sum(amounts) >= total:
            break
        room = [max(most - amount, 0) for most, amount in zip(level, amounts, strict=True)]
        added = _scaled(min(max(total - sum(amounts), 0), sum(room)), room)
        amounts = [amount + more for amount, more in zip(amounts, added, strict=True)]
    return amounts


class _Range:
    """One attempt in one range of time."""

    def __init__(self, row: JobStats, profile: Profile, start: float, end: float, read_segment: ReadSegment) -> None:
        self._start, self._end = start, end
        self._segments = _segments_of(profile)
        #: The pieces of each segment that an end of the range cuts.
        self._pieces: dict[int, list[Segment]] = {}
        for index, segment in enumerate(self._segments):
            if cuts := [time for time in (start, end) if segment.start < time < segment.end]:
                has_readings = segment.processes is not _NOTHING or segment.cgroups is not _NOTHING
                self._pieces[index] = [
                    read_segment(row, first, last) if has_readings else Segment(first, last)
                    for first, last in itertools.pairwise([segment.start, *cuts, segment.end])
                ]
        pieces = (piece for index, whole in enumerate(self._segments) for piece in self._pieces.get(index, [whole]))
        self.inside = list(filter(self._is_inside, pieces))

    def _is_inside(self, segment: Segment) -> bool:
        return self._start <= segment.start and segment.end <= self._end

    def share_of(self, whole: _Share, resource: _Resource) -> _Share:
        """Return the part of a resource's hours that falls to the range."""
        inside = [_Share(0, 0, 0)]
        for index, share in enumerate(resource.divide(whole, self._segments) if self._segments else ()):
            pieces = self._pieces.get(index, [self._segments[index]])
            shares = resource.divide(share, pieces) if len(pieces) > 1 else [share]
            inside += (part for part, piece in zip(shares, pieces, strict=True) if self._is_inside(piece))
        return _Share(*map(sum, zip(*inside, strict=True)))

    def hours(self, whole: Hours, resource: _Resource) -> Hours:
        if whole.held is None:
            used = whole.used and round(self.share_of(_Share(0, 0, whole.used), resource).used, 4)
            return whole._replace(used=used)
        share = self.share_of(_Share(whole.held, whole.held - (whole.unmeasured or 0), whole.used or 0), resource)
        held, unmeasured = round(share.held, 4), max(round(share.held - share.measured, 4), 0)
        if whole.used is None or (held and unmeasured == held):
            return Hours(held=held, used=None, wasted=None, unmeasured=held)
        used = round(min(share.used, held - unmeasured), 4)
        return Hours(held=held, used=used, wasted=abs(round(held - unmeasured - used, 4)), unmeasured=unmeasured)

    def seconds(self, whole_seconds: float, resource: _Resource) -> float:
        """Return the part of the counted CPU or GPU time that falls to the range."""
        uncapped = resource._replace(has_allocation=False, factor=1)
        return HOUR * self.share_of(_Share(0, 0, whole_seconds / HOUR), uncapped).used

    def mean(self, resource: _Resource) -> float | None:
        """Return the mean number of busy CPUs or GPUs in the range, according to its readings."""
        counts = [resource.counted(segment) for segment in self.inside]
        read_seconds = sum(read for _, read in counts)
        return ratio(resource.nodes * sum(counted for counted, _ in counts), read_seconds)


def _segments_of(profile: Profile) -> list[Segment]:
    """Divide the run into the hours that have readings, and the times between them."""
    if not profile.cpus:
        return []
    start, end = min(held.start for held in profile.cpus), max(held.end for held in profile.cpus)
    boundaries = {(hour + later) * HOUR for hour in (*profile.processes, *profile.cgroups) for later in (0, 1)}
    times = sorted({start, end, *(time for time in boundaries if start < time < end)})
    return [
        Segment(first, last, *(hours.get(hour_of(first), _NOTHING) for hours in (profile.processes, profile.cgroups)))
        for first, last in itertools.pairwise(times)
    ]


def evenly_cut(profile: Profile, start: float, end: float) -> Segment:
    """Return a part of one hour, with a share of that hour's counts that goes by its length."""
    hour = hour_of(start)
    whole_start = max(hour * HOUR, min(held.start for held in profile.cpus))
    whole_end = min((hour + 1) * HOUR, max(held.end for held in profile.cpus))
    share = (end - start) / (whole_end - whole_start)
    processes, cgroups = (hours.get(hour, _NOTHING).times(share) for hours in (profile.processes, profile.cgroups))
    return Segment(start, end, processes, cgroups)


def _cpu_of_processes(segment: Segment) -> tuple[float, float]:
    return segment.processes.cpu_seconds, segment.processes.cpu_read_seconds


def _cpu_of_cgroups(segment: Segment) -> tuple[float, float]:
    return segment.cgroups.cpu_seconds, segment.cgroups.cpu_read_seconds


def _gpu_of_processes(segment: Segment) -> tuple[float, float]:
    return segment.processes.gpu_seconds, segment.processes.gpu_read_seconds


def clipped(whole: JobStats, profile: Profile, start: float, end: float, read_segment: ReadSegment) -> JobStats:
    """Return an attempt's row for a range of time. What accounting reports stays that of the whole attempt."""
    row = msgspec.structs.replace(whole)
    part = _Range(whole, profile, start, end, read_segment)
    sampled = _Resource(profile.cpus, _cpu_of_processes, profile.process_nodes, row.core_hours is not None)
    cpus = sampled._replace(factor=row.cores / row.usable_cores if row.cores and row.usable_cores else 1)
    if profile.cpu_is_from_cgroups:
        cpus = cpus._replace(counted=_cpu_of_cgroups, nodes=profile.cgroup_nodes)
    gpus = _Resource(profile.gpus or profile.cpus, _gpu_of_processes, profile.process_nodes, row.gpu_hours is not None)
    _clip_cpu(row, part, cpus)
    _clip_gpu(row, part, gpus)
    _clip_memory(row, part, profile.memory_uses_cgroups)
    clip_energy(row, profile.energy, start, end)
    held_share = _held_share(profile.cpus, start, end)
    row.node_hours = row.node_hours and round(held_share * row.node_hours, 4)
    row.billing_hours = row.billing_hours and round(held_share * row.billing_hours, 4)
    row.sampled_cpu_seconds = row.sampled_cpu_seconds and round(part.seconds(row.sampled_cpu_seconds, sampled))
    row.samples = round(sum(max(segment.processes.readings, segment.cgroups.readings) for segment in part.inside))
    return row


def _held_share(amounts: list[HeldAmount], start: float, end: float) -> float:
    """Return the share of what was held that falls to a range of time."""
    return held_between(amounts, start, end) / (held_between(amounts, 0, math.inf) or 1)


def _clip_cpu(row: JobStats, part: _Range, cpus: _Resource) -> None:
    hours = part.hours(
        Hours(row.core_hours, row.used_core_hours, row.wasted_core_hours, row.unmeasured_core_hours), cpus
    )
    row.core_hours, row.used_core_hours, row.wasted_core_hours, row.unmeasured_core_hours = hours
    if row.cpu_seconds is not None and row.accounted_cpu_seconds is None:
        row.cpu_seconds, row.busy_cores = round(part.seconds(row.cpu_seconds, cpus)), part.mean(cpus)
        row.cpu_efficiency, row.cpu_coverage = _efficiency_and_coverage(hours, row.cpu_coverage)


def _clip_gpu(row: JobStats, part: _Range, gpus: _Resource) -> None:
    hours = part.hours(Hours(row.gpu_hours, row.used_gpu_hours, row.wasted_gpu_hours, row.unmeasured_gpu_hours), gpus)
    row.gpu_hours, row.used_gpu_hours, row.wasted_gpu_hours, row.unmeasured_gpu_hours = hours
    if row.gpu_seconds is not None and row.gpu_source != ACCOUNTING:
        row.gpu_seconds, row.busy_gpus = round(part.seconds(row.gpu_seconds, gpus), 1), part.mean(gpus)
        row.gpu_efficiency, row.gpu_coverage = _efficiency_and_coverage(hours, row.gpu_coverage)


def _efficiency_and_coverage(hours: Hours, whole_coverage: float) -> tuple[float | None, float]:
    if not hours.held:
        return None, whole_coverage
    measured = hours.held - (hours.unmeasured or 0)
    return ratio(hours.used, measured), ratio(measured, hours.held) or 0


def _clip_memory(row: JobStats, part: _Range, uses_cgroups: bool) -> None:
    """Lower the peak to that of the range. Without a reading in the range, it stays that of the whole attempt."""
    if not row.peak_memory_kb or row.memory_source == ACCOUNTING:
        return
    sampled = [(segment.processes.peak_memory_kb, SAMPLES) for segment in part.inside if segment.processes.readings]
    of_cgroups = [(segment.cgroups.peak_memory_kb, CGROUP) for segment in part.inside if segment.cgroups.readings]
    if row.memory_source == CGROUP:
        peaks = of_cgroups or sampled
    elif uses_cgroups:
        peaks = sampled + of_cgroups
    else:
        peaks = sampled
    if not peaks:
        return
    peak_kb, source = max(peaks, key=lambda peak: peak[0])
    if peak_kb < row.peak_memory_kb:
        row.peak_memory_kb, row.memory_source = peak_kb, source
        if row.memory_efficiency is not None and row.requested_memory_kb:
            row.memory_efficiency = ratio(min(peak_kb, row.requested_memory_kb), row.requested_memory_kb)

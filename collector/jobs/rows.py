"""The row of a whole attempt, with what is needed to give it for any range of time."""

from collections.abc import Mapping

from msgspec import Struct

from collector.archive.reader import Archive
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.capacity import UNKNOWN_CAPACITY, Capacities, Capacity
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import SAMPLES
from collector.jobs.profile import Profile, ReadSegment, clipped
from collector.jobs.runs import AttemptOrder, is_in_range, time_span
from collector.jobs.span import AnalysisWindow, window_of
from collector.jobs.stats import JobStats

#: Later than any time. Unlike infinity, it can be written as JSON.
NEVER = 1e18


class AttemptRow(Struct, gc=False):
    stats: JobStats
    #: When the attempt began, and from when to when it is listed. `last` is NEVER while it is open.
    begin: float
    first: float
    last: float
    #: From when to when it held anything.
    held_from: float
    held_until: float
    profile: Profile

    @property
    def order(self) -> AttemptOrder:
        return self.begin, len(self.stats.job_id), self.stats.job_id, self.stats.attempt or 0

    def overlaps(self, start: float, end: float) -> bool:
        return is_in_range(self.first, self.last, start, end)

    def is_same_as(self, other: "AttemptRow") -> bool:
        """Return whether two rows of one job ID, computed from different records, are of the same attempt."""
        ours, theirs = self.stats, other.stats
        is_same_number = ours.attempt == theirs.attempt or SAMPLES in (ours.source, theirs.source)
        is_same_time = self.begin == other.begin or (self.begin < other.last and other.begin < self.last)
        return ours.cluster == theirs.cluster and is_same_number and is_same_time

    def is_inside(self, start: float, end: float) -> bool:
        """Return whether all of its hours belong to a range of time."""
        return start <= self.held_from and self.held_until <= end

    def within(self, start: float, end: float, read_segment: ReadSegment) -> JobStats:
        """Return the row with only the hours that belong to a range of time."""
        if self.is_inside(start, end):
            return self.stats
        return clipped(self.stats, self.profile, start, end, read_segment)


class RowMaker:
    """`last_times` has the time up to which each cluster has records."""

    def __init__(self, archive: Archive, last_times: Mapping[str, float]) -> None:
        self._archive = archive
        self._last_times = last_times
        self._capacities = Capacities(archive)
        #: The nodes whose capacity the last row needed, but that no record describes.
        self.unknown_nodes: set[str] = set()

    def _capacity_of(self, cluster: str, node: str, time: float) -> Capacity:
        capacity = self._capacities.of(cluster, node, time)
        if capacity is UNKNOWN_CAPACITY:
            self.unknown_nodes.add(node)
        return capacity

    def row_of(self, usage: AttemptUsage) -> AttemptRow:
        self.unknown_nodes = set()
        return row_of(EfficiencyCalculator(usage, self.window_of(usage.run.cluster), self._capacity_of))

    def window_of(self, cluster: str) -> AnalysisWindow:
        return window_of(self._archive, self._last_times.get(cluster, self._archive.now))


def row_of(calculator: EfficiencyCalculator) -> AttemptRow:
    run, stats, span = calculator.run, calculator.stats(), calculator.span
    profile = calculator.profile(stats)
    first, last = time_span(run)
    if run.source == SAMPLES:
        first, last = span.start or first, span.end
    elif span.end_is_missing:
        last = span.end
    held_from = min((held.start for held in profile.cpus), default=NEVER)
    held_until = max((held.end for held in profile.cpus), default=0)
    return AttemptRow(stats, run.begin, first, min(last, NEVER), held_from, held_until, profile)

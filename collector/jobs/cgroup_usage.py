"""One attempt's usage on one node, according to `cgroup` records."""

from msgspec import field

from collector.jobs.hourly import HourlyCounts
from collector.jobs.series_parts import SeriesPart
from collector.jobs.usage import NewBins, NodeUsage
from collector.summaries.cgroups import cpu_counter, highest_memory_kb, was_created_again
from spool.records.cgroup import JobCgroup
from spool.records.usage import CgroupSeries


class CgroupUsage(NodeUsage):
    latest: JobCgroup = field(default_factory=lambda: JobCgroup(0))
    peak_cache_kb: int | None = None
    peak_with_swap_kb: int = 0
    oom_kills: int | None = None
    limit_ooms: int | None = None
    #: The last known CPU time and memory.
    counter: float | None = None
    memory_kb: int | None = None
    #: The number of readings that lack each. The last reading may, because the cgroup was being removed.
    without_cpu: int = 0
    without_memory: int = 0

    @property
    def has_cpu(self) -> bool:
        return self.counter is not None and self.without_cpu <= 1

    @property
    def has_memory(self) -> bool:
        return self.memory_kb is not None and self.without_memory <= 1

    def add(self, part: SeriesPart[CgroupSeries], hours: HourlyCounts) -> None:
        series, readings = part.series, part.of(part.series.readings)
        self.oom_kills = _highest(self.oom_kills, series.last.oom_kills)
        self.limit_ooms = _highest(self.limit_ooms, series.last.limit_ooms)
        if series.memory_kb is None:
            self.without_memory += sum(readings)
        if series.cpu_seconds is None:
            self.without_cpu += sum(readings)
            if self.has_cpu:  # the time since the last reading must not look idle
                return
        cpu_seconds = part.of(series.cpu_seconds) if series.cpu_seconds else [0.0] * len(readings)
        memory_kb = part.of(series.memory_kb) if series.memory_kb else [self.memory_kb or 0] * len(readings)
        lost_counter = False
        if not part.low:  # the summary may not know the attempt's reading before this one
            before, counter = self.latest, self.counter or 0
            if series.cpu_seconds:
                lost_counter = was_created_again(before, series.first) or cpu_counter(series.first) < counter
                if lost_counter:
                    before, counter = JobCgroup(0), 0
                cpu_seconds[0] = cpu_counter(series.first) - counter
            if series.memory_kb:
                memory_kb[0] = highest_memory_kb(before, series.first)
        if not self.readings:
            self.first_cpu_seconds = cpu_seconds[0]
        self.add_bins(NewBins(part.ends, readings, cpu_seconds, memory_kb, lost_counter), hours)
        self.latest = series.last
        self.counter = cpu_counter(series.last) if series.cpu_seconds else self.counter
        self.memory_kb = memory_kb[-1] if series.memory_kb else self.memory_kb
        self.peak_cache_kb = _highest(self.peak_cache_kb, series.peak_cache_kb)
        self.peak_with_swap_kb = max(self.peak_with_swap_kb, series.peak_with_swap_kb or 0)

    def stall_share(self, stall_seconds: float | None) -> float | None:
        """Return one of the last reading's stall times as a share of the run up to that reading."""
        seconds = self.last - (self.run_start or self.first)
        if stall_seconds is None or seconds <= 0 or stall_seconds > 1.1 * seconds + 5:
            return None
        return round(min(stall_seconds / seconds, 1), 4)


def _highest(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return second if first is None else first
    return max(first, second)

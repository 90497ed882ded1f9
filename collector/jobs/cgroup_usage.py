"""One attempt's usage on one node, according to `cgroup` records."""

from collector.jobs.runs import JobAttempt
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import NodeUsage
from spool.records.base import LARGEST_UINT
from spool.records.cgroup import JobCgroup


def _overhead_kb(reading: JobCgroup) -> int | None:
    """Return what counts against the limit but is not the job's memory. It is mostly cached files."""
    if reading.charged_kb is None or reading.memory_kb is None:
        return reading.cache_kb
    return max(reading.charged_kb - reading.memory_kb, reading.cache_kb or 0)


class CgroupUsage(NodeUsage):
    __slots__ = (
        *("_counter", "_memory_kb", "_without_cpu", "_without_memory", "latest", "limit_ooms", "oom_kills"),
        *("peak_cache_kb", "peak_with_swap_kb"),
    )

    def __init__(self, run: JobAttempt, timeline: SampleTimeline, time: float, reading: JobCgroup) -> None:
        super().__init__(run, timeline, time)
        self.first_cpu_seconds = min(reading.cpu_seconds or 0, LARGEST_UINT)
        self.latest = JobCgroup(reading.job_id)
        self.peak_cache_kb: int | None = None
        self.peak_with_swap_kb = 0
        self.oom_kills: int | None = None
        self.limit_ooms: int | None = None
        #: The last known CPU time and memory.
        self._counter: float | None = None
        self._memory_kb: int | None = None
        #: The number of readings that lack each. The last reading may, because the cgroup was being removed.
        self._without_cpu = self._without_memory = 0

    @property
    def has_cpu(self) -> bool:
        return self._counter is not None and self._without_cpu <= 1

    @property
    def has_memory(self) -> bool:
        return self._memory_kb is not None and self._without_memory <= 1

    def add(self, time: float, reading: JobCgroup) -> None:
        self.oom_kills = _highest(self.oom_kills, reading.oom_kills)
        self.limit_ooms = _highest(self.limit_ooms, reading.limit_ooms)
        if reading.cpu_seconds is None:
            self._without_cpu += 1
        if reading.memory_kb is None:
            self._without_memory += 1
        if reading.cpu_seconds is not None:
            self._add_cpu(time, min(reading.cpu_seconds, LARGEST_UINT), reading.cgroup_id)
        elif self.has_cpu:  # the time since the last reading must not look idle
            return
        if reading.memory_kb is not None:
            self._memory_kb = self._highest_memory_kb(reading)
            self.peak_with_swap_kb = max(self.peak_with_swap_kb, reading.memory_kb + (reading.swap_kb or 0))
        self.peak_cache_kb = _highest(self.peak_cache_kb, reading.cache_kb)
        self.hour_readings.append((time, self.cpu_seconds, self._memory_kb or 0))
        self.latest, self.last = reading, time

    def _add_cpu(self, time: float, counter: float, cgroup_id: int | None) -> None:
        before = self._counter or 0
        has_new_id = None not in (cgroup_id, self.latest.cgroup_id) and cgroup_id != self.latest.cgroup_id
        if has_new_id or counter < before:  # Slurm has removed the cgroup between two steps, and created it again
            self.note_lost_counter(time - self.last, counter)
            self.latest, before = JobCgroup(self.latest.job_id), 0
        self.cpu_seconds += counter - before
        self._counter = counter

    def _highest_memory_kb(self, reading: JobCgroup) -> int:
        """Return the highest memory since the last reading.

        The kernel's peak includes cached files. If it has risen, the larger of the two readings' caches is subtracted.
        A cgroup that ran out of memory at its limit had no cache left.
        """
        memory_kb, peak_kb, overhead_kb = reading.memory_kb or 0, reading.peak_charged_kb or 0, _overhead_kb(reading)
        if (reading.limit_ooms or 0) > (self.latest.limit_ooms or 0):
            return max(memory_kb, peak_kb)
        if overhead_kb is None or peak_kb <= (self.latest.peak_charged_kb or 0):
            return memory_kb
        return max(memory_kb, peak_kb - max(overhead_kb, _overhead_kb(self.latest) or 0))

    def stall_share(self, stall_seconds: float | None) -> float | None:
        """Return one of the last reading's stall times as a share of the run up to that reading."""
        seconds = self.last - (self.run.start or self.first)
        if stall_seconds is None or seconds <= 0 or stall_seconds > 1.1 * seconds + 5:
            return None
        return round(min(stall_seconds / seconds, 1), 4)


def _highest(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return second if first is None else first
    return max(first, second)

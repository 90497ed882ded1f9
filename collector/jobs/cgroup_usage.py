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
    __slots__ = ("has_memory", "latest", "limit_ooms", "oom_kills", "peak_cache_kb")

    def __init__(self, run: JobAttempt, timeline: SampleTimeline, time: float, reading: JobCgroup) -> None:
        super().__init__(run, timeline, time)
        self.first_cpu_seconds = min(reading.cpu_seconds or 0, LARGEST_UINT)
        self.latest = JobCgroup(reading.job_id)
        self.has_memory = False
        self.peak_cache_kb: int | None = None
        self.oom_kills: int | None = None
        self.limit_ooms: int | None = None

    @property
    def has_cpu(self) -> bool:
        return self.latest.cpu_seconds is not None

    def add(self, time: float, reading: JobCgroup) -> None:
        self.oom_kills = _highest(self.oom_kills, reading.oom_kills)
        self.limit_ooms = _highest(self.limit_ooms, reading.limit_ooms)
        if (self.has_cpu and reading.cpu_seconds is None) or (self.has_memory and reading.memory_kb is None):
            return  # the cgroup was being removed
        now, before = min(reading.cpu_seconds or 0, LARGEST_UINT), min(self.latest.cpu_seconds or 0, LARGEST_UINT)
        if now < before:  # Slurm has removed the cgroup between two steps, and created it again
            self.note_lost_counter(time - self.last, now)
            self.latest, before = JobCgroup(reading.job_id), 0
        self.cpu_seconds += now - before
        self.has_memory = reading.memory_kb is not None
        self.peak_cache_kb = _highest(self.peak_cache_kb, reading.cache_kb)
        self.hour_readings.append((time, self.cpu_seconds, self._highest_memory_kb(reading)))
        self.latest, self.last = reading, time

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

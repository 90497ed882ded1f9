"""Reading what attempts used in a part of an hour, for a range of time that starts or ends in the middle of one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from collector.jobs.hourly import Counted
from collector.jobs.profile import Segment
from collector.jobs.stats import JobStats
from collector.summaries.cgroups import cpu_counter
from collector.summaries.processes import LONGEST_INTERVAL
from spool.records.times import HOUR, hour_of
from spool.records.usage import CgroupSeries, JobUsage, ProcessSeries, Usage


class EdgeHours:
    """Reads an hour's summaries when the first attempt needs them. `summaries_of` takes a cluster and an hour."""

    def __init__(self, summaries_of: Callable[[str, int], Iterable[Usage]]) -> None:
        self._summaries_of = summaries_of
        #: For a cluster and an hour, each job's usage on each of its nodes.
        self._hours: dict[tuple[str, int], dict[str, list[JobUsage]]] = {}

    def read_segment(self, row: JobStats, start: float, end: float) -> Segment:
        hour = hour_of(start)
        hour_start = hour * HOUR
        run_start = row.start_time.timestamp() - hour_start if row.start_time else 0
        processes, cgroups = Counted(), Counted()
        for job in self._jobs_of(row.cluster, hour).get(row.job_id, ()):
            _count(processes, job.processes, start - hour_start, end - hour_start, run_start)
            _count(cgroups, job.cgroups, start - hour_start, end - hour_start, run_start)
        return Segment(start, end, processes, cgroups)

    def _jobs_of(self, cluster: str, hour: int) -> dict[str, list[JobUsage]]:
        if (cluster, hour) not in self._hours:
            jobs = self._hours[cluster, hour] = defaultdict(list)
            for summary in self._summaries_of(cluster, hour):
                for job in summary.jobs:
                    jobs[str(job.job_id)].append(job)
        return self._hours[cluster, hour]


def _count(
    counted: Counted, on_node: Iterable[ProcessSeries | CgroupSeries], start: float, end: float, run_start: float
) -> None:
    """Add one node's bins, each with its share that is between `start` and `end`.

    All that an attempt's first reading shows was used since `run_start`.
    """
    peak_kb = 0
    has_begun = False
    for series in on_node:
        if series.ends[-1] < run_start:  # it belongs to an earlier attempt
            continue
        starts, cpu_seconds = [series.start, *series.ends[:-1]], series.cpu_seconds
        has_no_baseline = series.start <= run_start or series.start == series.ends[0]
        if cpu_seconds and has_no_baseline and not has_begun and 0 <= series.ends[0] - run_start <= LONGEST_INTERVAL:
            first = series.first.cpu_seconds if isinstance(series, ProcessSeries) else cpu_counter(series.first)
            starts[0], cpu_seconds = run_start, [first, *cpu_seconds[1:]]
        has_begun, gpu_loads = True, _gpu_loads(series)
        for index, share in _shares(starts, series.ends, start, end):
            seconds = share * (series.ends[index] - starts[index])
            counted.readings += share * series.readings[index]
            peak_kb = max(peak_kb, series.memory_kb[index] if series.memory_kb else 0)
            if cpu_seconds:
                counted.cpu_seconds += share * cpu_seconds[index]
                counted.cpu_read_seconds += seconds
            if gpu_loads:
                counted.gpu_seconds += seconds * gpu_loads[index]
                counted.gpu_read_seconds += seconds
    counted.peak_memory_kb += peak_kb


def _shares(starts: list[float], ends: list[float], start: float, end: float) -> Iterator[tuple[int, float]]:
    """Yield the index of each bin that is in a range of time, with its share that is."""
    for index, (bin_start, bin_end) in enumerate(zip(starts, ends, strict=True)):
        if bin_start == bin_end and start <= bin_end < end:
            yield index, 1
        elif (seconds := min(bin_end, end) - max(bin_start, start)) > 0:
            yield index, seconds / (bin_end - bin_start)


def _gpu_loads(series: ProcessSeries | CgroupSeries) -> list[float] | None:
    """Return the busy GPUs in each bin. Devices that list no job count only if none lists this one."""
    if not isinstance(series, ProcessSeries) or series.gpu_source is None:
        return None
    loads = [0.0] * len(series.ends)
    for gpu in [gpu for gpu in series.gpus if not gpu.unattributed] or series.gpus:
        if gpu.util_percent is None:
            return None
        loads = [load + gpu.share * percent / 100 for load, percent in zip(loads, gpu.util_percent, strict=True)]
    return loads

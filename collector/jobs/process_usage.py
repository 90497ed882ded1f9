"""One attempt's usage on one node, according to the processes in its samples."""

import bisect

from collector.jobs.gpu_usage import GpuUsage
from collector.jobs.hourly import HourlyCounts
from collector.jobs.series_parts import TIME_TOLERANCE, SeriesPart
from collector.jobs.usage import NewBins, NodeUsage
from spool.records.usage import ProcessSeries, ProcessTotals, Usage


class ProcessUsage(NodeUsage):
    gpus: GpuUsage | None = None
    #: The processes in the last sample, if that was the last of its series.
    totals: ProcessTotals | None = None
    #: The time for which the node's CPU counters are known while the attempt ran, and the idle CPU seconds in it.
    node_read_seconds: float = 0
    node_idle_seconds: float = 0

    def add(self, part: SeriesPart[ProcessSeries], summary: Usage, hours: HourlyCounts) -> None:
        series, ends = part.series, part.ends
        cpu_seconds, lost_counter = part.of(series.cpu_seconds), series.lost_process and not part.low
        if not self.readings:
            self.first_cores = series.first.busy_cores
            if part.low:  # the attempt before had the same processes, so only what they use from now on counts
                self.first_cores = cpu_seconds[0] / max(ends[0] - part.start, 1)
            else:
                cpu_seconds[0] = series.first.cpu_seconds
            self.first_cpu_seconds = cpu_seconds[0]
        elif not part.low and part.start > self.last + TIME_TOLERANCE:
            cpu_seconds[0], lost_counter = self._used_in_long_gap(part, summary)
        if self.points is not None:  # only a job's advice needs this
            self._add_idle_time(summary, self.last - part.hour_start, ends[-1] - part.hour_start)
        self.add_bins(
            NewBins(ends, part.of(series.readings), cpu_seconds, part.of(series.memory_kb), lost_counter), hours
        )
        self.totals = series.last if part.is_at_end else None
        if self.gpus:
            self.gpus.add(part, self.timeline.interval, hours)

    def _used_in_long_gap(self, part: SeriesPart[ProcessSeries], summary: Usage) -> tuple[float, bool]:
        """Return the CPU seconds since a sample that the summary did not look back to, and whether some may be lost."""
        now, before = part.series.first, self.totals
        if any(self.last < boot <= part.first_time for boot in summary.boots):
            return now.cpu_seconds, True
        if before and before.pid_checksum == now.pid_checksum and before.cpu_seconds <= now.cpu_seconds:
            return now.cpu_seconds - before.cpu_seconds, False
        times = summary.sample_times.times if summary.sample_times else []
        index = bisect.bisect_left(times, part.series.ends[0])
        previous_sample = part.hour_start + times[index - 1] if index else self.timeline.last_before_summary
        if previous_sample > self.last + TIME_TOLERANCE:  # the job had no process then, so all are new
            return now.cpu_seconds, True
        return max(now.cpu_seconds - before.cpu_seconds, 0) if before else 0, True

    def _add_idle_time(self, summary: Usage, start: float, end: float) -> None:
        for series in summary.load:
            bins = zip([series.start, *series.ends], series.ends, series.cpu_seconds, strict=False)
            for bin_start, bin_end, cpu_seconds in bins:
                if series.cpus and (seconds := min(bin_end, end) - max(bin_start, start)) > 0:
                    self.node_read_seconds += seconds
                    self.node_idle_seconds += seconds * (series.cpus - cpu_seconds / (bin_end - bin_start))

    @property
    def idle_node_cpus(self) -> float | None:
        """The mean number of the node's CPUs that nothing used while the attempt ran."""
        return self.node_idle_seconds / self.node_read_seconds if self.node_read_seconds else None

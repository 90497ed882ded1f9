"""What a node and each of its jobs used in each slice of an hour."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from collector.jobs.energy.slices import SHORTEST_SECONDS, Slices, T, continues_in_next_hour, rates, sums
from collector.summaries.cgroups import cpu_counter
from spool.records.usage import CgroupSeries, JobUsage, NodeSeries, ProcessSeries, Series, Usage


class Load(NamedTuple):
    is_read: list[bool]
    busy_cpus: list[float]
    memory_kb: list[float]


class Margin(NamedTuple):
    """The time between a job's first or last reading and the node's sample beyond it. The job ran for a part of it."""

    job_id: str
    start: float
    end: float
    #: The most that the job is likely to have used, as a mean over all of that time.
    busy_cpus: float
    memory_kb: float


class Margins(NamedTuple):
    before: list[Margin]
    after: list[Margin]


def margins_of(summary: Usage) -> Margins:
    """Return the margins of the jobs that began or ended in a summary."""
    margins = Margins([], [])
    times = sorted(
        {*(series.start for series in summary.load), *(summary.sample_times.times if summary.sample_times else ())}
    )
    for job in summary.jobs:
        if not (all_series := _series_of(job)):
            continue
        first = min(reversed(all_series), key=lambda series: series.start)
        last = max(reversed(all_series), key=lambda series: series.ends[-1])
        first_cpus = 0.0
        if first.start == first.ends[0] and (index := bisect_left(times, first.start)):
            cpu_seconds = first.first.cpu_seconds if isinstance(first, ProcessSeries) else cpu_counter(first.first)
            first_cpus = cpu_seconds / max(first.start - times[index - 1], SHORTEST_SECONDS)
            memory_kb = first.memory_kb[0] if first.memory_kb else 0
            margins.before.append(Margin(str(job.job_id), times[index - 1], first.start, first_cpus, memory_kb))
        if (index := bisect_right(times, last.ends[-1])) < len(times):
            last_cpus = rates(last, last.cpu_seconds or ())[-1] if last.start < last.ends[-1] else first_cpus
            memory_kb = last.memory_kb[-1] if last.memory_kb else 0
            margins.after.append(Margin(str(job.job_id), last.ends[-1], times[index], last_cpus, memory_kb))
    return margins


def _series_of(job: JobUsage) -> list[ProcessSeries | CgroupSeries]:
    """Return the series that have CPU time. A cgroup also counts short-lived processes, so it comes last and wins."""
    return [*job.processes, *(series for series in job.cgroups if series.cpu_seconds)]


class Loads:
    """`slices` must have edges at the ends of the margins."""

    def __init__(self, summary: Usage, slices: Slices, margins: Margins) -> None:
        self._slices = slices
        #: A series that ends with one of these readings goes on in the next hour.
        self._last_times = {
            time for times in (summary.sample_times, summary.cgroup_times) if times for time in times.times[-1:]
        }
        self.node = self._load_of(summary.load)
        self.by_job = {str(job.job_id): self._load_of(_series_of(job)) for job in summary.jobs}
        #: The sums over all jobs.
        self.busy_cpus = sums((load.busy_cpus for load in self.by_job.values()), slices.count)
        self._add_margins(margins.before)  # these were counted, so they come first
        self._add_margins(margins.after)
        self.memory_kb = sums((load.memory_kb for load in self.by_job.values()), slices.count)
        #: For each job, how much of each whole GPU its processes were on. A MIG instance counts with its size.
        self.cards_by_job = {str(job.job_id): self._cards_of(job) for job in summary.jobs}

    def of_job(self, job_id: str) -> Load:
        return self.by_job.get(job_id) or self._load_of([])

    def _write(self, column: list[T], series: Series, values: Iterable[T]) -> None:
        """Write a series of samples. Meters are read at other times, so it is extended at both ends of the hour."""
        forwards = series.ends[-1] in self._last_times and continues_in_next_hour(series)
        self._slices.write(column, series, values, series.start < 0, forwards)

    def _load_of(self, all_series: Iterable[NodeSeries | ProcessSeries | CgroupSeries]) -> Load:
        count = self._slices.count
        load = Load([False] * count, [0.0] * count, [0.0] * count)
        for series in all_series:
            self._write(load.is_read, series, [True] * len(series.ends))
            self._write(load.busy_cpus, series, rates(series, series.cpu_seconds or ()))
            if series.memory_kb:
                self._write(load.memory_kb, series, series.memory_kb)
        return load

    def _add_margins(self, margins: list[Margin]) -> None:
        """Give the jobs, in their margins, the CPU time of the node that no reading of a job accounts for."""
        wanted = [0.0] * self._slices.count
        for margin in margins:
            for index in self._slices.between(margin.start, margin.end):
                wanted[index] += margin.busy_cpus
        granted = [
            min(max(of_node - of_jobs, 0) / (cpus or 1), 1)
            for of_node, of_jobs, cpus in zip(self.node.busy_cpus, self.busy_cpus, wanted, strict=True)
        ]
        for margin in margins:
            load = self.by_job[margin.job_id]
            for index in self._slices.between(margin.start, margin.end):
                if self.node.is_read[index] and not load.is_read[index]:
                    load.is_read[index], load.memory_kb[index] = True, margin.memory_kb
                    load.busy_cpus[index] = margin.busy_cpus * granted[index]
                    self.busy_cpus[index] += load.busy_cpus[index]

    def _cards_of(self, job: JobUsage) -> dict[int, list[float]]:
        cards: dict[int, list[float]] = {}
        for series in job.processes:
            devices = [gpu for gpu in series.gpus if not gpu.unattributed]
            for card in {gpu.index for gpu in devices}:
                share = sum(gpu.share for gpu in devices if gpu.index == card)
                self._write(cards.setdefault(card, [0.0] * self._slices.count), series, [share] * len(series.ends))
        return cards

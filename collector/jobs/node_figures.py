"""An attempt's CPU, memory and GPU figures on one of its nodes. This module does no I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from collector.archive.gaps import GAP_INTERVALS
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.figures import CGROUP, NO_DATA, SAMPLES, Figure, Measured, Unknown, first_reason, source_of
from collector.jobs.limits import HardwareLimits
from collector.jobs.span import RunSpan
from collector.jobs.timeline import SampleTimeline
from collector.jobs.usage import NodeUsage

#: A source that found this share of another's CPU time or memory agrees with it.
_AGREEMENT = 0.95
#: The cgroup is preferred unless its readings cover this much less of the run than another source.
_COVERAGE_TOLERANCE = 0.05
#: Readings that cover this share of the run are nearly complete.
_NEARLY_COMPLETE = 0.9
#: The scheduler's times and a sample's counters are whole seconds.
ROUNDING_SECONDS = 2
_MAX_PROBLEM_LENGTH = 300
_MIG_REASON = "The job had a MIG instance, and samples show no load under MIG."


class _CountedCpu(NamedTuple):
    seconds: float
    cpu_seconds: float


def best_cpu_figure(figures: Iterable[Figure]) -> Figure:
    """Choose among figures in their order of preference.

    Every source can miss CPU time, and none invents any. So only those that counted about the most are considered.
    """
    figures = list(figures)
    measured = [figure for figure in figures if isinstance(figure, Measured)]
    if not measured:
        return first_reason(figures)
    most_seconds = max(figure.seconds for figure in measured)
    return _best_covered([f for f in measured if f.seconds >= _AGREEMENT * most_seconds - ROUNDING_SECONDS])


def _best_memory_figure(figures: list[Measured]) -> Measured:
    """Choose among figures in their order of preference.

    Samples miss shared memory. So however much more they cover, they do not replace a cgroup's higher peak.
    """
    return _best_covered([figure for figure in figures if figure.value >= _AGREEMENT * figures[0].value])


def _best_covered(figures: list[Measured]) -> Measured:
    best_coverage = max(figure.coverage for figure in figures)
    return next(figure for figure in figures if figure.coverage >= best_coverage - _COVERAGE_TOLERANCE)


class NodeFigures:
    """`since` and `until` are the times between which the attempt held the node and readings are expected."""

    def __init__(
        self,
        name: str,
        node: SampleTimeline | None,
        usage: AttemptUsage,
        span: RunSpan,
        limits: HardwareLimits,
        held: tuple[float, float] | None = None,
    ) -> None:
        self.name = name
        self.node = node
        self._span = span
        self._limits = limits
        held_from, held_until = held or (span.start or 0, span.end)
        self._held_from = held_from
        self.since = max(span.since, held_from)
        self.until = max(min(span.until, held_until), self.since)
        #: The share of the run in which the attempt held this node.
        self.held_share = (self.until - self.since) / (span.until - span.since) if span.until > span.since else 1.0
        self.processes = usage.processes.by_node.get(node.name) if node else None
        self.cgroup = usage.cgroups.by_node.get(node.name) if node else None
        self.sample_coverage = self._sample_coverage(job_has_samples=bool(usage.processes.by_node))
        self.cgroup_coverage = self._coverage_of(self.cgroup.timeline) if self.cgroup else 0.0
        self.coverage = max(self.sample_coverage, self.cgroup_coverage)
        self.readings = max(on_node.readings if on_node else 0 for on_node in (self.processes, self.cgroup))
        self.cpu = best_cpu_figure([self._cgroup_cpu(), self._sampled_cpu()])
        self.memory = self._memory()
        self.gpu = self._gpu(usage)

    @property
    def cpu_usage(self) -> NodeUsage | None:
        """The readings that the CPU figure comes from."""
        return self.cgroup if source_of(self.cpu) == CGROUP else self.processes

    @property
    def memory_usage(self) -> NodeUsage | None:
        """The readings that the memory figure comes from."""
        return self.cgroup if source_of(self.memory) == CGROUP else self.processes

    @property
    def cgroup_saw_the_peak(self) -> bool:
        """Whether the cgroup's readings are nearly complete, and agree with the memory figure of either source."""
        if not (self.cgroup and self.cgroup_coverage >= _NEARLY_COMPLETE and isinstance(self.memory, Measured)):
            return False
        peak_kb = self.cgroup.peak_memory_kb
        return self._limits.node_can_hold(self.name, peak_kb) and peak_kb >= _AGREEMENT * self.memory.value

    def _coverage_of(self, timeline: SampleTimeline) -> float:
        is_between_two_readings = not timeline.within(self.since, self.until)
        return 1.0 if is_between_two_readings else round(timeline.coverage(self.since, self.until), 4)

    def _sample_coverage(self, job_has_samples: bool) -> float:
        """A node that was sampled and had no process of the job was idle, unless the job fell between two samples."""
        if self.node is None:
            return 0.0
        if self.processes:
            return self._coverage_of(self.node)
        is_long_enough = self.until - self.since > 2 * self.node.interval
        if job_has_samples and is_long_enough and self.node.within(self.since, self.until):
            return self._coverage_of(self.node)
        return 0.0

    def _cgroup_cpu(self) -> Figure:
        return self._mean_cpu(self.cgroup, CGROUP) if self.cgroup and self.cgroup.has_cpu else NO_DATA

    def _sampled_cpu(self) -> Figure:
        if self.processes:
            return self._mean_cpu(self.processes, SAMPLES)
        return Measured(0, SAMPLES, self.sample_coverage) if self.sample_coverage else NO_DATA

    def _counted_cpu(self, usage: NodeUsage) -> _CountedCpu:
        """Return the time that the counters span, and their gain. They count across gaps, but not past the last one."""
        interval = usage.timeline.interval
        stretches = usage.timeline.within(self.since, self.until)
        node_first = max(stretches[0].first, self.since) if stretches else usage.first
        node_last = min(stretches[-1].last, self.until) if stretches else usage.last
        has_left_early = node_last - usage.last >= GAP_INTERVALS * interval
        end = node_last if has_left_early else usage.last
        start_was_seen = not self._span.times_from_samples and node_first - self._held_from <= GAP_INTERVALS * interval
        start = self._held_from if start_was_seen else node_first
        began_earlier = not start_was_seen and usage.first < node_first + interval
        earlier_cpu_seconds = usage.first_cpu_seconds if began_earlier else 0
        return _CountedCpu(
            seconds=end - start - usage.unreliable_seconds,
            cpu_seconds=usage.cpu_seconds - earlier_cpu_seconds - usage.unreliable_cpu_seconds,
        )

    def _mean_cpu(self, usage: NodeUsage, source: str) -> Figure:
        """Return the mean number of busy CPUs."""
        interval = usage.timeline.interval
        seconds, used = self._counted_cpu(usage)
        if seconds < ROUNDING_SECONDS:
            if self._span.times_from_samples and usage.first_cores is not None:
                return self._if_possible(Measured(usage.first_cores, source, 1.0, usage.cpu_seconds), 0)
            return NO_DATA
        running_seconds = seconds * self._span.running_share
        if not running_seconds:
            return NO_DATA
        unmeasured_seconds = max(self.until - self.since - seconds, 0)
        is_whole_run = unmeasured_seconds < 2.5 * interval and seconds >= interval
        coverage = 1.0 if is_whole_run else seconds / (seconds + unmeasured_seconds)
        return self._if_possible(Measured(max(used, 0) / running_seconds, source, coverage, usage.cpu_seconds), seconds)

    def _if_possible(self, cpu: Measured, seconds: float) -> Figure:
        busy_cpus = cpu.value * seconds / (seconds + ROUNDING_SECONDS) if seconds else cpu.value
        if self._limits.node_can_keep_busy(self.name, busy_cpus, self.node.cpu_count if self.node else 0):
            return cpu
        return Unknown(f"The readings of {self.name} show more CPU time than the node can give, so they are not used.")

    def _memory(self) -> Figure:
        figures = []
        if self.cgroup and self.cgroup.has_memory:
            figures.append(Measured(self.cgroup.peak_memory_kb, CGROUP, self.cgroup_coverage))
        if self.sample_coverage:
            peak_kb = self.processes.peak_memory_kb if self.processes else 0
            figures.append(Measured(peak_kb, SAMPLES, self.sample_coverage))
        if possible := [figure for figure in figures if self._limits.node_can_hold(self.name, figure.value)]:
            return _best_memory_figure(possible)
        if figures:
            return Unknown(f"The readings of {self.name} show more memory than the node has, so they are not used.")
        return NO_DATA

    def _gpu(self, usage: AttemptUsage) -> Figure:
        allocated = usage.run.allocated
        gpus = self.processes.gpus if self.processes else None
        if self.node is None or not self.sample_coverage:
            return NO_DATA
        if gpus is None:
            has_no_process = self.processes is None and self.node.has_gpus and allocated.has_gpus
            return Measured(0, SAMPLES, self.sample_coverage) if has_no_process else NO_DATA
        if not (allocated.has_gpus or gpus.devices):
            return NO_DATA
        unknown_seconds, reason = gpus.unknown_seconds, ""
        if gpus.unconfirmed_seconds and (allocated.has_mig or self._limits.may_have_had_mig(self.name)):
            unknown_seconds += gpus.unconfirmed_seconds
            reason = _MIG_REASON
        read_seconds = gpus.measured_seconds + gpus.unknown_seconds
        # While the node's samples had no process of the job, its GPUs were idle.
        sampled_seconds = self.sample_coverage * (self.until - self.since) - GAP_INTERVALS * self.node.interval
        total_seconds = max(read_seconds, sampled_seconds)
        known_seconds = total_seconds - unknown_seconds
        if read_seconds - unknown_seconds < 1:
            return Unknown(reason or self._why_no_gpu_load(gpus.problem))
        coverage = self.sample_coverage * known_seconds / total_seconds
        running_seconds = max(known_seconds * self._span.running_share, 1)
        return Measured(gpus.gpu_seconds / running_seconds, SAMPLES, coverage, gpus.gpu_seconds)

    def _why_no_gpu_load(self, problem: str | None) -> str:
        if problem:
            return f"The GPU load on {self.name} could not be read: {problem[:_MAX_PROBLEM_LENGTH].rstrip('.')}."
        if self.node and self.node.has_gpus:
            return (
                f"The samples of {self.name} do not show this job's GPU load. MIG or missing permissions can hide it."
            )
        return "The samples have no GPU data. Check that the agent is installed with the nvidia or amd extra."

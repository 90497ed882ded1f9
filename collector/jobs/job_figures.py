"""An attempt's CPU, memory and GPU figures over all of its nodes, each from the best source. It does no I/O."""

from collections.abc import Callable, Sequence

from collector.formatting import counted, duration, size
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.figures import ACCOUNTING, CGROUP, NO_DATA, SAMPLES, Figure, Measured, Unknown, first_reason
from collector.jobs.hosts import host_names
from collector.jobs.limits import HardwareLimits
from collector.jobs.node_figures import ROUNDING_SECONDS, NodeFigures, best_cpu_figure
from collector.jobs.runs import JobAttempt
from collector.jobs.span import RunSpan

#: With fewer readings than this on a node, or less coverage, a job's peak was probably missed.
ENOUGH_READINGS = 3
ENOUGH_COVERAGE = 0.5
#: A peak that is at most this many times another one agrees with it.
_AGREEMENT = 1.05


def _sum_over_nodes(nodes: Sequence[NodeFigures], figure_of: Callable[[NodeFigures], Figure]) -> Figure:
    """Add up the nodes' means. The time that was not measured lowers the coverage, and not the value."""
    measured = [(node, figure) for node in nodes if isinstance(figure := figure_of(node), Measured)]
    covered = sum(node.held_share * figure.coverage for node, figure in measured)
    if not covered:
        return first_reason(map(figure_of, nodes))
    coverage = covered / sum(node.held_share for node in nodes)
    used = sum(node.held_share * figure.coverage * figure.value for node, figure in measured)
    sources = {figure.source for node, figure in measured if node.readings}
    source = CGROUP if sources == {CGROUP} else SAMPLES
    return Measured(used / coverage, source, coverage, sum(figure.seconds for _, figure in measured))


def accounted_cpu(run: JobAttempt, span: RunSpan, limits: HardwareLimits) -> Figure:
    accounting = run.accounting
    if accounting.cpu_seconds is None:
        return Unknown(accounting.cpu_problem)
    coverage = span.share_of_periods(accounting.cpu_run_seconds)
    seconds = coverage * span.run_seconds
    if not limits.job_can_keep_busy(accounting.cpu_seconds / (seconds + ROUNDING_SECONDS)):
        on_cpus = f" on {counted(run.allocated.cpus, 'CPU')}" if run.allocated.cpus else ""
        return Unknown(
            f"The scheduler reports {duration(accounting.cpu_seconds)} of CPU time for {duration(seconds)}{on_cpus}. "
            "That is implausible, so it is not used."
        )
    busy_cpus = accounting.cpu_seconds / max(seconds, 1)
    if _saw_only_first_node(run, busy_cpus):
        node_count = len(host_names(run.hosts))
        return Measured(busy_cpus * node_count, ACCOUNTING, 1 / node_count, accounting.cpu_seconds)
    return Measured(busy_cpus, ACCOUNTING, coverage, accounting.cpu_seconds)


def _saw_only_first_node(run: JobAttempt, busy_cpus: float) -> bool:
    """Return whether accounting shows one busy node of several, as it does for MPI ranks that were started over ssh."""
    node_count = len(host_names(run.hosts))
    if not run.accounting.has_only_batch_step or node_count < 2 or not run.allocated.cpus:
        return False
    return 0.5 <= busy_cpus * node_count / run.allocated.cpus <= 1.05


def cpu_figure(nodes: Sequence[NodeFigures], accounted: Figure) -> Figure:
    """Return the mean number of busy CPUs. The order of preference is cgroups, accounting, and samples."""
    on_nodes = _sum_over_nodes(nodes, lambda node: node.cpu)
    if isinstance(on_nodes, Measured) and on_nodes.source == CGROUP:
        return best_cpu_figure([on_nodes, accounted])
    return best_cpu_figure([accounted, on_nodes])


def accounted_memory(run: JobAttempt, limits: HardwareLimits) -> Figure:
    peak_kb = run.accounting.peak_memory_kb
    if peak_kb is None:
        return NO_DATA
    if not limits.job_can_hold(peak_kb):
        return Unknown(f"The scheduler reports {size(peak_kb)} of memory. That is implausible, so it is not used.")
    return Measured(peak_kb, ACCOUNTING)


def memory_figure(usage: AttemptUsage, nodes: Sequence[NodeFigures], accounted: Figure) -> Figure:
    """Return the highest total of all nodes at one time. Accounting's peak is used if the readings are too few."""
    read = _memory_on_nodes(usage, nodes)
    if isinstance(read, Unknown):
        return accounted if isinstance(accounted, Measured) else first_reason([accounted, read])
    with_readings = [node for node in nodes if node.readings]
    has_enough_readings = sum(node.readings for node in nodes) >= ENOUGH_READINGS * len(with_readings)
    # A job that is killed for memory reaches its peak just before it ends, which is after its last reading.
    may_miss_peak = usage.run.out_of_memory or not has_enough_readings or read.coverage < ENOUGH_COVERAGE
    if may_miss_peak and isinstance(accounted, Measured) and accounted.value > _AGREEMENT * read.value:
        return accounted
    return read


def _memory_on_nodes(usage: AttemptUsage, nodes: Sequence[NodeFigures]) -> Figure:
    if problem := first_reason(node.memory for node in nodes).reason:
        return Unknown(problem)
    with_readings = [node for node in nodes if node.readings]
    peaks = [node.memory for node in with_readings if isinstance(node.memory, Measured)]
    if not peaks:
        return NO_DATA
    coverage = sum(node.memory.coverage for node in nodes if isinstance(node.memory, Measured)) / len(nodes)
    sources = {peak.source for peak in peaks}
    # The total of one time is known only within one source. The sum of the nodes' peaks is an upper limit on it.
    sum_of_peaks = sum(peak.value for peak in peaks)
    totals = [
        Measured(min(readings.peak_memory_kb, sum_of_peaks), source, coverage)
        for source, readings in ((CGROUP, usage.cgroups), (SAMPLES, usage.processes))
        if source in sources
    ]
    if len(sources) == 1 or all(node.cgroup_saw_the_peak for node in with_readings):
        return max(totals, key=lambda total: total.value)
    return Measured(sum_of_peaks, SAMPLES, coverage)


def gpu_figure(run: JobAttempt, nodes: Sequence[NodeFigures], span: RunSpan) -> Figure:
    """Return the mean number of busy GPUs. Accounting's figure stands in for the time that samples do not cover."""
    if not run.allocated.has_gpus:  # then it is not known that the job had a GPU on each node
        nodes = [node for node in nodes if node.gpu is not NO_DATA]
    sampled, accounted = _sum_over_nodes(nodes, lambda node: node.gpu), _accounted_gpu(run, span)
    if isinstance(accounted, Unknown):
        return sampled if isinstance(sampled, Measured) else first_reason([sampled, accounted])
    if isinstance(sampled, Unknown):
        return accounted
    if accounted.coverage < 1 or sampled.coverage >= 1:
        return max(sampled, accounted, key=lambda figure: figure.coverage)
    uncovered = 1 - sampled.coverage
    value = sampled.value * sampled.coverage + accounted.value * uncovered
    source = SAMPLES if sampled.coverage >= ENOUGH_COVERAGE else ACCOUNTING
    return Measured(value, source, 1.0, sampled.seconds + accounted.seconds * uncovered)


def _accounted_gpu(run: JobAttempt, span: RunSpan) -> Figure:
    accounting = run.accounting
    coverage = span.share_of_periods(accounting.gpu_run_seconds)
    seconds = coverage * span.run_seconds
    if accounting.gpu_seconds is None or not seconds or run.allocated.has_mig:
        return NO_DATA
    busy_gpus = accounting.gpu_seconds / seconds
    if busy_gpus > 1.05 * (run.allocated.gpus or 1):
        return Unknown("The scheduler reports more GPU load than the job's GPUs can give, so that is not used.")
    return Measured(busy_gpus, ACCOUNTING, coverage, accounting.gpu_seconds)

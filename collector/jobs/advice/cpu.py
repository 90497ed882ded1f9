"""Advice on a job's CPUs and nodes."""

from collections.abc import Sequence

from collector.formatting import amount, counted, percent
from collector.jobs.advice.memory import highest_peak_of_a_node_kb
from collector.jobs.advice.wording import Advice, request_words
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import ACCOUNTING, Measured
from collector.jobs.job_figures import ENOUGH_COVERAGE
from collector.jobs.node_figures import NodeFigures
from collector.jobs.pressure import CPU, DISK, IDLE, MEMORY, pressures
from collector.jobs.stats import JobStats

_LOW_CPU_EFFICIENCY = 0.5


def is_cpu_well_measured(calculator: EfficiencyCalculator, job: JobStats) -> bool:
    return job.cpu_coverage >= ENOUGH_COVERAGE and (job.cpu_source == ACCOUNTING or calculator.has_enough_readings)


def looks_serial(busy_cpus: float) -> bool:
    return 0.7 <= busy_cpus <= 1.15


def needed_cpus(busy_cpus: float) -> int:
    """Return how many CPUs a steady load needs, with a margin."""
    return 1 if looks_serial(busy_cpus) else int(busy_cpus * 1.2) + 1


def cpu_advice(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> Advice | None:
    busy, cpus = job.busy_cores, job.usable_cores
    if busy is None or not is_cpu_well_measured(calculator, job):
        return None
    use = f"The job used {amount(busy)} of {counted(cpus, 'CPU')}" if cpus else f"The job used {amount(busy)} CPUs"
    is_low = cpus is not None and busy < _LOW_CPU_EFFICIENCY * cpus
    is_serial = cpus is not None and cpus > 1 and looks_serial(busy)
    if not (busy < IDLE or is_low or is_serial):
        return None
    if cause := _contention(calculator):
        return Advice("cpu_contention", f"{use}. {cause} Requesting fewer CPUs would not help.")
    if busy < IDLE:
        may_use_gpus = job.gpus or calculator.run.allocated.has_gpus
        if may_use_gpus and (job.busy_gpus is None or job.busy_gpus >= IDLE * (job.allocated_gpus or 0)):
            return None
        return Advice("idle", f"{use}, so it was idle. {_cause_of_waiting(calculator)}")
    peak_cpus = max(sum(map(peak_cpus_of, calculator.nodes)), calculator.run.accounting.busiest_run_cpus)
    if peak_cpus > 1.5 * max(busy, 1):
        text = f"{use} on average, but {peak_cpus:.0f} at times. For much of its run, it waited or ran serial code."
        return Advice("low_cpu", text)
    fix = _smaller_request(calculator, needed_cpus(busy), is_serial)
    busiest = max(similar, key=lambda row: row.busy_cores or 0, default=None)
    if busiest and needed_cpus(busiest.busy_cores or 0) > needed_cpus(busy):
        fix = f"Job {busiest.full_id} of the same name used {amount(busiest.busy_cores)}."
    if is_serial:
        return Advice("one_core", f"{use}, like a serial program. {fix}")
    return Advice("low_cpu", f"{use} ({percent(job.cpu_efficiency)}). {fix}")


def _smaller_request(calculator: EfficiencyCalculator, needed: int, is_serial: bool) -> str:
    """Return how to get only the needed CPUs."""
    run, usable = calculator.run, calculator.usable_cpus or 0
    words, requested = request_words(run), run.requested.cpus or usable
    if needed >= usable:
        return _cause_of_waiting(calculator)
    if needed >= requested:
        text = f"It requested only {counted(requested, 'CPU')}."
        if run.source != "slurm":
            return f"{text} The slot was larger than that."
        return f"{text} Slurm allocates more for --exclusive, for much memory, or in a partition of whole nodes."
    if is_serial:
        text = f"{words.one_cpu}, or enable the program's threads or MPI."
    else:
        text = f"{words.cpus.format(counted(needed, 'CPU'))}."
    memory_kb = run.allocated.memory_kb
    if run.source == "slurm" and memory_kb:  # it is often given for each CPU
        peak_kb = highest_peak_of_a_node_kb(calculator) * len(calculator.nodes)
        if not peak_kb or peak_kb > 0.8 * memory_kb * needed / usable:
            text += " Request its memory with --mem, so that it does not shrink with the CPUs."
    return text


def peak_cpus_of(node: NodeFigures, ignored_share: float = 0.1) -> float:
    """Return the most busy CPUs outside the busiest share of the run, minus the error of rounding to whole seconds."""
    points = (node.cpu_usage and node.cpu_usage.points) or []
    higher_seconds = ignored_share * sum(point.seconds for point in points)
    for load, seconds in sorted(((p.load - 1 / max(p.seconds, 1), p.seconds) for p in points), reverse=True):
        higher_seconds -= seconds
        if higher_seconds <= 0:
            return load
    return 0


def _contention(calculator: EfficiencyCalculator) -> str | None:
    """Return the evidence that the job could not get the CPUs that it left unused, if there is any."""
    if not (found := pressures(calculator, CPU)):
        return None
    worst = found[0]
    if worst.share is None:
        return worst.sentence
    return f"{worst.sentence} Other processes were using its CPUs, or its threads were bound to too few of them."


def _cause_of_waiting(calculator: EfficiencyCalculator) -> str:
    if found := pressures(calculator, MEMORY, DISK):
        node, resource, share = found[0]
        return f"On {node.name} it waited for {resource} for {percent(share)} of the time."
    return "The records do not show what it was waiting for."


def balance_advice(calculator: EfficiencyCalculator) -> Advice | None:
    loads = sorted(
        (node.cpu.value, node.name)
        for node in calculator.nodes
        if isinstance(node.cpu, Measured) and node.cpu.coverage >= ENOUGH_COVERAGE
    )
    if not loads or not calculator.has_enough_readings:
        return None
    lowest_load, idlest_node = loads[0]
    highest_load, busiest_node = loads[-1]
    underused = sum(load < highest_load / 2 for load, _ in loads)
    if highest_load < 0.5 or not underused or _contention(calculator):
        return None
    fix = "Start the program on all nodes with srun or mpirun" if lowest_load < IDLE else "Balance the work"
    return Advice(
        "unbalanced",
        f"{underused} of {len(loads)} nodes did less than half as much work as the busiest: {busiest_node} used "
        f"{amount(highest_load)} CPUs, and {idlest_node} used {amount(lowest_load)}. {fix}, or request fewer --nodes.",
    )

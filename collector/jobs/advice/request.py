"""What a Slurm job should request next time, as `#SBATCH` lines. This module does no I/O."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from collector.formatting import amount, counted, duration, size
from collector.jobs.advice.advise import MIN_RUN_SECONDS
from collector.jobs.advice.cpu import is_cpu_well_measured, looks_serial, needed_cpus, peak_cpus_of
from collector.jobs.advice.gpu import is_gpu_well_measured
from collector.jobs.advice.memory import (
    MEMORY_MARGIN,
    MIN_REQUEST_KB,
    NEARLY_ALL,
    highest_peak_of_a_node_kb,
    needed_memory_kb,
    request_size,
    requested_memory_of_a_node_kb,
)
from collector.jobs.advice.wording import Advice
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.failed import failed_steps
from collector.jobs.figures import value_of
from collector.jobs.pressure import CPU, IDLE, MEMORY, pressures
from collector.jobs.runs import JobAttempt
from collector.jobs.stats import JobStats
from spool.records.times import HOUR

_TIME_MARGIN = 1.5
_MIN_TIME_SECONDS = 600
#: A job that was stopped at a limit needed more by an unknown amount. It is given this many times as much.
_GROWTH = 2
#: A request is lowered only if the job needs at most this share of it.
_WORTH_LOWERING = 0.7
#: The steps through which mpirun starts its ranks. They have one task on each node, however many ranks there are.
_MPI_LAUNCHERS = frozenset({"hydra_bstrap_proxy", "hydra_pmi_proxy", "pmi_proxy", "orted", "prted"})
_CPUS_PER_TASK = re.compile(r" (?:-c ?|--cpus-per-task[= ])([0-9]+)")
_GPU_TYPE = re.compile(r"gres/gpu:([\w.+-]+)=", re.ASCII)


class Suggestion(Struct):
    #: The options that should change, each as a line of a batch script.
    lines: list[str]
    #: Why, with one sentence for each resource.
    reasons: list[str]
    #: The IDs of the runs that it is based on.
    based_on: list[str]


class _Change(NamedTuple):
    options: list[str]
    reason: str


def suggest_request(
    calculator: EfficiencyCalculator,
    job: JobStats,
    advice: Sequence[Advice],
    similar: Sequence[JobStats],
    node_memory_kb: int | None,
) -> Suggestion | None:
    """Return None if nothing should change, or if the records do not show what would be safe."""
    if job.source != "slurm" or calculator.is_resized or job.end_time is None:
        return None
    kinds = {one.kind for one in advice}
    changes = []
    if "timeout" in kinds:
        changes.append(_more_time(calculator, job, similar))
    if "out_of_memory" in kinds:
        changes.append(_more_memory(calculator, job, similar, node_memory_kb))
    elif (
        job.outcome == "succeeded" and (job.run_seconds or 0) >= MIN_RUN_SECONDS and _had_no_trouble(calculator, kinds)
    ):
        cpus = _fewer_cpus(calculator, job, similar)
        memory = _fitting_memory(calculator, job, similar, node_memory_kb, must_be_stated=cpus is not None)
        changes += [cpus, memory, _fewer_gpus(calculator, job, similar), _fitting_time(calculator, job, similar, cpus)]
    if not (made := list(filter(None, changes))):
        return None
    lines = [f"#SBATCH {option}" for change in made for option in change.options]
    return Suggestion(lines, [change.reason for change in made], [row.full_id for row in (job, *similar)])


def _had_no_trouble(calculator: EfficiencyCalculator, advice_kinds: set[str]) -> bool:
    """Return whether the job did all of its work. A script can succeed although one of its programs failed."""
    return not failed_steps(calculator.run) and advice_kinds.isdisjoint({"hardware_error", "node_out_of_memory"})


def _more_time(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> _Change | None:
    if job.busy_cores is not None and job.busy_cores < IDLE and not calculator.run.allocated.has_gpus:
        return None
    seconds = max(
        [_GROWTH * (job.time_limit_seconds or 0), *(_TIME_MARGIN * (row.run_seconds or 0) for row in similar)]
    )
    basis = (
        "twice the old limit" if seconds == _GROWTH * (job.time_limit_seconds or 0) else "the longest run plus a half"
    )
    reason = f"Time: its need is unknown, so this is {basis}. Check that the partition allows it."
    return _Change([f"--time={_time_option(seconds)}"], reason)


def _more_memory(
    calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats], node_memory_kb: int | None
) -> _Change | None:
    node_count = max(len(job.nodes), 1)
    had_kb = (job.requested_memory_kb or 0) / node_count
    if had_kb and node_count > 1:  # memory that is given for each CPU can differ between nodes
        limits_kb = [node.cgroup.latest.limit_kb or 0 for node in calculator.nodes if node.cgroup]
        had_kb = max(had_kb, highest_peak_of_a_node_kb(calculator), *limits_kb)
    peaks_kb = [MEMORY_MARGIN * (row.peak_memory_kb or 0) / node_count for row in (job, *similar)]
    wanted_kb = max(_GROWTH * had_kb, *peaks_kb)
    if not had_kb or (node_memory_kb and had_kb >= node_memory_kb):
        return None
    is_limited = node_memory_kb and wanted_kb > node_memory_kb
    factor = round(wanted_kb / had_kb, 1)
    times = "twice" if factor == 2 else f"{factor:g} times"
    extent = "all of the node's" if is_limited else f"{times} as much"
    reason = f"Memory: its need is unknown, so this is {extent}."
    return _Change([_memory_option(wanted_kb, node_memory_kb)], reason)


def _task_count(run: JobAttempt, node_count: int, busy_cpus: float) -> int | None:
    """Return how many tasks the job needs, if the records show that."""
    steps = [step for step in (run.lifecycle.steps if run.lifecycle else ()) if step.step not in ("batch", "extern")]
    if not steps:  # on one node, mpirun starts its ranks without a step
        stated = _CPUS_PER_TASK.findall((run.lifecycle.submit_line or "") if run.lifecycle else "")
        has_one_task = stated == [str(run.requested.cpus)] or looks_serial(busy_cpus)
        return 1 if node_count == 1 and has_one_task else None
    if any(step.name in _MPI_LAUNCHERS for step in steps):
        return None
    times = sorted((step.start_time, step.end_time) for step in steps if step.start_time and step.end_time)
    ran_at_once = len(times) < len(steps) or any(later[0] < earlier[1] for earlier, later in itertools.pairwise(times))
    if ran_at_once or not all(step.tasks for step in steps):
        return None
    tasks = max(step.tasks or 0 for step in steps)
    # With several tasks, a step of fewer tasks may need all of the CPUs for itself.
    return tasks if tasks >= node_count and all(step.tasks == tasks for step in steps) else None


def _fewer_cpus(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> _Change | None:
    run, nodes = calculator.run, calculator.nodes
    if not (job.usable_cores and is_cpu_well_measured(calculator, job)) or pressures(calculator, CPU):
        return None
    mean = job.busy_cores or 0
    peak = max([mean, *(len(nodes) * max(peak_cpus_of(node, 0), value_of(node.cpu) or 0) for node in nodes)])
    # The rows of other runs have only means, so their peaks are assumed to be as far above those as this run's.
    busy = max([peak, *((row.busy_cores or 0) * max(peak / max(mean, 1), 1) for row in similar)])
    tasks = _task_count(run, len(nodes), busy)
    if not tasks:
        return None
    cpus_per_task = needed_cpus(busy / tasks)
    if tasks * cpus_per_task > _WORTH_LOWERING * min(job.usable_cores, run.requested.cpus or math.inf):
        return None
    use = "at most" if calculator.has_enough_readings else "a mean of"
    reason = f"CPUs: it kept {use} {amount(busy)} of {job.usable_cores} busy."
    return _Change([f"--ntasks={tasks}", f"--cpus-per-task={cpus_per_task}"], reason)


def _fitting_memory(
    calculator: EfficiencyCalculator,
    job: JobStats,
    similar: Sequence[JobStats],
    node_memory_kb: int | None,
    must_be_stated: bool,
) -> _Change | None:
    """`must_be_stated` is for a job that gets fewer CPUs, because memory is often given for each CPU."""
    requested_kb = requested_memory_of_a_node_kb(calculator, job)
    if not requested_kb:
        return None
    needed_kb = None if pressures(calculator, MEMORY) else needed_memory_kb(calculator, job, similar)
    is_minimum = needed_kb == MIN_REQUEST_KB
    can_be_raised = not is_minimum and requested_kb < (node_memory_kb or math.inf)
    if needed_kb and (
        needed_kb <= _WORTH_LOWERING * requested_kb
        or (can_be_raised and needed_kb / MEMORY_MARGIN >= NEARLY_ALL * requested_kb)
    ):
        at_least = f", and at least {size(MIN_REQUEST_KB)}" if is_minimum else ""
        where = " on each node" if len(job.nodes) > 1 else ""
        reason = f"Memory: the highest peak plus a quarter{at_least}, in place of {size(requested_kb)}{where}."
        return _Change([_memory_option(needed_kb, node_memory_kb)], reason)
    if must_be_stated:
        reason = "Memory: the same as before, so that it does not shrink with the CPUs."
        return _Change([_memory_option(requested_kb, node_memory_kb)], reason)
    return None


def _fewer_gpus(calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats]) -> _Change | None:
    run = calculator.run
    if not (job.unused_gpus and len(job.nodes) == 1 and is_gpu_well_measured(calculator, job)):
        return None
    used = max((row.gpus or 0) - (row.unused_gpus or 0) for row in (job, *similar))
    if not 0 < used < (run.requested.gpus or job.gpus or 0):
        return None
    types = _GPU_TYPE.findall((run.lifecycle.requested_resources or "") if run.lifecycle else "")
    if len(types) > 1:
        return None
    return _Change(
        [f"--gpus={':'.join([*types, str(used)])}"], f"GPUs: it used {used} of {counted(job.gpus or 0, 'GPU')}."
    )


def _fitting_time(
    calculator: EfficiencyCalculator, job: JobStats, similar: Sequence[JobStats], fewer_cpus: _Change | None
) -> _Change | None:
    longest = max(row.run_seconds or 0 for row in (job, *similar))
    reason = f"Time: the longest run of {duration(longest)} plus a half"
    if fewer_cpus and not calculator.has_enough_readings:
        # Parallel phases may have gone unseen. On fewer CPUs they can take about as long again as the whole run.
        longest *= 2
        reason += ", doubled for the fewer CPUs"
    seconds, limit = max(_TIME_MARGIN * longest, _MIN_TIME_SECONDS), job.time_limit_seconds
    is_too_short = limit and longest >= NEARLY_ALL * limit
    if limit and not is_too_short and _rounded_up_seconds(seconds) > _WORTH_LOWERING * limit:
        return None
    reason += f", and at least {duration(_MIN_TIME_SECONDS)}." if seconds == _MIN_TIME_SECONDS else "."
    return _Change([f"--time={_time_option(seconds)}"], reason)


def _memory_option(wanted_kb: float, node_memory_kb: int | None) -> str:
    """Slurm refuses more than a node has, and rounding up to whole GiB can pass that."""
    if node_memory_kb and wanted_kb + (1 << 20) > node_memory_kb:
        return f"--mem={min(math.ceil(wanted_kb / 1024), node_memory_kb // 1024)}M"
    return f"--mem={request_size(wanted_kb)}"


def _rounded_up_seconds(seconds: float) -> int:
    step = 300 if seconds < HOUR else 900 if seconds < 8 * HOUR else HOUR
    return step * math.ceil(seconds / step)


def _time_option(seconds: float) -> str:
    hours, minutes = divmod(_rounded_up_seconds(seconds) // 60, 60)
    days, hours = divmod(hours, 24)
    return f"{days}-{hours:02}:{minutes:02}:00" if days else f"{hours:02}:{minutes:02}:00"

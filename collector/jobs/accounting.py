"""What Slurm's accounting or a Condor log says that an attempt used. This module does no I/O."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from msgspec import Struct

from collector.jobs.hosts import host_names
from slurm import values
from spool.records.lifecycle import Lifecycle, Period, Step

#: A job or step that ran longer and has no usage values at all is unmeasured, not idle.
_UNMEASURED_SECONDS = 60
#: A step whose peak is below this share of the highest one adds nothing that matters, even if both ran at once.
_NEGLIGIBLE_PEAK = 0.05
#: Filling this much memory takes more than a second of CPU time.
_MEMORY_THAT_TAKES_CPU_KB = 4 << 20
_REBUILD = "Run `jobspool lifecycle --rebuild` to read its records again."


class Accounting(Struct, gc=False, array_like=True):
    """None is unknown."""

    cpu_seconds: int | None = None
    #: The run time that `cpu_seconds` belongs to, if some of a Condor job's runs were not measured.
    cpu_run_seconds: float | None = None
    #: The mean load of a Condor job's busiest run.
    busiest_run_cpus: float = 0
    #: Whether only the batch script was accounted. Tasks that it starts on other nodes over ssh are not.
    has_only_batch_step: bool = False
    #: Why the CPU time that the scheduler gives cannot be used.
    cpu_problem: str = ""
    peak_memory_kb: int | None = None
    #: The least that the fullest node must have had.
    fullest_node_kb: int | None = None
    #: Whether the job may have used more than that peak, which is only that of its largest task, step or run.
    peak_is_partial: bool = False
    gpu_seconds: float | None = None
    #: The run time that `gpu_seconds` belongs to.
    gpu_run_seconds: float | None = None


def _cpu_seconds(part: Lifecycle | Step | Period) -> int | None:
    if part.user_cpu_seconds is None:
        return None
    return part.user_cpu_seconds + (part.system_cpu_seconds or 0)


def _elapsed_seconds(part: Step | Period) -> float:
    if part.start_time is None or part.end_time is None:
        return 0
    return max((part.end_time - part.start_time).total_seconds(), 0)


def _tres_usage(step: Step, name: str, parse: Callable[[str], int | None]) -> int:
    """Return one of a step's totals, or zero if it is absent or invalid."""
    if step.tres_usage:
        with suppress(ValueError):
            return parse(values.resource(step.tres_usage, name)) or 0
    return 0


def slurm_accounting(attempt: Lifecycle, cpus: int | None, node_count: int) -> Accounting:
    """Return the usage of an attempt that has ended."""
    steps = attempt.steps
    peaks = [_peak_memory_kb(step) for step in steps]
    on_fullest_node = (_on_fullest_node_kb(step, peak, node_count) for step, peak in zip(steps, peaks, strict=True))
    accounting = Accounting(
        has_only_batch_step=len(steps) == 1 and steps[0].step == "batch",
        peak_memory_kb=max(peaks, default=0) or None,
        fullest_node_kb=max(on_fullest_node, default=0) or None,
        peak_is_partial=_peak_is_partial(steps, peaks, cpus, node_count),
    )
    if "gres/" in (attempt.allocated_resources or ""):
        _add_gpu_seconds(accounting, steps)
    cpu_seconds = max(_cpu_seconds(attempt) or 0, sum(map(_step_cpu_seconds, steps)))
    is_reported = cpu_seconds or any(
        seconds is not None for seconds in (_cpu_seconds(attempt), *map(_cpu_seconds, steps))
    )
    is_all_zero = not cpu_seconds and not any(peaks) and (attempt.run_seconds or 0) > _UNMEASURED_SECONDS
    if is_reported and not is_all_zero:
        accounting.cpu_problem = _cpu_problem(attempt)
        accounting.cpu_seconds = None if accounting.cpu_problem else cpu_seconds
    return accounting


def _step_cpu_seconds(step: Step) -> int:
    """Return the highest of a step's three CPU times. Each can miss time, and some releases leave the first at zero."""
    of_tasks = (step.ave_cpu_seconds or 0) * (step.tasks or 0)
    return max(_cpu_seconds(step) or 0, _tres_usage(step, "cpu", values.seconds), of_tasks)


def _cpu_problem(attempt: Lifecycle) -> str:
    """Return why the CPU time is known to be incomplete, or an empty string."""
    if not attempt.periods and any(event.event == "RESIZING" for event in attempt.events):
        return f"The job was resized, but its record has only its last size. {_REBUILD}"
    for step in attempt.steps:
        if _step_cpu_seconds(step):
            continue
        if step.ave_cpu_seconds or _peak_memory_kb(step) > _MEMORY_THAT_TAKES_CPU_KB:
            if _cpu_seconds(step) is not None or not _cpu_seconds(attempt):
                return f"Slurm accounting has no CPU time for step {step.step}, although its tasks used some."
        elif _has_no_usage(step) and (step.step != "batch" or attempt.state == "NODE_FAIL"):
            return f"Slurm accounting has no usage for step {step.step}, so the job's CPU time is incomplete."
    return ""


def _has_no_usage(step: Step) -> bool:
    """Return whether a step ran for long, but has neither CPU time nor memory. The extern step is often empty."""
    is_empty = not step.max_rss_kb and not _step_cpu_seconds(step)
    return is_empty and step.step != "extern" and _elapsed_seconds(step) > _UNMEASURED_SECONDS


def _on_fullest_node_kb(step: Step, peak_kb: int, job_node_count: int) -> int:
    if job_node_count <= 1 or step.step == "batch":
        return peak_kb
    node_count = len(host_names(",".join(step.hosts))) or job_node_count
    return max(step.max_rss_kb or 0, peak_kb // node_count)


def _peak_memory_kb(step: Step) -> int:
    of_tasks = (step.ave_rss_kb or 0) * (step.tasks or 0)
    return max(step.max_rss_kb or 0, of_tasks, _tres_usage(step, "mem", values.size_kb))


def _peak_is_partial(steps: list[Step], peaks: list[int], cpus: int | None, node_count: int) -> bool:
    launched = [step for step in steps if step.step not in ("batch", "extern")]
    threshold_kb = _NEGLIGIBLE_PEAK * max(peaks, default=0)
    may_have_overlapped = len(launched) > 1 or sum(peak > threshold_kb for peak in peaks) > 1
    has_unknown_tasks = cpus != 1 and any(not step.tasks for step in launched)
    has_unseen_nodes = node_count > 1 and not launched
    return may_have_overlapped or has_unknown_tasks or has_unseen_nodes or any(map(_has_no_usage, launched))


def _add_gpu_seconds(accounting: Accounting, steps: list[Step]) -> None:
    """Set the GPU time from `gres/gpuutil`.

    That is each task's highest load, so the result is an upper limit. Slurm writes zero if it cannot measure the load.
    """
    loads = [(_tres_usage(step, "gres/gpuutil", values.count) / 100, _elapsed_seconds(step)) for step in steps]
    if measured := [(load, seconds) for load, seconds in loads if load]:
        accounting.gpu_seconds = sum(load * seconds for load, seconds in measured)
        accounting.gpu_run_seconds = sum(seconds for _, seconds in measured)


def condor_accounting(attempt: Lifecycle) -> Accounting:
    """Return the usage of an attempt's runs so far."""
    runs = attempt.periods
    if not runs:
        return _condor_accounting_without_runs(attempt)
    peak_memory_kb = max(run.peak_memory_kb or 0 for run in runs) or None
    # A run that has a CPU time but no peak has stayed below an earlier one.
    has_lost_run = any(run.peak_memory_kb is None and run.user_cpu_seconds is None for run in runs)
    has_parallel_runs = any(not run.end_time or run.end_time > later.start_time for run, later in pairwise(runs))
    accounting = Accounting(peak_memory_kb=peak_memory_kb, peak_is_partial=has_lost_run or has_parallel_runs)
    # A site's own policy can stop a job for its memory with a reason that has no figure.
    accounting.peak_is_partial |= any("memory" in (event.detail or "").lower() for event in attempt.events)
    ended = [run for run in runs if run.end_time]
    if with_cpu := [run for run in ended if run.user_cpu_seconds is not None]:
        accounting.cpu_seconds = sum(_cpu_seconds(run) or 0 for run in with_cpu)
        accounting.cpu_run_seconds = sum(map(_run_seconds, with_cpu))
        accounting.busiest_run_cpus = max((_cpu_seconds(run) or 0) / max(_run_seconds(run), 1) for run in with_cpu)
    if with_gpu := [run for run in ended if run.busy_gpus is not None]:
        accounting.gpu_seconds = sum((run.busy_gpus or 0) * _run_seconds(run) for run in with_gpu)
        accounting.gpu_run_seconds = sum(map(_run_seconds, with_gpu))
    return accounting


def _run_seconds(run: Period) -> float:
    return max(_elapsed_seconds(run) - (run.suspended_seconds or 0), 0)


def _condor_accounting_without_runs(attempt: Lifecycle) -> Accounting:
    """Return the usage in a record of release 0.1. Its CPU time may be that of the last run alone."""
    if attempt.end_time is None or attempt.user_cpu_seconds is None:
        return Accounting()
    if sum(event.event == "EXECUTE" for event in attempt.events) > 1:
        return Accounting(cpu_problem=f"The job ran more than once, but its record has one CPU time. {_REBUILD}")
    return Accounting(cpu_seconds=_cpu_seconds(attempt))

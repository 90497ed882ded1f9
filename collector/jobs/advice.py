"""Advice on a job's resource requests, with the numbers that support it. This module does no I/O."""

import math
from collections.abc import Iterator

from msgspec import Struct

from collector.formatting import amount, counted, duration, percent, size
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.runs import JobAttempt
from collector.jobs.stats import ACCOUNTING, ENOUGH_SAMPLES, JobStats, NodeStats
from collector.jobs.usage import NodeUsage
from spool.records.times import HOUR

#: Slurm counts in whole seconds, so the statistics of a shorter job are mostly rounding errors.
_MIN_RUN_SECONDS = 5
_MIN_COVERAGE = 0.5
#: Less use than this, of one CPU or of the GPUs, counts as idle.
_IDLE = 0.05
_LOW_CPU_EFFICIENCY = 0.5
_LOW_GPU_EFFICIENCY = 0.3
#: A memory request is excessive if it is this many times the peak, and also this much more than the peak.
_EXCESS_MEMORY_FACTOR = 3
_EXCESS_MEMORY_KB = 512 << 10


class Advice(Struct):
    kind: str
    text: str


def advise(calculator: EfficiencyCalculator, job: JobStats) -> list[Advice]:
    """Return the advice for one attempt. None is based on a few samples, or on less than half of the job's time."""
    run, nodes = calculator.run, calculator.per_node
    advice = list(_ending_advice(run, job))
    if job.run_seconds is not None and job.run_seconds < _MIN_RUN_SECONDS and run.start is not None:
        if run.end is not None:
            text = f"The job ran for only {duration(job.run_seconds)}, too short to analyse."
            advice.append(Advice("short", f"{text} Combine many such tasks into one job."))
        return advice
    has_samples = max((node.samples for node in nodes), default=0) >= ENOUGH_SAMPLES
    if has_samples and job.coverage >= _MIN_COVERAGE:
        advice += _gpu_advice(job, len(nodes))
    if job.cpu_source == ACCOUNTING or (has_samples and job.cpu_coverage >= _MIN_COVERAGE):
        peak_cores = sum(_peak_cores(track) for track in calculator.usage.tracks.values())
        advice += _cpu_advice(job, peak_cores)
    if has_samples:
        advice += _balance_advice([node for node in nodes if node.cpu_coverage >= _MIN_COVERAGE])
    if job.memory_source == ACCOUNTING:
        peak_is_reliable = not run.peak_is_partial and len(nodes) < 2
    else:
        peak_is_reliable = has_samples and all(node.coverage >= _MIN_COVERAGE for node in nodes)
    if peak_is_reliable:
        advice += _memory_advice(run, job, nodes)
    advice += _time_advice(job)
    return advice


def _peak_cores(track: NodeUsage) -> float:
    """Return the 90th percentile of the busy cores, minus the error that rounding to whole seconds can add."""
    rates = sorted(point.cores - 1 / max(point.seconds, 1) for point in track.points)
    return rates[len(rates) * 9 // 10] if rates else 0


def _ending_advice(run: JobAttempt, job: JobStats) -> Iterator[Advice]:
    if run.out_of_memory:
        victim = "The job" if run.state == "OUT_OF_MEMORY" else "A step or process of the job"
        text = f"{victim} ran out of memory and was killed."
        if job.requested_memory_kb:
            text += f" Allocated: {size(job.requested_memory_kb)}."
            if job.peak_memory_kb:
                text += f" Highest measured use: {size(job.peak_memory_kb)}."
        yield Advice("out_of_memory", f"{text} Request more with --mem or --mem-per-cpu.")
    if run.outcome == "timeout" and job.time_limit_seconds:
        text = f"The job reached its time limit of {duration(job.time_limit_seconds)}."
        yield Advice("timeout", f"{text} Request more with --time, or write checkpoints.")


def _gpu_advice(job: JobStats, node_count: int) -> Iterator[Advice]:
    if job.gpus is None or job.gpu_efficiency is None:
        return
    use = f"GPU utilisation was {percent(job.gpu_efficiency)} on {counted(job.gpus, 'GPU')}."
    if job.unused_gpus and job.unused_gpus < job.gpus:
        used = job.gpus - job.unused_gpus
        # --gpus counts for the whole job, and Slurm needs at least one GPU for each node.
        request = f"Request --gpus={used}" if used >= node_count else f"Request --gpus={used} and fewer --nodes"
        yield Advice("idle_gpu", f"The job used only {used} of {job.gpus} GPUs. {request}.")
    elif job.gpu_efficiency < _IDLE:
        yield Advice("idle_gpu", f"{use} Check that the program finds the GPU, or remove --gpus or --gres.")
    elif job.gpu_efficiency < _LOW_GPU_EFFICIENCY:
        yield Advice("low_gpu", f"{use} The GPU may be waiting for data or for the CPU.")


def _cpu_advice(job: JobStats, peak_cores: float) -> Iterator[Advice]:
    busy, cores = job.busy_cores, job.cores
    if busy is None:
        return
    allocated = f"of {counted(cores, 'CPU')}" if cores else "CPUs"
    use = f"The job used {amount(busy)} {allocated}"
    if busy < _IDLE:
        if (job.gpu_efficiency or 0) < _IDLE:
            yield Advice("idle", f"{use}, so it was idle. It may have been waiting for input, a lock or the network.")
        return
    if not cores:
        return
    is_low = busy < _LOW_CPU_EFFICIENCY * cores
    if is_low and peak_cores > 1.5 * max(busy, 1):
        text = f"{use} on average, but {peak_cores:.0f} at times. For much of its run, it waited or ran serial code."
        yield Advice("low_cpu", text)
    elif cores > 1 and 0.7 <= busy <= 1.15:
        fix = "Request --ntasks=1 --cpus-per-task=1, or enable the program's threads or MPI."
        yield Advice("one_core", f"{use}, like a serial program. {fix}")
    elif is_low:
        # The number of tasks is not known, so the advice cannot give a value for --cpus-per-task.
        needed = int(busy * 1.2) + 1
        if needed < cores:
            fix = f"Request about {counted(needed, 'CPU')} in total, with a lower --cpus-per-task or --ntasks."
        else:
            fix = "It may be waiting for files or the network."
        yield Advice("low_cpu", f"{use} ({percent(job.cpu_efficiency)}). {fix}")


def _balance_advice(nodes: list[NodeStats]) -> Iterator[Advice]:
    loads = sorted((node.busy_cores, node.node) for node in nodes if node.busy_cores is not None)
    if not loads:
        return
    lowest_load, idlest_node = loads[0]
    highest_load, busiest_node = loads[-1]
    underused = sum(load < highest_load / 2 for load, _ in loads)
    if highest_load >= 0.5 and underused:
        fix = "Start the program on all nodes with srun or mpirun" if lowest_load < _IDLE else "Balance the work"
        yield Advice(
            "unbalanced",
            f"{underused} of {len(nodes)} nodes did less than half as much work as the busiest: {busiest_node} used "
            f"{amount(highest_load)} CPUs, and {idlest_node} used {amount(lowest_load)}. "
            f"{fix}, or request fewer --nodes.",
        )


def _memory_advice(run: JobAttempt, job: JobStats, nodes: list[NodeStats]) -> Iterator[Advice]:
    """Compare the request with the highest peak of any node, because Slurm's `--mem` is per node.

    Accounting's peak is included, because it may have occurred between two samples.
    """
    requested_kb = (job.requested_memory_kb or 0) / (len(nodes) or 1)
    peak_kb = max(*(node.peak_memory_kb or 0 for node in nodes), run.largest_task_kb or 0, 0)
    if len(nodes) <= 1:
        peak_kb = max(peak_kb, job.accounted_memory_kb or 0)
    is_excessive = requested_kb >= max(_EXCESS_MEMORY_FACTOR * peak_kb, peak_kb + _EXCESS_MEMORY_KB)
    if peak_kb and is_excessive and not run.out_of_memory:
        per_node = " per node" if len(nodes) > 1 else ""
        factor = f"{requested_kb / peak_kb:.0f}" if requested_kb < 100 * peak_kb else "over 100"
        text = (
            f"The job requested {size(requested_kb)} of memory{per_node}, {factor} times its peak of {size(peak_kb)}."
        )
        if job.end_time:
            text += f" Request --mem={_slurm_size(max(peak_kb * 1.25, 100 << 10))}."
        else:
            text += " It is still running, and may need more later."
        yield Advice("excess_memory", text)


def _slurm_size(kb: float) -> str:
    """Return a size for `--mem`, which takes no fractions. It is rounded up, to whole GiB from 4 GiB on."""
    megabytes = math.ceil(kb / 1024)
    return f"{math.ceil(megabytes / 1024)}G" if megabytes >= 4096 else f"{megabytes}M"


def _time_advice(job: JobStats) -> Iterator[Advice]:
    limit, ran = job.time_limit_seconds, job.run_seconds
    if job.outcome == "succeeded" and limit and ran is not None and limit >= max(4 * ran, ran + HOUR):
        text = f"The job used {duration(ran)} of its time limit of {duration(limit)}."
        yield Advice("excess_time", f"{text} Request a shorter --time, so that it can start sooner.")

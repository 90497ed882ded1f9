"""Plain advice on an attempt, with the numbers behind it. Pure."""

from collections.abc import Iterator

from msgspec import Struct

from collector.formatting import amount, counted, duration, percent, size
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.runs import Run
from collector.jobs.stats import ACCOUNTING, ENOUGH_SAMPLES, JobStats, NodeStats
from collector.jobs.usage import NodeUsage
from spool.records.times import HOUR

#: Slurm counts in whole seconds, so the figures of a shorter job are mostly rounding.
_LEAST_SECONDS = 5
_LEAST_COVERAGE = 0.5
_IDLE, _LOW_CPU, _LOW_GPU = 0.05, 0.5, 0.3
_MEMORY_TIMES, _MEMORY_SPARE_KB = 3, 512 << 10


class Advice(Struct):
    kind: str
    text: str


def advise(appraisal: EfficiencyCalculator, job: JobStats) -> list[Advice]:
    """Nothing is judged on a few samples, or on under half of a job's time."""
    run, nodes = appraisal.run, appraisal.per_node
    found = list(_ending(run, job))
    if job.run_seconds is not None and job.run_seconds < _LEAST_SECONDS and run.start is not None:
        if run.end is not None:
            text = f"It ran for {duration(job.run_seconds)}, too briefly to judge. Put many such tasks in one job."
            found.append(Advice("short", text))
        return found
    sampled = max((node.samples for node in nodes), default=0) >= ENOUGH_SAMPLES
    if sampled and job.coverage >= _LEAST_COVERAGE:
        found += _gpus(job)
    if job.cpu_source == ACCOUNTING or (sampled and job.cpu_coverage >= _LEAST_COVERAGE):
        found += _cores(job, sum(_busiest(track) for track in appraisal.usage.tracks.values()))
    if sampled:
        found += _balance([node for node in nodes if node.cpu_coverage >= _LEAST_COVERAGE])
    if job.memory_source == ACCOUNTING:
        whole = not run.peak_is_partial and len(nodes) < 2
    else:
        whole = sampled and all(node.coverage >= _LEAST_COVERAGE for node in nodes)
    return [*found, *(_memory(run, job, nodes) if whole else ()), *_time(job)]


def _busiest(track: NodeUsage) -> float:
    """The cores of its busiest tenth, less what rounding to whole seconds can add."""
    rates = sorted(point.cores - 1 / max(point.seconds, 1) for point in track.points)
    return rates[len(rates) * 9 // 10] if rates else 0


def _ending(run: Run, job: JobStats) -> Iterator[Advice]:
    if run.out_of_memory:
        asked = f" It had {size(job.requested_memory_kb)}" if job.requested_memory_kb else ""
        seen = f", and was seen to use {size(job.peak_memory_kb)}" if asked and job.peak_memory_kb else ""
        who = "It" if run.state == "OUT_OF_MEMORY" else "A part of it"
        yield Advice("out_of_memory", f"{who} was killed for memory.{asked}{seen}{asked and '.'} Ask for more.")
    if run.outcome == "timeout" and job.time_limit_seconds:
        limit = duration(job.time_limit_seconds)
        yield Advice("timeout", f"It was stopped at its time limit of {limit}. Ask for more, or save checkpoints.")


def _gpus(job: JobStats) -> Iterator[Advice]:
    if job.gpus is None or job.gpu_efficiency is None:
        return
    busy = f"Its {counted(job.gpus, 'GPU')} {'was' if job.gpus == 1 else 'were'} {percent(job.gpu_efficiency)} busy."
    if job.unused_gpus and job.unused_gpus < job.gpus:
        enough = job.gpus - job.unused_gpus
        yield Advice("idle_gpu", f"{job.unused_gpus} of its {job.gpus} GPUs stayed idle. Ask for {enough}.")
    elif job.gpu_efficiency < _IDLE:
        yield Advice("idle_gpu", f"{busy} Check that the program finds the GPU, or ask for none.")
    elif job.gpu_efficiency < _LOW_GPU:
        yield Advice("low_gpu", f"{busy} The GPU may be waiting for data or for the CPU.")


def _cores(job: JobStats, busiest: float) -> Iterator[Advice]:
    busy, cores = job.busy_cores, job.cores
    if busy is None:
        return
    used = f"It kept {amount(busy)} of {counted(cores, 'core')} busy" if cores else f"It kept {amount(busy)} cores busy"
    if busy < _IDLE:
        if (job.gpu_efficiency or 0) < _IDLE:
            yield Advice("idle", f"{used}: it was idle. It may have been waiting for input, a lock or the network.")
    elif cores and busy < _LOW_CPU * cores and busiest > 1.5 * max(busy, 1):
        text = f"{used} on average, but {busiest:.0f} at times. For much of its run it waited, or ran a serial part."
        yield Advice("low_cpu", text)
    elif cores and cores > 1 and 0.7 <= busy <= 1.15:
        yield Advice("one_core", f"{used}, as a serial program does. Ask for 1 core, or turn on its threads or MPI.")
    elif cores and busy < _LOW_CPU * cores:
        enough = int(busy * 1.2) + 1
        cure = f"{counted(enough, 'core')} may do" if enough < cores else "It may be waiting for files or the network"
        yield Advice("low_cpu", f"{used} ({percent(job.cpu_efficiency)}). {cure}.")


def _balance(nodes: list[NodeStats]) -> Iterator[Advice]:
    loads = sorted((node.busy_cores, node.node) for node in nodes if node.busy_cores is not None)
    if loads and loads[-1][0] >= 0.5 and (slack := sum(load < loads[-1][0] / 2 for load, _ in loads)):
        (least, idlest), (most, busiest) = loads[0], loads[-1]
        cure = "Start the program on all of them with srun or mpirun" if least < _IDLE else "Share the work evenly"
        yield Advice(
            "unbalanced",
            f"{slack} of its {len(nodes)} nodes did less than half the work of the busiest: {busiest} kept "
            f"{amount(most)} cores busy, and {idlest} {amount(least)}. {cure}, or ask for fewer nodes.",
        )


def _memory(run: Run, job: JobStats, nodes: list[NodeStats]) -> Iterator[Advice]:
    """By the fullest node, as Slurm's `--mem` is for each. Accounting can have seen a peak between two samples."""
    asked, each = (job.requested_memory_kb or 0) / (len(nodes) or 1), " a node" * (len(nodes) > 1)
    peak = max(*(node.peak_memory_kb or 0 for node in nodes), run.largest_task_kb or 0, 0)
    peak = peak if each else max(peak, job.accounted_memory_kb or 0)
    if peak and not run.out_of_memory and asked >= max(_MEMORY_TIMES * peak, peak + _MEMORY_SPARE_KB):
        times = f"{asked / peak:.0f} times" if asked < 100 * peak else "over 100 times"
        cure = f"About {size(max(peak * 1.25, 100 << 10))}{each} would do" if job.end_time else "It may yet need more"
        yield Advice(
            "excess_memory", f"It asked for {size(asked)} of memory{each}, {times} its peak of {size(peak)}. {cure}."
        )


def _time(job: JobStats) -> Iterator[Advice]:
    limit, ran = job.time_limit_seconds, job.run_seconds
    if job.outcome == "succeeded" and limit and ran is not None and limit >= max(4 * ran, ran + HOUR):
        yield Advice("excess_time", f"It took {duration(ran)} of {duration(limit)}. A shorter limit starts sooner.")

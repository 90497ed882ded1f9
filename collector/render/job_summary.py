"""The facts and efficiencies of one job as text, for the terminal and for its HTML page alike."""

from datetime import tzinfo
from typing import NamedTuple

from collector.formatting import UNKNOWN, amount, clock, counted, duration, percent, size
from collector.jobs.figures import ACCOUNTING, SAMPLES, Figure, Unknown
from collector.jobs.job import Job
from collector.jobs.resources import Resources
from collector.jobs.stats import JobStats
from slurm import hostlist

#: More node names than this are folded into ranges.
_MAX_LISTED_NODES = 4
_MAX_LISTED_SIZES = 5
_MAX_LISTED_ATTEMPTS = 5


class Fact(NamedTuple):
    label: str
    text: str


class Efficiency(NamedTuple):
    resource: str
    share: float | None
    detail: str
    #: Where the figure comes from.
    source: str


def title(stats: JobStats) -> str:
    if stats.full_id == stats.job_id:
        return f"Job {stats.job_id} on {stats.cluster}"
    return f"Job {stats.full_id} (job {stats.job_id}) on {stats.cluster}"


def facts(job: Job, zone: tzinfo | None) -> list[Fact]:
    """Return the facts that are known."""
    stats = job.stats
    from_samples = stats.source == SAMPLES
    texts = {
        "Name": stats.name,
        "User": stats.user,
        "Account": stats.account,
        "Partition": stats.partition,
        "Outcome": outcome_text(stats),
        "Attempt": _attempts(job),
        "Submitted": clock(stats.submit_time, zone),
        "Waited": duration(stats.queue_seconds),
        "First seen" if from_samples else "Started": clock(stats.start_time, zone),
        "Last seen" if from_samples else "Ended": clock(stats.end_time, zone),
        "Elapsed": duration(stats.run_seconds),
        "Nodes": job.calculator.run.hosts or _node_list(stats.nodes),
        "Allocated" if stats.start_time else "Requested": _resources(job.calculator.run.allocated),
        "Threads": _threads(stats),
        "Resized": _sizes(job),
        "Time limit": duration(stats.time_limit_seconds),
        "Directory": job.submission["work_directory"],
        "Output": job.submission["output_path"],
        "Command": job.submission["submit_line"],
    }
    return [Fact(label, text) for label, text in texts.items() if text and text != UNKNOWN]


def outcome_text(stats: JobStats) -> str:
    details = [stats.state] if stats.state else []
    if stats.signal:
        details.append(f"signal {stats.signal}")
    elif stats.exit_code is not None:
        details.append(f"exit code {stats.exit_code}")
    return f"{stats.outcome} ({', '.join(details)})" if details else stats.outcome


def _attempts(job: Job) -> str | None:
    if len(job.attempts) < 2:
        return None
    others = [attempt for attempt in job.attempts if attempt is not job.calculator.run][-_MAX_LISTED_ATTEMPTS:]
    outcomes = "; ".join(f"attempt {attempt.attempt}: {attempt.outcome}" for attempt in others)
    return f"{job.stats.attempt} of {max(attempt.attempt or 1 for attempt in job.attempts)} ({outcomes})"


def _node_list(names: list[str]) -> str:
    return ",".join(hostlist.fold(names) if len(names) > _MAX_LISTED_NODES else names)


def _resources(resources: Resources) -> str:
    parts = []
    if resources.cpus:
        parts.append(counted(resources.cpus, "CPU"))
    if resources.memory_kb:
        parts.append(f"{size(resources.memory_kb)} of memory")
    if resources.gpus:
        parts.append(counted(resources.gpus, "MIG instance" if resources.has_mig else "GPU"))
    elif shares := resources.gpu_shares:
        parts.append(counted(shares.amount, "GPU shard" if shares.gres == "shard" else "MPS share"))
    return ", ".join(parts)


def _threads(stats: JobStats) -> str | None:
    if stats.usable_cores is None or stats.usable_cores == stats.cores:
        return None
    return f"{counted(stats.usable_cores, 'CPU')} requested; the rest count as other threads of the same cores"


def _sizes(job: Job) -> str | None:
    calculator = job.calculator
    if not calculator.is_resized:
        return None
    sizes = []
    for period in calculator.run.periods:
        seconds = max((period.end or calculator.span.end) - period.start, 0)
        sizes.append(f"{counted(period.resources.cpus or 0, 'CPU')} for {duration(seconds)}")
    if len(sizes) > _MAX_LISTED_SIZES:
        sizes[_MAX_LISTED_SIZES - 1 : -1] = ["..."]
    return ", then ".join(sizes)


def efficiencies(job: Job) -> list[Efficiency]:
    """Return the efficiency of each resource. A job that has not started has none."""
    stats, figures = job.stats, job.calculator
    if stats.start_time is None:
        return []
    found = [
        Efficiency("CPU", stats.cpu_efficiency, _cpu_detail(job), _source_text(stats, figures.cpu)),
        Efficiency("Memory", stats.memory_efficiency, _memory_detail(stats), _source_text(stats, figures.memory)),
    ]
    if stats.gpus or figures.run.allocated.has_gpus:
        found.append(Efficiency("GPU", stats.gpu_efficiency, _gpu_detail(stats), _source_text(stats, figures.gpu)))
    if stats.time_limit_seconds:
        detail = f"{duration(stats.run_seconds)} of {duration(stats.time_limit_seconds)}"
        found.append(Efficiency("Time limit", stats.time_efficiency, detail, ACCOUNTING))
    return found


def _source_text(stats: JobStats, figure: Figure) -> str:
    if isinstance(figure, Unknown):
        return "not measured"
    if figure.source != ACCOUNTING:
        return f"{figure.source}, {percent(figure.coverage)} coverage"
    name = ACCOUNTING if stats.source == "slurm" else "job log"
    return name if figure.coverage >= 1 else f"{name}, {percent(figure.coverage)} coverage"


def _gpu_detail(stats: JobStats) -> str:
    if stats.busy_gpus is None:
        return UNKNOWN
    if stats.allocated_gpus is None:
        return f"{amount(stats.busy_gpus)} GPUs busy"
    is_whole = stats.allocated_gpus == stats.gpus
    held = counted(stats.gpus or 0, "GPU") if is_whole else f"{amount(stats.allocated_gpus)} GPUs"
    return f"{amount(stats.busy_gpus)} of {held} busy"


def _cpu_detail(job: Job) -> str:
    stats = job.stats
    if stats.cpu_seconds is None:
        return UNKNOWN
    cpu_time = f"CPU time {duration(stats.cpu_seconds)}"
    if stats.busy_cores is None:
        return cpu_time
    if job.calculator.is_resized and (mean_cpus := job.calculator.span.mean_held(lambda held: held.cpus)):
        return f"{amount(stats.busy_cores)} of a mean of {amount(mean_cpus)} CPUs busy, {cpu_time}"
    if stats.usable_cores:
        return f"{amount(stats.busy_cores)} of {counted(stats.usable_cores, 'CPU')} busy, {cpu_time}"
    return f"{amount(stats.busy_cores)} CPUs busy, {cpu_time}"


def _memory_detail(stats: JobStats) -> str:
    if not stats.memory_source:
        return UNKNOWN
    if stats.requested_memory_kb:
        return f"peak {size(stats.peak_memory_kb)} of {size(stats.requested_memory_kb)}"
    return f"peak {size(stats.peak_memory_kb)}"

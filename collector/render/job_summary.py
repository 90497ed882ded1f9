"""The facts and efficiencies of one job as text, for the terminal and for its HTML page alike."""

from datetime import tzinfo
from typing import NamedTuple

from collector.formatting import UNKNOWN, amount, clock, counted, duration, percent, size
from collector.jobs.one_job import Job
from collector.jobs.runs import SAMPLES
from collector.jobs.stats import JobStats
from slurm import hostlist

#: More node names than this are folded into ranges.
_MAX_LISTED_NODES = 4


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
        "Outcome": _outcome(stats),
        "Attempt": _attempts(job),
        "Submitted": clock(stats.submit_time, zone),
        "Waited": duration(stats.queue_seconds),
        "First seen" if from_samples else "Started": clock(stats.start_time, zone),
        "Last seen" if from_samples else "Ended": clock(stats.end_time, zone),
        "Elapsed": duration(stats.run_seconds),
        "Nodes": job.calculator.run.hosts or _node_list(stats.nodes),
        "Allocated" if stats.start_time else "Requested": _resources(job),
        "Time limit": duration(stats.time_limit_seconds),
    }
    return [Fact(label, text) for label, text in texts.items() if text and text != UNKNOWN]


def _outcome(stats: JobStats) -> str:
    details = [stats.state] if stats.state else []
    if stats.signal:
        details.append(f"signal {stats.signal}")
    elif stats.exit_code is not None:
        details.append(f"exit code {stats.exit_code}")
    return f"{stats.outcome} ({', '.join(details)})" if details else stats.outcome


def _attempts(job: Job) -> str | None:
    if len(job.attempts) < 2:
        return None
    outcomes = ", ".join(f"#{attempt.attempt} {attempt.outcome}" for attempt in job.attempts)
    return f"{job.stats.attempt} of {len(job.attempts)} ({outcomes})"


def _node_list(names: list[str]) -> str:
    return ",".join(hostlist.fold(names) if len(names) > _MAX_LISTED_NODES else names)


def _resources(job: Job) -> str:
    stats = job.stats
    parts = []
    if stats.cores:
        parts.append(counted(stats.cores, "CPU"))
    if stats.requested_memory_kb:
        parts.append(f"{size(stats.requested_memory_kb)} of memory")
    if job.calculator.run.gpus:
        parts.append(counted(job.calculator.run.gpus, "GPU"))
    return ", ".join(parts)


def efficiencies(stats: JobStats) -> list[Efficiency]:
    """Return the efficiency of each resource. A job that has not started has none."""
    if stats.start_time is None:
        return []
    found = [
        Efficiency("CPU", stats.cpu_efficiency, _cpu_detail(stats), _source_text(stats, stats.cpu_source)),
        Efficiency("Memory", stats.memory_efficiency, _memory_detail(stats), _source_text(stats, stats.memory_source)),
    ]
    if stats.gpus and stats.busy_gpus is None:
        found.append(Efficiency("GPU", None, UNKNOWN, _source_text(stats, None)))
    elif stats.gpus:
        detail = f"{amount(stats.busy_gpus)} of {counted(stats.gpus, 'GPU')} busy"
        found.append(Efficiency("GPU", stats.gpu_efficiency, detail, _source_text(stats, SAMPLES)))
    if stats.time_limit_seconds:
        detail = f"{duration(stats.run_seconds)} of {duration(stats.time_limit_seconds)}"
        found.append(Efficiency("Time limit", stats.time_efficiency, detail, "accounting"))
    return found


def _source_text(stats: JobStats, source: str | None) -> str:
    if source == SAMPLES:
        return f"samples, {percent(stats.coverage)} coverage"
    return source or "no data"


def _cpu_detail(stats: JobStats) -> str:
    if stats.cpu_seconds is None:
        return UNKNOWN
    cpu_time = f"CPU time {duration(stats.cpu_seconds)}"
    if stats.busy_cores is None:
        return cpu_time
    if stats.cores:
        return f"{amount(stats.busy_cores)} of {counted(stats.cores, 'CPU')} busy, {cpu_time}"
    return f"{amount(stats.busy_cores)} CPUs busy, {cpu_time}"


def _memory_detail(stats: JobStats) -> str:
    if not stats.memory_source:
        return UNKNOWN
    if stats.requested_memory_kb:
        return f"peak {size(stats.peak_memory_kb)} of {size(stats.requested_memory_kb)}"
    return f"peak {size(stats.peak_memory_kb)}"

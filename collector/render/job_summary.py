"""An attempt in words, for the terminal and for its page alike."""

import textwrap
from typing import NamedTuple

from collector.cluster.faults import Component
from collector.formatting import UNKNOWN, amount, clock, counted, duration, percent, size
from collector.jobs.many_jobs import Total
from collector.jobs.one_job import Job
from collector.jobs.runs import SAMPLES
from collector.jobs.stats import JobStats, NodeStats
from slurm.hostlist import fold

NODE_HEADS = ("Node", "Busy cores", "CPU", "Peak memory", "Memory", "GPU", "Coverage")


class Efficiency(NamedTuple):
    what: str
    share: float | None
    detail: str
    source: str


def title(row: JobStats) -> str:
    number = f" (job {row.job_id})" if row.full_id != row.job_id else ""
    return f"Job {row.full_id}{number} on {row.cluster}"


def facts(job: Job) -> list[tuple[str, str]]:
    row = job.figures
    status = f"signal {row.signal}" if row.signal else None if row.exit_code is None else f"exit code {row.exit_code}"
    said = ", ".join(filter(None, (row.state, status)))
    attempts = ", ".join(f"{run.attempt} {run.outcome}" for run in job.attempts)
    ended = f" to {clock(row.end_time)}" if row.end_time else ""
    ran = row.start_time and f"{clock(row.start_time)}{ended} UTC, {duration(row.run_seconds)}"
    waited = "" if row.queue_seconds is None else f", waited {duration(row.queue_seconds)}"
    sizes = (
        row.cores and counted(row.cores, "core"),
        row.requested_memory_kb and size(row.requested_memory_kb),
        job.appraisal.run.gpus and counted(row.gpus or 0, "GPU"),
        row.time_limit_seconds and f"for {duration(row.time_limit_seconds)}",
    )
    found = {
        "Name": row.name,
        "User": row.user,
        "Account": row.account,
        "Partition": row.partition,
        "Outcome": row.outcome + (f" ({said})" if said else ""),
        "Attempt": f"{row.attempt}, of these: {attempts}" if len(job.attempts) > 1 else None,
        "Submitted": row.submit_time and f"{clock(row.submit_time)} UTC{waited}",
        "Seen" if row.source == SAMPLES else "Ran": ran,
        "Nodes": job.appraisal.run.hosts or _ranges(row.nodes),
        "Had" if row.start_time else "Asks for": ", ".join(text for text in sizes if text),
    }
    return [(name, value) for name, value in found.items() if value]


def _ranges(names: list[str]) -> str:
    return ",".join(fold(names) if len(names) > 4 else names)


def efficiencies(row: JobStats) -> list[Efficiency]:
    def origin(source: str | None) -> str:
        return f"samples, {percent(row.coverage)} coverage" if source == SAMPLES else source or "no data"

    def of(whole: object) -> str:
        return f" of {whole}" if whole else ""

    if row.start_time is None:
        return []
    cpu = f"{amount(row.busy_cores)}{of(row.cores)} cores busy, " * (row.busy_cores is not None)
    cpu = UNKNOWN if row.cpu_seconds is None else f"{cpu}{duration(row.cpu_seconds)} of CPU time"
    memory = f"{size(row.peak_memory_kb)}{of(row.requested_memory_kb and size(row.requested_memory_kb))} at its peak"
    found = [
        Efficiency("CPU", row.cpu_efficiency, cpu, origin(row.cpu_source)),
        Efficiency(
            "Memory", row.memory_efficiency, memory if row.memory_source else UNKNOWN, origin(row.memory_source)
        ),
    ]
    if row.gpus:
        known = row.busy_gpus is not None
        gpu = f"{amount(row.busy_gpus)} of {counted(row.gpus, 'GPU')} busy" if known else UNKNOWN
        found.append(Efficiency("GPU", row.gpu_efficiency, gpu, origin(SAMPLES if known else None)))
    if row.time_limit_seconds:
        limit = f"{duration(row.run_seconds)} of {duration(row.time_limit_seconds)}"
        found.append(Efficiency("Time limit", row.time_efficiency, limit, "accounting"))
    return found


def node_cells(node: NodeStats) -> list[str]:
    cpu = [amount(node.busy_cores), percent(node.cpu_efficiency)]
    memory = [size(node.peak_memory_kb), percent(node.memory_efficiency)]
    return [node.node, *cpu, *memory, percent(node.gpu_efficiency), percent(node.coverage)]


JOB_HEADS = ("Job", "User", "Name", "Outcome", "Start", "Ran", "Cores", "CPU", "Memory", "GPU", "Coverage")


def job_cells(row: JobStats) -> list[str]:
    again = f" #{row.attempt}" if (row.attempt or 1) > 1 else ""
    name = row.name if row.name is None or len(row.name) <= 24 else f"{row.name[:23]}…"
    texts = (row.full_id + again, row.user, name, row.outcome, clock(row.start_time)[:16], duration(row.run_seconds))
    shares = (row.cpu_efficiency, row.memory_efficiency, row.gpu_efficiency, row.coverage if row.start_time else None)
    return [*(text or UNKNOWN for text in texts), str(row.cores or UNKNOWN), *map(percent, shares)]


TOTAL_HEADS = ("Jobs", "Core-h", "Used", "Wasted", "Unmeasured", "CPU", "GPU-h", "Used", "Wasted", "Unmeasured", "GPU")


def total_cells(total: Total) -> list[str]:
    cores = (total.core_hours, total.used_core_hours, total.wasted_core_hours, total.unmeasured_core_hours)
    gpus = (total.gpu_hours, total.used_gpu_hours, total.wasted_gpu_hours, total.unmeasured_gpu_hours)
    cells = [*map(amount, cores), percent(total.cpu_efficiency), *map(amount, gpus), percent(total.gpu_efficiency)]
    return [total.group or UNKNOWN, f"{total.jobs:,}", *cells]


FAULT_HEADS = ("Last seen", "Node", "Component", "Kind", "Severity", "Message", "Errors")
#: Only this much of a message is looked at, because `textwrap` is slow on a very long word.
_LONGEST_MESSAGE = 1000


def fault_cells(part: Component) -> list[str]:
    message = textwrap.shorten((part.message or "")[:_LONGEST_MESSAGE], 70, placeholder="…")
    texts = (clock(part.last), part.node, part.component, part.kind, part.severity, message)
    return [*(text or UNKNOWN for text in texts), f"{part.errors:,}"]

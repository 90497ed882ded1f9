"""Several runs side by side, and what differs between them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from collector.formatting import UNKNOWN, amount, duration, percent, size
from collector.jobs.job import Job
from collector.jobs.machines import Machines
from collector.jobs.neighbours import Neighbours, cpus_of_everything_else
from slurm import hostlist

#: Measurements differ if the highest is this many times the lowest.
_NOTABLE_FACTOR = 1.2
_MAX_LISTED_JOBS = 4


class Run(NamedTuple):
    job: Job
    machines: Machines
    #: What ran on each of its nodes. None if the reader may not know that.
    neighbours: list[Neighbours] | None


class Aspect(NamedTuple):
    name: str
    #: One for each run.
    texts: list[str]
    differs: bool


class _Row(NamedTuple):
    name: str
    value_of: Callable[[Run], str | float | None]
    text_of: Callable[[float], str] = "{:g}".format
    #: For a measurement, the smallest difference that matters. Other values differ if they are not equal.
    least_difference: float | None = None


def compare(runs: Sequence[Run]) -> list[Aspect]:
    """Return each aspect that is known for some run. An unknown value differs from nothing."""
    aspects = []
    for row in _ROWS:
        values = [row.value_of(run) for run in runs]
        if known := [value for value in values if value is not None]:
            texts = [UNKNOWN if v is None else v if isinstance(v, str) else row.text_of(v) for v in values]
            aspects.append(Aspect(row.name, texts, _differ(known, row.least_difference)))
    return aspects


def _differ(values: list[str | float], least_difference: float | None) -> bool:
    if least_difference is None:
        return len(set(values)) > 1
    lowest, highest = min(map(float, values)), max(map(float, values))
    return highest - lowest >= least_difference and highest >= _NOTABLE_FACTOR * lowest


def _outcome(run: Run) -> str:
    stats = run.job.stats
    status = f"signal {stats.signal}" if stats.signal else f"exit code {stats.exit_code}" if stats.exit_code else ""
    return ", ".join(filter(None, (stats.state or stats.outcome, status)))


def _other_jobs(run: Run) -> str | None:
    if not run.neighbours:
        return None
    loads = [pair for node in run.neighbours for pair in node.jobs.items()]
    job_ids = list(dict.fromkeys(job_id for job_id, _ in sorted(loads, key=lambda pair: -pair[1].cpu_seconds)))
    more = f" and {len(job_ids) - _MAX_LISTED_JOBS:,} more" if len(job_ids) > _MAX_LISTED_JOBS else ""
    return ", ".join(job_ids[:_MAX_LISTED_JOBS]) + more or "none"


def _cpus_of_other_jobs(run: Run) -> float | None:
    return sum(node.cpus_of_other_jobs for node in run.neighbours) if run.neighbours else None


def _cpus_of_everything_else(run: Run) -> float | None:
    amounts = map(cpus_of_everything_else, run.job.calculator.nodes) if run.neighbours is None else ()
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def _highest_stall(field: str) -> Callable[[Run], float | None]:
    def highest(run: Run) -> float | None:
        shares: list[float | None] = [getattr(node, field) for node in run.job.per_node]
        return max((share for share in shares if share is not None), default=None)

    return highest


def _stat(field: str) -> Callable[[Run], str | float | None]:
    return lambda run: getattr(run.job.stats, field)


_ROWS = (
    _Row("Name", _stat("name")),
    _Row("User", _stat("user")),
    _Row("Outcome", _outcome),
    _Row("Partition", _stat("partition")),
    _Row("CPUs", _stat("cores")),
    _Row("Memory", _stat("requested_memory_kb"), size),
    _Row("GPUs", _stat("gpus")),
    _Row("Time limit", _stat("time_limit_seconds"), duration),
    _Row("Nodes", lambda run: ",".join(hostlist.fold(run.job.stats.nodes)) or None),
    _Row("CPU model", lambda run: ", ".join(run.machines.cpu_models) or None),
    _Row("GPU model", lambda run: ", ".join(run.machines.gpu_models if run.job.stats.gpus else ()) or None),
    _Row("Kernel", lambda run: ", ".join(run.machines.kernels) or None),
    _Row("Other jobs on its nodes", _other_jobs),
    _Row("Busy CPUs of other jobs", _cpus_of_other_jobs, amount, least_difference=0.5),
    _Row("Other load on its nodes, in CPUs", _cpus_of_everything_else, amount, least_difference=0.5),
    _Row("Waited", _stat("queue_seconds"), duration, least_difference=300),
    _Row("Elapsed", _stat("run_seconds"), duration, least_difference=5),
    _Row("CPU time", _stat("cpu_seconds"), duration, least_difference=5),
    _Row("Busy CPUs", _stat("busy_cores"), amount, least_difference=0.1),
    _Row("Peak memory", _stat("peak_memory_kb"), size, least_difference=50 << 10),
    _Row("Busy GPUs", _stat("busy_gpus"), amount, least_difference=0.05),
    _Row("Waiting for a CPU", _highest_stall("cpu_stall"), percent, least_difference=0.1),
    _Row("Waiting for memory", _highest_stall("memory_stall"), percent, least_difference=0.1),
    _Row("Waiting for disk I/O", _highest_stall("io_stall"), percent, least_difference=0.1),
)

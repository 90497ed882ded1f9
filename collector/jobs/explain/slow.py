"""What slowed an attempt down."""

import statistics
from collections.abc import Iterator, Sequence

from collector.archive.reader import Archive
from collector.formatting import amount, counted, duration, size
from collector.jobs.advice.cpu import balance_advice, is_cpu_well_measured
from collector.jobs.advice.wording import SITE_FAULT
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.statement import SLOW, Statement
from collector.jobs.figures import Measured, value_of
from collector.jobs.hosts import host_names
from collector.jobs.lookup import scheduled_attempts
from collector.jobs.neighbours import Neighbours, cpus_of_everything_else, neighbours_of
from collector.jobs.node_figures import NodeFigures
from collector.jobs.pressure import CPU, DISK, IDLE, MEMORY, Pressure, cpus_on_node, pressures
from collector.jobs.runs import JobAttempt
from collector.jobs.stats import JobStats
from spool.query import Query

#: A shorter run is not said to have been unhindered, or slower than others.
_NOTABLE_SECONDS = 60
#: A job that used this share of its CPUs or of its memory limit had all that it could get.
_FULL = 0.9
#: A job that kept this many times its CPUs busy took them from others.
_OVERUSE = 1.2
_SLOWER_FACTOR = 1.5
_MAX_NEIGHBOURS = 3
#: The system itself can keep nearly this many CPUs busy.
_NOTABLE_OTHER_CPUS = 0.25


def why_it_was_slow(
    calculator: EfficiencyCalculator, job: JobStats, causes: list[Statement], similar: Sequence[JobStats]
) -> list[Statement]:
    """Return the result of `slow_causes`, and what a comparison with similar runs adds to it."""
    if job.start_time is None:
        return []
    causes = causes or list(_idle_until_timeout(calculator, job))
    if job.outcome not in ("succeeded", "running", "timeout") or (job.run_seconds or 0) < _NOTABLE_SECONDS:
        return causes
    slower = list(_slower_than_usual(job, similar))
    return slower + (causes or [_no_cause(calculator, is_slow=bool(slower))])


def slow_causes(calculator: EfficiencyCalculator, archive: Archive | None) -> Iterator[Statement]:
    """Yield what held the attempt up. The other jobs on its nodes are named only if there is an archive."""
    run = calculator.run
    if run.suspended_seconds >= 1 and run.source == "slurm":
        text = f"It was suspended for {duration(run.suspended_seconds)}."
        yield Statement(SLOW, "suspended", text, "Slurm's job record")
    if found := pressures(calculator, CPU):
        yield from _cpu_contention(archive, calculator, found)
    if found := pressures(calculator, MEMORY):
        yield _memory_pressure(archive, run, found)
    if found := pressures(calculator, DISK):
        yield Statement(SLOW, "io_pressure", _waited(found), f"the cgroup on {found[0].node.name}")
    if unbalanced := not calculator.is_resized and balance_advice(calculator):
        yield Statement(SLOW, unbalanced.kind, unbalanced.text, "the CPU time on each node")


def _idle_until_timeout(calculator: EfficiencyCalculator, job: JobStats) -> Iterator[Statement]:
    is_idle = job.busy_cores is not None and job.busy_cores < IDLE and is_cpu_well_measured(calculator, job)
    if job.outcome == "timeout" and is_idle and not calculator.run.allocated.has_gpus:
        text = "It used almost no CPU time, so it may have hung. More time may not help."
        yield Statement(SLOW, "idle", text, f"its CPU time in {job.cpu_source}")


def _waited(found: list[Pressure]) -> str:
    text = found[0].sentence
    return text if len(found) == 1 else f"{text} It was similar on {counted(len(found) - 1, 'other node')}."


def _cpu_contention(
    archive: Archive | None, calculator: EfficiencyCalculator, found: list[Pressure]
) -> Iterator[Statement]:
    node, allocated = found[0].node, cpus_on_node(calculator)
    evidence = f"the {'samples of' if found[0].share is None else 'cgroup on'} {node.name}"
    busy = value_of(node.cpu)
    if busy is not None and calculator.usable_cpus and busy >= _FULL * allocated:
        text = f"{_waited(found)} It got all of its CPUs there, so it ran more threads than it had CPUs."
        yield Statement(SLOW, "too_many_threads", f"{text} Check OMP_NUM_THREADS and --cpus-per-task.", evidence)
        return
    got = (
        f" It got {amount(busy)} of {counted(round(allocated), 'CPU')} there."
        if busy and calculator.usable_cpus
        else ""
    )
    got += " Requesting fewer CPUs would not help."
    yield Statement(SLOW, "cpu_contention", _waited(found) + got, evidence)
    if archive is None:
        yield from _anonymous_load(node)
    elif neighbours := neighbours_of(archive, calculator.run, [node]).get(node.name):
        yield from _other_load(archive, calculator.run, node, neighbours)


def _anonymous_load(node: NodeFigures) -> Iterator[Statement]:
    busy_cpus, evidence = cpus_of_everything_else(node), f"the summaries of {node.name}"
    if busy_cpus is not None and busy_cpus >= _NOTABLE_OTHER_CPUS:
        text = f"Other jobs and processes kept {amount(busy_cpus)} CPUs of {node.name} busy."
        yield Statement(SLOW, "neighbour", text, evidence)
    elif busy_cpus is not None:
        yield _cpu_binding(node, evidence)


def _cpu_binding(node: NodeFigures, evidence: str) -> Statement:
    text = f"Little else ran on {node.name}, so its threads may have been bound to too few CPUs. Check --cpu-bind."
    return Statement(SLOW, "cpu_binding", text, evidence)


def _other_load(archive: Archive, run: JobAttempt, node: NodeFigures, neighbours: Neighbours) -> Iterator[Statement]:
    """Name what else used the node's CPUs."""
    evidence = f"the summaries of {node.name}"
    by_cpu_time = sorted(neighbours.jobs.items(), key=lambda pair: -pair[1].cpu_seconds)
    busiest = [(job_id, load) for job_id, load in by_cpu_time[:_MAX_NEIGHBOURS] if load.busy_cpus >= IDLE]
    for job_id, load in busiest:
        text = f"Job {job_id} kept {amount(load.busy_cpus)} CPUs of {node.name} busy for {duration(load.seconds)}"
        allocated = _allocated_cpus(archive, run, job_id, node)
        if allocated and load.busy_cpus > _OVERUSE * allocated:
            text += f", but was allocated only {allocated}. Nothing confined job {job_id} to its own CPUs."
            yield Statement(SLOW, "neighbour", f"{text} {SITE_FAULT}", evidence, site_fault=True)
        else:
            text += f", within the {allocated} that it was allocated." if allocated else "."
            yield Statement(SLOW, "neighbour", text, evidence)
    if neighbours.cpus_outside_jobs >= 1:
        text = f"Processes outside all jobs kept {amount(neighbours.cpus_outside_jobs)} CPUs of {node.name} busy."
        yield Statement(SLOW, "load_outside_jobs", text, evidence)
    elif not busiest:
        yield _cpu_binding(node, evidence)


def _allocated_cpus(archive: Archive, run: JobAttempt, job_id: str, node: NodeFigures) -> int | None:
    """Return another job's CPUs on a node. They are known only if it had no other node."""
    query = Query(clusters=archive.config.all_cluster_names(run.cluster), start=node.since, end=node.until + 1)
    others = [other for other in scheduled_attempts(archive, job_id, query) if other.job_id == job_id and other.start]
    return others[-1].allocated.cpus if others and len(host_names(others[-1].hosts)) == 1 else None


def _memory_pressure(archive: Archive | None, run: JobAttempt, found: list[Pressure]) -> Statement:
    node, text = found[0].node, _waited(found)
    reading = node.cgroup.latest if node.cgroup else None
    if reading and reading.limit_kb and (reading.peak_charged_kb or 0) >= _FULL * reading.limit_kb:
        text += f" With its cached files it had reached its limit of {size(reading.limit_kb)}. More --mem may help."
    elif archive and (neighbours := neighbours_of(archive, run, [node]).get(node.name)):
        job_id, load = max(neighbours.jobs.items(), key=lambda pair: pair[1].peak_memory_kb, default=(None, None))
        if load and load.peak_memory_kb:
            text += f" The largest other job there was {job_id}, with {size(load.peak_memory_kb)}."
    return Statement(SLOW, "memory_pressure", text, f"the cgroup on {node.name}")


def _slower_than_usual(job: JobStats, similar: Sequence[JobStats]) -> Iterator[Statement]:
    same_size = [row for row in similar if (row.outcome, row.cores, row.gpus) == ("succeeded", job.cores, job.gpus)]
    usual_seconds = statistics.median([row.run_seconds or 0 for row in same_size] or [0])
    if usual_seconds >= _NOTABLE_SECONDS and (job.run_seconds or 0) >= _SLOWER_FACTOR * usual_seconds:
        closest = min(same_size, key=lambda row: abs((row.run_seconds or 0) - usual_seconds))
        text = (
            f"It ran for {duration(job.run_seconds)}. Jobs of the same name and size usually take "
            f"{duration(usual_seconds)}. To compare it with one, run `jobspool job {job.full_id} {closest.full_id}`."
        )
        evidence = f"the median of {len(same_size)} successful runs" if same_size[1:] else f"job {closest.full_id}"
        yield Statement(SLOW, "slower_than_usual", text, evidence)


def _no_cause(calculator: EfficiencyCalculator, is_slow: bool) -> Statement:
    nodes = calculator.nodes
    if nodes and all(node.cgroup and node.cgroup.latest.cpu_stall_seconds is not None for node in nodes):
        text = "Nothing shows that it was slowed by other jobs, memory or local disks."
        evidence = "the kernel's counters of waiting time"
    elif any(isinstance(node.cpu, Measured) for node in nodes):
        text = "Nothing shows that it was slowed by other jobs. Waits for memory and disks were not measured."
        evidence = "the load of its sampled nodes"
    else:
        return Statement(SLOW, "unmeasured", "Whether anything slowed it down is unknown.", "no samples of the job")
    if is_slow:
        text += " The cause is unknown. Its input, the network and shared file systems are not measured."
    return Statement(SLOW, "unknown" if is_slow else "none", text, evidence)

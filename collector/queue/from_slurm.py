"""Slurm's queue as elements: a site is a partition, and locality is having the nodes that a job needs. Pure."""

import functools
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from collector.queue.elements import Element, State
from collector.queue.engine import Band, summarise, two_digits
from slurm.fit import misfit
from slurm.queue import Partition, QueuedJob
from slurm.states import PHASE_ENDED, PHASE_WAITING, phase
from spool.records.queue import Queue, Site, Stranded

_STATUSES: dict[str, State] = {
    "CONFIGURING": "Acquired",
    "COMPLETED": "Done",
    "CANCELLED": "Canceled",
    "PREEMPTED": "Canceled",
    "REVOKED": "Canceled",
}
_MOST_PRIORITIES, _MOST_STRANDED = 100, 20


def status_of(state: str) -> State:
    by_phase: dict[int, State] = {PHASE_WAITING: "Available", PHASE_ENDED: "Failed"}
    return _STATUSES.get(state) or by_phase.get(phase(state), "Running")


def summarise_slurm(
    jobs: Iterable[QueuedJob], partitions: dict[str, Partition], time: datetime, cluster: str, band: Band | None
) -> Queue:
    """An element is a job, or the tasks of an array that are alike."""
    tasks: Counter[QueuedJob] = Counter()
    states: Counter[str] = Counter()
    for job in jobs:
        tasks[job._replace(tasks=0, job_id=job.whole_id, state=status_of(job.state))] += job.tasks
        states[job.state] += job.tasks
    fits = functools.cache(lambda name, needs: misfit(partitions[name], needs))
    elements, stranded, running = [], [], Counter[str]()
    for job, count in tasks.items():
        status: State = job.state  # type: ignore[assignment]
        element = Element(status, count, job.priority, cluster if job.started else None, job.partitions)
        if status == "Available":
            closed = {name: why for name in job.partitions if (why := _closed(partitions.get(name), job))}
            unfit = {name: why for name in job.partitions if name not in closed and (why := fits(name, job.needs))}
            element.SiteBlacklist = tuple(closed)
            element.Inputs = {"nodes": [name for name in job.partitions if name not in unfit]}
            if len(closed) + len(unfit) == len(job.partitions):
                reason = "; ".join(f"{name} {why}" for name, why in (closed | unfit).items())
                stranded.append(Stranded(job.job_id, count, reason))
        elif status == "Running":
            running.update(dict.fromkeys(job.partitions[:1], count))
        elements.append(element)
    if band is None and len({element.Priority for element in elements}) > _MOST_PRIORITIES:
        band = two_digits
    queue = summarise(elements, time, cluster, band)
    queue.jobs_by_state = dict(sorted(states.items()))
    queue.sites = [Site(n, p.state, p.node_count, p.idle_nodes, running[n]) for n, p in sorted(partitions.items())]
    queue.stranded = sorted(stranded, key=lambda work: -work.jobs)[:_MOST_STRANDED]
    return queue


def _closed(partition: Partition | None, job: QueuedJob) -> str | None:
    return "does not exist" if partition is None else partition.refusal(job.account, job.qos)

"""Summarising Slurm's queue in WorkQueue's terms.

A partition is a site. A job's data counts as local to a partition if that has the nodes which the job requests.
"""

import functools
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from collector.queue.elements import Element, ElementStatus
from collector.queue.engine import Band, round_to_two_digits, summarise
from slurm.fit import why_job_does_not_fit
from slurm.queue import JobRequest, Partition, QueuedJob
from slurm.states import PHASE_ENDED, PHASE_WAITING, phase
from spool.records.queue import Queue, Site, UnrunnableJob

_STATUS_BY_STATE: dict[str, ElementStatus] = {
    "CONFIGURING": "Acquired",
    "COMPLETED": "Done",
    "CANCELLED": "Canceled",
    "PREEMPTED": "Canceled",
    "REVOKED": "Canceled",
}
_STATUS_BY_PHASE: dict[int, ElementStatus] = {PHASE_WAITING: "Available", PHASE_ENDED: "Failed"}
#: With more distinct priorities than this, they are grouped into bands even if no bands are configured.
_MAX_PRIORITIES = 100
_MAX_STRANDED = 20


def status_of(state: str) -> ElementStatus:
    """Return WorkQueue's status for a Slurm job state."""
    return _STATUS_BY_STATE.get(state) or _STATUS_BY_PHASE.get(phase(state), "Running")


def summarise_slurm(
    jobs: Iterable[QueuedJob], partitions: dict[str, Partition], time: datetime, cluster: str, band: Band | None
) -> Queue:
    """Return the queue record. Each job is one element, and so is each group of identical tasks of an array."""
    task_counts: Counter[tuple[QueuedJob, ElementStatus]] = Counter()
    jobs_by_state: Counter[str] = Counter()
    for job in jobs:
        group = job._replace(tasks=0, job_id=job.array_or_job_id, state="", reason="")
        task_counts[group, status_of(job.state)] += job.tasks
        jobs_by_state[job.state] += job.tasks

    @functools.cache
    def why_no_fit(name: str, request: JobRequest) -> str | None:
        return why_job_does_not_fit(partitions[name], request)

    elements = []
    stranded = []
    running_by_partition: Counter[str] = Counter()
    for (job, status), count in task_counts.items():
        element = Element(
            Status=status,
            Jobs=count,
            Priority=job.priority,
            ChildQueueUrl=cluster if job.started else None,
            SiteWhitelist=job.partitions,
        )
        if status == "Available":
            closed: dict[str, str] = {}
            unsuitable: dict[str, str] = {}
            for name in job.partitions:
                if why := _why_closed(partitions.get(name), job):
                    closed[name] = why
                elif why := why_no_fit(name, job.request):
                    unsuitable[name] = why
            element.SiteBlacklist = tuple(closed)
            element.Inputs = {"nodes": [name for name in job.partitions if name not in unsuitable]}
            if len(closed) + len(unsuitable) == len(job.partitions):
                reason = "; ".join(f"{name} {why}" for name, why in (closed | unsuitable).items())
                stranded.append(UnrunnableJob(job_id=job.job_id, jobs=count, reason=reason))
        elif status == "Running" and job.partitions:
            running_by_partition[job.partitions[0]] += count
        elements.append(element)

    if band is None and len({element.Priority for element in elements}) > _MAX_PRIORITIES:
        band = round_to_two_digits
    queue = summarise(elements, time, cluster, band)
    queue.jobs_by_state = dict(sorted(jobs_by_state.items()))
    queue.sites = [
        Site(
            name=name,
            state=partition.state,
            nodes=partition.node_count,
            idle_nodes=partition.idle_nodes,
            running_jobs=running_by_partition[name],
        )
        for name, partition in sorted(partitions.items())
    ]
    queue.stranded = sorted(stranded, key=lambda work: -work.jobs)[:_MAX_STRANDED]
    return queue


def _why_closed(partition: Partition | None, job: QueuedJob) -> str | None:
    return "does not exist" if partition is None else partition.why_closed_to(job.account, job.qos)

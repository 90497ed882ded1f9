"""Choosing the jobs whose results say something about their nodes. This module does no I/O."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from collector.jobs.stats import JobStats

#: Cancellations, timeouts, preemptions and kills at a job's own memory limit are not a node's doing.
_IS_FAILURE = {"COMPLETED": False, "FAILED": True, "NODE_FAIL": True, "BOOT_FAIL": True}
#: Without cgroups, Slurm reports a kill for memory as FAILED. So a failure with this share of its memory is left out.
_NEAR_MEMORY_LIMIT = 0.95
#: Running jobs of a node that fail within the same slot of this length were hit by one event.
_EVENT_SECONDS = 120
_DIGITS = re.compile("[0-9]+")


class Workload(NamedTuple):
    """Jobs that are equally likely to fail on any good node."""

    partition: str | None
    #: It rises by one when the number of nodes doubles.
    width: int
    user: str
    #: The job's name without its numbers.
    name: str
    array_id: str | None


class Trial(NamedTuple):
    """An attempt that succeeded or failed."""

    full_id: str
    workload: Workload
    nodes: tuple[str, ...]
    end_time: datetime
    failed: bool
    #: Whether it only repeats what an earlier failure showed. Then it is counted, but is no evidence.
    is_repeat: bool


def trials_of(jobs: Iterable[JobStats]) -> Iterator[Trial]:
    """Yield the trials among one cluster's attempts, which must come in the order in which they began."""
    workloads: dict[Workload, Workload] = {}
    # The nodes on which each workload has failed since its last success. A broken script fails again on each retry.
    failing_nodes: dict[Workload, set[str]] = defaultdict(set)
    events: set[tuple[str, int]] = set()
    for job in jobs:
        failed = _has_failed(job)
        if failed is None or not (job.nodes and job.user and job.end_time):
            continue
        array_id, is_task, _ = job.full_id.partition("_")
        name = _DIGITS.sub("", job.name or "")
        workload = Workload(job.partition, len(job.nodes).bit_length(), job.user, name, array_id if is_task else None)
        workload = workloads.setdefault(workload, workload)  # millions of trials share few of these
        nodes = tuple(map(sys.intern, job.nodes))
        is_repeat = False
        if failed:
            slots = {(node, int(job.end_time.timestamp() // _EVENT_SECONDS)) for node in nodes}
            is_same_event = (job.run_seconds or 0) > _EVENT_SECONDS and not events.isdisjoint(slots)
            is_repeat = is_same_event or failing_nodes[workload].issuperset(nodes)
            events |= slots
            failing_nodes[workload].update(nodes)
        else:
            failing_nodes.pop(workload, None)
        yield Trial(job.full_id, workload, nodes, job.end_time, failed, is_repeat)


def _has_failed(job: JobStats) -> bool | None:
    """Return None if the attempt's result says nothing about its nodes."""
    if job.state == "FAILED" and (job.memory_efficiency or 0) >= _NEAR_MEMORY_LIMIT:
        return None
    return _IS_FAILURE.get(job.state or "")

"""Which job each process belongs to: by its cgroup, then by its step daemon, then by its environment."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from collector.node.processes import Process
from slurm.membership import STEP_DAEMON

_MOST_ANCESTORS = 256


class NodeJob(NamedTuple):
    """A job that something trustworthy, such as the prolog, says is on this node."""

    job_id: int
    uid: int | None = None
    sluid: str | None = None
    #: Whether it is the node's only job, so that all of its user's processes are in it.
    whole_node: bool = False


def ancestors(process: Process, processes: dict[int, Process]) -> Iterator[Process]:
    """Bounded, since a scan is no snapshot and can show a loop."""
    for _ in range(_MOST_ANCESTORS):
        parent = processes.get(process.ppid)
        if parent is None:
            return
        yield parent
        process = parent


def attribute(processes: dict[int, Process], announced: Iterable[NodeJob], trusted_uids: Collection[int]) -> None:
    """Set each process's `job`. Slurm's own step daemons are left outside their jobs."""
    announced = list(announced)
    by_sluid: dict[int | str | None, int] = {job.sluid: job.job_id for job in announced if job.sluid}
    daemons = [process for process in processes.values() if process.daemon_of]
    by_sluid.update((p.cgroup_job, p.daemon_of) for p in daemons if p.daemon_of and isinstance(p.cgroup_job, str))
    owners = {(job.job_id, job.uid) for job in announced}
    sole = {job.uid: job.job_id for job in announced if job.whole_node and job.uid}
    unplaced = []
    for process in processes.values():
        if process.kernel or (process.uid == 0 and process.cmd == STEP_DAEMON):
            process.job = 0
            continue
        job = process.cgroup_job if isinstance(process.cgroup_job, int) else by_sluid.get(process.cgroup_job)
        if not job and not process.proven_job and daemons:
            job = next((parent.daemon_of for parent in ancestors(process, processes) if parent.daemon_of), None)
        process.job = process.proven_job = job or process.proven_job
        if process.job:
            owners.add((process.job, process.uid))
        elif process.uid in sole:  # only for as long as the job file says so
            process.job = sole[process.uid]
        elif process.claimed_jobs:
            unplaced.append(process)
    # An environment can say anything, so it counts only for a job that this user is known to have here.
    for process in unplaced:
        own = (job for job in process.claimed_jobs if (job, process.uid) in owners)
        process.job = process.proven_job = next(own, process.claimed_jobs[0] if process.uid in trusted_uids else 0)

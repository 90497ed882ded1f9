"""Finding the job of each process: from its cgroup, then from its slurmstepd ancestor, then from its environment."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from collector.node.processes import Process
from slurm.membership import STEP_DAEMON

_MAX_ANCESTORS = 256


class NodeJob(NamedTuple):
    """A job that is on this node according to a trusted source, such as the prolog."""

    job_id: int
    uid: int | None = None
    sluid: str | None = None
    #: Whether it is the node's only job. All processes of its user then belong to it.
    whole_node: bool = False


def ancestors(process: Process, processes: dict[int, Process]) -> Iterator[Process]:
    """Yield the parent, its parent, and so on. There is a limit, because a scan is not atomic and can show a loop."""
    for _ in range(_MAX_ANCESTORS):
        parent = processes.get(process.ppid)
        if parent is None:
            return
        yield parent
        process = parent


def assign_jobs(processes: dict[int, Process], known_jobs: Iterable[NodeJob], trusted_uids: Collection[int]) -> None:
    """Set `job` in each process. Kernel threads and slurmstepd itself belong to no job."""
    known_jobs = list(known_jobs)
    step_daemons = [process for process in processes.values() if process.stepd_job]
    job_by_sluid: dict[int | str | None, int] = {job.sluid: job.job_id for job in known_jobs if job.sluid}
    for daemon in step_daemons:
        if daemon.stepd_job and isinstance(daemon.cgroup_job, str):
            job_by_sluid[daemon.cgroup_job] = daemon.stepd_job
    job_and_uid_pairs = {(job.job_id, job.uid) for job in known_jobs}
    whole_node_job_by_uid = {job.uid: job.job_id for job in known_jobs if job.whole_node and job.uid}

    unassigned = []
    for process in processes.values():
        if process.is_kernel_thread or (process.uid == 0 and process.cmd == STEP_DAEMON):
            process.job = 0
            continue
        job = process.cgroup_job if isinstance(process.cgroup_job, int) else job_by_sluid.get(process.cgroup_job)
        if not job and not process.confirmed_job and step_daemons:
            job = next((parent.stepd_job for parent in ancestors(process, processes) if parent.stepd_job), None)
        process.job = process.confirmed_job = job or process.confirmed_job
        if process.job:
            job_and_uid_pairs.add((process.job, process.uid))
        elif process.uid in whole_node_job_by_uid:  # not confirmed: it lasts only while the job file names the job
            process.job = whole_node_job_by_uid[process.uid]
        elif process.environment_jobs:
            unassigned.append(process)

    # A user can set any SLURM_JOB_ID. So it counts only if that user is known to have that job on this node.
    for process in unassigned:
        own_jobs = (job for job in process.environment_jobs if (job, process.uid) in job_and_uid_pairs)
        fallback = process.environment_jobs[0] if process.uid in trusted_uids else 0
        process.job = process.confirmed_job = next(own_jobs, fallback)

"""Finding the job id of a cgroup that is named by its SLUID, as it is from Slurm 26.05 on."""

from collections.abc import Iterable

from collector.node.attribution import NodeJob
from collector.node.cgroup.files import read_file, subdirectories
from collector.node.machine import Machine
from slurm.membership import job_of_title


def step_daemon_pids(job_path: str) -> list[int]:
    """Return the processes that Slurm has put in the `slurm` cgroup of each step. Users cannot add any there."""
    lists = (read_file(f"{step.path}/slurm/cgroup.procs") for step in subdirectories(job_path))
    return [int(word) for text in lists for word in text.split() if word.isdigit()]


def job_of_sluid(sluid: str, job_path: str, known_jobs: Iterable[NodeJob], machine: Machine) -> int | None:
    """Return the job id from the job's prolog, or else from the title of one of its slurmstepd."""
    for job in known_jobs:
        if job.sluid == sluid:
            return job.job_id
    for pid in step_daemon_pids(job_path):
        is_root = "\nUid:\t0\t" in machine.read_or_empty(f"/proc/{pid}/status")
        if is_root and (job_id := job_of_title(machine.read_or_empty(f"/proc/{pid}/cmdline").encode())):
            return job_id
    return None

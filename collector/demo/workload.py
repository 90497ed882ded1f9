"""The ordinary jobs that keep the generated cluster busy. They depend on the seed."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from collector.demo.cluster import HISTORY_SECONDS, INTERVAL_SECONDS, USERS
from collector.demo.job import ERROR, TERMINATED, Array, Exit, Job, Step
from spool.records.times import HOUR

_FAILED_SHARE = 0.05
_CANCELLED_SHARE = 0.03
#: Users submit a few jobs at a time, which is what makes jobs wait.
_MAX_JOBS_AT_ONCE = 4


class _JobType(NamedTuple):
    name: str
    command: str
    user_number: int
    submissions: int
    cpus: int
    memory_gb: int
    typical_hours: float
    limit_hours: int
    #: The typical shares of the request that are used.
    cpu_use: float
    memory_use: float
    node_count: int = 1
    gpus: int = 0
    gpu_percent: float = 0
    array: Array | None = None


_JOB_TYPES = (
    _JobType("lattice", "lattice", 1, 12, 32, 64, 2.5, 6, cpu_use=0.96, memory_use=0.6, node_count=2),
    _JobType("fit_peaks", "python3", 2, 24, 8, 32, 1.5, 12, cpu_use=0.3, memory_use=0.2),
    _JobType("detector_sim", "simulate", 3, 34, 16, 32, 3, 6, cpu_use=0.93, memory_use=0.7),
    _JobType("md_run", "md", 4, 28, 16, 16, 4, 8, cpu_use=0.96, memory_use=0.55),
    _JobType("band_structure", "dft", 5, 20, 32, 96, 2.5, 6, cpu_use=0.88, memory_use=0.7),
    _JobType("docking", "dock", 6, 36, 4, 8, 1, 4, cpu_use=0.9, memory_use=0.5),
    _JobType("align_reads", "align", 7, 22, 8, 48, 1.5, 4, cpu_use=0.7, memory_use=0.65),
    _JobType("call_variants", "call", 8, 3, 2, 8, 0.7, 2, cpu_use=0.85, memory_use=0.5, array=Array(12, 6)),
    _JobType("forecast", "weather", 9, 6, 32, 96, 2, 4, cpu_use=0.9, memory_use=0.7, node_count=4),
    _JobType("downscale", "downscale", 10, 12, 16, 64, 2, 8, cpu_use=0.45, memory_use=0.4),
    _JobType("train", "python3", 11, 18, 16, 96, 4, 8, cpu_use=0.75, memory_use=0.6, gpus=2, gpu_percent=88),
    _JobType("notebook", "python3", 12, 12, 4, 32, 3, 8, cpu_use=0.2, memory_use=0.25, gpus=1, gpu_percent=12),
    _JobType("md_gpu", "md", 4, 24, 8, 16, 3.5, 8, cpu_use=0.9, memory_use=0.5, gpus=1, gpu_percent=78),
)


def ordinary_jobs(random: Random) -> Iterator[Job]:
    for job_type in _JOB_TYPES:
        remaining = job_type.submissions
        while remaining:
            count = 1 if job_type.array else min(random.randint(1, _MAX_JOBS_AT_ONCE), remaining)
            hours_ago = random.uniform(0, (HISTORY_SECONDS - INTERVAL_SECONDS) / HOUR)
            for _ in range(count):
                yield _with_random_end(_successful_job(job_type, hours_ago, random), random)
            remaining -= count


def _successful_job(job_type: _JobType, hours_ago: float, random: Random) -> Job:
    step = Step(
        job_type.command,
        minutes=60 * job_type.typical_hours * random.uniform(0.5, 1.5),
        busy_cpus=job_type.cpus * job_type.cpu_use * random.uniform(0.9, 1),
        memory_gb=job_type.memory_gb * job_type.memory_use * random.uniform(0.8, 1.2),
        gpu_percents=tuple(job_type.gpu_percent * random.uniform(0.9, 1.05) for _ in range(job_type.gpus)),
    )
    return Job(
        job_type.name,
        USERS[job_type.user_number],
        hours_ago,
        cpus=job_type.cpus,
        memory_gb=job_type.memory_gb,
        limit_hours=job_type.limit_hours,
        steps=(step,),
        gpus=job_type.gpus,
        node_count=job_type.node_count,
        array=job_type.array,
    )


def _with_random_end(job: Job, random: Random) -> Job:
    """Return the job as it is, or else one that fails early or that its user cancels."""
    chance = random.random()
    if job.array or chance >= _FAILED_SHARE + _CANCELLED_SHARE:
        return job
    (step,) = job.steps
    step = replace(step, minutes=step.minutes * random.uniform(0.05, 0.6))
    if chance < _FAILED_SHARE:
        return replace(job, steps=(replace(step, exit=ERROR),), exit=ERROR)
    steps = (replace(step, exit=TERMINATED),)
    return replace(job, steps=steps, exit=Exit("CANCELLED"), batch_exit=TERMINATED, cancelled_by=job.user.uid)

"""Detecting that accounting omits jobs. sacct still exits with 0 in that case, so its output looks complete."""

import os
from collections.abc import Iterable

from collector.polling.changes import JobsByKey, key_of
from collector.polling.job_cache import JobCache
from slurm.controller import operator_advice
from slurm.states import LOST, PHASE_ENDED, phase
from spool.records.event import PolledJob
from spool.records.times import DAY
from spool.records.users import user_name


def unlisted_running_jobs(queued: JobsByKey, listed_ids: set[int], cutoff: float) -> list[PolledJob]:
    """Return the running jobs that started before `cutoff` and are not in the window.

    They are not proof of an omission until queried by id, because a job may have been suspended after squeue ran.
    """
    running = (job for job in queued.values() if job.state == "RUNNING" and job.start and job.start < cutoff)
    return [job for job in running if job.job_id not in listed_ids]


def omitted_ids(queried_jobs: Iterable[PolledJob], listed_ids: set[int], cache: JobCache, cutoff: float) -> list[int]:
    """Return the ids of jobs that started or ended before `cutoff`, and that accounting does not list even by id."""
    return sorted(
        {job.job_id for job in queried_jobs if job.job_id not in listed_ids and _should_be_listed(job, cache, cutoff)}
    )


def _should_be_listed(job: PolledJob, cache: JobCache, cutoff: float) -> bool:
    """Return whether accounting should have the job by now.

    A job no longer counts a day after its end, so that one lost record does not make every later poll fail.
    """
    if phase(job.state) == PHASE_ENDED:
        return cutoff - DAY < (job.end or 0) < cutoff
    if job.state == LOST and cache.last_change_time(key_of(job)) < cutoff - DAY:
        return False
    return job.start is not None and job.start < cutoff


def omission_message(ids: list[int]) -> str:
    return (
        f"sacct does not list {len(ids)} of the jobs that squeue showed, such as {', '.join(map(str, ids[:3]))}. "
        "Check PrivateData in slurmdbd.conf, and the DBD Agent queue size in `sdiag`"
    )


def private_data_message() -> str:
    user = user_name(os.geteuid())
    return f"PrivateData=jobs in slurmdbd.conf hides other users' jobs from {user}. {operator_advice(user)}"

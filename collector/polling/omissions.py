"""Noticing that accounting leaves out jobs. sacct then exits with 0, so its answer alone looks complete."""

import os
from collections.abc import Iterable

from collector.polling.changes import Jobs, key_of
from collector.polling.known import Known
from slurm.controller import operator_advice
from slurm.states import LOST, PHASE_ENDED, phase
from spool.records.event import PolledJob
from spool.records.times import DAY
from spool.records.users import user_name


def unlisted_running_jobs(queued: Jobs, listed: set[int], due: float) -> list[PolledJob]:
    """The running jobs that a window lacks. One may have been suspended just now, so they are asked for by id."""
    running = (job for job in queued.values() if job.state == "RUNNING" and job.start and job.start < due)
    return [job for job in running if job.job_id not in listed]


def omitted_ids(asked_by_id: Iterable[PolledJob], listed: set[int], known: Known, due: float) -> list[int]:
    """The jobs that squeue showed to start or end before `due`, and that accounting does not list even by id."""
    return sorted({job.job_id for job in asked_by_id if job.job_id not in listed and _is_due(job, known, due)})


def _is_due(job: PolledJob, known: Known, due: float) -> bool:
    """A job is given up a day after its end, so that one lost record does not fail every later poll."""
    if phase(job.state) == PHASE_ENDED:
        return due - DAY < (job.end or 0) < due
    if job.state == LOST and known.seen(key_of(job)) < due - DAY:
        return False
    return job.start is not None and job.start < due


def omission_problem(ids: list[int]) -> str:
    return (
        f"sacct omits {len(ids)} jobs that squeue showed, such as {', '.join(map(str, ids[:3]))}. "
        "Check PrivateData in slurmdbd.conf, and the DBD Agent queue size in `sdiag`"
    )


def privacy_problem() -> str:
    user = user_name(os.geteuid())
    return f"PrivateData=jobs in slurmdbd.conf hides other users' jobs from {user}. {operator_advice(user)}"

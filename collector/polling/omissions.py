"""Noticing that accounting leaves out jobs. sacct then exits with 0, so its answer alone looks complete."""

import os
from collections.abc import Iterable

from collector.polling.changes import Jobs
from slurm.controller import operator_advice
from slurm.states import PHASE_ENDED, phase
from spool.records.event import PolledJob
from spool.records.times import DAY
from spool.records.users import user_name


def omitted_ids(queued: Jobs, asked_by_id: Iterable[PolledJob], listed: set[int], due: float) -> list[int]:
    """The jobs that squeue showed to start or end before `due`, and that accounting does not list.

    A job that ended over a day before is given up, so that one lost record does not fail every later poll.
    """
    running = (job for job in queued.values() if job.state == "RUNNING" and job.start and job.start < due)
    ended = (job for job in asked_by_id if phase(job.state) == PHASE_ENDED and due - DAY < (job.end or 0) < due)
    return sorted({job.job_id for jobs in (running, ended) for job in jobs} - listed)


def omission_problem(ids: list[int]) -> str:
    return (
        f"sacct omits {len(ids)} jobs that squeue showed, such as {', '.join(map(str, ids[:3]))}. "
        "Check PrivateData in slurmdbd.conf, and the DBD Agent queue size in `sdiag`"
    )


def privacy_problem() -> str:
    user = user_name(os.geteuid())
    return f"PrivateData=jobs in slurmdbd.conf hides other users' jobs from {user}. {operator_advice(user)}"

"""Telling apart the jobs that have had one ID. Schedulers' IDs wrap around, and start again after a reinstall."""

import math

from collector.jobs.runs import JobAttempt
from collector.lifecycle.job_ids import parent_of
from spool.records.times import DAY


def last_use(runs: list[JobAttempt]) -> list[JobAttempt]:
    """Return the attempts that belong to the last submission. They are given in the order in which they began."""
    use: list[JobAttempt] = []
    by_job_id: dict[str, JobAttempt] = {}
    user: str | None = None
    last_activity = 0.0
    for run in runs:
        earlier = by_job_id.get(run.job_id)
        is_retry = (run.attempt or 1) > (earlier.attempt or 1 if earlier else 1)
        began_afterwards = run.begin > last_activity + (0 if earlier else DAY)
        has_other_parent = use and parent_of(run.full_id) != parent_of(use[0].full_id)
        is_of_other_job = has_other_parent or (user and run.user and run.user != user)
        if is_of_other_job or (began_afterwards and not is_retry):
            use, by_job_id, user, last_activity = [], {}, None, 0
        use.append(run)
        by_job_id[run.job_id] = run
        user = user or run.user
        last_activity = max(last_activity, run.end or run.latest)
    return use


def next_use_after(runs: list[JobAttempt], time: float) -> float:
    """Return when the ID was reused after the submission that had it at a time, or infinity if it never was."""
    reused = math.inf
    while (use := last_use(runs)) and len(use) < len(runs) and use[0].begin > time:
        reused, runs = use[0].begin, runs[: -len(use)]
    return reused

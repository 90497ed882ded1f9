"""Fetching all steps of the jobs that started before an accounting window.

sacct returns only the steps that overlap its time window, and adds up a job's CPU time from those steps alone. So a
job that started before the window is queried again by id, which returns all of its steps. So is a resized job,
because newer Slurm releases attach all its steps to its first row, even those that start after that row's end.
"""

import math

from collector.polling.accounting import Accounting, AccountingWindow
from collector.polling.changes import combine, is_change, submit_times
from collector.polling.job_cache import JobCache
from slurm.states import PHASE_ENDED, RESIZING, phase
from spool.records.event import PolledJob


def add_early_steps(
    window: AccountingWindow, cache: JobCache, accounting: Accounting, even_if_archived: bool = False
) -> float:
    """Add the missing steps of the window's ended jobs to the window.

    If the calls run out, the remaining jobs are removed from the window, and left for a later poll. Return the
    earliest end time among them, or infinity if there are none.

    A job whose rows are already archived and unchanged is not queried, unless `even_if_archived` is set.
    """
    partial_jobs = [job for job in window.jobs.values() if _has_partial_steps(job, window.start)]
    partial_jobs.sort(key=lambda job: job.end or 0)
    for job in partial_jobs:
        job.user_cpu_seconds = job.system_cpu_seconds = None
    if not even_if_archived:
        changed_ids = _changed_ids(window, {job.job_id for job in partial_jobs}, cache)
        partial_jobs = [job for job in partial_jobs if job.job_id in changed_ids]
    found, queried_ids = accounting.by_id(submit_times(partial_jobs))
    cache.load_for(found.values())
    window.jobs.update(found)
    postponed_ids = {job.job_id for job in partial_jobs}.difference(queried_ids)
    for key in [key for key, job in window.jobs.items() if job.job_id in postponed_ids]:
        del window.jobs[key]
    return min((job.end or window.start for job in partial_jobs if job.job_id in postponed_ids), default=math.inf)


def _has_partial_steps(job: PolledJob, window_start: int) -> bool:
    """Return whether this row is an ended job that may have steps outside the window."""
    if job.step or job.start is None or phase(job.state) != PHASE_ENDED:
        return False
    return job.start < window_start or job.state == RESIZING


def _changed_ids(window: AccountingWindow, ids: set[int], cache: JobCache) -> set[int]:
    """Return those of the ids that have a new or changed job row or step row in the window."""
    rows = {key: job for key, job in window.jobs.items() if job.job_id in ids}
    pairs = zip(cache.get_many(list(rows)), rows.values(), strict=True)
    return {job.job_id for known, job in pairs if is_change(known, combine(known, queued=None, accounted=job))}

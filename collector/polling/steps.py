"""Completing the jobs that a window cuts.

sacct gives only the steps that touch its window, and sums a job's CPU time from those alone. So a job that
started before the window is asked for again by id, which gives all of its steps.
"""

import math

from collector.polling.accounting import Accounting, Window
from collector.polling.changes import combine, is_change, submit_times
from collector.polling.known import Known
from slurm.states import PHASE_ENDED, phase
from spool.records.event import PolledJob


def complete_ended_jobs(window: Window, known: Known, accounting: Accounting, even_known: bool = False) -> float:
    """Give the window's ended jobs all their steps, and return the time up to which that was done.

    A job for which no call is left is taken out of the window, and waits for a later poll. One that the archive
    has as the window shows it needs no call, unless `even_known`.
    """
    cut = sorted((job for job in window.jobs.values() if _is_cut(job, window.start)), key=lambda job: job.end or 0)
    for job in cut:
        job.user_cpu_seconds = job.system_cpu_seconds = None
    if not even_known:
        changed = _changed_ids(window, {job.job_id for job in cut}, known)
        cut = [job for job in cut if job.job_id in changed]
    found, asked = accounting.by_id(submit_times(cut))
    known.recall_for(found.values())
    window.jobs.update(found)
    waiting = {job.job_id for job in cut}.difference(asked)
    for key in [key for key, job in window.jobs.items() if job.job_id in waiting]:
        del window.jobs[key]
    return min((job.end or window.start for job in cut if job.job_id in waiting), default=math.inf)


def _is_cut(job: PolledJob, window_start: int) -> bool:
    return not job.step and phase(job.state) == PHASE_ENDED and job.start is not None and job.start < window_start


def _changed_ids(window: Window, ids: set[int], known: Known) -> set[int]:
    """Those with a job or step row that is new or has changed."""
    rows = {key: job for key, job in window.jobs.items() if job.job_id in ids}
    pairs = zip(known.each(list(rows)), rows.values(), strict=True)
    return {job.job_id for before, job in pairs if is_change(before, combine(before, None, job))}

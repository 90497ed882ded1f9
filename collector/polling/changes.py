"""Combining a job's archived row with its new rows from slurmctld and accounting, and detecting changes.

Here `known` is the archived row, `queued` is slurmctld's, and `accounted` is accounting's. Nothing here does I/O.
"""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from slurm.corrections import corrected_job
from slurm.details import ALL_DETAILS, merge_dependencies
from slurm.states import PHASE_ENDED, PHASE_RUNNING, PHASE_WAITING, phase
from spool.records.event import PolledJob

#: The job id, submit time and step. The id alone is not unique, because a requeue reuses it and ids wrap around.
JobKey = tuple[int, int, str]
key_of = attrgetter("job_id", "submit", "step")
JobsByKey = dict[JobKey, PolledJob]

_FIELDS = PolledJob.__struct_fields__
#: These fields are true only at the time of an answer, so they are never copied from another answer.
_VOLATILE_FIELDS = frozenset(
    {"reason", "array_tasks", "end", "exit_code", "signal", "elapsed_seconds", "start", "nodes"}
)
#: Once a job has started, slurmctld shows its allocation in these fields instead of its request.
_REQUEST_FIELDS = ("requested_cpus", "requested_nodes", "requested_memory_kb", "requested_resources")
_EXIT_CODE_TOP_BIT = 128
_STABLE_FIELDS = [name for name in _FIELDS if name not in _VOLATILE_FIELDS]
#: These fields change by themselves while nothing happens to an unfinished job.
_DRIFTING_FIELDS = frozenset({"priority", "elapsed_seconds", "suspended_seconds", "accounted"})
_facts_of_ended = attrgetter(*(name for name in _FIELDS if name not in ALL_DETAILS))
_facts_of_unfinished = attrgetter(*(name for name in _FIELDS if name not in ALL_DETAILS | _DRIFTING_FIELDS))


def by_key(rows: list[PolledJob]) -> JobsByKey:
    """Index rows by key. A requeue within one second gives two rows the same key; the more advanced one is kept."""
    jobs = {key_of(job): job for job in rows}
    if len(jobs) == len(rows):
        return jobs
    return {key_of(job): job for job in sorted(rows, key=lambda job: (phase(job.state), job.end or 0))}


def submit_times(jobs: Iterable[PolledJob]) -> dict[int, int]:
    """Return the earliest submit time of each job id, in the order of the jobs."""
    earliest: dict[int, int] = {}
    for job in jobs:
        earliest[job.job_id] = min(job.submit, earliest.get(job.job_id, job.submit))
    return earliest


def combine(known: PolledJob | None, queued: PolledJob | None, accounted: PolledJob | None) -> PolledJob:
    """Return the current row of a job: the most advanced of these rows, with missing fields copied from the others.

    Accounting lags, so slurmctld's row is preferred until the job has ended. After that, accounting's is preferred.
    """
    if known:
        known = corrected_job(known)
    answers = [job for job in (queued, known, accounted) if job]
    if len(answers) == 1:
        return answers[0]
    from_accounting = [job for job in (accounted, known) if job and job.accounted]
    ended = [job for job in (*from_accounting, queued, known, accounted) if job and phase(job.state) == PHASE_ENDED]
    if ended:
        best = ended[0]
    elif queued:
        best = queued
    else:
        best = max(answers, key=lambda job: phase(job.state))
    result = replace(best)
    missing_fields = [name for name in _STABLE_FIELDS if getattr(best, name) is None]
    for other in reversed(answers):
        if other is not best:
            for name in missing_fields:
                if (value := getattr(other, name)) is not None:
                    setattr(result, name, value)
    if best is queued and best.start is not None:
        for name in _REQUEST_FIELDS:
            setattr(result, name, getattr(accounted, name, None) or getattr(known, name, None) or getattr(best, name))
    for other in ended:  # sacct drops the top bit of an exit code, but slurmctld keeps it
        if other.exit_code == (result.exit_code or 0) + _EXIT_CODE_TOP_BIT:
            result.exit_code = other.exit_code
    if known and queued:
        result.dependency = merge_dependencies(known.dependency, queued.dependency)
    return result


def is_change(known: PolledJob | None, job: PolledJob) -> bool:
    """Return whether the row differs from the known one in a way that must be archived.

    Details do not count, and nor does a difference that readers correct. So an upgrade archives no job again.
    """
    if known is None:
        return True
    facts_of = _facts_of_ended if phase(job.state) == PHASE_ENDED else _facts_of_unfinished
    facts = facts_of(job)
    if facts == facts_of(known):
        return False
    corrected = corrected_job(known)
    return corrected is known or facts != facts_of(corrected)


def is_unchanged(known: PolledJob, queued: PolledJob | None, accounted: PolledJob | None) -> bool:
    """Return whether neither new row is a change by itself or has another dependency. If so, `combine` adds nothing."""
    if queued and (queued.dependency not in (None, known.dependency) or is_change(known, queued)):
        return False
    return not (accounted and is_change(known, accounted))


def slurm_time(job: PolledJob) -> int | None:
    """Return the job's submit, start or end time, whichever began its current phase."""
    job_phase = phase(job.state)
    return {PHASE_WAITING: job.submit, PHASE_RUNNING: job.start, PHASE_ENDED: job.end}.get(job_phase) or None


def change_time(known: PolledJob | None, job: PolledJob) -> int | None:
    """Return when the change happened, or None if Slurm has no time for it. The caller then uses the poll's time."""
    job_phase = phase(job.state)
    if job_phase == PHASE_ENDED:
        return job.end
    is_new_phase = known is None or phase(known.state) != job_phase
    return slurm_time(job) if is_new_phase and job.state in ("PENDING", "RUNNING") else None

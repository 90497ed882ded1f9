"""What is true of a job, given what we knew and what the controller and accounting say now. Pure."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from slurm.states import PHASE_ENDED, PHASE_RUNNING, PHASE_WAITING, phase
from spool.records.event import PolledJob

#: A run of a job, or a step: ids are reused by requeues, and they wrap.
Key = tuple[int, int, str]
key_of = attrgetter("job_id", "submit", "step")
Jobs = dict[Key, PolledJob]

_FIELDS = PolledJob.__struct_fields__
#: These describe the moment, so an older answer cannot fill them in.
_MOMENTARY = frozenset({"reason", "array_tasks", "end", "exit_code", "signal", "elapsed_seconds", "start", "nodes"})
#: Once a job runs, the controller shows its allocation in place of these.
_REQUESTS = ("requested_cpus", "requested_nodes", "requested_memory_kb", "requested_resources")
_TOP_BIT = 128
_LASTING = [name for name in _FIELDS if name not in _MOMENTARY]


def by_key(rows: list[PolledJob]) -> Jobs:
    """Of rows with one key, which a requeue within a second can make, the one that has come furthest."""
    jobs = {key_of(job): job for job in rows}
    if len(jobs) == len(rows):
        return jobs
    return {key_of(job): job for job in sorted(rows, key=lambda job: (phase(job.state), job.end or 0))}


def submit_times(jobs: Iterable[PolledJob]) -> dict[int, int]:
    """Each id's earliest submit time, in the order of the jobs."""
    earliest: dict[int, int] = {}
    for job in jobs:
        earliest[job.job_id] = min(job.submit, earliest.get(job.job_id, job.submit))
    return earliest


def combine(known: PolledJob | None, queued: PolledJob | None, accounted: PolledJob | None) -> PolledJob:
    """The answer that has come furthest wins, and the others fill its gaps.

    Accounting lags, so the controller wins a tie while the job lives. Accounting has the last word on its end.
    """
    answers = [job for job in (queued, known, accounted) if job]
    if len(answers) == 1:
        return answers[0]
    settled = [job for job in (accounted, known) if job and job.accounted]
    ended = [job for job in (*settled, queued, known, accounted) if job and phase(job.state) == PHASE_ENDED]
    best = ended[0] if ended else queued or max(answers, key=lambda job: phase(job.state))
    result = replace(best)
    gaps = [name for name in _LASTING if getattr(best, name) is None]
    for other in reversed(answers):
        if other is not best:
            for name in gaps:
                if (value := getattr(other, name)) is not None:
                    setattr(result, name, value)
    if best is queued and best.start is not None:
        for name in _REQUESTS:
            setattr(result, name, getattr(accounted, name, None) or getattr(known, name, None) or getattr(best, name))
    for other in ended:  # sacct loses an exit code's top bit, and the controller does not
        if other.exit_code == (result.exit_code or 0) + _TOP_BIT:
            result.exit_code = other.exit_code
    return result


def is_change(known: PolledJob | None, job: PolledJob) -> bool:
    if known is None:
        return True
    if phase(job.state) == PHASE_ENDED:
        return job != known
    # These drift without anything happening to the job.
    return job != replace(
        known,
        priority=job.priority,
        elapsed_seconds=job.elapsed_seconds,
        suspended_seconds=job.suspended_seconds,
        accounted=job.accounted,
    )


def repeats(known: PolledJob, queued: PolledJob | None, accounted: PolledJob | None) -> bool:
    """Whether neither answer is a change by itself. Then `combine` makes none of them either."""
    return not (queued and is_change(known, queued)) and not (accounted and is_change(known, accounted))


def slurm_time(job: PolledJob) -> int | None:
    """Slurm's own timestamp for the job's coming this far."""
    reached = phase(job.state)
    return {PHASE_WAITING: job.submit, PHASE_RUNNING: job.start, PHASE_ENDED: job.end}.get(reached) or None


def change_time(known: PolledJob | None, job: PolledJob) -> int | None:
    """When the change happened, or None if Slurm does not say and the poll's time must do."""
    reached = phase(job.state)
    if reached == PHASE_ENDED:
        return job.end
    first_of_phase = known is None or phase(known.state) != reached
    return slurm_time(job) if first_of_phase and job.state in ("PENDING", "RUNNING") else None

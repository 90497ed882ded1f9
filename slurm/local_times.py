"""Choosing the instant that a local time means, in the hour that is repeated when daylight saving ends.

Slurm prints local times with no offset if a wrapper around its commands drops SLURM_TIME_FORMAT.
"""

import itertools
from datetime import datetime
from typing import NamedTuple

from spool.records.event import PolledJob

#: How far a job's elapsed time may exceed the time since its start, because the clocks of two machines differ.
_SKEW_SECONDS = 300
LAST_SLURM_SECOND = 2**32


class JobTimes(NamedTuple):
    """The times of a job or step, in the order in which they happen."""

    submit: int
    eligible: int | None
    start: int | None
    end: int | None


class _Cost(NamedTuple):
    """What speaks against one choice of times. An earlier field outweighs all later ones."""

    contradictions: int
    elapsed_error_seconds: float
    future_times: int
    wait_seconds: int


def times_of(job: PolledJob) -> JobTimes:
    return JobTimes(submit=job.submit, eligible=job.eligible, start=job.start, end=job.end)


def set_times(job: PolledJob, times: JobTimes) -> None:
    job.submit = times.submit
    job.eligible = times.eligible
    job.start = times.start
    job.end = times.end


def instants_like(seconds: int) -> list[int]:
    """Return the instants that have the same local time as this one, latest first. That is two in the repeated hour."""
    if seconds > LAST_SLURM_SECOND:
        return [seconds]
    local_time = datetime.fromtimestamp(seconds)  # noqa: DTZ006 - in the local zone, as Slurm prints it
    return sorted({int(local_time.replace(fold=fold).timestamp()) for fold in (0, 1)}, reverse=True)


def possible_times(job: PolledJob) -> list[JobTimes]:
    """Return every choice of instants that has the same local times as the job, latest first."""
    choices = [instants_like(seconds) if seconds else [seconds] for seconds in times_of(job)]
    return [JobTimes._make(choice) for choice in itertools.product(*choices)]


def most_likely_times(job: PolledJob, choices: list[JobTimes], now: float, parent: PolledJob | None = None) -> JobTimes:
    """Return the first of the choices that best fit the job's elapsed time. For a step, `parent` is its job."""
    return min(choices, key=lambda times: _cost(job, times, now, parent))


def _cost(job: PolledJob, times: JobTimes, now: float, parent: PolledJob | None) -> _Cost:
    known_times = [seconds for seconds in times if seconds]
    contradictions = sum(earlier > later for earlier, later in itertools.pairwise(known_times))
    if parent and times.start:
        contradictions += _is_outside(times.start, parent)
    elapsed_error_seconds = 0.0
    if times.start and job.elapsed_seconds is not None:
        expected_seconds = job.elapsed_seconds + (job.suspended_seconds or 0)
        surplus_seconds = (times.end or now) - times.start - expected_seconds
        elapsed_error_seconds = abs(surplus_seconds)
        # A surplus is possible, because squeue does not show how long a job was suspended.
        if surplus_seconds < -_SKEW_SECONDS:
            contradictions += 1
    return _Cost(
        contradictions=contradictions,
        elapsed_error_seconds=elapsed_error_seconds,
        future_times=sum(seconds > now + _SKEW_SECONDS for seconds in known_times),
        wait_seconds=(times.start or times.submit) - times.submit,
    )


def _is_outside(seconds: int, job: PolledJob) -> bool:
    """Return whether a time is before the job's start or after its end."""
    return not (job.start or seconds) <= seconds <= (job.end or seconds)

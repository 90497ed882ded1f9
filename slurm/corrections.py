"""Removing the values that are no facts from jobs and hooks: placeholders, and numbers that are no signal.

Archived records can have such values, because release 0.1 kept them and the hook script writes what Slurm gives it.
"""

from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from slurm import values
from slurm.local_times import most_likely_times, possible_times, set_times
from spool.records.event import PolledJob
from spool.records.hook import Hook

JobOrHook = TypeVar("JobOrHook", PolledJob, Hook)

_HOOK_TEXTS = ("user", "account", "partition", "nodes")
_JOB_TEXTS = (*_HOOK_TEXTS, "qos", "reservation", "constraints", "requested_resources", "allocated_resources")
_HOOK_NUMBERS = ("uid", "array_job_id", "array_task_id", "het_job_id", "het_job_offset")
_JOB_NUMBERS = (*_HOOK_NUMBERS, "cancelled_by", "priority", "time_limit_minutes", "tasks")
_texts_of, _numbers_of = attrgetter(*_JOB_TEXTS), attrgetter(*_JOB_NUMBERS)
#: The smallest change of the clocks in any time zone, less a margin.
_MIN_CLOCK_CHANGE_SECONDS = 1700


def corrected_job(job: PolledJob) -> PolledJob:
    """Return a job or step that has only facts. That is a copy, unless there is nothing to correct."""
    if not _may_need_correction(job):
        return job
    result = _without_placeholders(job, _JOB_TEXTS, _JOB_NUMBERS)
    if job.signal and not values.is_signal(job.signal):
        result.exit_code = result.signal = None
    if job.end and _contradicts_elapsed_time(job):
        # The submit time identifies the run, so it must stay.
        choices = [times for times in possible_times(job) if times.submit == job.submit]
        set_times(result, most_likely_times(job, choices, now=job.end))
    return result


def _may_need_correction(job: PolledJob) -> bool:
    """A quick test, because a poll asks this of every finished job in the queue."""
    return (
        not values.PLACEHOLDERS.isdisjoint(_texts_of(job))
        or not values.UNSET_NUMBERS.isdisjoint(_numbers_of(job))
        or job.name in values.PLACEHOLDERS
        or bool(job.signal)
        or _contradicts_elapsed_time(job)
    )


def corrected_hook(hook: Hook) -> Hook:
    """Return a copy of a hook record without placeholders. Its `signal` stays, since any number there is a failure."""
    return _without_placeholders(hook, _HOOK_TEXTS, _HOOK_NUMBERS)


def _without_placeholders(record: JobOrHook, text_fields: tuple[str, ...], number_fields: tuple[str, ...]) -> JobOrHook:
    result = replace(record, name=values.name_or_none(record.name or ""))
    for name in text_fields:
        if getattr(record, name) in values.PLACEHOLDERS:
            setattr(result, name, None)
    for name in number_fields:
        if getattr(record, name) in values.UNSET_NUMBERS:
            setattr(result, name, None)
    return result


def _contradicts_elapsed_time(job: PolledJob) -> bool:
    """Return whether the start or the end may have been put in the wrong pass of the repeated hour."""
    if not job.accounted or not job.start or not job.end or job.elapsed_seconds is None:
        return False
    expected_seconds = job.elapsed_seconds + (job.suspended_seconds or 0)
    return abs(job.end - job.start - expected_seconds) >= _MIN_CLOCK_CHANGE_SECONDS

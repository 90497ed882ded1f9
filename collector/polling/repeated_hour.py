"""Keeping a job's times the same from poll to poll, when Slurm prints local times from the repeated hour.

A row alone may fit both passes of that hour. The poll that saw the job first knew best, since the second pass may then
still have been in the future. A different submit time would also turn the job into a second run.
"""

from msgspec.structs import replace

from collector.polling.changes import key_of
from collector.polling.job_cache import JobCache
from slurm.backend import Answer
from slurm.local_times import JobTimes, possible_times, set_times, times_of
from spool.records.event import PolledJob


def with_archived_times(answer: Answer[PolledJob], cache: JobCache) -> Answer[PolledJob]:
    """Give each ambiguous row the times with which it was archived, as far as they fit it. Return the same answer."""
    cache.load_for(variant for job in answer.ambiguous_rows for variant in _variants(job))
    for job in answer.ambiguous_rows:
        other_keys = [key_of(variant) for variant in _variants(job)]
        keys = list(dict.fromkeys([key_of(job), *other_keys]))
        if known := next(filter(None, cache.get_many(keys)), None):
            set_times(job, _times_closest_to(known, job))
    return answer


def _variants(job: PolledJob) -> list[PolledJob]:
    """Return a copy of the row for each choice of its times."""
    return [replace(job, **times._asdict()) for times in possible_times(job)]


def _times_closest_to(known: PolledJob, job: PolledJob) -> JobTimes:
    """Return the choice that has the known submit time, the row's own duration, and the most known times."""
    own_times = times_of(job)
    choices = [
        times
        for times in possible_times(job)
        if times.submit == known.submit and _duration_seconds(times) == _duration_seconds(own_times)
    ]
    return max(choices, key=lambda times: (_equal_count(times, times_of(known)), _equal_count(times, own_times)))


def _duration_seconds(times: JobTimes) -> int | None:
    return times.end - times.start if times.start and times.end else None


def _equal_count(times: JobTimes, other_times: JobTimes) -> int:
    return sum(seconds == other_seconds for seconds, other_seconds in zip(times, other_times, strict=True))

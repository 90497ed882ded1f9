"""Combining the imported events of one job id with each other and with its polled events. No I/O.

The result does not depend on the order in which they were archived.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import astuple, replace

from slurm.dumps.derived import last_known_time, with_derived_values
from slurm.dumps.rows import FORMATS, SACCT
from slurm.states import LOST, PHASE_ENDED, RESIZING, phase
from spool.records.event import Event, PolledJob
from spool.records.times import HOUR, moment

_FIELDS = PolledJob.__struct_fields__
#: These fields are true only at the time of their row.
_MOMENTARY_FIELDS = frozenset({"reason", "array_tasks", "elapsed_seconds", "suspended_seconds"})
#: If a poll left one of these empty, then there is no such value.
_RUN_FIELDS = frozenset({"start", "end", "nodes", "exit_code", "signal"})
#: How long after the end of one size of a job the next can begin.
_RESIZE_SECONDS = 60


class _Source(NamedTuple):
    """A polled or imported event, and its row."""

    event: Event
    job: PolledJob


class Reconciled(NamedTuple):
    #: The polled events, and one more for each run or step that has imported events. Each has a `job`.
    events: list[Event]
    #: For the submit time of a run, the other submit times under which dumps have it.
    other_submits: dict[int, set[int]]


def reconcile(events: Iterable[Event]) -> Reconciled:
    """Replace the imported events of each run or step with one event that has all that is known of it."""
    sources = [_Source(event, event.job) for event in events if event.job]
    result = Reconciled([source.event for source in sources if not source.event.dump], {})
    if len(result.events) == len(sources):
        return result
    runs_by_step: dict[str, dict[int, list[_Source]]] = defaultdict(dict)
    for source in sorted(sources, key=_certainty_of_submit):
        runs = runs_by_step[source.job.step]
        runs.setdefault(_submit_of_run(source.job, runs), []).append(source)
    for step, runs in runs_by_step.items():
        for submit, run in runs.items():
            if any(source.event.dump for source in run):
                event, job = _combined(run)
                result.events.append(event)
                if not step:
                    result.other_submits[submit] = {source.job.submit for source in run} - {submit}
                    result.events.extend(_unknown_last_size(event, job, runs))
    return result


def _certainty_of_submit(source: _Source) -> tuple[bool, bool, int, int]:
    """Return a sort key by which the most certain submit times come first."""
    job = source.job
    return job.submit_is_unknown, job.other_submit is not None, _rank_of_origin(source.event), job.submit


def _rank_of_origin(event: Event) -> int:
    """Return 0 for a polled event, and a higher number the less a dump's format says."""
    if event.dump is None:
        return 0
    return 1 + (FORMATS.index(event.dump) if event.dump in FORMATS else len(FORMATS))


def _submit_of_run(job: PolledJob, runs: dict[int, list[_Source]]) -> int:
    """Return the submit time of the run that a row belongs to. That is the row's own unless it is uncertain."""
    if job.submit_is_unknown:
        for submit, run in runs.items():
            if any(_has_same_times(job, other.job) for other in run):
                return submit
    elif job.submit not in runs and job.other_submit is not None and job.other_submit in runs:
        return job.other_submit
    return job.submit


def _has_same_times(job: PolledJob, other: PolledJob) -> bool:
    """Return whether another row has the start of a row without a submit time, or its end if it never started."""
    time = other.start if job.start else other.end
    return time is not None and time in (job.submit, job.other_submit)


def _quality(source: _Source) -> tuple[object, ...]:
    """Return a sort key by which the best row of a run comes last."""
    event, job = source
    job_phase = phase(job.state)
    if event.dump is None:
        return job_phase == PHASE_ENDED, True, job_phase, event.seen or event.time, event.raw or ""
    has_certain_times = job.other_submit is None
    # A later import corrects an earlier one. But of two rows without an end, the one that reaches further is better.
    recency = math.inf if job.end else event.time.timestamp(), event.imported or event.time, event.time
    return job_phase == PHASE_ENDED, False, has_certain_times, -_rank_of_origin(event), recency, event.raw or ""


def _combined(run: list[_Source]) -> _Source:
    """Return the best row of a run, with the values that it lacks taken from the others."""
    best, *others = sorted(run, key=_quality, reverse=True) if len(run) > 1 else run
    job = replace(best.job, submit=run[0].job.submit, submit_is_unknown=run[0].job.submit_is_unknown)
    if best.event.dump is None and phase(job.state) != PHASE_ENDED:
        # The poll follows this job. Its next lifecycle must not be older than the one that the import gave it.
        return _Source(replace(best.event, time=max(source.event.time for source in run)), best.job)
    for other in others:
        skipped_fields = frozenset() if best.event.dump else _RUN_FIELDS
        if phase(other.job.state) != PHASE_ENDED:
            skipped_fields |= _MOMENTARY_FIELDS
        for name, value in zip(_FIELDS, astuple(other.job), strict=True):
            if value is not None and getattr(job, name) is None and name not in skipped_fields:
                setattr(job, name, value)
    job = with_derived_values(job)
    event = replace(best.event, job=job)
    if event.dump == SACCT:
        for other in others:
            if other.event.dump == SACCT and _is_other_part(part := with_derived_values(other.job), job):
                _extend(job, part)
                event.time = max(event.time, moment(job.end or 0))
    return _Source(event, job)


def _is_other_part(part: PolledJob, job: PolledJob) -> bool:
    """Return whether two rows of one run show different parts of it. `sacct -T` cuts a run at the dump's limits."""
    if not part.start or not job.start or last_known_time(part) == part.start:
        return False
    if part.eligible not in (None, job.eligible):  # one of the dumps was read with the wrong --columns
        return False
    shifts = abs(part.start - job.start), abs(last_known_time(part) - last_known_time(job))
    is_wrong_in_repeated_hour = HOUR in shifts and part.elapsed_seconds == job.elapsed_seconds
    return any(shifts) and not is_wrong_in_repeated_hour


def _extend(job: PolledJob, part: PolledJob) -> None:
    """Give a job the earliest start and the latest end."""
    assert job.start and part.start
    # A job that was still pending at the end of a dump can have that time as its start and its end.
    start = part.start if job.start == job.end else min(job.start, part.start)
    end = job.end and max(job.end, part.end or 0)
    if (start, end) != (job.start, job.end):
        last_time = end or last_known_time(job)
        job.start, job.end = start, end
        job.suspended_seconds = max(job.suspended_seconds or 0, part.suspended_seconds or 0)
        job.elapsed_seconds = max(last_time - start - job.suspended_seconds, 0)


def _unknown_last_size(event: Event, job: PolledJob, submits: Iterable[int]) -> list[Event]:
    """Return an event that ends a resized job, if the dump lacks its next size. It would otherwise run for ever."""
    if not event.dump or job.state != RESIZING:
        return []
    resized = max(job.end or 0, job.submit + 1)
    if any(job.submit < submit <= resized + _RESIZE_SECONDS for submit in submits):
        return []
    rest = replace(job, state=LOST, submit=resized, start=resized, end=None, elapsed_seconds=None)
    return [replace(event, time=moment(resized), job=rest)]

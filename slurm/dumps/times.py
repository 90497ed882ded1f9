"""The times in a dump. They are usually local times, and one hour of those occurs twice in a year."""

import functools
import itertools
import re
from contextlib import suppress
from datetime import datetime, tzinfo

from msgspec.structs import replace

from slurm.local_times import LAST_SLURM_SECOND, JobTimes, most_likely_times, set_times
from slurm.values import PLACEHOLDERS
from spool.records.event import PolledJob
from spool.records.times import DAY, HOUR

#: The instants that a time can mean, earliest first.
Instants = tuple[int, ...]

_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.0+)?(?:Z|[+-][0-9:]+)?")
_HOUR_LENGTH = len("2026-03-01T07")
_MINUTE_AND_SECOND = re.compile(":([0-5][0-9]):([0-5][0-9])")
_EPOCH_SECONDS = re.compile("[0-9]{9,10}")
#: How far the rows of a dump may be out of order.
_DISORDER_SECONDS = 300


def instants_of(text: str, zone: tzinfo | None) -> Instants:
    """Parse a time. Return no instant if it is unknown, and two in the repeated hour. Raises ValueError."""
    seconds = _seconds_within_hour(text[_HOUR_LENGTH:])
    if seconds is not None and (hour := _start_of_ordinary_hour(text[:_HOUR_LENGTH], zone)):
        return (hour + seconds,)
    return _parse_any_time(text.strip(), zone)


@functools.lru_cache(maxsize=4096)
def _seconds_within_hour(text: str) -> int | None:
    """Parse the end of a time, such as `:15:00`. Return None for any other text."""
    match = _MINUTE_AND_SECOND.fullmatch(text)
    return int(match[1]) * 60 + int(match[2]) if match else None


@functools.lru_cache(maxsize=4096)
def _start_of_ordinary_hour(text: str, zone: tzinfo | None) -> int | None:
    """Return the start of an hour such as `2026-03-01T07`, or None if the clocks are changed in it.

    This is for speed: an offset is looked up once for each hour, and not for each time.
    """
    with suppress(ValueError):
        start, end = _parse_any_time(f"{text}:00:00", zone), _parse_any_time(f"{text}:59:59", zone)
        if len(start) == 1 and end == (start[0] + HOUR - 1,):
            return start[0]
    return None


def _parse_any_time(text: str, zone: tzinfo | None) -> Instants:
    if text in PLACEHOLDERS:
        return ()
    if _TIME.fullmatch(text):
        first, second = _both_passes(datetime.fromisoformat(text), zone)
    elif _EPOCH_SECONDS.fullmatch(text):
        first = second = int(text)
    else:
        raise ValueError(
            f"invalid time {text[:40]!r}, expected a time such as 2026-03-01T07:15:00. "
            "A spreadsheet or SLURM_TIME_FORMAT may have changed it"
        )
    if first > second:
        raise ValueError(f"{text} was skipped when daylight saving time began. Give the dump's zone with --timezone")
    if not DAY < first < LAST_SLURM_SECOND - DAY:  # Slurm's zero or NO_VAL, printed in some zone
        return ()
    return (first,) if first == second else (first, second)


def _both_passes(time: datetime, zone: tzinfo | None) -> tuple[int, int]:
    if time.tzinfo is None:
        time = time.replace(tzinfo=zone)
    try:
        return int(time.timestamp()), int(time.replace(fold=1).timestamp())
    except (OverflowError, OSError):
        raise ValueError(f"invalid year {time.year}") from None


def choose_times(job: PolledJob, instants: list[Instants], previous: PolledJob | None, is_sorted_by_end: bool) -> None:
    """Set the times of a row that has some in the repeated hour. `instants` is in the order of `JobTimes`.

    The choice must fit the job's elapsed time, and then the order of the dump. `previous` is the job in the row
    before, which for a step is its own job. The choice can still be wrong, so the other submit time is kept too.
    """

    def sort_time(times: JobTimes | PolledJob) -> int:
        return (times.end or times.submit) if is_sorted_by_end else times.submit

    def preference(times: JobTimes) -> tuple[bool, int, int]:
        is_out_of_order = previous is not None and sort_time(times) < sort_time(previous) - _DISORDER_SECONDS
        return is_out_of_order, sort_time(times), (times.end or times.submit) - times.submit

    combinations = itertools.product(*(possible or (None,) for possible in instants))
    choices = sorted(map(JobTimes._make, combinations), key=preference)
    # The elapsed time of a running job says nothing, because the time of the dump is unknown.
    measured = job if choices[0].end else replace(job, elapsed_seconds=None)
    parent = previous if job.step and previous and previous.job_id == job.job_id else None
    set_times(job, most_likely_times(measured, choices, LAST_SLURM_SECOND, parent))
    job.other_submit = next((times.submit for times in choices if times.submit != job.submit), None)

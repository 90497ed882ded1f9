"""Converting the time in a kernel line's prefix to seconds since the epoch."""

import functools
import re
from contextlib import suppress
from datetime import datetime, tzinfo

from collector.hardware.context import Context
from collector.hardware.months import month_number
from collector.lifecycle.clock import Clock
from spool.records.times import LAST_SECOND

#: Clocks change only at a multiple of this many seconds.
_QUARTER_HOUR = 900
ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
CLOCK_TIME = r"\d\d:\d\d:\d\d(?:\.\d+)?"
#: A time anywhere in a prefix. It has the groups that `seconds_of_stamp` reads.
STAMP = re.compile(
    rf"(?<![^\s\[:>])(?P<month>[^\s\[:>]{{2,8}}) +(?P<day>\d\d?) (?P<clock>{CLOCK_TIME})"
    r"(?: (?P<year>\d{4})(?=[ \]]))?"
    rf"|(?P<iso>{ISO_TIME})(?: (?P<zone>UTC\b|[+-]\d\d(?:\d\d)?\b|[A-Z]{{3,5}}(?= \S+ \S+:)))?"
    r"|^(?P<epoch>\d{9,11}\.\d+)(?= )",
    re.ASCII,
)


def seconds_of_stamp(match: re.Match[str], context: Context) -> float | None:
    """Return the time in a line's prefix, or None if it has no valid time.

    A local time in the hour that repeats when daylight saving time ends is placed in the first of the two hours.
    """
    if match["month"]:
        return _seconds_with_month_name(match, context)
    if match["iso"]:
        zone = match["zone"] or ""
        if zone == "UTC":
            zone = "Z"
        elif zone.isalpha():  # an abbreviation such as CST is ambiguous
            zone = ""
        return _parse_time(context.clock, match["iso"] + zone, 0)
    if match["epoch"] and float(match["epoch"]) < LAST_SECOND:
        return float(match["epoch"])
    return None


def _seconds_with_month_name(match: re.Match[str], context: Context) -> float | None:
    number = month_number(match["month"])
    if number is None:
        return None
    month, day = f"{number:02d}", match["day"].zfill(2)
    if match["year"]:
        return _parse_time(context.clock, f"{match['year']}-{month}-{day} {match['clock']}", 0)
    # Finding the year is slow. Parse only the minute, so that the cache answers for the rest of that minute.
    minute = _parse_time(context.clock, f"{month}/{day} {match['clock'][:5]}", context.modified)
    return minute and minute + float(match["clock"][6:])


@functools.lru_cache(maxsize=64)
def _parse_time(clock: Clock, text: str, modified: float) -> float | None:
    with suppress(ValueError):
        seconds, _ = clock.read(text, None, modified)
        return seconds
    return None


def has_zone(match: re.Match[str]) -> bool:
    """Return whether a time says which instant it means, without the help of a configured zone."""
    if match["iso"] is None:
        return match["epoch"] is not None
    zone = match["zone"] or ""
    return zone == "UTC" or re.search(r"(?:Z|[+-]\d\d:?(?:\d\d)?)$", (match["iso"] + zone)[19:]) is not None


def same_local_time(seconds: float, clock: Clock, fold: int) -> float:
    """Return the first (`fold` 0) or the second (`fold` 1) instant with this local time. Most times have only one."""
    return seconds + _seconds_to_fold(int(seconds) // _QUARTER_HOUR * _QUARTER_HOUR, clock.zone, fold)


@functools.lru_cache(maxsize=64)
def _seconds_to_fold(seconds: int, zone: tzinfo | None, fold: int) -> float:
    return datetime.fromtimestamp(seconds, zone).replace(fold=fold).timestamp() - seconds

"""Times and time zones as users write them, in options, in the config and in the Python API."""

import calendar
import re
import time
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from datetime import time as time_of_day
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from collector.units import Seconds

#: The name of this machine's own zone.
LOCAL = "local"
#: How far two machines' clocks may differ. A larger offset is reported, and a smaller one is allowed for.
MAX_CLOCK_OFFSET_SECONDS = 30

_OFFSET = re.compile(r"([+-])([01]\d):?([0-5]\d)")
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?")
_MONTH = re.compile(r"\d{4}-\d\d")
_YEAR = re.compile(r"20\d\d")
#: `2h`, `2h ago`, or in Slurm's way `now-2hours` and `now-30`.
_RELATIVE = re.compile(r"(?:((?i:now)) ?([+-]) ?)?(\d+(?:\.\d+)?) ?([A-Za-z]*?)(?: ago)?")
_UNIT_WORDS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d", "week": "w"}
_UNIT_WORDS |= {"month": "mo", "year": "y"}
_DAYS_AGO = {"today": 0, "midnight": 0, "yesterday": 1}


def parse_zone(name: str) -> tzinfo | None:
    """Return the zone with this name or offset. None is this machine's zone, as in `datetime`. Raises ValueError."""
    if name == LOCAL:
        return None
    if name.upper() == "UTC":
        return UTC
    if offset := _OFFSET.fullmatch(name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-size if offset[1] == "-" else size)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, RecursionError):
        raise ValueError(f"Invalid time zone {name[:60]!r}. Use Europe/Oslo, UTC, -08:00 or local") from None


def parse_time(text: str, zone: tzinfo | None = UTC, now: float | None = None) -> float:
    """Return a time as seconds since the epoch. `zone` applies if the text has none. Raises ValueError."""
    now = time.time() if now is None else now
    try:
        return _parse_time(text.strip(), zone, now)
    except (ValueError, OverflowError, OSError):
        examples = "2026-03-01T07:15, 2026-03-01, 2026-03, 07:15, today, yesterday, or a time ago such as 2h, 7d or 6mo"
        raise ValueError(f"Invalid time {text[:60]!r}. Use {examples}") from None


def _parse_time(text: str, zone: tzinfo | None, now: float) -> float:
    word = text.lower()
    today = datetime.fromtimestamp(now, zone).date()
    if word == "now":
        return now
    if word in _DAYS_AGO:
        return _timestamp(today - timedelta(days=_DAYS_AGO[word]), time_of_day(), zone)
    if clock := _TIME_OF_DAY.fullmatch(text):
        return _timestamp(today, time_of_day(int(clock[1]), int(clock[2]), int(clock[3] or 0)), zone)
    if _MONTH.fullmatch(text):
        return _timestamp(date.fromisoformat(f"{text}-01"), time_of_day(), zone)
    if _YEAR.fullmatch(text):
        return _timestamp(date(int(text), 1, 1), time_of_day(), zone)
    if (relative := _RELATIVE.fullmatch(text)) and (relative[1] or relative[4]):
        direction = 1 if relative[2] == "+" else -1
        return _shifted(now, direction, relative[3], relative[4], zone)
    parsed = datetime.fromisoformat(text.upper())
    return parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp()


def _timestamp(day: date, clock: time_of_day, zone: tzinfo | None) -> float:
    return datetime.combine(day, clock, zone).timestamp()


def _shifted(now: float, direction: int, count: str, unit: str, zone: tzinfo | None) -> float:
    """Return `now`, moved by so many units. Months are calendar months, and a year is 365 days."""
    if len(unit) == 1 and unit.isupper():
        raise ValueError("6M could mean minutes or months")
    unit = _UNIT_WORDS.get(unit.lower().removesuffix("s"), unit)
    if unit != "mo":
        return now + direction * Seconds.parse(count + unit)
    current = datetime.fromtimestamp(now, zone)
    year, month_index = divmod(current.year * 12 + current.month - 1 + direction * int(count), 12)
    _, days_in_month = calendar.monthrange(year, month_index + 1)
    return current.replace(year, month_index + 1, min(current.day, days_in_month)).timestamp()


def midnight_before(seconds: float, days: int, zone: tzinfo | None) -> float:
    """Return the start of the day that is some days before that of a time. It is never before 1970."""
    day = datetime.fromtimestamp(seconds, zone).date() - timedelta(days=days)
    return max(_timestamp(day, time_of_day(), zone), 0)

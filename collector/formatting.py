"""Durations, sizes, numbers and times as people read them."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from time import tzname

#: What is shown for a value that is not known.
UNKNOWN = "-"

_DURATION_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SIZE_UNITS = ("KiB", "MiB", "GiB", "TiB")


def duration(seconds: float | None) -> str:
    """Format a duration in its largest unit and the next one, as in `2h 5m`."""
    if seconds is None:
        return UNKNOWN
    remainder = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, unit_seconds in _DURATION_UNITS.items():
        count, remainder = divmod(remainder, unit_seconds)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


def size(kb: float | None) -> str:
    """Format a size that is given in KiB, as in `1.5 GiB`."""
    if kb is None:
        return UNKNOWN
    value, power = kb, 0
    while value >= 1024 and power < len(_SIZE_UNITS) - 1:
        value /= 1024
        power += 1
    decimals = 1 if power and value < 100 else 0
    number = f"{value:.{decimals}f}".removesuffix(".0")
    return f"{number} {_SIZE_UNITS[power]}"


def percent(share: float | None) -> str:
    """Format a share. Anything below 1 is at most 99%, so that 100% means all of it."""
    if share is None:
        return UNKNOWN
    return f"{min(share, 0.99) if share < 1 else share:.0%}"


def amount(value: float | None) -> str:
    """Format a number with about three significant digits, and never fewer than its whole part has."""
    if value is None:
        return UNKNOWN
    if value >= 100 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:,.2f}"


def counted(count: int, noun: str) -> str:
    """Format a count with a noun whose plural ends in s, as in `1 job` and `2 jobs`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def clock(time: datetime | None, zone: tzinfo | None = UTC, *, seconds: bool = True) -> str:
    """Format a time in a zone, with the zone's name. A zone of None is this machine's."""
    if time is not None:
        with suppress(OverflowError, ValueError):  # in that zone it is before the year 1 or after 9999
            return time.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z" if seconds else "%Y-%m-%d %H:%M %Z")
    return UNKNOWN


def zone_name(zone: tzinfo | None) -> str:
    """Return a zone's name. For this machine's zone, that is its abbreviations for winter and summer."""
    return "/".join(dict.fromkeys(tzname)) if zone is None else str(zone)

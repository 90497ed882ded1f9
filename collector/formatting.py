"""Figures as people read them."""

from contextlib import suppress
from datetime import UTC, datetime

UNKNOWN = "-"


def duration(seconds: float | None) -> str:
    """Its two largest units."""
    if seconds is None:
        return UNKNOWN
    rest, parts = round(seconds), list[str]()
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0s"


def size(kb: float | None) -> str:
    if kb is None:
        return UNKNOWN
    power = next((power for power in range(3) if kb < 1024 ** (power + 1)), 3)
    value = kb / 1024**power
    return f"{value:.{int(value < 100 and power > 0)}f}".removesuffix(".0") + f" {'KMGT'[power]}iB"


def percent(share: float | None) -> str:
    """Only the whole is 100%."""
    return UNKNOWN if share is None else f"{min(share, 0.99) if share < 1 else share:.0%}"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def clock(time: datetime | None) -> str:
    """The time in UTC, whatever zone its record gave."""
    if time is not None:
        with suppress(OverflowError):  # in UTC it is before the year 1 or after 9999
            return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
    return UNKNOWN

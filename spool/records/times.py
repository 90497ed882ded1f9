"""Times and hours. An hour is a whole number: hours since the epoch, in UTC."""

import calendar
import time
from datetime import UTC, datetime

HOUR = 3600
DAY = 24 * HOUR
LAST_SECOND = 253_402_214_400  # 9999-12-31T00:00Z: earlier times have a four-digit year in every zone


def hour_of(seconds: float) -> int:
    return int(seconds // HOUR)


def moment(seconds: float) -> datetime:
    """Convert seconds since the epoch to a datetime in UTC."""
    return datetime.fromtimestamp(seconds, UTC)


def rfc3339(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def hour_text(hour: int, separator: str = "") -> str:
    """Return the hour as `YYYYMMDDHH`, with `separator` between the four fields."""
    return time.strftime(separator.join(("%Y", "%m", "%d", "%H")), time.gmtime(hour * HOUR))


def parse_hour(text: str, separator: str = "") -> int:
    """The inverse of `hour_text`. Raises ValueError."""
    text = text.replace(separator, "")
    year, month, day, hour = int(text[:4]), int(text[4:6]), int(text[6:8]), int(text[8:])
    return calendar.timegm((year, month, day, hour, 0, 0)) // HOUR

"""The ranges of the web view's page of usage. They start at a midnight, so that the collector can prepare them."""

import re
from datetime import tzinfo

from collector.times import midnight_before, parse_time
from spool.records.times import HOUR

#: The value of `from` that stands for the start of the archive, and its time. For a query, 0 is no start at all.
ALL_TIME, START_OF_ALL_TIME = "all", 1
#: The starts that the lists link to, by their descriptions.
USUAL_STARTS = {"Today": "today", "7 days": "7d", "30 days": "30d", "12 months": "12mo", "All time": ALL_TIME}
DEFAULT_DAYS = 30
DEFAULT_START = f"{DEFAULT_DAYS}d"
_WHOLE_DAYS = re.compile("today|[0-9]{1,4}(?:d|w|mo|y)")


def is_whole_days(text: str) -> bool:
    """Return whether a time is `today`, or some days, weeks, months or years ago, such as `7d`."""
    return _WHOLE_DAYS.fullmatch(text) is not None


def midnight_of(text: str, now: float, zone: tzinfo | None) -> float:
    """Return the midnight before a time such as `7d`, or the start of `all`. Raises ValueError."""
    if text == ALL_TIME:
        return START_OF_ALL_TIME
    noon = midnight_before(now, 0, zone) + 12 * HOUR  # from there, a change of the clocks cannot reach another day
    return max(midnight_before(max(parse_time(text, zone, noon), 0), 0, zone), START_OF_ALL_TIME)

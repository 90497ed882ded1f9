"""Days, weeks, months, quarters and years in a time zone."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from operator import attrgetter
from typing import NamedTuple

from spool.query import Query
from spool.records.times import DAY


class _Unit(NamedTuple):
    label: Callable[[date], str]
    #: Returns the first day of the period that a day is in.
    first_day: Callable[[date], date]
    #: Adding this to a period's first day gives a day of the next period.
    longest_days: int


#: From the shortest to the longest. Weeks are those of ISO 8601, and begin on Monday.
UNITS = {
    "day": _Unit(date.isoformat, lambda day: day, 1),
    "week": _Unit(lambda day: f"{day:%G-W%V}", lambda day: day - timedelta(day.weekday()), 7),
    "month": _Unit(lambda day: f"{day:%Y-%m}", lambda day: day.replace(day=1), 31),
    "quarter": _Unit(
        lambda day: f"{day.year}-Q{(day.month + 2) // 3}",
        lambda day: date(day.year, (day.month - 1) // 3 * 3 + 1, 1),
        92,
    ),
    "year": _Unit(lambda day: str(day.year), lambda day: date(day.year, 1, 1), 366),
}


class Period(NamedTuple):
    start: float
    end: float
    #: Its name in each of the calendar's units.
    labels: tuple[str, ...] = ()


class Calendar:
    """Divides the query's range at the boundaries of some units. Without units, the range is one period.

    `latest` is the time of the last record. An open job, or one with a wrong end, is in no later period.
    """

    def __init__(
        self, query: Query, units: Sequence[str] = (), zone: tzinfo | None = None, latest: float = math.inf
    ) -> None:
        self.units = units
        self._start, self._end, self._zone, self._latest = query.start, query.end, zone, latest
        #: The periods that were needed so far, in order.
        self._known: list[Period] = [] if units else [Period(query.start, query.end)]

    def between(self, first: float, last: float) -> Iterator[Period]:
        """Yield the periods from the one that has `first` to the one that has `last`."""
        moment = max(first, self._start)
        if moment > self._latest + DAY:  # that is a wrong time, and not only a clock that is a little ahead
            return
        until = max(min(last, self._latest), moment)
        while moment <= until and moment < self._end:
            yield (period := self._at(moment))
            moment = period.end

    def _at(self, moment: float) -> Period:
        index = bisect.bisect(self._known, moment, key=attrgetter("start"))
        if index and moment < self._known[index - 1].end:
            return self._known[index - 1]
        day = datetime.fromtimestamp(moment, self._zone).date()
        units = [UNITS[name] for name in self.units]
        first_day = max(unit.first_day(day) for unit in units)
        next_day = min(unit.first_day(unit.first_day(day) + timedelta(unit.longest_days)) for unit in units)
        start, end = (datetime.combine(one, time(), self._zone).timestamp() for one in (first_day, next_day))
        period = Period(max(start, self._start), min(end, self._end), tuple(unit.label(day) for unit in units))
        self._known.insert(index, period)
        return period

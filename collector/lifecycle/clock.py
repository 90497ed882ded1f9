"""Times as event logs write them: perhaps with no zone, and perhaps with no year."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Self

from collector.config.site import Site
from collector.times import LOCAL, parse_zone
from spool.errors import UsageError
from spool.records.times import DAY, LAST_SECOND

_NO_YEAR = re.compile(r"(\d\d)/(\d\d)[ T](.*)")
#: Several daemons write one log, so its times can go back a little without the clocks having done so.
_JITTER_SECONDS = 300


@dataclass(frozen=True)
class Clock:
    name: str = LOCAL
    #: None is the machine's.
    zone: tzinfo | None = None

    @classmethod
    def named(cls, name: str | None) -> Self:
        """Raises ValueError."""
        return cls() if name is None else cls(name, parse_zone(name))

    def read(self, stamp: str, last: float | None, modified: float) -> tuple[float, bool]:
        """The time, and whether its zone was assumed. Raises ValueError.

        `last` is the time of the entry before. It tells the year, and which of two equal hours is meant when
        daylight saving ends. For the first entry, the year is the latest that fits the file's `modified` time.
        """
        try:
            if short := _NO_YEAR.fullmatch(stamp):
                written = self._with_year(short, last, modified)
            else:
                written = datetime.fromisoformat(stamp)
            seconds = self._seconds(written)
            if written.tzinfo is None and last is not None and seconds < last - _JITTER_SECONDS:
                seconds = max(seconds, self._seconds(written.replace(fold=1)))
        except (ValueError, OverflowError, OSError):
            seconds = -1
        if not 0 <= seconds < LAST_SECOND:
            raise ValueError(f"{stamp[:40]!r} is no time")
        return seconds, written.tzinfo is None

    def _seconds(self, written: datetime) -> float:
        return (written if written.tzinfo or self.zone is None else written.replace(tzinfo=self.zone)).timestamp()

    def _with_year(self, short: re.Match[str], last: float | None, modified: float) -> datetime:
        latest = modified + 2 * DAY if last is None else last + 335 * DAY
        year = datetime.fromtimestamp(latest, self.zone).year
        for candidate in range(year + 1, year - 8, -1):  # far enough back for 29 February
            try:
                written = datetime.fromisoformat(f"{candidate}-{short[1]}-{short[2]}T{short[3]}")
            except ValueError:
                continue
            if self._seconds(written) <= latest:
                return written
        raise ValueError(short[0])

    def local(self, seconds: float) -> datetime:
        return datetime.fromtimestamp(seconds, UTC).astimezone(self.zone)


def clock_of(site: Site, option: str | None) -> Clock:
    try:
        return Clock.named(option or site.config.follow.timezone)
    except ValueError as error:
        raise UsageError(f"{'--timezone' if option else 'follow.timezone'}: {error}") from None

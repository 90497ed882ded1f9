"""Parsing the timestamps in logs, which may have no time zone and no year."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Self

from collector.config.site import Site
from collector.times import LOCAL, parse_zone
from spool.errors import UsageError
from spool.records.times import DAY, LAST_SECOND

_NO_YEAR = re.compile(r"(\d\d)/(\d\d)[ T](.*)")
#: Several daemons write to one log, so its times can go back this far although daylight saving time has not ended.
JITTER_SECONDS = 300
#: How far an entry may be dated after its file's modification time, because of a wrong time zone or clock.
_MAX_AHEAD_SECONDS = 2 * DAY


def has_no_year(stamp: str) -> bool:
    """Return whether a valid timestamp has the form `12/31 23:59:59`."""
    return stamp[2:3] == "/"


@dataclass(frozen=True)
class Clock:
    """Parses a log's timestamps, and assumes one time zone for those that have none."""

    #: The zone's name, as it was configured.
    name: str = LOCAL
    #: None means this machine's zone.
    zone: tzinfo | None = None

    @classmethod
    def named(cls, name: str | None) -> Self:
        """Return the clock for a zone's name, or for this machine's zone if there is none. Raises ValueError."""
        return cls() if name is None else cls(name, parse_zone(name))

    def read(self, stamp: str, last: float | None, modified: float) -> tuple[float, bool]:
        """Return a timestamp as seconds since the epoch, and whether its zone was assumed. Raises ValueError.

        `last` is the time of the previous entry. It decides which of the two equal hours is meant when daylight saving
        time ends. A date without a year gets the latest year that the file's `modified` time allows.
        """
        try:
            if without_year := _NO_YEAR.fullmatch(stamp):
                written = self._with_year(without_year, modified)
            else:
                written = datetime.fromisoformat(stamp)
            seconds = self._seconds(written)
            if written.tzinfo is None and last is not None and seconds < last - JITTER_SECONDS:
                seconds = max(seconds, self._seconds(written.replace(fold=1)))
        except (ValueError, OverflowError, OSError):
            seconds = -1
        if not 0 <= seconds < LAST_SECOND:
            raise ValueError(f"invalid time {stamp[:40]!r}, expected a time such as 2026-03-01 07:15:00")
        return seconds, written.tzinfo is None

    def _seconds(self, written: datetime) -> float:
        if written.tzinfo is None and self.zone is not None:
            written = written.replace(tzinfo=self.zone)
        return written.timestamp()

    def _with_year(self, without_year: re.Match[str], modified: float) -> datetime:
        """Complete a timestamp with the latest year that is plausible."""
        month, day, time_of_day = without_year.groups()
        latest = modified + _MAX_AHEAD_SECONDS
        latest_year = datetime.fromtimestamp(latest, self.zone).year
        for year in range(latest_year, latest_year - 9, -1):  # Far enough back to find a 29 February.
            try:
                written = datetime.fromisoformat(f"{year}-{month}-{day}T{time_of_day}")
            except ValueError:
                continue
            if self._seconds(written) <= latest:
                return written
        raise ValueError(without_year[0])

    def other_pass(self, seconds: float) -> float | None:
        """Return the other time with the same local time, if this one is in the hour that occurs twice."""
        try:
            local = datetime.fromtimestamp(seconds, self.zone)
            other = local.replace(fold=1 - local.fold).timestamp()
        except (ValueError, OverflowError, OSError):  # Near the end of the year 9999.
            return None
        return other if abs(other - seconds) >= 1 else None

    def local(self, seconds: float) -> datetime:
        """Convert seconds since the epoch to a time in this clock's zone."""
        return datetime.fromtimestamp(seconds, UTC).astimezone(self.zone)


def clock_of(site: Site, option: str | None) -> Clock:
    """Return the clock for `--timezone`, or else for `follow.timezone`, or else for this machine's zone."""
    try:
        return Clock.named(option or site.config.follow.timezone)
    except ValueError as error:
        setting = "--timezone" if option else "follow.timezone"
        raise UsageError(f"{setting}: {error}") from None

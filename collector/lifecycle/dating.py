"""Correcting the times of a log's entries by looking at the entries that follow them.

`Clock` dates one entry at a time. That is not enough for a log that was copied long after it was written, or for the
last entries of a log when daylight saving time ends.
"""

from collector.lifecycle.clock import JITTER_SECONDS, Clock, has_no_year
from collector.lifecycle.syntax import LogEntry
from spool.records.times import DAY

#: If neighbouring entries are dated further apart than this, their days of the year are close and the years differ.
_YEAR_JUMP_SECONDS = 300 * DAY
#: How far a file's modification time may be from the time of its last entry.
_WRITE_DELAY_SECONDS = 60


def correct_years(entries: list[LogEntry], clock: Clock, modified: float) -> None:
    """Give an earlier year to entries without one, if the other entries show that the latest year is wrong."""
    yearless = [entry for entry in entries if entry.stamp and has_no_year(entry.stamp)]
    times = [entry.seconds or 0 for entry in yearless]
    if not times or max(times) - min(times) < _YEAR_JUMP_SECONDS:
        return
    _follow_leap_day(yearless, clock)
    _precede_later_entries(yearless, clock, modified)
    # The repeated hour is on another day in another year.
    previous = None
    for entry in yearless:
        _date_again(entry, clock, latest=entry.seconds or 0, previous=previous)
        previous = entry.seconds


def _date_again(entry: LogEntry, clock: Clock, latest: float, previous: float | None = None) -> None:
    """Give an entry the latest year that a file modified at `latest` allows. If there is none, keep its time."""
    try:
        entry.seconds, _ = clock.read(entry.stamp or "", previous, latest)
    except ValueError:
        return


def _follow_leap_day(entries: list[LogEntry], clock: Clock) -> None:
    """Put the entries after a 29 February into the year that follows it."""
    latest = None
    for entry in entries:
        seconds = entry.seconds or 0
        if (entry.stamp or "").startswith("02/29"):
            latest = seconds + 360 * DAY
        elif latest is not None and seconds > latest:
            _date_again(entry, clock, latest)


def _precede_later_entries(entries: list[LogEntry], clock: Clock, modified: float) -> None:
    """Move back the entries that are dated about a year after those that follow them."""
    following = entries[-1].seconds or 0
    for entry in reversed(entries):
        if (entry.seconds or 0) - following > _YEAR_JUMP_SECONDS:
            _date_again(entry, clock, latest=min(following + _YEAR_JUMP_SECONDS, modified))
        # A single entry that is dated a year before its neighbours must not move all the entries before it.
        if following - (entry.seconds or 0) < _YEAR_JUMP_SECONDS:
            following = entry.seconds or 0


def correct_last_hour(entries: list[LogEntry], clock: Clock, modified: float) -> None:
    """Move the last entries to the second pass of the repeated hour, if the file was modified at that time."""
    following = None
    for entry in reversed(entries):
        seconds = entry.seconds or 0
        other_pass = clock.other_pass(seconds) if entry.zone_assumed else None
        if other_pass is None or other_pass < seconds:
            return
        if following is None and abs(other_pass - modified) > _WRITE_DELAY_SECONDS:
            return
        if following is not None and other_pass > following + JITTER_SECONDS:
            return
        entry.seconds = following = other_pass

"""Telling apart the two hours that have the same local times when daylight saving time ends."""

import re
from typing import NamedTuple

from msgspec import Struct

from collector.config.site import Site
from collector.hardware.candidates import line_at
from collector.hardware.context import Context
from collector.hardware.stamps import STAMP, has_zone, same_local_time, seconds_of_stamp
from collector.lifecycle.clock import Clock
from spool.query import Query
from spool.records.hardware import Hardware
from spool.records.times import HOUR
from spool.text import decode_text

#: A log's times can be out of order by this much, because several programs and hosts write to it.
_JITTER_SECONDS = 300
_MAX_PREFIX_BYTES = 200
_UPTIME = re.compile(r"\[ *(\d{1,10}\.\d{1,9})\]")

_Identity = tuple[str, str | None, str | None, int]


class _LineTime(NamedTuple):
    seconds: float
    #: When the line's host started, if the line has an uptime.
    boot_seconds: float | None


class HourTracker(Struct):
    """Follows the times of a log's lines, also of those that report no fault. It is stored in a state file."""

    #: The time of the last line that was looked at.
    previous: _LineTime | None = None
    #: The offset of the first line that was not looked at, in the data that is being read.
    position: int = 0

    def time_of_line(self, data: bytes, start: int, seconds: float, context: Context) -> float:
        """Return the time of the line at `start`. `seconds` is its time if that is in the first of two equal hours."""
        later = same_local_time(seconds, context.clock, fold=1)
        if later == seconds:
            return seconds
        self._read_up_to(data, start, context)
        return later if self._read_line(data, start, context) == later else seconds

    def finish(self, data: bytes, context: Context) -> None:
        """Remember where in time this data ends. Its lines are read only if it ends in a repeated hour."""
        last_start = data.rfind(b"\n", 0, len(data) - 1) + 1
        seconds = HourTracker()._read_line(data, last_start, context)
        if seconds and same_local_time(seconds, context.clock, fold=1) != seconds:
            self._read_up_to(data, len(data), context)
        elif seconds:
            self._read_line(data, last_start, context)
        self.position = 0

    def _read_up_to(self, data: bytes, end: int, context: Context) -> None:
        while self.position < end:
            self._read_line(data, self.position, context)

    def _read_line(self, data: bytes, start: int, context: Context) -> float | None:
        """Return the time of a line, if it has one, and move past it."""
        self.position = data.find(b"\n", start) + 1 or len(data)
        prefix = decode_text(line_at(data, start)[:_MAX_PREFIX_BYTES])
        stamp = STAMP.search(prefix)
        if stamp is None or not (seconds := seconds_of_stamp(stamp, context)):
            return None
        uptime = _UPTIME.search(prefix)
        boot_seconds = seconds - float(uptime[1]) if uptime else None
        later = seconds if has_zone(stamp) else same_local_time(seconds, context.clock, fold=1)
        line = _LineTime(seconds, boot_seconds)
        if later != seconds and self._is_in_second_hour(line, later, stamp["zone"], context.clock):
            line = _LineTime(later, later - float(uptime[1]) if uptime else None)
        self.previous = line
        return line.seconds

    def _is_in_second_hour(self, line: _LineTime, later: float, zone_name: str | None, clock: Clock) -> bool:
        """Decide by the zone's abbreviation, or else by the uptime, or else by whether the time went back."""
        first_name, second_name = (clock.local(seconds).tzname() for seconds in (line.seconds, later))
        if first_name != second_name and zone_name in (first_name, second_name):
            return zone_name == second_name
        previous = self.previous
        if previous is None:
            return False
        if previous.boot_seconds is not None and line.boot_seconds is not None:
            boot_if_later = line.boot_seconds + later - line.seconds
            if abs(previous.boot_seconds - boot_if_later) < _JITTER_SECONDS:
                return True
        return line.seconds + _JITTER_SECONDS < previous.seconds < later + _JITTER_SECONDS


class FirstHourRecords:
    """Finds the faults of the second of two equal hours that release 0.1 stored in the first.

    The merge does not see those duplicates, because it compares only the records of one hour.
    """

    def __init__(self, site: Site, clock: Clock) -> None:
        self._site = site
        self._clock = clock
        self._identities_by_hour: dict[tuple[str, float], set[_Identity]] = {}

    def has(self, record: Hardware) -> bool:
        """Return whether the archive has this fault in the first hour, although it belongs to the second."""
        seconds = record.time.timestamp()
        earlier = same_local_time(seconds, self._clock, fold=0)
        if earlier == seconds:
            return False
        key = (record.cluster or self._site.reading_cluster, earlier - earlier % HOUR)
        if key not in self._identities_by_hour:
            self._identities_by_hour[key] = self._read_identities(*key)
        return _identity(record) in self._identities_by_hour[key]

    def _read_identities(self, cluster: str, start: float) -> set[_Identity]:
        from collector.archive.reader import Archive  # an agent rarely needs it

        archive = Archive.of(self._site, on_problem=lambda _: None)  # at worst, a fault is stored twice
        query = Query(clusters=frozenset([cluster]), start=start, end=start + HOUR)
        return set(map(_identity, archive.records(query, Hardware)))


def _identity(record: Hardware) -> _Identity:
    return record.node, record.raw, record.log, record.rank

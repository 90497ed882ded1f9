"""Finding the hardware lines in a log, and parsing the prefix that dmesg, syslog or the journal adds to each."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from collector.hardware.context import Context
from collector.lifecycle.clock import Clock
from spool.records.names import NODE
from spool.records.times import LAST_SECOND

#: Every line that `faults.py` can parse contains one of these. Each costs one pass over the log, so keep them few.
_MARKERS = (
    b"Hardware Error]",
    b"EDAC ",
    b"PCIe Bus Error",
    b"status/mask=",
    b" aer_",
    b"NVRM: Xid",
    b"HWERR[",
    b"oom-kill:constraint=",
    b"illed",  # "Killed process", "killed as a result of limit" and "are going to be killed"
)
_MAX_LINE_BYTES = 4096
#: A larger priority in /dev/kmsg has a facility other than the kernel's, so a user program wrote the line.
_MAX_KERNEL_PRIORITY = 7
_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_DAY = rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?)"
_UPTIME = r"\[ *(?P<{}>\d{{1,10}}\.\d{{1,9}})(?: *<[ \d.]{{1,20}}>)?\] ?(?:\[ *[TC]\d+\] ?)?"
_PREFIX = re.compile(
    # The host name that pdsh adds, or the file name that grep adds.
    r"(?:(?P<shell>[\w.-]+): (?=[\[<])|(?=[\w-]*+[./])[\w./-]++:(?=\w))??"
    # The priority, as syslog, `dmesg -x` or /dev/kmsg gives it.
    r"(?:<\d{1,3}>(?:1 )?|kern *: ?\w+ *: |(?P<priority>\d{1,4}),\d+,(?P<micro>\d{1,17}),[^;]*;)?"
    # The time: with a month name, in ISO 8601, in seconds since the epoch, or from `dmesg -H` (which is not used).
    rf"(?:(?:\[?[A-Z][a-z][a-z] )?{_DAY}(?: (?P<year>\d{{4}})\]?)? "
    r"|(?:[A-Z][a-z][a-z] )?(?P<iso>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)"
    r"(?: (?P<zone>UTC|[+-]\d\d(?:\d\d)?|[A-Z]{3,5}(?= \S+ kernel:)))? (?:\| )?"
    r"|(?P<epoch>\d{9,11}\.\d+) |\[(?:[A-Z][a-z][a-z] ?\d\d? \d\d:\d\d| *\+[\d.]{1,20})\] )?"
    # The uptime, the host name, the tag `kernel` and syslog's repeat count.
    rf"(?:{_UPTIME.format('uptime')})?(?:(?:(?P<host>[\w.-]+) (?:kern\.\w+ )?)?kernel(?:: ?| - - - ))?"
    rf"(?:message repeated (?P<repeats>\d{{1,9}}) times: \[ ?)?(?:{_UPTIME.format('inner')})?"
    # The message, which must start like one that reports a fault.
    r"(?P<text>(?:mce: |\[Hardware Error\]|EDAC |NVRM: |HWERR\[|oom-kill:|Tasks? in /|Killed process |"
    r"(?:Memory cgroup o|O)ut of memory|[\w-]+ [0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]: ).*)",
    re.ASCII,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class KernelLine(NamedTuple):
    """A log line, split into its prefix and its message. State files store the fields in this order."""

    raw: str
    #: The message, without the prefix.
    text: str
    host: str
    #: Seconds since the epoch.
    time: float | None
    #: Seconds since boot.
    uptime: float | None
    offset: int
    repeats: int = 1

    @property
    def grouping_seconds(self) -> float | None:
        """Return the time that decides which lines belong to one fault: the uptime, if the line has one."""
        return self.time if self.uptime is None else self.uptime


def candidate_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each line that contains a marker, in order.

    In CPython 3.11, `rfind` is about 20% faster here than `find`, and several times faster than one regular expression.
    """
    starts = set()
    for marker in _MARKERS:
        position = data.rfind(marker)
        while position >= 0:
            start = data.rfind(b"\n", 0, position) + 1
            starts.add(start)
            position = data.rfind(marker, 0, start)
    for start in sorted(starts):
        yield start, data[start : start + _MAX_LINE_BYTES].partition(b"\n")[0]


def parse_line(raw: str, offset: int, context: Context) -> KernelLine | None:
    """Split a line into its prefix and its message. Return None if it is not a kernel line about hardware.

    The prefix is checked because any user can make syslog write the text of a kernel message under another tag.
    """
    raw = raw.strip("\ufeff\0 \t\r")
    match = _PREFIX.match(_COLOUR.sub("", raw) if "\x1b" in raw else raw)
    if match is None or int(match["priority"] or 0) > _MAX_KERNEL_PRIORITY:
        return None
    host = match["host"] or ""
    if not host and match["shell"] not in (None, "kernel"):
        host = match["shell"]
    if host and not NODE.fullmatch(host):
        return None
    text, repeats = match["text"], 1
    if match["repeats"]:
        text, repeats = text.removesuffix("]"), int(match["repeats"])
    time = _wall_time(match, context)
    return KernelLine(raw, text, host, time, uptime=_uptime_seconds(match), offset=offset, repeats=repeats)


def _uptime_seconds(match: re.Match[str]) -> float | None:
    if seconds := match["uptime"] or match["inner"]:
        return float(seconds)
    return int(match["micro"]) / 1e6 if match["micro"] else None


def _wall_time(match: re.Match[str], context: Context) -> float | None:
    """Return the time in a line's prefix as seconds since the epoch, or None if it has no valid time."""
    if match["month"]:
        month, day = f"{_MONTHS[match['month']]:02d}", match["day"].zfill(2)
        if match["year"]:
            return _parse_time(context.clock, f"{match['year']}-{month}-{day} {match['clock']}", 0)
        # Finding the year is slow. Parse only the minute, so that the cache answers for the rest of that minute.
        minute = _parse_time(context.clock, f"{month}/{day} {match['clock'][:5]}", context.modified)
        return minute and minute + float(match["clock"][6:])
    if match["iso"]:
        zone = match["zone"] or ""
        if zone == "UTC":
            zone = "Z"
        elif zone.isalpha():  # an abbreviation such as CST is ambiguous
            zone = ""
        return _parse_time(context.clock, match["iso"] + zone, 0)
    if match["epoch"] and float(match["epoch"]) < LAST_SECOND:
        return float(match["epoch"])
    return None


@functools.lru_cache(maxsize=64)
def _parse_time(clock: Clock, text: str, modified: float) -> float | None:
    with suppress(ValueError):
        seconds, _ = clock.read(text, None, modified)
        return seconds
    return None

"""Finding the few lines of a log that tell of hardware, and taking off what dmesg, syslog or the journal put first."""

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
_MOST_BYTES = 4096
_MONTHS = {
    name: n
    for n, name in enumerate(["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"], 1)
}
_DAY = rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?)"
_UPTIME = r"\[ *(?P<{}>\d{{1,10}}\.\d{{1,9}})(?: *<[ \d.]{{1,20}}>)?\] ?(?:\[ *[TC]\d+\] ?)?"
_PREFIX = re.compile(
    r"(?:(?P<shell>[\w.-]+): (?=[\[<])|(?=[\w-]*+[./])[\w./-]++:(?=\w))??"  # pdsh's host, or grep's file
    r"(?:<\d{1,3}>(?:1 )?|kern *: ?\w+ *: |(?P<priority>\d{1,4}),\d+,(?P<micro>\d{1,17}),[^;]*;)?"
    rf"(?:(?:\[?[A-Z][a-z][a-z] )?{_DAY}(?: (?P<year>\d{{4}})\]?)? "
    r"|(?:[A-Z][a-z][a-z] )?(?P<iso>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)"
    r"(?: (?P<zone>UTC|[+-]\d\d(?:\d\d)?|[A-Z]{3,5}(?= \S+ kernel:)))? (?:\| )?"
    r"|(?P<epoch>\d{9,11}\.\d+) |\[(?:[A-Z][a-z][a-z] ?\d\d? \d\d:\d\d| *\+[\d.]{1,20})\] )?"  # the last is `dmesg -H`
    rf"(?:{_UPTIME.format('uptime')})?(?:(?:(?P<host>[\w.-]+) (?:kern\.\w+ )?)?kernel(?:: ?| - - - ))?"
    rf"(?:message repeated (?P<repeats>\d{{1,9}}) times: \[ ?)?(?:{_UPTIME.format('inner')})?"
    r"(?P<text>(?:mce: |\[Hardware Error\]|EDAC |NVRM: |HWERR\[|oom-kill:|Tasks? in /|Killed process |"
    r"(?:Memory cgroup o|O)ut of memory|[\w-]+ [0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]: ).*)",
    re.ASCII,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Line(NamedTuple):
    raw: str
    #: The kernel's own words.
    text: str
    host: str
    time: float | None
    uptime: float | None
    offset: int
    repeats: int = 1

    @property
    def stamp(self) -> float | None:
        """For telling which lines belong together."""
        return self.time if self.uptime is None else self.uptime


def candidates(data: bytes) -> Iterator[tuple[int, bytes]]:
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
        yield start, data[start : start + _MOST_BYTES].partition(b"\n")[0]


def parse_line(raw: str, offset: int, context: Context) -> Line | None:
    """None for another program's line: anyone can have syslog write the kernel's words, but under another tag."""
    raw = raw.strip("\ufeff\0 \t\r")
    match = _PREFIX.match(_COLOUR.sub("", raw) if "\x1b" in raw else raw)
    if match is None or int(match["priority"] or 0) > 7:
        return None
    host, text = match["host"] or (match["shell"] != "kernel" and match["shell"]) or "", match["text"]
    if host and not NODE.fullmatch(host):
        return None
    uptime = match["uptime"] or match["inner"] or (match["micro"] and int(match["micro"]) / 1e6)
    text = text.removesuffix("]") if match["repeats"] else text
    seconds = None if uptime is None else float(uptime)
    return Line(raw, text, host, _time(match, context), seconds, offset, int(match["repeats"] or 1))


def _time(match: re.Match[str], context: Context) -> float | None:
    if match["month"] and not match["year"]:
        # The year is the same for a whole minute, and finding it is slow.
        minute = _read(
            context.clock, f"{_MONTHS[match['month']]:02d}/{match['day']:0>2} {match['clock'][:5]}", context.modified
        )
        return minute and minute + float(match["clock"][6:])
    if match["month"]:
        return _read(
            context.clock, f"{match['year']}-{_MONTHS[match['month']]:02d}-{match['day']:0>2} {match['clock']}", 0
        )
    if match["iso"]:
        zone = match["zone"] or ""
        return _read(context.clock, match["iso"] + ("Z" if zone == "UTC" else "" if zone.isalpha() else zone), 0)
    return float(match["epoch"]) if match["epoch"] and float(match["epoch"]) < LAST_SECOND else None


@functools.lru_cache(maxsize=64)
def _read(clock: Clock, stamp: str, modified: float) -> float | None:
    with suppress(ValueError):
        return clock.read(stamp, None, modified)[0]
    return None

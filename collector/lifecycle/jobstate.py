"""The lines of `jobstate.log`, in the dialects of DAGMan, tailstatd, monitord, the shell runner and AWS Batch."""

import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from collector.lifecycle.syntax import Entry
from spool.records.times import LAST_SECOND

_TIME = re.compile(r"[0-9]{1,14}(?:\.[0-9]{1,9})?")
_EVENT = re.compile(r"[A-Z][A-Z0-9_]*")
_CODE = re.compile(r"-?[0-9]{1,18}")
_MONITORS = ("MONITORD_", "TAILSTATD_", "SHELL_SCRIPT_")
_AWS_EVENTS = {"SUBMITTED": "SUBMIT", "RUNNING": "EXECUTE", "SUCCEEDED": "JOB_SUCCESS", "FAILED": "JOB_FAILURE"}
_MILLISECONDS_FROM = 1e11


class Line(msgspec.Struct, gc=False):
    seconds: float | None
    #: None on a line about the whole workflow.
    node: str | None
    event: str
    job_id: str | None = None
    code: int | None = None
    site: str | None = None
    #: Column 7: the attempt's number within the workflow.
    number: str | None = None
    columns: int = 0


def parse_line(text: str) -> Line:
    """Raises ValueError."""
    fields = text.split()
    if fields[:2] == ["INTERNAL", "***"]:
        return _workflow_line(None, fields[2:])
    if len(fields) < 4:
        raise ValueError(f"a jobstate line has at least 4 columns, and this has {len(fields)}")
    if not _TIME.fullmatch(fields[0]):
        raise ValueError(f"column 1 is {fields[0][:40]!r}, expected seconds since the epoch")
    seconds = float(fields[0])
    if seconds >= _MILLISECONDS_FROM:
        seconds /= 1000
    if seconds >= LAST_SECOND:
        raise ValueError(f"column 1 is {fields[0]!r}, which is no time")
    if fields[1] == "INTERNAL" and fields[2] == "***":  # a node may be called INTERNAL too
        return _workflow_line(seconds, fields[3:])
    _, node, event, value, *rest = fields
    if not _EVENT.fullmatch(event):
        raise ValueError(f"column 3 is {event[:40]!r}, expected an event's name")
    line = Line(seconds, node, event if rest else _AWS_EVENTS.get(event, event), columns=4 + min(len(rest), 2))
    _set_value(line, value)
    # The site may hold blanks, so the columns after it are counted from the end.
    if len(rest) >= 3 and rest[-1].isdigit() and (rest[-2] == "-" or rest[-2].isdigit()):
        line.number, line.columns = rest.pop(), 7
    site = " ".join(rest[:-1] or rest)
    line.site = site if site not in ("", "-") else None
    return line


def _set_value(line: Line, value: str) -> None:
    if _CODE.fullmatch(value) and (line.columns != 4 or line.node is None):
        line.code = int(value)
    elif value != "-":
        line.job_id = value


def _workflow_line(seconds: float | None, fields: list[str]) -> Line:
    if not fields or not _EVENT.fullmatch(fields[0]):
        raise ValueError("a workflow line has no event's name after ***")
    line = Line(seconds, None, fields[0])
    if len(fields) > 1 and fields[1].strip("*"):
        _set_value(line, fields[1])
    return line


class Jobstate:
    source = "jobstate"

    def split(self, data: bytes) -> tuple[list[tuple[int, bytes]], int]:
        *lines, tail = data.split(b"\n")
        return list(enumerate(lines)), len(data) - len(tail)

    def parse(self, text: str) -> Entry:
        if "\r" in text:  # the other lines would pass for a site's name
            raise ValueError("a jobstate line has a CR inside it")
        line = parse_line(text)
        incidental = line.node is None and (line.seconds is None or line.event.startswith(_MONITORS))
        opening = line.event in ("DAGMAN_STARTED", "UN_READY") or line.event.startswith("PRE_SCRIPT_")
        distinctive = not incidental and (not opening or bool(line.job_id or line.number))
        return Entry(line.seconds, line.event, line.node, line.job_id, incidental, distinctive)

    def is_whole(self, text: str, final: bool, before: Callable[[], str]) -> bool:
        line = parse_line(text)
        if line.node is None:
            return text.count(" ***") == 2 or (final and text.endswith(" **"))
        if not final:
            return False
        earlier = []
        for other in before().split("\n"):
            with suppress(ValueError):
                earlier.append(parse_line(other))
        if line.columns < max((other.columns for other in earlier), default=0):
            return False
        numbers = [other.number for other in earlier if other.node == line.node and other.number]
        return not (line.number and numbers and numbers[-1] != line.number and numbers[-1].startswith(line.number))

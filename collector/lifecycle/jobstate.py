"""Parsing `jobstate.log`, in the dialects of DAGMan, tailstatd, monitord, the shell runner and AWS Batch."""

import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from collector.lifecycle.syntax import LogEntry, RawEntry
from spool.records.times import LAST_SECOND

_TIME = re.compile(r"[0-9]{1,14}(?:\.[0-9]{1,9})?")
_EVENT = re.compile(r"[A-Z][A-Z0-9_]*")
_CODE = re.compile(r"-?[0-9]{1,18}")
_MONITOR_EVENT_PREFIXES = ("MONITORD_", "TAILSTATD_", "SHELL_SCRIPT_")
_AWS_EVENTS = {"SUBMITTED": "SUBMIT", "RUNNING": "EXECUTE", "SUCCEEDED": "JOB_SUCCESS", "FAILED": "JOB_FAILURE"}
#: A time at least this large is in milliseconds, as AWS Batch writes it.
_MIN_MILLISECONDS = 1e11


class JobstateLine(msgspec.Struct, gc=False):
    """The columns of one line."""

    seconds: float | None
    #: None on a line about the whole workflow.
    node: str | None
    event: str
    job_id: str | None = None
    #: An exit code, or a negative signal number. It is in the same column as the job id.
    code: int | None = None
    site: str | None = None
    #: Column 7: the attempt's number within the workflow.
    sequence_number: str | None = None
    #: The number of columns, which depends on the dialect. AWS Batch writes 4.
    column_count: int = 0


def parse_line(text: str) -> JobstateLine:
    """Parse one line. Raises ValueError."""
    fields = text.split()
    if fields[:2] == ["INTERNAL", "***"]:
        return _parse_workflow_line(None, fields[2:])
    if len(fields) < 4:
        raise ValueError(f"invalid jobstate line: expected at least 4 columns, but found {len(fields)}")
    if not _TIME.fullmatch(fields[0]):
        raise ValueError(f"invalid time {fields[0][:40]!r} in column 1, expected seconds since the epoch")
    seconds = float(fields[0])
    if seconds >= _MIN_MILLISECONDS:
        seconds /= 1000
    if seconds >= LAST_SECOND:
        raise ValueError(f"invalid time {fields[0]!r} in column 1: it is too far in the future")
    if fields[1] == "INTERNAL" and fields[2] == "***":  # A node may also be named INTERNAL.
        return _parse_workflow_line(seconds, fields[3:])
    _, node, event, value, *rest = fields
    if not _EVENT.fullmatch(event):
        raise ValueError(f"invalid event name {event[:40]!r} in column 3, expected a name such as SUBMIT")
    if not rest:
        event = _AWS_EVENTS.get(event, event)
    line = JobstateLine(seconds, node, event, column_count=4 + min(len(rest), 2))
    _set_code_or_job_id(line, value)
    # The site may contain spaces, so the columns after it are counted from the end.
    if len(rest) >= 3 and rest[-1].isdigit() and (rest[-2] == "-" or rest[-2].isdigit()):
        line.sequence_number = rest.pop()
        line.column_count = 7
    site = " ".join(rest[:-1] or rest)
    line.site = site if site not in ("", "-") else None
    return line


def _set_code_or_job_id(line: JobstateLine, value: str) -> None:
    if _CODE.fullmatch(value) and (line.column_count != 4 or line.node is None):
        line.code = int(value)
    elif value != "-":
        line.job_id = value


def _parse_workflow_line(seconds: float | None, fields: list[str]) -> JobstateLine:
    if not fields or not _EVENT.fullmatch(fields[0]):
        raise ValueError("invalid jobstate line: expected an event name after INTERNAL ***")
    line = JobstateLine(seconds, None, fields[0])
    if len(fields) > 1 and fields[1].strip("*"):
        _set_code_or_job_id(line, fields[1])
    return line


class JobstateLog:
    """The `LogSyntax` of `jobstate.log`."""

    source = "jobstate"

    def split(self, data: bytes) -> tuple[list[RawEntry], int]:
        *lines, tail = data.split(b"\n")
        return list(enumerate(lines)), len(data) - len(tail)

    def parse(self, text: str) -> LogEntry:
        if "\r" in text:  # The lines after the CR would be mistaken for the site's name.
            raise ValueError("invalid jobstate line: it contains a carriage return (CR)")
        line = parse_line(text)
        is_incidental = line.node is None and (line.seconds is None or line.event.startswith(_MONITOR_EVENT_PREFIXES))
        is_before_submit = line.event in ("DAGMAN_STARTED", "UN_READY") or line.event.startswith("PRE_SCRIPT_")
        has_id = bool(line.job_id or line.sequence_number)
        return LogEntry(
            seconds=line.seconds,
            event=line.event,
            name=line.node,
            job_id=line.job_id,
            is_incidental=is_incidental,
            is_distinctive=not is_incidental and (has_id or not is_before_submit),
        )

    def is_complete(self, text: str, is_final: bool, preceding_text: Callable[[], str]) -> bool:
        """Return whether a last line without a newline looks complete, in comparison with the lines before it."""
        line = parse_line(text)
        if line.node is None:
            return text.count(" ***") == 2 or (is_final and text.endswith(" **"))
        if not is_final:
            return False
        earlier_lines = []
        for earlier_text in preceding_text().split("\n"):
            with suppress(ValueError):
                earlier_lines.append(parse_line(earlier_text))
        if line.column_count < max((other.column_count for other in earlier_lines), default=0):
            return False
        # The line may be truncated inside its last column, so that sequence number 12 reads as 1.
        numbers = [
            other.sequence_number for other in earlier_lines if other.node == line.node and other.sequence_number
        ]
        if not line.sequence_number or not numbers:
            return True
        return numbers[-1] == line.sequence_number or not numbers[-1].startswith(line.sequence_number)

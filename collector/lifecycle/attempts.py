"""The attempts of the log files given."""

import logging
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.subjects import Fact, InMemory, fold
from spool.errors import explain
from spool.follow.finding import unrotated
from spool.follow.format import Log
from spool.intake.unpack import CorruptError, whole_content
from spool.records.event import Event
from spool.records.lifecycle import Lifecycle
from spool.report import Report
from spool.text import path_text

log = logging.getLogger(__name__)


class _Complaints:
    def __init__(self, source: str, report: Report) -> None:
        self._source = source
        self._report = report

    def refuse(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        self._report.add_error(f"{self._source} line {line}: {reason}")

    def refuse_file(self, reason: str, data: Iterable[bytes]) -> None:
        self._report.add_error(f"{self._source}: {reason}")


def events_of_file(path: Path, logs: JobLogs, report: Report) -> list[Event]:
    """In the file's order. `-` is the standard input."""
    with suppress(MemoryError):
        return _events(path, logs, report)
    report.add_error(f"{path_text(path)} does not fit in memory; follow.logs reads a log of any size")
    return []


def _events(path: Path, logs: JobLogs, report: Report) -> list[Event]:
    name = path_text(path)
    try:
        piped = str(path) == "-"
        data, cut = whole_content(sys.stdin.buffer.read() if piped else path.read_bytes())
        owner, modified = (os.getuid(), time.time()) if piped else (path.stat().st_uid, path.stat().st_mtime)
    except (OSError, CorruptError) as error:
        report.add_error(path_text(explain(error)) if isinstance(error, OSError) else f"{name}: {error}")
        return []
    if b"\n" not in data.rstrip():
        data = data.replace(b"\r", b"\n")
    if cut:
        report.add_error(f"{name}: {cut}")
    whole = Log(unrotated(path_text(os.path.abspath(path))), owner, modified, lambda size, at: data[at : at + size])
    events, unfinished = logs.whole_file(whole, data, _Complaints(name, report))
    if unfinished:
        log.warning("%s ends inside an entry, which is left out; is it still being written?", name)
    return events


def attempts_of_events(events: Iterable[Fact], clock: Clock) -> list[Lifecycle]:
    facts = InMemory(events)
    return current(attempt for subject in facts.subjects for attempt in fold(subject, facts, clock))

"""Reading attempts directly from log files, without an archive."""

import logging
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.fold import fold_subject
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.subjects import Fact, InMemoryFacts
from spool.errors import explain
from spool.follow.format import LogFile
from spool.follow.paths import unrotated
from spool.intake.unpack import CorruptError, unpack_in_memory
from spool.records.event import Event
from spool.records.lifecycle import Lifecycle
from spool.report import Report
from spool.text import path_text

log = logging.getLogger(__name__)


class _ReportedRefusals:
    """Reports each invalid entry as an error, instead of saving it in `rejected/`."""

    def __init__(self, file_name: str, report: Report) -> None:
        self._file_name = file_name
        self._report = report

    def reject(self, line: int, reason: str, data: Iterable[bytes]) -> None:
        self._report.add_error(f"{self._file_name} line {line}: {reason}")

    def reject_file(self, reason: str, data: Iterable[bytes]) -> None:
        self._report.add_error(f"{self._file_name}: {reason}")


def events_of_file(path: Path, logs: JobLogs, report: Report, *, is_growing: bool = False) -> list[Event]:
    """Return the events of a log file, in the file's order. The path `-` means standard input."""
    with suppress(MemoryError):
        return _read_events(path, logs, report, is_growing)
    report.add_error(
        f"{path_text(path)} does not fit in memory. Add it to follow.logs in the config, which reads logs of any size"
    )
    return []


def _read_events(path: Path, logs: JobLogs, report: Report, is_growing: bool) -> list[Event]:
    name = path_text(path)
    try:
        if str(path) == "-":
            data, problem = unpack_in_memory(sys.stdin.buffer.read())
            owner, modified = os.getuid(), time.time()
        else:
            data, problem = unpack_in_memory(path.read_bytes())
            status = path.stat()
            owner, modified = status.st_uid, status.st_mtime
    except OSError as error:
        report.add_error(path_text(explain(error)))
        return []
    except CorruptError as error:
        report.add_error(f"{name}: {error}")
        return []
    if is_growing:  # An unfinished last line could look complete, with part of a name or a number.
        data = data[: data.rfind(b"\n") + 1]
    if b"\n" not in data.rstrip():  # The lines may end in CR alone.
        data = data.replace(b"\r", b"\n")
    if problem:
        report.add_error(f"{name}: {problem}")
    original_path = unrotated(path_text(os.path.abspath(path)))
    log_file = LogFile(original_path, owner, modified, lambda size, offset: data[offset : offset + size])
    events, last_is_incomplete = logs.whole_file(log_file, data, _ReportedRefusals(name, report))
    if last_is_incomplete and not is_growing:
        log.warning("%s: skipped the last entry, because it is incomplete. The file may still be being written", name)
    return events


def attempts_of_events(events: Iterable[Fact], clock: Clock) -> list[Lifecycle]:
    """Return the attempts that these event and hook records describe, in the order in which they began."""
    facts = InMemoryFacts(events)
    return current(attempt for subject in facts.subjects() for attempt in fold_subject(subject, facts, clock))

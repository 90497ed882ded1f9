"""The files in which the collector keeps the figures of the web view's main pages.

They are written and used only while readers trust the query tables. A small site has none, and shows the present.
"""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import tzinfo
from functools import cache
from typing import TypeVar

from msgspec import Struct

from collector.archive.digests import pack, unpack
from collector.archive.reader import Archive
from collector.cluster.page_figures import (
    PRESENT,
    USAGE,
    USAGE_FILES,
    Answer,
    Question,
    present_answers,
    usage_answers,
    usage_starts,
)
from collector.formatting import zone_name
from collector.jobs import computing_limit
from collector.jobs.tables.catalog import current_catalog, fingerprint_of
from collector.summaries.published import Published, has_current_lease, outdated_from
from collector.times import midnight_before
from spool.archive.tree import list_directory
from spool.control import stop_requested
from spool.durable import write_file
from spool.errors import DamageError
from spool.lock import locked
from spool.records.times import DAY, HOUR
from spool.text import path_text

T = TypeVar("T")

DIRECTORY = "pages"
#: Raise this when an answer's model or content changes.
_FORMAT = 3
#: Writing a file is followed by a pause, which is this many times as long as that took, but has a limit.
_PAUSE_FACTORS = {PRESENT: 50, USAGE: 100}
_MAX_PAUSE_SECONDS = HOUR
#: The same for the other ranges of usage.
_OTHER_PAUSE_FACTOR, _MAX_OTHER_PAUSE_SECONDS = 200, 4 * HOUR
#: With more attempts in it, one of the other ranges would hold up the collector's pass for over a minute.
_MAX_ATTEMPTS_OF_OTHER_RANGE = 1_000_000
#: A job that began earlier has a wrong time, and would be divided between thousands of periods.
_OLDEST_JOB_SECONDS = 25 * 365 * DAY
#: A file is used until this long after its pause. After that the collector must have stopped.
_GRACE_SECONDS = 900
_CLOCK_DIFFERENCE_SECONDS = 60


class _File(Struct):
    #: The release, the format and the settings that it was made with, and the day.
    maker: str
    #: When it was made, and from which query tables.
    time: float
    tables: Published
    pause_end: float
    #: The records that could not be read.
    problems: list[str]
    #: Each is packed alone, so that a request decodes only its own.
    answers: dict[str, bytes]


def _maker_of(archive: Archive, zone: tzinfo | None) -> str:
    config, today = archive.config, midnight_before(archive.now, 0, zone)
    return repr((_FORMAT, fingerprint_of(config), config.prices, config.capacity, zone_name(zone), today))


def _trusted_tables(archive: Archive) -> Published | None:
    catalog = current_catalog(archive)
    if catalog and has_current_lease(archive, catalog.published):
        return catalog.published if outdated_from(archive, catalog.published) == math.inf else None
    return None


def _is_unchanged(name: str, file: _File, tables: Published) -> bool:
    return name in USAGE_FILES and file.tables.time == tables.time


def _has_past_changed(archive: Archive, file: _File, tables: Published) -> bool:
    """Return whether an import, `prune` or a restore has changed hours that the file says it includes."""
    return file.tables.cursors != tables.cursors and outdated_from(archive, file.tables) < math.inf


def _read_current(archive: Archive, zone: tzinfo | None, tables: Published, name: str) -> _File | None:
    """Return a file, or None if it is missing, unreadable, damaged, out of date, or made with other settings."""
    with suppress(OSError):
        file = unpack((archive.store.state.path / DIRECTORY / name).read_bytes(), _File)
        if file and file.maker == _maker_of(archive, zone) and not _has_past_changed(archive, file, tables):
            is_recent = file.time - _CLOCK_DIFFERENCE_SECONDS < archive.now < file.pause_end + _GRACE_SECONDS
            return file if is_recent or _is_unchanged(name, file, tables) else None
    return None


class Prepared:
    """Reads the prepared answers for one request. It takes no lock and needs no write access."""

    def __init__(self, archive: Archive, zone: tzinfo | None) -> None:
        self._archive, tables = archive, _trusted_tables(archive)
        self._file = cache(lambda name: _read_current(archive, zone, tables, name) if tables else None)

    def get(self, question: Question[T]) -> T | None:
        """Return an answer if it is prepared and current, and report the problems that the collector met."""
        file = self._file(question.file)
        if file is None or (data := file.answers.get(repr(question.details))) is None:
            return None
        for problem in file.problems:
            self._archive.report_problem(DamageError(problem))
        return unpack(data, question.model)


def _packed(answers: Iterable[Answer]) -> dict[str, bytes]:
    packed = {}
    for question, answer in answers:
        with suppress(OverflowError):  # absurd records can add up to over 64 bits, and a server then computes this one
            packed[repr(question.details)] = pack(answer)
    return packed


def _wanted_files(archive: Archive, zone: tzinfo | None) -> list[str]:
    """Return the names of the files that are worth making, the most important first."""
    catalog = current_catalog(archive)
    names = [PRESENT]
    for name, start in usage_starts(archive.now, zone).items():
        days = [day for day in catalog.days if day.last >= start] if catalog else []
        has_wrong_time = any(max(day.first, start) < archive.now - _OLDEST_JOB_SECONDS for day in days)
        is_too_large = has_wrong_time or sum(day.count for day in days) > _MAX_ATTEMPTS_OF_OTHER_RANGE
        if name == USAGE or not is_too_large:
            names.append(name)
    return names


def _pause_seconds(name: str, work_seconds: float, covered_seconds: float) -> float:
    """Return a file's pause. That of "today" is short after midnight, when the file covers hardly any time."""
    if name in _PAUSE_FACTORS:
        return min(_PAUSE_FACTORS[name] * work_seconds, _MAX_PAUSE_SECONDS)
    return min(_OTHER_PAUSE_FACTOR * work_seconds, _MAX_OTHER_PAUSE_SECONDS, max(covered_seconds, 0))


def _write(archive: Archive, zone: tzinfo | None, tables: Published, name: str) -> None:
    reader = archive.without_reporting()  # each file has only its own problems
    reader.max_records_to_compute = computing_limit.MAX_RECORDS  # in case a file of the tables is damaged
    started = time.monotonic()
    answers = _packed(present_answers(reader, zone) if name == PRESENT else usage_answers(reader, zone, name))
    covered_seconds = tables.time - usage_starts(archive.now, zone).get(name, 0)
    pause_end = archive.now + _pause_seconds(name, time.monotonic() - started, covered_seconds)
    problems = sorted(map(path_text, reader.problems))
    file = _File(_maker_of(archive, zone), archive.now, tables, pause_end, problems, answers)
    write_file(archive.store.state.subdirectory(DIRECTORY) / name, pack(file))


def write_prepared(archive: Archive, zone: tzinfo | None, *, in_any_case: bool) -> None:
    """Write the files that are due, and delete those that are of no use. Raises BusyError or TooMuchToComputeError.

    When it is asked to stop, it leaves the other files to the next call.
    """
    archive, state = archive.without_reporting(), archive.store.state  # the other tasks report damage
    with locked(state.writable() / f"{DIRECTORY}.lock", f"{DIRECTORY} pass"):
        tables = _trusted_tables(archive)
        wanted = _wanted_files(archive, zone) if tables else []
        for name in set(list_directory(state.path / DIRECTORY)).difference(wanted):
            (state.path / DIRECTORY / name).unlink()
        for name in wanted:
            if tables is None or stop_requested():
                return
            file = None if in_any_case else _read_current(archive, zone, tables, name)
            if not file or (archive.now >= file.pause_end and not _is_unchanged(name, file, tables)):
                _write(archive, zone, tables, name)

"""Watching logs or the archive for `lifecycle --follow`. A watch yields all attempts, and again after a change."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from collector.archive.reader import Archive
from collector.lifecycle.attempts import attempts_of_events, events_of_file
from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.fold_jobstate import DAGMAN_WILL_RESTART_CODE
from collector.lifecycle.jobstate import parse_line
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.run_directory import log_files
from spool.archive.feed import START, feeds
from spool.hints import FileNameHint
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.event import Event
from spool.records.lifecycle import Lifecycle
from spool.report import Report

_MIN_PAUSE_SECONDS = 1
#: Each pause is this many times the CPU time used before it, so that watching a large workflow keeps no CPU busy.
_PAUSE_FACTOR = 4
_LIFECYCLES = Query(kinds=frozenset({"lifecycle"}))


def _rounds() -> Iterator[None]:
    """Yield forever, with pauses in between."""
    while True:
        started = time.process_time()
        yield
        time.sleep(max(_MIN_PAUSE_SECONDS, _PAUSE_FACTOR * (time.process_time() - started)))


@dataclass
class ReportWithoutRepeats(Report):
    """Logs each problem once, although a growing log is read many times."""

    def add_error(self, problem: object) -> None:
        if str(problem) not in self.problems:
            super().add_error(problem)


def watch_logs(paths: Sequence[Path], logs: JobLogs, clock: Clock, report: Report) -> Iterator[list[Lifecycle]]:
    """Watch files and run directories, until DAGMan has finished in every jobstate.log."""
    versions: dict[Path, tuple[int, int]] = {}
    events_by_file: dict[Path, list[Event]] = {}
    for _ in _rounds():
        has_changed = False
        for path in log_files(paths):
            with suppress(FileNotFoundError):  # it is being rotated
                status = path.stat()
                version = status.st_size, status.st_mtime_ns
                if version != versions.get(path):
                    versions[path], has_changed = version, True
                    events_by_file[path] = events_of_file(path, logs, report, is_growing=True)
        if has_changed:
            events = [event for of_file in events_by_file.values() for event in of_file]
            yield attempts_of_events(events, clock)
            if _has_dagman_finished(events):
                return


def _has_dagman_finished(events: Iterable[Event]) -> bool:
    finished_by_workflow: dict[str | None, bool] = {}
    for event in events:
        if event.source != "jobstate":
            continue
        if event.name or event.event == "DAGMAN_STARTED":
            finished_by_workflow[event.workflow] = False
        elif event.event == "DAGMAN_FINISHED":
            finished_by_workflow[event.workflow] = parse_line(event.raw or "").code != DAGMAN_WILL_RESTART_CODE
    return bool(finished_by_workflow) and all(finished_by_workflow.values())


def watch_archive(
    archive: Archive, query: Query, read_first: Callable[[Archive], list[Lifecycle]]
) -> Iterator[list[Lifecycle]]:
    """Watch the query's clusters forever. After `read_first`, only new spool files and new commits are read."""
    new_records = _NewRecords(archive)
    attempts = read_first(archive)
    yield attempts
    for _ in _rounds():
        wanted = (stored for stored in new_records.read() if query.wants_cluster(stored.cluster))
        if new := [attempt for stored in wanted if (attempt := archive.decode(stored, Lifecycle))]:
            attempts = current(attempts + new)
            yield attempts


class _NewRecords:
    """Finds the `lifecycle` records that have arrived. A record can come twice: when it is spooled and when sealed."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._cursors = {feed.cluster: feed.end() for feed in feeds(archive.store.archive.readable())}
        self._read_files: set[str] = set()

    def read(self) -> Iterator[StoredRecord]:
        yield from self._spooled()
        archive = self._archive
        for feed in feeds(archive.store.archive.readable()):
            end = feed.end()
            for entry in feed.entries_after(self._cursors.get(feed.cluster, START), archive.report_problem):
                yield from archive.stored_in(archive.sealed_commit(feed, entry), _LIFECYCLES)
            self._cursors[feed.cluster] = end

    def _spooled(self) -> Iterator[StoredRecord]:
        present = set()

        def wants_file(name: str, hint: FileNameHint | None) -> bool:
            present.add(name)
            return hint is not None and hint.may_hold(_LIFECYCLES.kinds) and name not in self._read_files

        for record in self._archive.spooled(wants_file):
            if record.kind == "lifecycle":
                yield StoredRecord(record.cluster, record.kind, record.node, record.line)
        self._read_files = present

"""One pass over followed files. Cursors are saved only after the records are durable, so a crash loses nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from spool.batch import Batch
from spool.control import stop_requested
from spool.errors import JobspoolError, explain
from spool.follow.cursors import SCHEMA, FileCursor, FileCursors, change_stamp, content_anchor
from spool.follow.format import SETTLE_SECONDS, FileChunk, FileFormat, LogFile
from spool.follow.guard import open_checking_links
from spool.follow.paths import rotated_files, unrotated
from spool.records.record import Record
from spool.records.times import DAY
from spool.rejected import RejectionWriter
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store
from spool.text import path_text

CHUNK_BYTES = 1 << 20
_BATCH_BYTES = 16 << 20


@dataclass
class FollowReport(Report):
    files: int = 0
    bytes_read: int = 0
    #: The directories of the files that are still being written.
    live_directories: set[str] = field(default_factory=set)


def follow(
    store: Store,
    name: str,
    file_format: FileFormat,
    patterns: Sequence[str],
    now: float,
    *,
    budget: int | None,
    to_outbox: bool = False,
) -> FollowReport:
    """Write the files' new records to the spool or the outbox. Raises BusyError.

    At most about `budget` bytes of each file are read. `name` is the name of the state file.
    """

    def work(state: State) -> FollowReport:
        batch = Batch(store.outbox) if to_outbox else Batch(store.spool, f"_{name}")
        with batch:
            return _FollowPass(store, state, batch, file_format, now, budget).run(patterns)

    return with_state(store, name, SCHEMA, work, mirrors_archive=not to_outbox)


@dataclass
class _FollowPass:
    store: Store
    state: State
    batch: Batch
    file_format: FileFormat
    now: float
    budget: int | None
    report: FollowReport = field(default_factory=FollowReport)

    def __post_init__(self) -> None:
        self.cursors = FileCursors(self.state)

    def run(self, patterns: Sequence[str]) -> FollowReport:
        """Read the files. All are checked once a day or when the patterns change, and otherwise only recent ones."""
        scan = f"{int(self.now // DAY)} {patterns}"
        since = self.now - 2 * DAY if self.state.get("full scan") == scan else 0
        visited = set()
        for pattern in patterns:
            known = self.cursors.active_files(pattern, since)
            for path in sorted(known.keys() | set(self.file_format.files(pattern, since))):
                if stop_requested():
                    self.report.has_backlog = True
                elif path not in visited:
                    visited.add(path)
                    self._visit(path, known.get(path) or unrotated(path), pattern)
        if not self.report.has_backlog and not self.report.problems:
            self.state.put("full scan", scan)
        self._save()
        self.report.records = self.batch.records
        return self.report

    def _save(self) -> None:
        try:
            self.batch.publish()
        except OSError as error:
            raise JobspoolError(explain(error)) from error
        self.state.commit()

    def _emit(self, record: Record) -> None:
        try:
            self.batch.add(record)
        except OSError as error:  # a problem of the spool, which must not be reported for the followed file
            raise JobspoolError(explain(error)) from error

    def _visit(self, path: str, base: str, pattern: str) -> None:
        """Read what is new in one file. An unchanged file is not opened."""
        try:
            status = os.stat(path)
            self.report.files += 1
            if status.st_mtime > self.now - DAY:
                self.report.live_directories.add(os.path.dirname(path))
            stamp, settled = self.cursors.stamp_and_settled(path) or ("", False)
            if stamp == change_stamp(status) and (
                settled or status.st_mtime >= self.now - self.file_format.revisit_seconds
            ):
                return
            with open_checking_links(path) as file:
                cursor = self.cursors.get(path)
                if not (cursor and cursor.inode == str(status.st_ino) and _cursor_matches(cursor, file)):
                    cursor = self._after_rotation(path, base, pattern, file)
                self._read_file(path, base, pattern, file, cursor)
        except FileNotFoundError:
            self._after_rotation(path, base, pattern, None)
            self.cursors.delete(path)
        except OSError as error:
            self.report.add_error(f"Cannot read {path_text(path)}: {error.strerror}")

    def _after_rotation(self, path: str, base: str, pattern: str, file: BinaryIO | None) -> FileCursor:
        """Handle a file that is new, replaced or gone. Read its rotated copies, and return its own cursor."""
        previous = self.cursors.get(path)
        candidates = self.cursors.with_base(base)
        old_inode = int(previous.inode) if previous else None
        copies = rotated_files(path, old_inode) if path == base else []
        old_content_found = False
        for copy in copies:
            try:
                with open_checking_links(copy) as rotated:
                    if previous and not old_content_found:
                        old_content_found = _cursor_matches(previous, rotated)
                    self._read_file(
                        copy, base, pattern, rotated, _matching_cursor(candidates, rotated), rotated_away=True
                    )
            except OSError as error:
                self.report.add_error(f"Cannot read {path_text(copy)}: {error.strerror}")
        if previous and previous.context and not old_content_found and not (file and _cursor_matches(previous, file)):
            self.file_format.flush_pending(previous.context, previous.modified, self._emit)
        return _matching_cursor(candidates, file) if file else FileCursor()

    def _read_file(
        self, path: str, base: str, pattern: str, file: BinaryIO, cursor: FileCursor, rotated_away: bool = False
    ) -> None:
        """Read from the cursor to the end of the file or of the budget. A rotated file has no budget."""
        descriptor = file.fileno()
        status = os.fstat(descriptor)
        log = LogFile(path_text(base), status.st_uid, status.st_mtime, lambda size, at: os.pread(descriptor, size, at))
        is_idle = status.st_mtime < self.now - SETTLE_SECONDS
        stop_offset = status.st_size if self.budget is None or rotated_away else cursor.offset + self.budget
        cursor.inode = str(status.st_ino)
        cursor.modified = status.st_mtime
        cursor.stamp = ""  # until the end of the file is reached
        cursor.settled = False
        size = CHUNK_BYTES
        while not cursor.stamp:
            with RejectionWriter(self.store.rejected, path_text(path), self.file_format.reader) as rejects:
                while not cursor.stamp and self.batch.waiting_bytes < _BATCH_BYTES and cursor.offset <= stop_offset:
                    data = log.read(max(min(size, status.st_size - cursor.offset), 0), cursor.offset)
                    at_end = len(data) < size
                    consumed = self._parse_chunk(log, cursor, data, rejects, final=at_end and is_idle)
                    size = CHUNK_BYTES if consumed else size * 2  # an entry may be larger than a chunk
                    if stop_requested():
                        break
                    if at_end and (len(data) <= self.store.limits.record_bytes or consumed in (0, len(data))):
                        cursor.stamp = change_stamp(status)
                        cursor.settled = is_idle or consumed == len(data)
            self.report.rejected += rejects.count
            # If the file shrank while it was read, its content may be new. An empty anchor makes it be read again.
            cursor.anchor = content_anchor(descriptor, cursor.offset)
            if os.fstat(descriptor).st_size < status.st_size:
                cursor.anchor = b""
            self.cursors.put(path, base, pattern, cursor)
            if self.batch.waiting_bytes >= _BATCH_BYTES:
                self._save()
            if not cursor.stamp and (cursor.offset > stop_offset or stop_requested()):
                self.report.has_backlog = True
                return

    def _parse_chunk(
        self, log: LogFile, cursor: FileCursor, data: bytes, rejects: RejectionWriter, *, final: bool
    ) -> int:
        """Parse a chunk and move the cursor. Return the number of bytes consumed."""
        chunk = FileChunk(data, cursor.offset, cursor.line, final)
        consumed, cursor.context = self.file_format.read(log, chunk, cursor.context, self._emit, rejects)
        limit = self.store.limits.record_bytes
        if not consumed and len(data) > limit:
            consumed = data.rfind(b"\n", 0, limit) + 1 or data.find(b"\n") + 1 or len(data)
            rejects.reject(
                cursor.line, f"the entry is larger than {limit} bytes (limits.record_size)", [data[:consumed]]
            )
        cursor.offset += consumed
        cursor.line += data.count(b"\n", 0, consumed)
        self.report.bytes_read += consumed
        return consumed


def _cursor_matches(cursor: FileCursor, file: BinaryIO) -> bool:
    """Return whether the file has the content that the cursor has already read."""
    return content_anchor(file.fileno(), cursor.offset) == cursor.anchor


def _matching_cursor(candidates: list[FileCursor], file: BinaryIO) -> FileCursor:
    """Return a copy of the first cursor that matches the file, or else a cursor at the start."""
    return next((replace(cursor) for cursor in candidates if _cursor_matches(cursor, file)), FileCursor())

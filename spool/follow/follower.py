"""One pass over followed files. Records become durable first, and cursors move after."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from spool.batch import Batch
from spool.control import stop_requested
from spool.errors import JobspoolError, explain
from spool.follow.cursors import SCHEMA, Cursor, Cursors, anchor_of, stamp_of
from spool.follow.finding import rotations, unrotated
from spool.follow.format import SETTLE_SECONDS, Format, Log, Stretch
from spool.follow.guard import open_guarded
from spool.records.record import Record
from spool.records.times import DAY
from spool.rejected import Rejects
from spool.report import Report
from spool.state import State, with_state
from spool.store import Store
from spool.text import path_text

STRETCH_BYTES = 1 << 20
_BATCH_BYTES = 16 << 20


@dataclass
class Followed(Report):
    files: int = 0
    bytes_read: int = 0
    #: The directories of the files that are still being written.
    live_directories: set[str] = field(default_factory=set)


def follow(
    store: Store,
    name: str,
    form: Format,
    patterns: Sequence[str],
    now: float,
    *,
    budget: int | None,
    to_outbox: bool = False,
) -> Followed:
    """Spool what is new, at most about `budget` bytes of each file. Raises BusyError."""

    def work(state: State) -> Followed:
        with Batch(store.outbox) if to_outbox else Batch(store.spool, f"_{name}") as batch:
            return _Pass(store, state, batch, form, now, budget).run(patterns)

    return with_state(store, name, SCHEMA, work, mirrors_archive=not to_outbox)


@dataclass
class _Pass:
    store: Store
    state: State
    batch: Batch
    form: Format
    now: float
    budget: int | None
    report: Followed = field(default_factory=Followed)

    def __post_init__(self) -> None:
        self.cursors = Cursors(self.state)

    def run(self, patterns: Sequence[str]) -> Followed:
        scan = f"{int(self.now // DAY)} {patterns}"
        since = self.now - 2 * DAY if self.state.get("full scan") == scan else 0
        visited = set()
        for pattern in patterns:
            known = self.cursors.known(pattern, since)
            for path in sorted(known.keys() | set(self.form.files(pattern, since))):
                if stop_requested():
                    self.report.behind = True
                elif path not in visited:
                    visited.add(path)
                    self._visit(path, known.get(path) or unrotated(path), pattern)
        if not self.report.behind and not self.report.problems:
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
        except OSError as error:  # the spool's fault, not this file's
            raise JobspoolError(explain(error)) from error

    def _visit(self, path: str, base: str, pattern: str) -> None:
        try:
            status = os.stat(path)
            self.report.files += 1
            if status.st_mtime > self.now - DAY:
                self.report.live_directories.add(os.path.dirname(path))
            stamp, settled = self.cursors.glance(path) or ("", False)
            if stamp == stamp_of(status) and (settled or status.st_mtime >= self.now - self.form.revisit_seconds):
                return
            with open_guarded(path) as file:
                cursor = self.cursors.get(path)
                if not (cursor and cursor.inode == str(status.st_ino) and _fits(cursor, file)):
                    cursor = self._after_rotation(path, base, pattern, file)
                self._advance(path, base, pattern, file, cursor)
        except FileNotFoundError:
            self._after_rotation(path, base, pattern, None)
            self.cursors.drop(path)
        except OSError as error:
            self.report.add_error(f"{path_text(path)} was not read: {error.strerror}")

    def _after_rotation(self, path: str, base: str, pattern: str, file: BinaryIO | None) -> Cursor:
        """The file at `path` is new, or not what it was. Finish what it was, and find where to go on in it."""
        before = self.cursors.get(path)
        family, carried = self.cursors.family(base), False
        for other in rotations(path, int(before.inode) if before else None) if path == base else []:
            try:
                with open_guarded(other) as rotated:
                    carried = carried or bool(before and _fits(before, rotated))
                    self._advance(other, base, pattern, rotated, _resumed(family, rotated), rotated_away=True)
            except OSError as error:
                self.report.add_error(f"{path_text(other)} was not read: {error.strerror}")
        if before and before.context and not (carried or (file and _fits(before, file))):
            self.form.abandon(before.context, before.modified, self._emit)
        return _resumed(family, file) if file else Cursor()

    def _advance(
        self, path: str, base: str, pattern: str, file: BinaryIO, cursor: Cursor, rotated_away: bool = False
    ) -> None:
        descriptor = file.fileno()
        status = os.fstat(descriptor)
        log = Log(path_text(base), status.st_uid, status.st_mtime, lambda size, at: os.pread(descriptor, size, at))
        still = status.st_mtime < self.now - SETTLE_SECONDS
        stop = status.st_size if self.budget is None or rotated_away else cursor.offset + self.budget
        cursor.inode, cursor.modified, cursor.stamp, cursor.settled = (str(status.st_ino), status.st_mtime, "", False)
        size = STRETCH_BYTES
        while not cursor.stamp:
            with Rejects(self.store.rejected, path_text(path), self.form.reader) as rejects:
                while not cursor.stamp and self.batch.waiting_bytes < _BATCH_BYTES and cursor.offset <= stop:
                    data = log.read(max(min(size, status.st_size - cursor.offset), 0), cursor.offset)
                    at_end = len(data) < size
                    used = self._read(log, cursor, data, at_end and still, rejects)
                    size = STRETCH_BYTES if used else size * 2
                    if stop_requested():
                        break
                    if at_end and (len(data) <= self.store.limits.record_bytes or used in (0, len(data))):
                        cursor.stamp, cursor.settled = stamp_of(status), still or used == len(data)
            self.report.rejected += rejects.count
            # If the file shrank under us, what was read says nothing of what is there now.
            cursor.anchor = anchor_of(descriptor, cursor.offset)
            if os.fstat(descriptor).st_size < status.st_size:
                cursor.anchor = b""
            self.cursors.put(path, base, pattern, cursor)
            if self.batch.waiting_bytes >= _BATCH_BYTES:
                self._save()
            if not cursor.stamp and (cursor.offset > stop or stop_requested()):
                self.report.behind = True
                return

    def _read(self, log: Log, cursor: Cursor, data: bytes, final: bool, rejects: Rejects) -> int:
        stretch = Stretch(data, cursor.offset, cursor.line, final)
        used, cursor.context = self.form.read(log, stretch, cursor.context, self._emit, rejects)
        limit = self.store.limits.record_bytes
        if not used and len(data) > limit:
            used = data.rfind(b"\n", 0, limit) + 1 or data.find(b"\n") + 1 or len(data)
            rejects.refuse(cursor.line, f"an entry of over {limit} bytes (limits.record_size)", [data[:used]])
        cursor.offset += used
        cursor.line += data.count(b"\n", 0, used)
        self.report.bytes_read += used
        return used


def _fits(cursor: Cursor, file: BinaryIO) -> bool:
    return anchor_of(file.fileno(), cursor.offset) == cursor.anchor


def _resumed(family: list[Cursor], file: BinaryIO) -> Cursor:
    return next((replace(cursor) for cursor in family if _fits(cursor, file)), Cursor())

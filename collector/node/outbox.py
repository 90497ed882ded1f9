"""Writing to the outbox, and keeping it within `agent.outbox_cap`.

Before any record is deleted, a loss notice is written: a heartbeat with the role `outbox` that counts the lost records.
"""

import logging
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from collector.node.hook_drafts import is_hook_draft
from spool.batch import deliver
from spool.durable import DRAFT_PREFIX
from spool.errors import JobspoolError, explain
from spool.hints import hint_of
from spool.intake.read import IgnoredRejections, Intake
from spool.producers import open_regular
from spool.records.decode import decode
from spool.records.heartbeat import Dropped, Heartbeat
from spool.records.record import Record, make_record
from spool.records.times import DAY, moment
from spool.ship import waiting_files
from spool.store import Store

log = logging.getLogger(__name__)

#: How much is kept in memory while the outbox cannot be written.
_MAX_UNWRITTEN_BYTES = 8 << 20
_BLOCK_BYTES = 4096
#: A full outbox is reduced to this fraction of its limit, so that the next write does not fill it again.
_TRIMMED_FRACTION = 0.9
#: These record types are small, and explain the others or are awaited by users, so they are deleted last.
_DELETED_LAST = frozenset({"heartbeat", "hook", "error", "hardware", "mail"})


class _LostRecords:
    """The number and time span of the lost records of each type."""

    def __init__(self) -> None:
        self.by_type: dict[str, Dropped] = {}

    def add(self, record: Record) -> None:
        """Count a lost record. For a loss notice, count the records that it reports instead."""
        record_time = moment(record.seconds)
        reported = decode(record.line, Heartbeat).dropped if record.kind == "heartbeat" else []
        for loss in reported or [Dropped(record.kind, records=1, first=record_time, last=record_time)]:
            if earlier := self.by_type.get(loss.type):
                loss = Dropped(
                    loss.type,
                    records=earlier.records + loss.records,
                    first=min(earlier.first, loss.first),
                    last=max(earlier.last, loss.last),
                )
            self.by_type[loss.type] = loss


class Outbox:
    def __init__(self, store: Store, cluster: str, node: str, cap_bytes: float) -> None:
        self._store = store
        self._cluster = cluster
        self._node = node
        self.cap_bytes = cap_bytes
        #: An upper bound on the size of our own files. Shipping does not lower it, so at the limit it is measured.
        self._estimated_bytes = math.inf
        self._unwritten: list[Record] = []
        self._lost_in_memory = _LostRecords()
        #: The error message of the last write, if that failed.
        self.problem: str | None = None

    def write(self, records: Iterable[Record]) -> None:
        """Write the records as one file. If that fails, keep them in memory and try again at the next call."""
        self._unwritten += records
        unwritten_bytes = sum(len(record.line) for record in self._unwritten)
        try:
            path = deliver(self._store.outbox, "", [*self._unwritten, *self._loss_notice(self._lost_in_memory)])
            self._unwritten = []
            self._lost_in_memory = _LostRecords()
            self.problem = None
            if path:
                self._estimated_bytes += unwritten_bytes + _BLOCK_BYTES
            if self._estimated_bytes > self.cap_bytes:
                self._trim()
        except (OSError, JobspoolError) as error:
            problem = f"Cannot write to the outbox: {explain(error)}"
            if self.problem is None:
                log.error("%s", problem)
            self.problem = problem
            while self._unwritten and unwritten_bytes > _MAX_UNWRITTEN_BYTES:
                oldest = self._unwritten.pop(0)
                unwritten_bytes -= len(oldest.line)
                self._lost_in_memory.add(oldest)

    def forget_size(self) -> None:
        """Make the next write measure the outbox. Call this after other code has written to it."""
        self._estimated_bytes = math.inf

    def _loss_notice(self, lost: _LostRecords) -> list[Record]:
        """Return a list with the loss notice, or an empty list if nothing was lost."""
        dropped = list(lost.by_type.values())
        if not dropped:
            return []
        return [make_record(Heartbeat(moment(time.time()), self._cluster, self._node, "outbox", dropped=dropped))]

    def _trim(self) -> None:
        """Measure the outbox. If it is over its limit, write a loss notice and delete the least important files."""
        directory = self._store.outbox.path
        _delete_old_drafts(directory)
        bytes_by_name = _disk_usage_by_name(directory)
        self._estimated_bytes = sum(bytes_by_name.values())
        if self._estimated_bytes <= self.cap_bytes:
            return
        lost, to_delete = _LostRecords(), []
        intake = Intake(self._cluster, self._store.limits)
        # All earlier loss notices are merged into the new one. Otherwise they could take the space of the samples.
        notices = {name for name in bytes_by_name if _is_loss_notice(directory / name)}
        for name in sorted(bytes_by_name, key=lambda name: (name not in notices, _importance(name))):
            if name not in notices and self._estimated_bytes + _BLOCK_BYTES <= _TRIMMED_FRACTION * self.cap_bytes:
                break
            with suppress(OSError), open_regular(directory / name) as file:
                for record in intake.records(file, IgnoredRejections()):
                    lost.add(record)
                to_delete.append(name)
                self._estimated_bytes -= bytes_by_name[name]
        deliver(self._store.outbox, "", self._loss_notice(lost))
        self._estimated_bytes += _BLOCK_BYTES
        for name in to_delete:
            (directory / name).unlink(missing_ok=True)
        log.warning(
            "The outbox %s reached agent.outbox_cap, so its oldest records were deleted. "
            "Check that this node can write to the spool",
            directory,
        )


def _delete_old_drafts(directory: Path) -> None:
    """Delete unfinished files that are over a day old. The hook's drafts are kept, because shipping recovers them."""
    for draft in directory.glob(f"{DRAFT_PREFIX}*"):
        with suppress(FileNotFoundError):
            if not is_hook_draft(draft.name) and draft.lstat().st_mtime < time.time() - DAY:
                draft.unlink()


def _disk_usage_by_name(directory: Path) -> dict[str, int]:
    """Return the size in bytes of each file that waits to be shipped, rounded up to whole blocks."""
    sizes = {}
    for name in waiting_files(directory):
        with suppress(FileNotFoundError):
            sizes[name] = math.ceil((directory / name).lstat().st_size / _BLOCK_BYTES) * _BLOCK_BYTES
    return sizes


def _is_loss_notice(path: Path) -> bool:
    hint = hint_of(path.name)
    if hint is not None and hint.kinds == {"heartbeat"}:
        with suppress(OSError), open_regular(path) as file:
            return all(b'"role":"outbox"' in line for line in file.read().splitlines())
    return False


class _Importance(NamedTuple):
    """The sort key for deleting files. The oldest samples come first."""

    deleted_last: bool
    first_hour: int
    #: The last part of the file's name, which starts with the time of writing.
    name_suffix: str


def _importance(name: str) -> _Importance:
    hint = hint_of(name)
    return _Importance(
        deleted_last=hint is not None and bool(hint.kinds) and hint.kinds <= _DELETED_LAST,
        first_hour=hint.first_hour if hint else 0,
        name_suffix=name.rpartition("-")[2],
    )

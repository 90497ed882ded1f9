"""Writing to the outbox, and keeping it under its cap. Every loss is recorded before it happens."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from collector.node.hook_drafts import is_hook_draft
from spool.batch import deliver
from spool.durable import DRAFT_PREFIX
from spool.errors import JobspoolError, explain
from spool.hints import hint_of
from spool.intake.read import Intake, Unkept
from spool.producers import open_regular
from spool.records.decode import decode
from spool.records.heartbeat import Dropped, Heartbeat
from spool.records.record import Record, make_record
from spool.records.times import DAY, moment
from spool.ship import waiting_files
from spool.store import Store

log = logging.getLogger(__name__)

#: What is held in memory while the outbox itself cannot be written.
_MOST_UNWRITTEN_BYTES = 8 << 20
_BLOCK_BYTES = 4096
#: These are small and explain the rest, so they go last.
_PRECIOUS = frozenset({"heartbeat", "hook", "error", "hardware"})


class _Losses:
    def __init__(self) -> None:
        self.by_type: dict[str, Dropped] = {}

    def add(self, record: Record) -> None:
        when = moment(record.seconds)
        carried = decode(record.line, Heartbeat).dropped if record.kind == "heartbeat" else []
        for loss in carried or [Dropped(record.kind, 1, when, when)]:
            before = self.by_type.get(loss.type, Dropped(loss.type, 0, loss.first, loss.last))
            span = min(before.first, loss.first), max(before.last, loss.last)
            self.by_type[loss.type] = Dropped(loss.type, before.records + loss.records, *span)


class Outbox:
    def __init__(self, store: Store, cluster: str, node: str, cap_bytes: float) -> None:
        self._store = store
        self._cluster = cluster
        self._node = node
        self.cap_bytes = cap_bytes
        #: Never below the truth for our own files. Shipping lowers the truth, so it is measured when at the cap.
        self._estimate = float("inf")
        self._unwritten: list[Record] = []
        self._lost_in_memory = _Losses()
        self.problem: str | None = None

    def write(self, records: Iterable[Record]) -> None:
        """What cannot be written now is tried again with the next records."""
        self._unwritten += records
        size = sum(len(record.line) for record in self._unwritten)
        try:
            path = deliver(self._store.outbox, "", [*self._unwritten, *self._notice(self._lost_in_memory)])
            self._unwritten, self._lost_in_memory, self.problem = [], _Losses(), None
            self._estimate += size + _BLOCK_BYTES if path else 0
            if self._estimate > self.cap_bytes:
                self._trim()
        except (OSError, JobspoolError) as error:
            if self.problem is None:
                log.error("the outbox cannot be written: %s", explain(error))
            self.problem = f"the outbox cannot be written: {explain(error)}"
            while self._unwritten and size > _MOST_UNWRITTEN_BYTES:
                size -= len(self._unwritten[0].line)
                self._lost_in_memory.add(self._unwritten.pop(0))

    def measure_anew(self) -> None:
        """At the next write, as something else has written here."""
        self._estimate = float("inf")

    def _notice(self, losses: _Losses) -> list[Record]:
        dropped = list(losses.by_type.values())
        beat = Heartbeat(moment(time.time()), self._cluster, self._node, "outbox", dropped=dropped)
        return [make_record(beat)] if dropped else []

    def _trim(self) -> None:
        directory = self._store.outbox.path
        for draft in directory.glob(f"{DRAFT_PREFIX}*"):
            with suppress(FileNotFoundError):
                if not is_hook_draft(draft.name) and draft.lstat().st_mtime < time.time() - DAY:
                    draft.unlink()
        sizes = {}
        for name in waiting_files(directory):
            with suppress(FileNotFoundError):
                sizes[name] = -(-(directory / name).lstat().st_size // _BLOCK_BYTES) * _BLOCK_BYTES
        self._estimate = sum(sizes.values())
        if self._estimate <= self.cap_bytes:
            return
        losses, doomed = _Losses(), []
        intake = Intake(self._cluster, self._store.limits)
        # Earlier notices are summed into the new one, so that they cannot crowd out the samples.
        notices = {name for name in sizes if _is_notice(directory / name)}
        for name in sorted(sizes, key=lambda name: (name not in notices, _worth(name))):
            if name not in notices and self._estimate + _BLOCK_BYTES <= 0.9 * self.cap_bytes:  # room for a while
                break
            with suppress(OSError), open_regular(directory / name) as file:
                for record in intake.records(file, Unkept()):
                    losses.add(record)
                doomed.append(name)
                self._estimate -= sizes[name]
        deliver(self._store.outbox, "", self._notice(losses))
        self._estimate += _BLOCK_BYTES
        for name in doomed:
            (directory / name).unlink(missing_ok=True)
        log.warning("the outbox is at its cap (agent.outbox_cap): its oldest records were dropped")


def _is_notice(path: Path) -> bool:
    hint = hint_of(path.name)
    if hint is not None and hint.kinds == {"heartbeat"}:
        with suppress(OSError), open_regular(path) as file:
            return all(b'"role":"outbox"' in line for line in file.read().splitlines())
    return False


def _worth(name: str) -> tuple[bool, int, str]:
    """The least first: the oldest samples."""
    hint = hint_of(name)
    precious = hint is not None and bool(hint.kinds) and hint.kinds <= _PRECIOUS
    return precious, hint.first_hour if hint else 0, name.rpartition("-")[2]

"""Writing records into the spool or the outbox."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from spool.durable import Draft, sync_directory
from spool.hints import Hint, hinted_name
from spool.records.record import Record
from spool.records.times import hour_of
from spool.store import Directory


class Batch(AbstractContextManager["Batch"]):
    """Records that become visible together, as one file, at each `publish`. The rest is discarded."""

    def __init__(self, directory: Directory, producer: str = "") -> None:
        self._directory = directory
        self._producer = producer
        self._draft: Draft | None = None
        self._hours: set[int] = set()
        self._kinds: set[str] = set()
        self.records = 0

    @property
    def waiting_bytes(self) -> int:
        return self._draft.size if self._draft else 0

    def add(self, record: Record) -> None:
        if self._draft is None:
            self._draft = Draft(self._directory.subdirectory(self._producer))
        self._draft.write(record.line + b"\n")
        self._hours.add(hour_of(record.seconds))
        self._kinds.add(record.kind)
        self.records += 1

    def publish(self) -> Path | None:
        if self._draft is None:
            return None
        path = self._draft.publish(hinted_name(Hint(min(self._hours), max(self._hours), frozenset(self._kinds))))
        self._draft, self._hours, self._kinds = None, set(), set()
        self._directory.readable()  # had it been unmounted meanwhile, the file would lie in the mount point
        return path

    def __exit__(self, *details: object) -> None:
        if self._draft is not None:
            self._draft.discard()


def deliver(directory: Directory, producer: str, records: Iterable[Record]) -> Path | None:
    """Write all of the records durably, or none."""
    with Batch(directory, producer) as batch:
        for record in records:
            batch.add(record)
        return batch.publish()


def sync_delivered(directory: Directory, producer: str) -> None:
    """Before trusting the files of a writer that died, perhaps between a rename and its sync."""
    with suppress(FileNotFoundError):
        sync_directory(directory.readable() / producer)

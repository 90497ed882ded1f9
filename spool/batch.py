"""Writing records into the spool or the outbox."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from spool.durable import Draft, sync_directory
from spool.hints import FileNameHint, hinted_name
from spool.records.record import Record
from spool.records.times import hour_of
from spool.store import Directory


class Batch(AbstractContextManager["Batch"]):
    """Collects records into one file, which `publish` makes visible. Unpublished records are discarded on exit."""

    def __init__(self, directory: Directory, producer: str = "") -> None:
        self._directory = directory
        self._producer = producer
        self._draft: Draft | None = None
        self._hours: set[int] = set()
        self._kinds: set[str] = set()
        self.records = 0

    @property
    def waiting_bytes(self) -> int:
        """The size of the records that are not yet published."""
        return self._draft.size if self._draft else 0

    def add(self, record: Record) -> None:
        if self._draft is None:
            self._draft = Draft(self._directory.subdirectory(self._producer))
        self._draft.write(record.line + b"\n")
        self._hours.add(hour_of(record.seconds))
        self._kinds.add(record.kind)
        self.records += 1

    def publish(self) -> Path | None:
        """Make the added records durable and visible. Return the new file, or None if there were no records."""
        if self._draft is None:
            return None
        hint = FileNameHint(first_hour=min(self._hours), last_hour=max(self._hours), kinds=frozenset(self._kinds))
        path = self._draft.publish(hinted_name(hint))
        self._draft, self._hours, self._kinds = None, set(), set()
        self._directory.readable()  # fails if it was unmounted meanwhile, and the file went into the mount point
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
    """Make a producer's files durable. Call this before relying on them: the writer may have died before its sync."""
    with suppress(FileNotFoundError):
        sync_directory(directory.readable() / producer)

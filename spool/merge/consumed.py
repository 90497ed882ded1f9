"""Tracking the spool files that have been read, and deleting them once their records are durable."""

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from spool.hints import hint_of
from spool.producers import Producer


class ConsumedFiles(AbstractContextManager["ConsumedFiles"]):
    """A list of files to delete. A long list is kept in a temporary file, to limit memory use."""

    def __init__(self, spool: Path, scratch_directory: Path, add_error: Callable[[str], None]) -> None:
        self._spool = spool
        self._add_error = add_error
        self._list = tempfile.SpooledTemporaryFile(1 << 20, prefix=".scratch-", dir=str(scratch_directory))  # noqa: SIM115

    def add(self, producer: str, sizes: dict[str, int]) -> None:
        """Add some of a producer's files to the list, with the size that each had when it was read."""
        # Unlike msgspec, the standard json module accepts a name that is not UTF-8.
        self._list.write(json.dumps((producer, sizes)).encode() + b"\n")

    def remove_all(self) -> None:
        self._list.seek(0)
        for directory, sizes in map(json.loads, self._list):
            with suppress(FileNotFoundError), Producer(self._spool, directory) as producer:
                for name, size in sizes.items():
                    self._remove(producer, name, size)
        self._list.seek(0)
        self._list.truncate()

    def _remove(self, producer: Producer, name: str, size: int) -> None:
        """Delete a file, unless it has grown. jobspool never appends to its own files, but another program might."""
        try:
            if hint_of(name) or os.lstat(name, dir_fd=producer.fd).st_size == size:
                os.unlink(name, dir_fd=producer.fd)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._add_error(f"{producer.label(name)} was merged, but could not be deleted: {error.strerror}")

    def __exit__(self, *details: object) -> None:
        self._list.close()

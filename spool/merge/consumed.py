"""Tracking the spool files that have been read, and deleting them once their records are durable."""

import itertools
import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from spool.producers import Producer


class _ConsumedFile(NamedTuple):
    producer: str
    name: str
    size: int | None


class ConsumedFiles(AbstractContextManager["ConsumedFiles"]):
    """A list of files to delete. A long list is kept in a temporary file, to limit memory use."""

    def __init__(self, spool: Path, scratch_directory: Path, add_error: Callable[[str], None]) -> None:
        self._spool = spool
        self._add_error = add_error
        self._list = tempfile.SpooledTemporaryFile(1 << 20, prefix=".scratch-", dir=str(scratch_directory))  # noqa: SIM115

    def add(self, producer: str, name: str, size: int | None) -> None:
        """Add a file to the list.

        If `size` is given and the file's size later differs, the file is not deleted. Its producer has broken the
        spool's protocol and is still writing to it.
        """
        fields = (os.fsencode(producer).hex(), os.fsencode(name).hex(), "" if size is None else str(size))
        self._list.write(" ".join(fields).encode() + b"\n")

    def remove_all(self) -> None:
        self._list.seek(0)
        for directory, files in itertools.groupby(map(_parse_line, self._list), key=lambda file: file.producer):
            with suppress(FileNotFoundError), Producer(self._spool, directory) as producer:
                for file in files:
                    self._remove(producer, file.name, file.size)
        self._list.seek(0)
        self._list.truncate()

    def _remove(self, producer: Producer, name: str, size: int | None) -> None:
        try:
            if size is None or os.lstat(name, dir_fd=producer.fd).st_size == size:
                os.unlink(name, dir_fd=producer.fd)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._add_error(f"{producer.label(name)} was merged, but could not be deleted: {error.strerror}")

    def __exit__(self, *details: object) -> None:
        self._list.close()


def _parse_line(line: bytes) -> _ConsumedFile:
    """Parse a line that `add` wrote. Names are in hex, because they can contain spaces and newlines."""
    producer, name, size = line[:-1].decode().split(" ")
    return _ConsumedFile(_name_from_hex(producer), _name_from_hex(name), int(size) if size else None)


def _name_from_hex(digits: str) -> str:
    return os.fsdecode(bytes.fromhex(digits))

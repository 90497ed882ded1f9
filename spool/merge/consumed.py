"""The spool files that have been read, to be removed once their records are durable."""

import itertools
import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from spool.producers import Producer


class Consumed(AbstractContextManager["Consumed"]):
    """The list itself goes to disk when it is long."""

    def __init__(self, spool: Path, scratch_directory: Path, complain: Callable[[str], None]) -> None:
        self._spool = spool
        self._complain = complain
        self._list = tempfile.SpooledTemporaryFile(1 << 20, prefix=".scratch-", dir=str(scratch_directory))  # noqa: SIM115

    def add(self, producer: str, name: str, size: int | None) -> None:
        """With a `size`, the file is kept if that has changed: someone broke the protocol and still writes."""
        fields = (os.fsencode(producer).hex(), os.fsencode(name).hex(), "" if size is None else str(size))
        self._list.write(" ".join(fields).encode() + b"\n")

    def remove_all(self) -> None:
        self._list.seek(0)
        rows = (line[:-1].decode().split(" ") for line in self._list)
        for directory, files in itertools.groupby(rows, key=lambda row: row[0]):
            with suppress(FileNotFoundError), Producer(self._spool, _name(directory)) as producer:
                for _, name, size in files:
                    self._remove(producer, _name(name), size)
        self._list.seek(0)
        self._list.truncate()

    def _remove(self, producer: Producer, name: str, size: str) -> None:
        try:
            if not size or os.lstat(name, dir_fd=producer.fd).st_size == int(size):
                os.unlink(name, dir_fd=producer.fd)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._complain(f"{producer.label(name)} was merged but cannot be removed: {error.strerror}")

    def __exit__(self, *details: object) -> None:
        self._list.close()


def _name(digits: str) -> str:
    return os.fsdecode(bytes.fromhex(digits))

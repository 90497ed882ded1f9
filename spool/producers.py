"""The producers' directories in the spool.

Many hosts can write there. So files are opened relative to a directory descriptor, and no symbolic link is followed.
"""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from spool.errors import explain
from spool.text import path_text

#: The directory where the merge puts records that it cannot archive yet. Readers must list it last.
HELD = "_held"

_SMALL_FILE_BYTES = 1 << 20
_FILE_TYPE_NAMES = {
    stat.S_IFLNK: "a symbolic link",
    stat.S_IFIFO: "a FIFO",
    stat.S_IFSOCK: "a socket",
    stat.S_IFDIR: "a directory",
}


def file_type_name(mode: int) -> str:
    """Return the type of a file that is not regular, in words such as "a FIFO"."""
    return _FILE_TYPE_NAMES.get(stat.S_IFMT(mode), "a device")


def _open(name: str | Path, dir_fd: int | None) -> tuple[int, int]:
    """Open a regular file, and return its descriptor and its size."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=dir_fd)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, f"Not a regular file, but {file_type_name(status.st_mode)}", str(name))
    return descriptor, status.st_size


def open_regular(name: str | Path, dir_fd: int | None = None) -> BinaryIO:
    """Open a file for reading without following a link or waiting on a FIFO."""
    return open(_open(name, dir_fd)[0], "rb", buffering=0)


def open_input(name: str, dir_fd: int) -> tuple[BinaryIO, int]:
    """Like `open_regular`, but also return the size.

    A small file is read with one call, because each call to a shared file system is a network round trip.
    """
    descriptor, size = _open(name, dir_fd)
    if size < _SMALL_FILE_BYTES:
        try:
            data = os.pread(descriptor, size + 1, 0)
        except OSError:
            os.close(descriptor)
            raise
        if len(data) == size:
            os.close(descriptor)
            return io.BytesIO(data), size
    return open(descriptor, "rb", buffering=0), size


class Producer(AbstractContextManager["Producer"]):
    """A producer's open directory. The empty name means the spool directory itself, which may also hold files."""

    def __init__(self, spool: Path, name: str) -> None:
        self.name = name
        self._spool = spool
        self.fd = os.open(
            f"{spool}/{name}" if name else spool, os.O_RDONLY | os.O_DIRECTORY | (os.O_NOFOLLOW if name else 0)
        )

    def entries(self) -> Iterator[os.DirEntry[str]]:
        """Yield the directory's entries. At the top of the spool, skip the producers' directories."""
        with os.scandir(self.fd) as entries:
            yield from entries if self.name else (e for e in entries if not e.is_dir(follow_symlinks=False))

    def label(self, name: str) -> str:
        """Return a file's path for messages, such as `spool/c1/a.jsonl`."""
        directory = f"{self._spool.name}/{self.name}" if self.name else self._spool.name
        return path_text(f"{directory}/{name}")

    def __exit__(self, *details: object) -> None:
        os.close(self.fd)


def producers(spool: Path, on_error: Callable[[str], None]) -> Iterator[Producer]:
    """Yield each producer, and close it before the next. Report and skip one that cannot be opened."""
    for name in _producer_names(spool):
        try:
            producer = Producer(spool, name)
        except FileNotFoundError:
            continue
        except OSError as error:
            on_error(path_text(explain(error)))
            continue
        with producer:
            yield producer


def _producer_names(spool: Path) -> list[str]:
    try:
        with os.scandir(spool) as entries:
            names = [e.name for e in entries if e.name[0] != "." and e.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []
    ordered = ["", *sorted(set(names) - {HELD})]
    if not (spool / HELD).is_symlink():
        ordered.append(HELD)  # even if it was not listed: the merge may create it while we read
    return ordered

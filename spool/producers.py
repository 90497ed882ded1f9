"""The spool's directories. Many hosts write there, so everything goes by descriptor and no link is followed."""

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

#: Where the merge puts back records that are not yet due. Readers must list it last.
HELD = "_held"

_SMALL_BYTES = 1 << 20
_SPECIAL = {
    stat.S_IFLNK: "a symbolic link",
    stat.S_IFIFO: "a FIFO",
    stat.S_IFSOCK: "a socket",
    stat.S_IFDIR: "a directory",
}


def special_kind(mode: int) -> str:
    return _SPECIAL.get(stat.S_IFMT(mode), "a device")


def _open(name: str | Path, dir_fd: int | None) -> tuple[int, int]:
    """The descriptor and the size."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=dir_fd)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, f"is {special_kind(status.st_mode)}, and only regular files are read", str(name))
    return descriptor, status.st_size


def open_regular(name: str | Path, dir_fd: int | None = None) -> BinaryIO:
    """Open a file for reading without following a link or waiting on a FIFO."""
    return open(_open(name, dir_fd)[0], "rb", buffering=0)


def open_input(name: str, dir_fd: int) -> tuple[BinaryIO, int]:
    """Likewise, with its size. A small file is read at once, as each call to a shared file system is a round trip."""
    descriptor, size = _open(name, dir_fd)
    if size < _SMALL_BYTES:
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
    """An open producer's directory. The empty name is the spool's own top, where files are accepted too."""

    def __init__(self, spool: Path, name: str) -> None:
        self.name = name
        self._prefix = f"{spool.name}/{name}/" if name else f"{spool.name}/"
        self.fd = os.open(spool / name, os.O_RDONLY | os.O_DIRECTORY | (os.O_NOFOLLOW if name else 0))

    def entries(self) -> Iterator[os.DirEntry[str]]:
        with os.scandir(self.fd) as entries:
            yield from (e for e in entries if self.name or not e.is_dir(follow_symlinks=False))

    def label(self, name: str) -> str:
        return path_text(self._prefix + name)

    def __exit__(self, *details: object) -> None:
        os.close(self.fd)


def producers(spool: Path, complain: Callable[[str], None]) -> Iterator[Producer]:
    """Each producer in turn, open until the next is asked for. One that cannot be opened is reported."""
    for name in _names(spool):
        try:
            producer = Producer(spool, name)
        except FileNotFoundError:
            continue
        except OSError as error:
            complain(path_text(explain(error)))
            continue
        with producer:
            yield producer


def _names(spool: Path) -> list[str]:
    try:
        with os.scandir(spool) as entries:
            names = [e.name for e in entries if e.name[0] != "." and e.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []
    return ["", *sorted(set(names) - {HELD}), *([] if (spool / HELD).is_symlink() else [HELD])]

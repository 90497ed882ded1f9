"""The spool's folders. Many hosts write there, so everything goes by descriptor and no link is followed."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from spool.errors import explain
from spool.records.names import path_text

#: Where the merge puts back records that are not yet due. Readers must list it last.
HELD = "_held"

_SPECIAL = {
    stat.S_IFLNK: "a symbolic link",
    stat.S_IFIFO: "a FIFO",
    stat.S_IFSOCK: "a socket",
    stat.S_IFDIR: "a folder",
}


def special_kind(mode: int) -> str:
    return _SPECIAL.get(stat.S_IFMT(mode), "a device")


def open_regular(name: str | Path, dir_fd: int | None = None) -> BinaryIO:
    """Open a file for reading without following a link or waiting on a FIFO."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=dir_fd)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, f"is {special_kind(mode)}, and only regular files are read", str(name))
    return open(descriptor, "rb", buffering=0)


class Producer(AbstractContextManager["Producer"]):
    """An open producer's folder. The empty name is the spool's own top, where files are accepted too."""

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

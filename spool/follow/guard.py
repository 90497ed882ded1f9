"""Opening a file in a directory that users can write, without being led to someone else's."""

import errno
import os
import stat
from pathlib import PurePath
from typing import BinaryIO

from spool.producers import open_regular

_MOST_LINKS = 40


def open_guarded(path: str) -> BinaryIO:
    """A link is followed only to a file of the link's owner. Root's links to directories are the site's own."""
    steps = list(PurePath(os.path.abspath(path)).parts)
    owners: list[int] = []
    links = 0
    directory = os.open("/", os.O_PATH)
    try:
        while True:
            name = steps.pop(0)
            step = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
            status = os.fstat(step)
            if stat.S_ISLNK(status.st_mode):
                try:
                    target = os.readlink("", dir_fd=step)
                finally:
                    os.close(step)
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                if status.st_uid or not steps:
                    owners.append(status.st_uid)
                steps[:0] = PurePath(target).parts or (".",)
            elif steps:
                os.close(directory)
                directory = step
            else:
                os.close(step)
                file = open_regular(name, directory)
                break
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(directory)
    owner = os.fstat(file.fileno()).st_uid
    if strangers := [uid for uid in owners if uid != owner]:
        file.close()
        raise OSError(errno.EPERM, f"a link of user {strangers[0]} leads to a file of user {owner}", path)
    return file

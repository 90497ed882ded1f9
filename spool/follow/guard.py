"""Safely opening a file in a directory where a user could put a symbolic link to another user's file."""

import errno
import os
import stat
from pathlib import PurePath
from typing import BinaryIO

from spool.producers import open_regular

_MAX_LINKS = 40


def open_checking_links(path: str) -> BinaryIO:
    """Open a regular file. Raise PermissionError if a symbolic link in the path has another owner than the file.

    A link to a directory is allowed if the user root owns it, because such links are part of the site's own layout.
    """
    remaining = list(PurePath(os.path.abspath(path)).parts)
    link_owners: list[int] = []
    links = 0
    directory = os.open("/", os.O_PATH)
    try:
        while True:
            name = remaining.pop(0)
            descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
            status = os.fstat(descriptor)
            if stat.S_ISLNK(status.st_mode):
                try:
                    target = os.readlink("", dir_fd=descriptor)
                finally:
                    os.close(descriptor)
                links += 1
                if links > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                is_roots_directory_link = status.st_uid == 0 and bool(remaining)
                if not is_roots_directory_link:
                    link_owners.append(status.st_uid)
                remaining[:0] = PurePath(target).parts or (".",)  # continue with the link's target
            elif remaining:
                os.close(directory)
                directory = descriptor
            else:
                os.close(descriptor)
                file = open_regular(name, directory)
                break
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(directory)
    owner = os.fstat(file.fileno()).st_uid
    if other_owners := [uid for uid in link_owners if uid != owner]:
        file.close()
        reason = f"A symbolic link of user {other_owners[0]} points to a file of user {owner}. "
        reason += "The link and the file must have the same owner"
        raise OSError(errno.EPERM, reason, path)
    return file

"""Locks that the kernel drops when their holder dies. The files stay, and mean nothing by themselves."""

import errno
import fcntl
import logging
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spool.control import lock_wait_seconds
from spool.durable import open_own
from spool.errors import BusyError, JobspoolError

log = logging.getLogger(__name__)

#: A `struct flock`: type, whence, start, length (0 is to the end) and pid, padded as in C.
_WHOLE_FILE = struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


@contextmanager
def locked(path: Path, work: str) -> Iterator[None]:
    """Hold the lock. It spans hosts on NFS, and on Lustre mounted with `flock`.

    Raises BusyError if it is taken and was not to be waited for, and JobspoolError if waiting was in vain.
    """
    wait_seconds = lock_wait_seconds()
    descriptor = open_own(path)
    try:
        deadline = time.monotonic() + wait_seconds
        if not _take(descriptor, path):
            if wait_seconds:
                log.info("waiting for another %s to end", work)
            while not _take(descriptor, path):
                if time.monotonic() >= deadline:
                    raise (JobspoolError if wait_seconds else BusyError)(f"another {work} is running (it holds {path})")
                time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int, path: Path) -> bool:
    """Take both kinds of lock, or neither.

    On an NFS server's own disk, only a byte-range lock excludes the clients. Release 0.1 takes only `flock`.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        except OSError:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            raise
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise JobspoolError(f"{path} cannot be locked ({error.strerror}): is it mounted with locks?") from None
    return True

"""File locks. The kernel releases a lock when its process dies, so a lock file that is left behind does no harm."""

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
from spool.durable import open_private_file
from spool.errors import BusyError, JobspoolError

log = logging.getLogger(__name__)

#: A `struct flock`: type, whence, start, length (0 is to the end) and pid, padded as in C.
_WHOLE_FILE = struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


@contextmanager
def locked(path: Path, work: str) -> Iterator[None]:
    """Hold the lock during a `with` block. It works across hosts on NFS, and on Lustre mounted with `flock`.

    `work` names the holder in messages. If another process holds the lock, this raises BusyError. Inside
    `waiting_for_locks` it waits instead, and raises JobspoolError if the wait times out.
    """
    wait_seconds = lock_wait_seconds()
    descriptor = open_private_file(path)
    try:
        deadline = time.monotonic() + wait_seconds
        if not _try_lock(descriptor, path):
            if wait_seconds:
                log.info("Waiting for another %s to finish", work)
            while not _try_lock(descriptor, path):
                if time.monotonic() >= deadline:
                    error_class = JobspoolError if wait_seconds else BusyError
                    raise error_class(f"Another {work} is running and holds the lock {path}. Try again later")
                time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, path: Path) -> bool:
    """Take both a `flock` and a byte-range lock, or neither. Return whether they were taken.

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
        raise JobspoolError(
            f"{path} cannot be locked: {error.strerror}. Mount its file system with lock support"
        ) from None
    return True

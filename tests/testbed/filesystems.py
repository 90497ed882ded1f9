"""File systems that misbehave, in a mount namespace of their own."""

import ctypes
import os
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def broken(directory, how, enter=()):
    """Yields the prefix that runs a command where `directory` is read-only, full or hanging until the block ends.

    With `enter`, the mount is made in that prefix's namespace, and not in a new one.
    """
    from tests.support import missing, need_root  # not at the top: this file is also run as a script

    need_root()
    if how == "hanging" and not os.path.exists("/dev/fuse"):
        missing("/dev/fuse is not there")
    where = enter or ["unshare", "--mount"]
    command = [*where, sys.executable, __file__, str(directory), how]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield list(enter) or ["nsenter", "-m", "-t", str(holder.pid), f"--wd={os.getcwd()}"]


def _hold(directory, how):
    """A FUSE mount that nobody serves hangs every call, as a dead NFS server does."""
    libc = ctypes.CDLL(None, use_errno=True)
    if how == "hanging":
        options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0,allow_other"
    else:
        options = "size=4k,nr_inodes=1"
    kind = b"fuse" if how == "hanging" else b"tmpfs"
    if libc.mount(b"none", directory.encode(), kind, int(how == "read-only"), options.encode()):
        raise OSError(ctypes.get_errno(), "mount failed")
    print("mounted", flush=True)
    sys.stdin.read()
    libc.umount2(directory.encode(), 2)


if __name__ == "__main__":
    _hold(*sys.argv[1:])

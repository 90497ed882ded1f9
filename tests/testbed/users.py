"""Unix accounts that exist only in a mount namespace, and running a function as one of them."""

import codecs
import ctypes
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)
#: A forked process finds its work here, because a closure cannot be pickled.
_pending = []


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _run_pending():
    return _pending[-1]()


class UserDatabase:
    """The host's /etc/passwd, and the users in `uids`. Change `uids` to add, remove or rename one."""

    def __init__(self, directory, uids):
        self.uids = dict(uids)
        #: A lookup then never returns, as with a directory server that hangs.
        self.hangs = False
        #: Directories to cover with a new file system, and its type.
        self.mounts = {}
        #: A test cluster, whose network the function can then use.
        self.cluster = None
        self._file = directory / "passwd"

    def run_as(self, uid, function):
        """Call the function in a new process with this uid and no privileges, and return its result."""
        self._write()
        _pending.append(lambda: self._enter(uid) or function())
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                return pool.submit(_run_pending).result(120)
        finally:
            _pending.pop()

    def _write(self):
        self._file.unlink(missing_ok=True)
        if self.hangs:
            os.mkfifo(self._file)
        else:
            lines = [f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in self.uids.items()]
            self._file.write_text(Path("/etc/passwd").read_text() + "".join(lines))
        self._file.chmod(0o644)

    def _enter(self, uid):
        _check(_libc.unshare(_CLONE_NEWNS))
        _check(_libc.mount(None, b"/", None, _RECURSIVE | _PRIVATE, None))
        _check(_libc.mount(bytes(self._file), b"/etc/passwd", None, _BIND, None))
        for directory, kind in self.mounts.items():
            _check(_libc.mount(b"none", bytes(directory), kind.encode(), 0, None))
            os.chown(directory, uid, uid)
        if self.cluster:
            init = (self.cluster.directory / "init.pid").read_text().strip()
            _check(_libc.setns(os.open(f"/proc/{init}/ns/net", os.O_RDONLY), _CLONE_NEWNET))
        codecs.lookup("utf-8-sig")  # Python may be installed where only root can import from it
        os.chdir("/")
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)

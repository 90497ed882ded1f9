"""The one durable write: under a dot name, sync, rename, sync the directory."""

import errno
import os
import stat
import time
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

DRAFT_PREFIX = ".draft-"
FILE_MODE = 0o640
DIRECTORY_MODE = 0o2750
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def sync_directory(directory: Path) -> None:
    """Some network file systems refuse to sync a directory; there a rename is durable when it returns."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _secure_if_empty(directory: Path) -> None:
    """Whoever made a directory may have died before its name was durable. Its first entry waits until that is so."""
    with suppress(PermissionError), os.scandir(directory) as entries:  # one that we cannot read was made by the site
        if next(entries, None) is None:
            sync_directory(directory.parent)


def hand_over(descriptor: int, directory: Path) -> None:
    """What root makes belongs to the directory's owner, or one `sudo` would lock the service account out."""
    if os.geteuid() == 0 and (owner := directory.stat()).st_uid:
        with suppress(PermissionError):  # a file system that squashes root
            os.fchown(descriptor, owner.st_uid, owner.st_gid)


def open_own(path: Path) -> int:
    """Open or create a private file that is changed in place: a lock, or a database."""
    _secure_if_empty(path.parent)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    hand_over(descriptor, path.parent)
    return descriptor


def make_directory(directory: Path, mode: int = DIRECTORY_MODE) -> None:
    """Create a directory and its parents durably, with `mode` whatever the umask. An existing one is left."""
    if directory.is_dir():
        return
    make_directory(directory.parent)
    _secure_if_empty(directory.parent)
    try:
        directory.mkdir(mode)
    except FileExistsError:
        if not directory.is_dir():
            raise
        return
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        hand_over(descriptor, directory.parent)
        if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:  # a needless chmod can clear an inherited setgid bit
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
    sync_directory(directory.parent)


class Draft:
    """A file that nobody sees until it is whole and durable. Leaving the block removes an unfinished one."""

    def __init__(self, directory: Path, mode: int = FILE_MODE, name: str | None = None, give_away: bool = True) -> None:
        self.path = directory / (name or DRAFT_PREFIX + os.urandom(12).hex())
        self.size = 0
        self._kept = False
        _secure_if_empty(directory)
        self._file = open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")  # noqa: SIM115
        self._inode = os.fstat(self._file.fileno()).st_ino
        os.fchmod(self._file.fileno(), mode)
        if give_away:
            hand_over(self._file.fileno(), directory)

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.size += len(data)

    def clock_offset(self) -> float:
        """Called at once, how far this machine's clock is ahead of the file server's."""
        return time.time() - os.fstat(self._file.fileno()).st_mtime

    def keep(self) -> None:
        """Make the bytes durable, and leave them under the dot name for the caller to rename."""
        self._sync()
        self._kept = True

    def publish(self, name: str) -> Path:
        self._sync()
        path = self.path.rename(self.path.with_name(name))
        self._kept = True
        sync_directory(path.parent)
        return path

    def publish_new(self, name: str) -> None:
        """Publish under a name that must not exist. Raises FileExistsError, which a rename would not."""
        self._sync()
        path = self.path.with_name(name)
        try:
            os.link(self.path, path)
        except FileExistsError:
            if not self._is_at(path):  # NFS reports this too when it repeats a request that had succeeded
                raise
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            if path.exists():
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
            self.path.rename(path)
        self.path.unlink(missing_ok=True)
        self._kept = True
        sync_directory(path.parent)

    def _is_at(self, path: Path) -> bool:
        """Whether that name leads to this very file."""
        try:
            return path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def discard(self) -> None:
        if not self._kept:
            try:
                if self._is_at(self.path):  # a file that has replaced it is another writer's
                    self.path.unlink(missing_ok=True)
            finally:
                self._file.close()

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.discard()


def write_file(path: Path, data: bytes, mode: int = FILE_MODE, give_away: bool = True) -> None:
    with Draft(path.parent, mode, give_away=give_away) as draft:
        draft.write(data)
        draft.publish(path.name)

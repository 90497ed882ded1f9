"""Writing files so that they survive a crash.

Every file is written in the same way: write it under a name that starts with a dot, sync it, rename it, and sync the
directory.
"""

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
    """Make a directory's entries durable.

    Some network file systems cannot sync a directory. That is ignored, because there a rename is durable at once.
    """
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _sync_parent_if_empty(directory: Path) -> None:
    """Make a directory's own name durable before its first entry is created.

    The process that created the directory may have died before it synced the parent.
    """
    with suppress(PermissionError), os.scandir(directory) as entries:  # an unreadable one was made by the site
        if next(entries, None) is None:
            sync_directory(directory.parent)


def _chown_to_directory_owner(descriptor: int, directory: Path) -> None:
    """When running as root, give a new file to the owner of its directory.

    Otherwise one command run with `sudo` would leave files that the service account cannot use.
    """
    if os.geteuid() == 0 and (owner := directory.stat()).st_uid:
        with suppress(PermissionError):  # as on NFS with root_squash
            os.fchown(descriptor, owner.st_uid, owner.st_gid)


def open_private_file(path: Path) -> int:
    """Open or create a private file that is changed in place, such as a lock or a database. Return its descriptor."""
    _sync_parent_if_empty(path.parent)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    _chown_to_directory_owner(descriptor, path.parent)
    return descriptor


def make_directory(directory: Path, mode: int = DIRECTORY_MODE) -> bool:
    """Create a directory and its parents durably, ignoring the umask. If it exists, change nothing and return False."""
    if directory.is_dir():
        return False
    make_directory(directory.parent)
    _sync_parent_if_empty(directory.parent)
    try:
        directory.mkdir(mode)
    except FileExistsError:
        if not directory.is_dir():
            raise
        return False
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        _chown_to_directory_owner(descriptor, directory.parent)
        if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:  # an unnecessary chmod can clear an inherited setgid bit
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
    sync_directory(directory.parent)
    return True


class Draft:
    """A new file that stays hidden until it is complete and durable. An unfinished one is deleted on exit.

    With `inherit_owner`, a file that root creates gets the owner of its directory.
    A caller that has made the directory, or knows of a file in it, can clear `may_be_first`. That saves a listing.
    """

    def __init__(
        self,
        directory: Path,
        mode: int = FILE_MODE,
        name: str | None = None,
        inherit_owner: bool = True,
        may_be_first: bool = True,
    ) -> None:
        self._directory = directory
        # An import writes five files for each hour. Making a Path for each name would slow that down.
        self._path = self._beside(name or DRAFT_PREFIX + os.urandom(12).hex())
        self.size = 0
        self._kept = False
        if may_be_first:
            _sync_parent_if_empty(directory)
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        self._file = open(descriptor, "wb")  # noqa: SIM115
        self._inode = os.fstat(descriptor).st_ino
        os.fchmod(descriptor, mode)
        if inherit_owner:
            _chown_to_directory_owner(descriptor, directory)

    @property
    def path(self) -> Path:
        return Path(self._path)

    def _beside(self, name: str) -> str:
        return f"{self._directory}/{name}"

    def exists(self) -> bool:
        """Return whether this file still has its hidden name."""
        return self._is_at(self._path)

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.size += len(data)

    def clock_offset(self) -> float:
        """Return by how many seconds our clock is ahead of the file server's. Call this right after creation."""
        return time.time() - os.fstat(self._file.fileno()).st_mtime

    def keep(self) -> None:
        """Make the content durable, and leave the file under its hidden name for the caller to rename."""
        self._sync()
        self._kept = True

    def publish(self, name: str) -> Path:
        """Make the file durable under `name`, replacing any file of that name. Return its path."""
        self._sync()
        path = self._directory / name
        os.rename(self._path, path)
        self._kept = True
        sync_directory(self._directory)
        return path

    def publish_new(self, name: str) -> None:
        """Like `publish`, but raise FileExistsError if the name exists. It uses a link, as a rename would not fail."""
        self._sync()
        path = self._beside(name)
        try:
            os.link(self._path, path)
        except FileExistsError:
            if not self._is_at(path):  # NFS reports this too when it repeats a request that had succeeded
                raise
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            if Path(path).exists():
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path) from None
            os.rename(self._path, path)
        self._delete()
        self._kept = True
        sync_directory(self._directory)

    def _is_at(self, path: str) -> bool:
        """Return whether `path` is this same file."""
        try:
            return os.stat(path).st_ino == self._inode
        except FileNotFoundError:
            return False

    def _delete(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    def discard(self) -> None:
        """Delete the file, unless it was published or kept."""
        if not self._kept:
            try:
                if self._is_at(self._path):  # any other file of this name belongs to another writer
                    self._delete()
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


def write_file(path: Path, data: bytes, mode: int = FILE_MODE, inherit_owner: bool = True) -> None:
    """Create or replace a file atomically and durably."""
    with Draft(path.parent, mode, inherit_owner=inherit_owner) as draft:
        draft.write(data)
        draft.publish(path.name)

"""A model of a disk that tracks what was synced, on top of real directories.

Syncing a file makes its bytes durable, but not its name. Syncing a directory makes its entries durable, but not its own
name. In a power cut, any subset of each directory's unsynced changes survives, and a rename is atomic. A file keeps any
prefix of its unsynced bytes, possibly followed by zeros. SQLite writes from C, which cannot be intercepted, so its
files are assumed to be as they were at their last commit.
"""

import builtins
import errno
import io
import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from spool.state import State

_UNMODELLED = (".db", ".db-journal", ".lock")


class ProcessKilled(BaseException):
    """Simulates the death of the process. While the stack unwinds, nothing on the disk can be changed."""


class _File:
    def __init__(self):
        self.data, self.synced, self.modified = b"", 0, time.time()
        #: Linux drops the pages of a failed sync, and the next sync succeeds.
        self.sync_failed = False

    def sync(self):
        self.synced = self.synced if self.sync_failed else len(self.data)


class _Directory:
    def __init__(self):
        self.entries, self.durable, self.changes = {}, {}, []

    def change(self, change):
        self.changes.append(change)
        self.entries = _changed(self.entries, [change])

    def sync(self):
        self.durable, self.changes = self.entries, []


def _changed(entries, changes):
    for change in changes:
        entries = entries | change
    return {name: node for name, node in entries.items() if node}


def _key(where, dir_fd=None):
    status = os.stat(where, dir_fd=dir_fd)
    return status.st_dev, status.st_ino


class _Writer(io.FileIO):
    def __init__(self, descriptor, mode, disk, node):
        super().__init__(descriptor, mode)
        self._disk, self._node = disk, node

    def write(self, data):
        try:
            self._disk.point("write")
        except OSError:
            self._write(data[: len(data) // 2])
            raise
        return self._write(data)

    def _write(self, data):
        size = super().write(data)
        self._node.data, self._node.modified = self._node.data + bytes(data[:size]), time.time()
        os.utime(self.fileno(), (self._node.modified,) * 2)
        return size


class Disk:
    """`point(operation)` is called before each change below `top`, and may raise."""

    def __init__(self, top, point):
        self.point = point
        self._top, self._root = top, _Directory()
        self._nodes = {_key(top): self._root}
        self._hidden = {}
        self._active = True

    @contextmanager
    def _bypassing_model(self):
        self._active = False
        try:
            yield
        finally:
            self._active = True

    def _locate(self, path, dir_fd=None):
        """Return a path's modelled directory, or a false value if it is not modelled, and its base name."""
        directory, name = os.path.split(os.fspath(path))
        try:
            return self._active and self._nodes.get(_key(directory or ".", dir_fd)), name
        except OSError:
            return None, name

    def _create(self, operation, node, make, path, dir_fd):
        if self._locate(path, dir_fd)[0] and not os.access(path, os.F_OK, dir_fd=dir_fd):
            self.point(operation)
        made = make()
        directory, name = self._locate(path, dir_fd)  # again, as a mount may have gone at that point
        if directory and name not in directory.entries and not name.endswith(_UNMODELLED):
            self._nodes[_key(path, dir_fd)] = node
            directory.change({name: node})
        elif not directory and self._active:
            self._nodes.pop(_key(path, dir_fd), None)  # an inode's number can be used again
        return made

    def install(self, patch):
        real = {name: getattr(os, name) for name in ("open", "mkdir", "rename", "link", "unlink", "rmdir", "fsync")}
        real_open, real_scratch, real_commit = builtins.open, tempfile.TemporaryFile, State.commit

        def create(path, flags, mode=0o777, *, dir_fd=None):
            def make():
                return real["open"](path, flags, mode, dir_fd=dir_fd)

            return self._create("create", _File(), make, path, dir_fd) if flags & os.O_CREAT else make()

        def mkdir(path, mode=0o777, *, dir_fd=None):
            self._create("mkdir", _Directory(), lambda: real["mkdir"](path, mode, dir_fd=dir_fd), path, dir_fd)

        def rename(source, target, *, src_dir_fd=None, dst_dir_fd=None):
            directory, name = self._locate(source, src_dir_fd)
            if directory:
                self.point("rename")
            real["rename"](source, target, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
            if directory:
                other, new_name = self._locate(target, dst_dir_fd)
                assert other is directory, "a rename between directories is not modelled"
                directory.change({name: None, new_name: directory.entries[name]})

        def link(source, target):
            directory, name = self._locate(source)
            if directory:
                self.point("link")
            real["link"](source, target)
            if directory:
                directory.change({self._locate(target)[1]: directory.entries[name]})

        def deleting(call):
            def delete(path, *, dir_fd=None):
                directory, name = self._locate(path, dir_fd)
                if directory and os.access(path, os.F_OK, dir_fd=dir_fd):
                    self.point("delete")
                call(path, dir_fd=dir_fd)
                if directory:
                    directory.change({name: None})

            return delete

        def fsync(descriptor):
            if node := self._nodes.get(_key(descriptor)):
                try:
                    self.point("sync" if isinstance(node, _File) else "sync directory")
                except OSError:
                    node.sync_failed = True
                    raise
                node.sync()

        def open_file(file, mode="r", *arguments, **options):
            if isinstance(file, int) and mode == "wb" and (node := self._nodes.get(_key(file))):
                return io.BufferedWriter(_Writer(file, mode, self, node))
            return real_open(file, mode, *arguments, **options)

        def scratch(*arguments, **options):
            self.point("create")
            with self._bypassing_model(), real_scratch(*arguments, **options) as file:
                return io.BufferedRandom(_Writer(os.dup(file.fileno()), "r+b", self, _File()))

        def commit(state):
            if state.in_transaction:
                try:
                    self.point("commit")
                except OSError as error:
                    raise _as_sqlite(state, error) from None
            real_commit(state)

        calls = {"open": create, "mkdir": mkdir, "rename": rename, "link": link, "fsync": fsync}
        for name, call in (calls | {name: deleting(real[name]) for name in ("unlink", "rmdir")}).items():
            patch.setattr(os, name, call)
        patch.setattr(builtins, "open", open_file)
        patch.setattr(tempfile, "TemporaryFile", scratch)
        patch.setattr(State, "commit", commit)

    def _walk(self, directory, path):
        yield directory, path
        for name, node in directory.entries.items():
            if isinstance(node, _Directory):
                yield from self._walk(node, f"{path}/{name}")
            else:
                yield node, f"{path}/{name}"

    def sync_all(self):
        for node, _ in self._walk(self._root, self._top):
            node.sync()

    def cut_power(self, rng, share):
        """Simulate a power cut in which the fraction `share` of unsynced changes survives. Remount everything."""
        self.mount_all()
        with self._bypassing_model():
            self._cut(self._root, self._top, self._root.entries, rng, share)
        self._nodes = {_key(path): node for node, path in self._walk(self._root, self._top)}

    def _cut(self, directory, path, present, rng, share):
        directory.entries = _changed(
            directory.durable, [change for change in directory.changes if rng.random() < share]
        )
        directory.sync()
        for name, node in present.items():
            if directory.entries.get(name) is not node:
                (shutil.rmtree if isinstance(node, _Directory) else os.unlink)(path / name)
        for name, node in directory.entries.items():
            there = present.get(name) is node
            if isinstance(node, _Directory):
                if not there:
                    (path / name).mkdir()
                self._cut(node, path / name, node.entries if there else {}, rng, share)
            elif not there or node.synced < len(node.data):
                if rng.random() >= share:
                    kept = node.data[: rng.randint(node.synced, len(node.data))]
                    node.data = rng.choice([kept, kept.ljust(len(node.data), b"\0"), kept[: node.synced]])
                node.synced = len(node.data)
                (path / name).write_bytes(node.data)
                os.utime(path / name, (node.modified,) * 2)

    def unmount(self, directory):
        """Simulate `umount -l`: open descriptors go on working, and paths lead into an empty mount point."""
        if directory not in self._hidden:
            with self._bypassing_model():
                self._hidden[directory] = directory.rename(directory.with_name(f"{directory.name}.unmounted"))
                directory.mkdir()
            self._nodes.pop(_key(directory), None)

    def mount_all(self):
        """Remount everything. Files that were written into an empty mount point are lost permanently."""
        with self._bypassing_model():
            for directory, hidden in self._hidden.items():
                shutil.rmtree(directory)
                hidden.rename(directory)
        self._hidden = {}

    def unexplained(self):
        """Return the files that differ from the model, because a write bypassed it."""
        modelled = {path: node.data for node, path in self._walk(self._root, self._top) if isinstance(node, _File)}
        found = (f"{top}/{name}" for top, _, names in os.walk(self._top) for name in names)
        real = {path: Path(path).read_bytes() for path in found if not path.endswith(_UNMODELLED)}
        return sorted({path for path, _ in modelled.items() ^ real.items()})


def _as_sqlite(state, error):
    full = error.errno == errno.ENOSPC
    failure = state.OperationalError("database or disk is full" if full else "disk I/O error")
    failure.sqlite_errorcode = 13 if full else 10
    return failure

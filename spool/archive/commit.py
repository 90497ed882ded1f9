"""Adding to the archive, so that a crash at any point leaves a commit whole or absent.

1. Announce the commit in `pending.json`.
2. Write its parts and manifest under dot names, and sync them.
3. Write the journal entry. From here the commit exists.
4. Rename the parts, then the manifest, and withdraw the announcement.

Recovery removes the dot files of a commit that did not reach 3, and finishes one that did. So a visible
file is never removed, and its name is never used again.
"""

import errno
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from spool.archive.frames import Codec, PartWriter
from spool.archive.journal import Journal
from spool.archive.manifest import (
    FORMAT,
    MANIFEST_NAME,
    STAGED_SUFFIX,
    Intent,
    JournalEntry,
    Manifest,
    Origin,
    Tombstone,
    encode,
    load,
    manifest_name,
    part_name,
    staged_name,
)
from spool.archive.tree import LOCK, ORIGIN, listing
from spool.durable import DRAFT_PREFIX, Draft, make_folder, sync_folder, write_file
from spool.lock import locked
from spool.records.times import hour_text, rfc3339
from spool.store import Store


@contextmanager
def writing(store: Store, wait_seconds: float) -> Iterator[Path]:
    """The archive, under the one lock that everything which changes it holds."""
    archive = store.archive.writable()
    with locked(archive / LOCK, "merge", wait_seconds):
        if (archive / ORIGIN).exists():
            load(archive / ORIGIN, Origin)
        else:
            _remove_drafts(archive)
            write_file(archive / ORIGIN, encode(Origin(FORMAT, os.urandom(16).hex())))
        yield store.archive.readable()  # it may have been unmounted while the lock was waited for


def _remove_drafts(folder: Path) -> None:
    for name in listing(folder):
        if name.startswith(DRAFT_PREFIX):
            (folder / name).unlink()


def settle(archive: Path, cluster: str) -> None:
    """Finish or undo the cluster's announced commit, if there is one."""
    journal = Journal(archive, cluster)
    _remove_drafts(journal.folder)
    intent = journal.intent()
    if intent is None:
        return
    folder = archive / cluster / intent.hour
    prefix = staged_name(intent.commit, "")
    staged = [name for name in listing(folder) if name.startswith(prefix)]
    entry = journal.path(intent.commit)
    if entry.exists():
        sync_folder(entry.parent)
        manifest = staged_name(intent.commit, manifest_name(intent.commit))
        for names in ([name for name in staged if name != manifest], {manifest}.intersection(staged)):
            for name in names:
                (folder / name).rename(folder / name.removeprefix(prefix).removesuffix(STAGED_SUFFIX))
            sync_folder(folder)
    else:
        _remove_drafts(entry.parent)
        for name in staged:
            (folder / name).unlink()
        with suppress(FileNotFoundError):
            sync_folder(folder)  # even with nothing staged: an earlier try may have died just here
        with suppress(OSError):
            folder.rmdir()
    journal.intent_path.unlink()


class Commit(AbstractContextManager["Commit"]):
    """One commit to one hour. Nothing is written until a part has bytes, and leaving the block settles it."""

    def __init__(self, archive: Path, cluster: str, hour: int, codec: Codec) -> None:
        self._archive = archive
        self._cluster = cluster
        self._hour = hour_text(hour, "/")
        self._folder = archive / cluster / self._hour
        self._journal = Journal(archive, cluster)
        self._codec = codec
        self._number = 0
        self._writers: dict[str, PartWriter] = {}
        self._drafts: dict[str, Draft] = {}
        self._stack = ExitStack()
        settle(archive, cluster)

    def part(self, kind: str) -> PartWriter:
        def write(data: bytes) -> None:
            if kind not in self._drafts:
                self._drafts[kind] = self._stage(part_name(kind, self._begin()))
            self._drafts[kind].write(data)

        self._writers[kind] = PartWriter(kind, write, self._codec)
        return self._writers[kind]

    def _begin(self) -> int:
        if not self._number:
            self._check_mounted()
            names = listing(self._folder)
            # Files restored without their journal must keep their names too.
            known = [int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name))]
            number = max([self._journal.head(), *known]) + 1
            while any(name.endswith(part_name("", number)) for name in names):
                number += 1
            self._number = number
            self._journal.announce(Intent(FORMAT, number, self._hour))
            make_folder(self._folder)
        return self._number

    def _check_mounted(self) -> None:
        """What is written into a bare mount point is out of sight once the file system is back."""
        if not (self._archive / ORIGIN).exists():
            raise OSError(errno.ENOENT, f"{ORIGIN} is gone: is its file system mounted?", str(self._archive))

    def _stage(self, name: str) -> Draft:
        staged = staged_name(self._number, name)
        (self._folder / staged).unlink(missing_ok=True)
        return self._stack.enter_context(Draft(self._folder, name=staged))

    def finish(self, pruned: Tombstone | None = None) -> int:
        """Make the commit durable, and return how many records it has."""
        parts = [part for writer in self._writers.values() if (part := writer.finish()).records]
        if not parts and pruned is None:
            return 0
        self._begin()
        now = rfc3339(time.time())
        manifest = encode(Manifest(FORMAT, self._cluster, self._hour, self._number, now, parts, pruned))
        draft = self._stage(manifest_name(self._number))
        draft.write(manifest)
        for staged in (*self._drafts.values(), draft):
            staged.keep()
        sync_folder(self._folder)
        digest = hashlib.sha256(manifest).hexdigest()
        self._journal.append(JournalEntry(FORMAT, self._number, self._hour, now, digest))
        return sum(part.records for part in parts)

    def __exit__(self, *details: object) -> None:
        self._stack.close()
        if self._number:
            settle(self._archive, self._cluster)
            self._check_mounted()

"""Adding a commit to the archive. After a crash at any point, the commit is either complete or absent.

1. Announce the commit in `pending.json`.
2. Write its parts and manifest under hidden (staged) names, and sync them.
3. Write the journal entry. From this point the commit exists.
4. Rename the parts, then the manifest, and delete `pending.json`.

Recovery deletes the staged files of a commit that did not reach step 3, and finishes a commit that did. So recovery
never deletes a visible file, and a visible name is never reused.

The archive's lock allows one writer at a time. Where locks do not work, steps 1 and 3 fail for all writers but one,
and the others put their records back in the spool.
"""

import errno
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from spool.archive.frames import Codec, PartWriter
from spool.archive.history import note_history
from spool.archive.journal import Journal, share_directory
from spool.archive.manifest import (
    FORMAT,
    MANIFEST_NAME,
    STAGED_SUFFIX,
    JournalEntry,
    Manifest,
    Origin,
    Part,
    PendingCommit,
    Tombstone,
    encode,
    load,
    manifest_name,
    part_name,
    staged_name,
)
from spool.archive.tree import LOCK, ORIGIN, list_directory
from spool.durable import DRAFT_PREFIX, Draft, make_directory, sync_directory, write_file
from spool.errors import DamageError
from spool.lock import locked
from spool.records.times import hour_text, rfc3339
from spool.store import Store


@contextmanager
def writing(store: Store) -> Iterator[Path]:
    """Hold the archive's lock, and yield its directory. All code that changes the archive must use this."""
    archive = store.archive.writable()
    with locked(archive / LOCK, "merge"):
        if (archive / ORIGIN).exists():
            load(archive / ORIGIN, Origin)
        else:
            _remove_drafts(archive)
            write_file(archive / ORIGIN, encode(Origin(FORMAT, os.urandom(16).hex())))
        note_history(store)
        try:
            yield store.archive.readable()  # it may have been unmounted while we waited for the lock
        finally:
            note_history(store)


def _remove_drafts(directory: Path) -> None:
    for name in list_directory(directory):
        if name.startswith(DRAFT_PREFIX):
            (directory / name).unlink(missing_ok=True)


def recover_commit(archive: Path, cluster: str) -> None:
    """Finish or undo the commit that the cluster's `pending.json` announces, if there is one."""
    journal = Journal(archive, cluster)
    _remove_drafts(journal.directory)
    pending_commit = journal.pending_commit()
    if pending_commit is None:
        return
    directory = archive / cluster / pending_commit.hour
    staged = _staged_names(directory, pending_commit.commit)
    # Delete the draft of the journal entry, so that a writer that is still running cannot reach step 3.
    _remove_drafts(journal.path(pending_commit.commit).parent)
    if _is_journalled(journal, pending_commit) and not (directory / manifest_name(pending_commit.commit)).exists():
        sync_directory(journal.path(pending_commit.commit).parent)
        _publish_staged(directory, pending_commit.commit)
    else:
        for name in staged:
            (directory / name).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            sync_directory(directory)  # even with nothing staged: an earlier recovery may have crashed at this line
        with suppress(OSError):
            directory.rmdir()
    journal.pending_path.unlink(missing_ok=True)


def _is_journalled(journal: Journal, pending_commit: PendingCommit) -> bool:
    """Return whether the announced commit reached step 3. Another writer may have used its number for another hour."""
    try:
        return journal.entry(pending_commit.commit).hour == pending_commit.hour
    except DamageError:
        return journal.path(pending_commit.commit).exists()


def _staged_names(directory: Path, commit: int) -> list[str]:
    prefix = staged_name(commit, "")
    return [name for name in list_directory(directory) if name.startswith(prefix)]


def _publish_staged(directory: Path, commit: int) -> None:
    """Rename a commit's staged parts to their visible names, and then its manifest."""
    manifest = staged_name(commit, manifest_name(commit))
    parts = [name for name in _staged_names(directory, commit) if name != manifest]
    for names in (parts, [manifest]):
        for name in names:
            visible = name.removeprefix(staged_name(commit, "")).removesuffix(STAGED_SUFFIX)
            with suppress(FileNotFoundError):
                os.rename(f"{directory}/{name}", f"{directory}/{visible}")
        sync_directory(directory)


class Commit(AbstractContextManager["Commit"]):
    """One commit to one hour of one cluster.

    Nothing is written until a part has data. Leaving the `with` block publishes the commit if `finish` has
    succeeded, and otherwise undoes it.

    `previous` is the number of the caller's last commit to this cluster, if that was completed and the caller has
    held the lock since then. Recovery is then skipped: any announcement is that of a second writer, and a conflict.
    """

    def __init__(self, archive: Path, cluster: str, hour: int, codec: Codec, previous: int | None = None) -> None:
        self._archive = archive
        self._origin = archive / ORIGIN
        self._cluster = cluster
        self._hour = hour_text(hour, "/")
        self._directory = archive.joinpath(cluster, self._hour)
        self._journal = Journal(archive, cluster)
        self._codec = codec
        self._stack = ExitStack()
        self.parts: list[Part] = []
        self._writer: PartWriter | None = None
        self._part_draft: Draft | None = None
        self._staged: list[Draft] = []
        self._entry_draft: Draft | None = None
        self._has_made_directory = False
        self._is_announced = False
        self._is_journalled = False
        # Choose the number before the caller checks for duplicates, so that a commit made in between is a conflict.
        if previous and self._journal.is_head(previous):
            head = previous
        else:
            head = self._journal.head()
            recover_commit(archive, cluster)
        self.number = self._first_free_number(head)
        self._entry_path = self._journal.path(self.number)
        #: Whether the directory of the journal entry has another one, and so exists durably.
        self._follows_entry = head > 0 and share_directory(head, self.number)
        self._pending_commit = PendingCommit(FORMAT, self.number, self._hour, os.urandom(8).hex())

    def _first_free_number(self, head: int) -> int:
        """Return the next commit number. Skip the numbers of files that were restored without their journal."""
        names = list_directory(self._directory)
        known = [int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name))]
        number = max([head, *known]) + 1
        while any(name.endswith(part_name("", number)) for name in names):
            number += 1
        return number

    def part(self, kind: str) -> PartWriter:
        """Start a new part and end the previous one, so that any number of record types needs only one open file."""

        def write(data: bytes) -> None:
            if self._part_draft is None:
                self._part_draft = self._stage(part_name(kind, self.number))
            self._part_draft.write(data)

        self._end_part()
        self._writer = PartWriter(kind, write, self._codec)
        return self._writer

    def _end_part(self) -> None:
        if self._writer is not None:
            part = self._writer.finish()
            if self._part_draft is not None:
                self._part_draft.keep()
                self.parts.append(part)
        self._writer = None
        self._part_draft = None

    def _begin(self) -> Draft:
        """Announce the commit if that has not been done, and return the draft of its journal entry."""
        if self._entry_draft is None:
            self._check_mounted()
            leftovers = _staged_names(self._directory, self.number)
            self._is_announced = True
            try:
                self._journal.announce(self._pending_commit, may_be_first=not self._follows_entry)
            except FileExistsError:
                raise self._conflict_error() from None
            entry_directory = self._entry_path.parent
            if not self._follows_entry:
                make_directory(entry_directory)
            entry_draft = Draft(entry_directory, may_be_first=not self._follows_entry)
            self._entry_draft = self._stack.enter_context(entry_draft)
            if self._entry_path.exists():
                raise self._conflict_error()
            self._has_made_directory = make_directory(self._directory)
            for name in leftovers:
                (self._directory / name).unlink(missing_ok=True)
        return self._entry_draft

    def _conflict_error(self) -> OSError:
        cause = f"Another process is writing commit {self.number}. Check that locks work on this file system"
        return OSError(errno.EEXIST, cause, str(self._archive))

    def _check_mounted(self) -> None:
        """Fail if the archive is unmounted. Files in an empty mount point are hidden once it is mounted again."""
        if not self._origin.exists():
            cause = f"{ORIGIN} has disappeared. Check that the file system is mounted"
            raise OSError(errno.ENOENT, cause, str(self._archive))

    def _check_announced(self) -> None:
        if not self._journal.is_announced(self._pending_commit):
            self._check_mounted()
            raise self._conflict_error()

    def _stage(self, name: str) -> Draft:
        self._begin()
        self._check_announced()
        may_be_first = not (self._staged or self._has_made_directory)
        draft = Draft(self._directory, name=staged_name(self.number, name), may_be_first=may_be_first)
        self._stack.enter_context(draft)
        self._staged.append(draft)
        return draft

    def finish(self, pruned: Tombstone | None = None) -> int:
        """Make the commit durable, and return how many records it has."""
        self._end_part()
        if not self.parts and pruned is None:
            return 0
        now = rfc3339(time.time())
        manifest = encode(Manifest(FORMAT, self._cluster, self._hour, self.number, now, self.parts, pruned))
        draft = self._stage(manifest_name(self.number))
        draft.write(manifest)
        draft.keep()
        sync_directory(self._directory)
        self._check_announced()
        if not all(staged.exists() for staged in self._staged):
            raise self._conflict_error()
        entry = self._begin()
        entry.write(encode(JournalEntry(FORMAT, self.number, self._hour, now, hashlib.sha256(manifest).hexdigest())))
        try:
            entry.publish_new(self._entry_path.name)
        except (FileExistsError, FileNotFoundError):
            self._check_mounted()
            raise self._conflict_error() from None
        self._is_journalled = True
        return sum(part.records for part in self.parts)

    def __exit__(self, *details: object) -> None:
        try:
            self._stack.close()
        finally:
            if self._is_announced:
                self._finish_or_undo()

    def _finish_or_undo(self) -> None:
        """Finish or undo this commit, without touching a commit of another writer."""
        is_ours = self._journal.is_announced(self._pending_commit)
        announced = self._pending_commit if is_ours else self._journal.pending_commit()
        if announced == self._pending_commit and self._is_journalled:
            _publish_staged(self._directory, self.number)
            self._journal.pending_path.unlink(missing_ok=True)
        elif announced == self._pending_commit:
            recover_commit(self._archive, self._cluster)
        elif self._is_journalled:
            self._check_mounted()
            _publish_staged(self._directory, self.number)
        elif not _is_journalled(self._journal, self._pending_commit) and not (
            announced and announced.hour == self._hour
        ):
            for staged in self._staged:  # a writer to the same hour would be using these names
                staged.path.unlink(missing_ok=True)
        self._check_mounted()

"""The commit feed: a cluster's commits in order, for code that processes the archive incrementally.

After a restore from backup, the archive reuses commit numbers. So a cursor identifies a commit by both its number and
its manifest's hash, which lets a consumer detect that the archive no longer has that commit.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spool.archive.frames import Codec
from spool.archive.journal import Journal, journalled_clusters
from spool.archive.manifest import JournalEntry
from spool.archive.sealed import OnDamage, SealedHour
from spool.errors import DamageError


class Cursor(NamedTuple):
    """The last commit that a consumer has processed."""

    commit: int
    manifest_sha256: str


#: The cursor of a consumer that has processed no commits.
START = Cursor(0, "")


def cursor_at(entry: JournalEntry) -> Cursor:
    return Cursor(entry.commit, entry.manifest_sha256)


class Feed:
    """Reads a cluster's complete commits, whose files are all in place. It takes no lock."""

    def __init__(self, archive: Path, cluster: str) -> None:
        self.cluster = cluster
        self._archive = archive
        self._journal = Journal(archive, cluster)
        self._codec: Codec | None = None

    def has(self, cursor: Cursor) -> bool:
        """Return whether the cursor's commit is in this archive.

        A damaged journal entry counts as present, because damage does not indicate a restore.
        """
        if cursor == START:
            return True
        try:
            return cursor_at(self._journal.entry(cursor.commit)) == cursor
        except DamageError:
            return self._journal.path(cursor.commit).exists()

    def head(self) -> int:
        """Return the number of the last complete commit, or 0."""
        return self._journal.sealed_head()

    def end(self) -> Cursor:
        """Return the cursor of a consumer that is up to date."""
        for commit in range(self.head(), 0, -1):
            with suppress(DamageError):
                return cursor_at(self._journal.entry(commit))
            if not self._journal.path(commit).exists():
                break
        return START

    def numbers_after(self, cursor: Cursor) -> Iterator[int]:
        """Yield the commit numbers after the cursor, or all of them if the archive does not have its commit."""
        head = self.head()
        for commit in self._journal.commits(after=cursor.commit if self.has(cursor) else 0):
            if commit <= head:
                yield commit

    def entry(self, commit: int) -> JournalEntry:
        """Return a commit's journal entry. Raises DamageError."""
        return self._journal.entry(commit)

    def entries_after(self, cursor: Cursor, on_damage: OnDamage) -> Iterator[JournalEntry]:
        """Yield the journal entries of `numbers_after`. Damaged entries are passed to `on_damage` and skipped."""
        for commit in self.numbers_after(cursor):
            try:
                entry = self.entry(commit)
            except DamageError as error:
                on_damage(error)
            else:
                yield entry

    def contents(self, entry: JournalEntry, on_damage: OnDamage) -> SealedHour:
        """Return a reader for the records of one commit."""
        self._codec = self._codec or Codec()
        return SealedHour(self._archive, self.cluster, entry.hour_number, self._codec, on_damage, entry.commit)


def feeds(archive: Path) -> list[Feed]:
    """Return a feed for each cluster that has a journal."""
    return [Feed(archive, cluster) for cluster in journalled_clusters(archive)]

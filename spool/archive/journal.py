"""The journal, which lists a cluster's commits: `_journal/<cluster>/<number / 1000>/<number>.json`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spool.archive.manifest import JournalEntry, PendingCommit, encode, load
from spool.archive.tree import JOURNAL, list_directory
from spool.durable import Draft, make_directory
from spool.errors import DamageError

_ENTRY_NAME = re.compile(r"([0-9]+)\.json")
_ENTRIES_PER_DIRECTORY = 1000


def share_directory(commit: int, other: int) -> bool:
    """Return whether the entries of two commits are in the same directory."""
    return commit // _ENTRIES_PER_DIRECTORY == other // _ENTRIES_PER_DIRECTORY


class Journal:
    """The journal of one cluster."""

    def __init__(self, archive: Path, cluster: str) -> None:
        self.directory = archive.joinpath(JOURNAL, cluster)
        self.pending_path = self.directory / "pending.json"

    def path(self, commit: int) -> Path:
        return self.directory / f"{commit // _ENTRIES_PER_DIRECTORY:03d}/{commit:06d}.json"

    def _subdirectories(self) -> list[str]:
        return sorted((name for name in list_directory(self.directory) if name.isascii() and name.isdigit()), key=int)

    def _commits_in(self, subdirectory: str) -> list[int]:
        names = list_directory(self.directory / subdirectory)
        return sorted(int(match[1]) for name in names if (match := _ENTRY_NAME.fullmatch(name)))

    def commits(self, after: int = 0) -> Iterator[int]:
        """Yield the commit numbers above `after`, in ascending order."""
        for subdirectory in self._subdirectories():
            if int(subdirectory) >= after // _ENTRIES_PER_DIRECTORY:
                yield from (commit for commit in self._commits_in(subdirectory) if commit > after)

    def head(self) -> int:
        """Return the number of the last commit, or 0."""
        for subdirectory in reversed(self._subdirectories()):
            if commits := self._commits_in(subdirectory):
                return commits[-1]
        return 0

    def is_head(self, commit: int) -> bool:
        """Return whether a commit exists and the next number is free. Unlike `head`, this lists no directory."""
        return self.path(commit).exists() and not self.path(commit + 1).exists()

    def entry(self, commit: int) -> JournalEntry:
        return load(self.path(commit), JournalEntry)

    def announce(self, pending_commit: PendingCommit, *, may_be_first: bool = True) -> None:
        """Create `pending.json`. Raises FileExistsError if another commit is announced."""
        if may_be_first:
            make_directory(self.directory)
        with Draft(self.directory, may_be_first=may_be_first) as draft:
            draft.write(encode(pending_commit))
            draft.publish_new(self.pending_path.name)

    def is_announced(self, pending_commit: PendingCommit) -> bool:
        """Return whether `pending.json` is this announcement. Raises DamageError if it is unreadable or damaged."""
        with suppress(OSError), open(self.pending_path, "rb", buffering=0) as file:
            if file.read() == encode(pending_commit):  # this is the usual case, and quicker than decoding
                return True
        return self.pending_commit() == pending_commit

    def sealed_head(self) -> int:
        """Return the number of the last commit whose files are all in place."""
        head, pending = self.head(), self.pending_commit()
        return min(head, pending.commit - 1) if pending else head

    def pending_commit(self) -> PendingCommit | None:
        """Return the commit that is in progress, if any. Its writer may delete `pending.json` while it is read."""
        try:
            return load(self.pending_path, PendingCommit) if self.pending_path.exists() else None
        except DamageError:
            if self.pending_path.exists():
                raise
            return None


def journalled_clusters(archive: Path) -> list[str]:
    return [name for name in list_directory(archive / JOURNAL) if (archive / JOURNAL / name).is_dir()]

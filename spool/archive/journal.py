"""A cluster's numbered commits: `_journal/<cluster>/<number / 1000>/<number>.json`."""

import re
from collections.abc import Iterator
from pathlib import Path

from spool.archive.manifest import Intent, JournalEntry, encode, load
from spool.archive.tree import JOURNAL, listing
from spool.durable import Draft, make_directory
from spool.errors import DamageError

_ENTRY = re.compile(r"([0-9]+)\.json")


class Journal:
    def __init__(self, archive: Path, cluster: str) -> None:
        self.directory = archive / JOURNAL / cluster
        self.intent_path = self.directory / "pending.json"

    def path(self, commit: int) -> Path:
        return self.directory / f"{commit // 1000:03d}" / f"{commit:06d}.json"

    def _shelves(self) -> list[str]:
        return sorted((name for name in listing(self.directory) if name.isascii() and name.isdigit()), key=int)

    def _commits_on(self, shelf: str) -> list[int]:
        return sorted(int(m[1]) for name in listing(self.directory / shelf) if (m := _ENTRY.fullmatch(name)))

    def commits(self, after: int = 0) -> Iterator[int]:
        for shelf in self._shelves():
            if int(shelf) >= after // 1000:
                yield from (commit for commit in self._commits_on(shelf) if commit > after)

    def head(self) -> int:
        """The last commit's number, or 0."""
        return next((found[-1] for shelf in self._shelves()[::-1] if (found := self._commits_on(shelf))), 0)

    def entry(self, commit: int) -> JournalEntry:
        return load(self.path(commit), JournalEntry)

    def announce(self, intent: Intent) -> None:
        """Raises FileExistsError if another commit is announced."""
        make_directory(self.directory)
        with Draft(self.directory) as draft:
            draft.write(encode(intent))
            draft.publish_new(self.intent_path.name)

    def sealed_head(self) -> int:
        """The last commit whose files are all in place."""
        head, pending = self.head(), self.intent()
        return min(head, pending.commit - 1) if pending else head

    def intent(self) -> Intent | None:
        try:
            return load(self.intent_path, Intent) if self.intent_path.exists() else None
        except DamageError:
            if self.intent_path.exists():
                raise
            return None


def journalled_clusters(archive: Path) -> list[str]:
    return [name for name in listing(archive / JOURNAL) if (archive / JOURNAL / name).is_dir()]

"""Checking that a destination's receipts are for this archive's commits.

After a restore from backup, the archive gives new commits the numbers of lost ones. A receipt with such a number
must not be taken as proof that the new commit was sent.
"""

from collections.abc import Iterable
from pathlib import Path

from collector.export.receipts import Receipt, receipt_name
from spool.archive.feed import Feed
from spool.archive.manifest import JournalEntry, load
from spool.errors import DamageError, JobspoolError


def check_receipts(feed: Feed, commits: Iterable[int], fetched: Path) -> None:
    """Raises JobspoolError at the first of these receipts, in the directory `fetched`, that is for another commit."""
    head = feed.head()
    for commit in sorted(commits):
        if commit > head or _differs(feed, commit, fetched):
            raise JobspoolError(
                f"the destination has diverged: its commit {commit} is not in this archive, as after a restore from "
                "backup. Keep that destination, and export to a new one; see docs/backup.md"
            )


def _differs(feed: Feed, commit: int, fetched: Path) -> bool:
    try:
        return not _is_for(load(fetched / receipt_name(feed.cluster, commit), Receipt), feed.entry(commit))
    except DamageError:  # it proves nothing; `verify` and the receiver report it
        return False


def _is_for(receipt: Receipt, entry: JournalEntry) -> bool:
    """Release 0.1 wrote no `source_sha256`. Its receipts are known by their hour and time."""
    is_same_manifest = receipt.source_sha256 in (None, entry.manifest_sha256)
    return is_same_manifest and (receipt.hour, receipt.time) == (entry.hour, entry.time)

"""Checking that a destination's receipts are for this archive's commits.

After a restore from backup, the archive gives new commits the numbers of lost ones. A receipt with such a number
does not prove that the new commit was sent.
"""

from collections.abc import Iterable
from pathlib import Path

from collector.export.receipts import Receipt, receipt_name
from spool.archive.feed import Feed
from spool.archive.manifest import JournalEntry, load
from spool.errors import DamageError, JobspoolError


def check_receipts(feed: Feed, commits: Iterable[int], fetched: Path) -> None:
    """Raise JobspoolError if the receipt of any of `commits`, in the directory `fetched`, is for another commit."""
    head = feed.head()
    for commit in sorted(commits):
        if commit > head or _differs(feed, commit, fetched):
            raise JobspoolError(
                f"the destination has diverged: its commit {commit} is not in this archive. This happens after a "
                "restore from backup. Keep that destination, and export to a new one. See docs/backup.md"
            )


def _differs(feed: Feed, commit: int, fetched: Path) -> bool:
    try:
        return not _receipt_matches(load(fetched / receipt_name(feed.cluster, commit), Receipt), feed.entry(commit))
    except DamageError:  # a damaged file does not show divergence. `verify` or the receiver reports it
        return False


def _receipt_matches(receipt: Receipt, entry: JournalEntry) -> bool:
    """Return whether the receipt is for this commit. One from release 0.1 has only its hour and time to compare."""
    is_same_manifest = receipt.source_sha256 in (None, entry.manifest_sha256)
    return is_same_manifest and (receipt.hour, receipt.time) == (entry.hour, entry.time)

"""Noticing that the archive was restored from a backup, for the caches that say what it holds.

The poll, the followers and the inboxes remember what they have delivered, and so would never deliver it again.
Their records are sealed after their own pass, so no cursor of their own can cover those. Instead, whatever
changes the archive notes the end of each cluster's feed in `state/`.
"""

from contextlib import suppress

import msgspec

from spool.archive.feed import Cursor, Feed, feeds
from spool.durable import write_file
from spool.errors import JobspoolError
from spool.records.identity import digest
from spool.store import Store

_FILE = "history.json"


class _History(msgspec.Struct):
    id: str = ""
    ends: dict[str, Cursor] = {}


def _load(store: Store) -> _History:
    with suppress(OSError, ValueError):
        return msgspec.json.decode((store.state.path / _FILE).read_bytes(), type=_History)
    return _History()


def _current_id(store: Store, noted: _History) -> str:
    archive = store.archive.readable()
    if all(Feed(archive, cluster).has(cursor) for cluster, cursor in noted.ends.items()):
        return noted.id
    # Not random: every process must arrive at the same id, until a writer has noted it.
    return digest(msgspec.json.encode(noted)).hex()


def history_id(store: Store) -> str:
    """A name that changes whenever the archive has lost commits. Raises JobspoolError if it is not mounted."""
    return _current_id(store, _load(store))


def note_history(store: Store) -> None:
    """Note where each feed ends. Needs the archive's lock. A failure is ignored: `prune` must work on a full disk."""
    with suppress(OSError, JobspoolError):
        noted = _load(store)
        current = _History(_current_id(store, noted), {feed.cluster: feed.end() for feed in feeds(store.archive.path)})
        if current != noted:
            write_file(store.state.writable() / _FILE, msgspec.json.encode(current), 0o600)

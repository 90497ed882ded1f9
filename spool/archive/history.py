"""Detecting that the archive was restored from a backup, so that caches of its contents can be rebuilt.

The Slurm poll, the log followers and the inboxes remember what they have delivered, and would never deliver it again.
They cannot keep a feed cursor for this, because their records are sealed only after their own pass has ended.
Instead, every writer of the archive saves the last commit of each cluster in `state/`.
"""

from contextlib import suppress

import msgspec

from spool.archive.feed import Cursor, Feed, feeds
from spool.durable import write_file
from spool.errors import JobspoolError
from spool.records.identity import digest
from spool.records.names import CLUSTER
from spool.state_files import read_state_file
from spool.store import Store

_FILE = "history.json"


class _History(msgspec.Struct):
    id: str = ""
    ends: dict[str, Cursor] = {}


def _load(store: Store) -> _History:
    saved = read_state_file(store.state.path / _FILE, _History) or _History()
    return _History(saved.id, _possible(saved.ends))


def _possible(ends: dict[str, Cursor]) -> dict[str, Cursor]:
    """Leave out what cannot name a cluster's commit. It is damage or a stray directory, and may be no valid path."""
    return {cluster: end for cluster, end in ends.items() if CLUSTER.fullmatch(cluster) and 0 <= end.commit < 2**63}


def _current_id(store: Store, saved: _History) -> str:
    archive = store.archive.readable()
    if all(Feed(archive, cluster).has(cursor) for cluster, cursor in saved.ends.items()):
        return saved.id
    # The new id is not random, because every process must compute the same one until a writer has saved it.
    return digest(msgspec.json.encode(saved)).hex()


def history_id(store: Store) -> str:
    """Return an id that changes whenever the archive has lost commits. Raises JobspoolError if it is not mounted."""
    return _current_id(store, _load(store))


def note_history(store: Store) -> None:
    """Save the last commit of each cluster. The caller must hold the archive's lock.

    Errors are ignored, because `prune` must work on a full disk.
    """
    with suppress(OSError, JobspoolError):
        saved = _load(store)
        ends = {feed.cluster: feed.end() for feed in feeds(store.archive.path)}
        current = _History(_current_id(store, saved), _possible(ends))
        if current != saved:
            write_file(store.state.writable() / _FILE, msgspec.json.encode(current), 0o600)

"""What the collector remembers of the self-service directories: which shard has each job of each owner."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from collector.jobs.tables.handover import JobKey
from collector.self_service.files import Shard
from collector.self_service.owners import Owner
from spool.state import State

SCHEMA = """
-- `checked` is when the directory's files were last compared with this ledger.
CREATE TABLE owner (id INTEGER PRIMARY KEY, key BLOB UNIQUE, index_size INTEGER, checked REAL DEFAULT 0);
CREATE TABLE shard (id INTEGER PRIMARY KEY AUTOINCREMENT, owner INTEGER, cluster TEXT, phase TEXT, listing BLOB);
CREATE INDEX shard_of_owner ON shard (owner, cluster, phase);
-- A job is `stale` if its shard lacks its latest change, or it has none, because the directory could not be written.
CREATE TABLE job (cluster TEXT, job TEXT, owner INTEGER, shard INTEGER, checksum INTEGER, stale INTEGER DEFAULT 0,
    PRIMARY KEY (cluster, job, owner)) WITHOUT ROWID;
CREATE INDEX job_of_shard ON job (shard);
CREATE INDEX stale_job ON job (owner) WHERE stale;
"""

_decode_owner = msgspec.msgpack.Decoder(Owner).decode
_decode_shard = msgspec.msgpack.Decoder(Shard).decode


class Place(NamedTuple):
    """Where an owner has a job."""

    shard_id: int | None
    checksum: int | None


class Ledger:
    def __init__(self, state: State) -> None:
        self._state = state
        self._ids: dict[Owner, int] = {
            _decode_owner(key): id_ for id_, key in state.execute("SELECT id, key FROM owner")
        }
        self._owners = {id_: owner for owner, id_ in self._ids.items()}

    def clear(self) -> None:
        for table in ("owner", "shard", "job"):
            self._state.execute(f"DELETE FROM {table}")
        self._ids, self._owners = {}, {}

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo the changes of a `with` block if it raises OSError. Its owner must have been mentioned before."""
        if not self._state.in_transaction:
            self._state.execute("BEGIN")
        self._state.execute("SAVEPOINT edit")
        try:
            yield
        except OSError:
            self._state.execute("ROLLBACK TO edit")
            raise
        finally:
            self._state.execute("RELEASE edit")

    def _id(self, owner: Owner) -> int:
        if owner not in self._ids:
            cursor = self._state.execute("INSERT INTO owner (key) VALUES (?)", (msgspec.msgpack.encode(owner),))
            self._ids[owner] = id_ = cursor.lastrowid or 0
            self._owners[id_] = owner
        return self._ids[owner]

    # Owners.

    def index_sizes(self) -> dict[Owner, int]:
        """Return the owners that have shards, with the sizes of their indexes. Those checked longest ago are first."""
        query = "SELECT id, index_size FROM owner WHERE id IN (SELECT owner FROM shard) ORDER BY checked"
        return {self._owners[id_]: size for id_, size in self._state.execute(query)}

    def note_index(self, owner: Owner, size: int) -> None:
        self._state.execute("UPDATE owner SET index_size = ? WHERE id = ?", (size, self._id(owner)))

    def note_check(self, owner: Owner, now: float) -> None:
        self._state.execute("UPDATE owner SET checked = ? WHERE id = ?", (now, self._id(owner)))

    # Jobs.

    def places_of(self, keys: Iterable[JobKey]) -> dict[Owner, dict[JobKey, Place]]:
        places: dict[Owner, dict[JobKey, Place]] = defaultdict(dict)
        for key in keys:
            rows = self._state.execute("SELECT owner, shard, checksum FROM job WHERE cluster = ? AND job = ?", key)
            for owner_id, shard_id, checksum in rows:
                places[self._owners[owner_id]][key] = Place(shard_id, checksum)
        return places

    def place(self, owner: Owner, key: JobKey, place: Place, *, is_stale: bool = False) -> None:
        self._state.execute("REPLACE INTO job VALUES (?, ?, ?, ?, ?, ?)", (*key, self._id(owner), *place, is_stale))

    def remove(self, owner: Owner, key: JobKey) -> None:
        self._state.execute("DELETE FROM job WHERE cluster = ? AND job = ? AND owner = ?", (*key, self._id(owner)))

    def owners_with_stale_jobs(self) -> list[Owner]:
        return [self._owners[id_] for (id_,) in self._state.execute("SELECT DISTINCT owner FROM job WHERE stale")]

    def take_stale_jobs(self, owner: Owner) -> list[JobKey]:
        """Return the owner's stale jobs, which then no longer count as such."""
        condition, parameters = "stale AND owner = ?", (self._id(owner),)
        keys = self._state.execute(f"SELECT cluster, job FROM job WHERE {condition}", parameters).fetchall()
        self._state.execute(f"UPDATE job SET stale = 0 WHERE {condition}", parameters)
        return keys

    # Shards.

    def shards_of(self, owner: Owner) -> dict[int, Shard]:
        rows = self._state.execute("SELECT id, listing FROM shard WHERE owner = ? ORDER BY id", (self._id(owner),))
        return {shard_id: _decode_shard(listing) for shard_id, listing in rows}

    def phase_of(self, shard_id: int) -> str:
        return str(self._state.execute("SELECT phase FROM shard WHERE id = ?", (shard_id,)).fetchone()[0])

    def newest_shard(self, owner: Owner, cluster: str, phase: str) -> int | None:
        query = "SELECT max(id) FROM shard WHERE owner = ? AND cluster = ? AND phase = ?"
        shard_id: int | None = self._state.execute(query, (self._id(owner), cluster, phase)).fetchone()[0]
        return shard_id

    def add_shard(self, owner: Owner, cluster: str, phase: str) -> int:
        """Return the ID of a new shard. It must be saved or removed before the next commit."""
        query = "INSERT INTO shard (owner, cluster, phase) VALUES (?, ?, ?)"
        return self._state.execute(query, (self._id(owner), cluster, phase)).lastrowid or 0

    def save_shard(self, shard_id: int, shard: Shard) -> None:
        self._state.execute("UPDATE shard SET listing = ? WHERE id = ?", (msgspec.msgpack.encode(shard), shard_id))

    def remove_shard(self, shard_id: int) -> None:
        """Forget a shard. The jobs that it still has become stale."""
        self._state.execute("UPDATE job SET shard = NULL, checksum = NULL, stale = 1 WHERE shard = ?", (shard_id,))
        self._state.execute("DELETE FROM shard WHERE id = ?", (shard_id,))

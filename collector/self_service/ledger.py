"""What the collector remembers of the self-service directories: which bundle has each job of each owner."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from collector.jobs.tables.handover import JobKey
from collector.self_service.files import Bundle
from collector.self_service.owners import Owner
from spool.state import State

SCHEMA = """
-- `checked` is when the directory's files were last compared with this ledger.
-- While it has stale jobs: the last error, and how often and when those jobs were last asked for.
CREATE TABLE owner (id INTEGER PRIMARY KEY, key BLOB UNIQUE, index_size INTEGER, checked REAL DEFAULT 0,
    error BLOB, requests INTEGER DEFAULT 0, requested REAL DEFAULT 0);
CREATE TABLE bundle (id INTEGER PRIMARY KEY AUTOINCREMENT, owner INTEGER, cluster TEXT, phase TEXT, listing BLOB);
CREATE INDEX bundle_of_owner ON bundle (owner, cluster, phase);
-- A job is `stale` if its bundle lacks its latest change, or it has none, because the directory could not be written.
CREATE TABLE job (cluster TEXT, job TEXT, owner INTEGER, bundle INTEGER, checksum INTEGER, stale INTEGER DEFAULT 0,
    PRIMARY KEY (cluster, job, owner)) WITHOUT ROWID;
CREATE INDEX job_of_bundle ON job (bundle);
CREATE INDEX stale_job ON job (owner) WHERE stale;
"""

_decode_owner = msgspec.json.Decoder(Owner).decode
_decode_bundle = msgspec.msgpack.Decoder(Bundle).decode


class Place(NamedTuple):
    """Where an owner has a job."""

    bundle_id: int | None
    checksum: int | None


class WriteError(NamedTuple):
    #: The same for all directories that have the same problem.
    cause: str
    message: str


class Repair(NamedTuple):
    """What has happened since an owner's jobs became stale."""

    error: WriteError | None
    requests: int
    last_request_time: float


class Ledger:
    def __init__(self, state: State) -> None:
        self._state = state
        self._ids: dict[Owner, int] = {
            _decode_owner(key): id_ for id_, key in state.execute("SELECT id, key FROM owner")
        }
        self._owners = {id_: owner for owner, id_ in self._ids.items()}

    def clear(self) -> None:
        for table in ("owner", "bundle", "job"):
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
            cursor = self._state.execute("INSERT INTO owner (key) VALUES (?)", (msgspec.json.encode(owner),))
            self._ids[owner] = id_ = cursor.lastrowid or 0
            self._owners[id_] = owner
        return self._ids[owner]

    # Owners.

    def index_sizes(self) -> dict[Owner, int]:
        """Return the owners that have bundles, with the sizes of their indexes. Those checked longest ago are first."""
        query = "SELECT id, index_size FROM owner WHERE id IN (SELECT owner FROM bundle) ORDER BY checked"
        return {self._owners[id_]: size for id_, size in self._state.execute(query)}

    def note_index(self, owner: Owner, size: int) -> None:
        self._state.execute("UPDATE owner SET index_size = ? WHERE id = ?", (size, self._id(owner)))

    def note_check(self, owner: Owner, now: float) -> None:
        self._state.execute("UPDATE owner SET checked = ? WHERE id = ?", (now, self._id(owner)))

    def note_error(self, owner: Owner, error: WriteError) -> None:
        data = msgspec.json.encode(error)
        self._state.execute("UPDATE owner SET error = ? WHERE id = ?", (data, self._id(owner)))

    def note_request(self, owner: Owner, now: float) -> None:
        query = "UPDATE owner SET requests = requests + 1, requested = ? WHERE id = ?"
        self._state.execute(query, (now, self._id(owner)))

    def open_repairs(self) -> dict[Owner, Repair]:
        """Return the owners that have stale jobs. The errors and requests of all others are forgotten."""
        has_stale_jobs = "EXISTS (SELECT 1 FROM job WHERE stale AND job.owner = owner.id)"
        self._state.execute(
            f"UPDATE owner SET error = NULL, requests = 0 WHERE (error NOT NULL OR requests) AND NOT {has_stale_jobs}"
        )
        rows = self._state.execute(f"SELECT id, error, requests, requested FROM owner WHERE {has_stale_jobs}")
        return {
            self._owners[id_]: Repair(error and msgspec.json.decode(error, type=WriteError), requests, requested)
            for id_, error, requests, requested in rows
        }

    # Jobs.

    def places_of(self, keys: Iterable[JobKey]) -> dict[Owner, dict[JobKey, Place]]:
        places: dict[Owner, dict[JobKey, Place]] = defaultdict(dict)
        for key in keys:
            rows = self._state.execute("SELECT owner, bundle, checksum FROM job WHERE cluster = ? AND job = ?", key)
            for owner_id, bundle_id, checksum in rows:
                places[self._owners[owner_id]][key] = Place(bundle_id, checksum)
        return places

    def place(self, owner: Owner, key: JobKey, place: Place, *, is_stale: bool = False) -> None:
        self._state.execute("REPLACE INTO job VALUES (?, ?, ?, ?, ?, ?)", (*key, self._id(owner), *place, is_stale))

    def remove(self, owner: Owner, key: JobKey) -> None:
        self._state.execute("DELETE FROM job WHERE cluster = ? AND job = ? AND owner = ?", (*key, self._id(owner)))

    def stale_jobs(self, owner: Owner) -> list[JobKey]:
        query = "SELECT cluster, job FROM job WHERE stale AND owner = ?"
        return self._state.execute(query, (self._id(owner),)).fetchall()

    # Bundles.

    def bundles_of(self, owner: Owner) -> dict[int, Bundle]:
        rows = self._state.execute("SELECT id, listing FROM bundle WHERE owner = ? ORDER BY id", (self._id(owner),))
        return {bundle_id: _decode_bundle(listing) for bundle_id, listing in rows}

    def phase_of(self, bundle_id: int) -> str:
        return str(self._state.execute("SELECT phase FROM bundle WHERE id = ?", (bundle_id,)).fetchone()[0])

    def newest_bundle(self, owner: Owner, cluster: str, phase: str) -> int | None:
        query = "SELECT max(id) FROM bundle WHERE owner = ? AND cluster = ? AND phase = ?"
        bundle_id: int | None = self._state.execute(query, (self._id(owner), cluster, phase)).fetchone()[0]
        return bundle_id

    def add_bundle(self, owner: Owner, cluster: str, phase: str) -> int:
        """Return the ID of a new bundle. It must be saved or removed before the next commit."""
        query = "INSERT INTO bundle (owner, cluster, phase) VALUES (?, ?, ?)"
        return self._state.execute(query, (self._id(owner), cluster, phase)).lastrowid or 0

    def save_bundle(self, bundle_id: int, bundle: Bundle) -> None:
        self._state.execute("UPDATE bundle SET listing = ? WHERE id = ?", (msgspec.msgpack.encode(bundle), bundle_id))

    def remove_bundle(self, bundle_id: int) -> None:
        """Forget a bundle. The jobs that it still has become stale."""
        self._state.execute("UPDATE job SET bundle = NULL, checksum = NULL, stale = 1 WHERE bundle = ?", (bundle_id,))
        self._state.execute("DELETE FROM bundle WHERE id = ?", (bundle_id,))

"""Changing and checking the files in one owner's directory."""

import os
import random
from contextlib import suppress
from pathlib import Path

from collector.jobs.tables.handover import JobKey
from collector.self_service.content import OwnedJob
from collector.self_service.files import (
    FORMAT,
    INDEX,
    SHARD_PREFIX,
    Index,
    StoredJob,
    encode_shard,
    packed,
    read_jobs,
    replace_file,
)
from collector.self_service.ledger import Ledger, Place
from collector.self_service.owners import Owner
from spool.durable import DRAFT_PREFIX
from spool.errors import DamageError

#: A shard takes no new job once it has this many, or this much of details.
_MAX_JOBS, _MAX_BYTES = 64, 1 << 20


class DirectoryWriter:
    """Its methods raise OSError. The ledger must then be rolled back.

    A replaced shard stays until `remove_old_files`, so that the ledger's shards exist even after a crash.
    """

    def __init__(self, ledger: Ledger, owner: Owner, directory: Path) -> None:
        self._ledger, self._owner, self._directory = ledger, owner, directory
        self._shards = ledger.shards_of(owner)
        #: The jobs of the shards that were read or begun, and the clusters of those that must be written.
        self._jobs: dict[int, dict[str, StoredJob]] = {}
        self._changed: dict[int, str] = {}

    def change(self, jobs: dict[JobKey, OwnedJob | None], places: dict[JobKey, Place]) -> None:
        """Add or replace jobs, and remove those that are None. `places` has those that the directory may have."""
        for key, job in jobs.items():
            cluster, job_id = key
            shard_id = places[key].shard_id if key in places else None
            if shard_id is not None and self._load(shard_id):
                self._jobs[shard_id].pop(job_id, None)
                self._changed[shard_id] = cluster
            if job is None:
                self._ledger.remove(self._owner, key)
                continue
            if shard_id not in self._jobs or self._ledger.phase_of(shard_id) != job.phase:
                shard_id = self._shard_with_room(cluster, job.phase)
            self._jobs[shard_id][job_id] = job.stored
            self._changed[shard_id] = cluster
            self._ledger.place(self._owner, key, Place(shard_id, job.stored.checksum()))
        self._write_shards()
        self._write_index()

    def check(self) -> None:
        """Forget the shards that are missing or damaged, and correct the index. Only one shard is read."""
        for shard_id, shard in list(self._shards.items()):
            if file_size(self._directory / shard.name) != shard.size:
                self._forget(shard_id)
        if self._shards:
            self._load(random.choice(list(self._shards)))
        path = self._directory / INDEX
        if not path.exists() or path.read_bytes() != self._index():
            self._write_index()
        self._ledger.note_index(self._owner, len(self._index()))

    def remove_old_files(self) -> None:
        """Remove the shards that the index no longer names. Call this when the ledger is committed."""
        current = {shard.name for shard in self._shards.values()}
        for name in os.listdir(self._directory):
            if name.startswith((SHARD_PREFIX, DRAFT_PREFIX)) and name not in current:
                (self._directory / name).unlink(missing_ok=True)

    def _load(self, shard_id: int) -> bool:
        """Read a shard's jobs. If it is missing or damaged, forget it and return False."""
        if shard_id in self._shards and shard_id not in self._jobs:
            try:
                jobs = read_jobs(self._directory, self._shards[shard_id])
                self._jobs[shard_id] = {job.entry.job_id: job for job in jobs}
            except (FileNotFoundError, DamageError):
                self._forget(shard_id)
        return shard_id in self._jobs

    def _forget(self, shard_id: int) -> None:
        self._ledger.remove_shard(shard_id)
        self._shards.pop(shard_id, None)

    def _shard_with_room(self, cluster: str, phase: str) -> int:
        shard_id = self._ledger.newest_shard(self._owner, cluster, phase)
        if shard_id is not None and self._load(shard_id):
            jobs = self._jobs[shard_id].values()
            if len(jobs) < _MAX_JOBS and sum(job.entry.details_size for job in jobs) < _MAX_BYTES:
                return shard_id
        shard_id = self._ledger.add_shard(self._owner, cluster, phase)
        self._jobs[shard_id] = {}
        return shard_id

    def _write_shards(self) -> None:
        for shard_id, cluster in self._changed.items():
            if jobs := list(self._jobs[shard_id].values()):
                shard, data = encode_shard(SHARD_PREFIX + os.urandom(8).hex(), cluster, jobs)
                replace_file(self._directory / shard.name, data)
                self._ledger.save_shard(shard_id, shard)
                self._shards[shard_id] = shard
            else:
                self._forget(shard_id)
        self._jobs, self._changed = {}, {}

    def _index(self) -> bytes:
        return packed(Index(FORMAT, [shard for _, shard in sorted(self._shards.items())]))

    def _write_index(self) -> None:
        data = self._index()
        replace_file(self._directory / INDEX, data)
        self._ledger.note_index(self._owner, len(data))


def file_size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return None

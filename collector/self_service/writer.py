"""Changing and checking the files in one owner's directory."""

import os
import random
from contextlib import suppress
from pathlib import Path

from collector.archive.digests import pack
from collector.jobs.tables.handover import JobKey
from collector.self_service.content import OwnedJob
from collector.self_service.files import (
    BUNDLE_PREFIX,
    FORMAT,
    INDEX,
    Index,
    StoredJob,
    encode_bundle,
    read_jobs,
    replace_file,
)
from collector.self_service.ledger import Ledger, Place
from collector.self_service.owners import Owner
from spool.durable import DRAFT_PREFIX
from spool.errors import DamageError

#: A bundle takes no new job once it has this many, or this much of details.
_MAX_JOBS, _MAX_BYTES = 64, 1 << 20


class DirectoryWriter:
    """Its methods raise OSError. The ledger must then be rolled back.

    A replaced bundle stays until `remove_old_files`, so that the ledger's bundles exist even after a crash.
    """

    def __init__(self, ledger: Ledger, owner: Owner, directory: Path) -> None:
        self._ledger, self._owner, self._directory = ledger, owner, directory
        self._bundles = ledger.bundles_of(owner)
        #: The jobs of the bundles that were read or begun, and the clusters of those that must be written.
        self._jobs: dict[int, dict[str, StoredJob]] = {}
        self._changed: dict[int, str] = {}

    def change(self, jobs: dict[JobKey, OwnedJob | None], places: dict[JobKey, Place]) -> None:
        """Add or replace jobs, and remove those that are None. `places` has those that the directory may have."""
        for key, job in jobs.items():
            cluster, job_id = key
            bundle_id = places[key].bundle_id if key in places else None
            if bundle_id is not None and self._load(bundle_id):
                self._jobs[bundle_id].pop(job_id, None)
                self._changed[bundle_id] = cluster
            if job is None:
                self._ledger.remove(self._owner, key)
                continue
            if bundle_id not in self._jobs or self._ledger.phase_of(bundle_id) != job.phase:
                bundle_id = self._bundle_with_room(cluster, job.phase)
            self._jobs[bundle_id][job_id] = job.stored
            self._changed[bundle_id] = cluster
            self._ledger.place(self._owner, key, Place(bundle_id, job.stored.checksum()))
        self._write_bundles()
        self.write_index()

    def check(self) -> None:
        """Forget the bundles that are missing or damaged, and correct the index. Only one bundle is read."""
        for bundle_id, bundle in list(self._bundles.items()):
            if _file_size(self._directory / bundle.name) != bundle.size:
                self._forget(bundle_id)
        if self._bundles:
            self._load(random.choice(list(self._bundles)))
        path = self._directory / INDEX
        if not path.exists() or path.read_bytes() != self._index():
            self.write_index()
        self._ledger.note_index(self._owner, len(self._index()))

    def remove_old_files(self) -> None:
        """Remove the bundles that the index no longer names. Call this when the ledger is committed."""
        current = {bundle.name for bundle in self._bundles.values()}
        for name in os.listdir(self._directory):
            if name.startswith((BUNDLE_PREFIX, DRAFT_PREFIX)) and name not in current:
                (self._directory / name).unlink(missing_ok=True)

    def _load(self, bundle_id: int) -> bool:
        """Read a bundle's jobs. If it is missing or damaged, forget it and return False."""
        if bundle_id in self._bundles and bundle_id not in self._jobs:
            try:
                jobs = read_jobs(self._directory, self._bundles[bundle_id])
                self._jobs[bundle_id] = {job.entry.job_id: job for job in jobs}
            except (FileNotFoundError, DamageError):
                self._forget(bundle_id)
        return bundle_id in self._jobs

    def _forget(self, bundle_id: int) -> None:
        self._ledger.remove_bundle(bundle_id)
        self._bundles.pop(bundle_id, None)

    def _bundle_with_room(self, cluster: str, phase: str) -> int:
        bundle_id = self._ledger.newest_bundle(self._owner, cluster, phase)
        if bundle_id is not None and self._load(bundle_id):
            jobs = self._jobs[bundle_id].values()
            if len(jobs) < _MAX_JOBS and sum(job.entry.details_size for job in jobs) < _MAX_BYTES:
                return bundle_id
        bundle_id = self._ledger.add_bundle(self._owner, cluster, phase)
        self._jobs[bundle_id] = {}
        return bundle_id

    def _write_bundles(self) -> None:
        for bundle_id, cluster in self._changed.items():
            if jobs := list(self._jobs[bundle_id].values()):
                bundle, data = encode_bundle(BUNDLE_PREFIX + os.urandom(8).hex(), cluster, jobs)
                replace_file(self._directory / bundle.name, data)
                self._ledger.save_bundle(bundle_id, bundle)
                self._bundles[bundle_id] = bundle
            else:
                self._forget(bundle_id)
        self._jobs, self._changed = {}, {}

    def _index(self) -> bytes:
        return pack(Index(FORMAT, [bundle for _, bundle in sorted(self._bundles.items())]))

    def write_index(self) -> None:
        data = self._index()
        replace_file(self._directory / INDEX, data)
        self._ledger.note_index(self._owner, len(data))


def _file_size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return None

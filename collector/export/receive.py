"""Importing another site's export. It is untrusted, so every name, size, hash and record is checked."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from collector.export.receipts import (
    MAX_RECEIPT_BYTES,
    RECEIPT_NAME,
    Header,
    Receipt,
    header_name,
    receipt_name,
    sha256_of,
)
from collector.export.storage import ExportStorage
from spool.archive import tree
from spool.archive.frames import FRAME_BYTES, Codec
from spool.archive.journal import Journal
from spool.archive.manifest import FORMAT, Manifest, Origin, Part, encode, load, manifest_name, part_name
from spool.control import stop_requested
from spool.durable import make_directory, write_file
from spool.errors import DamageError, JobspoolError, explain
from spool.merge.importing import sealing
from spool.merge.sealer import SealError
from spool.progress import progress_of
from spool.records.check import Checker, InvalidRecordError
from spool.records.identity import digest
from spool.records.names import CLUSTER
from spool.records.record import Record
from spool.records.times import hour_of, hour_text
from spool.rejected import RejectionWriter
from spool.report import MergeReport
from spool.state import State, with_state
from spool.store import Store
from spool.text import path_text

_SCHEMA = "CREATE TABLE taken (export TEXT, number INTEGER, receipt BLOB, PRIMARY KEY (export, number)) WITHOUT ROWID;"
_MAX_MANIFEST_BYTES = 64 << 20
#: Files up to this size are downloaded together.
_SMALL_FILE_BYTES = 1 << 18
#: A part is refused as a decompression bomb if it exceeds both of these when it is decompressed.
_BOMB_RATIO = 2000
_BOMB_BYTES = 256 << 20
_BATCH_COMMITS = 200
_BATCH_BYTES = 256 << 20

#: The trusted public keys, each with the clusters that it is authorised for. An empty set allows all clusters.
TrustedKeys = Mapping[str, frozenset[str]]


class _FetchedCommit(NamedTuple):
    receipt: Receipt
    manifest: Manifest
    #: Whether the receipt of the previous commit is present, or was imported before.
    has_previous: bool


def is_export(storage: ExportStorage) -> bool:
    """Return whether the storage holds an export in the `archive` layout. Anything else is imported as plain files."""
    headers = [name for name in storage.list(tree.JOURNAL) if name.count("/") == 2 and name.endswith("/export.json")]
    with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
        storage.get(headers, Path(scratch), MAX_RECEIPT_BYTES)
        try:
            return any(load(Path(scratch, name), Header).layout == "archive" for name in headers)
        except DamageError:
            return True


def _origin_name(cluster: str) -> str:
    """Return the name of a cluster's origin file. A name that is too long for a file name is hashed."""
    return f"{cluster}.json" if len(cluster) <= 250 else f"_{digest(cluster.encode()).hex()}.json"


@dataclass
class Receiver:
    """One import of an export."""

    store: Store
    storage: ExportStorage
    trusted_keys: TrustedKeys
    now: float
    #: The name of the inbox, if it is one. An inbox remembers what it has imported, and skips what was pruned here.
    inbox: str | None = None
    report: MergeReport = field(default_factory=MergeReport)

    def run(self) -> MergeReport:
        if self.inbox is None:
            self._import_all(None)
        else:
            with_state(self.store, f"inbox-{self.inbox}", _SCHEMA, self._import_all, mirrors_archive=True)
        return self.report

    def _import_all(self, state: State | None) -> None:
        sent: dict[str, set[int]] = defaultdict(set)
        for name in self.storage.list(tree.JOURNAL):
            if (match := RECEIPT_NAME.fullmatch(name)) and name == receipt_name(match[1], int(match[2])):
                sent[match[1]].add(int(match[2]))
        for cluster, commits in sorted(sent.items()):
            if not CLUSTER.fullmatch(cluster):
                self.report.add_error(
                    f"Invalid cluster name {path_text(cluster)!r} in the export. Skipping that cluster"
                )
                continue
            export = self._export_id(cluster) if state else ""
            known = self._already_imported(state, export, cluster, commits) if state else set()
            waiting = sorted(commits - known, reverse=True)
            with progress_of(f"Importing {cluster}", len(waiting)) as advance:
                while waiting and not stop_requested():
                    waiting_before = len(waiting)
                    with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
                        imported = self._import_batch(cluster, waiting, commits | known | {0}, Path(scratch))
                    if state:
                        rows = [(export, receipt.commit, digest(receipt.signed_bytes())) for receipt in imported]
                        state.executemany("INSERT INTO taken VALUES (?, ?, ?)", rows)
                        state.commit()
                    advance(waiting_before - len(waiting))
            self.report.has_backlog |= bool(waiting)

    def _already_imported(self, state: State, export: str, cluster: str, present: set[int]) -> set[int]:
        """Return the commits that are already imported. Forget them if a restored sender has reused their numbers."""
        taken = dict(state.execute("SELECT number, receipt FROM taken WHERE export = ?", (export,)))
        if newest := max(present & taken.keys(), default=0):
            with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch, suppress(DamageError):
                if digest(self._fetch_receipt(cluster, newest, Path(scratch)).signed_bytes()) != taken[newest]:
                    state.execute("DELETE FROM taken WHERE export = ?", (export,))
                    return set()
        return set(taken)

    def _export_id(self, cluster: str) -> str:
        """Return an id that changes when the export is replaced by one with another origin or selection."""
        with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch, suppress(JobspoolError, FileNotFoundError):
            self.storage.get([header_name(cluster)], Path(scratch), MAX_RECEIPT_BYTES)
            return f"{cluster} {sha256_of(Path(scratch, header_name(cluster)))}"
        return cluster

    def _import_batch(self, cluster: str, waiting: list[int], present: set[int], scratch: Path) -> list[Receipt]:
        """Import some commits from the end of `waiting`, and return the receipts of those that need no retry.

        They are downloaded and checked before the archive's lock is taken.
        """
        numbers = waiting[-_BATCH_COMMITS:][::-1]
        self._prefetch(cluster, numbers, scratch)
        fetched, size = [], 0
        for number in numbers:
            if size >= _BATCH_BYTES:
                break
            waiting.pop()
            try:
                receipt = self._fetch_receipt(cluster, number, scratch)
                has_previous = receipt.previous in present
                if not has_previous:
                    self.report.add_error(
                        f"{cluster}: the receipt of commit {receipt.previous} is missing from the export"
                    )
                manifest = self._fetch_commit(receipt, scratch)
            except (JobspoolError, OSError) as error:
                self.report.add_error(path_text(explain(error)).replace(f"{scratch}/", ""))
            else:
                fetched.append(_FetchedCommit(receipt, manifest, has_previous))
                size += sum(part.size for part in manifest.parts)
        done = []
        if fetched:
            with sealing(self.store, self.now, self.report, accept_pruned=self.inbox is None) as sealer:
                for receipt, manifest, has_previous in fetched:
                    try:
                        self._check_origin(receipt)
                        for part in manifest.parts:
                            sealer.take(self._records(manifest, part, scratch))
                    except SealError:
                        raise
                    except JobspoolError as error:
                        self.report.add_error(error)
                    else:
                        if has_previous:  # otherwise retry, so that the gap is reported until it is filled
                            done.append(receipt)
        return done

    def _prefetch(self, cluster: str, numbers: list[int], scratch: Path) -> None:
        """Download the small files in three calls, because each call to a server needs a login.

        Errors are ignored. A file that is not downloaded here is requested again later, and reported then.
        """
        manifests, parts = {}, []
        with suppress(JobspoolError, OSError):
            self.storage.get([receipt_name(cluster, number) for number in numbers], scratch, MAX_RECEIPT_BYTES)
            for number in numbers:
                with suppress(DamageError):
                    directory = f"{cluster}/{self._fetch_receipt(cluster, number, scratch).hour}"
                    manifests[f"{directory}/{manifest_name(number)}"] = directory, number
            self.storage.get(manifests, scratch, _SMALL_FILE_BYTES)
            for name, (directory, number) in manifests.items():
                with suppress(DamageError, FileNotFoundError):
                    small = (part for part in load(scratch / name, Manifest).parts if part.size <= _SMALL_FILE_BYTES)
                    parts += [f"{directory}/{part_name(part.type, number)}" for part in small]
            self.storage.get(parts[: _BATCH_BYTES // _SMALL_FILE_BYTES], scratch, _SMALL_FILE_BYTES)

    def _fetch_files(self, hashes: Mapping[str, str | None], scratch: Path, max_bytes: int) -> None:
        """Download the files that `scratch` lacks. Raises DamageError if one is missing or has a wrong hash."""
        needed = [name for name in hashes if not (scratch / name).exists() or sha256_of(scratch / name) != hashes[name]]
        self.storage.get(needed, scratch, max_bytes)
        for name in needed:
            if not (scratch / name).exists():
                raise DamageError(f"{name} is missing from the export")
            if sha256_of(scratch / name) != hashes[name]:
                raise DamageError(f"{name} is refused: its SHA-256 does not match the one that the sender recorded")

    def _fetch_receipt(self, cluster: str, number: int, scratch: Path) -> Receipt:
        """Download a receipt, and check its signature and its key. Raises DamageError."""
        name = receipt_name(cluster, number)
        if not (scratch / name).exists():
            self.storage.get([name], scratch, MAX_RECEIPT_BYTES)
        receipt = load(scratch / name, Receipt)
        if (receipt.cluster, receipt.commit) != (cluster, number):
            raise DamageError(f"{name} is refused: it is for {receipt.cluster!r}, commit {receipt.commit}")
        refused = f"{cluster}/{receipt.hour} (commit {number}) is refused"
        if (receipt.key or receipt.signature) and not receipt.is_signed_by(receipt.key or ""):
            raise DamageError(f"{refused}: its signature is invalid")
        if self.trusted_keys:
            if not receipt.key:
                raise DamageError(f"{refused}: it has no signature")
            if receipt.key not in self.trusted_keys:
                raise DamageError(f"{refused}: it is not signed by a trusted key")
            allowed_clusters = self.trusted_keys[receipt.key]
            if allowed_clusters and cluster not in allowed_clusters:
                raise DamageError(f"{refused}: its key is not authorised for cluster {cluster}")
        return receipt

    def _fetch_commit(self, receipt: Receipt, scratch: Path) -> Manifest:
        """Download a commit's manifest and parts, and check their hashes and sizes. Raises DamageError."""
        directory = f"{receipt.cluster}/{receipt.hour}"
        name = f"{directory}/{manifest_name(receipt.commit)}"
        self._fetch_files({name: receipt.manifest_sha256}, scratch, _MAX_MANIFEST_BYTES)
        manifest = load(scratch / name, Manifest)
        if (manifest.cluster, manifest.hour, manifest.commit) != (receipt.cluster, receipt.hour, receipt.commit):
            raise DamageError(
                f"{name} is refused: it is for {manifest.cluster!r}, {manifest.hour}, commit {manifest.commit}"
            )
        parts = {f"{directory}/{part_name(part.type, manifest.commit)}": part for part in manifest.parts}
        if len(parts) != len(manifest.parts):
            raise DamageError(f"{name} is refused: it lists a part twice")
        max_bytes = max((part.size for part in manifest.parts), default=0)
        if max_bytes > shutil.disk_usage(scratch).free // 2:
            raise DamageError(
                f"{name} is refused: a part of {max_bytes} bytes needs more than half of the free space in TMPDIR"
            )
        self._fetch_files({name: part.sha256 for name, part in parts.items()}, scratch, max_bytes)
        for name, part in parts.items():
            unpacked = [frame.raw_size for frame in part.frames]
            size = (scratch / name).stat().st_size
            if sum(frame.size for frame in part.frames) != size or any(frame.offset > size for frame in part.frames):
                raise DamageError(f"{name} is refused: its frames do not match its manifest")
            has_oversized_frame = max(unpacked, default=0) > self.store.limits.record_bytes + FRAME_BYTES
            if has_oversized_frame or sum(unpacked) > max(_BOMB_BYTES, _BOMB_RATIO * size):
                raise DamageError(f"{name} is refused: its decompressed size is too large")
        return manifest

    def _check_origin(self, receipt: Receipt) -> None:
        """Raise DamageError if the archive has this cluster from another origin.

        A cluster's first origin is stored permanently. A cluster that the archive already had counts as our own.
        """
        archive = self.store.archive.path
        path = archive / tree.ORIGINS / _origin_name(receipt.cluster)
        if not path.exists() and not Journal(archive, receipt.cluster).head():
            make_directory(path.parent)
            write_file(path, encode(Origin(FORMAT, receipt.origin)))
        known = load(path if path.exists() else archive / tree.ORIGIN, Origin).id
        if known != receipt.origin:
            raise DamageError(
                f"{receipt.cluster}/{receipt.hour} is refused: it comes from the origin {receipt.origin}, "
                f"but this archive has cluster {receipt.cluster} from the origin {known}"
            )

    def _records(self, manifest: Manifest, part: Part, scratch: Path) -> Iterator[Record]:
        """Yield the valid records of a downloaded part, and put the others in `rejected/`."""
        name = f"{manifest.cluster}/{manifest.hour}/{part_name(part.type, manifest.commit)}"
        check, codec, number = Checker(manifest.cluster, self.store.limits.nesting).check, Codec(), 0
        # With reader="export", `rejected --retry` skips these. A retry would accept a record of another cluster.
        with (
            (scratch / name).open("rb") as file,
            RejectionWriter(self.store.rejected, name, reader="export") as rejects,
        ):
            for frame in part.frames:
                file.seek(frame.offset)
                try:
                    lines = codec.unpack(file.read(frame.size), frame)
                except DamageError as error:
                    raise DamageError(f"{name}: {error}") from None
                for line in lines:
                    number += 1
                    try:
                        record = check(line)
                        location = (record.cluster, hour_text(hour_of(record.seconds), "/"), record.kind)
                        if location != (manifest.cluster, manifest.hour, part.type):
                            raise InvalidRecordError(f"The record belongs to {'/'.join(location)}, not to this part")
                    except InvalidRecordError as error:
                        rejects.reject(number, str(error), [line])
                    else:
                        yield record
        self.report.rejected += rejects.count

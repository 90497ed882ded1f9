"""Taking in another site's export. It is untrusted: every name, size, hash and record is checked."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from collector.export.places import Place
from collector.export.receipts import RECEIPT, Header, Receipt, header_name, receipt_name, sha256_of
from spool.archive import tree
from spool.archive.frames import FRAME_BYTES, Codec
from spool.archive.journal import Journal
from spool.archive.manifest import FORMAT, Manifest, Origin, Part, encode, load, manifest_name, part_name
from spool.control import stop_requested
from spool.durable import make_directory, write_file
from spool.errors import DamageError, JobspoolError, explain
from spool.merge.importing import sealing
from spool.merge.sealer import SealError
from spool.records.check import Checker, RefusedError
from spool.records.identity import digest
from spool.records.names import CLUSTER
from spool.records.record import Record
from spool.records.times import hour_of, hour_text
from spool.rejected import Rejects
from spool.report import Merged
from spool.state import State, with_state
from spool.store import Store
from spool.text import path_text

_SCHEMA = "CREATE TABLE taken (export TEXT, number INTEGER, receipt BLOB, PRIMARY KEY (export, number)) WITHOUT ROWID;"
_RECEIPT_BYTES, _SMALL_BYTES, _MANIFEST_BYTES = 1 << 16, 1 << 18, 64 << 20
_BOMB_RATIO, _BOMB_BYTES = 2000, 256 << 20
_BATCH_COMMITS, _BATCH_BYTES = 200, 256 << 20

#: The public keys that are trusted, each with the clusters that it may speak for, or none for any.
Pins = Mapping[str, frozenset[str]]


def is_export(place: Place) -> bool:
    """Of the archive's layout. Anything else is plain files."""
    headers = [name for name in place.list(tree.JOURNAL) if name.count("/") == 2 and name.endswith("/export.json")]
    with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
        place.get(headers, Path(scratch), _RECEIPT_BYTES)
        try:
            return any(load(Path(scratch, name), Header).layout == "archive" for name in headers)
        except DamageError:
            return True


def _origin_name(cluster: str) -> str:
    """The longest cluster names leave no room for the suffix in a file name."""
    return f"{cluster}.json" if len(cluster) <= 250 else f"_{digest(cluster.encode()).hex()}.json"


@dataclass
class Receiver:
    store: Store
    place: Place
    pins: Pins
    now: float
    #: With a name, it remembers what it has taken, and skips what has been pruned here since.
    inbox: str | None = None
    report: Merged = field(default_factory=Merged)

    def run(self) -> Merged:
        if self.inbox is None:
            self._take_all(None)
        else:
            with_state(self.store, f"inbox-{self.inbox}", _SCHEMA, self._take_all, mirrors_archive=True)
        return self.report

    def _take_all(self, state: State | None) -> None:
        sent: dict[str, set[int]] = defaultdict(set)
        for name in self.place.list(tree.JOURNAL):
            if (match := RECEIPT.fullmatch(name)) and name == receipt_name(match[1], int(match[2])):
                sent[match[1]].add(int(match[2]))
        for cluster, commits in sorted(sent.items()):
            if not CLUSTER.fullmatch(cluster):
                self.report.add_error(f"{path_text(cluster)!r} is refused: it is no cluster's name")
                continue
            export = self._identity(cluster) if state else ""
            known = self._taken_before(state, export, cluster, commits) if state else set()
            waiting = sorted(commits - known, reverse=True)
            while waiting and not stop_requested():
                with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
                    taken = self._batch(cluster, waiting, commits | known | {0}, Path(scratch))
                if state:
                    rows = [(export, receipt.commit, digest(receipt.signed_bytes())) for receipt in taken]
                    state.executemany("INSERT INTO taken VALUES (?, ?, ?)", rows)
                    state.commit()
            self.report.behind |= bool(waiting)

    def _taken_before(self, state: State, export: str, cluster: str, present: set[int]) -> set[int]:
        """The commits that need no fetching. None, if the sender was restored and has used their numbers again."""
        taken = dict(state.execute("SELECT number, receipt FROM taken WHERE export = ?", (export,)))
        if newest := max(present & taken.keys(), default=0):
            with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch, suppress(DamageError):
                if digest(self._receipt(cluster, newest, Path(scratch)).signed_bytes()) != taken[newest]:
                    state.execute("DELETE FROM taken WHERE export = ?", (export,))
                    return set()
        return set(taken)

    def _identity(self, cluster: str) -> str:
        """It changes when the export is replaced by one of another origin or selection."""
        with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch, suppress(JobspoolError, FileNotFoundError):
            self.place.get([header_name(cluster)], Path(scratch), _RECEIPT_BYTES)
            return f"{cluster} {sha256_of(Path(scratch, header_name(cluster)))}"
        return cluster

    def _batch(self, cluster: str, waiting: list[int], present: set[int], scratch: Path) -> list[Receipt]:
        """Fetch and check some commits, and only then take the archive's lock. Returns those that are done with."""
        numbers = waiting[-_BATCH_COMMITS:][::-1]
        self._prefetch(cluster, numbers, scratch)
        good, size = [], 0
        for number in numbers:
            if size >= _BATCH_BYTES:
                break
            waiting.pop()
            try:
                receipt = self._receipt(cluster, number, scratch)
                whole = receipt.previous in present
                if not whole:
                    self.report.add_error(f"{cluster}: commit {receipt.previous} was sent, but is not here")
                manifest = self._fetch(receipt, scratch)
            except (JobspoolError, OSError) as error:
                self.report.add_error(path_text(explain(error)).replace(f"{scratch}/", ""))
            else:
                good.append((receipt, manifest, whole))
                size += sum(part.size for part in manifest.parts)
        done = []
        if good:
            with sealing(self.store, self.now, self.report, even_pruned=self.inbox is None) as sealer:
                for receipt, manifest, whole in good:
                    try:
                        self._check_origin(receipt)
                        for part in manifest.parts:
                            sealer.take(self._records(manifest, part, scratch))
                    except SealError:
                        raise
                    except JobspoolError as error:
                        self.report.add_error(error)
                    else:
                        if whole:  # so that a gap before it is reported until it is filled
                            done.append(receipt)
        return done

    def _prefetch(self, cluster: str, numbers: list[int], scratch: Path) -> None:
        """The small files in three calls, as each is a login. What fails is asked for alone, and reported then."""
        manifests, parts = {}, []
        with suppress(JobspoolError, OSError):
            self.place.get([receipt_name(cluster, number) for number in numbers], scratch, _RECEIPT_BYTES)
            for number in numbers:
                with suppress(DamageError):
                    directory = f"{cluster}/{self._receipt(cluster, number, scratch).hour}"
                    manifests[f"{directory}/{manifest_name(number)}"] = directory, number
            self.place.get(manifests, scratch, _SMALL_BYTES)
            for name, (directory, number) in manifests.items():
                with suppress(DamageError, FileNotFoundError):
                    small = (part for part in load(scratch / name, Manifest).parts if part.size <= _SMALL_BYTES)
                    parts += [f"{directory}/{part_name(part.type, number)}" for part in small]
            self.place.get(parts[: _BATCH_BYTES // _SMALL_BYTES], scratch, _SMALL_BYTES)

    def _get(self, hashes: Mapping[str, str | None], scratch: Path, most_bytes: int) -> None:
        """Raises DamageError unless each is there, with its hash."""
        lacking = [
            name for name in hashes if not (scratch / name).exists() or sha256_of(scratch / name) != hashes[name]
        ]
        self.place.get(lacking, scratch, most_bytes)
        for name in lacking:
            if not (scratch / name).exists():
                raise DamageError(f"{name} was sent, but is not here")
            if sha256_of(scratch / name) != hashes[name]:
                raise DamageError(f"{name} is refused: its SHA-256 is not the one that was sent")

    def _receipt(self, cluster: str, number: int, scratch: Path) -> Receipt:
        name = receipt_name(cluster, number)
        if not (scratch / name).exists():
            self.place.get([name], scratch, _RECEIPT_BYTES)
        receipt = load(scratch / name, Receipt)
        if (receipt.cluster, receipt.commit) != (cluster, number):
            raise DamageError(f"{name} is refused: it is for {receipt.cluster!r}, commit {receipt.commit}")
        what = f"{cluster}/{receipt.hour} (commit {number}) is refused"
        if (receipt.key or receipt.signature) and not receipt.is_signed_by(receipt.key or ""):
            raise DamageError(f"{what}: its signature is wrong")
        if self.pins and receipt.key not in self.pins:
            raise DamageError(
                f"{what}: {'its signature is not by a trusted key' if receipt.key else 'it has no signature'}"
            )
        if self.pins and (allowed := self.pins[receipt.key or ""]) and cluster not in allowed:
            raise DamageError(f"{what}: its key may not speak for {cluster}")
        return receipt

    def _fetch(self, receipt: Receipt, scratch: Path) -> Manifest:
        directory = f"{receipt.cluster}/{receipt.hour}"
        name = f"{directory}/{manifest_name(receipt.commit)}"
        self._get({name: receipt.manifest_sha256}, scratch, _MANIFEST_BYTES)
        manifest = load(scratch / name, Manifest)
        if (manifest.cluster, manifest.hour, manifest.commit) != (receipt.cluster, receipt.hour, receipt.commit):
            raise DamageError(
                f"{name} is refused: it is for {manifest.cluster!r}, {manifest.hour}, commit {manifest.commit}"
            )
        parts = {f"{directory}/{part_name(part.type, manifest.commit)}": part for part in manifest.parts}
        if len(parts) != len(manifest.parts):
            raise DamageError(f"{name} is refused: it lists a part twice")
        most_bytes = max((part.size for part in manifest.parts), default=0)
        if most_bytes > shutil.disk_usage(scratch).free // 2:
            raise DamageError(f"{name} is refused: a part of {most_bytes} bytes does not fit in TMPDIR")
        self._get({name: part.sha256 for name, part in parts.items()}, scratch, most_bytes)
        for name, part in parts.items():
            unpacked = [frame.raw_size for frame in part.frames]
            size = (scratch / name).stat().st_size
            if sum(frame.size for frame in part.frames) != size or any(frame.offset > size for frame in part.frames):
                raise DamageError(f"{name} is refused: its frames are not as its manifest says")
            if max(unpacked, default=0) > self.store.limits.record_bytes + FRAME_BYTES or sum(unpacked) > max(
                _BOMB_BYTES, _BOMB_RATIO * size
            ):
                raise DamageError(f"{name} is refused: it unpacks to too much")
        return manifest

    def _check_origin(self, receipt: Receipt) -> None:
        """A cluster's first origin is kept for good. Records that were here before count as our own."""
        archive = self.store.archive.path
        path = archive / tree.ORIGINS / _origin_name(receipt.cluster)
        if not path.exists() and not Journal(archive, receipt.cluster).head():
            make_directory(path.parent)
            write_file(path, encode(Origin(FORMAT, receipt.origin)))
        known = load(path if path.exists() else archive / tree.ORIGIN, Origin).id
        if known != receipt.origin:
            raise DamageError(
                f"{receipt.cluster}/{receipt.hour} is refused: it comes from the origin {receipt.origin}, "
                f"and this archive has {receipt.cluster} from {known}"
            )

    def _records(self, manifest: Manifest, part: Part, scratch: Path) -> Iterator[Record]:
        name = f"{manifest.cluster}/{manifest.hour}/{part_name(part.type, manifest.commit)}"
        check, codec, number = Checker(manifest.cluster, self.store.limits.nesting).check, Codec(), 0
        # Not for `rejected --retry`, which would take a record of another cluster.
        with (scratch / name).open("rb") as file, Rejects(self.store.rejected, name, reader="export") as rejects:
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
                        place = (record.cluster, hour_text(hour_of(record.seconds), "/"), record.kind)
                        if place != (manifest.cluster, manifest.hour, part.type):
                            raise RefusedError(f"the record belongs to {'/'.join(place)}, and not in this part")
                    except RefusedError as error:
                        rejects.refuse(number, str(error), [line])
                    else:
                        yield record
        self.report.rejected += rejects.count

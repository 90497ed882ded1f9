"""The archive's own layout, which `import` can check."""

import hashlib
from pathlib import Path

from collector.export.layout import Made, Source
from collector.export.receipts import sha256_of
from spool.archive.frames import PartWriter
from spool.archive.manifest import FORMAT, JournalEntry, Manifest, Part, encode, manifest_name, part_name
from spool.archive.sealed import SealedHour, pruned_files
from spool.errors import DamageError
from spool.records.decode import seconds_of


class ArchiveLayout:
    span_hours = 1

    def make(self, source: Source, entries: list[JournalEntry], scratch: Path) -> Made:
        (entry,) = entries
        place = f"{source.cluster}/{entry.hour}"
        directory, sealed = source.archive.store.archive.path / place, source.sealed(entry.hour_number, entry.commit)
        if sealed.manifests:
            _check(directory / manifest_name(entry.commit), entry.manifest_sha256)
        made, parts = Made(thinned=not sealed.manifests), []
        for part in (part for manifest in sealed.manifests for part in manifest.parts):
            name = part_name(part.type, entry.commit)
            path = directory / name
            if not source.selection.wants(part.type):
                continue
            if not path.exists() and name in pruned_files(directory):
                made.thinned = True
                continue
            if source.selection.is_verbatim:
                _check(path, part.sha256)
            else:
                path = scratch / name
                part = _rewritten(source, sealed, entry.hour_number, part.type, path)
            if part.records:
                parts.append(part)
                made.files[f"{place}/{name}"] = path
                made.records += part.records
        manifest = encode(Manifest(FORMAT, source.cluster, entry.hour, entry.commit, entry.time, parts))
        (scratch / "manifest").write_bytes(manifest)
        made.files[f"{place}/{manifest_name(entry.commit)}"] = scratch / "manifest"
        made.manifest_sha256 = hashlib.sha256(manifest).hexdigest()
        return made


def _check(path: Path, sha256: str) -> None:
    try:
        sound = sha256_of(path) == sha256
    except FileNotFoundError:
        sound = False
    if not sound:
        raise DamageError(f"{path} is damaged or missing; see `jobspool verify`")


def _rewritten(source: Source, sealed: SealedHour, hour: int, kind: str, path: Path) -> Part:
    with path.open("wb") as file:
        writer = PartWriter(kind, file.write, source.codec)
        for node, lines in source.groups(sealed, hour, kind):
            writer.add(node, [(seconds_of(line), line) for line in lines])
        return writer.finish()

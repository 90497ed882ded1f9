"""The `archive` layout. It has the same files as the archive, and `import` can verify it."""

import hashlib
from pathlib import Path

from collector.export.layout import LayoutOutput, SelectedRecords
from collector.export.receipts import sha256_of
from spool.archive.frames import PartWriter
from spool.archive.manifest import FORMAT, JournalEntry, Manifest, Part, encode, manifest_name, part_name
from spool.archive.sealed import SealedHour, pruned_files
from spool.errors import DamageError
from spool.records.decode import seconds_of


class ArchiveLayout:
    span_hours = 1

    def make(self, source: SelectedRecords, entries: list[JournalEntry], scratch: Path) -> LayoutOutput:
        (entry,) = entries
        relative_directory = f"{source.cluster}/{entry.hour}"
        directory = source.archive.store.archive.path / relative_directory
        sealed = source.sealed(entry.hour_number, entry.commit)
        if sealed.manifests:
            _check_sha256(directory / manifest_name(entry.commit), entry.manifest_sha256)
        output, parts = LayoutOutput(is_pruned=not sealed.manifests), []
        for part in (part for manifest in sealed.manifests for part in manifest.parts):
            name = part_name(part.type, entry.commit)
            path = directory / name
            if not source.selection.wants(part.type):
                continue
            if not path.exists() and name in pruned_files(directory):
                output.is_pruned = True
                continue
            if source.selection.is_verbatim:
                _check_sha256(path, part.sha256)
            else:
                path = scratch / name
                part = _rewrite_part(source, sealed, entry.hour_number, part.type, path)
            if part.records:
                parts.append(part)
                output.files[f"{relative_directory}/{name}"] = path
                output.records += part.records
        manifest = encode(Manifest(FORMAT, source.cluster, entry.hour, entry.commit, entry.time, parts))
        (scratch / "manifest").write_bytes(manifest)
        output.files[f"{relative_directory}/{manifest_name(entry.commit)}"] = scratch / "manifest"
        output.manifest_sha256 = hashlib.sha256(manifest).hexdigest()
        return output


def _check_sha256(path: Path, sha256: str) -> None:
    try:
        is_intact = sha256_of(path) == sha256
    except FileNotFoundError:
        is_intact = False
    if not is_intact:
        raise DamageError(f"{path} is damaged or missing. Run: jobspool verify")


def _rewrite_part(source: SelectedRecords, sealed: SealedHour, hour: int, kind: str, path: Path) -> Part:
    """Write a new part that has only the selected records."""
    with path.open("wb") as file:
        writer = PartWriter(kind, file.write, source.codec)
        for node, lines in source.groups(sealed, hour, kind):
            writer.add(node, [(seconds_of(line), line) for line in lines])
        return writer.finish()

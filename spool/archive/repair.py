"""Restoring damaged or missing files from a copy of the archive. Only the very bytes that were committed will do."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spool.archive import tree
from spool.archive.commit import writing
from spool.archive.journal import Journal
from spool.archive.manifest import MANIFEST_NAME, JournalEntry, load, manifest_name
from spool.archive.sealed import pruned_files
from spool.archive.verify import Verifier
from spool.control import waiting_for_locks
from spool.durable import Draft, make_directory
from spool.errors import DamageError
from spool.producers import open_regular
from spool.query import Query
from spool.store import Store


def repair(store: Store, query: Query, copy: Path) -> Iterator[str]:
    """Yields each path that was restored. `copy` is an archive's directory, or a root that holds one."""
    copy = copy / "archive" if (copy / "archive/_journal").is_dir() else copy
    with waiting_for_locks(), writing(store) as archive:
        tried: set[tuple[Path, str | None]] = set()
        while fresh := sorted(_wanted(archive, query) - tried, key=lambda pair: (_turn(pair[0]), pair[0])):
            for file, sha256 in (pair for pair in fresh if _turn(pair[0]) == _turn(fresh[0][0])):
                tried.add((file, sha256))
                if _restore(archive, file, copy, sha256):
                    yield str(file.relative_to(archive))
                elif match := MANIFEST_NAME.fullmatch(file.name):  # it may be the journal's hash that is wrong
                    entry = Journal(archive, file.relative_to(archive).parts[0]).path(int(match[1]))
                    if _restore(archive, entry, copy, None):
                        yield str(entry.relative_to(archive))


def _wanted(archive: Path, query: Query) -> set[tuple[Path, str | None]]:
    return {(finding.file, finding.sha256) for finding in Verifier(archive, query).findings() if finding.file}


def _turn(file: Path) -> int:
    """An entry shows which manifest is right, and the manifests which parts are wanted: one may be a tombstone."""
    return 2 if file.suffix == ".zst" else 1 if MANIFEST_NAME.fullmatch(file.name) else 0


def _restore(archive: Path, file: Path, copy: Path, sha256: str | None) -> bool:
    source = copy / file.relative_to(archive)
    if not source.is_file() or not (sha256 or _mends_journal(archive, file, copy)):
        return False
    make_directory(file.parent)
    digest = hashlib.sha256()
    with open_regular(os.path.realpath(source)) as reader, Draft(file.parent) as draft:
        while chunk := reader.read(1 << 20):
            draft.write(chunk)
            digest.update(chunk)
        if right := sha256 in (None, digest.hexdigest()):
            draft.publish(file.name)
    return right


def _mends_journal(archive: Path, file: Path, copy: Path) -> bool:
    """No hash covers a journal entry. It must name our manifest, or if that is gone, be from a copy of this archive."""
    source = copy / file.relative_to(archive)
    with suppress(DamageError, OSError):
        entry = load(source, JournalEntry)
        if int(file.stem) != entry.commit or (file.exists() and file.read_bytes() == source.read_bytes()):
            return False
        name = Path(file.parents[1].name, entry.hour, manifest_name(entry.commit))
        if not (archive / name).exists():
            if (archive / tree.ORIGIN).read_bytes() != (copy / tree.ORIGIN).read_bytes():
                return False
            if name.name in pruned_files(archive / name.parent):
                return True
        manifest = archive / name if (archive / name).exists() else copy / name
        return hashlib.sha256(manifest.read_bytes()).hexdigest() == entry.manifest_sha256
    return False

"""Restoring damaged or missing files from a copy of the archive. Only the very bytes that were committed will do."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spool.archive.commit import writing
from spool.archive.manifest import JournalEntry, load, manifest_name
from spool.archive.verify import Finding, Verifier
from spool.durable import Draft, make_folder
from spool.errors import DamageError
from spool.producers import open_regular
from spool.query import Query
from spool.store import Store

_WAIT_SECONDS = 3600


def repair(store: Store, query: Query, copy: Path) -> Iterator[str]:
    """Yields each path that was restored. `copy` is an archive's folder, or a root that holds one."""
    copy = copy / "archive" if (copy / "archive/_journal").is_dir() else copy
    with writing(store, _WAIT_SECONDS) as archive:
        tried = set()
        # A restored journal entry shows which manifest is right, and that which parts are.
        while fresh := [f for f in Verifier(archive, query).findings() if f.file and f.file not in tried]:
            for finding in fresh:
                if finding.file and finding.file not in tried:
                    tried.add(finding.file)
                    if _restore(archive, finding.file, copy, finding):
                        yield str(finding.file.relative_to(archive))


def _restore(archive: Path, file: Path, copy: Path, finding: Finding) -> bool:
    source = copy / file.relative_to(archive)
    if not source.is_file():
        return False
    make_folder(file.parent)
    digest = hashlib.sha256()
    with open_regular(os.path.realpath(source)) as reader, Draft(file.parent) as draft:
        while chunk := reader.read(1 << 20):
            draft.write(chunk)
            digest.update(chunk)
        right = digest.hexdigest() == finding.sha256 if finding.sha256 else _is_our_entry(archive, file, source)
        if right:
            draft.publish(file.name)
    return right


def _is_our_entry(archive: Path, file: Path, source: Path) -> bool:
    """No hash covers a journal entry, but it must name a manifest that we have."""
    with suppress(DamageError, OSError):
        entry = load(source, JournalEntry)
        manifest = archive / file.parents[1].name / entry.hour / manifest_name(entry.commit)
        return (
            int(file.stem) == entry.commit
            and hashlib.sha256(manifest.read_bytes()).hexdigest() == entry.manifest_sha256
        )
    return False

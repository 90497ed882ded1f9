"""Restoring damaged or missing files from a copy of the archive. Only the exact committed bytes are accepted."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from spool.archive import tree
from spool.archive.commit import writing
from spool.archive.journal import Journal
from spool.archive.manifest import MANIFEST_NAME, JournalEntry, load, manifest_name
from spool.archive.sealed import pruned_files
from spool.archive.verify import Verifier
from spool.control import LONG_LOCK_WAIT_SECONDS, waiting_for_locks
from spool.durable import Draft, make_directory
from spool.errors import DamageError
from spool.producers import open_regular
from spool.query import Query
from spool.store import Store


class _Stage(IntEnum):
    """The order of repairs.

    A journal entry shows which manifest is correct. The manifests show which parts are needed, because one of them
    may be a tombstone.
    """

    JOURNAL_ENTRY = 0
    MANIFEST = 1
    PART = 2


class _BrokenFile(NamedTuple):
    path: Path
    #: The hash that the file must have. A journal entry has none.
    sha256: str | None

    @property
    def stage(self) -> _Stage:
        if self.path.suffix == ".zst":
            return _Stage.PART
        return _Stage.MANIFEST if MANIFEST_NAME.fullmatch(self.path.name) else _Stage.JOURNAL_ENTRY


def repair(store: Store, query: Query, copy: Path) -> Iterator[str]:
    """Restore files from `copy`, and yield their paths. `copy` is an archive directory, or a root that contains one."""
    copy = copy / "archive" if (copy / "archive/_journal").is_dir() else copy
    with waiting_for_locks(LONG_LOCK_WAIT_SECONDS), writing(store) as archive:
        tried: set[_BrokenFile] = set()
        while untried := _broken_files(archive, query) - tried:
            stage = min(file.stage for file in untried)
            for file in sorted((file for file in untried if file.stage == stage), key=lambda file: file.path):
                tried.add(file)
                if _restore(archive, file.path, copy, file.sha256):
                    yield str(file.path.relative_to(archive))
                elif match := MANIFEST_NAME.fullmatch(file.path.name):  # the hash in the journal may be the wrong one
                    cluster = file.path.relative_to(archive).parts[0]
                    entry = Journal(archive, cluster).path(int(match[1]))
                    if _restore(archive, entry, copy, None):
                        yield str(entry.relative_to(archive))


def _broken_files(archive: Path, query: Query) -> set[_BrokenFile]:
    findings = Verifier(archive, query).findings()
    return {_BrokenFile(finding.file, finding.sha256) for finding in findings if finding.file}


def _restore(archive: Path, file: Path, copy: Path, sha256: str | None) -> bool:
    """Replace a file with its version in `copy` if that is correct. Return whether it was replaced."""
    source = copy / file.relative_to(archive)
    if not source.is_file() or not (sha256 or _is_journal_entry_trusted(archive, file, copy)):
        return False
    make_directory(file.parent)
    digest = hashlib.sha256()
    with open_regular(os.path.realpath(source)) as reader, Draft(file.parent) as draft:
        while chunk := reader.read(1 << 20):
            draft.write(chunk)
            digest.update(chunk)
        if is_correct := sha256 in (None, digest.hexdigest()):
            draft.publish(file.name)
    return is_correct


def _is_journal_entry_trusted(archive: Path, file: Path, copy: Path) -> bool:
    """Return whether the copy's version of a journal entry can be trusted.

    No hash covers a journal entry. It must match our manifest or, if that is missing, come from a copy of this archive.
    """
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

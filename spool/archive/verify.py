"""Checking the archive against its manifests and journal."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spool.archive import tree
from spool.archive.frames import Codec
from spool.archive.journal import Journal, journalled_clusters
from spool.archive.manifest import (
    MANIFEST_NAME,
    JournalEntry,
    Manifest,
    Part,
    commit_of,
    load,
    manifest_name,
    marked_names,
    marker_name,
    part_name,
    staged_name,
)
from spool.archive.sealed import pruned_files
from spool.errors import DamageError, explain
from spool.progress import progress_of
from spool.query import Query, Shard
from spool.records.times import parse_hour
from spool.text import path_text


@dataclass(frozen=True)
class Finding:
    """One problem in the archive."""

    #: `damaged`, `missing` or `stray`.
    problem: str
    #: Relative to the archive directory.
    path: str
    detail: str
    #: The file to restore in order to fix the problem, and the hash that it must have, if that is known.
    file: Path | None = None
    sha256: str | None = None


@dataclass
class Verifier:
    """Finds the problems in an archive, and counts what it has checked.

    It takes no lock. Commits that are made while it runs are skipped.
    """

    archive: Path
    query: Query
    shard: Shard = field(default_factory=Shard)
    commits: int = 0
    parts: int = 0
    records: int = 0
    pruned_records: int = 0
    _codec: Codec = field(default_factory=Codec)

    def findings(self) -> Iterator[Finding]:
        names = {*tree.clusters(self.archive), *journalled_clusters(self.archive)}
        for cluster in sorted(filter(self.query.wants_cluster, names)):
            yield from self._check_cluster(cluster)
        for name in sorted(set(tree.list_directory(self.archive)) - names - {tree.JOURNAL, tree.ORIGIN, "lost+found"}):
            if name[0] != "." and not (self.archive / name).is_dir():
                yield self._finding("stray", self.archive / name, "This file does not belong to any commit")

    def _finding(
        self, problem: str, path: Path, detail: str, sha256: str | None = None, file: Path | None = None
    ) -> Finding:
        """Build a finding about `path`. `file` is the file to restore, if that is not `path` itself."""
        is_journal_entry = path.match(f"{tree.JOURNAL}/*/*/*")  # _journal/CLUSTER/THOUSANDS/NUMBER.json
        is_repairable = sha256 is not None or is_journal_entry
        return Finding(
            problem=problem,
            path=path_text(path.relative_to(self.archive)),
            detail=detail.removeprefix(f"{path}").lstrip(": "),
            file=(file or path) if is_repairable else None,
            sha256=sha256,
        )

    def _is_selected(self, hour: str) -> bool:
        """Return whether this run checks the directory. If its name is not a valid hour, only one shard checks it."""
        try:
            number = parse_hour(hour, "/")
        except ValueError:
            return self.shard.has(0)
        return self.query.first_hour <= number <= self.query.last_hour and self.shard.has(number)

    def _check_cluster(self, cluster: str) -> Iterator[Finding]:
        journal = Journal(self.archive, cluster)
        head = journal.head()
        try:
            pending_commit = journal.pending_commit()
        except DamageError as error:
            pending_commit = None
            yield self._finding("damaged", journal.pending_path, str(error))
        if pending_commit:
            head = min(head, pending_commit.commit - 1)
        journalled: set[tuple[str, int]] = set()
        previous = 0
        with progress_of(f"Verifying {cluster}", head) as advance:
            for commit in (commit for commit in journal.commits() if commit <= head):
                if commit != previous + 1:
                    detail = f"Commits {previous + 1} to {commit - 1} are missing from the journal"
                    yield self._finding("missing", journal.path(previous + 1), detail)
                advance(commit - previous)
                previous = commit
                try:
                    entry = journal.entry(commit)
                except DamageError as error:
                    yield self._finding("damaged", journal.path(commit), str(error))
                    continue
                journalled.add((entry.hour, commit))
                if self._is_selected(entry.hour):
                    yield from self._check_commit(self.archive / cluster / entry.hour, commit, entry)
            yield from self._find_stray_files(cluster, journal, journalled, head)

    def _check_commit(self, directory: Path, commit: int, entry: JournalEntry | None) -> Iterator[Finding]:
        self.commits += 1
        path = directory / manifest_name(commit)
        sha256 = entry.manifest_sha256 if entry else None
        if not path.exists():
            if path.name in pruned_files(directory):
                return
            missing, what = (path, "manifest") if directory.exists() else (directory, "hour directory")
            detail = f"The journal lists commit {commit}, but its {what} is missing"
            yield self._finding("missing", missing, detail, sha256, file=path)
            return
        try:
            manifest = load(path, Manifest)
            if entry and hashlib.sha256(path.read_bytes()).hexdigest() != entry.manifest_sha256:
                raise DamageError("SHA-256 does not match the journal")
        except DamageError as error:
            if path.name not in pruned_files(directory):
                yield self._finding("damaged", path, str(error), sha256)
            return
        self.pruned_records += manifest.pruned.records if manifest.pruned else 0
        for part in manifest.parts:
            path = directory / part_name(part.type, commit)
            try:
                self._check_part(path, part)
            except FileNotFoundError:
                if path.name not in pruned_files(directory):
                    yield self._finding(
                        "missing", path, f"The part is missing. It had {part.records} records", part.sha256
                    )
            except (OSError, DamageError) as error:
                yield self._finding("damaged", path, explain(error), part.sha256)

    def _check_part(self, path: Path, part: Part) -> None:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size != part.size:
                raise DamageError(f"Size is {size} bytes, but the manifest says {part.size}")
            for frame in part.frames:
                data = file.read(min(frame.size, size))
                digest.update(data)
                self._codec.unpack(data, frame)
        if digest.hexdigest() != part.sha256:
            raise DamageError("SHA-256 does not match the manifest")
        self.parts += 1
        self.records += part.records

    def _find_stray_files(
        self, cluster: str, journal: Journal, journalled: set[tuple[str, int]], head: int
    ) -> Iterator[Finding]:
        """Find files that belong to no manifest, and manifests that have no journal entry."""
        for top, directories, names in os.walk(self.archive / cluster):
            directories.sort()
            directory = Path(top)
            hour = str(directory.relative_to(self.archive / cluster))
            if not names or not self._is_selected(hour):
                continue
            known = set(map(marker_name, marked_names(names)))  # the markers that `prune` leaves on a full disk
            for commit in (int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name))):
                known |= _files_of(directory, commit, names)
                was_committed_meanwhile = commit > head and journal.path(commit).exists()
                if (hour, commit) not in journalled and not was_committed_meanwhile:
                    yield self._finding("missing", journal.path(commit), f"No valid journal entry for {cluster}/{hour}")
                    yield from self._check_commit(directory, commit, None)
            for name in sorted(set(names) - known):
                commit = commit_of(name) or 0
                is_new = commit > head and (name.startswith(staged_name(commit, "")) or journal.path(commit).exists())
                has_lost_manifest = (hour, commit) in journalled and not (directory / manifest_name(commit)).exists()
                if not is_new and not has_lost_manifest:
                    yield self._finding("stray", directory / name, "No manifest lists this file")


def _files_of(directory: Path, commit: int, names: list[str]) -> set[str]:
    """Return the names of a commit's manifest and parts."""
    try:
        parts = {part_name(part.type, commit) for part in load(directory / manifest_name(commit), Manifest).parts}
    except DamageError:  # the manifest is already reported, so do not report its parts as stray files
        parts = {name for name in names if name.endswith(part_name("", commit))}
    return parts | {manifest_name(commit)}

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
from spool.query import Query, Shard
from spool.records.times import parse_hour
from spool.text import path_text


@dataclass(frozen=True)
class Finding:
    #: `damaged`, `missing` or `stray`.
    problem: str
    #: Below the archive's directory.
    path: str
    detail: str
    #: The file that would mend it, and the hash that that must have if one is known.
    file: Path | None = None
    sha256: str | None = None


@dataclass
class Verifier:
    """Takes no lock: a commit that is made while it runs is passed over."""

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
            yield from self._cluster(cluster)
        for name in sorted(set(tree.listing(self.archive)) - names - {tree.JOURNAL, tree.ORIGIN, "lost+found"}):
            if name[0] != "." and not (self.archive / name).is_dir():
                yield self._finding("stray", self.archive / name, "no commit made this file")

    def _finding(
        self, problem: str, path: Path, detail: str, sha256: str | None = None, file: Path | None = None
    ) -> Finding:
        mendable = sha256 is not None or tree.JOURNAL in path.parts[-4:-3]
        detail = detail.removeprefix(f"{path}").lstrip(": ")
        return Finding(
            problem, path_text(path.relative_to(self.archive)), detail, (file or path) if mendable else None, sha256
        )

    def _wanted(self, hour: str) -> bool:
        try:
            number = parse_hour(hour, "/")
        except ValueError:
            return self.shard.has(0)
        return self.query.first_hour <= number <= self.query.last_hour and self.shard.has(number)

    def _cluster(self, cluster: str) -> Iterator[Finding]:
        journal = Journal(self.archive, cluster)
        head = journal.head()
        try:
            intent = journal.intent()
        except DamageError as error:
            intent = None
            yield self._finding("damaged", journal.intent_path, str(error))
        if intent:
            head = min(head, intent.commit - 1)
        journalled: set[tuple[str, int]] = set()
        expected = 1
        for commit in (commit for commit in journal.commits() if commit <= head):
            if commit != expected:
                detail = f"the journal lacks commits {expected} to {commit - 1}"
                yield self._finding("missing", journal.path(expected), detail)
            expected = commit + 1
            try:
                entry = journal.entry(commit)
            except DamageError as error:
                yield self._finding("damaged", journal.path(commit), str(error))
                continue
            journalled.add((entry.hour, commit))
            if self._wanted(entry.hour):
                yield from self._commit(self.archive / cluster / entry.hour, commit, entry)
        yield from self._strays(cluster, journal, journalled, head)

    def _commit(self, directory: Path, commit: int, entry: JournalEntry | None) -> Iterator[Finding]:
        self.commits += 1
        path = directory / manifest_name(commit)
        sha256 = entry.manifest_sha256 if entry else None
        if not path.exists():
            if path.name in pruned_files(directory):
                return
            gone, what = (path, "manifest") if directory.exists() else (directory, "hour")
            yield self._finding(
                "missing", gone, f"the journal has commit {commit}, but its {what} is gone", sha256, path
            )
            return
        try:
            manifest = load(path, Manifest)
            if entry and hashlib.sha256(path.read_bytes()).hexdigest() != entry.manifest_sha256:
                raise DamageError("its SHA-256 is not the one in the journal")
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
                        "missing", path, f"the part is gone, with its {part.records} records", part.sha256
                    )
            except (OSError, DamageError) as error:
                yield self._finding("damaged", path, explain(error), part.sha256)

    def _check_part(self, path: Path, part: Part) -> None:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size != part.size:
                raise DamageError(f"it has {size} bytes, and the manifest says {part.size}")
            for frame in part.frames:
                data = file.read(min(frame.size, size))
                digest.update(data)
                self._codec.unpack(data, frame)
        if digest.hexdigest() != part.sha256:
            raise DamageError("its SHA-256 is not the one in the manifest")
        self.parts += 1
        self.records += part.records

    def _strays(self, cluster: str, journal: Journal, journalled: set[tuple[str, int]], head: int) -> Iterator[Finding]:
        for top, directories, names in os.walk(self.archive / cluster):
            directories.sort()
            directory = Path(top)
            hour = str(directory.relative_to(self.archive / cluster))
            if not names or not self._wanted(hour):
                continue
            known = set(map(marker_name, marked_names(names)))
            for commit in (int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name))):
                known |= _files_of(directory, commit, names)
                if (hour, commit) not in journalled and not (commit > head and journal.path(commit).exists()):
                    yield self._finding("missing", journal.path(commit), f"no sound entry for {cluster}/{hour}")
                    yield from self._commit(directory, commit, None)
            for name in sorted(set(names) - known):
                commit = commit_of(name) or 0
                recent = commit > head and (name.startswith(staged_name(commit, "")) or journal.path(commit).exists())
                orphan = (hour, commit) in journalled and not (directory / manifest_name(commit)).exists()
                if not recent and not orphan:
                    yield self._finding("stray", directory / name, "no manifest lists this file")


def _files_of(directory: Path, commit: int, names: list[str]) -> set[str]:
    try:
        parts = {part_name(part.type, commit) for part in load(directory / manifest_name(commit), Manifest).parts}
    except DamageError:  # reported already; its parts are no strays
        parts = {name for name in names if name.endswith(part_name("", commit))}
    return parts | {manifest_name(commit)}

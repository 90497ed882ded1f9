"""Reading what is sealed for one cluster and hour, a node at a time."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spool.archive.frames import Codec
from spool.archive.journal import Journal
from spool.archive.manifest import (
    MANIFEST_NAME,
    Frame,
    JournalEntry,
    Manifest,
    commit_of,
    load,
    manifest_name,
    part_name,
    staged_name,
)
from spool.archive.tree import LAST_HOUR, hour_folder, listing
from spool.errors import DamageError, explain
from spool.records.identity import identity, time_is_identity
from spool.records.times import parse_hour

OnDamage = Callable[[DamageError], None]


class Slice(NamedTuple):
    """One node's records in one frame."""

    path: Path
    frame: Frame
    start: int
    stop: int


def pruned_files(folder: Path) -> set[str]:
    """The names that an hour's tombstones list."""
    names: set[str] = set()
    for name in filter(MANIFEST_NAME.fullmatch, listing(folder)):
        with suppress(DamageError):
            if tombstone := load(folder / name, Manifest).pruned:
                names.update(tombstone.files)
    return names


class SealedHour:
    """Damage goes to `on_damage`, and whatever it spared is still read."""

    def __init__(
        self, archive: Path, cluster: str, hour: int, codec: Codec, on_damage: OnDamage, commit: int | None = None
    ) -> None:
        self.hour = hour
        self._folder = hour_folder(archive, cluster, hour)
        self._codec = codec
        self._on_damage = on_damage
        self._cached: tuple[Frame, list[bytes]] | None = None
        self._slices: dict[str, dict[str, list[Slice]]] = {}
        self._reported: set[str] = set()
        self.manifests: list[Manifest] = []
        for number in self._commits() if commit is None else [commit]:
            try:
                self.manifests.append(load(self._folder / manifest_name(number), Manifest))
            except DamageError as error:
                if manifest_name(number) not in pruned_files(self._folder):
                    on_damage(error)
        tombstones = [manifest.pruned for manifest in self.manifests if manifest.pruned]
        self.pruned_kinds = {kind for tombstone in tombstones for kind in tombstone.types}
        self.pruned_files = {name for tombstone in tombstones for name in tombstone.files}
        for manifest in self.manifests:
            manifest.parts = [p for p in manifest.parts if part_name(p.type, manifest.commit) not in self.pruned_files]

    def _commits(self) -> list[int]:
        names = listing(self._folder)
        commits = {int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name))}
        for number in {n for name in names if name[0] != "." and (n := commit_of(name))} - commits:
            # A commit's parts appear just before its manifest does. Otherwise loading it reports the loss.
            if not (self._folder / staged_name(number, manifest_name(number))).exists():
                commits.add(number)
        return sorted(commits)

    def kinds(self) -> set[str]:
        return {part.type for manifest in self.manifests for part in manifest.parts}

    def slices(self, kind: str) -> dict[str, list[Slice]]:
        """By node, in the order of the commits."""
        if kind not in self._slices:
            found = defaultdict(list)
            for manifest in self.manifests:
                path = self._folder / part_name(kind, manifest.commit)
                for frame in (frame for part in manifest.parts if part.type == kind for frame in part.frames):
                    start = 0
                    for node, count in frame.nodes.items():
                        found[node].append(Slice(path, frame, start, start + count))
                        start += count
            self._slices[kind] = dict(found)
        return self._slices[kind]

    def lines(self, piece: Slice) -> list[bytes]:
        if self._cached is None or self._cached[0] is not piece.frame:
            self._cached = piece.frame, self._read(piece.path, piece.frame)
        return self._cached[1][piece.start : piece.stop]

    def _read(self, path: Path, frame: Frame) -> list[bytes]:
        try:
            with path.open("rb", buffering=0) as file:
                size = min(frame.size, os.fstat(file.fileno()).st_size)
                return self._codec.unpack(os.pread(file.fileno(), size, frame.offset), frame)
        except OSError as error:
            if path.name in pruned_files(self._folder):  # since we began
                return []
            problem = explain(error)
        except DamageError as error:
            problem = f"{path}: {error}"
        if problem not in self._reported:
            self._reported.add(problem)
            self._on_damage(DamageError(problem))
        return []

    def rivals(self, kind: str, node: str, first: float, last: float) -> list[Slice]:
        """Where a copy of one of the node's records from that stretch of time could be."""
        slices = self.slices(kind).get(node, [])
        return [s for s in slices if not time_is_identity(kind) or (s.frame.first <= last and first <= s.frame.last)]

    def identities(self, kind: str, slices: list[Slice]) -> Iterator[bytes]:
        return (identity(kind, line) for piece in slices for line in self.lines(piece))


def commits_after(
    archive: Path, cluster: str, done: int, on_damage: OnDamage, first_hour: int = 0, last_hour: int = LAST_HOUR
) -> Iterator[tuple[JournalEntry, SealedHour]]:
    """Each whole commit that follows number `done`, with what it sealed. All, if the journal has not come so far."""
    journal, codec = Journal(archive, cluster), Codec()
    head = journal.sealed_head()
    for commit in journal.commits(after=done if done <= head else 0):
        if commit > head:
            break
        try:
            entry = journal.entry(commit)
        except DamageError as error:
            on_damage(error)
            continue
        if first_hour <= (hour := parse_hour(entry.hour, "/")) <= last_hour:
            yield entry, SealedHour(archive, cluster, hour, codec, on_damage, commit)

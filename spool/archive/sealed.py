"""Reading the sealed records of one cluster and hour, one node at a time."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spool.archive.frames import Codec
from spool.archive.manifest import (
    MANIFEST_NAME,
    Frame,
    Manifest,
    Part,
    commit_of,
    load,
    manifest_name,
    marked_names,
    part_name,
    staged_name,
)
from spool.archive.tree import hour_directory, list_directory
from spool.errors import DamageError, explain
from spool.records.identity import duplicates_have_same_time, identity

OnDamage = Callable[[DamageError], None]


class Slice(NamedTuple):
    """One node's records in one frame: the lines from `start` up to, but not including, `stop`."""

    path: Path
    frame: Frame
    start: int
    stop: int
    kind: str


class CommittedPart(NamedTuple):
    commit: int
    part: Part


def pruned_files(directory: Path) -> set[str]:
    """Return the names of an hour's pruned files, according to its tombstones and prune markers."""
    present = list_directory(directory)
    names = marked_names(present)
    for name in filter(MANIFEST_NAME.fullmatch, present):
        with suppress(DamageError):
            if tombstone := load(directory / name, Manifest).pruned:
                names.update(tombstone.files)
    return names


class SealedHour:
    """The sealed records of one hour, or only those of one `commit`.

    Damage is passed to `on_damage`, and the undamaged data is still read.
    """

    def __init__(
        self, archive: Path, cluster: str, hour: int, codec: Codec, on_damage: OnDamage, commit: int | None = None
    ) -> None:
        self.cluster = cluster
        self.hour = hour
        self._directory = hour_directory(archive, cluster, hour)
        self._codec = codec
        self._on_damage = on_damage
        #: For each type, the frame that was read last, and its lines.
        self._cached: dict[str, tuple[Frame, list[bytes]]] = {}
        self._slices: dict[str, dict[str, list[Slice]]] = {}
        self._reported_problems: set[str] = set()
        #: Whether a manifest or a frame that was wanted so far could not be read.
        self.has_damage = False
        self.manifests: list[Manifest] = []
        names = list_directory(self._directory) if commit is None else []
        for number in self._commits(names) if commit is None else [commit]:
            try:
                self.manifests.append(load(self._directory / manifest_name(number), Manifest))
            except DamageError as error:
                if manifest_name(number) not in pruned_files(self._directory):
                    self.has_damage = True
                    on_damage(error)
        self._apply_pruning(marked_names(names))
        self._parts: dict[str, list[CommittedPart]] = defaultdict(list)
        for manifest in self.manifests:
            for part in manifest.parts:
                self._parts[part.type].append(CommittedPart(manifest.commit, part))

    def _apply_pruning(self, marked: set[str]) -> None:
        tombstones = [manifest.pruned for manifest in self.manifests if manifest.pruned]
        in_tombstones = {name for tombstone in tombstones for name in tombstone.files}
        #: The parts that `prune` deleted on a full disk, and that still need a tombstone.
        self.marked_parts = [
            CommittedPart(manifest.commit, part)
            for manifest in self.manifests
            for part in manifest.parts
            if (name := part_name(part.type, manifest.commit)) in marked and name not in in_tombstones
        ]
        self.pruned_files = in_tombstones | marked
        self.pruned_kinds = {kind for tombstone in tombstones for kind in tombstone.types}
        self.pruned_kinds.update(part.type for _, part in self.marked_parts)
        for manifest in self.manifests:
            manifest.parts = [p for p in manifest.parts if part_name(p.type, manifest.commit) not in self.pruned_files]

    def _commits(self, names: list[str]) -> list[int]:
        """Return the hour's commit numbers, including those that have parts but have lost their manifest."""
        commits = {int(match[1]) for name in names if (match := MANIFEST_NAME.fullmatch(name))}
        for number in {n for name in names if name[0] != "." and (n := commit_of(name))} - commits:
            # A staged manifest is about to be renamed. Any other is lost, and the attempt to load it reports that.
            if not (self._directory / staged_name(number, manifest_name(number))).exists():
                commits.add(number)
        return sorted(commits)

    def kinds(self) -> set[str]:
        return set(self._parts)

    def parts(self, kind: str) -> list[CommittedPart]:
        """Return the parts of a record type."""
        return self._parts.get(kind, [])

    def slices(self, kind: str) -> dict[str, list[Slice]]:
        """Return the slices of a record type by node, in commit order."""
        if kind not in self._slices:
            found = defaultdict(list)
            for commit, part in self.parts(kind):
                path = self._directory / part_name(kind, commit)
                for frame in part.frames:
                    start = 0
                    for node, count in frame.nodes.items():
                        found[node].append(Slice(path, frame, start, start + count, kind))
                        start += count
            self._slices[kind] = dict(found)
        return self._slices[kind]

    def frames(self) -> list[Frame]:
        """Return the frames of all parts."""
        return [frame for manifest in self.manifests for part in manifest.parts for frame in part.frames]

    def nodes(self, kind: str) -> list[str]:
        """Return the nodes that have records of a type. The empty name stands for records of the whole cluster."""
        return list(self.slices(kind))

    def lines(self, piece: Slice) -> list[bytes]:
        """Return the records of a slice. A type's last frame is cached, because several nodes can share it."""
        frame, lines = self._cached.get(piece.kind, (None, []))
        if frame is not piece.frame:
            lines = self._read(piece.path, piece.frame)
            self._cached[piece.kind] = piece.frame, lines
        return lines[piece.start : piece.stop]

    def _read(self, path: Path, frame: Frame) -> list[bytes]:
        try:
            with path.open("rb", buffering=0) as file:
                size = min(frame.size, os.fstat(file.fileno()).st_size)
                return self._codec.unpack(os.pread(file.fileno(), size, frame.offset), frame)
        except OSError as error:
            if path.name in pruned_files(self._directory):  # pruned after the manifests were loaded
                return []
            problem = explain(error)
        except DamageError as error:
            problem = f"{path}: {error}"
        self.has_damage = True
        if problem not in self._reported_problems:
            self._reported_problems.add(problem)
            self._on_damage(DamageError(problem))
        return []

    def overlapping_slices(self, kind: str, node: str, first: float, last: float) -> list[Slice]:
        """Return the slices that could contain a duplicate of one of the node's records in this time range."""
        slices = self.slices(kind).get(node, [])
        return [
            s
            for s in slices
            if not duplicates_have_same_time(kind) or (s.frame.first <= last and first <= s.frame.last)
        ]

    def identities(self, kind: str, slices: list[Slice]) -> Iterator[bytes]:
        return (identity(kind, line) for piece in slices for line in self.lines(piece))

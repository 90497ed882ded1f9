"""Removing old records. A tombstone is committed first, so that what is pruned is never taken for lost.

A full disk has no room for a tombstone. There a hard link marks each part before it is removed, which needs
no block and no inode, and the tombstone follows.
"""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from spool.archive import tree
from spool.archive.commit import Commit, settle, writing
from spool.archive.frames import Codec
from spool.archive.manifest import Tombstone, commit_of, manifest_name, marked_names, marker_name, part_name
from spool.archive.sealed import SealedHour
from spool.durable import sync_directory
from spool.errors import DamageError, explain, fail
from spool.records.times import HOUR, hour_of, hour_text
from spool.rejected import Rejected, list_rejected
from spool.report import Report
from spool.store import Store

REJECTED, DEFAULT = "rejected", "default"
#: Of a limit on size, so that a flood of junk cannot push the records out.
_REJECTED_SHARE = 0.25
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

#: Whether a cluster's records of an hour and a type must be kept for now.
Needed = Callable[[str, int, str], bool]


@dataclass(frozen=True)
class Retention:
    #: By record type, `rejected` or `default`.
    keep_seconds: Mapping[str, float] = field(default_factory=dict)
    most_bytes: float | None = None

    def is_too_old(self, kind: str, age_seconds: float) -> bool:
        return age_seconds > self.keep_seconds.get(kind, self.keep_seconds.get(DEFAULT, float("inf")))


@dataclass(frozen=True)
class Pruned:
    #: No cluster for rejected input.
    cluster: str | None
    hour: str
    type: str
    size: int
    #: `age` or `size`.
    why: str


@dataclass
class _Item:
    """One hour of one cluster, or one pair of rejected files."""

    end: float
    sizes: dict[str, int]
    cluster: str | None = None
    rejected: Rejected | None = None
    #: Of the manifests, which go with the hour's last part.
    overhead: int = 0
    has_markers: bool = False
    doomed: dict[str, str] = field(default_factory=dict)

    @property
    def hour(self) -> int:
        return hour_of(self.end) - (self.cluster is not None)

    @property
    def left(self) -> int:
        kept = [size for kind, size in self.sizes.items() if kind not in self.doomed]
        return sum(kept) + self.overhead * bool(kept)


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _items(store: Store) -> Iterator[_Item]:
    archive = store.archive.readable()
    for cluster in tree.clusters(archive):
        for hour in tree.hours(archive, cluster):
            directory, item = tree.hour_directory(archive, cluster, hour), _Item((hour + 1) * HOUR, {}, cluster)
            names = set(tree.listing(directory))
            item.has_markers = bool(marked_names(names))
            for name in names:
                kind, commit = name.partition(".")[0], commit_of(name) or 0
                if name == part_name(kind, commit):  # without a manifest it is a stray, or a crashed prune's leftover
                    item.sizes[kind] = item.sizes.get(kind, 0) + _size(directory / name) * (
                        manifest_name(commit) in names
                    )
                elif name == manifest_name(commit):
                    item.overhead += _size(directory / name)
            yield item
    for batch in list_rejected(store.rejected):
        with suppress(FileNotFoundError):
            size = _size(batch.data) + _size(batch.data.with_suffix(".why"))
            yield _Item(batch.data.stat().st_mtime, {REJECTED: size}, rejected=batch)


def _choose(items: list[_Item], retention: Retention, now: float, is_needed: Needed) -> None:
    def free(item: _Item) -> list[str]:
        return [kind for kind in item.sizes if not (item.cluster and is_needed(item.cluster, item.hour, kind))]

    for item in items:
        item.doomed = {kind: "age" for kind in free(item) if retention.is_too_old(kind, now - item.end)}
    if retention.most_bytes is None:
        return
    for some, share in (([item for item in items if item.rejected], _REJECTED_SHARE), (items, 1)):
        excess = sum(item.left for item in some) - share * retention.most_bytes
        for item in some:
            if excess <= 0 or (item.cluster and item.end > now):
                break
            before = item.left
            item.doomed = dict.fromkeys(free(item), "size") | item.doomed
            excess -= before - item.left


def _is_held_back(item: _Item, retention: Retention, now: float, is_needed: Needed) -> bool:
    old = (kind for kind in item.sizes if retention.is_too_old(kind, now - item.end))
    return any(item.cluster and is_needed(item.cluster, item.hour, kind) for kind in old)


def prune(
    store: Store,
    retention: Retention,
    now: float,
    report: Report,
    *,
    dry_run: bool,
    needed: Callable[[], Needed] = lambda: lambda *_: False,
) -> list[Pruned]:
    """What was removed, or would be. `needed` is asked under the lock. Raises BusyError."""
    removed = []
    archive = store.archive.path
    with nullcontext() if dry_run else writing(store):
        items = sorted(_items(store), key=lambda item: item.end)
        is_needed = needed()
        _choose(items, retention, now, is_needed)
        if held := sum(_is_held_back(item, retention, now, is_needed) for item in items):
            report.note = f"{held} old hours are kept, because an export target or a publisher has not had them"
        for item in (item for item in items if item.doomed):
            with _reporting(item, "was not pruned", report):
                sizes = _remove(archive, item, dry_run)
                where = (item.cluster, hour_text(item.hour, "/"))
                removed += [Pruned(*where, kind, size, item.doomed[kind]) for kind, size in sizes.items()]
        for item in items:
            if item.cluster and item.has_markers and not dry_run:
                with _reporting(item, "is pruned, but the next prune must write its tombstone", report):
                    _prune_hour(archive, item.cluster, item.hour, set())
    return removed


@contextmanager
def _reporting(item: _Item, failure: str, report: Report) -> Iterator[None]:
    try:
        yield
    except (OSError, DamageError) as error:
        report.add_error(f"{item.cluster or REJECTED}/{hour_text(item.hour, '/')} {failure}: {explain(error)}")


def _remove(archive: Path, item: _Item, dry_run: bool) -> dict[str, int]:
    """Remove what is doomed. Returns the sizes by type."""
    if item.cluster is None:
        if item.rejected and not dry_run:
            item.rejected.remove()
        return item.sizes
    if not dry_run:
        settle(archive, item.cluster)
    sealed = SealedHour(archive, item.cluster, item.hour, Codec(), fail)
    kinds = sorted(item.doomed.keys() & sealed.kinds())
    if not dry_run:
        try:
            _prune_hour(archive, item.cluster, item.hour, set(kinds))
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            item.has_markers = True
            _mark_and_remove(tree.hour_directory(archive, item.cluster, item.hour), sealed, kinds)
    return {kind: sum(part.size for _, part in sealed.parts(kind)) for kind in kinds}


def _mark_and_remove(directory: Path, sealed: SealedHour, kinds: list[str]) -> None:
    parts = {part_name(kind, commit): commit for kind in kinds for commit, _ in sealed.parts(kind)}
    for name, commit in parts.items():
        os.link(directory / manifest_name(commit), directory / marker_name(name))
    _unlink_durably(directory, set(parts))


def _prune_hour(archive: Path, cluster: str, hour: int, kinds: set[str]) -> None:
    """Commit a tombstone for these types and the marked parts, and remove them.

    Files that no manifest lists are left. What a crash left undone is finished.
    """
    codec, directory = Codec(), tree.hour_directory(archive, cluster, hour)
    with Commit(archive, cluster, hour, codec) as commit:
        sealed = SealedHour(archive, cluster, hour, codec, fail)
        parts = [*sealed.marked_parts, *(found for kind in sorted(kinds) for found in sealed.parts(kind))]
        names = [part_name(part.type, number) for number, part in parts]
        emptied = [m for m in sealed.manifests if not m.pruned and kinds >= {part.type for part in m.parts}]
        if parts:
            names += [manifest_name(manifest.commit) for manifest in emptied]
            types = sorted({part.type for _, part in parts})
            commit.finish(Tombstone(types, names, sum(part.records for _, part in parts)))
    _unlink_durably(directory, {*names, *sealed.pruned_files})
    _unlink_durably(directory, set(map(marker_name, marked_names(tree.listing(directory)))))


def _unlink_durably(directory: Path, names: set[str]) -> None:
    """Remove those of the names that exist, once whatever says that they are pruned is durable."""
    if present := names.intersection(tree.listing(directory)):
        sync_directory(directory)
        for name in sorted(present):
            (directory / name).unlink()
        sync_directory(directory)

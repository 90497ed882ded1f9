"""Removing old records. A tombstone is committed first, so that what is pruned is never taken for lost."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from spool.archive import tree
from spool.archive.commit import Commit, writing
from spool.archive.frames import Codec
from spool.archive.manifest import Tombstone, commit_of, manifest_name, part_name
from spool.archive.sealed import SealedHour
from spool.durable import sync_folder
from spool.errors import DamageError, explain, fail
from spool.records.times import HOUR, hour_of, hour_text
from spool.rejected import Rejected, list_rejected
from spool.report import Report
from spool.store import Store

REJECTED, DEFAULT = "rejected", "default"
#: Of a limit on size, so that a flood of junk cannot push the records out.
_REJECTED_SHARE = 0.25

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
    doomed: dict[str, str] = field(default_factory=dict)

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
            folder, item = tree.hour_folder(archive, cluster, hour), _Item((hour + 1) * HOUR, {}, cluster)
            names = set(tree.listing(folder))
            for name in names:
                kind, commit = name.partition(".")[0], commit_of(name) or 0
                if name == part_name(kind, commit):  # without a manifest it is a stray, or a crashed prune's leftover
                    item.sizes[kind] = item.sizes.get(kind, 0) + _size(folder / name) * (manifest_name(commit) in names)
                elif name == manifest_name(commit):
                    item.overhead += _size(folder / name)
            yield item
    for batch in list_rejected(store.rejected):
        with suppress(FileNotFoundError):
            size = _size(batch.data) + _size(batch.data.with_suffix(".why"))
            yield _Item(batch.data.stat().st_mtime, {REJECTED: size}, rejected=batch)


def _choose(items: list[_Item], retention: Retention, now: float, is_needed: Needed) -> None:
    def free(item: _Item) -> list[str]:
        return [
            kind for kind in item.sizes if not (item.cluster and is_needed(item.cluster, hour_of(item.end) - 1, kind))
        ]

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


def prune(
    store: Store,
    retention: Retention,
    now: float,
    report: Report,
    *,
    dry_run: bool,
    wait_seconds: float = 0,
    needed: Callable[[], Needed] = lambda: lambda *_: False,
) -> list[Pruned]:
    """What was removed, or would be. `needed` is asked under the lock. Raises BusyError."""
    removed = []
    with nullcontext() if dry_run else writing(store, wait_seconds):
        items = sorted(_items(store), key=lambda item: item.end)
        _choose(items, retention, now, needed())
        for item in (item for item in items if item.doomed):
            hour = hour_of(item.end) - (item.cluster is not None)
            try:
                if item.rejected and not dry_run:
                    item.rejected.remove()
                elif item.cluster:
                    item.sizes = _prune_hour(store.archive.path, item.cluster, hour, set(item.doomed), dry_run)
            except (OSError, DamageError) as error:
                report.complain(f"{item.cluster or REJECTED}/{hour_text(hour, '/')} was not pruned: {explain(error)}")
                continue
            where = (item.cluster, hour_text(hour, "/"))
            removed += [Pruned(*where, kind, size, item.doomed[kind]) for kind, size in item.sizes.items()]
    return removed


def _prune_hour(archive: Path, cluster: str, hour: int, kinds: set[str], dry_run: bool) -> dict[str, int]:
    """The sizes removed, by type. Files that no manifest lists are left. What a crash left undone is finished."""
    codec, folder = Codec(), tree.hour_folder(archive, cluster, hour)
    with nullcontext() if dry_run else Commit(archive, cluster, hour, codec) as commit:
        sealed = SealedHour(archive, cluster, hour, codec, fail)
        parts = [(manifest.commit, part) for manifest in sealed.manifests for part in manifest.parts]
        names = [part_name(part.type, number) for number, part in parts if part.type in kinds]
        names += [
            manifest_name(m.commit) for m in sealed.manifests if not m.pruned and kinds >= {p.type for p in m.parts}
        ]
        gone = sorted(kinds & sealed.kinds())
        if commit and gone:
            commit.finish(Tombstone(gone, names, sum(part.records for _, part in parts if part.type in kinds)))
    if not dry_run and (doomed := {*names, *sealed.pruned_files}.intersection(tree.listing(folder))):
        for name in sorted(doomed):
            (folder / name).unlink()
        sync_folder(folder)
    return {kind: sum(part.size for _, part in parts if part.type == kind) for kind in gone}

"""Deleting old records. A tombstone is committed first, so that pruned data is never mistaken for lost data.

A full disk has no space for a tombstone. In that case each part is marked with a hard link, which needs no new block
or inode, and is then deleted. The tombstone is committed afterwards.
"""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from spool.archive import tree
from spool.archive.commit import Commit, recover_commit, writing
from spool.archive.frames import Codec
from spool.archive.manifest import Tombstone, commit_of, manifest_name, marked_names, marker_name, part_name
from spool.archive.sealed import SealedHour
from spool.durable import sync_directory
from spool.errors import DamageError, explain, fail
from spool.records.times import HOUR, hour_of, hour_text
from spool.rejected import RejectedFile, list_rejected
from spool.report import Report
from spool.store import Store

#: Keys of `Retention.keep_seconds` that are not record types.
REJECTED = "rejected"
DEFAULT = "default"
#: The fraction of the size limit that rejected input may use, so that a flood of invalid input cannot displace records.
_REJECTED_SHARE = 0.25
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)

#: Takes a cluster, an hour and a record type. Returns whether those records must be kept for now.
IsNeeded = Callable[[str, int, str], bool]


@dataclass(frozen=True)
class Retention:
    """How long records are kept, and the size limit."""

    #: The keys are record types, `rejected` and `default`.
    keep_seconds: Mapping[str, float] = field(default_factory=dict)
    max_bytes: float | None = None

    def seconds_for(self, kind: str) -> float:
        return self.keep_seconds.get(kind, self.keep_seconds.get(DEFAULT, float("inf")))

    def is_too_old(self, kind: str, age_seconds: float) -> bool:
        return age_seconds > self.seconds_for(kind)


@dataclass(frozen=True)
class Pruned:
    """One row of the output of `prune`."""

    #: None for rejected input.
    cluster: str | None
    hour: str
    type: str
    size: int
    #: `age` or `size`.
    why: str


@dataclass
class _Candidate:
    """Something that can be pruned: one hour of one cluster, or one pair of files in `rejected/`."""

    #: The end of the hour, or the modification time of the rejected input.
    end: float
    #: Bytes by record type.
    sizes: dict[str, int]
    cluster: str | None = None
    rejected: RejectedFile | None = None
    #: The manifests are deleted together with the hour's last part.
    manifest_bytes: int = 0
    has_markers: bool = False
    #: The record types to delete, each with the reason: `age` or `size`.
    to_delete: dict[str, str] = field(default_factory=dict)

    @property
    def hour(self) -> int:
        return hour_of(self.end) if self.cluster is None else hour_of(self.end) - 1

    @property
    def remaining_bytes(self) -> int:
        kept = [size for kind, size in self.sizes.items() if kind not in self.to_delete]
        return sum(kept) + self.manifest_bytes if kept else 0


def _file_size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _candidates(store: Store) -> Iterator[_Candidate]:
    archive = store.archive.readable()
    for cluster in tree.clusters(archive):
        for hour in tree.hours(archive, cluster):
            directory = tree.hour_directory(archive, cluster, hour)
            item = _Candidate(end=(hour + 1) * HOUR, sizes={}, cluster=cluster)
            names = set(tree.list_directory(directory))
            item.has_markers = bool(marked_names(names))
            for name in names:
                kind, commit = name.partition(".")[0], commit_of(name) or 0
                if name == part_name(kind, commit):
                    # A part with no manifest is a stray file or was left by a crashed prune. Its size does not count.
                    size = _file_size(directory / name) if manifest_name(commit) in names else 0
                    item.sizes[kind] = item.sizes.get(kind, 0) + size
                elif name == manifest_name(commit):
                    item.manifest_bytes += _file_size(directory / name)
            yield item
    for batch in list_rejected(store.rejected):
        with suppress(FileNotFoundError):
            size = _file_size(batch.data) + _file_size(batch.data.with_suffix(".why"))
            yield _Candidate(batch.data.stat().st_mtime, {REJECTED: size}, rejected=batch)


def _choose_deletions(
    items: list[_Candidate], retention: Retention, now: float, is_needed: IsNeeded, is_unsummarised: IsNeeded
) -> None:
    """Fill in `to_delete` of each item: first by age, then by size. The items must be sorted, oldest first."""

    def deletable_kinds(item: _Candidate) -> list[str]:
        return [kind for kind in item.sizes if not (item.cluster and is_needed(item.cluster, item.hour, kind))]

    def shrink(group: list[_Candidate], limit_bytes: float) -> None:
        excess_bytes = sum(item.remaining_bytes for item in group) - limit_bytes
        for item in group:
            if excess_bytes <= 0 or (item.cluster and item.end > now):
                break
            before = item.remaining_bytes
            item.to_delete = dict.fromkeys(deletable_kinds(item), "size") | item.to_delete
            excess_bytes -= before - item.remaining_bytes

    for item in items:
        old = [kind for kind in deletable_kinds(item) if retention.is_too_old(kind, now - item.end)]
        item.to_delete = {k: "age" for k in old if not (item.cluster and is_unsummarised(item.cluster, item.hour, k))}
    if retention.max_bytes is not None:
        shrink([item for item in items if item.rejected], _REJECTED_SHARE * retention.max_bytes)
        shrink(items, retention.max_bytes)


def _is_held_back(item: _Candidate, retention: Retention, now: float, is_needed: IsNeeded) -> bool:
    """Return whether the item has records that are old enough to delete, but are still needed."""
    old = (kind for kind in item.sizes if retention.is_too_old(kind, now - item.end) and kind not in item.to_delete)
    return any(item.cluster and is_needed(item.cluster, item.hour, kind) for kind in old)


def _nothing_needed() -> IsNeeded:
    return lambda cluster, hour, kind: False


def prune(
    store: Store,
    retention: Retention,
    now: float,
    report: Report,
    *,
    dry_run: bool,
    needed: Callable[[], IsNeeded] = _nothing_needed,
    unsummarised: Callable[[], IsNeeded] = _nothing_needed,
) -> list[Pruned]:
    """Delete what `retention` does not keep, and return what was deleted, or would be in a dry run.

    `needed` and `unsummarised` are called while the archive's lock is held. Unsummarised records are deleted only
    where their summary would be deleted too: because of its age, or with the whole hour for the size limit.
    Raises BusyError.
    """
    removed = []
    archive = store.archive.path
    with nullcontext() if dry_run else writing(store):
        items = sorted(_candidates(store), key=lambda item: item.end)
        is_needed, lacks_summary = needed(), unsummarised()

        def is_unsummarised(cluster: str, hour: int, kind: str) -> bool:
            return not retention.is_too_old("usage", now - (hour + 1) * HOUR) and lacks_summary(cluster, hour, kind)

        _choose_deletions(items, retention, now, is_needed, is_unsummarised)
        notes = [
            f"{held} old hours are kept, because they have not been {step} yet"
            for is_kept, step in ((is_needed, "exported or published"), (is_unsummarised, "summarised"))
            if (held := sum(_is_held_back(item, retention, now, is_kept) for item in items))
        ]
        report.note = "; ".join(notes) or None
        for item in (item for item in items if item.to_delete):
            with _reporting_errors(item, "could not be pruned", report):
                sizes = _remove(archive, item, dry_run)
                hour = hour_text(item.hour, "/")
                for kind, size in sizes.items():
                    removed.append(
                        Pruned(cluster=item.cluster, hour=hour, type=kind, size=size, why=item.to_delete[kind])
                    )
        for item in items:
            if item.cluster and item.has_markers and not dry_run:
                with _reporting_errors(item, "was pruned, but the next prune must write its tombstone", report):
                    _prune_hour(archive, item.cluster, item.hour, set())
    return removed


@contextmanager
def _reporting_errors(item: _Candidate, failure: str, report: Report) -> Iterator[None]:
    try:
        yield
    except (OSError, DamageError) as error:
        report.add_error(f"{item.cluster or REJECTED}/{hour_text(item.hour, '/')} {failure}: {explain(error)}")


def _remove(archive: Path, item: _Candidate, dry_run: bool) -> dict[str, int]:
    """Delete the item's chosen record types, and return their sizes in bytes."""
    if item.cluster is None:
        if item.rejected and not dry_run:
            item.rejected.remove()
        return item.sizes
    if not dry_run:
        recover_commit(archive, item.cluster)
    sealed = SealedHour(archive, item.cluster, item.hour, Codec(), fail)
    kinds = sorted(item.to_delete.keys() & sealed.kinds())
    if not dry_run:
        try:
            _prune_hour(archive, item.cluster, item.hour, set(kinds))
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRORS:
                raise
            item.has_markers = True
            _mark_and_remove(tree.hour_directory(archive, item.cluster, item.hour), sealed, kinds)
    return {kind: sum(part.size for _, part in sealed.parts(kind)) for kind in kinds}


def _mark_and_remove(directory: Path, sealed: SealedHour, kinds: list[str]) -> None:
    """Delete parts on a full disk, where a marker takes the place of the tombstone."""
    parts = {part_name(kind, commit): commit for kind in kinds for commit, _ in sealed.parts(kind)}
    for name, commit in parts.items():
        os.link(directory / manifest_name(commit), directory / marker_name(name))
    _unlink_durably(directory, set(parts))


def _prune_hour(archive: Path, cluster: str, hour: int, kinds: set[str]) -> None:
    """Commit a tombstone for these record types and for the marked parts, and delete their files.

    This also finishes a prune that crashed. Files that no manifest lists are not deleted.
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
            commit.finish(Tombstone(types=types, files=names, records=sum(part.records for _, part in parts)))
    _unlink_durably(directory, {*names, *sealed.pruned_files})
    _unlink_durably(directory, set(map(marker_name, marked_names(tree.list_directory(directory)))))


def _unlink_durably(directory: Path, names: set[str]) -> None:
    """Delete those of the files that exist. The first sync makes their tombstone or markers durable before that."""
    if present := names.intersection(tree.list_directory(directory)):
        sync_directory(directory)
        for name in sorted(present):
            (directory / name).unlink()
        sync_directory(directory)

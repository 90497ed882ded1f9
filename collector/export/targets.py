"""The config's named targets: sending to them on a schedule, and keeping what they have not had."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from collector.config.site import Site
from collector.export.selection import HOURS_AFTER, HOURS_BEFORE
from collector.export.send import Export, Sent, Served, feeds_of, hours_of
from spool.archive import tree
from spool.archive.feed import START, Cursor
from spool.archive.manifest import FORMAT, Versioned, encode, load
from spool.durable import make_directory, write_file
from spool.errors import UsageError
from spool.lock import locked
from spool.query import Shard
from spool.records.identity import digest
from spool.records.kinds import ALIASES

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 3600
TRIES_BY_HAND = 4


class _Progress(msgspec.Struct):
    """Without it the destination is asked again, and `prune` keeps everything until it has been."""

    target: bytes
    cursors: dict[str, Cursor] = {}
    #: Release 0.1's cursors. With no hash, they show only that the target was served.
    through: dict[str, int] = {}
    failures: int = 0
    failed_at: float = 0
    problems: list[str] = []


class _Destination(Versioned):
    """The clusters that a target's destination has been given.

    It is kept in the archive. In `state/` it could be lost, and a bare mount point would pass for a new destination.
    """

    to: str
    clusters: list[str]


def _progress_path(site: Site, name: str) -> Path:
    return site.store.state.path / f"export-{name}.json"


def _destination_path(site: Site, name: str) -> Path:
    return site.store.archive.readable() / tree.TARGETS / f"{name}.json"


def _progress(site: Site, name: str) -> _Progress:
    fresh = _Progress(digest(msgspec.json.encode(site.config.targets[name], enc_hook=float)))
    with suppress(OSError, ValueError):
        stored = msgspec.json.decode(_progress_path(site, name).read_bytes(), type=_Progress)
        return stored if stored.target == fresh.target else fresh
    return fresh


def _served_clusters(site: Site, name: str) -> set[str]:
    path = _destination_path(site, name)
    destination = load(path, _Destination) if path.exists() else None
    return set(destination.clusters) if destination and destination.to == site.config.targets[name].to else set()


def _note_served(site: Site, name: str, clusters: set[str]) -> None:
    path = _destination_path(site, name)
    make_directory(path.parent)
    write_file(path, encode(_Destination(FORMAT, site.config.targets[name].to, sorted(clusters))))


def _check_parent(site: Site, name: str) -> None:
    """Even a first export must not make a whole path below a bare mount point. Raises UsageError."""
    where = Path(site.config.targets[name].to)
    if where.is_absolute() and not where.parent.exists():
        raise UsageError(f"{where.parent} does not exist: is its file system mounted? If it is, create that directory")


def _forget_destination(site: Site, name: str) -> None:
    """The cursors go first, so that a crash cannot let `prune` trust them for the new destination."""
    write_file(_progress_path(site, name), msgspec.json.encode(_Progress(b"")), 0o600)
    if _destination_path(site, name).exists():
        _note_served(site, name, set())


def send_to(
    site: Site,
    name: str,
    *,
    scheduled: bool,
    new_destination: bool = False,
) -> Sent:
    """On a schedule, a cluster with nothing new is left alone, and a target that fails is tried ever more seldom."""
    with locked(site.store.state.writable() / f"export-{name}.lock", f"export to {name}"):
        if new_destination:
            _forget_destination(site, name)
        target, progress, now = site.config.targets[name], _progress(site, name), time.time()
        feeds = feeds_of(site, target)
        if scheduled and progress.failures:
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(progress.failures - 1, 10), _LONGEST_PAUSE_SECONDS)
            if progress.failed_at <= now < progress.failed_at + pause:
                note = f"the next try is in {progress.failed_at + pause - now:.0f} s"
                return Sent(problems=progress.problems, note=note)
        elif scheduled:
            feeds = [feed for feed in feeds if progress.cursors.get(feed.cluster, START) != feed.end()]
            if not feeds:
                return Sent()
        noted = _served_clusters(site, name)
        served = Served(name, {*noted, *progress.cursors, *progress.through}, progress.cursors)
        try:
            if not new_destination:
                _check_parent(site, name)
            sent = Export(site, target, Shard(), 1 if scheduled else TRIES_BY_HAND, served).run(feeds)
        except UsageError as error:  # the other targets are still served
            sent = Sent()
            sent.add_error(f"the target {name} is not served: {error}")
        progress.cursors |= sent.cursors
        progress.through = {}
        progress.failures = progress.failures + 1 if sent.problems else 0
        progress.failed_at, progress.problems = now, sent.problems
        write_file(_progress_path(site, name), msgspec.json.encode(progress), 0o600)
        if served.clusters != noted:
            _note_served(site, name, served.clusters)
        return sent


def send_shard(site: Site, name: str, shard: Shard) -> Sent:
    """A shard may run where nothing can be written, so it notes no progress."""
    target, served = site.config.targets[name], Served(name, _served_clusters(site, name), None)
    return Export(site, target, shard, TRIES_BY_HAND, served).run(feeds_of(site, target))


def unsent(site: Site) -> Callable[[str, int, str], bool]:
    """Whether some target still waits for records of a cluster, an hour and a type."""
    waiting: dict[tuple[str, int], list[list[str]]] = {}
    choosing: set[tuple[str, int, str]] = set()  # the rows by which waiting records will be chosen
    for name, target in site.config.targets.items():
        cursors, hours = _progress(site, name).cursors, hours_of(target)
        kinds = [ALIASES.get(kind, kind) for kind in target.types]
        near = range(-HOURS_BEFORE, HOURS_AFTER + 1) if target.partitions or target.accounts else ()
        for feed in feeds_of(site, target):
            for entry in feed.entries_after(cursors.get(feed.cluster, START), lambda _: None):
                if (hour := entry.hour_number) in hours:
                    waiting.setdefault((feed.cluster, hour), []).append(kinds)
                    choosing.update((feed.cluster, hour + offset, "jobs") for offset in near)
    return lambda cluster, hour, kind: (
        (cluster, hour, kind) in choosing
        or any(not types or kind in types for types in waiting.get((cluster, hour), []))
    )

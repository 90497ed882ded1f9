"""Exporting to the named targets in the config, and telling `prune` which records they still need."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from collector.config.site import Site
from collector.export.selection import HOURS_AFTER, HOURS_BEFORE
from collector.export.send import Export, ExportReport, TargetHistory, feeds_of, hours_of
from collector.sql.derived import JOB_STATS
from collector.summaries.published import ROW_KINDS
from spool.archive import tree
from spool.archive.feed import START, Cursor
from spool.archive.manifest import FORMAT, Versioned, encode, load
from spool.durable import make_directory, write_file
from spool.errors import UsageError
from spool.lock import locked
from spool.query import Shard
from spool.records.identity import digest
from spool.records.kinds import ALIASES
from spool.state_files import read_state_file

_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600
#: How often an export from the command line tries each transfer. A scheduled export tries once.
MANUAL_ATTEMPTS = 4


class _Progress(msgspec.Struct):
    """A target's file in `state/`. If it is lost, `prune` keeps everything until an export has checked the receipts."""

    #: A hash of the target's settings. The progress is discarded when they change.
    target: bytes
    cursors: dict[str, Cursor] = {}
    #: Release 0.1's cursors. They have no hash, so they show only that these clusters were exported.
    through: dict[str, int] = {}
    failures: int = 0
    failed_at: float = 0
    problems: list[str] = []


class _Destination(Versioned):
    """The clusters that have been exported to a target's destination.

    This is stored in the archive. In `state/` it could be lost, and an empty mount point would then look like a new
    destination.
    """

    to: str
    clusters: list[str]


def _progress_path(site: Site, name: str) -> Path:
    return site.store.state.path / f"export-{name}.json"


def _destination_path(site: Site, name: str) -> Path:
    return site.store.archive.readable() / tree.TARGETS / f"{name}.json"


def _load_progress(site: Site, name: str) -> _Progress:
    fresh = _Progress(digest(msgspec.json.encode(site.config.targets[name], enc_hook=float)))
    stored = read_state_file(_progress_path(site, name), _Progress)
    return stored if stored and stored.target == fresh.target else fresh


def _load_clusters(site: Site, name: str) -> set[str]:
    path = _destination_path(site, name)
    destination = load(path, _Destination) if path.exists() else None
    return set(destination.clusters) if destination and destination.to == site.config.targets[name].to else set()


def _save_clusters(site: Site, name: str, clusters: set[str]) -> None:
    path = _destination_path(site, name)
    make_directory(path.parent)
    write_file(path, encode(_Destination(FORMAT, site.config.targets[name].to, sorted(clusters))))


def _check_parent(site: Site, name: str) -> None:
    """Raise UsageError if the destination's parent is missing. That detects a missing mount even on a first export."""
    where = Path(site.config.targets[name].to)
    if where.is_absolute() and not where.parent.exists():
        raise UsageError(
            f"{where.parent} does not exist. Check that its file system is mounted. If it is, create that directory"
        )


def _forget_destination(site: Site, name: str) -> None:
    """Forget what was exported. The cursors are reset first, so that `prune` cannot trust them after a crash."""
    write_file(_progress_path(site, name), msgspec.json.encode(_Progress(b"")), 0o600)
    if _destination_path(site, name).exists():
        _save_clusters(site, name, set())


def send_to(
    site: Site,
    name: str,
    *,
    scheduled: bool,
    new_destination: bool = False,
) -> ExportReport:
    """Export to a named target, and save its progress.

    A `scheduled` export skips clusters that have no new commits, and waits longer after each failure.
    """
    with locked(site.store.state.writable() / f"export-{name}.lock", f"export to {name}"):
        if new_destination:
            _forget_destination(site, name)
        target, progress, now = site.config.targets[name], _load_progress(site, name), time.time()
        feeds = feeds_of(site, target)
        if scheduled and progress.failures:
            pause_seconds = min(_FIRST_PAUSE_SECONDS * 2 ** min(progress.failures - 1, 10), _LONGEST_PAUSE_SECONDS)
            if progress.failed_at <= now < progress.failed_at + pause_seconds:
                note = f"The next attempt is in {progress.failed_at + pause_seconds - now:.0f} s"
                return ExportReport(problems=progress.problems, note=note)
        elif scheduled:
            feeds = [feed for feed in feeds if progress.cursors.get(feed.cluster, START) != feed.end()]
            if not feeds:
                return ExportReport()
        saved_clusters = _load_clusters(site, name)
        history = TargetHistory(
            name, clusters={*saved_clusters, *progress.cursors, *progress.through}, cursors=progress.cursors
        )
        try:
            if not new_destination:
                _check_parent(site, name)
            sent = Export(site, target, Shard(), 1 if scheduled else MANUAL_ATTEMPTS, history).run(feeds)
        except UsageError as error:  # report it, so that the other targets are still exported
            sent = ExportReport()
            sent.add_error(f"Cannot export to target {name}: {error}")
        progress.cursors |= sent.cursors
        progress.through = {}
        progress.failures = progress.failures + 1 if sent.problems else 0
        progress.failed_at, progress.problems = now, sent.problems
        write_file(_progress_path(site, name), msgspec.json.encode(progress), 0o600)
        if history.clusters != saved_clusters:
            _save_clusters(site, name, history.clusters)
        return sent


def send_shard(site: Site, name: str, shard: Shard) -> ExportReport:
    """Export one shard to a named target. It saves no progress, because it may run with read-only access."""
    _check_parent(site, name)
    target = site.config.targets[name]
    history = TargetHistory(name, clusters=_load_clusters(site, name), cursors=None)
    return Export(site, target, shard, MANUAL_ATTEMPTS, history).run(feeds_of(site, target))


def unsent(site: Site) -> Callable[[str, int, str], bool]:
    """Return a function that says whether any target still needs the records of a cluster, an hour and a type."""
    # By cluster and hour: the record types of each target that waits for it. An empty list means all types.
    waiting: dict[tuple[str, int], list[list[str]]] = {}
    # The clusters and hours whose `jobs` rows are needed to select the waiting records.
    job_rows_needed: set[tuple[str, int]] = set()
    for name, target in site.config.targets.items():
        cursors, hours = _load_progress(site, name).cursors, hours_of(target)
        kinds = [ALIASES.get(kind, kind) for kind in target.types]
        if JOB_STATS in kinds:
            kinds += ROW_KINDS
        near = range(-HOURS_BEFORE, HOURS_AFTER + 1) if target.partitions or target.accounts else ()
        for feed in feeds_of(site, target):
            for entry in feed.entries_after(cursors.get(feed.cluster, START), lambda _: None):
                if (hour := entry.hour_number) in hours:
                    waiting.setdefault((feed.cluster, hour), []).append(kinds)
                    job_rows_needed.update((feed.cluster, hour + offset) for offset in near)

    def is_needed(cluster: str, hour: int, kind: str) -> bool:
        if kind == "jobs" and (cluster, hour) in job_rows_needed:
            return True
        return any(not types or kind in types for types in waiting.get((cluster, hour), []))

    return is_needed

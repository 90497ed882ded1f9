"""The config's named targets: sending to them on a schedule, and keeping what they have not had."""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from collector.config.site import Site
from collector.export.layout import hour_number
from collector.export.selection import HOURS_AFTER, HOURS_BEFORE
from collector.export.send import Export, Sent, clusters_of, hours_of
from spool.archive.journal import Journal
from spool.durable import write_file
from spool.errors import DamageError, UsageError
from spool.lock import locked
from spool.query import Shard
from spool.records.identity import digest
from spool.records.kinds import ALIASES

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 3600
TRIES_BY_HAND = 4


class _Progress(msgspec.Struct):
    """Without it the destination is asked again, and `prune` keeps everything until it has been."""

    target: bytes
    through: dict[str, int] = {}
    failures: int = 0
    failed_at: float = 0
    problems: list[str] = []


def _progress(site: Site, name: str) -> _Progress:
    fresh = _Progress(digest(msgspec.json.encode(site.config.targets[name], enc_hook=float)))
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode((site.store.state.path / f"export-{name}.json").read_bytes(), type=_Progress)
        return stored if stored.target == fresh.target else fresh
    return fresh


def send_to(site: Site, name: str, *, scheduled: bool, stopping: Callable[[], bool] = lambda: False) -> Sent:
    """On a schedule, a target with nothing new is left alone, and one that fails is tried ever more seldom."""
    folder = site.store.state.writable()
    with locked(folder / f"export-{name}.lock", f"export to {name}"):
        target, progress, now = site.config.targets[name], _progress(site, name), time.time()
        if scheduled:
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(progress.failures - 1, 10), _LONGEST_PAUSE_SECONDS)
            if progress.failures and progress.failed_at <= now < progress.failed_at + pause:
                return Sent(
                    problems=progress.problems, note=f"the next try is in {progress.failed_at + pause - now:.0f} s"
                )
            archive = site.store.archive.path
            if all(
                progress.through.get(cluster, 0) == Journal(archive, cluster).sealed_head()
                for cluster in clusters_of(site, target)
            ):
                return Sent()
        try:
            sent = Export(site, target, Shard(), 1 if scheduled else TRIES_BY_HAND, stopping).run()
        except UsageError as error:  # the other targets are still served
            sent = Sent()
            sent.complain(f"the target {name} is not served: {error}")
        progress.through |= sent.through
        progress.failures = progress.failures + 1 if sent.problems else 0
        progress.failed_at, progress.problems = now, sent.problems
        write_file(folder / f"export-{name}.json", msgspec.json.encode(progress), 0o600)
        return sent


def unsent(site: Site) -> Callable[[str, int, str], bool]:
    """Whether some target still waits for records of a cluster, an hour and a type."""
    waiting: dict[tuple[str, int], list[list[str]]] = {}
    choosing: set[tuple[str, int, str]] = set()  # the rows by which waiting records will be chosen
    for name, target in site.config.targets.items():
        through, hours = _progress(site, name).through, hours_of(target)
        kinds = [ALIASES.get(kind, kind) for kind in target.types]
        near = range(-HOURS_BEFORE, HOURS_AFTER + 1) if target.partitions or target.accounts else ()
        for cluster in clusters_of(site, target):
            journal = Journal(site.store.archive.path, cluster)
            for commit in journal.commits(after=through.get(cluster, 0)):
                with suppress(DamageError):
                    if (hour := hour_number(journal.entry(commit))) in hours:
                        waiting.setdefault((cluster, hour), []).append(kinds)
                        choosing.update((cluster, hour + offset, "jobs") for offset in near)
    return lambda cluster, hour, kind: (
        (cluster, hour, kind) in choosing
        or any(not types or kind in types for types in waiting.get((cluster, hour), []))
    )

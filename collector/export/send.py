"""One export. The destination's receipts say what it has, so a run can be killed and simply run again."""

import functools
import logging
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from collector.archive.reader import Archive
from collector.config.remotes import Target
from collector.config.site import Site
from collector.export.divergence import check_receipts
from collector.export.layout import Layout, Source
from collector.export.layout_archive import ArchiveLayout
from collector.export.layout_parquet import ParquetLayout
from collector.export.layout_sonar import SonarLayout
from collector.export.places import HostKeyError, place_of
from collector.export.pseudonyms import Pseudonyms
from collector.export.receipts import RECEIPT, Header, Receipt, header_name, private_key, receipt_name
from collector.export.selection import Selection
from spool.archive import tree
from spool.archive.feed import START, Cursor, Feed, cursor_at, feeds
from spool.archive.manifest import FORMAT, JournalEntry, Origin, encode, load
from spool.control import stop_requested
from spool.errors import DamageError, JobspoolError, UsageError, explain
from spool.query import Shard
from spool.records.kinds import ALIASES
from spool.records.times import HOUR
from spool.report import Report

log = logging.getLogger(__name__)
T = TypeVar("T")

_LAYOUTS: dict[str, Callable[[], Layout]] = {"archive": ArchiveLayout, "sonar": SonarLayout, "parquet": ParquetLayout}
_BATCH_BYTES, _BATCH_COMMITS = 256 << 20, 200
_SMALL_BYTES = 1 << 16
#: With no cursor to say which receipts were checked before, only so many of the newest are.
_NEWEST_RECEIPTS = 20
_RECEIPTS_A_CALL = 1000


def hours_of(target: Target) -> range:
    """The hours that lie wholly in the target's range of time."""
    first = -int(-target.start.timestamp() // HOUR) if target.start else 0
    return range(first, int(target.end.timestamp() // HOUR) if target.end else tree.LAST_HOUR)


def feeds_of(site: Site, target: Target) -> list[Feed]:
    """The feeds of the archive's clusters that the target wants."""
    chosen = {name for cluster in target.clusters for name in site.config.cluster_spellings(cluster)}
    return [feed for feed in feeds(site.store.archive.readable()) if not chosen or feed.cluster in chosen]


@dataclass
class Sent(Report):
    commits: int = 0
    size: int = 0
    #: For each cluster, the commit up to which the destination is known to have all that it should.
    cursors: dict[str, Cursor] = field(default_factory=dict)


@dataclass
class Served:
    """What a named target is known to have had."""

    name: str
    #: Those that have a header at the destination. The export adds to them.
    clusters: set[str]
    #: None for a shard, which keeps none.
    cursors: dict[str, Cursor] | None


class MissingDestinationError(JobspoolError):
    """A named target's destination no longer has what was sent to it."""

    def __init__(self, name: str, cluster: str) -> None:
        super().__init__(
            f"the destination no longer has {header_name(cluster)}: is its file system mounted? "
            f"If it was emptied on purpose, run: jobspool export {name} --new-destination"
        )


class Export:
    """Raises UsageError when it is made, if the target is wrong."""

    def __init__(
        self,
        site: Site,
        target: Target,
        shard: Shard,
        tries: int,
        served: Served | None = None,
    ) -> None:
        self._archive = site.store.archive.readable()
        self._reader = Archive.of(site)
        self._target = target
        self._shard = shard
        self._tries = tries
        self._served = served
        self._place = place_of(site, target.to, target, str(shard.index))
        self._layout = _LAYOUTS[target.layout]()
        if target.start and target.end and target.start >= target.end:
            raise UsageError("the range of time ends before it starts")
        span = self._layout.span_hours * HOUR
        if span > HOUR and any(edge.timestamp() % span for edge in (target.start, target.end) if edge):
            raise UsageError("this layout has a file for each day, so its range must start and end at midnight UTC")
        self._key = private_key(site.path(target.sign)) if target.sign else None
        if self._key and target.layout != "archive":
            raise UsageError("only the archive layout can be signed")
        names = Pseudonyms.from_file(site.path(target.pseudonymize)) if target.pseudonymize else None
        kinds = frozenset(ALIASES.get(kind, kind) for kind in target.types)
        self._selection = Selection(site.store, kinds, frozenset(target.partitions), frozenset(target.accounts), names)
        self.sent = Sent()

    def run(self, wanted: list[Feed]) -> Sent:
        if self._target.clusters and not wanted:
            log.warning("the archive has nothing of %s", ", ".join(self._target.clusters))
        for feed in wanted:
            if stop_requested():
                self.sent.behind = True
                break
            with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
                try:
                    self._cluster(feed, Path(scratch))
                except UsageError:
                    raise
                except MissingDestinationError as error:
                    self.sent.add_error(error)
                    break
                except (OSError, JobspoolError) as error:
                    self.sent.add_error(f"{feed.cluster} was not sent whole: {explain(error)}")
        return self.sent

    def _retried(self, call: Callable[[], T]) -> T:
        for pause in (2**turn for turn in range(self._tries - 1)):
            try:
                return call()
            except (UsageError, HostKeyError):
                raise
            except (OSError, JobspoolError) as error:
                log.warning("%s; trying again in %d s", explain(error), pause)
                time.sleep(pause)
        return call()

    def _claim(self, cluster: str, listed: set[str], scratch: Path) -> str:
        """Make sure that the destination holds no other export of this cluster. Returns our origin."""
        name, origin = header_name(cluster), load(self._archive / tree.ORIGIN, Origin).id
        ours = Header(FORMAT, origin, self._target.layout, self._selection.fingerprint)
        if name in listed:
            self._retried(lambda: self._place.get([name], scratch, _SMALL_BYTES))
            if (theirs := load(scratch / name, Header)) != ours:
                other = (
                    "another site's export"
                    if theirs.origin != origin
                    else "an export with other options or another key"
                )
                raise JobspoolError(f"the destination holds {other} of {cluster}; use a new one")
        elif self._served and cluster in self._served.clusters:
            raise MissingDestinationError(self._served.name, cluster)
        elif listed:
            raise JobspoolError(f"the destination has a journal of {cluster} that is no export's; is it an archive?")
        else:
            if self._served and self._served.clusters:
                self._check_present(min(self._served.clusters))
            (scratch / "header").write_bytes(encode(ours))
            self._retried(lambda: self._place.put({name: scratch / "header"}))
        if self._served:
            self._served.clusters.add(cluster)
        return origin

    def _check_present(self, cluster: str) -> None:
        """Fail if a named target has lost the cluster's header, as it does when its file system is unmounted."""
        if self._served:
            with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
                self._retried(lambda: self._place.get([header_name(cluster)], Path(scratch), _SMALL_BYTES))
                if not Path(scratch, header_name(cluster)).exists():
                    raise MissingDestinationError(self._served.name, cluster)

    def _check_history(self, feed: Feed, there: set[int], scratch: Path) -> None:
        """Fail if a receipt that has not been checked before is for a commit that the archive has lost."""
        if self._served and self._served.cursors is not None:
            cursor = self._served.cursors.get(feed.cluster, START)
            checked = cursor.commit if feed.has(cursor) else 0
            unchecked = [commit for commit in there if commit > checked]
        else:
            unchecked = sorted(there)[-_NEWEST_RECEIPTS:]
        names = [receipt_name(feed.cluster, commit) for commit in unchecked]
        for first in range(0, len(names), _RECEIPTS_A_CALL):
            some = names[first : first + _RECEIPTS_A_CALL]
            self._retried(functools.partial(self._place.get, some, scratch, _SMALL_BYTES))
        check_receipts(feed, unchecked, scratch)

    def _listed(self, cluster: str) -> set[str]:
        names = self._retried(lambda: self._place.list(f"{tree.JOURNAL}/{cluster}"))
        return {name for name in names if "/." not in name}

    def _cluster(self, feed: Feed, scratch: Path) -> None:
        cluster, hours = feed.cluster, hours_of(self._target)
        listed = self._listed(cluster)
        origin = self._claim(cluster, listed, scratch)
        there = {int(match[2]) for name in listed if (match := RECEIPT.fullmatch(name))}
        self._check_history(feed, there, scratch)
        source, span = Source(self._reader, cluster, self._selection), self._layout.span_hours
        units: dict[int, list[Receipt]] = defaultdict(list)
        entries, previous, last, problems = {}, 0, 0, len(self.sent.problems)
        for commit in feed.numbers_after(START):
            if commit not in there:
                entry = entries[commit] = feed.entry(commit)
                hour = entry.hour_number
                if hour not in hours:
                    last = commit
                    continue
                if not self._selection.is_settled(hour, time.time()):
                    log.info("%s: from commit %d on, the jobs' rows are waited for", cluster, commit)
                    break  # the later commits wait too, or this one would seem lost
                if self._shard.has(hour // span):
                    receipt = Receipt(FORMAT, origin, cluster, commit, entry.hour, entry.time, previous)
                    receipt.source_sha256 = entry.manifest_sha256
                    units[commit if span == 1 else hour // span].append(receipt)
            previous = last = commit
        waiting, total = list(units.values())[::-1], sum(map(len, units.values()))
        while waiting and not stop_requested():
            self._batch(source, waiting, entries, scratch / "batch")
            log.info("%s: %d of %d commits done", cluster, total - sum(map(len, waiting)), total)
        self.sent.behind |= bool(waiting)
        if not waiting and len(self.sent.problems) == problems:
            self._place.secure(listed)
            self.sent.cursors[cluster] = cursor_at(feed.entry(last)) if last else START

    def _batch(
        self, source: Source, waiting: list[list[Receipt]], entries: dict[int, JournalEntry], scratch: Path
    ) -> None:
        """Send some of the waiting commits: all their data, and then their receipts."""
        files: dict[str, Path] = {}
        thinned: dict[str, list[str]] = {}
        receipts: dict[str, Path] = {}
        size = records = 0
        while waiting and size < _BATCH_BYTES and len(receipts) < _BATCH_COMMITS:
            unit = waiting.pop()
            directory = scratch / str(unit[0].commit)
            directory.mkdir(parents=True)
            try:
                made = self._layout.make(source, [entries[receipt.commit] for receipt in unit], directory)
            except DamageError as error:
                self.sent.add_error(f"{source.cluster}/{unit[0].hour} is not sent: {error}")
                continue
            files |= made.files
            if made.thinned:
                thinned[receipt_name(source.cluster, unit[0].commit)] = list(made.files)
            size, records = size + sum(path.stat().st_size for path in made.files.values()), records + made.records
            for receipt in unit:
                receipt.manifest_sha256 = made.manifest_sha256
                if self._key:
                    receipt.sign(self._key)
                path = receipts[receipt_name(source.cluster, receipt.commit)] = directory / f"receipt.{receipt.commit}"
                path.write_bytes(encode(receipt))
        # Another run may have sent them whole since we looked, and so have let `prune` go ahead.
        for sent in thinned.keys() & self._listed(source.cluster) if thinned else ():
            del receipts[sent]
            for name in thinned[sent]:
                del files[name]
        for some in filter(None, (files, receipts)):
            self._retried(functools.partial(self._place.put, some))
            self._check_present(source.cluster)
        shutil.rmtree(scratch)
        self.sent.commits += len(receipts)
        self.sent.records += records
        self.sent.size += size

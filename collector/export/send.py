"""Exporting to one destination. Its receipts record what it has, so an interrupted export can simply be run again."""

import functools
import logging
import math
import shutil
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from collector.archive.reader import Archive
from collector.config.remotes import Target
from collector.config.site import Site
from collector.export.divergence import check_receipts
from collector.export.job_stats import JobStatsUpdate
from collector.export.job_stats_store import JobStatsStore
from collector.export.layout import Layout, SelectedRecords
from collector.export.layout_archive import ArchiveLayout
from collector.export.layout_parquet import ParquetLayout
from collector.export.layout_sonar import SonarLayout
from collector.export.pseudonyms import Pseudonyms
from collector.export.receipts import (
    MAX_RECEIPT_BYTES,
    RECEIPT_NAME,
    Header,
    Receipt,
    header_name,
    private_key,
    receipt_name,
)
from collector.export.selection import HOURS_AFTER, Selection
from collector.export.storage import HostKeyError, open_storage
from collector.sql.derived import JOB_STATS
from spool.archive import tree
from spool.archive.feed import START, Cursor, Feed, cursor_at, feeds
from spool.archive.manifest import FORMAT, JournalEntry, Origin, encode, load
from spool.control import stop_requested
from spool.errors import DamageError, JobspoolError, UsageError, explain
from spool.progress import Advance, progress_of
from spool.query import Shard
from spool.records.kinds import ALIASES
from spool.records.times import HOUR
from spool.report import Report

log = logging.getLogger(__name__)
T = TypeVar("T")

_LAYOUTS: dict[str, Callable[[], Layout]] = {"archive": ArchiveLayout, "sonar": SonarLayout, "parquet": ParquetLayout}
_BATCH_BYTES = 256 << 20
_BATCH_COMMITS = 200
#: Without a cursor that says which receipts were already checked, only this many of the newest are checked.
_NEWEST_RECEIPTS = 20
_RECEIPTS_PER_DOWNLOAD = 1000


def hours_of(target: Target) -> range:
    """Return the hours that are completely inside the target's time range."""
    first = math.ceil(target.start.timestamp() / HOUR) if target.start else 0
    return range(first, int(target.end.timestamp() // HOUR) if target.end else tree.LAST_HOUR)


def feeds_of(site: Site, target: Target) -> list[Feed]:
    """Return the feeds of the clusters that the target selects."""
    chosen = {name for cluster in target.clusters for name in site.config.all_cluster_names(cluster)}
    return [feed for feed in feeds(site.store.archive.readable()) if not chosen or feed.cluster in chosen]


@dataclass
class ExportReport(Report):
    """The result of an export."""

    commits: int = 0
    size: int = 0
    job_stats_files: int = 0
    #: For each cluster, the commit up to which the destination is known to be complete.
    cursors: dict[str, Cursor] = field(default_factory=dict)


@dataclass
class TargetHistory:
    """What is known about earlier exports to a named target."""

    name: str
    #: The clusters that have a header at the destination. The export adds to this set.
    clusters: set[str]
    #: None for a shard, because shards save no cursors.
    cursors: dict[str, Cursor] | None


@dataclass
class _ExportPlan:
    """The commits of one cluster that are still to be sent."""

    #: Their receipts, in the groups that the layout writes together.
    waiting: deque[list[Receipt]]
    entries: dict[int, JournalEntry]
    #: Where the cursor moves to when all of them are sent.
    last_commit: int

    @property
    def waiting_commits(self) -> int:
        return sum(map(len, self.waiting))


class MissingDestinationError(JobspoolError):
    """A named target's destination no longer has what was sent to it."""

    def __init__(self, name: str, cluster: str) -> None:
        super().__init__(
            f"Target {name} no longer has {header_name(cluster)}. Check that its file system is mounted. "
            f"If you emptied the destination on purpose, run: jobspool export {name} --new-destination"
        )


class Export:
    """One export to one target. The constructor raises UsageError if the target's settings are invalid."""

    def __init__(
        self,
        site: Site,
        target: Target,
        shard: Shard,
        attempts: int,
        history: TargetHistory | None = None,
    ) -> None:
        self._archive = site.store.archive.readable()
        self._reader = Archive.of(site)
        self._target = target
        self._shard = shard
        self._attempts = attempts
        self._history = history
        self._storage = open_storage(site, target.to, target, str(shard.index))
        self._layout = _LAYOUTS[target.layout]()
        if target.start and target.end and target.start >= target.end:
            raise UsageError("Invalid time range. The end must be after the start")
        span = self._layout.span_hours * HOUR
        if span > HOUR and any(edge.timestamp() % span for edge in (target.start, target.end) if edge):
            raise UsageError(
                f"The {target.layout} layout has daily files, so the time range must start and end at midnight UTC"
            )
        self._key = private_key(site.path(target.sign)) if target.sign else None
        if self._key and target.layout != "archive":
            raise UsageError("Only the archive layout can be signed")
        pseudonyms = Pseudonyms.from_file(site.path(target.pseudonymize)) if target.pseudonymize else None
        kinds = frozenset(ALIASES.get(kind, kind) for kind in target.types)
        self._selection = Selection(
            site.store, kinds, frozenset(target.partitions), frozenset(target.accounts), pseudonyms
        )
        self.sent = ExportReport()

    def run(self, wanted: list[Feed]) -> ExportReport:
        if self._target.clusters and not wanted:
            log.warning("The archive has no records of cluster %s", ", ".join(self._target.clusters))
        for feed in wanted:
            if stop_requested():
                self.sent.has_backlog = True
                break
            with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
                try:
                    self._export_cluster(feed, Path(scratch))
                except UsageError:
                    raise
                except MissingDestinationError as error:
                    self.sent.add_error(error)
                    break
                except (OSError, JobspoolError) as error:
                    self.sent.add_error(f"Export of cluster {feed.cluster} is incomplete: {explain(error)}")
        return self.sent

    def _with_retries(self, call: Callable[[], T]) -> T:
        """Call a storage operation. After a failure, wait and try again, doubling the wait each time."""
        for pause_seconds in (2**attempt for attempt in range(self._attempts - 1)):
            try:
                return call()
            except (UsageError, HostKeyError):
                raise
            except (OSError, JobspoolError) as error:
                log.warning("%s; trying again in %d s", explain(error), pause_seconds)
                time.sleep(pause_seconds)
        return call()

    def _check_or_write_header(self, cluster: str, listed: set[str], scratch: Path) -> str:
        """Check that the destination's header for this cluster is ours, or write it if it is new. Return our origin."""
        name, origin = header_name(cluster), load(self._archive / tree.ORIGIN, Origin).id
        ours = Header(FORMAT, origin, self._target.layout, self._selection.fingerprint)
        if name in listed:
            self._with_retries(lambda: self._storage.get([name], scratch, MAX_RECEIPT_BYTES))
            if (theirs := load(scratch / name, Header)) != ours:
                if theirs.origin != origin:
                    problem = f"another site's export of {cluster}"
                else:
                    problem = (
                        f"an export of {cluster} that was made with different options or a different pseudonym key"
                    )
                raise JobspoolError(f"the destination holds {problem}. Export to a new destination")
        elif self._history and cluster in self._history.clusters:
            raise MissingDestinationError(self._history.name, cluster)
        elif listed:
            raise JobspoolError(
                f"the destination has a journal of {cluster} but no export.json. Check that it is not an archive"
            )
        else:
            if self._history and self._history.clusters:
                self._check_header_exists(min(self._history.clusters))
            (scratch / "header").write_bytes(encode(ours))
            self._with_retries(lambda: self._storage.put({name: scratch / "header"}))
        if self._history:
            self._history.clusters.add(cluster)
        return origin

    def _check_header_exists(self, cluster: str) -> None:
        """Fail if a named target has lost the cluster's header, as it does when its file system is unmounted."""
        if self._history:
            with tempfile.TemporaryDirectory(prefix="jobspool-") as scratch:
                self._with_retries(lambda: self._storage.get([header_name(cluster)], Path(scratch), MAX_RECEIPT_BYTES))
                if not Path(scratch, header_name(cluster)).exists():
                    raise MissingDestinationError(self._history.name, cluster)

    def _check_divergence(self, feed: Feed, sent_commits: set[int], scratch: Path) -> None:
        """Fail if a receipt that has not been checked before is for a commit that the archive has lost."""
        if self._history and self._history.cursors is not None:
            cursor = self._history.cursors.get(feed.cluster, START)
            checked = cursor.commit if feed.has(cursor) else 0
            unchecked = [commit for commit in sent_commits if commit > checked]
        else:
            unchecked = sorted(sent_commits)[-_NEWEST_RECEIPTS:]
        names = [receipt_name(feed.cluster, commit) for commit in unchecked]
        for first in range(0, len(names), _RECEIPTS_PER_DOWNLOAD):
            chunk = names[first : first + _RECEIPTS_PER_DOWNLOAD]
            self._with_retries(functools.partial(self._storage.get, chunk, scratch, MAX_RECEIPT_BYTES))
        check_receipts(feed, unchecked, scratch)

    def _list_journal(self, cluster: str) -> set[str]:
        """Return the names of the cluster's header and receipts at the destination."""
        names = self._with_retries(lambda: self._storage.list(f"{tree.JOURNAL}/{cluster}"))
        return {name for name in names if "/." not in name}

    def _export_cluster(self, feed: Feed, scratch: Path) -> None:
        cluster = feed.cluster
        listed = self._list_journal(cluster)
        origin = self._check_or_write_header(cluster, listed, scratch)
        sent_commits = {int(match[2]) for name in listed if (match := RECEIPT_NAME.fullmatch(name))}
        self._check_divergence(feed, sent_commits, scratch)
        source = SelectedRecords(self._reader, cluster, self._selection)
        problems_before = len(self.sent.problems)
        plan = self._plan(feed, origin, sent_commits)
        total = plan.waiting_commits
        with progress_of(f"Exporting {cluster}", total) as advance:
            while plan.waiting and not stop_requested():
                self._send_batch(source, plan, scratch / "batch", advance)
                log.info("%s: %d of %d commits done", cluster, total - plan.waiting_commits, total)
        if plan.waiting:
            self.sent.has_backlog = True
        elif len(self.sent.problems) == problems_before:
            self._send_job_stats(feed, scratch / JOB_STATS)
            self._storage.sync(listed)
            self.sent.cursors[cluster] = cursor_at(feed.entry(plan.last_commit)) if plan.last_commit else START

    def _send_job_stats(self, feed: Feed, scratch: Path) -> None:
        """Update the Parquet layout's table of attempts. An attempt spans many hours, so one shard does it all."""
        if not isinstance(self._layout, ParquetLayout) or self._shard.index or not self._selection.wants(JOB_STATS):
            return
        scratch.mkdir()
        store = JobStatsStore(self._storage, self._with_retries, self._layout, scratch)
        has_changed = JobStatsUpdate(self._reader, feed, self._selection, store).run(hours_of(self._target))
        self.sent.job_stats_files += store.files_sent
        self.sent.size += store.bytes_sent
        if has_changed:
            self._check_header_exists(feed.cluster)

    def _plan(self, feed: Feed, origin: str, sent_commits: set[int]) -> _ExportPlan:
        """Find the commits to send, and prepare their receipts."""
        hours, span_hours = hours_of(self._target), self._layout.span_hours
        groups: dict[int, list[Receipt]] = defaultdict(list)
        entries: dict[int, JournalEntry] = {}
        previous = last = 0
        for commit in feed.numbers_after(START):
            if commit not in sent_commits:
                entry = entries[commit] = feed.entry(commit)
                hour = entry.hour_number
                if hour not in hours:
                    last = commit
                    continue
                if not self._selection.is_ready(hour, time.time()):
                    log.info(
                        "%s: commits from %d onwards will be exported later. Selecting by partition or account "
                        "waits %d hours for the job records",
                        feed.cluster,
                        commit,
                        HOURS_AFTER,
                    )
                    break  # later commits must wait too, or the receiver would report this one as missing
                if self._shard.has(hour // span_hours):
                    receipt = Receipt(
                        format=FORMAT,
                        origin=origin,
                        cluster=feed.cluster,
                        commit=commit,
                        hour=entry.hour,
                        time=entry.time,
                        previous=previous,
                        source_sha256=entry.manifest_sha256,
                    )
                    groups[commit if span_hours == 1 else hour // span_hours].append(receipt)
            previous = last = commit
        return _ExportPlan(waiting=deque(groups.values()), entries=entries, last_commit=last)

    def _send_batch(self, source: SelectedRecords, plan: _ExportPlan, scratch: Path, advance: Advance) -> None:
        """Send some of the waiting commits: first all their data, and then their receipts."""
        files: dict[str, Path] = {}
        receipts: dict[str, Path] = {}
        files_of_pruned_commits: dict[str, list[str]] = {}
        size = records = 0
        while plan.waiting and size < _BATCH_BYTES and len(receipts) < _BATCH_COMMITS:
            group = plan.waiting.popleft()
            first = group[0]
            directory = scratch / str(first.commit)
            directory.mkdir(parents=True)
            try:
                output = self._layout.make(source, [plan.entries[receipt.commit] for receipt in group], directory)
            except DamageError as error:
                self.sent.add_error(f"{source.cluster}/{first.hour} was not exported: {error}")
                continue
            finally:
                advance(len(group))
            files |= output.files
            if output.is_pruned:
                files_of_pruned_commits[receipt_name(source.cluster, first.commit)] = list(output.files)
            size += sum(path.stat().st_size for path in output.files.values())
            records += output.records
            for receipt in group:
                receipt.manifest_sha256 = output.manifest_sha256
                if self._key:
                    receipt.sign(self._key)
                path = directory / f"receipt.{receipt.commit}"
                path.write_bytes(encode(receipt))
                receipts[receipt_name(source.cluster, receipt.commit)] = path
        if files_of_pruned_commits:
            # Another export may have sent these commits since we listed the receipts, which allowed `prune` to run.
            # Do not replace its complete commits with our pruned ones.
            for already_sent in files_of_pruned_commits.keys() & self._list_journal(source.cluster):
                del receipts[already_sent]
                for name in files_of_pruned_commits[already_sent]:
                    del files[name]
        for upload in (files, receipts):
            if upload:
                self._with_retries(functools.partial(self._storage.put, upload))
                self._check_header_exists(source.cluster)
        shutil.rmtree(scratch)
        self.sent.commits += len(receipts)
        self.sent.records += records
        self.sent.size += size

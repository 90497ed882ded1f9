"""The rows of `status`. They come from the heartbeats and the directories, so nothing in `state/` is needed."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.formatting import clock
from collector.health.missing_archive import is_archive_elsewhere, partial_answer_warning
from collector.health.nodes import NodeHealth, NodeProblem, check_nodes, host_list, lost_hooks
from collector.health.sources import TIMER_SECONDS, SourceStatus, latest_sources
from spool.archive.journal import Journal, journalled_clusters
from spool.errors import DamageError, JobspoolError, UsageError, explain
from spool.hints import SUFFIXES, hint_of
from spool.merge.due import everything_due
from spool.mounts import HungMountError, run_unless_hung
from spool.producers import producers
from spool.records.times import HOUR, LAST_SECOND, moment
from spool.rejected import list_rejected
from spool.store import Directory

OK, WARNING, FAILED = "ok", "warning", "failed"
#: The maximum number of rows for one kind of problem.
_MAX_DETAILS = 20
_MAX_CLUSTERS = 200


@dataclass
class StatusRow:
    """One row of `status`."""

    item: str
    state: str
    time: datetime | None = None
    count: int | None = None
    #: Says what `count` counts, or what the problem is.
    detail: str = ""
    last_success: datetime | None = None


@dataclass
class Status:
    """The status of a site at the time `now`. Creating it runs all checks, and fills the other fields."""

    site: Site
    now: float
    cluster: str = ""
    sources: dict[str, SourceStatus] = field(default_factory=dict)
    nodes: NodeHealth = field(default_factory=NodeHealth)
    spool_files: int = 0
    overdue_files: int = 0
    rejected: int = 0
    lacks_archive: bool = False
    rows: list[StatusRow] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cluster = self.site.reading_cluster
        self._read_problems: list[JobspoolError] = []
        self.archive = Archive.of(self.site, self._read_problems.append, self.now)
        store = self.site.store
        record_directories = [store.spool, store.archive]
        self._run_check("collector", self._source_rows, record_directories)
        self._run_check("archive", self._archive_rows, [store.archive])
        self._run_check("archive", self._missing_archive_rows, record_directories)
        self._run_check("spool", self._spool_rows, [store.spool])
        self._run_check("nodes", self._node_rows, record_directories)
        self._run_check("hooks", self._hook_rows, record_directories)
        self._run_check("rejected", self._rejected_rows, [store.rejected])
        self.rows += self.rows_for_read_errors()

    @property
    def cluster_names(self) -> frozenset[str]:
        return self.site.config.all_cluster_names(self.cluster)

    def rows_for_read_errors(self) -> list[StatusRow]:
        """Return a row for each problem that occurred while reading records, unless `rows` has it already."""
        shown = {row.detail for row in self.rows}
        rows = []
        for error in self._read_problems[:_MAX_DETAILS]:
            if str(error) in shown:
                continue
            if isinstance(error, DamageError):
                rows.append(StatusRow("archive", FAILED, detail=str(error)))
            else:
                rows.append(StatusRow("spool", WARNING, detail=str(error)))
        return rows

    def _run_check(self, item: str, check: Callable[[], Iterator[StatusRow]], directories: list[Directory]) -> None:
        """Add a check's rows. If it fails, add a row with the error instead, so that the other checks still run.

        A hung mount gets only one row, however many checks need it.
        """
        try:
            self.rows += run_unless_hung(directories, lambda: list(check()))
        except HungMountError as error:
            row = StatusRow(error.role, FAILED, detail=str(error))
            if row not in self.rows:
                self.rows.append(row)
        except PermissionError as error:
            state = OK if item == "rejected" else WARNING  # only the collector's account may read rejected/
            self.rows.append(StatusRow(item, state, detail=f"Not checked: {explain(error)}"))
        except (JobspoolError, OSError) as error:
            self.rows.append(StatusRow(item, FAILED, detail=explain(error)))

    def _hour_text(self, hour: int) -> str:
        try:
            zone: tzinfo | None = self.site.zone
        except UsageError:  # an invalid `timezone` in the config must not change the Prometheus metrics
            zone = UTC
        time = moment(hour * HOUR) if hour * HOUR <= LAST_SECOND else None
        return clock(time, zone, seconds=False)

    def _source_rows(self) -> Iterator[StatusRow]:
        # The collector may run with another cluster name, given by --cluster. Then use the heartbeats of any cluster.
        own_sources = latest_sources(self.archive, self.cluster_names)
        self.sources = own_sources or latest_sources(self.archive, frozenset())
        self.cluster = next((source.cluster for source in self.sources.values()), self.cluster)
        if not self.sources:
            yield StatusRow("collector", FAILED, detail="Has not run yet. Run `jobspool collect`")
        for name, source in sorted(self.sources.items()):
            result = source.result
            state = OK if result.ok else FAILED
            details = [*result.problems, result.note]
            if result.rejected:
                details.append(f"{result.rejected} rejected")
            if source.is_overdue(self.now):
                state = FAILED
                details.insert(0, source.trouble(self.now))
            detail = "; ".join(filter(None, details))
            yield StatusRow(
                name, state, source.time, count=result.records, detail=detail, last_success=source.last_success
            )

    def _archive_rows(self) -> Iterator[StatusRow]:
        archive = self.site.store.archive.readable()
        clusters = sorted(journalled_clusters(archive), key=lambda name: name not in self.cluster_names)  # own first
        for cluster in clusters[:_MAX_CLUSTERS]:
            journal = Journal(archive, cluster)
            if last_commit := journal.head():
                entry = journal.entry(last_commit)
                # The last commit can be to any hour, because old hours get late records and summaries.
                hour = next(self.archive.sealed_hours(cluster, newest_first=True), entry.hour_number)
                detail = f"Commits to the archive of {cluster}. Newest hour: {self._hour_text(hour)}"
                yield StatusRow("archive", OK, datetime.fromisoformat(entry.time), count=last_commit, detail=detail)
        if len(clusters) > _MAX_CLUSTERS:
            yield StatusRow("archive", OK, count=len(clusters) - _MAX_CLUSTERS, detail="Clusters that are not shown")

    def _missing_archive_rows(self) -> Iterator[StatusRow]:
        self.lacks_archive = is_archive_elsewhere(self.site.store)
        if self.lacks_archive:
            yield StatusRow("archive", WARNING, detail=partial_answer_warning(self.site.store))

    def _spool_rows(self) -> Iterator[StatusRow]:
        files_by_hour: Counter[int | None] = Counter()
        problems: list[str] = []
        # A late record may wait for an hour. A file is overdue if both the end of its hour and its arrival are before
        # this time.
        overdue_before = self.now - HOUR - 2 * self.site.config.merge.grace - TIMER_SECONDS
        for producer in producers(self.site.store.spool.readable(), problems.append):
            for entry in producer.entries():
                if entry.name.startswith("."):
                    continue
                if not entry.is_dir(follow_symlinks=False) and entry.name.endswith(SUFFIXES):
                    hint = hint_of(entry.name)
                    files_by_hour[hint.first_hour if hint else None] += 1
                    if hint is None or (hint.first_hour + 1) * HOUR < overdue_before:
                        with suppress(FileNotFoundError):
                            if entry.stat(follow_symlinks=False).st_ctime < overdue_before:
                                self.overdue_files += 1
                elif len(problems) < _MAX_DETAILS:
                    problems.append(f"{producer.label(entry.name)} is ignored: not a {' or '.join(SUFFIXES)} file")
        self.spool_files = files_by_hour.total()
        hours = sorted(hour for hour in files_by_hour if hour is not None)
        oldest = f". Oldest hour: {self._hour_text(hours[0])}" if hours else ""
        yield StatusRow("spool", OK, count=self.spool_files, detail=f"Files to be archived{oldest}")
        if self.overdue_files:
            yield StatusRow(
                "spool",
                WARNING,
                count=self.overdue_files,
                detail="Files that should have been archived by now. Check that the collector is running",
            )
        first_future_hour = everything_due(self.now).first_future_hour
        if future_hours := [hour for hour in hours if hour >= first_future_hour]:
            count = sum(files_by_hour[hour] for hour in future_hours)
            detail = (
                "Files that are dated more than a day in the future. Check the clocks of this machine and the nodes"
            )
            yield StatusRow("spool", WARNING, moment(future_hours[0] * HOUR), count=count, detail=detail)
        for problem in problems:
            yield StatusRow("spool", WARNING, detail=problem)

    def _node_rows(self) -> Iterator[StatusRow]:
        self.nodes = check_nodes(self.archive, self.cluster)
        yield StatusRow("nodes", OK, count=len(self.nodes.reporting), detail="Nodes that send samples")
        for problem, names in sorted(self.nodes.by_problem.items())[:_MAX_DETAILS]:
            state = OK if problem == NodeProblem.DOWN else WARNING
            yield StatusRow("nodes", state, count=len(names), detail=f"{host_list(names)}: {problem}")

    def _hook_rows(self) -> Iterator[StatusRow]:
        if lost := lost_hooks(self.archive, self.cluster):
            detail = f"Records lost in the last day on {host_list(set(lost))}: hook timeout or full disk"
            yield StatusRow("hooks", WARNING, count=lost.total(), detail=detail)

    def _rejected_rows(self) -> Iterator[StatusRow]:
        """Yield a row with the total count, and then a row without a count for each of the latest rejections."""
        batches = list_rejected(self.site.store.rejected)
        self.rejected = sum(1 for batch in batches for _ in batch.rejections())
        if not self.rejected:
            yield StatusRow("rejected", OK, count=0)
            return
        yield StatusRow("rejected", WARNING, count=self.rejected, detail="Invalid input. See `jobspool rejected`")
        latest = (rejection for batch in reversed(batches) for rejection in batch.rejections())
        for rejection in itertools.islice(latest, _MAX_DETAILS):
            yield StatusRow("rejected", WARNING, datetime.fromisoformat(rejection.time), detail=str(rejection))

"""Is it running, and what waits? Read from the heartbeats and the directories, so it needs no state."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.health.nodes import DOWN, Nodes, lost_hooks, ranges, survey
from collector.health.sources import TIMER_SECONDS, Source, latest_sources
from spool.archive.journal import Journal, journalled_clusters
from spool.errors import DamageError, JobspoolError, explain
from spool.hints import SUFFIXES, hint_of
from spool.merge.due import everything_due
from spool.mounts import HungMountError, run_unless_hung
from spool.producers import producers
from spool.records.times import HOUR, moment, rfc3339
from spool.rejected import list_rejected
from spool.store import Directory

OK, WARNING, FAILED = "ok", "warning", "failed"
_MOST_DETAILS = 20
_MOST_CLUSTERS = 200


@dataclass
class Row:
    item: str
    state: str
    time: datetime | None
    count: int | None
    detail: str
    last_success: datetime | None = None


@dataclass
class Status:
    site: Site
    now: float
    cluster: str = ""
    sources: dict[str, Source] = field(default_factory=dict)
    nodes: Nodes = field(default_factory=Nodes)
    spool_files: int = 0
    overdue_files: int = 0
    rejected: int = 0
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cluster = self.site.reading_cluster
        self._read_problems: list[JobspoolError] = []
        self.archive = Archive.of(self.site, self._read_problems.append, self.now)
        store = self.site.store
        records = [store.spool, store.archive]
        self._add("collector", self._sources, records)
        self._add("archive", self._archive, [store.archive])
        self._add("spool", self._spool, [store.spool])
        self._add("nodes", self._nodes, records)
        self._add("hooks", self._hooks, records)
        self._add("rejected", self._rejected, [store.rejected])
        self.rows += self.read_problem_rows()

    def read_problem_rows(self) -> list[Row]:
        """Return a row for each problem that reading the records ran into, unless `rows` has it already."""
        rows = [
            Row("archive", FAILED, None, None, str(error))
            if isinstance(error, DamageError)
            else Row("spool", WARNING, None, None, str(error))
            for error in self._read_problems[:_MOST_DETAILS]
        ]
        shown = {row.detail for row in self.rows}
        return [row for row in rows if row.detail not in shown]

    def _add(self, item: str, rows: Callable[[], Iterator[Row]], directories: list[Directory]) -> None:
        """Each part fails alone. A mount that hangs has one row, however many parts need it."""
        try:
            self.rows += run_unless_hung(directories, lambda: list(rows()))
        except HungMountError as error:
            if (row := Row(error.role, FAILED, None, None, str(error))) not in self.rows:
                self.rows.append(row)
        except PermissionError as error:
            state = OK if item == "rejected" else WARNING
            self.rows.append(Row(item, state, None, None, f"this user may not read it: {explain(error)}"))
        except (JobspoolError, OSError) as error:
            self.rows.append(Row(item, FAILED, None, None, explain(error)))

    def _sources(self) -> Iterator[Row]:
        # The collector may have been given its name as an option.
        own = latest_sources(self.archive, frozenset({self.cluster}))
        self.sources = own or latest_sources(self.archive, frozenset())
        self.cluster = next((source.cluster for source in self.sources.values()), self.cluster)
        if not self.sources:
            yield Row("collector", FAILED, None, None, "no pass has run yet; run `jobspool collect`")
        for name, source in sorted(self.sources.items()):
            result = source.result
            state, details = OK if result.ok else FAILED, [*result.problems, result.note]
            if result.rejected:
                details.append(f"{result.rejected} rejected")
            if source.is_overdue(self.now):
                state, details = FAILED, [source.trouble(self.now), *details]
            yield Row(name, state, source.time, result.records, "; ".join(filter(None, details)), source.last_success)

    def _archive(self) -> Iterator[Row]:
        archive = self.site.store.archive.readable()
        clusters = sorted(journalled_clusters(archive), key=lambda name: name != self.cluster)
        for cluster in clusters[:_MOST_CLUSTERS]:
            journal = Journal(archive, cluster)
            if head := journal.head():
                entry = journal.entry(head)
                detail = f"commits of {cluster}; the last was to {entry.hour}"
                yield Row("archive", OK, datetime.fromisoformat(entry.time), head, detail)
        if len(clusters) > _MOST_CLUSTERS:
            yield Row("archive", OK, None, len(clusters) - _MOST_CLUSTERS, "more clusters")

    def _spool(self) -> Iterator[Row]:
        hours: Counter[int | None] = Counter()
        problems: list[str] = []
        # A late record may wait an hour, so a file is overdue only if it has lain that long after being due.
        patience = self.now - HOUR - 2 * self.site.config.merge.grace - TIMER_SECONDS
        for producer in producers(self.site.store.spool.readable(), problems.append):
            for entry in (entry for entry in producer.entries() if entry.name[0] != "."):
                if not entry.is_dir(follow_symlinks=False) and entry.name.endswith(SUFFIXES):
                    hint = hint_of(entry.name)
                    hours[hint.first_hour if hint else None] += 1
                    if hint is None or (hint.first_hour + 1) * HOUR < patience:
                        with suppress(FileNotFoundError):
                            self.overdue_files += entry.stat(follow_symlinks=False).st_ctime < patience
                elif len(problems) < _MOST_DETAILS:
                    problems.append(
                        f"{producer.label(entry.name)} is not read: it is no file ending in {', '.join(SUFFIXES)}"
                    )
        known = sorted(hour for hour in hours if hour is not None)
        oldest = f", the oldest from the hour of {rfc3339(known[0] * HOUR)}" if known else ""
        self.spool_files = hours.total()
        yield Row("spool", OK, None, self.spool_files, f"files wait to be sealed{oldest}")
        if self.overdue_files:
            yield Row("spool", WARNING, None, self.overdue_files, "files are overdue: the merge is behind")
        if ahead := [hour for hour in known if hour >= everything_due(self.now).ahead_hour]:
            detail = "files are over a day ahead, and wait: is this clock or a node's wrong?"
            yield Row("spool", WARNING, moment(ahead[0] * HOUR), sum(hours[hour] for hour in ahead), detail)
        yield from (Row("spool", WARNING, None, None, problem) for problem in problems)

    def _nodes(self) -> Iterator[Row]:
        self.nodes = survey(self.archive, self.cluster)
        yield Row("nodes", OK, None, len(self.nodes.reporting), "send samples")
        for trouble, names in sorted(self.nodes.troubled.items())[:_MOST_DETAILS]:
            yield Row("nodes", OK if trouble == DOWN else WARNING, None, len(names), f"{ranges(names)}: {trouble}")

    def _hooks(self) -> Iterator[Row]:
        if lost := lost_hooks(self.archive, self.cluster):
            detail = (
                f"records were lost in the last day on {ranges(set(lost))}: the hook timed out, or its disk was full"
            )
            yield Row("hooks", WARNING, None, lost.total(), detail)

    def _rejected(self) -> Iterator[Row]:
        batches = list_rejected(self.site.store.rejected)
        total = self.rejected = sum(1 for batch in batches for _ in batch.refusals())
        detail = "pieces of input; `jobspool rejected` lists all" if total else ""
        yield Row("rejected", WARNING if total else OK, None, total, detail)
        latest = (
            refusal for batch in reversed(batches) for refusal in itertools.islice(batch.refusals(), _MOST_DETAILS)
        )
        for refusal in itertools.islice(latest, _MOST_DETAILS):
            yield Row("rejected", WARNING, datetime.fromisoformat(refusal.time), None, str(refusal))

"""Is it running, and what waits? Read from the heartbeats and the folders, so it needs no state."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from collector.config.site import Site
from collector.health.nodes import DOWN, Nodes, ranges, survey
from spool.archive.journal import Journal, journalled_clusters
from spool.errors import JobspoolError, explain
from spool.hints import SUFFIXES, hint_of
from spool.merge.due import everything_due
from spool.producers import producers
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.times import DAY, HOUR, hour_of, moment, rfc3339
from spool.rejected import list_rejected

OK, WARNING, FAILED = "ok", "warning", "failed"
_MOST_DETAILS = 20
#: How far back a failing source's last success is looked for, and a source that no longer runs is remembered.
_HISTORY_HOURS, _MEMORY_HOURS = 48, 1
#: Under a timer the interval is not known.
_TIMER_SECONDS = 300


@dataclass
class Row:
    item: str
    state: str
    time: datetime | None
    count: int | None
    detail: str
    last_success: datetime | None = None


@dataclass
class Source:
    time: datetime
    result: SourceResult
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
        parts = {"collector": self._sources, "archive": self._archive, "spool": self._spool}
        for item, rows in (parts | {"nodes": self._nodes, "rejected": self._rejected}).items():
            try:
                self.rows += rows()
            except PermissionError:
                self.rows.append(
                    Row(item, OK if item == "rejected" else WARNING, None, None, "this user may not read it")
                )
            except (JobspoolError, OSError) as error:
                self.rows.append(Row(item, FAILED, None, None, explain(error)))

    def _beats(self, clusters: frozenset[str]) -> Iterator[Heartbeat]:
        query = Query(frozenset({"heartbeat"}), clusters)
        for stored in read(self.site.store, query, self.cluster, on_problem=lambda _: None, newest_hour_first=True):
            if b'"collector"' in stored.line and (beat := decode(stored.line, Heartbeat)).role == "collector":
                yield beat

    def _read_sources(self, clusters: frozenset[str]) -> None:
        newest = None
        for hour, beats in itertools.groupby(self._beats(clusters), lambda beat: hour_of(beat.time.timestamp())):
            newest = hour if newest is None else newest
            known = all(source.last_success for source in self.sources.values())
            if newest - hour > (_MEMORY_HOURS if known else _HISTORY_HOURS):
                return
            for beat in sorted(beats, key=lambda beat: beat.time, reverse=True):
                self.cluster = self.cluster if self.sources else beat.cluster
                for result in beat.sources:
                    if newest - hour <= _MEMORY_HOURS:
                        self.sources.setdefault(result.name, Source(beat.time, result))
                    if result.ok and (source := self.sources.get(result.name)):
                        source.last_success = source.last_success or beat.time

    def _sources(self) -> Iterator[Row]:
        self._read_sources(frozenset({self.cluster}))
        if not self.sources:  # the collector may have been given its name as an option
            self._read_sources(frozenset())
        if not self.sources:
            yield Row("collector", FAILED, None, None, "no pass has run yet; run `jobspool collect`")
        for name, source in sorted(self.sources.items()):
            result = source.result
            state, details = OK if result.ok else FAILED, [*result.problems, result.note]
            if result.rejected:
                details.append(f"{result.rejected} rejected")
            interval = DAY if name in ("prune", "textfile") else result.interval_seconds or _TIMER_SECONDS
            if self.now - source.time.timestamp() > max(3 * interval, 60) + 3 * (result.seconds or 0):
                state, details = FAILED, ["it has not run since: is the collector stopped, or hung?", *details]
            yield Row(name, state, source.time, result.records, "; ".join(filter(None, details)), source.last_success)

    def _archive(self) -> Iterator[Row]:
        archive = self.site.store.archive.readable()
        for cluster in journalled_clusters(archive):
            journal = Journal(archive, cluster)
            if head := journal.head():
                entry = journal.entry(head)
                detail = f"commits of {cluster}; the last was to {entry.hour}"
                yield Row("archive", OK, datetime.fromisoformat(entry.time), head, detail)

    def _spool(self) -> Iterator[Row]:
        hours: Counter[int | None] = Counter()
        problems: list[str] = []
        # A late record may wait an hour, so a file is overdue only if it has lain that long after being due.
        patience = self.now - HOUR - 2 * self.site.config.merge.grace - _TIMER_SECONDS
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
        self.nodes = survey(self.site, self.cluster, self.now)
        yield Row("nodes", OK, None, len(self.nodes.reporting), "send samples")
        for trouble, names in sorted(self.nodes.troubled.items())[:_MOST_DETAILS]:
            yield Row("nodes", OK if trouble == DOWN else WARNING, None, len(names), f"{ranges(names)}: {trouble}")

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

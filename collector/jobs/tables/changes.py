"""Finding the jobs whose rows are changed by new commits, or by records in the spool."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable

from collector.archive.reader import Archive
from collector.jobs import attempts
from collector.jobs.capacity import UNKNOWN_CAPACITY, Capacities
from collector.jobs.tables.ledger import Ledger
from collector.jobs.timeline import short_name
from collector.summaries.live import LiveSummaries, summarise_spool
from collector.summaries.revisions import BASELINE_KINDS
from spool.archive.feed import Cursor, Feed, cursor_at
from spool.archive.sealed import SealedHour
from spool.control import stop_requested
from spool.hints import FileNameHint
from spool.progress import progress_of
from spool.query import Query
from spool.reader import StoredRecord
from spool.records.lifecycle import Lifecycle
from spool.records.mentions import jobs_in
from spool.records.sonar import JobsAttributes
from spool.records.times import HOUR, hour_of
from spool.records.usage import Usage
from spool.state import State

#: Changes are collected and then applied together, because each time the attempts of their hours must be searched.
_MAX_CHANGED_SUMMARIES = 100_000


class ChangedUsage:
    """The summaries of one cluster that are new or gone."""

    def __init__(self, ledger: Ledger, cluster: str) -> None:
        self._ledger, self._cluster = ledger, cluster
        self.count = 0
        #: For each job, the first hour that has changed.
        self.first_hours: dict[str, int] = {}
        #: By hour, the nodes' short names. None stands for all.
        self._nodes: dict[int, set[str] | None] = {}

    def add(self, hour: int, node: str, job_ids: list[str]) -> None:
        self.count += 1
        self._ledger.add_mentions(self._cluster, hour, node, job_ids)
        for job_id in job_ids:
            self._note(job_id, hour)
        if (nodes := self._nodes.setdefault(hour, set())) is not None:
            nodes.add(short_name(node))

    def add_whole_hour(self, hour: int) -> None:
        self._nodes[hour] = None

    def _note(self, job_id: str, hour: int) -> None:
        self.first_hours[job_id] = min(hour, self.first_hours.get(job_id, hour))

    def apply(self) -> None:
        """Mark the jobs as dirty. A summary also matters to the jobs on its node that it does not name."""
        if not self._nodes:
            return
        first_hour = min(self._nodes)
        for job_id, hours, nodes in self._ledger.attempts_in(self._cluster, first_hour, max(self._nodes)):
            for hour in range(max(hours.start, first_hour), hours.stop):
                if hour in self._nodes and ((changed := self._nodes[hour]) is None or not changed.isdisjoint(nodes)):
                    self._note(job_id, hour)
                    break
        self._ledger.note_new_usage(self._cluster, self.first_hours)


class Changes:
    def __init__(self, archive: Archive, state: State, ledger: Ledger) -> None:
        self._archive, self._state, self._ledger = archive, state, ledger

    def read_commits(self, feed: Feed, end: Cursor) -> bool:
        """Take in a cluster's commits up to `end`. Return False if that was stopped early."""
        cursor = self._state.valid_cursor_of(feed)
        with progress_of(f"Reading the jobs of {feed.cluster}", end.commit - cursor.commit) as advance:
            while cursor.commit < end.commit:
                if stop_requested():
                    return False
                reached = self._read_some_commits(feed, cursor, end)
                self._state.advance(feed, reached)
                self._state.commit()
                advance(reached.commit - cursor.commit)
                cursor = reached
        return True

    def _read_some_commits(self, feed: Feed, cursor: Cursor, end: Cursor) -> Cursor:
        cluster = self._archive.config.full_cluster_name(feed.cluster)
        changed, reached = ChangedUsage(self._ledger, cluster), end
        pruned: dict[str, set[int]] = defaultdict(set)
        capacity_hour = 0
        for entry in feed.entries_after(cursor, self._archive.report_problem):
            if entry.commit > end.commit:
                break
            sealed = self._archive.sealed_commit(feed, entry)
            self._read_sealed(self._archive, sealed, changed)
            if sealed.has_damage:
                self._ledger.note_damage(cluster, sealed.hour, self._archive.last_problem, self._archive.now)
            if sealed.kinds() & {"nodes", "sysinfo"}:
                capacity_hour = max(capacity_hour, sealed.hour)
            for kind in sealed.pruned_kinds:
                pruned[kind].add(sealed.hour)
            if changed.count > _MAX_CHANGED_SUMMARIES or stop_requested():
                reached = cursor_at(entry)
                break
        self._forget_pruned(cluster, pruned, changed)
        changed.apply()
        if capacity_hour:
            capacity_of = Capacities(self._archive).of
            self._ledger.note_known_nodes(
                cluster, lambda node: capacity_of(cluster, node, capacity_hour * HOUR) is not UNKNOWN_CAPACITY
            )
        return reached

    def _read_sealed(self, archive: Archive, sealed: SealedHour, changed: ChangedUsage) -> None:
        self._add_scheduler_records(archive.stored_in(sealed, Query(kinds=attempts.KINDS)))
        for stored in archive.stored_in(sealed, Query(kinds=frozenset({"usage"}))):
            changed.add(sealed.hour, stored.node, jobs_in("usage", stored.line))
        if self._ledger.keeps_details and "hardware" in sealed.kinds():  # a report shows the errors of its nodes
            for node in {stored.node for stored in archive.stored_in(sealed, Query(kinds=frozenset({"hardware"})))}:
                changed.add(sealed.hour, node, [])

    def retry_damaged(self) -> None:
        """Read the damaged hour again that was tried longest ago. Its damage was reported when it was found."""
        for cluster, hour, _ in self._ledger.damaged_hours()[:1]:
            archive = self._archive.without_reporting()
            changed = ChangedUsage(self._ledger, cluster)
            all_sealed = [archive.sealed_hour(name, hour) for name in archive.config.all_cluster_names(cluster)]
            for sealed in all_sealed:
                deque(archive.stored_in(sealed, Query(kinds=attempts.KINDS | {"usage", *BASELINE_KINDS})), maxlen=0)
            if archive.last_problem:
                self._ledger.note_damage(cluster, hour, archive.last_problem, archive.now)
                return
            for sealed in all_sealed:
                self._read_sealed(archive, sealed, changed)
            changed.add_whole_hour(hour)
            changed.apply()
            self._ledger.note_repair(cluster, hour)

    def _forget_pruned(self, cluster: str, pruned: dict[str, set[int]], changed: ChangedUsage) -> None:
        def remaining(hours: Iterable[int]) -> list[SealedHour]:
            names = self._archive.config.all_cluster_names(cluster)
            return [self._archive.sealed_hour(name, hour) for hour in hours for name in names]

        for kind, table in (("lifecycle", "lifecycle"), ("jobs", "slurm_row")):
            if pruned[kind]:
                self._ledger.forget(table, cluster, pruned[kind])
        # Rows may have to stand in for pruned lifecycles, and records may have been imported again.
        for hour in sorted(pruned["lifecycle"] | pruned["jobs"]):
            for sealed in remaining([hour]):
                self._add_scheduler_records(self._archive.stored_in(sealed, Query(kinds=attempts.KINDS)))
        emptied = set()
        for hour in pruned["usage"] | pruned["sample"] | pruned["cgroup"]:
            kinds = {kind for sealed in remaining([hour]) for kind in sealed.kinds()}
            if hour in pruned["usage"] or "usage" not in kinds:
                changed.add_whole_hour(hour)
            if kinds.isdisjoint({"usage", "sample", "cgroup"}):
                emptied.add(hour)
        self._ledger.forget_mentions(cluster, emptied)

    def _add_scheduler_records(self, records: Iterable[StoredRecord]) -> None:
        for stored in records:
            if stored.kind == "lifecycle" and (lifecycle := self._archive.decode(stored, Lifecycle)):
                self._ledger.add_lifecycle(lifecycle)
            elif stored.kind == "jobs" and (rows := self._archive.decode(stored, JobsAttributes)):
                self._ledger.add_rows(rows)

    def read_spooled_jobs(self) -> None:
        """Take in the scheduler's records of the spool files that have not been read before."""
        already_read = {os.fsdecode(name) for (name,) in self._state.execute("SELECT name FROM seen")}
        present = set()

        def wants_file(name: str, hint: FileNameHint | None) -> bool:
            if hint and hint.may_hold(attempts.KINDS):
                present.add(name)
                return name not in already_read
            return hint is None

        records = self._archive.spooled(wants_file)
        self._add_scheduler_records(StoredRecord(r.cluster, r.kind, r.node, r.line) for r in records)
        self._state.execute("DELETE FROM seen")
        self._state.executemany("INSERT INTO seen VALUES (?)", ((os.fsencode(name),) for name in present))

    def read_spooled_usage(self) -> tuple[LiveSummaries, dict[str, ChangedUsage]]:
        """Summarise the readings in the spool. Also return what they change in each cluster."""
        changes: dict[str, ChangedUsage] = {}

        def add(usage: Usage) -> None:
            if usage.cluster not in changes:
                changes[usage.cluster] = ChangedUsage(self._ledger, usage.cluster)
            job_ids = [str(job.job_id) for job in usage.jobs]
            changes[usage.cluster].add(hour_of(usage.time.timestamp()), usage.node, job_ids)

        live = summarise_spool(self._archive, add)
        for changed in changes.values():
            changed.apply()
        return live, changes

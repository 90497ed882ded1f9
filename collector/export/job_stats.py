"""The `job_stats` table of the Parquet layout. It has one row for each attempt, however often it is exported.

An attempt is in the file of the day on which it ended. Files are replaced whole when their rows change.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from collector.archive.reader import Archive
from collector.export.job_stats_rows import ExportedAttempt, closing_time, merge_rows
from collector.export.job_stats_store import JobStatsState, JobStatsStore
from collector.export.layout_parquet import RowFile
from collector.export.receipts import sha256_of
from collector.export.selection import Selection
from collector.jobs.listing import list_jobs
from collector.jobs.stats import JobStats
from collector.summaries.published import ROW_KINDS
from collector.summaries.revisions import BASELINE_KINDS
from spool.archive import tree
from spool.archive.feed import START, Feed
from spool.archive.manifest import FORMAT, encode
from spool.archive.sealed import pruned_files
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of, moment

#: The day of the attempts that are pending or running. Readers of Hive partitions take it for NULL.
_NO_DAY = "__HIVE_DEFAULT_PARTITION__"


def _day_of(seconds: float | None) -> str:
    return _NO_DAY if seconds is None else f"{moment(seconds):%Y-%m-%d}"


def _digest(rows: RowFile) -> str:
    return sha256_of(rows.path)[:32]


@dataclass
class JobStatsUpdate:
    """Brings a destination up to date with one feed."""

    archive: Archive
    feed: Feed
    selection: Selection
    store: JobStatsStore

    def __post_init__(self) -> None:
        self._cluster = self.archive.config.full_cluster_name(self.feed.cluster)
        self._names = self.archive.config.all_cluster_names(self._cluster)
        self._is_hour_pruned = functools.cache(self._has_pruned_sources)
        self.state = self.store.read_state(self._cluster)

    def run(self, hours: range) -> bool:
        """Update the table for an export of these hours, and return whether the destination has changed."""
        state, end = self.state, self.feed.end()
        before = encode(state)
        if self.feed.cluster not in state.cursors:
            self._take_over_former_names()
        if self.feed.cluster in state.cursors and self._names >= state.cursors.keys():
            changed_hours = list(self._changed_hours())
        else:  # the cluster has gained or lost a name, so any row may have changed
            changed_hours = [first for first, _ in state.ranges]
        if not any(first <= hours.start and hours.stop <= stop for first, stop in state.ranges):
            state.add_ranges([(hours.start, hours.stop)])
            changed_hours.append(hours.start)
        if changed_hours:
            self._update_days(max(min(changed_hours), min(first for first, _ in state.ranges)))
        state.cursors = {name: cursor for name, cursor in state.cursors.items() if name in self._names}
        state.cursors[self.feed.cluster] = end
        if encode(state) == before:
            return False
        self.store.write_state(self._cluster, state)
        return True

    def _take_over_former_names(self) -> None:
        """Move here the rows that were exported when the aliases gave this feed another full name."""
        for cluster in self.store.clusters():
            if cluster == self._cluster:
                continue
            former = self.store.read_state(cluster)
            # If other feeds still have that full name, their export removes this feed's rows.
            is_in_use = cluster in map(self.archive.config.full_cluster_name, former.cursors)
            if self.feed.cluster in former.cursors and not is_in_use:
                self._take_over(cluster, former)

    def _take_over(self, cluster: str, former: JobStatsState) -> None:
        """Copy another name's rows, and only then empty its files. After a crash, this can be repeated."""
        ours, theirs = (self.store.read_days(name, former.days) for name in (self._cluster, cluster))
        merged = merge_rows(ours, theirs, lambda _: True, self.store.new_rows)
        self.state.days |= {day: _digest(rows) for day, rows in merged.items()}
        self.state.add_ranges(former.ranges)
        self.store.write_days(self._cluster, merged)
        self.store.write_state(self._cluster, self.state)
        # An export may lack the permission to delete files.
        self.store.write_days(cluster, {day: self.store.new_rows() for day in former.days})
        self.store.write_state(cluster, JobStatsState(FORMAT))

    def _update_days(self, first_hour: int) -> None:
        """Replace the files whose rows differ after a change in this hour or later."""
        digests = self.state.days
        # A changed attempt may have been in the file of any day since it began.
        since = min(self._earliest_begin(first_hour * HOUR), self.state.running_since or math.inf)
        since = max(since, 0) // DAY * DAY
        computed = self._write_rows(since)
        # The open attempts come first, so that one which has ended is never in two files.
        days = [_NO_DAY, *sorted(day for day in {*computed, *digests} - {_NO_DAY} if day >= _day_of(since))]
        new = {day: computed.get(day) or self.store.new_rows() for day in days}
        new = {day: rows for day, rows in new.items() if _digest(rows) != digests.get(day)}
        exported = self.store.read_days(self._cluster, (day for day in new if day in digests and day != _NO_DAY))
        changed = {}
        for day, rows in merge_rows(exported, new, self._is_pruned, self.store.new_rows).items():
            if (digest := _digest(rows)) != digests.get(day):
                changed[day], digests[day] = rows, digest
        self.store.write_days(self._cluster, changed)

    def _changed_hours(self) -> Iterator[int]:
        cursor = self.state.cursors.get(self.feed.cluster, START)
        for entry in self.feed.entries_after(cursor, self.archive.report_problem):
            if self.archive.sealed_commit(self.feed, entry).kinds() & {*ROW_KINDS, *BASELINE_KINDS}:
                yield entry.hour_number

    def _is_in_range(self, hour: int) -> bool:
        return any(first <= hour < stop for first, stop in self.state.ranges)

    def _earliest_begin(self, time: float) -> float:
        """Return when the first of the attempts around a time began, or that time if it is earlier."""
        if time <= 0:
            return 0
        rows = list_jobs(self.archive, Query(clusters=self._names, start=max(time - HOUR, 0), end=time + HOUR))
        begins = (row.start_time.timestamp() if row.start_time else closing_time(row) for row in rows)
        return max(min([time, *(begin for begin in begins if begin is not None)]), 0)

    def _whole_rows(self, since: float) -> Iterator[JobStats]:
        """Yield the attempts from a time on. The query begins earlier, because it cuts off what is outside it."""
        start = self._earliest_begin(since)
        end_hour = max(stop for _, stop in self.state.ranges)
        end = math.inf if end_hour >= tree.LAST_HOUR else end_hour * HOUR
        if start < end:
            yield from list_jobs(self.archive, Query(clusters=self._names, start=start, end=end))

    def _write_rows(self, since: float) -> dict[str, RowFile]:
        """Write the selected rows from a time on, and return their files by day."""
        running_since = math.inf

        def rows_by_day() -> Iterator[tuple[str, JobStats]]:
            nonlocal running_since
            for row in filter(self.selection.wants_job, self._whole_rows(since)):
                time = closing_time(row)
                if self._is_in_range(hour_of(self.archive.now if time is None else time)):
                    if time is None and row.start_time:
                        running_since = min(running_since, row.start_time.timestamp())
                    yield _day_of(time), row

        files: dict[str, RowFile] = {}
        for day, pairs in itertools.groupby(rows_by_day(), key=lambda pair: pair[0]):
            if day not in files:
                files[day] = self.store.new_rows()
            files[day].append(self.selection.job_stats(row) for _, row in pairs)
        self.state.running_since = running_since if running_since < math.inf else None
        return files

    def _is_pruned(self, attempt: ExportedAttempt) -> bool:
        """Return whether the archive has lost records that an ended attempt's row was computed from."""
        if (span := attempt.span) is None:
            return False
        # The record of an attempt's end can be in the next hour.
        first, last = hour_of(max(span[0], 0)), hour_of(max(span[1], 0)) + 1
        hours = self._sealed_hours
        return any(map(self._is_hour_pruned, hours[bisect.bisect_left(hours, first) : bisect.bisect(hours, last)]))

    @functools.cached_property
    def _sealed_hours(self) -> list[int]:
        return sorted({hour for name in self._names for hour in self.archive.sealed_hours(name, 0, tree.LAST_HOUR)})

    def _has_pruned_sources(self, hour: int) -> bool:
        root = self.archive.store.archive.readable()
        names = (name for cluster in self._names for name in pruned_files(tree.hour_directory(root, cluster, hour)))
        return any(name.partition(".")[0] in ROW_KINDS for name in names)

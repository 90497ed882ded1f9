"""The `job_stats` table of the Parquet layout. It has one row for each attempt, however often it is exported.

An attempt is in the file of the day on which it ended. Files are replaced whole when their rows change.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from collector.archive.reader import Archive
from collector.export.layout_parquet import ParquetLayout, RowFile, partition_of
from collector.export.selection import Selection
from collector.jobs.listing import list_jobs
from collector.jobs.stats import JobStats
from collector.sql.derived import JOB_STATS, derived_table
from collector.summaries.revisions import BASELINE_KINDS
from spool.archive import tree
from spool.archive.feed import START, Cursor, Feed
from spool.archive.manifest import Versioned
from spool.archive.sealed import pruned_files
from spool.query import Query
from spool.records.times import DAY, HOUR, LAST_SECOND, hour_of, moment

#: The types that the rows are computed from.
SOURCE_KINDS = frozenset({"jobs", "lifecycle", "usage"})
#: The day of the attempts that are pending or running. Readers of Hive partitions take it for NULL.
_NO_DAY = "__HIVE_DEFAULT_PARTITION__"
_OPEN_OUTCOMES = ("pending", "running")


class JobStatsState(Versioned):
    """What a destination's `job_stats` has of one cluster. It is written after the files that it describes."""

    #: The last commit that the rows include, under each of the cluster's names.
    cursors: dict[str, Cursor] = {}
    #: The time ranges of all exports so far, each as its first hour and the hour after its last.
    ranges: list[tuple[int, int]] = []
    #: A hash of the rows in each day's file.
    days: dict[str, str] = {}
    #: The earliest start of an attempt that was running.
    running_since: float | None = None


def state_name(cluster: str) -> str:
    return f"{tree.JOURNAL}/_{JOB_STATS}/{cluster}/state.json"


def _closing_time(row: JobStats) -> float | None:
    """Return when an attempt ended, or else when it was last seen. None if it is pending or running."""
    if row.end_time:
        return row.end_time.timestamp()
    begin = row.start_time or row.submit_time
    if row.outcome in _OPEN_OUTCOMES or begin is None:
        return None
    return min(begin.timestamp() + (row.run_seconds or 0), LAST_SECOND - 1)


def _day_of(seconds: float | None) -> str:
    return _NO_DAY if seconds is None else f"{moment(seconds):%Y-%m-%d}"


@dataclass
class JobStatsUpdate:
    """Prepares the files that bring a destination up to date with one feed. `state` is changed to match them."""

    archive: Archive
    feed: Feed
    selection: Selection
    layout: ParquetLayout
    state: JobStatsState

    def __post_init__(self) -> None:
        self._cluster = self.archive.config.full_cluster_name(self.feed.cluster)
        self._names = self.archive.config.all_cluster_names(self._cluster)

    def files(self, hours: range, scratch: Path) -> dict[str, Path]:
        """Return the changed files by their names at the destination, for an export of these hours."""
        end = self.feed.end()
        changed_hours = list(self._changed_hours()) if self.state.ranges else []
        if not any(first <= hours.start and hours.stop <= stop for first, stop in self.state.ranges):
            self.state.ranges.append((hours.start, hours.stop))
            changed_hours.append(hours.start)
        self.state.cursors[self.feed.cluster] = end
        if not changed_hours:
            return {}
        first_hour = max(min(changed_hours), min(first for first, _ in self.state.ranges))
        # A changed attempt may have been in the file of any day since it began.
        since = min(self._earliest_begin(first_hour * HOUR), self.state.running_since or math.inf)
        since = max(since, 0) // DAY * DAY
        row_files = self._write_rows(since, scratch)
        # The open attempts come first, so that one which has ended is never in two files.
        days = [_NO_DAY, *sorted({*row_files, *self.state.days} - {_NO_DAY})]
        files = {}
        for day in (day for day in days if day == _NO_DAY or day >= _day_of(since)):
            rows = row_files.get(day) or RowFile(derived_table(JOB_STATS), scratch / day)
            rows.path.touch()
            with rows.path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            if digest != self.state.days.get(day) and not (day in self.state.days and self._is_pruned(day)):
                name = f"{JOB_STATS}/{partition_of(self._cluster, day)}/{JOB_STATS}.parquet"
                files[name] = self.layout.convert(rows, f"day {day}")
                self.state.days[day] = digest
        return files

    def _changed_hours(self) -> Iterator[int]:
        cursor = self.state.cursors.get(self.feed.cluster, START)
        for entry in self.feed.entries_after(cursor, self.archive.report_problem):
            if self.archive.sealed_commit(self.feed, entry).kinds() & {*SOURCE_KINDS, *BASELINE_KINDS}:
                yield entry.hour_number

    def _is_in_range(self, hour: int) -> bool:
        return any(first <= hour < stop for first, stop in self.state.ranges)

    def _earliest_begin(self, time: float) -> float:
        """Return when the first of the attempts around a time began, or that time if it is earlier."""
        if time <= 0:
            return 0
        rows = list_jobs(self.archive, Query(clusters=self._names, start=max(time - HOUR, 0), end=time + HOUR))
        begins = (row.start_time.timestamp() if row.start_time else _closing_time(row) for row in rows)
        return max(min([time, *(begin for begin in begins if begin is not None)]), 0)

    def _whole_rows(self, since: float) -> Iterator[JobStats]:
        """Yield the attempts from a time on. The query begins earlier, because it cuts off what is outside it."""
        start = self._earliest_begin(since)
        end_hour = max(stop for _, stop in self.state.ranges)
        end = math.inf if end_hour >= tree.LAST_HOUR else end_hour * HOUR
        if start < end:
            yield from list_jobs(self.archive, Query(clusters=self._names, start=start, end=end))

    def _write_rows(self, since: float, scratch: Path) -> dict[str, RowFile]:
        """Write the selected rows from a time on, and return their files by day."""
        running_since = math.inf

        def rows_by_day() -> Iterator[tuple[str, JobStats]]:
            nonlocal running_since
            for row in filter(self.selection.wants_job, self._whole_rows(since)):
                time = _closing_time(row)
                if self._is_in_range(hour_of(self.archive.now if time is None else time)):
                    if time is None and row.start_time:
                        running_since = min(running_since, row.start_time.timestamp())
                    yield _day_of(time), row

        files: dict[str, RowFile] = {}
        for day, pairs in itertools.groupby(rows_by_day(), key=lambda pair: pair[0]):
            rows = files.setdefault(day, RowFile(derived_table(JOB_STATS), scratch / day))
            with rows.path.open("ab") as file:
                file.writelines(rows.line_of(self.selection.job_stats(row)) for _, row in pairs)
        self.state.running_since = running_since if running_since < math.inf else None
        return files

    def _is_pruned(self, day: str) -> bool:
        """Return whether the archive has lost records that a day's rows were computed from."""
        if day == _NO_DAY:
            return False
        midnight = hour_of(datetime.fromisoformat(f"{day}T00:00Z").timestamp())
        root = self.archive.store.archive.readable()
        hours = itertools.product(self._names, range(midnight, midnight + DAY // HOUR))
        names = (name for cluster, hour in hours for name in pruned_files(tree.hour_directory(root, cluster, hour)))
        return any(name.partition(".")[0] in SOURCE_KINDS for name in names)

"""Merging new rows of `job_stats` with the rows that a destination already has."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

import msgspec

from collector.export.layout_parquet import RowFile
from collector.jobs.figures import SAMPLES
from collector.jobs.stats import JobStats
from spool.records.times import LAST_SECOND

_OPEN_OUTCOMES = ("pending", "running")


class ExportedAttempt(msgspec.Struct, frozen=True, gc=False):
    """The fields that identify an exported row. Pseudonyms can drop any of them."""

    job_id: str | None = None
    attempt: int | None = None
    source: str | None = None
    name: str | None = None
    outcome: str | None = None
    submit_time: datetime | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    run_seconds: float | None = None

    @property
    def span(self) -> tuple[float, float] | None:
        """When it began and ended. None if it is pending or running."""
        begin, end = self.start_time or self.submit_time, closing_time(self)
        if end is None:
            return None
        return (min(begin.timestamp(), end) if begin else end, end)

    @property
    def has_recorded_end(self) -> bool:
        return self.end_time is not None and self.source != SAMPLES

    def is_same(self, other: "ExportedAttempt") -> bool:
        """Return whether another row of this job id is the same attempt. Ids are reused, and jobs are requeued."""
        sources = {self.source, other.source}
        if SAMPLES in sources:
            # A row that has only samples has no attempt number, and its times are those of the samples.
            ours, theirs = self.span, other.span
            if not (ours and theirs and sources <= {SAMPLES, "slurm"}):
                return False
            return ours[0] <= theirs[1] and theirs[0] <= ours[1]
        if len(sources) > 1 or (self.source != "slurm" and self.name != other.name):
            return False
        if self.start_time and self.start_time == other.start_time:
            return True
        return (self.attempt, self.submit_time) == (other.attempt, other.submit_time)


def closing_time(row: JobStats | ExportedAttempt) -> float | None:
    """Return when an attempt ended, or else when it was last seen. None if it is pending or running."""
    if row.end_time:
        return row.end_time.timestamp()
    begin = row.start_time or row.submit_time
    if row.outcome in _OPEN_OUTCOMES or begin is None:
        return None
    return min(begin.timestamp() + (row.run_seconds or 0), LAST_SECOND - 1)


def _attempts(rows: RowFile) -> Iterator[tuple[ExportedAttempt, dict[str, Any]]]:
    with rows.path.open("rb") as file:
        for row in map(msgspec.json.decode, file):
            yield msgspec.convert(row, ExportedAttempt), row


def merge_rows(
    exported: Mapping[str, RowFile],
    new: Mapping[str, RowFile],
    keeps: Callable[[ExportedAttempt], bool],
    new_file: Callable[[], RowFile],
) -> dict[str, RowFile]:
    """Return each day's new rows, and the exported rows that `keeps` accepts.

    A kept row replaces the new row of its attempt on any day, unless only the new row has the attempt's end.
    """
    kept: dict[str | None, set[ExportedAttempt]] = defaultdict(set)
    for rows in exported.values():
        for attempt, _ in _attempts(rows):
            if keeps(attempt):
                kept[attempt.job_id].add(attempt)
    merged = {day: new.get(day) or new_file() for day in {**new, **exported}}
    if not kept:
        return merged

    def added_rows(rows: RowFile) -> Iterator[dict[str, Any]]:
        for attempt, row in _attempts(rows):
            same = set(filter(attempt.is_same, kept.get(attempt.job_id, ())))
            if not same:
                yield row
            elif attempt.has_recorded_end and not any(old.has_recorded_end for old in same):
                kept[attempt.job_id] -= same
                yield row

    for day, rows in new.items():
        merged[day] = new_file()
        merged[day].append(added_rows(rows))
    for day, rows in exported.items():
        merged[day].append(row for attempt, row in _attempts(rows) if attempt in kept.get(attempt.job_id, ()))
    return merged

"""Writing archived Slurm jobs in the format that Open XDMoD's shredder reads."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from collector.archive.reader import Archive
from collector.formatting import counted
from slurm.dumps.reconcile import reconcile
from slurm.dumps.xdmod import xdmod_line
from slurm.states import PHASE_ENDED, RESIZING, phase
from spool.query import Query
from spool.records.event import Event, PolledJob
from spool.records.times import hour_of


class EndedAttempt(NamedTuple):
    """Identifies an attempt. Times are seconds since the epoch, and `start` is None if it never ran."""

    job_id: str
    start: float | None
    end: float

    def has(self, row: PolledJob) -> bool:
        """Return whether a row of its job id is this attempt, or one of its earlier sizes."""
        if row.state == RESIZING:
            return (self.start or self.end) <= (row.end or 0) <= self.end
        return row.end == self.end


def xdmod_lines(archive: Archive, cluster: str, attempts: Iterable[EndedAttempt]) -> Iterator[str]:
    """Yield a line without a line end for each of these attempts, in the order of the hours in which they ended.

    As in sacct, a resized job has a line for each size. An attempt whose end is in no `event` record has none,
    and a warning says so.
    """
    attempts_by_id = defaultdict(list)
    for attempt in attempts:
        attempts_by_id[attempt.job_id].append(attempt)
    if not attempts_by_id:
        return
    start = min(attempt.start or attempt.end for attempt in itertools.chain(*attempts_by_id.values()))
    end = max(attempt.end for attempt in itertools.chain(*attempts_by_id.values()))
    query = Query(clusters=archive.config.all_cluster_names(cluster), start=start, end=end + 1)
    events = (event for event in archive.records(query, Event) if event.job_id in attempts_by_id)
    unwritten = set(itertools.chain(*attempts_by_id.values()))
    # The time of a run's last event is its end, so all that was polled or imported about that is in one hour.
    for _, events_of_hour in itertools.groupby(events, key=lambda event: hour_of(event.time.timestamp())):
        events_by_id = defaultdict(list)
        for event in events_of_hour:
            if event.job and not event.job.step and phase(event.job.state) == PHASE_ENDED:
                events_by_id[event.job_id or ""].append(event)
        for job_id, events_of_job in events_by_id.items():
            for row in _last_rows(events_of_job):
                if matching := [attempt for attempt in attempts_by_id[job_id] if attempt.has(row)]:
                    unwritten.difference_update(matching)
                    yield xdmod_line(row, cluster)
    if unwritten:
        left_out = counted(len(unwritten), "job")
        logging.warning("Left out %s of %s, whose ends are in no `event` record", left_out, cluster)


def _last_rows(events: list[Event]) -> Iterable[PolledJob]:
    """Return one row for each run in the events of one job id."""
    in_order = sorted(reconcile(events).events, key=lambda event: event.seen or event.time)
    rows = {event.job.submit: event.job for event in in_order if event.job}
    # A job that never ran has no allocation after `reconcile`, but XDMoD's own logs show one.
    for job in (event.job for event in events if event.job and event.job.submit in rows):
        rows[job.submit].allocated_resources = rows[job.submit].allocated_resources or job.allocated_resources
    return rows.values()

"""For which times the archive has a cluster's history."""

import itertools
import math
from dataclasses import replace

from collector.archive.reader import Archive
from collector.jobs.listing import Listing
from collector.jobs.selection import JobFilter
from spool.query import Query
from spool.records.times import DAY, HOUR

#: A longer time without any record is missing from the history, and was not just quiet.
_MAX_QUIET_SECONDS = 31 * DAY


def sealed_hours_of(archive: Archive, cluster: str) -> list[int]:
    return sorted(hour for name in archive.config.all_cluster_names(cluster) for hour in archive.sealed_hours(name))


def history_start(archive: Archive, query: Query, sealed_hours: list[int], first_poll: float) -> float:
    """Return when the history of the query's cluster begins: with its first job, poll or hour of records.

    An imported job is stored in the hour in which it ended, so it can have started long before the first record.
    """
    first_hour = sealed_hours[0] * HOUR if sealed_hours else math.inf
    if first_hour + HOUR <= query.start:
        return query.start
    early_jobs = Listing(archive, replace(query, end=first_hour + HOUR), JobFilter()).rows()
    start = min([first_poll, *(job.start_time.timestamp() for job in early_jobs if job.start_time)])
    return max(start if start < first_hour + HOUR else first_hour, query.start)


def missing_times(sealed_hours: list[int]) -> list[tuple[float, float]]:
    """Return the holes in a history, such as that between an old dump and the first poll."""
    gaps = (((earlier + 1) * HOUR, later * HOUR) for earlier, later in itertools.pairwise(sealed_hours))
    return [(start, end) for start, end in gaps if end - start > _MAX_QUIET_SECONDS]

"""For which times the archive has a cluster's history."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from collector.archive.clusters import has_content
from collector.archive.reader import Archive
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.listing import Listing
from collector.jobs.selection import JobFilter
from collector.nodes.intervals import state_history
from collector.usage.capacity import recorded_steps
from spool.query import Query
from spool.records.times import DAY, HOUR

#: A longer time without any record is missing from the history, and was not just quiet.
_MAX_QUIET_SECONDS = 31 * DAY


def cluster_histories(archive: Archive, query: Query, last_times: Mapping[str, float]) -> dict[str, ClusterHistory]:
    """Return the clusters' histories, as far as the query's range needs them. `last_times` has their ends."""
    histories = {}
    for name, last_time in sorted(last_times.items()):
        if has_content(archive, name):
            of_cluster = replace(query, clusters=archive.config.all_cluster_names(name))
            nodes, hours = state_history(archive, name, of_cluster), _sealed_hours_of(archive, name)
            start = _history_start(archive, of_cluster, hours, nodes.first_poll)
            histories[name] = ClusterHistory(start, last_time, _missing_times(hours), list(recorded_steps(nodes)))
    return histories


def _sealed_hours_of(archive: Archive, cluster: str) -> list[int]:
    return sorted(hour for name in archive.config.all_cluster_names(cluster) for hour in archive.sealed_hours(name))


def _history_start(archive: Archive, query: Query, sealed_hours: list[int], first_poll: float) -> float:
    """Return when the history of the query's cluster begins: with its first job, poll or hour of records.

    An imported job is stored in the hour in which it ended, so it can have started long before the first record.
    """
    first_hour = sealed_hours[0] * HOUR if sealed_hours else math.inf
    if first_hour + HOUR <= query.start:
        return query.start
    early_jobs = Listing(archive, replace(query, end=first_hour + HOUR), JobFilter()).rows()
    start = min([first_poll, *(job.start_time.timestamp() for job in early_jobs if job.start_time)])
    return max(start if start < first_hour + HOUR else first_hour, query.start)


def _missing_times(sealed_hours: list[int]) -> list[tuple[float, float]]:
    """Return the holes in a history, such as that between an old dump and the first poll."""
    gaps = (((earlier + 1) * HOUR, later * HOUR) for earlier, later in itertools.pairwise(sealed_hours))
    return [(start, end) for start, end in gaps if end - start > _MAX_QUIET_SECONDS]

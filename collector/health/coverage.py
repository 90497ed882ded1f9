"""For each hour and node: what was expected, what came, and why the rest did not."""

import bisect
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from collector.archive.clusters import newest_hours
from collector.archive.gaps import Schedule, transit_seconds
from collector.archive.reader import Archive
from collector.health.evidence import Evidence, Series, gather
from slurm import hostlist
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of, moment, rfc3339

log = logging.getLogger(__name__)

SILENT, NEVER, NOT_RUN = "its agent was silent", "no agent has reported", "the collector did not run"
#: How far before the range we look for the nodes that should have reported in it.
_LOOK_BACK_SECONDS = 2 * HOUR
#: For how long a node that fell silent is still expected, where Slurm lists none.
_MEMORY_SECONDS = 7 * 24 * HOUR
#: A cluster with no record for this long is no longer being collected.
_INACTIVE_SECONDS = 31 * DAY


class TimeRange(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class Row:
    cluster: str
    hour: datetime
    #: `sample`, or the command that polls Slurm.
    source: str
    node: str | None
    expected: int
    received: int
    missing: int
    late: int
    rejected: int
    reason: str | None


def ranges_to_check(archive: Archive, query: Query, *, has_start: bool) -> dict[str, TimeRange]:
    """Return the range of time for each cluster of the query. Without a start, that is the cluster's last day.

    For a cluster that has long had no records, such as an imported one, an open range ends with its records.
    """
    now = archive.now
    ranges = {}
    for cluster, hour in sorted(newest_hours(archive).items()):
        if not query.wants_cluster(cluster):
            continue
        records_end = (hour + 1) * HOUR
        if query.end < math.inf:
            end = query.end
        elif records_end > now - (_INACTIVE_SECONDS if has_start else DAY):
            end = now
        else:
            end = records_end
            log.warning("%s has no records after %s. Add --to now to include the time since", cluster, rfc3339(end))
        last_hour = hour_of(min(end, now) - 1)
        ranges[cluster] = TimeRange(query.start if has_start else (last_hour + 1) * HOUR - DAY, end)
    return ranges


def coverage(archive: Archive, ranges: Mapping[str, TimeRange]) -> list[Row]:
    """The rows of each cluster in its range of time, by cluster."""
    earlier_hours = {}
    # Clusters that need the same time are read together, because each reading goes through the whole spool.
    together: dict[TimeRange, list[str]] = defaultdict(list)
    for cluster, (start, end) in ranges.items():
        hours = list(archive.sealed_hours(cluster, hour_of(max(start - _MEMORY_SECONDS, 0)), hour_of(start) - 1))
        earlier_hours[cluster] = hours
        # If everything had stopped before the range, the last hours in which it ran say what to expect.
        last_ran = min(start, (hours[-1] + 1) * HOUR) if hours else start
        together[TimeRange(max(last_ran - _LOOK_BACK_SECONDS, 0), end)].append(cluster)
    rows = {}
    for (start, end), clusters in together.items():
        for cluster, evidence in gather(archive, clusters, start, end).items():
            evidence.recall_nodes(earlier_hours[cluster])
            rows[cluster] = _cluster_rows(archive, cluster, evidence, ranges[cluster])
    return [row for cluster in sorted(rows) for row in rows[cluster]]


def _cluster_rows(archive: Archive, cluster: str, evidence: Evidence, wanted: TimeRange) -> list[Row]:
    config, now = archive.config, archive.now
    start, end = wanted
    rows: list[Row] = []
    began = min((series.first_known for series in evidence.nodes.values()), default=0)
    for node, series in evidence.nodes.items():
        if min(series.first_known, series.first_lost) < math.inf:
            schedule = Schedule(series.intervals, sorted(series.times), config.agent.interval)
            first_hour = hour_of(min(series.first_known, series.first_lost, now))
            since = min(max(began, first_hour * HOUR), series.first_lost)
            until = min(end, now - transit_seconds(config, schedule.interval_at(now)))
            blank = Row(
                cluster, moment(0), "sample", node, 0, 0, 0, 0, 0, SILENT if series.times or series.intervals else NEVER
            )
            rows += _rows(blank, series, schedule, since, start, until)
    for name, series in evidence.polls.items():
        schedule = Schedule(series.intervals, sorted(series.times), config.slurm.interval)
        blank = Row(cluster, moment(0), name, None, 0, 0, 0, 0, 0, NOT_RUN)
        rows += _rows(blank, series, schedule, series.first_known, start, min(end, now - schedule.interval_at(now)))
    return sorted(rows, key=lambda row: (row.hour, row.source, len(row.node or ""), row.node or ""))


def _rows(blank: Row, series: Series, schedule: Schedule, since: float, start: float, end: float) -> Iterator[Row]:
    """`blank` has the reason for a gap that nothing else explains."""
    start = max(start, since)
    if start >= end:
        return
    times, missing = sorted(series.times), Counter[int]()
    reasons: dict[int, dict[str, None]] = defaultdict(dict)
    for gap in schedule.gaps(times, since, end):
        due = gap.missing_samples(schedule.interval_at(since))
        troubles = [trouble for trouble in series.troubles if trouble[0] <= gap.end and gap.start <= trouble[1]]
        for hour in range(hour_of(max(gap.start, start)), hour_of(min(gap.end, end)) + 1):
            count = due.count_between(max(start, hour * HOUR), min(end, (hour + 1) * HOUR))
            if not count:
                continue
            missing[hour] += count
            # What lasts explains its own hours, if it is there in this one. An instant explains the whole gap.
            near = [what for a, b, what in troubles if a < (hour + 1) * HOUR and b >= hour * HOUR]
            reasons[hour] |= dict.fromkeys(near or [what for _, _, what in troubles] or [blank.reason or ""])
    for hour in range(hour_of(start), math.ceil(end / HOUR)):
        first, last = max(start, hour * HOUR), min(end, (hour + 1) * HOUR)
        step = schedule.interval_at((first + last) / 2)
        expected = max(math.ceil((last - first) / step - 1e-6), missing[hour])
        if bisect.bisect(times, first - step) == bisect.bisect(times, last + step):  # rounding must not make one up
            expected = missing[hour]
        yield replace(
            blank,
            hour=moment(hour * HOUR),
            expected=expected,
            received=expected - missing[hour],
            missing=missing[hour],
            late=series.late[hour],
            rejected=series.rejected[hour],
            reason="; ".join(list(reasons[hour])[:3]) or None,
        )


def folded(rows: Iterable[Row]) -> list[Row]:
    """Nodes that fared alike in an hour share a row. Its counts stay those of each node."""
    alike = defaultdict(list)
    for row in rows:
        alike[replace(row, node=None)].append(row)
    return [
        replace(same[0], node=",".join(hostlist.fold(r.node for r in same if r.node)) or None)
        for same in alike.values()
    ]

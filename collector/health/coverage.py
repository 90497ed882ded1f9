"""The rows of `coverage`: the samples and polls that were expected and received, and why any are missing."""

import bisect
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from collector.archive.clusters import newest_hours
from collector.archive.gaps import Schedule, transit_seconds
from collector.archive.reader import Archive
from collector.formatting import clock
from collector.health.evidence import Evidence, GapReason, SamplingHistory, gather_for_clusters
from slurm import hostlist
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of, moment

log = logging.getLogger(__name__)

#: How far before the range to look for the nodes that should have reported in it.
_LOOK_BACK_SECONDS = 2 * HOUR
#: Without a node list from Slurm, a node is still expected for this long after its last sample.
_STILL_EXPECTED_SECONDS = 7 * DAY
#: A cluster with no record for this long is no longer being collected.
_INACTIVE_SECONDS = 31 * DAY
_MAX_REASONS = 3


class TimeRange(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class CoverageRow:
    """One hour of one node's samples, or of one Slurm command's polls."""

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


class _Subject(NamedTuple):
    """What is checked for gaps: one node's samples, or one Slurm command's polls."""

    cluster: str
    source: str
    node: str | None
    history: SamplingHistory
    schedule: Schedule
    #: Nothing is expected before this time.
    expected_since: float
    #: The reason for a gap that no incident explains.
    default_reason: GapReason


def ranges_to_check(
    archive: Archive, query: Query, *, has_start: bool, zone: tzinfo | None = UTC
) -> dict[str, TimeRange]:
    """Return the range of time for each cluster of the query. Without a start, that is the cluster's last day.

    If the query has no end and a cluster has long had no records, as after an import, its range ends with its records.
    A warning says so, with the time in `zone`.
    """
    now = archive.now
    ranges = {}
    last_hours: dict[str, int] = {}
    for name, hour in newest_hours(archive).items():
        if query.wants_cluster(name):
            cluster = archive.config.full_cluster_name(name)
            last_hours[cluster] = max(last_hours.get(cluster, 0), hour)
    for cluster, hour in sorted(last_hours.items()):
        records_end = (hour + 1) * HOUR
        if query.end < math.inf:
            end = query.end
        elif records_end > now - (_INACTIVE_SECONDS if has_start else DAY):
            end = now
        else:
            end = records_end
            end_text = clock(moment(end), zone, seconds=False)
            log.warning("%s has no records after %s. Add --to now to include the time since", cluster, end_text)
        last_hour = hour_of(min(end, now) - 1)
        ranges[cluster] = TimeRange(query.start if has_start else (last_hour + 1) * HOUR - DAY, end)
    return ranges


def coverage(archive: Archive, ranges: Mapping[str, TimeRange]) -> list[CoverageRow]:
    """Return the rows of each cluster in its range of time, sorted by cluster."""
    earlier_hours = {}
    # Clusters that need the same range are read together, because each read goes through the whole spool.
    clusters_by_range: dict[TimeRange, list[str]] = defaultdict(list)
    for cluster, (start, end) in ranges.items():
        first_hour = hour_of(max(start - _STILL_EXPECTED_SECONDS, 0))
        names = archive.config.all_cluster_names(cluster)
        hours = sorted({hour for name in names for hour in archive.sealed_hours(name, first_hour, hour_of(start) - 1)})
        earlier_hours[cluster] = hours
        # If all collection had stopped before the range, the last hours with records show what to expect.
        last_active = min(start, (hours[-1] + 1) * HOUR) if hours else start
        clusters_by_range[TimeRange(max(last_active - _LOOK_BACK_SECONDS, 0), end)].append(cluster)
    rows = {}
    for (start, end), clusters in clusters_by_range.items():
        for cluster, evidence in gather_for_clusters(archive, clusters, start, end).items():
            evidence.add_earlier_nodes(earlier_hours[cluster])
            rows[cluster] = _cluster_rows(archive, cluster, evidence, ranges[cluster])
    return [row for cluster in sorted(rows) for row in rows[cluster]]


def _cluster_rows(archive: Archive, cluster: str, evidence: Evidence, wanted: TimeRange) -> list[CoverageRow]:
    config, now = archive.config, archive.now
    rows: list[CoverageRow] = []
    cluster_known_since = min((history.first_known for history in evidence.nodes.values()), default=0)
    for node, history in evidence.nodes.items():
        first_time = min(history.first_known, history.first_dropped)
        if first_time == math.inf:
            continue
        schedule = Schedule(history.intervals, sorted(history.times), config.agent.interval)
        first_hour = hour_of(min(first_time, now))
        since = min(max(cluster_known_since, first_hour * HOUR), history.first_dropped)
        until = min(wanted.end, now - transit_seconds(config, schedule.interval_at(now)))
        subject = _Subject(cluster, "sample", node, history, schedule, since, history.default_reason)
        rows += _hourly_rows(subject, wanted.start, until)
    for command, history in evidence.polls.items():
        schedule = Schedule(history.intervals, sorted(history.times), config.slurm.interval)
        until = min(wanted.end, now - schedule.interval_at(now))
        subject = _Subject(cluster, command, None, history, schedule, history.first_known, GapReason.COLLECTOR_STOPPED)
        rows += _hourly_rows(subject, wanted.start, until)
    return sorted(rows, key=lambda row: (row.hour, row.source, len(row.node or ""), row.node or ""))


def _hourly_rows(subject: _Subject, start: float, end: float) -> Iterator[CoverageRow]:
    start = max(start, subject.expected_since)
    if start >= end:
        return
    times = sorted(subject.history.times)
    missing, reasons = _missing_by_hour(subject, times, start, end)
    for hour in range(hour_of(start), math.ceil(end / HOUR)):
        first, last = max(start, hour * HOUR), min(end, (hour + 1) * HOUR)
        interval = subject.schedule.interval_at((first + last) / 2)
        expected = missing[hour]
        # Without any sample in or near this hour, rounding must not produce a received one.
        if bisect.bisect(times, first - interval) != bisect.bisect(times, last + interval):
            expected = max(math.ceil((last - first) / interval - 1e-6), expected)
        distinct_reasons = list(dict.fromkeys(reasons[hour]))
        yield CoverageRow(
            cluster=subject.cluster,
            hour=moment(hour * HOUR),
            source=subject.source,
            node=subject.node,
            expected=expected,
            received=expected - missing[hour],
            missing=missing[hour],
            late=subject.history.late[hour],
            rejected=subject.history.rejected[hour],
            reason="; ".join(map(str, distinct_reasons[:_MAX_REASONS])) or None,
        )


def _missing_by_hour(
    subject: _Subject, times: list[float], start: float, end: float
) -> tuple[Counter[int], dict[int, list[str]]]:
    """Return the number of missing samples or polls in each hour, and the reasons in each hour."""
    schedule, since = subject.schedule, subject.expected_since
    missing: Counter[int] = Counter()
    reasons: dict[int, list[str]] = defaultdict(list)
    for gap in schedule.gaps(times, since, end):
        due = gap.missing_samples(schedule.interval_at(since))
        in_gap = [incident for incident in subject.history.incidents if incident.overlaps(gap.start, gap.end)]
        for hour in range(hour_of(max(gap.start, start)), hour_of(min(gap.end, end)) + 1):
            hour_start, hour_end = hour * HOUR, (hour + 1) * HOUR
            count = due.count_between(max(start, hour_start), min(end, hour_end))
            if not count:
                continue
            missing[hour] += count
            # Prefer this hour's incidents. Without any, another one such as a reboot explains the whole gap.
            in_hour = [incident for incident in in_gap if incident.start < hour_end and incident.end >= hour_start]
            reasons[hour] += [incident.reason for incident in in_hour or in_gap] or [subject.default_reason]
    return missing, reasons


def group_nodes(rows: Iterable[CoverageRow]) -> list[CoverageRow]:
    """Return one row for all nodes that had the same result in an hour. Its counts are still per node."""
    nodes_by_result: dict[CoverageRow, list[str]] = defaultdict(list)
    for row in rows:
        nodes = nodes_by_result[replace(row, node=None)]
        if row.node:
            nodes.append(row.node)
    return [replace(result, node=",".join(hostlist.fold(nodes)) or None) for result, nodes in nodes_by_result.items()]

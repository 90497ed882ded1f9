"""Counting the samples and polls that were expected and received in each hour, and finding why any are missing."""

import bisect
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, tzinfo
from operator import attrgetter
from typing import NamedTuple

from collector.archive.clusters import newest_hours
from collector.archive.gaps import Gap, Stretch, gaps_between, transit_seconds
from collector.archive.reader import Archive
from collector.formatting import clock
from collector.health.coverage_rows import HourResult, SubjectResults
from collector.health.evidence import Evidence, SamplingHistory, add_earlier_nodes, gather_for_clusters
from collector.health.history import GapReason
from collector.health.streaks import Schedule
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


class _Subject(NamedTuple):
    """What is checked for gaps: one node's samples, or one Slurm command's polls."""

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


def coverage(archive: Archive, ranges: Mapping[str, TimeRange]) -> list[SubjectResults]:
    """Return the results of each cluster's nodes and polls in its range of time."""
    # Clusters that need the same range are read together, because each read goes through the whole spool.
    clusters_by_range: dict[TimeRange, list[str]] = defaultdict(list)
    for cluster, (start, end) in ranges.items():
        first_hour = hour_of(max(start - _STILL_EXPECTED_SECONDS, 0))
        names = archive.config.all_cluster_names(cluster)
        hours = [hour for name in names for hour in archive.sealed_hours(name, first_hour, hour_of(start) - 1)]
        # If all collection had stopped before the range, the last hours with records show what to expect.
        last_active = min(start, (max(hours) + 1) * HOUR) if hours else start
        clusters_by_range[TimeRange(max(last_active - _LOOK_BACK_SECONDS, 0), end)].append(cluster)
    results: list[SubjectResults] = []
    for (start, end), clusters in clusters_by_range.items():
        for cluster, evidence in gather_for_clusters(archive, clusters, start, end).items():
            wanted = ranges[cluster]
            if not evidence.has_node_list:
                since = max(wanted.start - _STILL_EXPECTED_SECONDS, 0)
                add_earlier_nodes(archive, cluster, evidence, since, hour_of(start) * HOUR)
            results += _cluster_results(archive, cluster, evidence, wanted)
    return results


def _cluster_results(archive: Archive, cluster: str, evidence: Evidence, wanted: TimeRange) -> Iterator[SubjectResults]:
    config, now = archive.config, archive.now
    cluster_known_since = min((history.first_known for history in evidence.nodes.values()), default=0)
    # On a cluster without agents, most nodes have the same long gap.
    of_unsampled: dict[tuple[object, ...], dict[int, HourResult | None]] = {}
    for node, history in evidence.nodes.items():
        first_time = min(history.first_known, history.first_dropped)
        if first_time == math.inf:
            continue
        schedule = Schedule(history.reports, history.streaks, config.agent.interval)
        first_hour = hour_of(min(first_time, now))
        since = min(max(cluster_known_since, first_hour * HOUR), history.first_dropped)
        until = min(wanted.end, now - transit_seconds(config, schedule.interval_at(now)))
        subject = _Subject(history, schedule, since, history.default_reason)
        if history.default_reason == GapReason.NO_AGENT:
            key = since, *history.incidents
            changes = of_unsampled[key] = of_unsampled.get(key) or _changes(subject, wanted.start, until)
        else:
            changes = _changes(subject, wanted.start, until)
        yield SubjectResults(cluster, "sample", node, changes)
    for command, history in evidence.polls.items():
        schedule = Schedule(history.reports, history.streaks, config.slurm.interval)
        until = min(wanted.end, now - schedule.interval_at(now))
        subject = _Subject(history, schedule, history.first_known, GapReason.COLLECTOR_STOPPED)
        yield SubjectResults(cluster, command, None, _changes(subject, wanted.start, until))


def _changes(subject: _Subject, start: float, end: float) -> dict[int, HourResult | None]:
    """Return the result of each hour in which it changes. Only the hours in which that is possible are looked at."""
    start = max(start, subject.expected_since)
    if start >= end:
        return {}
    history, schedule = subject.history, subject.schedule
    stretches = schedule.stretches()
    count = bisect.bisect_left(stretches, end + schedule.interval_at(end) / 2, key=attrgetter("first"))
    gaps = [gap for gap in gaps_between(stretches[:count], subject.expected_since, end) if gap.end >= start]
    missing, reasons = _missing_by_hour(subject, gaps, start, end)
    first_hour, end_hour = hour_of(start), math.ceil(end / HOUR)
    unusual = {first_hour, end_hour - 1, *history.late, *history.rejected, *map(hour_of, schedule.change_times())}
    for gap in gaps:
        unusual.update(range(hour_of(max(gap.start, start)), hour_of(min(gap.end, end)) + 1))

    changes: dict[int, HourResult | None] = {}
    previous = None
    for hour in sorted(unusual | {hour + 1 for hour in unusual}):
        if not first_hour <= hour < end_hour:
            continue
        first, last = max(start, hour * HOUR), min(end, (hour + 1) * HOUR)
        interval = schedule.interval_at((first + last) / 2)
        expected = missing[hour]
        # Without any sample in or near this hour, rounding must not produce a received one.
        if _has_time_between(stretches, first - interval, last + interval):
            expected = max(math.ceil((last - first) / interval - 1e-6), expected)
        reason = "; ".join(list(dict.fromkeys(reasons.get(hour, ())))[:_MAX_REASONS]) or None
        result = HourResult(expected, missing[hour], history.late[hour], history.rejected[hour], reason)
        if result != previous:
            changes[hour] = previous = result
    changes[end_hour] = None
    return changes


def _has_time_between(stretches: list[Stretch], after: float, until: float) -> bool:
    index = bisect.bisect(stretches, after, key=attrgetter("last"))
    return index < len(stretches) and stretches[index].first <= until


def _missing_by_hour(
    subject: _Subject, gaps: list[Gap], start: float, end: float
) -> tuple[Counter[int], dict[int, list[str]]]:
    """Return the number of missing samples or polls in each hour, and the reasons in each hour."""
    schedule, since = subject.schedule, subject.expected_since
    missing: Counter[int] = Counter()
    reasons: dict[int, list[str]] = defaultdict(list)
    for gap in gaps:
        due = gap.missing_samples(schedule.interval_at(since))
        in_gap = [incident for incident in subject.history.incidents if incident.overlaps(gap.start, gap.end)]
        for hour in range(hour_of(max(gap.start, start)), hour_of(min(gap.end, end)) + 1):
            hour_start, hour_end = hour * HOUR, (hour + 1) * HOUR
            count = due.count_between(max(start, hour_start), min(end, hour_end))
            if not count:
                continue
            missing[hour] += count
            if not due.count_between(hour_end, gap.end):  # The boot that ends a gap can be early in the next hour.
                hour_end += HOUR
            # Prefer this hour's incidents. Without any, another one such as a reboot explains the whole gap.
            in_hour = [incident for incident in in_gap if incident.start < hour_end and incident.end >= hour_start]
            reasons[hour] += [incident.reason for incident in in_hour or in_gap] or [subject.default_reason]
    return missing, reasons

"""The latest result of each of the collector's sources, such as `merge` or `sacct`, read from its heartbeats."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from collector.archive.latest import spooled_by
from collector.archive.reader import Archive
from collector.times import MAX_CLOCK_OFFSET_SECONDS
from spool.mounts import run_unless_hung
from spool.query import Query
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.times import DAY, HOUR, hour_of

#: The directory of the spool in which the collectors write their heartbeats.
PRODUCER = "_collector"
#: The interval that is assumed when a timer starts the collector, because the real one is not known then.
TIMER_SECONDS = 300

#: How far back to search for a failing source's last success.
_SUCCESS_SEARCH_HOURS = 48
#: A source is no longer shown if its last run is more than this many hours before the newest heartbeat.
_FORGET_AFTER_HOURS = 1
#: The sources whose interval is taken to be a day.
_DAILY_SOURCES = ("prune", "textfile")


@dataclass
class SourceStatus:
    """The latest run of one source."""

    cluster: str
    time: datetime
    result: SourceResult
    last_success: datetime | None = None

    def is_overdue(self, now: float) -> bool:
        """Return whether the source has not run for three intervals, plus three times the duration of its last run."""
        if self.result.name in _DAILY_SOURCES:
            interval: float = DAY
        else:
            interval = self.result.plausible_interval_seconds or TIMER_SECONDS
        run_seconds = min(self.result.seconds or 0, DAY)
        return now - self.time.timestamp() > max(3 * interval, 60) + 3 * run_seconds

    def trouble(self, now: float) -> str | None:
        """Return what is wrong with the source, or None if it works."""
        if self.is_overdue(now):
            return "Overdue. The collector is stopped or hung"
        if self.result.ok:
            return None
        return next(iter(self.result.problems), None) or "The last run failed"


def _collector_hosts(archive: Archive, end: float) -> frozenset[str]:
    return frozenset(record.node for record in spooled_by(archive, PRODUCER) if record.seconds < end)


def _collector_heartbeats(archive: Archive, query: Query) -> Iterator[Heartbeat]:
    """Yield the collectors' heartbeats, with the newest hour first."""
    for stored in archive.stored(query, newest_hour_first=True):
        if b'"collector"' in stored.line:  # avoids decoding the agents' heartbeats
            heartbeat = archive.decode(stored, Heartbeat)
            if heartbeat and heartbeat.role == "collector":
                yield heartbeat


def _hour_of_heartbeat(heartbeat: Heartbeat) -> int:
    return hour_of(heartbeat.time.timestamp())


def latest_sources(archive: Archive, clusters: frozenset[str]) -> dict[str, SourceStatus]:
    """Return the status of each source by name, with the one that ran last first.

    If the spool shows on which hosts the collectors run, the many heartbeats of other nodes are not read. A heartbeat
    with a time in the future is ignored, because it would hide a stopped collector until that time.
    """
    end = archive.now + MAX_CLOCK_OFFSET_SECONDS
    hosts = run_unless_hung([archive.store.spool], lambda: _collector_hosts(archive, end))
    query = Query(frozenset({"heartbeat"}), clusters, hosts, end=end, skip_other_nodes_directories=True)
    newest_hour = next(map(_hour_of_heartbeat, _collector_heartbeats(archive, query)), None)
    if newest_hour is None:
        return {}
    sources: dict[str, SourceStatus] = {}
    query = replace(query, start=max(newest_hour - _SUCCESS_SEARCH_HOURS, 0) * HOUR)
    for hour, heartbeats in itertools.groupby(_collector_heartbeats(archive, query), _hour_of_heartbeat):
        is_recent = newest_hour - hour <= _FORGET_AFTER_HOURS
        if not is_recent and all(source.last_success for source in sources.values()):
            break
        for heartbeat in sorted(heartbeats, key=lambda heartbeat: heartbeat.time, reverse=True):
            for result in heartbeat.sources:
                if is_recent:
                    sources.setdefault(result.name, SourceStatus(heartbeat.cluster, heartbeat.time, result))
                if result.ok and (source := sources.get(result.name)):
                    source.last_success = source.last_success or heartbeat.time
    return sources

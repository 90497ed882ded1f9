"""How each of the collector's sources last fared, from its heartbeats."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from collector.archive.latest import spooled_by
from collector.archive.reader import Archive
from spool.mounts import run_unless_hung
from spool.query import Query
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.times import DAY, HOUR, hour_of

#: Where the collectors leave their heartbeats.
PRODUCER = "_collector"
#: Under a timer the interval is not known.
TIMER_SECONDS = 300
#: How far back a failing source's last success is looked for, and a source that no longer runs is remembered.
_HISTORY_HOURS, _MEMORY_HOURS = 48, 1
_CLOCK_DIFFERENCE_SECONDS = 30


@dataclass
class Source:
    cluster: str
    time: datetime
    result: SourceResult
    last_success: datetime | None = None

    def is_overdue(self, now: float) -> bool:
        result = self.result
        interval = DAY if result.name in ("prune", "textfile") else result.plausible_interval_seconds or TIMER_SECONDS
        return now - self.time.timestamp() > max(3 * interval, 60) + 3 * min(result.seconds or 0, DAY)

    def trouble(self, now: float) -> str | None:
        if self.is_overdue(now):
            return "it has not run since: is the collector stopped, or hung?"
        return None if self.result.ok else "; ".join(self.result.problems[:1]) or "it failed"


def _collectors(archive: Archive, end: float) -> frozenset[str]:
    return frozenset(record.node for record in spooled_by(archive, PRODUCER) if record.seconds < end)


def _beats(archive: Archive, query: Query) -> Iterator[Heartbeat]:
    for stored in archive.stored(query, newest_hour_first=True):
        if b'"collector"' in stored.line and (beat := archive.decode(stored, Heartbeat)) and beat.role == "collector":
            yield beat


def _hour(beat: Heartbeat) -> int:
    return hour_of(beat.time.timestamp())


def latest_sources(archive: Archive, clusters: frozenset[str]) -> dict[str, Source]:
    """The newest comes first. The nodes' many heartbeats are not read if the spool shows where the collectors run.

    A heartbeat from the future is left out, or it would hide a dead collector until its time came.
    """
    end = archive.now + _CLOCK_DIFFERENCE_SECONDS
    collectors = run_unless_hung([archive.store.spool], lambda: _collectors(archive, end))
    query = Query(frozenset({"heartbeat"}), clusters, collectors, end=end, own_directories=True)
    sources: dict[str, Source] = {}
    if (newest := next(map(_hour, _beats(archive, query)), None)) is None:
        return sources
    recent = replace(query, start=max(newest - _HISTORY_HOURS, 0) * HOUR)
    for hour, beats in itertools.groupby(_beats(archive, recent), _hour):
        if newest - hour > _MEMORY_HOURS and all(source.last_success for source in sources.values()):
            break
        for beat in sorted(beats, key=lambda beat: beat.time, reverse=True):
            for result in beat.sources:
                if newest - hour <= _MEMORY_HOURS:
                    sources.setdefault(result.name, Source(beat.cluster, beat.time, result))
                if result.ok and (source := sources.get(result.name)):
                    source.last_success = source.last_success or beat.time
    return sources

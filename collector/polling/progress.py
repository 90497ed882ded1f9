"""How far accounting has been read.

A call that succeeds does not prove its window complete: after an outage, slurmdbd gets the missed records
late, with their old times. So a time is settled only once a poll `overlap` after it has succeeded, and another
one `overlap` after that. A window is complete when it has been read after it was settled.
"""

import itertools
from collections.abc import Iterator
from typing import Self

import msgspec

from collector.archive.reader import Archive
from collector.polling.accounting import FIRST_WIDTH_SECONDS
from slurm.backend import MOST_IDS
from spool.query import Query
from spool.records.heartbeat import Heartbeat
from spool.records.times import DAY, HOUR, hour_of, rfc3339
from spool.state import State

SOURCE = "sacct"
FIRST_WINDOW_SECONDS = HOUR


class Progress(msgspec.Struct):
    cluster: str
    complete_until: float
    #: The last day on which all unfinished jobs were archived.
    snapshot_day: int
    #: The last day on which the day before was to be read again.
    sweep_day: int
    #: What is left of that.
    sweep_from: float = 0
    sweep_to: float = 0
    #: Everything before it has been read at least once.
    read_until: float = 0
    settled_until: float = 0
    #: The poll that is waiting to be confirmed.
    candidate: float | None = None
    width_seconds: float = FIRST_WIDTH_SECONDS
    ids_a_call: int = MOST_IDS
    lone_failures: dict[int, int] = {}
    #: Jobs that left the queue unseen take turns, by id.
    last_unseen_id: int = 0
    #: Running jobs that started before this time may have steps that no window showed. They are asked for by id.
    steps_seen_from: float = 0
    last_running_id: int = 0

    @classmethod
    def load(cls, archive: Archive, state: State, now: float) -> Self:
        cluster = archive.own_cluster
        stored = state.get("progress")
        progress = None if stored is None else msgspec.json.decode(stored, type=cls)
        if progress is None or progress.cluster != cluster:
            today = int(now // DAY)
            # The first poll ever sees every unfinished job as new, so it needs no snapshot.
            until, snapshot_day = _from_heartbeats(archive, cluster, now) or (now - FIRST_WINDOW_SECONDS, today)
            progress = cls(cluster, until, snapshot_day, today)
        for name in ("complete_until", "read_until", "settled_until", "sweep_to"):  # the clock may have been set back
            setattr(progress, name, min(getattr(progress, name), now))
        return progress

    def save(self, state: State) -> None:
        state.put("progress", msgspec.json.encode(self))

    def note_success(self, now: float, overlap_seconds: float) -> None:
        if self.candidate is None or self.candidate > now:
            self.candidate = now
        elif now - self.candidate >= overlap_seconds:
            self.settled_until = max(self.settled_until, self.candidate - overlap_seconds)
            self.candidate = now

    def note_failure(self) -> None:
        self.candidate = None

    def note_omission(self) -> None:
        """No answer counts while accounting leaves jobs out."""
        self.candidate = None
        self.settled_until = min(self.settled_until, self.complete_until)

    def plan_sweep(self, today: int) -> None:
        if self.sweep_day != today:
            is_unfinished = self.sweep_from < self.sweep_to
            self.sweep_from = self.sweep_from if is_unfinished else self.complete_until - DAY
            self.sweep_to = self.complete_until
            self.sweep_day = today

    def restart_running_jobs(self, steps_seen_from: float) -> None:
        self.steps_seen_from = steps_seen_from
        self.last_running_id = 0


def _from_heartbeats(archive: Archive, cluster: str, now: float) -> tuple[float, int] | None:
    """The earliest time at which the last passes said to resume, and the day of the last pass."""
    last_sure_hour = _last_sure_hour(archive, cluster, now)
    found: list[tuple[float, float]] = []
    for hour, times in itertools.groupby(_resume_times(archive, cluster, now), key=lambda times: hour_of(times[0])):
        found += times
        if hour < last_sure_hour:
            break
    if not found:
        return None
    return min(until for _, until in found), int(max(time for time, _ in found) // DAY)


def _last_sure_hour(archive: Archive, cluster: str, now: float) -> int:
    """The newest hour whose heartbeats were sealed over an hour ago, or 0.

    After a restore from backup, newer heartbeats come from the spool, and the records before them may be lost.
    """
    long_ago = rfc3339(now - HOUR)
    for hour in archive.sealed_hours(cluster, last=hour_of(now), newest_first=True):
        for manifest in archive.sealed_hour(cluster, hour).manifests:
            if manifest.time < long_ago and any(part.type == "heartbeat" for part in manifest.parts):
                return hour
    return 0


def _resume_times(archive: Archive, cluster: str, now: float) -> Iterator[tuple[float, float]]:
    """Each poll's time and its `complete_until`, the newest hour first."""
    query = Query(frozenset({"heartbeat"}), frozenset({cluster}), end=now + 1)
    for stored in archive.stored(query, newest_hour_first=True):
        if b"complete_until" in stored.line and (beat := archive.decode(stored, Heartbeat)):
            for source in beat.sources:
                if source.name == SOURCE and source.complete_until:
                    yield beat.time.timestamp(), max(source.complete_until.timestamp(), 0)

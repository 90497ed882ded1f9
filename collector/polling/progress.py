"""How far accounting has been read for good.

A call that succeeds does not prove its window complete: after an outage, slurmdbd gets the missed records
late, with their old times. So a poll counts only once a poll `overlap` later has succeeded too, and the
windows that follow start `overlap` before it.
"""

from dataclasses import dataclass
from typing import Self

from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.heartbeat import Heartbeat
from spool.records.times import DAY, HOUR, hour_of
from spool.state import State
from spool.store import Store

SOURCE = "sacct"
FIRST_WINDOW_SECONDS = HOUR


@dataclass
class Progress:
    complete_until: float
    #: The poll that is waiting to be confirmed.
    candidate: float | None
    #: The last day on which all unfinished jobs were archived.
    snapshot_day: int
    #: The last day on which the day before was read again.
    sweep_day: int

    @classmethod
    def load(cls, store: Store, cluster: str, state: State, now: float) -> Self:
        if state.get("complete_until") is not None and state.get("cluster") == cluster:
            return cls(*(state.get(name) for name in cls.__dataclass_fields__))
        today = int(now // DAY)
        until, snapshot_day = _from_heartbeats(store, cluster)
        if until is None:  # the first poll ever sees every unfinished job as new
            return cls(now - FIRST_WINDOW_SECONDS, None, today, today)
        return cls(until, None, snapshot_day, today)

    def save(self, state: State) -> None:
        for name, value in vars(self).items():
            state.put(name, value)

    def succeeded(self, now: float, overlap_seconds: float) -> None:
        self.complete_until = min(self.complete_until, now)
        if self.candidate is None or self.candidate > now:
            self.candidate = now
        elif now - self.candidate >= overlap_seconds:
            self.complete_until = max(self.complete_until, self.candidate - overlap_seconds)
            self.candidate = now


def _from_heartbeats(store: Store, cluster: str) -> tuple[float | None, int]:
    """Where the last pass said to resume, and its day."""
    query = Query(frozenset({"heartbeat"}), frozenset({cluster}))
    latest: tuple[float, float] | None = None
    for stored in read(store, query, cluster, on_problem=lambda _: None, newest_hour_first=True):
        beat = decode(stored.line, Heartbeat)
        time = beat.time.timestamp()
        if latest and hour_of(time) < hour_of(latest[0]):
            break
        for source in beat.sources:
            if source.name == SOURCE and source.complete_until and (latest is None or time > latest[0]):
                latest = time, source.complete_until.timestamp()
    return (latest[1], int(latest[0] // DAY)) if latest else (None, 0)

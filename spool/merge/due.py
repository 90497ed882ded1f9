"""When an hour is sealed."""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from spool.durable import write_file
from spool.hints import Hint
from spool.records.times import DAY, HOUR, hour_of
from spool.store import Store

_FILE = "sealed.json"


@dataclass
class Due:
    #: The first hour that must still wait.
    open_hour: int
    #: The first hour that is over a day ahead. The wrong clock may be ours, so even a flush leaves it.
    ahead_hour: int
    #: When hours were sealed, for those whose late records must wait.
    resting: dict[int, float] = field(default_factory=dict)
    #: Whether records of a type and hour that were pruned are taken again.
    even_pruned: bool = False

    def hour(self, hour: int) -> bool:
        return hour < self.open_hour and hour not in self.resting

    def file(self, hint: Hint) -> bool:
        return self.hour(hint.first_hour) if hint.first_hour == hint.last_hour else hint.first_hour < self.open_hour


def everything_due(now: float, even_pruned: bool = False) -> Due:
    ahead = hour_of(now + DAY) + 1
    return Due(ahead, ahead, even_pruned=even_pruned)


def due_now(store: Store, now: float, grace_seconds: float) -> Due:
    resting = {}
    with suppress(OSError, msgspec.DecodeError):  # without it, late records are only sealed sooner
        resting = msgspec.json.decode((store.state.path / _FILE).read_bytes(), type=dict[int, float])
    resting = {hour: sealed for hour, sealed in resting.items() if sealed <= now < sealed + HOUR}
    return Due(hour_of(now - grace_seconds), everything_due(now).ahead_hour, resting)


def remember_sealed(store: Store, due: Due, hours: set[int], now: float) -> None:
    if hours:
        resting = due.resting | dict.fromkeys(hours, now)
        write_file(store.state.writable() / _FILE, msgspec.json.encode(resting), 0o600)

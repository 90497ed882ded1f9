"""Deciding which hours are due to be sealed."""

from dataclasses import dataclass, field

import msgspec

from spool.durable import write_file
from spool.hints import FileNameHint
from spool.records.times import DAY, HOUR, hour_of
from spool.state_files import read_state_file
from spool.store import Store

_FILE = "sealed.json"


@dataclass
class SealSchedule:
    """Which hours one pass of the merge seals."""

    #: The first hour that is too recent to seal.
    open_hour: int
    #: The first hour that is more than a day in the future. Even a flush skips it, because our clock may be wrong.
    first_future_hour: int
    #: The hours that were sealed less than an hour ago, with the time of sealing. Their late records must wait.
    recently_sealed: dict[int, float] = field(default_factory=dict)
    #: Whether to accept records whose type and hour have been pruned.
    accept_pruned: bool = False

    def is_hour_due(self, hour: int) -> bool:
        return hour < self.open_hour and hour not in self.recently_sealed

    def is_file_due(self, hint: FileNameHint) -> bool:
        """Return whether a spool file may contain records that are due, judging by its name."""
        if hint.first_hour == hint.last_hour:
            return self.is_hour_due(hint.first_hour)
        return hint.first_hour < self.open_hour


def everything_due(now: float, accept_pruned: bool = False) -> SealSchedule:
    """Return the schedule of a flush or an import."""
    first_future_hour = hour_of(now + DAY) + 1
    return SealSchedule(open_hour=first_future_hour, first_future_hour=first_future_hour, accept_pruned=accept_pruned)


def due_now(store: Store, now: float, grace_seconds: float) -> SealSchedule:
    """Return the schedule of a regular pass."""
    # Without the file, late records are just sealed sooner.
    saved = read_state_file(store.state.path / _FILE, dict[int, float]) or {}
    recently_sealed = {hour: sealed for hour, sealed in saved.items() if sealed <= now < sealed + HOUR}
    return SealSchedule(hour_of(now - grace_seconds), everything_due(now).first_future_hour, recently_sealed)


def remember_sealed(store: Store, due: SealSchedule, hours: set[int], now: float) -> None:
    """Save when these hours were sealed, so that their late records add at most one commit an hour."""
    if hours:
        recently_sealed = due.recently_sealed | dict.fromkeys(hours, now)
        write_file(store.state.writable() / _FILE, msgspec.json.encode(recently_sealed), 0o600)

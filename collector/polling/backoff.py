"""Pausing accounting queries after a timeout.

Killing sacct does not stop its query in the database, so new queries would only add to the load.
"""

import msgspec

from slurm.errors import SlurmError
from spool.durable import write_file
from spool.records.times import HOUR, rfc3339
from spool.state_files import read_state_file
from spool.store import Store

_FILE = "slurm-backoff.json"


class _Pause(msgspec.Struct):
    start: float = 0
    seconds: float = 0


class Backoff:
    """The current pause. All who query slurmdbd share it through a file in `state/`."""

    def __init__(self, store: Store, first_pause_seconds: float) -> None:
        self._store = store
        self._first_pause_seconds = first_pause_seconds

    def _last_pause(self) -> _Pause:
        return read_state_file(self._store.state.path / _FILE, _Pause) or _Pause()

    def check(self, now: float) -> None:
        """Raise SlurmError if queries are paused."""
        pause = self._last_pause()
        end = pause.start + min(pause.seconds, HOUR)
        if pause.start <= now < end:
            raise SlurmError(
                f"sacctmgr or sacct did not answer at {rfc3339(pause.start)}. "
                f"To protect slurmdbd, accounting queries are paused until {rfc3339(end)}"
            )

    def note_timeout(self, now: float) -> None:
        """Start a pause that is twice as long as the previous one, up to an hour."""
        seconds = min(max(2 * self._last_pause().seconds, self._first_pause_seconds), HOUR)
        write_file(self._store.state.writable() / _FILE, msgspec.json.encode(_Pause(now, seconds)), 0o600)

    def note_success(self, since: float) -> None:
        """Reset the pause to its first length, unless another query has timed out at or after `since`."""
        if self._last_pause().start < since:
            (self._store.state.path / _FILE).unlink(missing_ok=True)

"""Where a Condor job's time went: a state for each of its processes, moved by the events' names."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from spool.records.lifecycle import Lifecycle

IDLE, HELD, SUSPENDED, RUNNING, TERMINATED, REMOVED = ("idle", "held", "suspended", "running", "terminated", "removed")

MOVES = {
    "SUBMIT": IDLE,
    "EXECUTE": RUNNING,
    "JOB_EVICTED": IDLE,
    "SHADOW_EXCEPTION": IDLE,
    "JOB_RECONNECT_FAILED": IDLE,
    "JOB_SUSPENDED": SUSPENDED,
    "JOB_UNSUSPENDED": RUNNING,
    "JOB_HELD": HELD,
    "JOB_RELEASED": IDLE,
    "JOB_TERMINATED": TERMINATED,
    "JOB_ABORTED": REMOVED,
}
#: A job is in the first of these states that any of its processes is in.
_PRECEDENCE = (RUNNING, SUSPENDED, HELD, IDLE, TERMINATED, REMOVED)
OUTCOMES = {IDLE: "pending", HELD: "pending", SUSPENDED: "running", RUNNING: "running", REMOVED: "cancelled"}


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    return max(round((end - start).total_seconds(), 3), 0.0) if start and end else None


@dataclass
class Timeline:
    submit: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    state: str | None = None
    _since: datetime | None = None
    _processes: dict[str | None, str] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)
    _spent: dict[str | None, float] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        return self.state in (TERMINATED, REMOVED)

    def move(self, time: datetime, event: str, process: str | None) -> None:
        state, before = MOVES.get(event), self._processes.get(process)
        if state is None or before in (TERMINATED, REMOVED):
            return
        if event == "SUBMIT":
            self.submit = self.submit or time
        if event == "EXECUTE":
            self.start = self.start or time
        if (event == "SUBMIT" and before) or (state == IDLE and before == HELD and event != "JOB_RELEASED"):
            return
        # A job submitted on hold is released without ever having been held.
        was_held = event == "JOB_RELEASED" and self.state == IDLE and not self.start and HELD not in self._spent
        self._spend(HELD if was_held else self.state, time)
        if before:
            self._counts[before] -= 1
        self._processes[process] = state
        self._counts[state] += 1
        self.state = next(state for state in _PRECEDENCE if self._counts[state])
        self.end = time if self.is_over else None

    def stop(self, time: datetime, state: str) -> None:
        """End every process, on the word of something other than its own events."""
        if not self.is_over:
            self._spend(self.state, time)
            self.state, self.end = state, time

    def _spend(self, state: str | None, until: datetime) -> None:
        self._spent[state] = round(self._spent.get(state, 0) + (seconds_between(self._since, until) or 0), 3)
        self._since = max(self._since or until, until)

    def _total(self, state: str) -> float | None:
        """Unknown while it still grows, or if the log begins after the job did."""
        if self.state == state or not (self.submit or state in self._spent):
            return None
        return self._spent.get(state, 0.0)

    def fill(self, attempt: Lifecycle) -> None:
        attempt.submit_time, attempt.start_time, attempt.end_time = self.submit, self.start, self.end
        attempt.queue_seconds = seconds_between(self.submit, self.start)
        attempt.run_seconds = self._total(RUNNING) if self.start else None
        attempt.held_seconds = self._total(HELD)
        attempt.suspended_seconds = self._total(SUSPENDED) if self.start else None

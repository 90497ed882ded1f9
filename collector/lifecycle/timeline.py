"""The time that an HTCondor job spends in each state. Events move each of its processes from state to state."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from spool.records.lifecycle import Lifecycle


class CondorState(StrEnum):
    """The state of a process. A job is in the first of these states that any of its processes is in."""

    RUNNING = "running"
    SUSPENDED = "suspended"
    HELD = "held"
    IDLE = "idle"
    TERMINATED = "terminated"
    REMOVED = "removed"


STATE_AFTER_EVENT = {
    "SUBMIT": CondorState.IDLE,
    "EXECUTE": CondorState.RUNNING,
    "JOB_EVICTED": CondorState.IDLE,
    "SHADOW_EXCEPTION": CondorState.IDLE,
    "JOB_RECONNECT_FAILED": CondorState.IDLE,
    "JOB_SUSPENDED": CondorState.SUSPENDED,
    "JOB_UNSUSPENDED": CondorState.RUNNING,
    "JOB_HELD": CondorState.HELD,
    "JOB_RELEASED": CondorState.IDLE,
    "JOB_TERMINATED": CondorState.TERMINATED,
    "JOB_ABORTED": CondorState.REMOVED,
}
_PRECEDENCE = tuple(CondorState)
_FINAL_STATES = (CondorState.TERMINATED, CondorState.REMOVED)
#: The outcome of a terminated job depends on its exit status, so it is not here.
_OUTCOME_OF_STATE: dict[CondorState | None, str] = {
    CondorState.IDLE: "pending",
    CondorState.HELD: "pending",
    CondorState.SUSPENDED: "running",
    CondorState.RUNNING: "running",
    CondorState.REMOVED: "cancelled",
}


class ExitStatus(NamedTuple):
    exit_code: int | None = None
    signal: int | None = None

    @property
    def is_failure(self) -> bool:
        return bool(self.exit_code or self.signal)


class Verdict(NamedTuple):
    """The `outcome` and `state` fields of a lifecycle. The state is the name of the event that gave the outcome."""

    outcome: str
    state: str | None


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    """Return a duration to the millisecond, which is never negative. Return None if either time is unknown."""
    return max(round((end - start).total_seconds(), 3), 0.0) if start and end else None


@dataclass
class Timeline:
    """Follows one job through its events, and adds up the time in each state."""

    submit: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    state: CondorState | None = None
    _counted_until: datetime | None = None
    _process_states: dict[str | None, CondorState] = field(default_factory=dict)
    _process_counts: Counter[CondorState] = field(default_factory=Counter)
    _seconds_in_state: dict[CondorState | None, float] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return self.state in _FINAL_STATES

    @property
    def outcome(self) -> str:
        """The outcome, as far as the state alone determines it."""
        return _OUTCOME_OF_STATE.get(self.state, "unknown")

    def add_event(self, time: datetime, event: str, process: str | None) -> None:
        """Apply an event of one process. Events that change no state are ignored."""
        new_state = STATE_AFTER_EVENT.get(event)
        old_state = self._process_states.get(process)
        if new_state is None or old_state in _FINAL_STATES:
            return
        if event == "SUBMIT":
            self.submit = self.submit or time
            if old_state:
                return
        if event == "EXECUTE":
            self.start = self.start or time
        is_release = event == "JOB_RELEASED"
        if old_state == CondorState.HELD and new_state == CondorState.IDLE and not is_release:
            return
        # A job that was submitted on hold has a release event, but no hold event.
        was_submitted_on_hold = (
            is_release
            and self.state == CondorState.IDLE
            and not self.start
            and CondorState.HELD not in self._seconds_in_state
        )
        self._count_time(CondorState.HELD if was_submitted_on_hold else self.state, time)
        if old_state:
            self._process_counts[old_state] -= 1
        self._process_states[process] = new_state
        self._process_counts[new_state] += 1
        self.state = next(state for state in _PRECEDENCE if self._process_counts[state])
        self.end = time if self.has_ended else None

    def end_all_processes(self, time: datetime, state: CondorState) -> None:
        """End the job because DAGMan reports its end, even if its processes have no final events."""
        if not self.has_ended:
            self._count_time(self.state, time)
            self.state = state
            self.end = time

    def _count_time(self, state: CondorState | None, until: datetime) -> None:
        seconds = seconds_between(self._counted_until, until) or 0
        self._seconds_in_state[state] = round(self._seconds_in_state.get(state, 0) + seconds, 3)
        self._counted_until = max(self._counted_until or until, until)

    def _total_seconds(self, state: CondorState) -> float | None:
        """Return the time in a state. It is unknown while the job is in that state, or if the log began too late."""
        if self.state == state or not (self.submit or state in self._seconds_in_state):
            return None
        return self._seconds_in_state.get(state, 0.0)

    def fill_times(self, attempt: Lifecycle) -> None:
        """Set the attempt's times and durations."""
        attempt.submit_time, attempt.start_time, attempt.end_time = self.submit, self.start, self.end
        attempt.queue_seconds = seconds_between(self.submit, self.start)
        attempt.run_seconds = self._total_seconds(CondorState.RUNNING) if self.start else None
        attempt.held_seconds = self._total_seconds(CondorState.HELD)
        attempt.suspended_seconds = self._total_seconds(CondorState.SUSPENDED) if self.start else None

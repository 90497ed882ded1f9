"""The time that an HTCondor job spends in each state. Events move each of its processes from state to state."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from spool.records.lifecycle import Lifecycle, Period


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
#: The states in which a process holds a slot.
_STATES_IN_SLOT = (CondorState.RUNNING, CondorState.SUSPENDED)
#: These events cannot happen during a run. If a log has one there, it has omitted the end of the run.
_EVENTS_BETWEEN_RUNS = ("EXECUTE", "JOB_RELEASED")
#: An end may be dated this long before its start, because several programs write the times. It then counts as 0 s.
_MAX_BACKWARD_SECONDS = 5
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
    if not (start and end):
        return None
    duration = end - start
    seconds = duration.total_seconds()
    return max(round(seconds, 3) if duration.microseconds else seconds, 0.0)  # `round` is slow


def stated_seconds(start: datetime | None, end: datetime | None) -> float | None:
    """Return what `seconds_between` returns, but None if the end is clearly before the start."""
    if start and end and (start - end).total_seconds() > _MAX_BACKWARD_SECONDS:
        return None
    return seconds_between(start, end)


@dataclass(slots=True)
class JobRun:
    """The time from one start of a process until it left its slot."""

    process: str | None
    start: datetime
    #: The time of the run's latest event.
    last_seen: datetime
    end: datetime | None = None
    #: False while it runs, and if the log omits its end or dates it before the start.
    has_known_length: bool = False
    suspended_seconds: float = 0.0
    suspended_since: datetime | None = None

    def resume(self, time: datetime) -> None:
        """End the suspension, if there is one."""
        if self.suspended_since:
            seconds = seconds_between(self.suspended_since, time) or 0
            self.suspended_seconds = round(self.suspended_seconds + seconds, 3)
            self.suspended_since = None

    def as_period(self, job_is_over: bool) -> Period:
        """Return the run's times. If the job is over and the run has no end, it ends with its last event."""
        end = self.end or (self.last_seen if job_is_over else None)
        suspended_seconds = None if self.suspended_since else self.suspended_seconds
        return Period(start_time=self.start, end_time=end, suspended_seconds=suspended_seconds)


@dataclass
class Timeline:
    """Follows one job through its events, and adds up the time in each state."""

    submit: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    state: CondorState | None = None
    #: The runs of all processes, in the order of their start events.
    runs: list[JobRun] = field(default_factory=list)
    _open_runs: dict[str | None, JobRun] = field(default_factory=dict)
    _counted_until: datetime | None = None
    _process_states: dict[str | None, CondorState] = field(default_factory=dict)
    _process_counts: Counter[CondorState] = field(default_factory=Counter)
    _seconds_in_state: dict[CondorState | None, float] = field(default_factory=dict)
    #: The states whose total time is unknown, because an event is missing or has an impossible time.
    _unmeasured_states: tuple[CondorState, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.state in _FINAL_STATES

    @property
    def outcome(self) -> str:
        """The outcome, as far as the state alone determines it."""
        return _OUTCOME_OF_STATE.get(self.state, "unknown")

    def add_event(self, time: datetime, event: str, process: str | None) -> None:
        """Apply an event of one process."""
        run = self._open_runs.get(process)
        if run and event == "EXECUTE" and time == run.start:  # The event was written twice.
            return
        if run and event in _EVENTS_BETWEEN_RUNS:
            self._end_run(run, None)
            self._change_state(run.last_seen, process, CondorState.IDLE)
            run = None
        elif run and not event.startswith("POST_SCRIPT_"):
            run.last_seen = max(run.last_seen, time)
        new_state = STATE_AFTER_EVENT.get(event)
        old_state = self._process_states.get(process)
        if new_state is None or old_state in _FINAL_STATES:
            return
        if event == "SUBMIT":
            self.submit = self.submit or time
            if old_state:
                return
        elif event == "EXECUTE":
            self.start = self.start or time
            self._open_runs[process] = JobRun(process, start=time, last_seen=time)
            self.runs.append(self._open_runs[process])
        elif event == "JOB_RELEASED":
            if old_state != CondorState.HELD:
                self._count_omitted_hold(time)
        elif old_state == CondorState.HELD and new_state == CondorState.IDLE:
            return
        elif new_state in _STATES_IN_SLOT and old_state in (CondorState.IDLE, CondorState.HELD):
            return  # A suspension, or its end, that was logged after the process had left its slot.
        if run:
            self._follow_run(run, time, new_state)
        self._change_state(time, process, new_state)

    def _count_omitted_hold(self, release_time: datetime) -> None:
        """Apply a release that follows no hold event. That is normal for a job that was submitted on hold."""
        if self.start:
            if len(self._process_states) == 1:
                self._unmeasured_states += (CondorState.HELD,)
        elif self.state == CondorState.IDLE and CondorState.HELD not in self._seconds_in_state:
            self._count_time(CondorState.HELD, release_time)

    def _follow_run(self, run: JobRun, time: datetime, new_state: CondorState) -> None:
        if new_state == CondorState.SUSPENDED:
            run.suspended_since = run.suspended_since or time
        elif new_state == CondorState.RUNNING:
            run.resume(time)
        else:
            self._end_run(run, time)

    def _end_run(self, run: JobRun, time: datetime | None) -> None:
        """End a run. If the log omits the time, the run ends with its last event."""
        del self._open_runs[run.process]
        run.end = max(run.start, time or run.last_seen)
        run.resume(run.end)
        run.has_known_length = stated_seconds(run.start, time) is not None
        if time and not run.has_known_length:
            self._unmeasured_states += (CondorState.RUNNING,)

    def _change_state(self, time: datetime, process: str | None, new_state: CondorState) -> None:
        self._count_time(self.state, time)
        if old_state := self._process_states.get(process):
            self._process_counts[old_state] -= 1
        self._process_states[process] = new_state
        self._process_counts[new_state] += 1
        for state in _PRECEDENCE:
            if self._process_counts.get(state):
                self.state = state
                break
        self.end = time if self.has_ended else None

    def end_all_processes(self, time: datetime, state: CondorState) -> None:
        """End the job because DAGMan reports its end, even if its processes have no final events."""
        if not self.has_ended:
            for run in list(self._open_runs.values()):
                self._end_run(run, time)
            self._count_time(self.state, time)
            self.state = state
            self.end = time

    def _count_time(self, state: CondorState | None, until: datetime) -> None:
        seconds = seconds_between(self._counted_until, until) or 0
        self._seconds_in_state[state] = round(self._seconds_in_state.get(state, 0) + seconds, 3)
        self._counted_until = max(self._counted_until or until, until)

    def _total_seconds(self, state: CondorState) -> float | None:
        """Return the time in a state. It is unknown while the job is in that state, or if the log does not show it."""
        if self.state == state or state in self._unmeasured_states:
            return None
        # A hold at the submit has no event. So only a start shows that a job without hold events was never held.
        if state not in self._seconds_in_state and not (self.submit and self.start):
            return None
        return self._seconds_in_state.get(state, 0.0)

    def fill_times(self, attempt: Lifecycle) -> None:
        """Set the attempt's times and durations."""
        attempt.submit_time, attempt.start_time, attempt.end_time = self.submit, self.start, self.end
        attempt.queue_seconds = stated_seconds(self.submit, self.start)
        attempt.run_seconds = self._total_seconds(CondorState.RUNNING) if self.start else None
        attempt.held_seconds = self._total_seconds(CondorState.HELD)
        attempt.suspended_seconds = self._total_seconds(CondorState.SUSPENDED) if self.start else None

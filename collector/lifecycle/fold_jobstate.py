"""The attempts of one DAG node, from its lines and the workflow's. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from collector.lifecycle.jobstate import Line, parse_line
from collector.lifecycle.timeline import OUTCOMES, REMOVED, TERMINATED, Timeline, seconds_between
from spool.records.event import Event
from spool.records.identity import entry_identity
from spool.records.lifecycle import Lifecycle, LifecycleEvent

#: What each event makes of the attempt. The last one stands, so a POST script overrules the job.
_VERDICTS = {
    "PRE_SCRIPT_FAILURE": "failed",
    "PRESKIP": "succeeded",
    "DATAFLOW_JOB_SKIPPED": "succeeded",
    "SUBMIT_FAILURE": "failed",
    "SUBMIT_FAILED": "failed",
    "JOB_SUCCESS": "succeeded",
    "JOB_FAILURE": "failed",
    "POST_SCRIPT_STARTED": "running",
    "POST_SCRIPT_SUCCESS": "succeeded",
    "POST_SCRIPT_FAILURE": "failed",
}
_OPENERS = frozenset({"PRE_SCRIPT_STARTED", "SUBMIT", "SUBMIT_FAILURE", "SUBMIT_FAILED"})
_BEFORE_SUBMIT = frozenset(
    {"PRE_SCRIPT_STARTED", "PRE_SCRIPT_TERMINATED", "PRE_SCRIPT_SUCCESS", "SUBMIT_FAILURE", "SUBMIT_FAILED"}
    | {"DAGMAN_SUBMIT", "CLUSTER_SUBMIT", "UNSUBMITTED"}
)
_JOB_REMOVED, _LAST_SIGNAL = -1002, 64
_DAG_REMOVED, _DAG_RESTARTS = 2, 3
OPEN = ("pending", "running")


def cluster_of(job_id: str | None) -> str | None:
    return job_id and job_id.partition(".")[0]


@dataclass
class _Attempt:
    #: Its first event in each file, since a rotated log can be found after its successor.
    firsts: dict[str | None, Event]
    #: The DAGMan job under which it last had a line.
    run: str | None
    number: str | None = None
    job_id: str | None = None
    site: str | None = None
    outcome: str = "pending"
    word: str | None = None
    decided: bool = False
    #: The outcome and word that it had when DAGMan stopped, for a restart to bring back.
    paused: tuple[str, str | None] | None = None
    exit_code: int | None = None
    signal: int | None = None
    timeline: Timeline = field(default_factory=Timeline)
    times: dict[str, datetime] = field(default_factory=dict)
    events: list[LifecycleEvent] = field(default_factory=list)
    extra_revisions: int = 0

    def takes(self, line: Line, run: str | None) -> bool:
        """Whether a line of this node belongs here, or starts the next attempt."""
        opens = line.event in _OPENERS
        if line.number and self.number:  # a forced rerun counts from 1 again
            return line.number == self.number and not (opens and run != self.run and self._under_way)
        if line.job_id and self.job_id:
            return cluster_of(line.job_id) == cluster_of(self.job_id)
        return not (opens and self._under_way)

    @property
    def _under_way(self) -> bool:
        return not _BEFORE_SUBMIT.issuperset(self.times) or (self.decided and self.paused is not None)

    def add(self, time: datetime, line: Line, run: str | None) -> None:
        self.run, self.paused = run, None
        self.number, self.job_id, self.site = (
            self.number or line.number,
            self.job_id or line.job_id,
            self.site or line.site,
        )
        self.times[line.event] = time
        self.events.append(LifecycleEvent(time, line.event, line.job_id, None if line.code is None else str(line.code)))
        before = self.timeline.state
        self.timeline.move(time, line.event, line.job_id)
        if line.event in _VERDICTS:
            self.outcome, self.word, self.decided = _VERDICTS[line.event], line.event, True
            if line.event in ("JOB_SUCCESS", "JOB_FAILURE"):
                self._job_ended(time, line)
        elif self.timeline.state and (not self.decided or before is None or not self.timeline.is_over):
            if "POST_SCRIPT_STARTED" not in self.times:
                self.outcome, self.decided = OUTCOMES.get(self.timeline.state, "unknown"), False
                self.word = line.event if self.timeline.state != before else self.word
        elif not self.decided:
            self.outcome, self.word = "pending", line.event

    def _job_ended(self, time: datetime, line: Line) -> None:
        code = 0 if line.event == "JOB_SUCCESS" and line.columns != 4 else line.code
        self.timeline.stop(time, TERMINATED)
        if code == _JOB_REMOVED:
            self.outcome = "cancelled"
        elif code is not None and code >= 0:
            self.exit_code = code
        elif code is not None and -code <= _LAST_SIGNAL:
            self.signal = -code

    def hear(self, time: datetime, line: Line, run: str | None) -> None:
        """A line of the workflow's matters only while DAGMan owes this attempt an answer."""
        if line.event == "DAGMAN_FINISHED" and line.code != _DAG_RESTARTS and self.paused is None:
            self.paused = self.outcome, self.word
            if self.outcome not in OPEN:
                return
            self.outcome, self.word = "cancelled" if line.code == _DAG_REMOVED else "unknown", line.event
        elif line.event == "DAGMAN_STARTED" and self.paused and self.paused[0] in OPEN and run == self.run:
            (self.outcome, self.word), self.paused = self.paused, None
        else:
            return
        self.events.append(LifecycleEvent(time, line.event, detail=None if line.code is None else str(line.code)))

    def overtaken(self) -> None:
        if self.outcome in OPEN:
            self.outcome = "unknown"
            self.extra_revisions += 1

    def _first_time(self, *events: str) -> datetime | None:
        return next((self.times[event] for event in events if event in self.times), None)

    def record(self, name: str, attempt: int) -> Lifecycle:
        first = next(iter(self.firsts.values()))
        result = Lifecycle(self.events[-1].time, first.cluster, source="jobstate", name=name, attempt=attempt)
        result.id, *later = (entry_identity(e.raw or "", e.log or "", e.rank).hex() for e in self.firsts.values())
        result.supersedes = sorted(later)
        result.revision = len(self.events) + self.extra_revisions
        result.job_id, result.user, result.workflow, result.site = (self.job_id, first.user, first.workflow, self.site)
        result.outcome, result.state, result.events = self.outcome, self.word, self.events
        result.exit_code, result.signal = self.exit_code, self.signal
        if self.word == "DAGMAN_FINISHED" and self.outcome == "cancelled" and self.timeline.state:
            self.timeline.stop(result.time, REMOVED)
        self.timeline.fill(result)
        if self.timeline.state is None and self.decided and self.outcome not in OPEN and not self.job_id:
            result.end_time = result.time
        pre_end = self._first_time("PRE_SCRIPT_TERMINATED", "PRE_SCRIPT_SUCCESS", "PRE_SCRIPT_FAILURE")
        result.pre_seconds = seconds_between(self.times.get("PRE_SCRIPT_STARTED"), pre_end)
        post_start = self.times.get("POST_SCRIPT_STARTED")
        post_end = self._first_time("POST_SCRIPT_TERMINATED", "POST_SCRIPT_SUCCESS", "POST_SCRIPT_FAILURE")
        result.post_seconds = seconds_between(post_start and max(post_start, result.end_time or post_start), post_end)
        return result


def in_log_order(events: Iterable[Event]) -> list[Event]:
    """Without the copies that a log which lost its first lines repeats under a new identity."""
    ordered = sorted(events, key=lambda e: (e.log_start or e.time, e.log or "", e.position or 0, e.time))
    first: dict[tuple[str | None, int], Event] = {}
    for event in ordered:
        first.setdefault((event.raw, event.rank), event)
    return list(first.values())


def fold_node(events: Iterable[Event]) -> list[Lifecycle]:
    """`events` are one node's and its workflow's, in any order."""
    attempts: list[_Attempt] = []
    name, run = "", None
    for event in in_log_order(events):
        try:
            line = parse_line(event.raw or "")
        except ValueError:
            continue
        if line.node is None:
            run = line.job_id if line.event == "DAGMAN_STARTED" else run
            if attempts:
                attempts[-1].hear(event.time, line, run)
        elif line.event != "UN_READY":
            name = line.node
            if not attempts or not attempts[-1].takes(line, run):
                if attempts:
                    attempts[-1].overtaken()
                attempts.append(_Attempt({}, run))
            attempts[-1].firsts.setdefault(event.log, event)
            attempts[-1].add(event.time, line, run)
    return [attempt.record(name, number) for number, attempt in enumerate(attempts, 1)]

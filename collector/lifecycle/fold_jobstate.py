"""Computing the attempts of one DAG node from its lines in `jobstate.log` and the workflow's lines. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from collector.lifecycle.jobstate import JobstateLine, parse_line
from collector.lifecycle.timeline import CondorState, Timeline, Verdict, stated_seconds
from spool.records.event import Event
from spool.records.identity import entry_identity
from spool.records.lifecycle import Lifecycle, LifecycleEvent

#: The outcomes of an attempt that has not finished.
OPEN_OUTCOMES = ("pending", "running")

#: The events with which DAGMan decides an attempt's outcome. The last one counts, so a POST script overrides the job.
_OUTCOME_AFTER_EVENT = {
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
#: The events that can start an attempt.
_STARTING_EVENTS = frozenset({"PRE_SCRIPT_STARTED", "SUBMIT", "SUBMIT_FAILURE", "SUBMIT_FAILED"})
_EVENTS_BEFORE_SUBMIT = frozenset(
    {"PRE_SCRIPT_STARTED", "PRE_SCRIPT_TERMINATED", "PRE_SCRIPT_SUCCESS", "SUBMIT_FAILURE", "SUBMIT_FAILED"}
    | {"DAGMAN_SUBMIT", "CLUSTER_SUBMIT", "UNSUBMITTED"}
)
#: The code of JOB_FAILURE for a job that was removed. The codes from -1 to -_MAX_SIGNAL are signals.
_JOB_REMOVED_CODE = -1002
_MAX_SIGNAL = 64
#: Exit codes of DAGMan.
_DAG_REMOVED_CODE = 2
DAGMAN_WILL_RESTART_CODE = 3
_AWS_BATCH_COLUMNS = 4


def condor_cluster_of(job_id: str | None) -> str | None:
    """Return the first part of a job id, which all processes of one submission share."""
    return job_id and job_id.partition(".")[0]


def job_is_over(attempt: Lifecycle) -> bool:
    """Return whether an attempt's job has left its slot for the last time. Its POST script may still be running."""
    return attempt.outcome not in OPEN_OUTCOMES or attempt.state == "POST_SCRIPT_STARTED"


def _code_text(line: JobstateLine) -> str | None:
    return None if line.code is None else str(line.code)


@dataclass
class _AttemptBuilder:
    """Collects the lines of one attempt."""

    #: The job id of the DAGMan process that wrote the attempt's latest line.
    dagman_id: str | None
    #: The attempt's first record in each log, because a rotated log can be found after its successor.
    first_records: dict[str | None, Event] = field(default_factory=dict)
    sequence_number: str | None = None
    job_id: str | None = None
    site: str | None = None
    verdict: Verdict = field(default=Verdict("pending", None))
    #: Whether the verdict comes from `_OUTCOME_AFTER_EVENT`, and not from the job's state.
    is_decided: bool = False
    #: The verdict at the time when DAGMan exited, which a restart of DAGMan restores. None while DAGMan runs.
    verdict_at_dagman_exit: Verdict | None = None
    exit_code: int | None = None
    signal: int | None = None
    timeline: Timeline = field(default_factory=Timeline)
    #: The latest time of each event, by name.
    event_times: dict[str, datetime] = field(default_factory=dict)
    events: list[LifecycleEvent] = field(default_factory=list)
    #: The number of changes that added no event. They must raise the revision too.
    extra_revisions: int = 0

    @property
    def is_open(self) -> bool:
        return self.verdict.outcome in OPEN_OUTCOMES

    @property
    def _is_past_submit(self) -> bool:
        """Whether the attempt has gone so far that another PRE script or submit must belong to a new attempt."""
        gave_up = self.is_decided and self.verdict_at_dagman_exit is not None
        return gave_up or not _EVENTS_BEFORE_SUBMIT.issuperset(self.event_times)

    def owns(self, line: JobstateLine, dagman_id: str | None) -> bool:
        """Return whether a line of this node belongs to this attempt. If not, it starts the next attempt."""
        starts_again = line.event in _STARTING_EVENTS and self._is_past_submit
        if line.sequence_number and self.sequence_number:
            # In a forced rerun, a new DAGMan process counts from 1 again.
            is_forced_rerun = starts_again and dagman_id != self.dagman_id
            return line.sequence_number == self.sequence_number and not is_forced_rerun
        if line.job_id and self.job_id:
            return condor_cluster_of(line.job_id) == condor_cluster_of(self.job_id)
        return not starts_again

    def add_node_line(self, record: Event, line: JobstateLine, dagman_id: str | None) -> None:
        time = record.time
        self.first_records.setdefault(record.log, record)
        self.dagman_id = dagman_id
        self.verdict_at_dagman_exit = None
        self.sequence_number = self.sequence_number or line.sequence_number
        self.job_id = self.job_id or line.job_id
        self.site = self.site or line.site
        self.event_times[line.event] = time
        self.events.append(LifecycleEvent(time, line.event, line.job_id, _code_text(line)))
        old_state = self.timeline.state
        self.timeline.add_event(time, line.event, line.job_id)
        if line.event in _OUTCOME_AFTER_EVENT:
            self.verdict = Verdict(_OUTCOME_AFTER_EVENT[line.event], line.event)
            self.is_decided = True
            if line.event in ("JOB_SUCCESS", "JOB_FAILURE"):
                self._end_job(time, line)
        elif self.timeline.state:
            self._follow_job_state(line.event, old_state)
        elif not self.is_decided:
            self.verdict = Verdict("pending", line.event)

    def _follow_job_state(self, event: str, old_state: CondorState | None) -> None:
        """Take the outcome from the job's state, unless DAGMan has decided it since the job was submitted."""
        if "POST_SCRIPT_STARTED" in self.event_times:
            return
        if self.is_decided and old_state is not None and self.timeline.has_ended:
            return
        deciding_event = event if self.timeline.state != old_state else self.verdict.state
        self.verdict = Verdict(self.timeline.outcome, deciding_event)
        self.is_decided = False

    def _end_job(self, time: datetime, line: JobstateLine) -> None:
        self.timeline.end_all_processes(time, CondorState.TERMINATED)
        code = line.code
        if line.event == "JOB_SUCCESS" and line.column_count != _AWS_BATCH_COLUMNS:
            code = 0
        if code is None:
            return
        if code == _JOB_REMOVED_CODE:
            self.verdict = Verdict("cancelled", line.event)
        elif code >= 0:
            self.exit_code = code
        elif -code <= _MAX_SIGNAL:
            self.signal = -code

    def add_workflow_line(self, time: datetime, line: JobstateLine, dagman_id: str | None) -> None:
        """Apply an exit or a restart of DAGMan. These change the outcome only of an unfinished attempt."""
        at_exit = self.verdict_at_dagman_exit
        if line.event == "DAGMAN_FINISHED" and line.code != DAGMAN_WILL_RESTART_CODE and at_exit is None:
            self.verdict_at_dagman_exit = self.verdict
            if not self.is_open:
                return
            self.verdict = Verdict("cancelled" if line.code == _DAG_REMOVED_CODE else "unknown", line.event)
        elif line.event == "DAGMAN_STARTED" and dagman_id == self.dagman_id and at_exit is not None:
            if at_exit.outcome not in OPEN_OUTCOMES:
                return
            self.verdict = at_exit
            self.verdict_at_dagman_exit = None
        else:
            return
        self.events.append(LifecycleEvent(time, line.event, detail=_code_text(line)))

    def close(self) -> None:
        """End the attempt because the node's next attempt has started."""
        if self.is_open:
            self.verdict = Verdict("unknown", self.verdict.state)
            self.extra_revisions += 1

    def _script_end(self, script: str) -> datetime | None:
        """Return the time at which the script `PRE` or `POST` ended."""
        for ending in ("TERMINATED", "SUCCESS", "FAILURE"):
            if time := self.event_times.get(f"{script}_SCRIPT_{ending}"):
                return time
        return None

    def build(self, node_name: str, attempt_number: int) -> Lifecycle:
        records = list(self.first_records.values())
        attempt_id, *other_ids = (entry_identity(record.raw or "", record.log or "", record.rank) for record in records)
        attempt = Lifecycle(
            time=self.events[-1].time,
            cluster=records[0].cluster,
            id=attempt_id.hex(),
            revision=len(self.events) + self.extra_revisions,
            supersedes=sorted(other_id.hex() for other_id in other_ids),
            source="jobstate",
            name=node_name,
            job_id=self.job_id,
            attempt=attempt_number,
            user=records[0].user,
            workflow=records[0].workflow,
            site=self.site,
            outcome=self.verdict.outcome,
            state=self.verdict.state,
            exit_code=self.exit_code,
            signal=self.signal,
            events=self.events,
        )
        if self.verdict == Verdict("cancelled", "DAGMAN_FINISHED") and self.timeline.state:
            self.timeline.end_all_processes(attempt.time, CondorState.REMOVED)
        self.timeline.fill_times(attempt)
        attempt.periods = [run.as_period(job_is_over(attempt)) for run in self.timeline.runs]
        never_submitted = self.timeline.state is None and not self.job_id
        if never_submitted and self.is_decided and not self.is_open:
            attempt.end_time = attempt.time
        attempt.pre_seconds = stated_seconds(self.event_times.get("PRE_SCRIPT_STARTED"), self._script_end("PRE"))
        post_start = self.event_times.get("POST_SCRIPT_STARTED")
        if post_start and attempt.end_time:
            post_start = max(post_start, attempt.end_time)
        attempt.post_seconds = stated_seconds(post_start, self._script_end("POST"))
        return attempt


def _in_log_order(records: Iterable[Event]) -> list[Event]:
    """Sort records in the order of their logs, and remove duplicates.

    A log that loses its first lines gets a new identity, so its remaining lines are archived a second time.
    """

    def sort_key(record: Event) -> tuple[datetime, str, int, datetime]:
        return record.log_start or record.time, record.log or "", record.position or 0, record.time

    distinct: dict[tuple[str | None, int], Event] = {}
    for record in sorted(records, key=sort_key):
        distinct.setdefault((record.raw, record.rank), record)
    return list(distinct.values())


def fold_jobstate(records: Iterable[Event]) -> list[Lifecycle]:
    """Return a node's attempts, from the event records of the node and of its workflow in any order."""
    attempts: list[_AttemptBuilder] = []
    node_name = ""
    dagman_id = None
    for record in _in_log_order(records):
        try:
            line = parse_line(record.raw or "")
        except ValueError:
            continue
        if line.node is None:
            if line.event == "DAGMAN_STARTED":
                dagman_id = line.job_id
            if attempts:
                attempts[-1].add_workflow_line(record.time, line, dagman_id)
        elif line.event != "UN_READY":
            node_name = line.node
            if not attempts or not attempts[-1].owns(line, dagman_id):
                if attempts:
                    attempts[-1].close()
                attempts.append(_AttemptBuilder(dagman_id))
            attempts[-1].add_node_line(record, line, dagman_id)
    return [attempt.build(node_name, number) for number, attempt in enumerate(attempts, 1)]

"""Why an attempt ended, according to its scheduler."""

from collections.abc import Iterator

from collector.archive.reader import RecordReader
from collector.formatting import duration
from collector.jobs.explain.failed import STOP_SIGNALS, script_failure
from collector.jobs.explain.node_failure import node_down_nearby, node_failure, prolog_failure
from collector.jobs.explain.statement import ENDED, Statement, quoted, scheduler_evidence
from collector.jobs.runs import CONDOR_SOURCES, REVOKED, JobAttempt
from spool.query import Query
from spool.records.event import Event
from spool.records.users import user_name

#: Slurm's controller, which knows the whole exit code, keeps an ended job for this long by default.
_MIN_JOB_AGE_SECONDS = 300
#: The kind and the text for the states that explain themselves.
_STATES = {
    "PREEMPTED": (
        "preempted",
        "It was preempted: Slurm stopped it to give its resources to a job with a higher priority. "
        "That is the site's policy for its partition or QOS, and not a fault of the job.",
    ),
    "REQUEUED": (
        "requeued",
        "It was requeued. Slurm does not record why: `scontrol requeue`, a preemption or a failed prolog can do that.",
    ),
    "DEADLINE": ("deadline", "Slurm ended it, because it could not finish before its --deadline."),
    "OUT_OF_MEMORY": ("out_of_memory", "It was killed for lack of memory."),
}
_OUTCOMES = {
    "succeeded": ("succeeded", "The job succeeded."),
    "requeued": ("requeued", "It was started again. The records do not say why."),
    "unknown": ("unknown", "How the job ended was not recorded."),
    REVOKED: (REVOKED, "Another cluster of the federation took the job."),
}


def scheduler_causes(reader: RecordReader, run: JobAttempt, outcome: str) -> Iterator[Statement]:
    """Yield nothing for an attempt that has not ended."""
    evidence = scheduler_evidence(run)
    if run.state in ("NODE_FAIL", "BOOT_FAIL"):
        yield from node_failure(reader, run)
    elif _may_be_due_to_prolog(run) and (statement := prolog_failure(reader, run)):
        yield statement
    elif run.state in _STATES:
        yield Statement(ENDED, *_STATES[run.state], evidence)
    elif outcome in _OUTCOMES:
        yield Statement(ENDED, *_OUTCOMES[outcome], evidence)
    elif outcome == "timeout":
        limit = f" of {duration(run.limit_seconds)}" if run.limit_seconds else ""
        text = f"It reached its time limit{limit}, and Slurm stopped it. Request more --time, or write checkpoints."
        yield Statement(ENDED, "timeout", text, evidence)
    elif outcome == "cancelled":
        yield _cancellation(reader, run)
    elif outcome == "failed":
        yield script_failure(run, _is_exit_code_exact(reader, run))
        if run.source == "slurm":
            yield from node_down_nearby(reader, run)


def _may_be_due_to_prolog(run: JobAttempt) -> bool:
    """After a failed prolog, Slurm requeues a job, or else cancels it as root."""
    is_cancelled_by_slurm = run.state == "CANCELLED" and run.lifecycle and not run.lifecycle.cancelled_by
    return bool(is_cancelled_by_slurm) or run.state == "REQUEUED"


def _end_events(reader: RecordReader, run: JobAttempt) -> list[Event]:
    """Return the polled changes that ended the attempt. They have facts that its lifecycle lacks."""
    if run.end is None:
        return []
    query = Query(clusters=reader.config.all_cluster_names(run.cluster), job=run.job_id, start=run.end, end=run.end + 1)
    return [event for event in reader.records(query, Event) if event.job and not event.job.step]


def _is_exit_code_exact(reader: RecordReader, run: JobAttempt) -> bool:
    """Return whether anything but sacct gave the exit code."""
    if run.source != "slurm" or (run.lifecycle and any(hooks.epilog_time for hooks in run.lifecycle.hooks)):
        return True
    delays = ((event.seen - event.time).total_seconds() for event in _end_events(reader, run) if event.seen)
    return any(0 <= delay < _MIN_JOB_AGE_SECONDS for delay in delays)


def _cancellation(reader: RecordReader, run: JobAttempt) -> Statement:
    evidence, lifecycle = scheduler_evidence(run), run.lifecycle
    if run.source in CONDOR_SOURCES:
        reason = next((event.detail for event in reversed(lifecycle.events if lifecycle else ()) if event.detail), None)
        text = f"It was removed. The last reason in its log is {quoted(reason)}." if reason else "It was removed."
        return Statement(ENDED, "cancelled", text, evidence)
    when = "" if run.start else " before it started"
    if lifecycle and (uid := lifecycle.cancelled_by) is not None:
        text = f"It was cancelled{when} by {_canceller(reader, run, uid)}."
        return Statement(ENDED, "cancelled", text, f"{evidence} by {uid}")
    if run.signal and run.signal not in STOP_SIGNALS:  # Slurm's state for a crash of what srun ran without a script
        return script_failure(run, is_exit_code_exact=True)
    text = f"It was cancelled{when}. The records do not say by whom."
    if lifecycle and lifecycle.dependency and not run.start:
        text = f"It was cancelled{when}, but not by a user. Slurm can do that when a dependency can never be met."
    return Statement(ENDED, "cancelled", text, evidence)


def _canceller(reader: RecordReader, run: JobAttempt, uid: int) -> str:
    owner_uids = {event.job.uid for event in _end_events(reader, run) if event.job and event.job.uid is not None}
    if uid in owner_uids:
        return f"its owner, {run.user}" if run.user else "its owner"
    if uid == 0:
        return "root: an administrator, or a script of the site. Slurm does not record why"
    # This machine's names apply only if it has the cluster's users.
    if any(user_name(owner_uid) == run.user for owner_uid in owner_uids):
        return f"another user, {user_name(uid)} (uid {uid})"
    return f"{'another' if owner_uids else 'the'} user with uid {uid}"

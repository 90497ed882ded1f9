"""Why an attempt waited."""

import math
import re
from collections.abc import Callable, Iterator

from collector.formatting import duration
from collector.jobs.explain.pending_reasons import NO_REASON, NOT_ELIGIBLE, meaning_of
from collector.jobs.explain.statement import WAITED, Statement, quoted
from collector.jobs.explain.waits import Wait
from collector.jobs.reused_ids import last_use
from collector.jobs.runs import CONDOR_SOURCES, JobAttempt

#: A shorter wait without a known reason is not worth a statement.
_NOTABLE_SECONDS = 60
_MAX_DEPENDENCIES = 3
_CONDITION = re.compile(r"(after[a-z]*)((?::[0-9_*+]+)+)")
_JOB_IN_CONDITION = re.compile(r":([0-9]{1,18}(?:_[0-9]{1,18})?)")
_REQUIREMENTS = {
    "after": "to start",
    "afterany": "to end",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "aftercorr": "to succeed in the task with the same index",
}
_OUTCOMES = {
    "running": "is running",
    "pending": "is pending",
    "cancelled": "was cancelled",
    "timeout": "reached its time limit",
    "succeeded": "succeeded",
    "failed": "failed",
}

#: Returns the attempts that a job ID stands for in the same cluster, as far as the reader may see them.
OtherJobs = Callable[[str], list[JobAttempt]]


def why_it_waited(run: JobAttempt, waits: list[Wait], other_jobs: OtherJobs) -> Iterator[Statement]:
    if run.source in CONDOR_SOURCES:
        yield from _condor_holds(run)
    is_pending = any(wait.ongoing for wait in waits)
    if is_pending and len(waits) > 1:
        total = duration(sum(wait.seconds for wait in waits))
        yield Statement(WAITED, "pending", f"It has been pending for {total} so far.", "Slurm's submit time")
    for wait in waits:
        if wait.ongoing or wait.reason not in (NO_REASON, NOT_ELIGIBLE) or wait.seconds >= _NOTABLE_SECONDS:
            yield _statement_of(wait)
    if run.lifecycle and run.lifecycle.dependency:
        yield from _dependencies(run, run.lifecycle.dependency, other_jobs, is_pending)


def _statement_of(wait: Wait) -> Statement:
    meaning, length = meaning_of(wait.reason), duration(wait.seconds)
    text = f"It waited {length} {meaning.text}."
    if wait.ongoing:
        text = f"It is still pending. So far it has waited {length} {meaning.text}."
        if meaning.kind in ("dependency_failed", "invalid_request"):
            text += " It will not start like this. Change it with `scontrol update`, or cancel it and submit it again."
    is_polled = wait.reason not in (NO_REASON, NOT_ELIGIBLE)
    evidence = f"Slurm's pending reason {wait.reason}" if is_polled else "Slurm's submit, eligible and start times"
    return Statement(WAITED, meaning.kind, text, evidence)


def _condor_holds(run: JobAttempt) -> Iterator[Statement]:
    if run.lifecycle and run.lifecycle.hold_reasons:
        length = f" for {duration(run.lifecycle.held_seconds)}" if run.lifecycle.held_seconds else ""
        text = f"It was held{length}. The last reason was {quoted(run.lifecycle.hold_reasons[-1])}."
        yield Statement(WAITED, "held", text, "the job's log")


def _dependencies(run: JobAttempt, dependency: str, other_jobs: OtherJobs, is_pending: bool) -> Iterator[Statement]:
    """Yield what has become of the first few jobs that the attempt depends on."""
    needs, verb = ("needs", "is") if is_pending else ("needed", "was")
    conditions = [
        (condition, job_id)
        for condition, job_ids in _CONDITION.findall(dependency)
        for job_id in _JOB_IN_CONDITION.findall(job_ids)
    ]
    for condition, job_id in conditions[:_MAX_DEPENDENCIES]:
        # A later job that reuses the ID cannot be meant.
        latest_submit = run.start or run.end or math.inf
        others = last_use([other for other in other_jobs(job_id) if other.begin <= latest_submit])
        name = f" ({quoted(others[-1].name)})" if others and others[-1].name else ""
        text = f"It {needs} job {job_id}{name} {_REQUIREMENTS.get(condition, 'to end')}. {_outcome_of(others)}"
        yield Statement(WAITED, "depends_on", text, f"--dependency={condition}:{job_id}")
    has_alternatives = "?" in dependency
    if len(conditions) > _MAX_DEPENDENCIES or "singleton" in dependency or has_alternatives or not conditions:
        text = f"Its whole dependency {verb} {quoted(dependency)}."
        if has_alternatives:
            text += f" Any one of its conditions {verb} enough."
        yield Statement(WAITED, "depends_on", text, "Slurm's job record")


def _outcome_of(attempts: list[JobAttempt]) -> str:
    """Say how a job has done. For an array, that is the first outcome in _OUTCOMES that is not a success."""
    outcomes = {run.full_id: run.outcome for run in attempts}
    if not outcomes:
        return "No record of that job was found among those that you can see."
    unsuccessful = [outcome for outcome in _OUTCOMES if outcome != "succeeded" and outcome in outcomes.values()]
    if len(outcomes) > 1 and unsuccessful:
        return f"At least one of its parts {_OUTCOMES[unsuccessful[0]]}."
    return f"That job {_OUTCOMES.get(attempts[-1].outcome, 'has no known outcome')}."

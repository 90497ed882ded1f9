"""Filling an attempt from single rows of a Slurm job or step. No I/O."""

import itertools
from datetime import datetime

from collector.lifecycle.slurm_ids import slurm_attempt_id
from collector.lifecycle.timeline import seconds_between
from slurm import hostlist
from slurm.corrections import corrected_job
from slurm.details import ALL_DETAILS, merge_dependencies
from slurm.dumps.derived import with_derived_values
from slurm.states import LOST, PHASE_ENDED, PHASE_RUNNING, PHASE_WAITING, RESIZING, phase
from spool.records.event import Event, PolledJob
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Step
from spool.records.times import moment

_OUTCOME_OF_STATE = {
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "REVOKED": "revoked",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "REQUEUED": "requeued",
    RESIZING: "running",
    LOST: "unknown",
}
#: For all other states.
_OUTCOME_OF_PHASE = {PHASE_WAITING: "pending", PHASE_RUNNING: "running", PHASE_ENDED: "failed"}
#: The fields that a lifecycle copies from the last change that has them. squeue and sacct each show only some of them.
_DETAIL_FIELDS = sorted({"uid", *ALL_DETAILS} - {"dependency", "tres_usage"})


def time_or_none(seconds: int | None) -> datetime | None:
    return moment(seconds) if seconds else None


def attempt_from_row(job: PolledJob, time: datetime, cluster: str, batch_step: PolledJob | None = None) -> Lifecycle:
    """Return an attempt with all that the last row of its run says."""
    attempt = Lifecycle(time, cluster)
    attempt.id = slurm_attempt_id(job.job_id, job.submit)
    attempt.source = "slurm"
    attempt.job_id = str(job.job_id)
    attempt.name = job.name
    attempt.user = job.user
    attempt.account = job.account
    attempt.qos = job.qos
    attempt.site = job.partition
    attempt.state = job.state
    attempt.outcome = _OUTCOME_OF_STATE.get(job.state) or _OUTCOME_OF_PHASE[phase(job.state)]
    attempt.cancelled_by = job.cancelled_by
    attempt.signal = job.signal or (batch_step.signal if batch_step else None)
    # Slurm also shows exit code 0 for a job that Slurm itself ended, so 0 counts only for a completed job.
    if not attempt.signal and (job.exit_code or job.state == "COMPLETED"):
        attempt.exit_code = job.exit_code
    submit_time = time_or_none(job.submit)
    attempt.submit_time = None if job.submit_is_unknown else submit_time
    attempt.eligible_time = submit_time if job.eligible == job.submit else time_or_none(job.eligible)
    attempt.start_time = time_or_none(job.start)
    attempt.end_time = time_or_none(job.end)
    attempt.held_seconds = 0.0 if job.eligible == job.submit else None
    attempt.time_limit_minutes = job.time_limit_minutes
    attempt.hosts = hostlist.ranges(job.nodes or "")
    attempt.requested_resources = job.requested_resources
    attempt.allocated_resources = job.allocated_resources
    attempt.user_cpu_seconds = job.user_cpu_seconds
    attempt.system_cpu_seconds = job.system_cpu_seconds
    attempt.array_job_id = job.array_job_id
    attempt.array_task_id = job.array_task_id
    attempt.array_tasks = job.array_tasks
    attempt.het_job_id = job.het_job_id
    attempt.het_job_offset = job.het_job_offset
    return attempt


def attempt_from_only_row(event: Event, cluster: str) -> Lifecycle | None:
    """Return the attempt of a job that is one finished row of a dump. Return None for any other event.

    That is nearly every job of a dump without steps. The general fold gives the same result in twice the time.
    """
    row = event.job
    if not (event.dump and row and row.submit and row.end) or row.step or row.restarts or row.submit_is_unknown:
        return None
    if phase(row.state) != PHASE_ENDED or row.state == RESIZING:
        return None
    job = corrected_job(with_derived_values(row))
    if job.end != row.end:
        return None
    attempt = attempt_from_row(job, event.time, cluster)
    assert attempt.submit_time and attempt.end_time
    attempt.attempt = attempt.revision = 1
    attempt.events.append(LifecycleEvent(attempt.submit_time, "SUBMITTED"))
    if attempt.start_time:
        attempt.events.append(LifecycleEvent(attempt.start_time, "RUNNING"))
    attempt.events.append(LifecycleEvent(attempt.end_time, job.state))
    add_details(attempt, job)
    fill_suspended_seconds(attempt, job)
    fill_durations(attempt)
    return attempt


def add_details(attempt: Lifecycle, job: PolledJob) -> None:
    """Add the details of a row. Call this for each change of a run, in order."""
    attempt.first_array_tasks = attempt.first_array_tasks or job.array_tasks
    attempt.dependency = merge_dependencies(attempt.dependency, job.dependency)
    for name in _DETAIL_FIELDS:
        if (value := getattr(job, name)) is not None:
            setattr(attempt, name, value)


def step_of(job: PolledJob) -> Step:
    step = Step(
        step=job.step,
        name=job.name,
        state=job.state,
        start_time=time_or_none(job.start),
        end_time=time_or_none(job.end),
        exit_code=None if job.signal else job.exit_code,
        signal=job.signal,
        hosts=hostlist.ranges(job.nodes or ""),
        user_cpu_seconds=job.user_cpu_seconds,
        system_cpu_seconds=job.system_cpu_seconds,
        max_rss_kb=job.max_rss_kb,
        ave_rss_kb=job.ave_rss_kb,
        tasks=job.tasks,
        ave_cpu_seconds=job.ave_cpu_seconds,
        tres_usage=job.tres_usage,
    )
    if job.state == RESIZING:  # The step went on after the resize, but accounting never got its end or its usage.
        step.exit_code = None
        step.user_cpu_seconds = step.user_cpu_seconds or None
        step.system_cpu_seconds = step.system_cpu_seconds or None
    return step


def fill_suspended_seconds(attempt: Lifecycle, job: PolledJob) -> None:
    """Set the suspended time of an ended job. It comes from accounting, or else from the polled suspensions."""
    if not (job.start and job.end):
        return
    if job.suspended_seconds or job.accounted:
        attempt.suspended_seconds = float(job.suspended_seconds or 0)
        return
    suspensions = (
        seconds_between(event.time, next_event.time) or 0
        for event, next_event in itertools.pairwise(attempt.events)
        if event.event == "SUSPENDED"
    )
    attempt.suspended_seconds = float(round(sum(suspensions), 3))


def fill_durations(attempt: Lifecycle) -> None:
    attempt.queue_seconds = seconds_between(attempt.submit_time, attempt.start_time)
    elapsed_seconds = seconds_between(attempt.start_time, attempt.end_time)
    if elapsed_seconds is not None:
        attempt.run_seconds = max(elapsed_seconds - (attempt.suspended_seconds or 0), 0)

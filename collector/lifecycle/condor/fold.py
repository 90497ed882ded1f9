"""Computing an attempt from the events of its HTCondor jobs. No I/O."""

import os
from collections.abc import Iterable
from datetime import datetime
from operator import itemgetter

from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.jobs import CondorJob
from collector.lifecycle.condor.parsed import ParsedEvent
from collector.lifecycle.condor.resources import format_tres, total_resources
from collector.lifecycle.condor.usage import JobUsage, RunUsage, sum_cpu, usage_of
from collector.lifecycle.timeline import STATE_AFTER_EVENT, ExitStatus, Timeline, Verdict
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Period

_SKIP_EVENTS = ("PRESKIP", "DATAFLOW_JOB_SKIPPED")
#: These come every few minutes and change no state, so a lifecycle does not list them.
_PERIODIC_EVENTS = frozenset({"IMAGE_SIZE", "JOB_AD_INFORMATION", "ATTRIBUTE_UPDATE"})


def fold_condor_job(job: CondorJob, attempt_number: int = 1) -> Lifecycle:
    """Return the attempt of a job that no `jobstate.log` describes."""
    events = lifecycle_events([job])
    own_log_record = job.own_log_record
    attempt_id, *former_ids = job.attempt_ids
    attempt = Lifecycle(
        time=last_change_time(job),
        cluster=job.events[0].record.cluster,
        id=attempt_id,
        revision=len(events),
        supersedes=former_ids,
        source="condor",
        name=job.node_name,
        job_id=job.job_id,
        attempt=attempt_number,
        user=own_log_record.user if own_log_record else None,
        workflow=workflow_of(job),
        events=events,
    )
    runs = fill_details(attempt, [job])
    attempt.periods = periods_of(runs, job_is_over=False)
    attempt.outcome, attempt.state = fill_times_and_judge(attempt, [job])
    return attempt


def last_change_time(job: CondorJob) -> datetime:
    """Return the time of the last event that can change the job's record. A size update changes its peak memory."""
    listed = [event for event in job.events if event.name not in _PERIODIC_EVENTS] or job.events
    size_updates = [event for event in job.events if event.name == "IMAGE_SIZE"]
    return max(event.time for event in listed[-1:] + size_updates[-1:])


def periods_of(runs: list[RunUsage], job_is_over: bool) -> list[Period]:
    """Return a period for each run, in the order of their starts."""
    periods = []
    for usage in sorted(runs, key=lambda usage: usage.run.start):
        period = usage.run.as_period(job_is_over)
        usage.describe(period)
        periods.append(period)
    return periods


def workflow_of(job: CondorJob) -> str | None:
    """Return the path of the job's log. For a DAG node return its directory, which all the DAG's logs share."""
    path = job.own_log_record.workflow if job.own_log_record else None
    return os.path.dirname(path) if path and job.node_name else path


def dag_file_of(job: CondorJob) -> str | None:
    """Return the path of the DAG file, if the job is in DAGMan's own event log."""
    paths = sorted(record.workflow or "" for record in job.first_records)
    return next((path.removesuffix(".nodes.log") for path in paths if path.endswith(".nodes.log")), None)


def lifecycle_events(jobs: Iterable[CondorJob]) -> list[LifecycleEvent]:
    """Return the events that a lifecycle lists."""
    return [
        LifecycleEvent(event.time, event.name, job.job_id, _detail(event))
        for job, event in _in_time_order(jobs)
        if event.name not in _PERIODIC_EVENTS
    ]


def _in_time_order(jobs: Iterable[CondorJob]) -> list[tuple[CondorJob, ParsedEvent]]:
    """Return the events of several processes in order of time. The events of each process keep their order."""
    timed_events = []
    for job in jobs:
        sort_time = job.events[0].time
        for event in job.events:
            sort_time = max(sort_time, event.time)
            timed_events.append((sort_time, job, event))
    return [(job, event) for _, job, event in sorted(timed_events, key=itemgetter(0))]


def _exit_status(event: ParsedEvent) -> ExitStatus:
    """Return the exit code or the signal, whichever the event says is valid."""
    is_normal = event.ad.get("TerminatedNormally")
    signal = ads.amount(event.ad, "TerminatedBySignal")
    if signal and is_normal is not True:
        return ExitStatus(signal=signal)
    code = event.ad.get("ReturnValue")
    # -1 is HTCondor's value for "not set". Other negative codes come from Windows.
    if is_normal is not False and type(code) is int and code != -1 and abs(code) < 2**32:
        return ExitStatus(exit_code=code)
    return ExitStatus()


def _detail(event: ParsedEvent) -> str | None:
    status = _exit_status(event)
    if status.signal is not None:
        return f"signal {status.signal}"
    if status.exit_code is not None:
        return str(status.exit_code)
    for key in ("HoldReason", "Reason", "Message"):
        if reason := ads.text(event.ad, key):
            return reason
    return ads.execute_host(event.ad)


def fill_times_and_judge(attempt: Lifecycle, jobs: list[CondorJob]) -> Verdict:
    """Set the attempt's times, and return its outcome according to the event logs. Call `fill_details` first."""
    timeline = Timeline()
    all_events = _in_time_order(jobs)
    for job, event in all_events:
        timeline.add_event(event.time, event.name, job.job_id)
    timeline.fill_times(attempt)
    events = [event for _, event in all_events]
    names = [event.name for event in events]
    state = next((name for name in reversed(names) if name in STATE_AFTER_EVENT or name in _SKIP_EVENTS), None)
    if state in _SKIP_EVENTS:
        return Verdict("succeeded", state)
    if not timeline.has_ended:
        return Verdict(timeline.outcome, state)
    terminations = [event for event in events if event.name == "JOB_TERMINATED"]
    is_abnormal = any(event.ad.get("TerminatedNormally") is False for event in terminations)
    if attempt.signal or attempt.exit_code or is_abnormal:
        return Verdict("failed", state)
    if "JOB_ABORTED" in names:
        return Verdict("cancelled", state)
    return Verdict("succeeded" if attempt.exit_code == 0 else "unknown", state)


def fill_details(attempt: Lifecycle, jobs: list[CondorJob]) -> list[RunUsage]:
    """Set the hosts, hold reasons, exit status, resources and usage. Return the runs of all the jobs."""
    events = [event for job in jobs for event in job.events]
    hosts = (ads.execute_host(event.ad) for event in events if event.name in ("EXECUTE", "NODE_EXECUTE"))
    attempt.hosts = list(dict.fromkeys(filter(None, hosts)))
    hold_reasons = (ads.text(event.ad, "HoldReason") for event in events if event.name == "JOB_HELD")
    attempt.hold_reasons = list(dict.fromkeys(filter(None, hold_reasons)))
    _fill_exit_status(attempt, jobs)
    usages = [usage_of(job) for job in jobs]
    _fill_usage(attempt, usages)
    return [run for usage in usages for run in usage.runs]


def _fill_exit_status(attempt: Lifecycle, jobs: list[CondorJob]) -> None:
    """Set the status of the first process that failed. The exit code is 0 only if every process exited with 0."""
    by_job = [[event for event in job.events if event.name == "JOB_TERMINATED"] for job in jobs]
    terminations = sorted((event for events in by_job for event in events), key=lambda event: event.time)
    statuses = [_exit_status(event) for event in terminations]
    all_exited_with_zero = all(by_job) and all(status.exit_code == 0 for status in statuses)
    if failures := [status for status in statuses if status.is_failure]:
        attempt.exit_code, attempt.signal = failures[0]
    elif all_exited_with_zero and attempt.exit_code is None and attempt.signal is None:
        attempt.exit_code = 0


def _fill_usage(attempt: Lifecycle, usages: list[JobUsage]) -> None:
    """Set the totals over the attempt's processes."""
    attempt.requested_resources = format_tres(total_resources([usage.requested for usage in usages]))
    allocations = [usage.allocated for usage in usages if usage.runs or usage.allocated]
    attempt.allocated_resources = format_tres(total_resources(allocations))
    if cpu_times := [usage.cpu for usage in usages if usage.cpu]:
        attempt.user_cpu_seconds, attempt.system_cpu_seconds = sum_cpu(cpu_times)
    attempt.sent_bytes = _sum_of_known([usage.sent_bytes for usage in usages])
    attempt.received_bytes = _sum_of_known([usage.received_bytes for usage in usages])


def _sum_of_known(amounts: list[int | None]) -> int | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None

"""Computing an attempt from the events of its HTCondor jobs. No I/O."""

import os
from collections.abc import Iterable
from operator import itemgetter

from collector.lifecycle.condor import ad as ads
from collector.lifecycle.condor.jobs import CondorJob, ParsedEvent
from collector.lifecycle.timeline import STATE_AFTER_EVENT, ExitStatus, Timeline, Verdict
from spool.records.lifecycle import Lifecycle, LifecycleEvent

_SKIP_EVENTS = ("PRESKIP", "DATAFLOW_JOB_SKIPPED")
#: These come every few minutes and change no state, so a lifecycle does not list them.
_PERIODIC_EVENTS = frozenset({"IMAGE_SIZE", "JOB_AD_INFORMATION", "ATTRIBUTE_UPDATE"})


def fold_condor_job(job: CondorJob, attempt_number: int = 1) -> Lifecycle:
    """Return the attempt of a job that no `jobstate.log` describes."""
    events = lifecycle_events([job])
    own_log_record = job.own_log_record
    attempt_id, *former_ids = job.attempt_ids
    attempt = Lifecycle(
        time=(events or job.events)[-1].time,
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
    fill_details(attempt, [job])
    attempt.outcome, attempt.state = fill_times_and_judge(attempt, [job])
    return attempt


def workflow_of(job: CondorJob) -> str | None:
    """Return the path of the job's log. For a DAG node return its directory, which all the DAG's logs share."""
    path = job.own_log_record.workflow if job.own_log_record else None
    return os.path.dirname(path) if path and job.node_name else path


def dag_file_of(job: CondorJob) -> str | None:
    """Return the path of the DAG file, if the job is in DAGMan's own event log."""
    paths = sorted(record.workflow or "" for record in job.first_records)
    return next((path.removesuffix(".nodes.log") for path in paths if path.endswith(".nodes.log")), None)


def lifecycle_events(jobs: Iterable[CondorJob]) -> list[LifecycleEvent]:
    """Return the events of several processes in order of time. The events of each process keep their order."""
    timed_events = []
    for job in jobs:
        sort_time = job.events[0].time
        for event in job.events:
            sort_time = max(sort_time, event.time)
            if event.name not in _PERIODIC_EVENTS:
                timed_events.append((sort_time, LifecycleEvent(event.time, event.name, job.job_id, _detail(event))))
    return [event for _, event in sorted(timed_events, key=itemgetter(0))]


def _execute_host(event: ParsedEvent) -> str | None:
    address = ads.parse_address(ads.text(event.ad, "ExecuteHost") or "")
    return address.alias or address.host or None


def _exit_status(event: ParsedEvent) -> ExitStatus:
    return ExitStatus(exit_code=ads.amount(event.ad, "ReturnValue"), signal=ads.amount(event.ad, "TerminatedBySignal"))


def _detail(event: ParsedEvent) -> str | None:
    status = _exit_status(event)
    if status.signal is not None:
        return f"signal {status.signal}"
    if status.exit_code is not None:
        return str(status.exit_code)
    for key in ("HoldReason", "Reason", "Message"):
        if reason := ads.text(event.ad, key):
            return reason
    return _execute_host(event)


def fill_times_and_judge(attempt: Lifecycle, jobs: list[CondorJob]) -> Verdict:
    """Set the attempt's times, and return its outcome according to the event logs. Call `fill_details` first."""
    timeline = Timeline()
    events = lifecycle_events(jobs)
    for event in events:
        timeline.add_event(event.time, event.event, event.job_id)
    timeline.fill_times(attempt)
    names = [event.event for event in events]
    state = next((name for name in reversed(names) if name in STATE_AFTER_EVENT or name in _SKIP_EVENTS), None)
    if state in _SKIP_EVENTS:
        return Verdict("succeeded", state)
    if timeline.has_ended and (attempt.signal or attempt.exit_code):
        return Verdict("failed", state)
    if timeline.has_ended and attempt.exit_code == 0:
        return Verdict("cancelled" if "JOB_ABORTED" in names else "succeeded", state)
    return Verdict(timeline.outcome, state)


def fill_details(attempt: Lifecycle, jobs: list[CondorJob]) -> None:
    """Set the hosts, hold reasons, exit status and usage. Of several processes, the first to fail gives the status."""
    events = [event for job in jobs for event in job.events]
    hosts = (_execute_host(event) for event in events if event.name == "EXECUTE")
    attempt.hosts = list(dict.fromkeys(filter(None, hosts)))
    hold_reasons = (ads.text(event.ad, "HoldReason") for event in events if event.name == "JOB_HELD")
    attempt.hold_reasons = list(dict.fromkeys(filter(None, hold_reasons)))
    terminations = sorted((event for event in events if event.name == "JOB_TERMINATED"), key=lambda event: event.time)
    statuses = [_exit_status(event) for event in terminations]
    if failures := [status for status in statuses if status.is_failure]:
        attempt.exit_code, attempt.signal = failures[0]
    elif statuses and attempt.exit_code is None and attempt.signal is None:
        attempt.exit_code = statuses[0].exit_code
    for job in jobs:
        _add_job_usage(attempt, job)


def _add_job_usage(attempt: Lifecycle, job: CondorJob) -> None:
    """Add the totals from a job's termination event. If it has none, add what each of its evictions reported."""
    if terminations := [event for event in job.events if event.name == "JOB_TERMINATED"]:
        _add_usage(attempt, terminations[-1].ad, "TotalRemoteUsage", "TotalSentBytes", "TotalReceivedBytes")
        return
    for event in job.events:
        if event.name == "JOB_EVICTED":
            _add_usage(attempt, event.ad, "RunRemoteUsage", "SentBytes", "ReceivedBytes")


def _add_usage(attempt: Lifecycle, ad: ads.Ad, cpu_key: str, sent_key: str, received_key: str) -> None:
    if usage := ads.parse_usage(ad.get(cpu_key)):
        attempt.user_cpu_seconds = (attempt.user_cpu_seconds or 0) + usage.user.total_seconds
        attempt.system_cpu_seconds = (attempt.system_cpu_seconds or 0) + usage.system.total_seconds
    if (sent_bytes := ads.amount(ad, sent_key)) is not None:
        attempt.sent_bytes = (attempt.sent_bytes or 0) + sent_bytes
    if (received_bytes := ads.amount(ad, received_key)) is not None:
        attempt.received_bytes = (attempt.received_bytes or 0) + received_bytes

"""Joining an attempt from a DAG's `jobstate.log` with its jobs from the event logs. No I/O."""

from collections import Counter, defaultdict, deque

from msgspec.structs import replace

from collector.lifecycle.condor.fold import (
    fill_details,
    fill_times_and_judge,
    last_change_time,
    lifecycle_events,
    periods_of,
    workflow_of,
)
from collector.lifecycle.condor.jobs import CondorJob
from collector.lifecycle.condor.usage import RunUsage
from collector.lifecycle.fold_jobstate import job_is_over
from collector.lifecycle.timeline import STATE_AFTER_EVENT, Timeline
from spool.records.lifecycle import Lifecycle, LifecycleEvent

#: How far apart the two logs may place one job. DAGMan copies the events' times, but monitord's may differ a little.
_MAX_GAP_SECONDS = 120
#: How the names of the events end with which DAGMan itself decides an outcome, such as POST_SCRIPT_FAILURE.
_DAGMAN_VERDICT_SUFFIXES = ("_SUCCESS", "_FAILURE", "_STARTED", "SKIP", "SKIPPED")


def _gap_seconds(attempt: Lifecycle, job: CondorJob) -> float | None:
    """Return the time between the attempt's events and the job's. None if they are not about the same job id."""
    job_id = job.job_id
    times = [event.time for event in attempt.events if event.job_id == job_id]
    if not times or job.node_name not in (None, attempt.name):
        return None
    seconds_after_job = (min(times) - job.events[-1].time).total_seconds()
    seconds_before_job = (job.events[0].time - max(times)).total_seconds()
    return max(seconds_after_job, seconds_before_job, 0)


def find_attempt_of(job: CondorJob, attempts: list[Lifecycle]) -> Lifecycle | None:
    """Return the attempt that a job belongs to, if any.

    For logs in one directory, the job id and the node's name are enough. So those are joined even if the time zone
    of the event log is configured wrongly.
    """
    gaps = [(gap, index) for index, attempt in enumerate(attempts) if (gap := _gap_seconds(attempt, job)) is not None]
    if not gaps:
        return None
    gap_seconds, index = min(gaps)
    nearest = attempts[index]
    return nearest if gap_seconds <= _MAX_GAP_SECONDS or workflow_of(job) == nearest.workflow else None


def join(attempt: Lifecycle, jobs: list[CondorJob]) -> None:
    """Add the information from the event logs to an attempt from `jobstate.log`."""
    condor_events = lifecycle_events(jobs)
    runs = fill_details(attempt, jobs)
    # The event logs' times are used unless those logs are behind jobstate.log.
    if _count_state_changes(condor_events) >= _count_state_changes(attempt.events):
        verdict = fill_times_and_judge(attempt, jobs)
        if verdict.outcome != "unknown" and not _dagman_decides(attempt):
            attempt.outcome, attempt.state = verdict
        attempt.periods = periods_of(runs, job_is_over(attempt))
    else:
        _describe_jobstate_periods(attempt, runs)
    attempt.events = _merge_events(attempt.events, condor_events)
    attempt.time = max(attempt.time, *(event.time for event in attempt.events), *map(last_change_time, jobs))
    attempt.revision += len(condor_events)
    attempt.supersedes = sorted({*attempt.supersedes, *(old_id for job in jobs for old_id in job.attempt_ids)})


def _describe_jobstate_periods(attempt: Lifecycle, runs: list[RunUsage]) -> None:
    """Add the hosts and usage to those periods from `jobstate.log` that the event logs have too."""
    timeline = Timeline()  # A period does not say which process it belongs to, so the runs are computed again.
    for event in attempt.events:
        timeline.add_event(event.time, event.event, event.job_id)
    periods_by_process = defaultdict(list)
    for run, period in zip(timeline.runs, attempt.periods, strict=False):
        periods_by_process[run.process].append(period)
    for usage in runs:
        periods = periods_by_process[usage.run.process]
        gaps = [abs((period.start_time - usage.run.start).total_seconds()) for period in periods]
        if gaps and min(gaps) <= _MAX_GAP_SECONDS:
            usage.describe(periods.pop(gaps.index(min(gaps))))


def _count_state_changes(events: list[LifecycleEvent]) -> int:
    return sum(event.event in STATE_AFTER_EVENT for event in events)


def _dagman_decides(attempt: Lifecycle) -> bool:
    """Return whether the outcome from `jobstate.log` takes precedence over the one from the event logs.

    DAGMan's verdict on the node always does. DAGMan's own exit does only until an event log shows the job's end.
    """
    if attempt.state == "DAGMAN_FINISHED":
        return not attempt.end_time
    return (attempt.state or "").endswith(_DAGMAN_VERDICT_SUFFIXES)


def _merge_events(jobstate_events: list[LifecycleEvent], condor_events: list[LifecycleEvent]) -> list[LifecycleEvent]:
    """Return the jobstate events with the event logs' details. Events that only those logs have are added by time."""
    details: dict[tuple[str, str | None], deque[str | None]] = defaultdict(deque)
    for event in condor_events:
        details[event.event, event.job_id].append(event.detail)
    merged = []
    for event in jobstate_events:
        if unused_details := details[event.event, event.job_id]:
            event = replace(event, detail=unused_details.popleft() or event.detail)
        merged.append(event)
    unmatched_counts = Counter((event.event, event.job_id) for event in jobstate_events)
    for event in condor_events:
        if unmatched_counts[event.event, event.job_id]:
            unmatched_counts[event.event, event.job_id] -= 1
            continue
        index = len(merged)
        while index and merged[index - 1].time > event.time:
            index -= 1
        merged.insert(index, event)
    return merged

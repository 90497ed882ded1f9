"""One node's states, jobs, reboots, hardware errors and sampling gaps as one list of events."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from collector.formatting import counted, duration
from collector.jobs.stats import JobStats
from collector.nodes.one_node import NodeHistory
from collector.nodes.status import NodeState, NodeStatus
from spool.records.hardware import Hardware
from spool.records.times import HOUR, moment

_MAX_MESSAGE_LENGTH = 200


class EventKind(StrEnum):
    """Events of the same second are listed in this order."""

    HARDWARE_ERROR = "hardware_error"
    JOB_END = "job_end"
    STATE = "state"
    SAMPLING_GAP = "sampling_gap"
    REBOOT = "reboot"
    JOB_START = "job_start"


class NodeEvent(Struct):
    time: datetime
    event: EventKind
    detail: str
    #: How long a state or a gap lasted within the range.
    seconds: int | None = None
    job_id: str | None = None


def events_of(history: NodeHistory) -> list[NodeEvent]:
    events = [*_state_events(history), *_job_events(history), *_fault_events(history.faults)]
    events += [NodeEvent(moment(time), EventKind.REBOOT, "The node booted") for time in history.boot_times]
    for gap in history.gaps:
        detail = f"No samples for {_length_text(history, gap.start, gap.end)}: {'; '.join(gap.reasons)}"
        events.append(NodeEvent(moment(gap.start), EventKind.SAMPLING_GAP, detail, round(gap.end - gap.start)))
    order = list(EventKind)
    return sorted(events, key=lambda event: (event.time, order.index(event.event)))


def reason_text(status: NodeStatus) -> str:
    """Return what follows a state, as in `: bad DIMM (set by root)`."""
    if status.state == NodeState.UNKNOWN:
        return ": no state from Slurm was recorded"
    author = f" (set by {status.set_by})" if status.set_by else ""
    return f": {status.reason}{author}" if status.reason else ""


def job_text(job: JobStats) -> str:
    """Return a job's ID, user and name, as in `42 (ann, relax)`."""
    details = ", ".join(filter(None, (job.user, job.name)))
    return f"{job.full_id} ({details})" if details else job.full_id


def _length_text(history: NodeHistory, start: float, end: float) -> str:
    is_cut = start <= history.start or end >= history.end
    return f"at least {duration(end - start)}" if is_cut else duration(end - start)


def _state_events(history: NodeHistory) -> Iterator[NodeEvent]:
    for start, end, status in history.states:
        detail = f"{status.state} for {_length_text(history, start, end)}{reason_text(status)}"
        yield NodeEvent(moment(start), EventKind.STATE, detail, round(end - start))


def _job_events(history: NodeHistory) -> Iterator[NodeEvent]:
    for job in history.jobs:
        start, end = history.run_of(job)
        detail = job_text(job)
        if len(job.nodes) > 1:
            detail += f" on {len(job.nodes):,} nodes"
        if start < history.start:
            detail += f", already running for {duration(history.start - start)}"
        yield NodeEvent(moment(max(start, history.start)), EventKind.JOB_START, detail, job_id=job.full_id)
        if job.end_time and end <= history.end:
            detail = f"{job_text(job)} {job.state or job.outcome}"
            if job.state == "FAILED" and (job.signal or job.exit_code):
                detail += f", signal {job.signal}" if job.signal else f", exit code {job.exit_code}"
            yield NodeEvent(job.end_time, EventKind.JOB_END, detail, job_id=job.full_id)


def _fault_events(faults: list[Hardware]) -> Iterator[NodeEvent]:
    """Yield an event for each fault, with those like it in the next hour. A failing part can log thousands."""
    bursts: list[list[Hardware]] = []
    latest: dict[tuple[str | None, ...], list[Hardware]] = {}
    for fault in faults:
        key = fault.kind, fault.component, fault.severity, fault.job_id
        if key not in latest or (fault.time - latest[key][0].time).total_seconds() >= HOUR:
            latest[key] = []
            bursts.append(latest[key])
        latest[key].append(fault)
    for first, *others in bursts:
        detail = " ".join(filter(None, (first.severity, first.kind, first.component)))
        if first.message:
            detail += f": {first.message[:_MAX_MESSAGE_LENGTH]}"
        if others:
            detail += f" (and {counted(len(others), 'more fault')} like it within an hour)"
        yield NodeEvent(first.time, EventKind.HARDWARE_ERROR, detail, job_id=first.job_id)

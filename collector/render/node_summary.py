"""What one node's text, page and JSON have in common."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from collector.formatting import amount, clock, counted, duration, size
from collector.nodes.interval_rows import interval_row
from collector.nodes.load import LoadPoint
from collector.nodes.one_node import NodeHistory
from collector.nodes.timeline import events_of, job_text, reason_text
from spool.records.times import moment

#: A label and its text.
Fact = tuple[str, str]

_MAX_LISTED_JOBS = 10


def title(history: NodeHistory) -> str:
    return f"Node {history.node} of {history.cluster}"


def facts(history: NodeHistory, zone: tzinfo | None) -> Iterator[Fact]:
    yield "Period", f"{clock(moment(history.start), zone)} to {clock(moment(history.end), zone)}"
    capacity = history.capacity
    parts = (
        capacity.cpus and counted(capacity.cpus, "CPU"),
        capacity.memory_kb and size(capacity.memory_kb),
        capacity.gpus and f"{capacity.gpus:g} {'GPU' if capacity.gpus == 1 else 'GPUs'}",
    )
    yield "Capacity", ", ".join(part for part in parts if part) or "unknown"
    seconds: Counter[str] = Counter()
    for start, end, status in history.states:
        seconds[status.state] += round(end - start)
    yield "States", ", ".join(f"{state} {duration(total)}" for state, total in seconds.most_common()) or "unknown"
    outcomes = Counter(job.outcome for job in history.jobs)
    yield "Jobs", ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()) or "none recorded"


def facts_at(history: NodeHistory, time: float, zone: tzinfo | None) -> Iterator[Fact]:
    status = history.state_at(time).status
    since = f", since {clock(moment(status.reason_time), zone)}" if status.reason_time else ""
    yield "State", f"{status.state}{reason_text(status)}{since}"
    jobs = history.jobs_at(time)
    listed = ", ".join(map(job_text, jobs[:_MAX_LISTED_JOBS])) or "none recorded"
    yield "Jobs", f"{listed} and {len(jobs) - _MAX_LISTED_JOBS:,} more" if len(jobs) > _MAX_LISTED_JOBS else listed
    point = history.load_at(time)
    yield "Load", ", ".join(_load_parts(point)) if point else "unknown: no samples at that time"


def _load_parts(point: LoadPoint) -> Iterator[str]:
    yield f"{amount(point.busy_cpus)} CPUs busy"
    if point.load_average is not None:
        yield f"load average {amount(point.load_average)}"
    if point.memory_kb is not None:
        yield f"{size(point.memory_kb)} of memory used"
    if point.busy_gpus is not None:
        yield f"{amount(point.busy_gpus)} GPUs busy"


def json_row(history: NodeHistory, at: float | None) -> dict[str, Any]:
    return {
        "cluster": history.cluster,
        "node": history.node,
        **_period(history.start, history.end),
        **history.capacity._asdict(),
        "at": None if at is None else _row_at(history, at),
        "states": [interval_row(history.cluster, history.node, interval) for interval in history.states],
        "jobs": history.jobs,
        "load": list(map(_load_row, history.load)),
        "reboots": list(map(moment, history.boot_times)),
        "hardware_errors": history.faults,
        "sampling_gaps": [_period(gap.start, gap.end) | {"reasons": gap.reasons} for gap in history.gaps],
        "events": events_of(history),
    }


def _period(start: float, end: float) -> dict[str, Any]:
    return {"start_time": moment(int(start)), "end_time": moment(int(end))}


def _load_row(point: LoadPoint) -> dict[str, Any]:
    values = point._asdict()
    return _period(values.pop("start"), values.pop("end")) | values


def _row_at(history: NodeHistory, time: float) -> dict[str, Any]:
    status, point = history.state_at(time).status, history.load_at(time)
    return {
        "time": moment(time),
        "state": status.state,
        "reason": status.reason,
        "set_by": status.set_by,
        "jobs": [job.full_id for job in history.jobs_at(time)],
        "load": point and _load_row(point),
    }

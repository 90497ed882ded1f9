"""One attempt as its scheduler describes it."""

import math
import re
import sys
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from collector.jobs.accounting import Accounting, condor_accounting, slurm_accounting
from collector.jobs.hosts import host_names
from collector.jobs.resources import NO_RESOURCES, Resources, allocated_resources, parse_resources
from collector.lifecycle.job_ids import full_id_of
from slurm import values
from spool.records.hosts import same_host
from spool.records.lifecycle import Lifecycle
from spool.records.times import LAST_SECOND

CONDOR_SOURCES = ("condor", "jobstate")
#: The outcome of a federation's copy of a job that another cluster took.
REVOKED = "revoked"
REVOKED_STATE = "REVOKED"
_CONDOR_MEMORY_HOLD = re.compile(r"gone over (?:\w+ )?memory limit")
#: Slurm's backfill scheduler gives a job without a time limit a limit of one year.
_NO_LIMIT_MINUTES = 365 * 24 * 60


class HeldPeriod(NamedTuple):
    """A time in which an attempt held one allocation."""

    start: float
    end: float | None
    hosts: str
    resources: Resources
    suspended_seconds: float


class JobAttempt(Struct, gc=False, array_like=True):
    """One attempt. Times are seconds since the epoch, and None is unknown."""

    cluster: str
    job_id: str
    #: As users write it: `123_4` for a task of an array, and `123_[5-9]` for those that have not started.
    full_id: str
    source: str
    attempt: int | None = None
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    outcome: str = "unknown"
    state: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    #: The times of its first and its last event.
    begin: float = 0
    latest: float = 0
    submit: float | None = None
    start: float | None = None
    end: float | None = None
    suspended_seconds: float = 0
    hosts: str = ""
    #: For a resized job, its largest size.
    allocated: Resources = NO_RESOURCES
    requested: Resources = NO_RESOURCES
    #: Whether the scheduler's own list has GPUs. A site need not track them, and then they are known from the prolog.
    tres_has_gpus: bool = False
    #: The runs of a Condor job, or the sizes of a resized job. Otherwise it is empty.
    periods: tuple[HeldPeriod, ...] = ()
    #: The indexes of its GPUs by node, if a prolog recorded them.
    gpu_indexes: dict[str, list[int]] | None = None
    limit_seconds: int | None = None
    accounting: Accounting = field(default_factory=Accounting)
    #: Whether the scheduler says that the job or one of its steps was killed for memory.
    out_of_memory: bool = False
    lifecycle: Lifecycle | None = None
    group: str | None = None
    qos: str | None = None
    eligible: float | None = None
    workflow: str | None = None
    #: What Slurm measured on its nodes, whoever used it.
    energy_joules: int | None = None
    uid: int | None = None


def job_id_order(job_id: str) -> list[str]:
    """Return a sort key by which `9` comes before `10`, and `7_2` before `7_10`."""
    return [part.zfill(20) for part in re.split(r"[_+.]", job_id)]


#: When an attempt began, the length and the text of its job ID, and its number.
AttemptOrder = tuple[float, int, str, int]


def order_of(run: JobAttempt) -> AttemptOrder:
    return run.begin, len(run.job_id), run.job_id, run.attempt or 0


def gpu_indexes_on(run: JobAttempt, node: str) -> list[int] | None:
    """Return the indexes of the attempt's GPUs on a node, if a prolog recorded them under any of its names."""
    by_node = run.gpu_indexes or {}
    return by_node.get(node) or next((by_node[name] for name in by_node if same_host(name, node)), None)


def time_span(run: JobAttempt) -> tuple[float, float]:
    """Return from when to when the attempt ran. If it never ran, when it was pending."""
    return run.start or run.begin, run.end or (math.inf if run.outcome in ("pending", "running") else run.latest)


def is_in_range(first: float, last: float, start: float, end: float) -> bool:
    """Return whether the time from `first` to `last` overlaps a range. It may have no length."""
    return first < end and (start < last or start <= first)


def overlaps(run: JobAttempt, start: float, end: float) -> bool:
    """Return whether the attempt ran in a range of time. If it never ran, whether it was pending in that range."""
    return is_in_range(*time_span(run), start, end)


def _seconds(time: datetime | None) -> float | None:
    """Return seconds since the epoch, or None for Slurm's zero time and for years that cannot be written.

    Intake checks only a record's own time, so its other times can be out of range.
    """
    return seconds if time and 0 < (seconds := time.timestamp()) < LAST_SECOND else None


def run_of(attempt: Lifecycle, cluster: str, whole: bool) -> JobAttempt:
    """Convert a `lifecycle` record. If `whole` is true, the result also keeps the record itself."""
    job_id, full_id = attempt.job_id or "", full_id_of(attempt)
    run = JobAttempt(cluster, job_id, full_id, sys.intern(attempt.source or "slurm"), attempt.attempt, attempt.name)
    run.user, run.account, run.partition = map(_name, (attempt.user, attempt.account, attempt.site))
    run.outcome, run.state = sys.intern(attempt.outcome), attempt.state and sys.intern(attempt.state)
    run.group, run.qos, run.eligible = _name(attempt.group), _name(attempt.qos), _seconds(attempt.eligible_time)
    run.exit_code, run.uid = attempt.exit_code, attempt.uid
    run.workflow = attempt.workflow and sys.intern(attempt.workflow)
    # Release 0.1 stored Slurm's own codes as signals.
    run.signal = attempt.signal if run.source != "slurm" or values.is_signal(attempt.signal or 0) else None
    run.begin, run.latest = _seconds(attempt.begin) or attempt.time.timestamp(), attempt.time.timestamp()
    run.submit, run.start, run.end = map(_seconds, (attempt.submit_time, attempt.start_time, attempt.end_time))
    run.suspended_seconds, run.hosts = attempt.suspended_seconds or 0, ",".join(attempt.hosts)
    if run.start is not None and run.end is not None and attempt.run_seconds is not None:  # includes Condor's evictions
        run.suspended_seconds = max(run.end - run.start - attempt.run_seconds, 0)
    _add_resources(run, attempt)
    minutes = attempt.time_limit_minutes or 0
    run.limit_seconds = 60 * minutes if 0 < minutes < _NO_LIMIT_MINUTES else None
    run.out_of_memory = "OUT_OF_MEMORY" in (attempt.state, *(step.state for step in attempt.steps))
    # HTCondor holds a job that exceeds its memory.
    if attempt.hold_reasons and attempt.state in ("JOB_HELD", "JOB_ABORTED"):
        run.out_of_memory |= _CONDOR_MEMORY_HOLD.search(attempt.hold_reasons[-1]) is not None
    run.lifecycle = attempt if whole else None
    if attempt.state == REVOKED_STATE:  # older records have the outcome `cancelled`
        revoke(run, run.end or run.latest)
    elif run.source != "slurm":
        run.accounting = condor_accounting(attempt)
    elif run.end is not None:
        run.accounting = slurm_accounting(attempt, run.allocated.cpus, len(host_names(run.hosts)))
        run.energy_joules = attempt.consumed_energy_joules
    return run


def _name(text: str | None) -> str | None:
    """Return a user, an account or a partition. Records of Sonar and of release 0.1 can have Slurm's `(null)`."""
    return sys.intern(text) if text and text != "(null)" else None


def _add_resources(run: JobAttempt, attempt: Lifecycle) -> None:
    requested = attempt.requested_resources or ""
    run.requested = parse_resources(requested)
    run.allocated = allocated_resources(attempt.allocated_resources or "", requested)
    run.tres_has_gpus = run.allocated.has_gpus
    run.gpu_indexes = {node.node: node.gpus for node in attempt.hooks if node.gpus and not node.controller} or None
    if run.gpu_indexes and not run.allocated.has_gpus:
        run.allocated = run.allocated._replace(gpus=sum(map(len, run.gpu_indexes.values())))
    periods = []
    for period in attempt.periods:
        if start := _seconds(period.start_time):
            tres = period.allocated_resources
            resources = allocated_resources(tres, requested) if tres else run.allocated
            hosts = ",".join(period.hosts)
            periods.append(
                HeldPeriod(start, _seconds(period.end_time), hosts, resources, period.suspended_seconds or 0)
            )
    run.periods = tuple(periods)
    if periods and run.source == "slurm":
        run.allocated = max((period.resources for period in periods), key=lambda resources: resources.cpus or 0)


def revoke(run: JobAttempt, time: float) -> None:
    """Mark an attempt as taken by another cluster. A start and hosts that Slurm gives for it are that cluster's."""
    run.outcome, run.state, run.end = REVOKED, REVOKED_STATE, time
    run.start, run.hosts = None, ""

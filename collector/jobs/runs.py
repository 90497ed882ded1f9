"""The schedulers' data on each attempt: from `lifecycle` records, or from `jobs` records if there are none."""

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from collector.config.schema import Config
from collector.lifecycle.current import map_current_attempts
from slurm import hostlist, values
from spool.records.lifecycle import Lifecycle, Step
from spool.records.sonar import JobsAttributes, SlurmJob
from spool.records.times import LAST_SECOND

KINDS = frozenset({"jobs", "lifecycle"})
MODELS: tuple[type[JobsAttributes | Lifecycle], ...] = (JobsAttributes, Lifecycle)
SAMPLES = "samples"
#: The outcome of a federation's copy of a job that another cluster took.
REVOKED = "revoked"
_REVOKED_STATE = "REVOKED"
#: A job that ran longer and has no usage values at all is treated as unmeasured, not as idle.
_UNMEASURED_SECONDS = 60
#: Slurm's backfill scheduler gives a job without a time limit a limit of one year.
_NO_LIMIT_MINUTES = 365 * 24 * 60


class JobAttempt(Struct, gc=False):
    """One attempt. Times are seconds since the epoch, and None is unknown."""

    cluster: str
    job_id: str
    #: As users write it: `123_4` for a task of an array.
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
    cores: int | None = None
    gpus: int | None = None
    memory_kb: int | None = None
    limit_seconds: int | None = None
    cpu_seconds: int | None = None
    peak_memory_kb: int | None = None
    largest_task_kb: int | None = None
    #: Whether that peak is only the largest of what may have been several tasks or steps.
    peak_is_partial: bool = False
    out_of_memory: bool = False
    lifecycle: Lifecycle | None = None


def overlaps(run: JobAttempt, start: float, end: float) -> bool:
    """Return whether the attempt ran in a range of time. If it never ran, whether it was pending in that range."""
    last = run.end or (math.inf if run.outcome in ("pending", "running") else run.latest)
    first = run.start or run.begin
    return first < end and (start < last or start <= first)


@functools.lru_cache(maxsize=1024)
def host_names(hosts: str) -> tuple[str, ...]:
    """Return the names in a record's host list, or none if the list is invalid or implausibly long."""
    if "[" not in hosts:
        names = tuple(filter(None, hosts.split(",")))
        return names if len(names) <= hostlist.MAX_RECORDED_NAMES else ()
    with suppress(ValueError):
        return tuple(hostlist.expand(hosts, hostlist.MAX_RECORDED_NAMES))
    return ()


@functools.lru_cache(maxsize=4096)
def _sizes(resources: str) -> tuple[int | None, int | None, int | None]:
    """Return the CPUs, the GPUs and the memory in KiB from a TRES string."""
    with suppress(ValueError):
        return (
            values.count(values.resource(resources, "cpu")) or None,
            values.gpu_count(resources),
            values.requested_memory_kb(values.resource(resources, "mem"), None, None) or None,
        )
    return None, None, None


def _seconds(time: datetime | None) -> float | None:
    """Return seconds since the epoch, or None for Slurm's zero time and for years that cannot be written.

    Intake checks only a record's own time, so its other times can be out of range.
    """
    return seconds if time and 0 < (seconds := time.timestamp()) < LAST_SECOND else None


def run_of(attempt: Lifecycle, cluster: str, whole: bool) -> JobAttempt:
    """Convert a `lifecycle` record. If `whole` is true, the result also keeps the record itself."""
    job_id = full_id = attempt.job_id or ""
    if attempt.array_job_id and attempt.array_task_id is not None:
        full_id = f"{attempt.array_job_id}_{attempt.array_task_id}"
    elif attempt.het_job_id:
        full_id = f"{attempt.het_job_id}+{attempt.het_job_offset or 0}"
    run = JobAttempt(cluster, job_id, full_id, sys.intern(attempt.source or "slurm"), attempt.attempt, attempt.name)
    run.user, run.account, run.partition, run.state = (
        text and sys.intern(text) for text in (attempt.user, attempt.account, attempt.site, attempt.state)
    )
    run.outcome, run.exit_code, run.signal = sys.intern(attempt.outcome), attempt.exit_code, attempt.signal
    run.begin, run.latest = _seconds(attempt.begin) or attempt.time.timestamp(), attempt.time.timestamp()
    run.submit, run.start, run.end = map(_seconds, (attempt.submit_time, attempt.start_time, attempt.end_time))
    run.suspended_seconds, run.hosts = attempt.suspended_seconds or 0, ",".join(attempt.hosts)
    if run.start is not None and run.end is not None and attempt.run_seconds is not None:  # includes Condor's evictions
        run.suspended_seconds = max(run.end - run.start - attempt.run_seconds, 0)
    sizes = zip(_sizes(attempt.allocated_resources or ""), _sizes(attempt.requested_resources or ""), strict=True)
    run.cores, run.gpus, run.memory_kb = (given or asked for given, asked in sizes)
    run.gpus = run.gpus or sum(len(node.gpus or ()) for node in attempt.hooks if not node.controller) or None
    minutes = attempt.time_limit_minutes or 0
    run.limit_seconds = 60 * minutes if 0 < minutes < _NO_LIMIT_MINUTES else None
    run.out_of_memory = "OUT_OF_MEMORY" in (attempt.state, *(step.state for step in attempt.steps))
    run.lifecycle = attempt if whole else None
    if attempt.state == _REVOKED_STATE:  # older records have the outcome `cancelled`
        _revoke(run, run.end or run.latest)
    elif run.end is not None:
        _add_accounting(run, attempt)
    return run


def _revoke(run: JobAttempt, time: float) -> None:
    """Mark an attempt as taken by another cluster. A start and hosts that Slurm gives for it are that cluster's."""
    run.outcome, run.state, run.end = REVOKED, _REVOKED_STATE, time
    run.start, run.hosts = None, ""


def _add_accounting(run: JobAttempt, attempt: Lifecycle) -> None:
    steps = [step for step in attempt.steps if step.step != "extern"]
    peaks = [max(step.max_rss_kb or 0, (step.ave_rss_kb or 0) * (step.tasks or 0)) for step in steps]
    run.peak_memory_kb = max(peaks, default=0) or None
    run.largest_task_kb = max((step.max_rss_kb or 0 for step in steps), default=0) or None
    launched = [step for step in steps if step.step != "batch"]
    run.peak_is_partial = len(launched) > 1 or any(not step.tasks and run.cores != 1 for step in launched)
    parts: list[Lifecycle | Step] = [attempt, *attempt.steps]
    run.peak_is_partial |= not launched and len(host_names(run.hosts)) > 1
    times = [(part.user_cpu_seconds or 0) + (part.system_cpu_seconds or 0) for part in parts]
    if any(part.user_cpu_seconds is not None for part in parts):
        run.cpu_seconds = max(times[0], sum(times[1:]))
    if run.source == "slurm" and not any((*times, *peaks)) and (attempt.run_seconds or 0) > _UNMEASURED_SECONDS:
        run.cpu_seconds = None


def runs_of(
    config: Config,
    records: Iterable[JobsAttributes | Lifecycle],
    wanted: Callable[[JobAttempt], bool],
    whole: bool = False,
) -> list[JobAttempt]:
    """Return the wanted attempts in the order in which they began. Cluster aliases are replaced by the full name."""
    polled: set[tuple[str, str | None]] = set()
    rows: dict[tuple[str, str | None], list[tuple[datetime, SlurmJob]]] = defaultdict(list)
    #: The time of the last record that says that a job is revoked.
    revoked: dict[tuple[str, str | None], float] = {}

    def note_state(key: tuple[str, str | None], state: str | None, time: datetime) -> None:
        if state == _REVOKED_STATE:
            revoked[key] = max(revoked.get(key, 0), time.timestamp())

    def attempts() -> Iterator[Lifecycle]:
        for record in records:
            cluster = config.full_cluster_name(record.cluster)
            if isinstance(record, Lifecycle):
                attempt = record
                attempt.cluster = cluster
                note_state((cluster, attempt.job_id), attempt.state, attempt.time)
                if attempt.source == "slurm" and attempt.state:
                    polled.add((cluster, attempt.job_id))
                    rows.pop((cluster, attempt.job_id), None)
                yield attempt
            else:
                for job in record.slurm_jobs:
                    key = cluster, str(job.job_id)
                    note_state(key, job.job_state, record.time)
                    if key not in polled:
                        rows[key].append((record.time, job))

    def keep(attempt: Lifecycle) -> JobAttempt | None:
        run = run_of(attempt, attempt.cluster, whole)
        return run if run.job_id and wanted(run) else None

    # If a job has `jobs` rows and a lifecycle from hooks only, the rows are used, because they have more data.
    runs = [run for run in map_current_attempts(attempts(), keep) if run and (run.cluster, run.job_id) not in rows]
    if rows:
        from collector.jobs.sonar_jobs import attempts_of_rows

        while rows:
            (cluster, _), some = rows.popitem()
            runs += filter(None, map(keep, attempts_of_rows(some, cluster)))
    # A revoked job's earlier records can have another submit time, and then look like an attempt that still waits.
    for run in runs:
        if run.outcome == "pending" and run.latest <= (time := revoked.get((run.cluster, run.job_id), -1)):
            _revoke(run, time)
    return sorted(runs, key=lambda run: (run.begin, len(run.job_id), run.job_id, run.attempt or 0))

"""Rows of sacct and squeue as typed jobs."""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from slurm import values
from slurm.states import PHASE_ENDED, PHASE_WAITING, phase
from spool.records.event import PolledJob


def _text(text: str) -> str | None:
    return text or None


def _named(text: str) -> str | None:
    return None if text == "(null)" else text or None


def _memory_of_resources(text: str) -> int | None:
    return values.requested_memory_kb(values.resource(text, "mem"), None, None)


@functools.lru_cache(maxsize=4096)
def _sorted_resources(text: str) -> str | None:
    """In sacct's order, so that a change of source is no change."""
    return values.word(text) and ",".join(sorted(text.split(",")))


#: Column, the field that it fills, and its parser.
Columns = tuple[tuple[str, str, Callable[[str], Any]], ...]


def _remembering(*columns: tuple[str, str, Callable[[str], Any]]) -> Columns:
    """Most values recur from job to job. Each is then parsed once, and the jobs share it in memory."""
    return tuple((column, name, functools.lru_cache(maxsize=4096)(parse)) for column, name, parse in columns)


_SACCT = _remembering(
    ("JobName", "name", _text),
    ("User", "user", _text),
    ("UID", "uid", values.count),
    ("Account", "account", _text),
    ("Partition", "partition", _text),
    ("QOS", "qos", _text),
    ("Reservation", "reservation", _text),
    ("Eligible", "eligible", values.instant),
    ("Start", "start", values.instant),
    ("End", "end", values.instant),
    ("Reason", "reason", values.word),
    ("Priority", "priority", values.count),
    ("TimelimitRaw", "time_limit_minutes", values.limit_minutes),
    ("NodeList", "nodes", values.word),
    ("Layout", "distribution", values.word),
    ("Constraints", "constraints", _text),
    ("ReqCPUS", "requested_cpus", values.count),
    ("ReqNodes", "requested_nodes", values.count),
    ("ReqTRES", "requested_resources", _text),
    ("AllocTRES", "allocated_resources", _text),
    ("ElapsedRaw", "elapsed_seconds", values.count),
    ("Suspended", "suspended_seconds", values.seconds),
    ("NTasks", "tasks", values.count),
)
_SACCT_USAGE: Columns = (
    ("UserCPU", "user_cpu_seconds", values.seconds),
    ("SystemCPU", "system_cpu_seconds", values.seconds),
    ("AveCPU", "ave_cpu_seconds", values.seconds),
    ("MinCPU", "min_cpu_seconds", values.seconds),
    ("AveRSS", "ave_rss_kb", values.size_kb),
    ("MaxRSS", "max_rss_kb", values.size_kb),
    ("AveVMSize", "ave_vm_kb", values.size_kb),
    ("MaxVMSize", "max_vm_kb", values.size_kb),
    ("AveDiskRead", "ave_read_kb", values.size_kb),
    ("AveDiskWrite", "ave_write_kb", values.size_kb),
)
_SQUEUE = _remembering(
    ("Name", "name", _text),
    ("UserName", "user", _text),
    ("UserID", "uid", values.count),
    ("Account", "account", _named),
    ("Partition", "partition", _named),
    ("QOS", "qos", _named),
    ("Reservation", "reservation", _named),
    ("EligibleTime", "eligible", values.instant),
    ("StartTime", "start", values.instant),
    ("EndTime", "end", values.instant),
    ("Reason", "reason", values.word),
    ("RestartCnt", "restarts", values.count),
    ("PriorityLong", "priority", values.count),
    ("TimeLimit", "time_limit_minutes", values.limit_minutes),
    ("NodeList", "nodes", values.word),
    ("Feature", "constraints", _named),
    ("TimeUsed", "elapsed_seconds", values.seconds),
)
_SQUEUE_SIZES = _remembering(
    ("NumCPUs", "requested_cpus", values.count),
    ("NumNodes", "requested_nodes", values.count),
    ("tres-alloc", "requested_memory_kb", _memory_of_resources),
)

SACCT_COLUMNS = (
    *("JobID", "JobIDRaw", "Submit", "State", "ExitCode", "ReqMem", "TRESUsageInAve", "TRESUsageOutAve"),
    *(column for column, _, _ in _SACCT + _SACCT_USAGE),
)
SQUEUE_COLUMNS = (
    *("JobID", "JobArrayID", "SubmitTime", "State", "exit_code", "NumCPUs", "NumNodes", "tres-alloc"),
    *(column for column, _, _ in _SQUEUE),
)

_PART_OF = re.compile(r"([0-9]+)(?:_([0-9]+)|_\[([^\]]*)\]?|\+([0-9]+))")

Row = Mapping[str, str]
Complain = Callable[[str], None]


def _fill(job: PolledJob, row: Row, columns: Columns, complain: Complain) -> None:
    for column, name, parse in columns:
        if text := row.get(column):
            try:
                setattr(job, name, parse(text))
            except ValueError as error:
                complain(f"job {job.job_id}: {column}: {error}")


def _new_job(raw_id: str, shown_id: str, submit: str, state: str) -> PolledJob:
    """Raises ValueError: without these a row is nothing."""
    number, _, step = raw_id.partition(".")
    state, _, by = state.partition(" by ")
    job = PolledJob(values.number(number), values.instant(submit) or 0, sys.intern(state.rstrip("+")), sys.intern(step))
    if by.isdigit():
        job.cancelled_by = values.number(by)
    if part := _PART_OF.match(shown_id):
        if part[4] is not None:
            job.het_job_id, job.het_job_offset = values.number(part[1]), values.number(part[4])
        else:
            job.array_job_id, job.array_tasks = values.number(part[1]), part[3]
            job.array_task_id = None if part[2] is None else values.number(part[2])
    return job


def drop_forecasts(job: PolledJob, status: str) -> None:
    """Slurm fills in times and codes for what has not happened."""
    reached = phase(job.state)
    if reached < PHASE_ENDED:
        job.end = None
    if reached == PHASE_WAITING or (job.nodes is None and not job.step):
        job.start = job.nodes = job.allocated_resources = None
    elif reached == PHASE_ENDED:
        job.exit_code, job.signal = values.exit_status(status)


def show_next_run(job: PolledJob) -> None:
    """While a requeued run is cleaned up, the controller's record is already the next run's."""
    if job.state == "REQUEUED" or (job.state == "COMPLETING" and (job.start or 0) < job.submit):
        job.state = "PENDING"
        drop_forecasts(job, "")


def from_sacct(row: Row, complain: Complain) -> PolledJob:
    """Raises ValueError."""
    job = _new_job(row["JobIDRaw"], row["JobID"], row["Submit"], row["State"])
    job.accounted = True
    _fill(job, row, _SACCT, complain)

    def memory(text: str) -> int | None:
        return values.requested_memory_kb(text, job.requested_cpus, job.requested_nodes)

    _fill(job, row, (("ReqMem", "requested_memory_kb", memory),), complain)
    if not job.requested_cpus:  # a short job's end can reach accounting before its request does
        job.requested_cpus = job.requested_nodes = job.requested_memory_kb = job.priority = None
        job.accounted, job.name = bool(job.step), job.name if job.step else None
    drop_forecasts(job, row["ExitCode"])
    if job.state == "FAILED" and job.exit_code == 0 and job.signal is None:
        job.exit_code = None  # sacct shows exit code 128 as 0
    if phase(job.state) == PHASE_ENDED:
        _fill(job, row, _SACCT_USAGE, complain)
        # sacct rounds disk figures to 0.01M, but has them to the byte among the TRES.
        for column, name in (("TRESUsageInAve", "ave_read_kb"), ("TRESUsageOutAve", "ave_write_kb")):
            if exact := values.resource(row.get(column, ""), "fs/disk"):
                _fill(job, {column: exact}, ((column, name, values.size_kb),), complain)
    return job


def from_squeue(row: Row, complain: Complain) -> PolledJob:
    """Raises ValueError."""
    job = _new_job(row["JobID"], row["JobArrayID"], row["SubmitTime"], row["State"])
    _fill(job, row, _SQUEUE, complain)
    show_next_run(job)
    # The same columns show the request while a job waits, and the allocation after.
    job.allocated_resources = resources = _sorted_resources(row["tres-alloc"])
    drop_forecasts(job, row["exit_code"])
    if job.start is None:
        job.requested_resources = resources
    _fill(job, row, _SQUEUE_SIZES, complain)
    return job

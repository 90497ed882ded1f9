"""Converting rows of sacct and squeue output to jobs."""

import functools
import re
import sys
from collections.abc import Callable, Container, Mapping
from typing import Any

from slurm import values
from slurm.details import energy_joules, limited_text, parse_dependency
from slurm.local_times import instants_like
from slurm.states import PHASE_ENDED, PHASE_WAITING, phase
from spool.records.event import PolledJob


def _memory_kb_of_resources(text: str) -> int | None:
    return values.requested_memory_kb(values.resource(text, "mem"), None, None)


@functools.lru_cache(maxsize=4096)
def _sorted_resources(text: str) -> str | None:
    """Sort a TRES list as sacct does, so that the same list from squeue does not look like a change."""
    return values.text_or_none(text) and ",".join(sorted(text.split(",")))


#: For each column: its name in Slurm, the field of PolledJob that it sets, and its parser.
Columns = tuple[tuple[str, str, Callable[[str], Any]], ...]


def _with_cached_parsers(*columns: tuple[str, str, Callable[[str], Any]]) -> Columns:
    """Add a cache to each parser. Most values repeat from job to job, so this saves both time and memory."""
    return tuple((column, name, functools.lru_cache(maxsize=4096)(parse)) for column, name, parse in columns)


_SACCT = _with_cached_parsers(
    ("JobName", "name", values.name_or_none),
    ("User", "user", values.text_or_none),
    ("UID", "uid", values.count),
    ("Account", "account", values.text_or_none),
    ("Partition", "partition", values.text_or_none),
    ("QOS", "qos", values.text_or_none),
    ("Reservation", "reservation", values.text_or_none),
    ("Eligible", "eligible", values.timestamp),
    ("Start", "start", values.timestamp),
    ("End", "end", values.timestamp),
    ("Reason", "reason", values.text_or_none),
    ("Priority", "priority", values.count),
    ("TimelimitRaw", "time_limit_minutes", values.limit_minutes),
    ("NodeList", "nodes", values.text_or_none),
    ("Layout", "distribution", values.text_or_none),
    ("Constraints", "constraints", values.text_or_none),
    ("ReqCPUS", "requested_cpus", values.count),
    ("ReqNodes", "requested_nodes", values.count),
    ("ReqTRES", "requested_resources", values.text_or_none),
    ("AllocTRES", "allocated_resources", values.text_or_none),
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
_SQUEUE = _with_cached_parsers(
    ("Name", "name", values.name_or_none),
    ("UserName", "user", values.text_or_none),
    ("UserID", "uid", values.count),
    ("Account", "account", values.text_or_none),
    ("Partition", "partition", values.text_or_none),
    ("QOS", "qos", values.text_or_none),
    ("Reservation", "reservation", values.text_or_none),
    ("EligibleTime", "eligible", values.timestamp),
    ("StartTime", "start", values.timestamp),
    ("EndTime", "end", values.timestamp),
    ("Reason", "reason", values.text_or_none),
    ("RestartCnt", "restarts", values.count),
    ("PriorityLong", "priority", values.count),
    ("TimeLimit", "time_limit_minutes", values.limit_minutes),
    ("NodeList", "nodes", values.text_or_none),
    ("Feature", "constraints", values.text_or_none),
    ("TimeUsed", "elapsed_seconds", values.seconds),
)
_SQUEUE_SIZES = _with_cached_parsers(
    ("NumCPUs", "requested_cpus", values.count),
    ("NumNodes", "requested_nodes", values.count),
    ("tres-alloc", "requested_memory_kb", _memory_kb_of_resources),
)
# The parsers of details have no cache, because it would keep very long texts in memory.
_SACCT_JOB_DETAILS: Columns = (
    ("Group", "group", limited_text),
    ("WorkDir", "work_directory", limited_text),
    ("SubmitLine", "submit_line", limited_text),
    ("FailedNode", "failed_node", limited_text),
    ("StdOut", "output_path", limited_text),
)
_SACCT_USAGE_DETAILS: Columns = (
    ("TRESUsageInTot", "tres_usage", values.text_or_none),
    ("ConsumedEnergyRaw", "consumed_energy_joules", energy_joules),
)
_SQUEUE_DETAILS: Columns = (
    ("GroupName", "group", limited_text),
    ("WorkDir", "work_directory", limited_text),
    ("StdOut", "output_path", limited_text),
    ("Dependency", "dependency", parse_dependency),
)

#: All of sacct's columns that set one field each, and the fields that have a value only once a run has ended.
SACCT_FIELDS = _SACCT + _SACCT_USAGE + _SACCT_JOB_DETAILS + _SACCT_USAGE_DETAILS
SACCT_USAGE_FIELDS = tuple(name for _, name, _ in _SACCT_USAGE + _SACCT_USAGE_DETAILS)

SACCT_COLUMNS = (
    *("JobID", "JobIDRaw", "Submit", "State", "ExitCode", "ReqMem", "TRESUsageInAve", "TRESUsageOutAve"),
    *(column for column, _, _ in _SACCT + _SACCT_USAGE),
)
SQUEUE_COLUMNS = (
    *("JobID", "JobArrayID", "SubmitTime", "State", "exit_code", "NumCPUs", "NumNodes", "tres-alloc"),
    *(column for column, _, _ in _SQUEUE),
)

#: An array task (`6_1`), an array's pending tasks (`6_[2-9]`), or a component of a heterogeneous job (`6+1`).
_ARRAY_OR_HET_ID = re.compile(r"(?P<id>[0-9]+)(?:_(?P<task>[0-9]+)|_\[(?P<tasks>[^\]]*)\]?|\+(?P<offset>[0-9]+))")

Row = Mapping[str, str]
AddError = Callable[[str], None]


def sacct_detail_columns(details: Container[str]) -> list[str]:
    """Return sacct's columns for these fields of PolledJob."""
    return [column for column, name, _ in _SACCT_USAGE_DETAILS + _SACCT_JOB_DETAILS if name in details]


def squeue_detail_columns(details: Container[str]) -> list[str]:
    """Return squeue's columns for these fields of PolledJob."""
    columns = [column for column, name, _ in _SQUEUE_DETAILS if name in details]
    return [*columns, "BatchFlag"] if "output_path" in details else columns


def _set_fields(job: PolledJob, row: Row, columns: Columns, add_error: AddError) -> None:
    """Set the job's fields from these columns. An invalid value is reported, and its field stays unset."""
    for column, name, parse in columns:
        if text := row.get(column):
            try:
                setattr(job, name, parse(text))
            except ValueError as error:
                add_error(f"job {job.job_id}: {column}: {error}")


def new_job(raw_id: str, shown_id: str, submit: str, state: str) -> PolledJob:
    """Return a job with only its ids, submit time and state. Raises ValueError, since a row is useless without them."""
    number, _, step = raw_id.partition(".")
    state, _, cancelled_by = state.partition(" by ")
    job = PolledJob(
        values.id_number(number), values.timestamp(submit) or 0, sys.intern(state.rstrip("+")), sys.intern(step)
    )
    if cancelled_by.isdigit():
        job.cancelled_by = values.count(cancelled_by)
    if match := _ARRAY_OR_HET_ID.match(shown_id):
        if match["offset"] is not None:
            job.het_job_id, job.het_job_offset = values.id_number(match["id"]), values.id_number(match["offset"])
        else:
            job.array_job_id, job.array_tasks = values.id_number(match["id"]), match["tasks"]
            job.array_task_id = None if match["task"] is None else values.id_number(match["task"])
    return job


def keep_only_what_happened(job: PolledJob, status: str) -> None:
    """Clear the times and nodes that Slurm only predicts. If the job ran and has ended, set its exit status."""
    job_phase = phase(job.state)
    if job_phase < PHASE_ENDED:
        job.end = None
    if job_phase == PHASE_WAITING or (job.nodes is None and not job.step):
        job.start = job.nodes = job.allocated_resources = None
    elif job_phase == PHASE_ENDED:
        job.exit_code, job.signal = values.exit_status(status)


def clear_false_exit_code(job: PolledJob) -> None:
    """Make the exit code of a failed job unknown if it is 0. sacct shows exit code 128 as 0."""
    if job.state == "FAILED" and job.exit_code == 0 and job.signal is None:
        job.exit_code = None


def mark_requeued_as_pending(job: PolledJob) -> None:
    """Set a requeued job to PENDING. While the old run is cleaned up, slurmctld already describes the next run."""
    if job.state == "REQUEUED" or (job.state == "COMPLETING" and (job.start or 0) < job.submit):
        job.state = "PENDING"
        keep_only_what_happened(job, "")


def from_sacct(row: Row, add_error: AddError) -> PolledJob:
    """Convert a row of sacct. Raises ValueError if the row must be skipped."""
    job = new_job(row["JobIDRaw"], row["JobID"], row["Submit"], row["State"])
    job.accounted = True
    _set_fields(job, row, _SACCT, add_error)
    if not job.step:
        _set_fields(job, row, _SACCT_JOB_DETAILS, add_error)

    def memory(text: str) -> int | None:
        return values.requested_memory_kb(text, job.requested_cpus, job.requested_nodes)

    _set_fields(job, row, (("ReqMem", "requested_memory_kb", memory),), add_error)
    if not job.requested_cpus:  # a short job's end can reach accounting before its request does
        job.requested_cpus = job.requested_nodes = job.requested_memory_kb = job.priority = None
        if not job.step:
            job.accounted = False
            job.name = None
    keep_only_what_happened(job, row["ExitCode"])
    clear_false_exit_code(job)
    if phase(job.state) == PHASE_ENDED:
        _set_fields(job, row, _SACCT_USAGE, add_error)
        _set_fields(job, row, _SACCT_USAGE_DETAILS, add_error)
        # sacct rounds AveDiskRead and AveDiskWrite to 0.01M. The TRES usage columns have the exact bytes.
        for column, name in (("TRESUsageInAve", "ave_read_kb"), ("TRESUsageOutAve", "ave_write_kb")):
            if exact := values.resource(row.get(column, ""), "fs/disk"):
                _set_fields(job, {column: exact}, ((column, name, values.size_kb),), add_error)
    return job


def _correct_default_output_path(job: PolledJob, row: Row) -> None:
    """Correct the path that squeue 22.05 makes up for every job without `--output`. It is right for a batch job."""
    if row.get("BatchFlag") == "0":
        job.output_path = None
    elif job.array_job_id and job.output_path == f"{job.work_directory}/slurm-{job.job_id}.out":
        job.output_path = limited_text(f"{job.work_directory}/slurm-%A_%a.out")


def has_local_times(row: Row) -> bool:
    """Return whether a row's times are local times, and not seconds since the epoch."""
    return ":" in (row.get("Submit") or row.get("SubmitTime") or "")


def _start_of_completing_job(job: PolledJob) -> int | None:
    """Return the start, so that one in the second pass of the repeated hour does not look like a requeue."""
    if job.start and job.start < job.submit and not job.restarts:
        return max(instants_like(job.start))
    return job.start


def from_squeue(row: Row, add_error: AddError) -> PolledJob:
    """Convert a row of squeue. Raises ValueError if the row must be skipped."""
    job = new_job(row["JobID"], row["JobArrayID"], row["SubmitTime"], row["State"])
    _set_fields(job, row, _SQUEUE, add_error)
    _set_fields(job, row, _SQUEUE_DETAILS, add_error)
    _correct_default_output_path(job, row)
    if job.state == "COMPLETING" and has_local_times(row):
        job.start = _start_of_completing_job(job)
    mark_requeued_as_pending(job)
    # The same columns show the request while a job is pending, and the allocation after it has started.
    job.allocated_resources = resources = _sorted_resources(row["tres-alloc"])
    keep_only_what_happened(job, row["exit_code"])
    if job.start is None:
        job.requested_resources = resources
    _set_fields(job, row, _SQUEUE_SIZES, add_error)
    return job

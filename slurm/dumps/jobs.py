"""Converting the rows of a dump to jobs. A job gets only the values that its row has."""

import functools
import re
from collections.abc import Callable
from datetime import tzinfo
from typing import Any, NamedTuple

from slurm import values
from slurm.details import SENSITIVE_DETAILS, cut_text, energy_joules
from slurm.dumps.columns import FREE_TEXT, PATTERNS
from slurm.dumps.gres import gpu_total
from slurm.dumps.rows import DUMP_AGAIN, JOBCOMP, Row
from slurm.dumps.stand_ins import stand_in_id
from slurm.dumps.times import Instants, choose_times, instants_of
from slurm.rows import SACCT_FIELDS, SACCT_USAGE_FIELDS, Columns, clear_false_exit_code, new_job
from slurm.states import ENDED, LOST, PHASE_ENDED, PHASE_WAITING, WAITING, phase
from spool.records.event import PolledJob

_TIME_COLUMNS = ("Submit", "Eligible", "Start", "End")
#: These columns are the allocated CPUs times the elapsed time.
_CPU_TIME_PARSERS = {"CPUTime": values.seconds, "CPUTimeRAW": values.count}
_OTHER_COLUMNS = ("JobID", "JobIDRaw", "State", "ExitCode", "Cluster", "AllocGRES", "ReqGRES", *_CPU_TIME_PARSERS)
_STATES = {*ENDED, *WAITING, LOST, "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STOPPED", "STAGE_OUT"}
#: Some releases printed a request for each CPU as one for each node, with this flag added to the MiB.
_MEMORY_PER_CPU_FLAG = 2**31
_MEMORY_PER_NODE = re.compile("([0-9]{10})Mn")
_LOST_STEP_NAME = "the row looks like a step, but its id has no step. A spreadsheet may have changed 7.0 to 7"

#: If two columns set one field, the later one is more exact.
_FIELDS: Columns = (
    ("Elapsed", "elapsed_seconds", values.seconds),
    ("Timelimit", "time_limit_minutes", values.limit_minutes),
    ("ConsumedEnergy", "consumed_energy_joules", energy_joules),
    ("GID", "gid", values.count),
    ("NCPUS", "allocated_cpus", values.count),
    ("AllocCPUS", "allocated_cpus", values.count),
    ("NNodes", "allocated_nodes", values.count),
    ("AllocNodes", "allocated_nodes", values.count),
    ("ReqMem", "requested_memory", values.text_or_none),
    ("TotalCPU", "total_cpu_seconds", values.seconds),
    *(field for field in SACCT_FIELDS if field[0] not in _TIME_COLUMNS),
)
_CPU_COLUMNS = ("UserCPU", "SystemCPU", "TotalCPU")
#: The CPU time that `sacct -X` shows for every job. A measured one has milliseconds, unless it is an hour or more.
_NO_CPU_TIME = {None, "", "00:00:00", "0:00:00"}
_USAGE_FIELDS = ("total_cpu_seconds", *SACCT_USAGE_FIELDS)
#: The columns whose texts are looked up by name. The others only set a field.
_NAMED_COLUMNS = (*_TIME_COLUMNS, *_OTHER_COLUMNS, *_CPU_COLUMNS, "NodeList")
#: The columns that an import reads.
USED_COLUMNS = frozenset({*_TIME_COLUMNS, *_OTHER_COLUMNS, *(column for column, _, _ in _FIELDS)})


class _Positions(NamedTuple):
    """Where the rows of a dump have their values."""

    #: The index of a column, the field that it sets, and its parser.
    fields: list[tuple[int, str, Callable[[str], Any]]]
    named: list[tuple[str, int]]


@functools.cache
def _parser(column: str, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a column's parser, which also checks what the text looks like. Most values repeat, so it has a cache."""
    if column in FREE_TEXT:
        return lambda text: parse(cut_text(text))
    pattern = PATTERNS.get(column)

    @functools.lru_cache(maxsize=4096)
    def parse_checked(text: str) -> Any:
        text = text.strip()
        if pattern and text not in values.PLACEHOLDERS and not pattern.fullmatch(text):
            raise ValueError(f"invalid value {text[:40]!r}")
        return parse(text)

    return parse_checked


class JobConverter:
    """Converts the rows of one dump, in order. `zone` is that of its local times, and None is this machine's."""

    def __init__(self, format_name: str, zone: tzinfo | None, keeps_sensitive_fields: bool) -> None:
        self._is_jobcomp = format_name == JOBCOMP
        self._zone = zone
        self._omitted_fields = frozenset() if keeps_sensitive_fields else SENSITIVE_DETAILS
        self._positions_of = functools.lru_cache(maxsize=16)(self._find_positions)
        self._previous: PolledJob | None = None

    def _find_positions(self, columns: tuple[str, ...]) -> _Positions:
        index_of = {column: index for index, column in enumerate(columns)}
        fields = [
            (index_of[column], name, _parser(column, parse))
            for column, name, parse in _FIELDS
            if column in index_of and name not in self._omitted_fields
        ]
        return _Positions(fields, [(column, index_of[column]) for column in _NAMED_COLUMNS if column in index_of])

    def convert(self, row: Row) -> tuple[PolledJob, str]:
        """Return the job or step, and the cluster's name if the row has one. Raises ValueError."""
        positions, cells = self._positions_of(row.columns), row.values
        texts = {column: cells[index] for column, index in positions.named}
        job = _identified_job(texts)
        for index, name, parse in positions.fields:
            if text := cells[index]:
                try:
                    setattr(job, name, parse(text))
                except ValueError as error:
                    raise ValueError(f"{row.columns[index]}: {error}. {DUMP_AGAIN}") from None
        self._set_times(job, texts)
        _set_allocation(job, texts)
        if job.requested_memory:
            job.requested_memory_kb = _requested_memory_kb(job)
        _keep_only_what_happened(job, texts)
        self._check_step_name(job)
        if not job.step:
            self._previous = job
        return job, texts.get("Cluster", "").strip()

    def _set_times(self, job: PolledJob, texts: dict[str, str]) -> None:
        instants: list[Instants] = []
        for column in _TIME_COLUMNS:
            try:
                instants.append(instants_of(texts.get(column, ""), self._zone))
            except ValueError as error:
                raise ValueError(f"{column}: {error}. {DUMP_AGAIN}") from None
        submit, eligible, start, end = instants
        if not submit:
            job.submit_is_unknown = not job.step
            submit = instants[0] = start or end
            if not submit or not (self._is_jobcomp or job.step):
                raise ValueError(f"the row has no submit time, which identifies a job. {DUMP_AGAIN}")
        job.submit = submit[0]
        job.eligible = eligible[0] if eligible else None
        job.start = start[0] if start else None
        job.end = end[0] if end else None
        if max(map(len, instants)) > 1:
            choose_times(job, instants, self._previous, is_sorted_by_end=self._is_jobcomp)

    def _check_step_name(self, job: PolledJob) -> None:
        """Raise ValueError if a job's id was read as a number, and so a step became a job or a job became a step."""
        previous = self._previous
        if job.step and job.user:
            raise ValueError(f"the row has a user, but its id is a step's. 7 may have become 7.0. {DUMP_AGAIN}")
        if job.step or previous is None or previous.job_id != job.job_id or self._is_jobcomp:
            return
        is_within_previous = previous.submit < job.submit < (previous.end or 0) and job.submit == job.start
        if is_within_previous or (previous.user and not job.user):
            raise ValueError(f"{_LOST_STEP_NAME}. {DUMP_AGAIN}")


def _identified_job(texts: dict[str, str]) -> PolledJob:
    """Return a job with only its ids and its state. Raises ValueError."""
    shown_id = texts.get("JobID", "").strip()
    raw_id = texts.get("JobIDRaw", "").strip() or shown_id
    if not PATTERNS["JobIDRaw"].fullmatch(raw_id):
        raw_id = _raw_id_of_part(raw_id, shown_id)
    state = texts.get("State", LOST).strip()
    job = new_job(raw_id, shown_id, "", state)
    if job.state not in _STATES:
        raise ValueError(f"State: invalid value {state[:40]!r}. {DUMP_AGAIN}")
    return job


def _raw_id_of_part(raw_id: str, shown_id: str) -> str:
    """Return a raw id for an array task or a component of a heterogeneous job, or its step. Raises ValueError."""
    if raw_id != shown_id or not PATTERNS["JobID"].fullmatch(shown_id):
        raise ValueError(f"invalid job id {raw_id[:40]!r}. {DUMP_AGAIN}")
    part = new_job("0", shown_id, "", "")
    if part.het_job_id is not None:
        job_id = part.het_job_id + (part.het_job_offset or 0)
    else:
        job_id = stand_in_id(part.array_job_id or 0, part.array_task_id, part.array_tasks)
    step = "" if part.array_tasks else shown_id.partition(".")[2]
    return f"{job_id}.{step}"


def _set_allocation(job: PolledJob, texts: dict[str, str]) -> None:
    """Set the CPUs and GPUs that only other columns give. Raises ValueError."""
    if gres := texts.get("AllocGRES"):
        job.allocated_gpus = gpu_total(gres)
    if gres := texts.get("ReqGRES"):
        nodes = job.allocated_nodes or values.count(values.resource(job.allocated_resources or "", "node"))
        job.requested_gpus = gpu_total(gres, nodes or job.requested_nodes or 1)
    if job.allocated_cpus is not None or job.allocated_resources:
        return
    elapsed_seconds = job.elapsed_seconds
    if elapsed_seconds is None and job.start and job.end:
        elapsed_seconds = job.end - job.start - (job.suspended_seconds or 0)
    for column, parse in _CPU_TIME_PARSERS.items():
        try:
            cpu_seconds = _parser(column, parse)(texts.get(column, ""))
        except ValueError as error:
            raise ValueError(f"{column}: {error}. {DUMP_AGAIN}") from None
        if cpu_seconds and elapsed_seconds:
            job.allocated_cpus = max(round(cpu_seconds / elapsed_seconds), 1)


def _requested_memory_kb(job: PolledJob) -> int | None:
    text = job.requested_memory or ""
    if (match := _MEMORY_PER_NODE.fullmatch(text)) and int(match[1]) >= _MEMORY_PER_CPU_FLAG:
        text = f"{int(match[1]) - _MEMORY_PER_CPU_FLAG}Mc"
    cpus = job.requested_cpus or job.allocated_cpus
    nodes = job.requested_nodes or job.allocated_nodes
    if (text.endswith("c") and not cpus) or (text.endswith("n") and not nodes):
        return None
    return values.requested_memory_kb(text, cpus, nodes)


def _keep_only_what_happened(job: PolledJob, texts: dict[str, str]) -> None:
    """Clear what Slurm prints for things that have not happened, and set the exit status. Raises ValueError.

    A job that had not ended gets the state UNKNOWN, because a dump cannot say that it is still running.
    """
    job_phase = phase(job.state)
    if "NodeList" in texts:
        never_ran = job.nodes is None and not job.step
    else:
        never_ran = job.state == "CANCELLED" and job.start == job.end and not job.allocated_resources
    if never_ran or job_phase == PHASE_WAITING:
        job.start = job.nodes = None
    if job_phase == PHASE_ENDED or ("State" not in texts and job.end):
        try:
            job.exit_code, job.signal = values.exit_status(texts.get("ExitCode", "").strip())
        except ValueError as error:
            raise ValueError(f"ExitCode: {error}. {DUMP_AGAIN}") from None
        clear_false_exit_code(job)
    else:
        job.state, job.end = LOST, None
        for name in _USAGE_FIELDS:
            setattr(job, name, None)
    if not job.step and _NO_CPU_TIME.issuperset(map(texts.get, _CPU_COLUMNS)):
        job.user_cpu_seconds = job.system_cpu_seconds = job.total_cpu_seconds = None
    if job.start and job.end and job.end < job.start:
        raise ValueError("the job ends before it starts. Check the order of the columns, and --timezone")

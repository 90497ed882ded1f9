"""Reading the jobs in Slurm's queue, what they request, and the partitions that they could run in.

The number of commands that are run does not depend on the number of jobs.
"""

import functools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from slurm import accounts, values
from slurm.array_tasks import ArrayTasks
from slurm.commands import Commands
from slurm.controller import running_config
from slurm.errors import SlurmError
from slurm.gres import Gres, parse_gres
from slurm.rows import Row
from slurm.run import RunCommand
from slurm.states import ENDED, PHASE_ENDED, PHASE_WAITING, REVOKED, phase
from spool.records.event import PolledJob
from spool.text import decode_text

_JOB_COLUMNS = (
    *("JobID", "JobArrayID", "State", "Reason", "PriorityLong"),
    *("Partition", "Account", "QOS", "EndTime", "NodeList"),
)
_REQUEST_COLUMNS = (
    *("NumNodes", "MaxNodes", "NumCPUs", "MinCpus", "MinMemory", "NumTasks", "Feature", "ReqNodes"),
    *("tres-alloc", "tres-per-node", "tres-per-socket", "tres-per-task", "tres-per-job"),
)
_request_texts = itemgetter(*_REQUEST_COLUMNS)
_NODE_COLUMNS = ("NodeList", "PartitionName", "StateComplete", "CPUs", "Memory", "Gres", "Features")
#: The states that end one run of a job but not the job, each with the state in which the job continues.
_CONTINUES_AS = {"REQUEUED": "PENDING", "RESIZING": "RUNNING"}
#: An idle node with one of these flags cannot start a job.
_UNAVAILABLE_FLAGS = frozenset({"DRAIN", "NOT_RESPONDING", "MAINTENANCE"})
#: From this Slurm release on, AllowAccounts and DenyAccounts also apply to sub-accounts.
_FIRST_RELEASE_WITH_SUB_ACCOUNTS = (23, 2)


class JobRequest(NamedTuple):
    """The resources that a pending job requests."""

    min_nodes: int = 1
    #: 0 means no limit.
    max_nodes: int = 0
    cpus: int = 1
    cpus_per_node: int = 1
    memory_per_node_kb: int = 0
    memory_per_cpu_kb: int = 0
    constraint: str = ""
    #: The host lists of `--nodelist` and `--exclude`.
    node_list: str = ""
    excluded_nodes: str = ""
    gres_per_node: tuple[Gres, ...] = ()
    gres_per_job: tuple[Gres, ...] = ()


_NO_REQUEST = JobRequest()


class QueuedJob(NamedTuple):
    """One job, or all the tasks of an array that Slurm still keeps as one record."""

    job_id: str
    #: The id of the job's array. For a job that is not in an array, its own id.
    array_or_job_id: str
    tasks: int
    state: str
    started: bool
    priority: int
    partitions: tuple[str, ...]
    # The other fields are set only for a pending job.
    account: str = ""
    qos: str = ""
    reason: str = ""
    request: JobRequest = _NO_REQUEST


class NodeType(NamedTuple):
    """The resources and features that a group of identical nodes has."""

    cpus: int
    memory_kb: int
    gres: tuple[Gres, ...]
    features: frozenset[str]


@dataclass
class Partition:
    #: The output of `scontrol show partition`, by key.
    settings: dict[str, str]
    #: For each account, itself and all accounts above it. Empty if parent accounts do not affect access.
    account_ancestors: dict[str, set[str]] = field(default_factory=dict)
    #: The names of the nodes of each type.
    nodes: dict[NodeType, set[str]] = field(default_factory=lambda: defaultdict(set))
    idle_nodes: int = 0

    @property
    def state(self) -> str:
        return self.settings.get("State", "UP")

    @property
    def node_count(self) -> int:
        return sum(map(len, self.nodes.values()))

    @property
    def max_nodes(self) -> int | None:
        """The most nodes that one job may have, or None if there is no limit."""
        text = self.settings.get("MaxNodes", "")
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def why_closed_to(self, account: str, qos: str) -> str | None:
        """Return why no job with this account and QOS can start here, as words that follow the partition's name.

        Return None if such a job can start. A draining partition still starts the jobs that are already queued.
        """
        if self.state in ("DOWN", "INACTIVE"):
            return f"is {self.state.lower()}"
        if not self._allows("Accounts", self.account_ancestors.get(account, {account})):
            return "does not allow the job's account"
        if not self._allows("Qos", {qos}):
            return "does not allow the job's QOS"
        return None

    def _allows(self, key: str, names: set[str]) -> bool:
        """Apply the settings `Allow<key>` and `Deny<key>`. Slurm ignores the second if the first is set."""
        allowed = self.settings.get(f"Allow{key}", "ALL").split(",")
        if allowed != ["ALL"]:
            return not names.isdisjoint(allowed)
        return names.isdisjoint(self.settings.get(f"Deny{key}", "ALL").split(","))


def task_count(tasks: str) -> int:
    """Count the array tasks in a list such as `1-100:2,200%5`. Raises ValueError."""
    count = len(ArrayTasks.parse(tasks))
    if not count:
        raise ValueError(f"invalid list of array tasks {tasks[:40]!r}")
    return count


def _parse_request(row: Row, excluded_nodes: str) -> JobRequest:
    """Parse the request in a pending job's squeue row. Raises ValueError."""
    shown_nodes = values.count(row["NumNodes"]) or 1
    cpus = values.count(row["NumCPUs"]) or 1
    nodes = values.count(values.resource(row["tres-alloc"], "node")) or shown_nodes
    # If the job requests no number of nodes, squeue shows its own estimate as both the minimum and the maximum.
    max_nodes = (values.count(row["MaxNodes"]) or 0) if shown_nodes == nodes else 0
    # squeue does not say whether MinMemory is for each CPU or for each node, so compare it with the total.
    min_memory_kb = values.requested_memory_kb(row["MinMemory"], None, None) or 0
    total_memory_kb = values.requested_memory_kb(values.resource(row["tres-alloc"], "mem"), None, None)
    is_per_cpu = total_memory_kb == min_memory_kb * cpus and total_memory_kb != min_memory_kb * nodes
    tasks = values.count(row["NumTasks"]) or 1
    return JobRequest(
        min_nodes=nodes,
        max_nodes=max_nodes,
        cpus=cpus,
        cpus_per_node=values.count(row["MinCpus"]) or 1,
        memory_per_node_kb=min_memory_kb,
        memory_per_cpu_kb=min_memory_kb if is_per_cpu else 0,
        constraint=values.text_or_none(row["Feature"]) or "",
        node_list=values.text_or_none(row["ReqNodes"]) or "",
        excluded_nodes=excluded_nodes,
        gres_per_node=tuple(
            gres for unit in ("node", "socket", "task") for gres in parse_gres(row[f"tres-per-{unit}"])
        ),
        gres_per_job=parse_gres(row["tres-per-job"]) + parse_gres(row["tres-per-task"], multiplier=tasks),
    )


@functools.lru_cache(maxsize=4096)
def _partition_names(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(text.split(","))))


def read_jobs(run: RunCommand, ended_since: float, add_error: Callable[[str], None]) -> list[QueuedJob]:
    """Return the jobs that squeue shows, except those that ended before `ended_since`. Raises SlurmError."""
    # The excluded nodes need their own call, because older Slurm releases have no `-O` name for `%x`.
    listing = decode_text(run(["squeue", "-ah", "--local", "-t", "PD", "-o", "%A %x"]))
    excluded_by_job = dict(re.findall(r"(?m)^([0-9]+) (\S+)", listing))
    requests: dict[tuple[str, ...], JobRequest] = {}

    def request_of(row: Row) -> JobRequest:
        """Parse each distinct request once, because many jobs have the same one."""
        excluded_nodes = excluded_by_job.get(row["JobID"], "")
        key = (excluded_nodes, *_request_texts(row))
        return requests.get(key) or requests.setdefault(key, _parse_request(row, excluded_nodes))

    jobs = []
    command = ["squeue", "-ah", "--local", "-t", "all", "--noconvert"]
    for row in Commands(run).formatted(command, _JOB_COLUMNS + _REQUEST_COLUMNS):
        state = _CONTINUES_AS.get(row["State"], row["State"])
        if state == REVOKED:
            continue
        try:
            if phase(state) != PHASE_ENDED or (values.timestamp(row["EndTime"]) or 0) >= ended_since:
                jobs.append(_queued_job(row, state, request_of))
        except ValueError as error:
            add_error(f"squeue: skipped job {row['JobID']!r}: {error}")
    return jobs


def _queued_job(row: Row, state: str, request_of: Callable[[Row], JobRequest]) -> QueuedJob:
    array_or_job_id, _, tasks = row["JobArrayID"].partition("_")
    is_pending = phase(state) == PHASE_WAITING
    return QueuedJob(
        job_id=row["JobID"],
        array_or_job_id=array_or_job_id,
        tasks=task_count(tasks.strip("[]")) if tasks else 1,
        state=sys.intern(state),
        started=not is_pending and bool(values.text_or_none(row["NodeList"]) or state == "COMPLETING"),
        priority=values.count(row["PriorityLong"]) or 0,
        partitions=_partition_names(row["Partition"]),
        account=sys.intern(row["Account"]) if is_pending else "",
        qos=sys.intern(row["QOS"]) if is_pending else "",
        reason=reason_code(row["Reason"]) if is_pending else "",
        request=request_of(row) if is_pending else _NO_REQUEST,
    )


@functools.lru_cache(maxsize=4096)
def reason_code(reason: str) -> str:
    """Return a pending reason without its details: `ReqNodeNotAvail` for `ReqNodeNotAvail, UnavailableNodes:c1`.

    For some reasons squeue prints a sentence and no code. That is returned whole.
    """
    code_with_details = re.match(r"(\w+)[,(]", reason)
    return code_with_details[1] if code_with_details else reason or "None"


def count_pending_reasons(jobs: Iterable[QueuedJob]) -> dict[str, int]:
    """Count the pending jobs by reason, most common first. Each array task counts as a job."""
    counts: Counter[str] = Counter()
    for job in jobs:
        if job.reason:
            counts[job.reason] += job.tasks
    return dict(counts.most_common())


def read_finished_jobs(run: RunCommand, start: float, end: float) -> list[QueuedJob]:
    """Return the jobs that finished in this time. It asks sacct, as slurmctld soon forgets them. Raises SlurmError."""
    state_codes = [code for state, code in ENDED.items() if state not in _CONTINUES_AS]
    rows = Commands(run).accounted(int(start), int(end), state_codes).rows
    last_runs = {job.job_id: job for job in sorted(rows, key=lambda job: job.submit) if not job.step}
    return [
        _finished_job(job)
        for job in last_runs.values()
        if job.state in ENDED and job.state not in (*_CONTINUES_AS, REVOKED)
    ]


def _finished_job(job: PolledJob) -> QueuedJob:
    return QueuedJob(
        job_id=str(job.job_id),
        array_or_job_id=str(job.array_job_id or job.job_id),
        tasks=len(ArrayTasks.parse(job.array_tasks)) or 1,
        state=job.state,
        started=bool(job.start),
        priority=job.priority or 0,
        partitions=_partition_names(job.partition or ""),
    )


def read_partitions(run: RunCommand) -> dict[str, Partition]:
    """Return every partition by name, with its nodes. Raises SlurmError."""
    partitions = {}
    for line in decode_text(run(["scontrol", "-ao", "show", "partition"])).splitlines():
        settings = dict(re.findall(r"\b(\w+)=(\S*)", line))
        if "PartitionName" in settings:
            partitions[settings["PartitionName"]] = Partition(settings)
    for row in Commands(run).formatted(["sinfo", "-haN", "--local"], _NODE_COLUMNS):
        if partition := partitions.get(row["PartitionName"]):
            partition.nodes[_node_type(row)].add(row["NodeList"])
            base_state, *flags = row["StateComplete"].upper().split("+")
            if base_state == "IDLE" and _UNAVAILABLE_FLAGS.isdisjoint(flags):
                partition.idle_nodes += 1
    if any(map(_restricts_accounts, partitions.values())):
        ancestors = _read_account_ancestors(run)
        for partition in partitions.values():
            partition.account_ancestors = ancestors
    return partitions


def _node_type(row: Row) -> NodeType:
    try:
        cpus = values.count(row["CPUs"].rstrip("+")) or 0
        memory_mib = values.count(row["Memory"].rstrip("+")) or 0
        gres = parse_gres(row["Gres"])
    except ValueError as error:
        raise SlurmError(f"sinfo: node {row['NodeList']}: {error}") from None
    features = frozenset(row["Features"].split(","))
    return NodeType(cpus=cpus, memory_kb=memory_mib * 1024, gres=gres, features=features)


def _restricts_accounts(partition: Partition) -> bool:
    return partition.settings.get("AllowAccounts") != "ALL" or "DenyAccounts" in partition.settings


def _read_account_ancestors(run: RunCommand) -> dict[str, set[str]]:
    """Return each account with itself and all accounts above it. Without accounting, the result is empty."""
    parents = {}
    with suppress(SlurmError):
        config = running_config(run)
        release = tuple(map(int, re.findall("[0-9]+", config.get("SLURM_VERSION", ""))[:2]))
        if release >= _FIRST_RELEASE_WITH_SUB_ACCOUNTS:
            parents = accounts.parents(run, config.get("ClusterName", "").strip())
    ancestors: dict[str, set[str]] = {}
    for account in parents:
        ancestors[account] = set()
        name = account
        while name and name not in ancestors[account]:
            ancestors[account].add(name)
            name = parents.get(name, "")
    return ancestors

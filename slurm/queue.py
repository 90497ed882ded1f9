"""What waits in Slurm's queue and what it needs, and the partitions that it could run in. No call is for one job."""

import functools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from slurm import values
from slurm.commands import Commands
from slurm.errors import SlurmError
from slurm.rows import Row
from slurm.run import RunCommand
from slurm.states import ENDED, PHASE_ENDED, PHASE_WAITING, REVOKED, phase
from spool.text import decode_text

_SIZES = ("NumNodes", "MaxNodes", "NumCPUs", "MinCpus", "MinMemory", "NumTasks", "Feature", "ReqNodes")
_NEEDS = (*_SIZES, "tres-alloc", "tres-per-node", "tres-per-socket", "tres-per-task", "tres-per-job")
_needs_text = itemgetter(*_NEEDS)
_JOB_COLUMNS = ("JobID", "JobArrayID", "State", "PriorityLong", "Partition", "Account", "QOS", "EndTime", "NodeList")
_NODE_COLUMNS = ("NodeList", "PartitionName", "StateComplete", "CPUs", "Memory", "Gres", "Features")
_GOES_ON = ("REQUEUED", "RESIZING")
#: From this release on, a partition's lists of accounts include their sub-accounts.
_NESTED_ACCOUNTS = (23, 2)

#: Each with its name, its type or nothing, and its count.
Gres = tuple[tuple[str, str, int], ...]


class Needs(NamedTuple):
    nodes: int = 1
    #: 0 is any number.
    most_nodes: int = 0
    cpus: int = 1
    node_cpus: int = 1
    node_memory_kb: int = 0
    cpu_memory_kb: int = 0
    features: str = ""
    listed: str = ""
    excluded: str = ""
    node_gres: Gres = ()
    job_gres: Gres = ()


class QueuedJob(NamedTuple):
    job_id: str
    #: That of its array, if it is in one.
    whole_id: str
    tasks: int
    state: str
    started: bool
    priority: int
    partitions: tuple[str, ...]
    # The rest is known only while it waits.
    account: str = ""
    qos: str = ""
    needs: Needs = Needs()


class Hardware(NamedTuple):
    cpus: int
    memory_kb: int
    gres: Gres
    features: frozenset[str]


@dataclass
class Partition:
    """`settings` are scontrol's. `lineage` has each account with those above it, where that counts."""

    settings: dict[str, str]
    lineage: dict[str, set[str]] = field(default_factory=dict)
    nodes: dict[Hardware, set[str]] = field(default_factory=lambda: defaultdict(set))
    idle_nodes: int = 0

    @property
    def state(self) -> str:
        return self.settings.get("State", "UP")

    @property
    def node_count(self) -> int:
        return sum(map(len, self.nodes.values()))

    def refusal(self, account: str, qos: str) -> str | None:
        """A partition that drains still starts the jobs that it has."""
        if self.state in ("DOWN", "INACTIVE"):
            return f"is {self.state.lower()}"
        for key, what, names in (("Accounts", "account", self.lineage.get(account, {account})), ("Qos", "QOS", {qos})):
            allowed, denied = (self.settings.get(verb + key, "ALL").split(",") for verb in ("Allow", "Deny"))
            if names.isdisjoint(allowed) if allowed != ["ALL"] else not names.isdisjoint(denied):
                return f"denies its {what}"
        return None


def task_count(tasks: str) -> int:
    """Of a list such as `1-100:2,200%5`. Raises ValueError."""
    total = 0
    for item in tasks.partition("%")[0].split(","):
        span, _, step = item.partition(":")
        first, _, last = span.partition("-")
        total += len(range(values.number(first), values.number(last or first) + 1, int(step or 1)))
    return total


def gres_of(text: str, times: int = 1) -> Gres:
    """From a node's `gpu:a100:2(S:0)`, or a job's `gres:gpu:2`, `gres/gpu:a100=2` or `gres/gpu`."""
    found = []
    for item in re.sub(r"\([^()]*\)", "", values.word(text) or "").split(","):
        name, *rest = re.split("[:=]", re.sub("^gres[:/]", "", item))
        rest = [word for word in rest if word != "no_consume"]
        count = values.count(rest.pop()) if rest and re.fullmatch("[0-9]+[KMGTP]?", rest[-1]) else 1
        if name and name != "cpu" and "/" not in name and count:  # the others are licences and the like
            found.append((name, "".join(rest[:1]), count * times))
    return tuple(found)


def needs_of(row: Row, excluded: str) -> Needs:
    """Raises ValueError."""
    shown, cpus, node_cpus = (values.count(row[column]) or 1 for column in ("NumNodes", "NumCPUs", "MinCpus"))
    nodes = values.count(values.resource(row["tres-alloc"], "node")) or shown
    # Where the job names no number of nodes, squeue shows its own guess as the least and the most.
    most = (values.count(row["MaxNodes"]) or 0) if shown == nodes else 0
    least = values.requested_memory_kb(row["MinMemory"], None, None) or 0
    total = values.requested_memory_kb(values.resource(row["tres-alloc"], "mem"), None, None)
    each_cpu = total == least * cpus != least * nodes  # squeue does not say which of the two it shows
    features, listed = (values.word(row[column]) or "" for column in ("Feature", "ReqNodes"))
    return Needs(
        *(nodes, most, cpus, node_cpus, least, least * each_cpu, features, listed, excluded),
        tuple(gres for each in ("node", "socket", "task") for gres in gres_of(row[f"tres-per-{each}"])),
        gres_of(row["tres-per-job"]) + gres_of(row["tres-per-task"], values.count(row["NumTasks"]) or 1),
    )


@functools.lru_cache(maxsize=4096)
def _partitions(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(text.split(","))))


def ask_jobs(run: RunCommand, ended_since: float, complain: Callable[[str], None]) -> list[QueuedJob]:
    """Raises SlurmError."""
    jobs, known = [], dict[tuple[str, ...], Needs]()
    # Older releases have no long name for this column.
    listing = decode_text(run(["squeue", "-ah", "--local", "-t", "PD", "-o", "%A %x"]))
    excluded = dict(re.findall(r"(?m)^([0-9]+) (\S+)", listing))
    for row in Commands(run).formatted(["squeue", "-ah", "--local", "-t", "all", "--noconvert"], _JOB_COLUMNS + _NEEDS):
        try:
            state = "PENDING" if row["State"] == "REQUEUED" else "RUNNING" if row["State"] in _GOES_ON else row["State"]
            if state == REVOKED:
                continue
            if phase(state) == PHASE_ENDED and (values.instant(row["EndTime"]) or 0) < ended_since:
                continue
            whole, _, tasks = row["JobArrayID"].partition("_")
            waits, count = phase(state) == PHASE_WAITING, task_count(tasks.strip("[]")) if tasks else 1
            started = not waits and bool(values.word(row["NodeList"]) or state == "COMPLETING")
            priority, partitions = values.count(row["PriorityLong"]) or 0, _partitions(row["Partition"])
            job = (row["JobID"], whole, count, sys.intern(state), started, priority, partitions)
            if waits:
                key = (excluded.get(row["JobID"], ""), *_needs_text(row))
                needs = known.get(key) or known.setdefault(key, needs_of(row, key[0]))
                jobs.append(QueuedJob(*job, sys.intern(row["Account"]), sys.intern(row["QOS"]), needs))
            else:
                jobs.append(QueuedJob(*job))
        except ValueError as error:
            complain(f"squeue: the row of job {row['JobID']!r} was not understood: {error}")
    return jobs


def reason_code(reason: str) -> str:
    """Return a pending reason without its details: `ReqNodeNotAvail` for `ReqNodeNotAvail, UnavailableNodes:c1`.

    For some reasons squeue prints a sentence and no code. The start of that sentence is returned.
    """
    if reason.startswith("Nodes required for job are DOWN"):  # squeue's description of one case of `Resources`
        return "Resources"
    return re.split("[,:(]", reason, maxsplit=1)[0].strip() or "None"


def ask_pending_reasons(run: RunCommand, jobs: Iterable[QueuedJob]) -> dict[str, int]:
    """Count the pending jobs among `jobs` by reason code, most common first. Raises SlurmError.

    Each array task counts as a job. squeue is called only if a job is pending. A job that has left the queue since
    `jobs` was read counts under Slurm's code `None`, so the counts add up to the number of pending jobs.
    """
    pending = [job for job in jobs if phase(job.state) == PHASE_WAITING]
    if not pending:
        return {}
    reasons = {row["JobID"]: row["Reason"] for row in Commands(run).queue_rows()}
    counts: Counter[str] = Counter()
    for job in pending:
        counts[reason_code(reasons.get(job.job_id, ""))] += job.tasks
    return dict(counts.most_common())


def ask_finished(run: RunCommand, start: float, end: float) -> list[QueuedJob]:
    """The controller forgets jobs soon after their end. Raises SlurmError."""
    codes = [code for state, code in ENDED.items() if state not in _GOES_ON]
    rows = sorted(Commands(run).accounted(int(start), int(end), codes).rows, key=lambda job: job.submit)
    return [
        QueuedJob(
            *(str(job.job_id), str(job.array_job_id or job.job_id), _tasks(job.array_tasks), job.state),
            *(bool(job.start), job.priority or 0, tuple(sorted((job.partition or "").split(",")))),
        )
        for job in {job.job_id: job for job in rows if not job.step}.values()
        if job.state in ENDED and job.state not in (*_GOES_ON, REVOKED)
    ]


def _tasks(text: str | None) -> int:
    with suppress(ValueError):
        return task_count(text or "")
    return 1


def ask_partitions(run: RunCommand) -> dict[str, Partition]:
    """Raises SlurmError."""
    partitions = {}
    for line in decode_text(run(["scontrol", "-ao", "show", "partition"])).splitlines():
        if "PartitionName" in (settings := dict(re.findall(r"\b(\w+)=(\S*)", line))):
            partitions[settings["PartitionName"]] = Partition(settings)
    for row in Commands(run).formatted(["sinfo", "-haN", "--local"], _NODE_COLUMNS):
        if partition := partitions.get(row["PartitionName"]):
            try:
                cpus, memory_mib = (values.count(row[column].rstrip("+")) or 0 for column in ("CPUs", "Memory"))
            except ValueError as error:
                raise SlurmError(f"sinfo: node {row['NodeList']}: {error}") from None
            hardware = Hardware(cpus, memory_mib << 10, gres_of(row["Gres"]), frozenset(row["Features"].split(",")))
            partition.nodes[hardware].add(row["NodeList"])
            base, *flags = row["StateComplete"].upper().split("+")
            partition.idle_nodes += base == "IDLE" and {"DRAIN", "NOT_RESPONDING", "MAINTENANCE"}.isdisjoint(flags)
    if any(p.settings.get("AllowAccounts") != "ALL" or "DenyAccounts" in p.settings for p in partitions.values()):
        lineage = _lineage(run)
        for partition in partitions.values():
            partition.lineage = lineage
    return partitions


def _lineage(run: RunCommand) -> dict[str, set[str]]:
    """Without accounting, no account is above another."""
    parents = {}
    with suppress(SlurmError):
        if tuple(map(int, re.findall(rb"[0-9]+", run(["sinfo", "-V"]))[:2])) >= _NESTED_ACCOUNTS:
            text = decode_text(run(["sacctmgr", "-nP", "show", "assoc", "format=Account,ParentName"]))
            parents = dict(re.findall(r"(?m)^([^|\n]+)\|([^|\n]+)$", text))
    lineage: dict[str, set[str]] = {}
    for account in parents:
        name, names = account, lineage.setdefault(account, set())
        while name and name not in names:
            names.add(name)
            name = parents.get(name, "")
    return lineage

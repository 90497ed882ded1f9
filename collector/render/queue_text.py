"""A summary of the queue for a terminal: in Slurm's terms for Slurm's queue, and otherwise in WorkQueue's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from collector.formatting import clock, duration
from collector.queue.elements import WAITING
from collector.queue.engine import NO_POSSIBLE_SITE
from collector.render.columns import Column, Hide, select_columns
from collector.render.table import table_lines
from collector.render.terminal import PLAIN, Terminal
from spool.records.names import printable
from spool.records.queue import BySite, Queue, Site, Work

_MAX_PRIORITIES = 20

_Row = dict[str, Any]


def _number(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00")


def _count_column(field: str, rank: int = 0) -> Column:
    return Column(field.upper(), field, _number, rank=rank)


_WORK_COLUMNS = tuple(map(_count_column, ("elements", "jobs", "largest")))
_STATUS = Column("STATUS", "status")
_PARTITION_COLUMNS = (
    Column("PARTITION", "partition", min_width=12),
    Column("STATE", "state", is_state=True),
    _count_column("nodes", rank=2),
    _count_column("idle_nodes", rank=1),
    _count_column("running"),
    _count_column("pending"),
    _count_column("pending_share", rank=4),
    Column("NOTE", "note", rank=3, hide=Hide.IF_EMPTY, min_width=12),
)
_SITE_COLUMNS = (
    Column("SITE", "site", min_width=20),
    _count_column("unique"),
    _count_column("exact", rank=3),
    _count_column("possible"),
    _count_column("unique_aaa", rank=1),
    _count_column("exact_aaa", rank=4),
    _count_column("possible_aaa", rank=2),
)
_CANNOT_RUN_COLUMNS = (Column("JOB", "job_id"), Column("TASKS", "jobs", _number), Column("WHY_IT_CANNOT_RUN", "reason"))


def queue_lines(queue: Queue, terminal: Terminal = PLAIN, column_names: Sequence[str] = ()) -> Iterator[str]:
    """Yield the lines of the summary. `column_names` choose the columns of the table of partitions or sites."""
    is_slurm = bool(queue.sites or queue.jobs_by_state)
    site_columns = _PARTITION_COLUMNS if is_slurm else _SITE_COLUMNS
    chosen_columns = select_columns(column_names, site_columns, ()) or site_columns
    name = f"Queue of {queue.cluster}" if queue.cluster else "Queue"
    yield from map(terminal.bold, terminal.paragraph(f"{name} at {clock(queue.time, terminal.zone)}"))
    tables = _slurm_tables if is_slurm else _workqueue_tables
    yield from tables(queue, terminal, chosen_columns)
    for down in queue.down_component_detail:
        yield ""
        yield from terminal.paragraph(printable(f"Warning: {down.name} is failing: {down.error_message}"))


def _table(rows: Iterable[object], columns: Sequence[Column], terminal: Terminal, note: str = "") -> Iterator[str]:
    """Yield an empty line, a table and its note. Yield nothing if there are no rows."""
    if lines := list(table_lines(rows, columns, terminal)):
        yield from ("", *lines)
        if note:
            yield from terminal.paragraph(note)


def _jobs_by_site(metric: BySite) -> dict[str, float]:
    """Sum a metric's jobs over all statuses."""
    jobs: dict[str, float] = defaultdict(float)
    for sites in metric.values():
        for name, work in sites.items():
            jobs[name] += work.sum_jobs or 0
    return jobs


def _priority_table(queue: Queue, rows: list[_Row], columns: Sequence[Column], terminal: Terminal) -> Iterator[str]:
    rows = sorted(rows, key=lambda row: -row["priority"])
    omitted = len(rows) - _MAX_PRIORITIES
    note = f"Lower priorities omitted: {omitted}. Use --priority-bands to group them." if omitted > 0 else ""
    priority = Column("PRIORITY_FROM" if queue.priorities_banded else "PRIORITY", "priority", _number)
    return _table(rows[:_MAX_PRIORITIES], [priority, *columns], terminal, note)


def _slurm_tables(queue: Queue, terminal: Terminal, partition_columns: Sequence[Column]) -> Iterator[str]:
    states = [{"state": state, "jobs": jobs} for state, jobs in Counter(queue.jobs_by_state).most_common()]
    note = f"Includes jobs that ended in the last {duration(queue.finished_seconds)}." if queue.finished_seconds else ""
    yield from _table(states, [Column("JOB_STATE", "state", is_state=True), _count_column("jobs")], terminal, note)
    if not states:
        yield from ("", "The queue is empty.")

    reasons = [{"reason": reason, "jobs": jobs} for reason, jobs in Counter(queue.pending_by_reason).most_common()]
    yield from _table(reasons, [Column("PENDING_REASON", "reason"), _count_column("jobs")], terminal)

    pending = queue.workByStatusAndPriority.get("Available", ())
    priorities = [{"priority": work.priority or 0, "pending": work.sum_jobs or 0} for work in pending]
    yield from _priority_table(queue, priorities, [_count_column("pending")], terminal)

    could_run = _jobs_by_site(queue.possibleJobsPerSite)
    shares = _jobs_by_site(queue.exactJobsPerSite)
    partitions = [_partition_row(site, could_run[site.name], shares[site.name]) for site in queue.sites]
    note = "PENDING counts a job in every partition in which it could run."
    yield from _table(partitions, partition_columns, terminal, note)
    yield from _table(queue.stranded, _CANNOT_RUN_COLUMNS, terminal)


def _partition_row(partition: Site, pending: float, pending_share: float) -> _Row:
    note = ""
    if partition.state == "UP" and partition.idle_nodes and not pending:
        note = "underused"
    elif partition.state == "UP" and not partition.idle_nodes and pending_share > partition.running_jobs:
        note = "overloaded"
    return {
        "partition": partition.name,
        "state": partition.state,
        "nodes": partition.nodes,
        "idle_nodes": partition.idle_nodes,
        "running": partition.running_jobs,
        "pending": pending,
        "pending_share": pending_share,
        "note": note,
    }


def _work_row(work: Work, status: str | None) -> _Row:
    return {
        "status": status,
        "agent": work.agent_name,
        "priority": work.priority or 0,
        "elements": work.num_elem or 0,
        "jobs": work.sum_jobs or 0,
        "largest": work.max_jobs_elem or 0,
    }


def _workqueue_tables(queue: Queue, terminal: Terminal, site_columns: Sequence[Column]) -> Iterator[str]:
    by_status = [_work_row(work, status) for status, work in queue.workByStatus.items()]
    yield from _table(by_status, [_STATUS, *_WORK_COLUMNS], terminal)

    waiting = [_work_row(work, status) for status in WAITING for work in queue.workByStatusAndPriority.get(status, ())]
    yield from _priority_table(queue, waiting, [_STATUS, *_WORK_COLUMNS], terminal)

    by_agent = [_work_row(work, work.status) for work in queue.workByAgentAndStatus]
    yield from _table(by_agent, [Column("AGENT", "agent"), _STATUS, *_WORK_COLUMNS], terminal)

    metrics = {
        "unique": _jobs_by_site(queue.uniqueJobsPerSite),
        "exact": _jobs_by_site(queue.exactJobsPerSite),
        "possible": _jobs_by_site(queue.possibleJobsPerSite),
        "unique_aaa": _jobs_by_site(queue.uniqueJobsPerSiteAAA),
        "exact_aaa": _jobs_by_site(queue.exactJobsPerSiteAAA),
        "possible_aaa": _jobs_by_site(queue.possibleJobsPerSiteAAA),
    }
    names = sorted(
        {name for jobs in metrics.values() for name in jobs}, key=lambda name: (name == NO_POSSIBLE_SITE, name)
    )
    sites = [{"site": name} | {field: jobs[name] for field, jobs in metrics.items()} for name in names]
    note = "These are waiting jobs. The AAA columns ignore where the data is."
    yield from _table(sites, site_columns, terminal, note)

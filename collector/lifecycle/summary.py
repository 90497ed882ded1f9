"""Totals of the attempts of each workflow and site, for `lifecycle --summary`. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from collector.lifecycle.job_ids import full_id_of, job_count
from collector.lifecycle.timeline import seconds_between
from spool.records.lifecycle import Lifecycle

#: In order of precedence. A node with several processes gets the first outcome that any of its processes has.
OUTCOMES = ("running", "pending", "failed", "timeout", "cancelled", "requeued", "unknown", "succeeded", "revoked")
_WASTED_OUTCOMES = ("failed", "timeout", "cancelled", "requeued")


@dataclass
class Summary:
    """The totals of one workflow at one site.

    A node is counted at the site of its last attempt. `wall_seconds` covers the whole workflow, at all its sites.
    """

    cluster: str
    workflow: str | None
    site: str | None
    wall_seconds: float | None
    nodes: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    timeout: int = 0
    requeued: int = 0
    running: int = 0
    pending: int = 0
    unknown: int = 0
    attempts: int = 0
    retries: int = 0
    good_run_seconds: float = 0
    wasted_run_seconds: float = 0
    revoked: int = 0
    #: The part of `nodes` that belongs to no DAG.
    jobs: int = 0


def summarise(attempts: Iterable[Lifecycle]) -> list[Summary]:
    """Return a summary for each cluster, workflow and site."""
    by_workflow = defaultdict(list)
    for attempt in attempts:
        by_workflow[attempt.cluster, attempt.workflow].append(attempt)
    rows = []
    for (cluster, workflow), its_attempts in by_workflow.items():
        rows += _summarise_workflow(cluster, workflow, its_attempts)
    return rows


def _summarise_workflow(cluster: str, workflow: str | None, attempts: list[Lifecycle]) -> list[Summary]:
    first_event_time = min(attempt.begin for attempt in attempts)
    last_event_time = max(attempt.time for attempt in attempts)
    wall_seconds = seconds_between(first_event_time, last_event_time)
    by_site = {attempt.site: Summary(cluster, workflow, attempt.site, wall_seconds) for attempt in attempts}
    # By node, then by attempt number. One attempt may have a record for each of its processes.
    by_node: dict[str | None, dict[int, list[Lifecycle]]] = defaultdict(lambda: defaultdict(list))
    for attempt in attempts:
        node = attempt.name if _is_dag_node(attempt) else attempt.job_id
        by_node[node][attempt.attempt or 1].append(attempt)
        row = by_site[attempt.site]
        run_seconds = attempt.run_seconds or 0
        if attempt.outcome == "succeeded":
            row.good_run_seconds = round(row.good_run_seconds + run_seconds, 3)
        elif attempt.outcome in _WASTED_OUTCOMES:
            row.wasted_run_seconds = round(row.wasted_run_seconds + run_seconds, 3)
    for by_number in by_node.values():
        for number, processes in by_number.items():
            row = by_site[processes[0].site]
            row.attempts += job_count(full_id_of(processes[0]))
            if number > 1:
                row.retries += 1
        last_processes = by_number[max(by_number)]
        last_outcomes = {process.outcome for process in last_processes}
        outcome = next((outcome for outcome in OUTCOMES if outcome in last_outcomes), "unknown")
        row = by_site[last_processes[0].site]
        count = job_count(full_id_of(last_processes[0]))
        row.nodes += count
        if not _is_dag_node(last_processes[0]):
            row.jobs += count
        setattr(row, outcome, getattr(row, outcome) + count)
    return sorted(by_site.values(), key=lambda row: row.site or "")


def _is_dag_node(attempt: Lifecycle) -> bool:
    return bool(attempt.name) and attempt.source != "slurm"

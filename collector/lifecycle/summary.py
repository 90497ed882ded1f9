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

#: The records of one DAG node or job. An attempt of a node may have a record for each of its processes.
_RecordsByAttemptNumber = dict[int, list[Lifecycle]]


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
    """Return a summary for each cluster, workflow and site. The attempts must be in the order of their beginnings."""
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
    for attempt in attempts:
        row = by_site[attempt.site]
        run_seconds = attempt.run_seconds or 0
        if attempt.outcome == "succeeded":
            row.good_run_seconds = round(row.good_run_seconds + run_seconds, 3)
        elif attempt.outcome in _WASTED_OUTCOMES:
            row.wasted_run_seconds = round(row.wasted_run_seconds + run_seconds, 3)
    for by_number in _group_by_node_or_job(attempts):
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


def _group_by_node_or_job(attempts: list[Lifecycle]) -> list[_RecordsByAttemptNumber]:
    nodes: dict[str | None, _RecordsByAttemptNumber] = defaultdict(lambda: defaultdict(list))
    jobs: list[_RecordsByAttemptNumber] = []
    latest_job_by_id: dict[str | None, _RecordsByAttemptNumber] = {}
    for attempt in attempts:
        number = attempt.attempt or 1
        if _is_dag_node(attempt):
            nodes[attempt.name][number].append(attempt)
            continue
        job = latest_job_by_id.get(attempt.job_id)
        if job is None or number in job:  # A later job with the same id counts its attempts from 1 again.
            job = latest_job_by_id[attempt.job_id] = {}
            jobs.append(job)
        job[number] = [attempt]
    return [*nodes.values(), *jobs]


def _is_dag_node(attempt: Lifecycle) -> bool:
    return bool(attempt.name) and attempt.source != "slurm"

"""Attempts summed up for each workflow and site. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from collector.lifecycle.timeline import seconds_between
from spool.records.lifecycle import Lifecycle

#: A node of several processes has the first of these that any of them has.
OUTCOMES = ("running", "pending", "failed", "timeout", "cancelled", "requeued", "unknown", "succeeded", "revoked")
_WASTED = ("failed", "timeout", "cancelled", "requeued")


@dataclass
class Summary:
    """A node counts at the site of its last attempt. `wall_seconds` is the whole workflow's."""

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


def summarise(attempts: Iterable[Lifecycle]) -> list[Summary]:
    workflows = defaultdict(list)
    for attempt in attempts:
        workflows[attempt.cluster, attempt.workflow].append(attempt)
    return [row for key, found in workflows.items() for row in _workflow(*key, found)]


def _workflow(cluster: str, workflow: str | None, attempts: list[Lifecycle]) -> list[Summary]:
    wall = seconds_between(min(attempt.begin for attempt in attempts), max(attempt.time for attempt in attempts))
    rows = {attempt.site: Summary(cluster, workflow, attempt.site, wall) for attempt in attempts}
    nodes: dict[str | None, dict[int, list[Lifecycle]]] = defaultdict(lambda: defaultdict(list))
    for attempt in attempts:
        node = attempt.name if attempt.name and attempt.source != "slurm" else attempt.job_id
        nodes[node][attempt.attempt or 1].append(attempt)
        row, seconds = rows[attempt.site], attempt.run_seconds or 0
        if attempt.outcome == "succeeded":
            row.good_run_seconds = round(row.good_run_seconds + seconds, 3)
        elif attempt.outcome in _WASTED:
            row.wasted_run_seconds = round(row.wasted_run_seconds + seconds, 3)
    for by_number in nodes.values():
        for number, processes in by_number.items():
            rows[processes[0].site].attempts += 1
            rows[processes[0].site].retries += number > 1
        last = by_number[max(by_number)]
        outcome = next((word for word in OUTCOMES if any(a.outcome == word for a in last)), "unknown")
        row = rows[last[0].site]
        row.nodes += 1
        setattr(row, outcome, getattr(row, outcome) + 1)
    return sorted(rows.values(), key=lambda row: row.site or "")

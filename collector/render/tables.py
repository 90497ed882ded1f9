"""The columns of the commands' tables. Those of jobs and hardware have modules of their own."""

from collector.formatting import duration, size
from collector.lifecycle.job_ids import full_id_of
from collector.lifecycle.summary import OUTCOMES
from collector.render.columns import CLUSTER, Column, Hide

STATUS = (
    Column("ITEM", "item", min_width=14),
    Column("STATE", "state", is_state=True),
    Column("TIME", "time", rank=2, show_seconds=False),
    Column("LAST_SUCCESS", "last_success", rank=3, show_seconds=False),
    Column("COUNT", "count", rank=1),
    Column("DETAIL", "detail", min_width=26),
)

DOCTOR = (Column("CHECK", "check"), Column("STATE", "state", is_state=True), Column("DETAIL", "detail"))

COVERAGE = (
    CLUSTER,
    Column("HOUR", "hour", show_seconds=False),
    Column("SOURCE", "source"),
    Column("NODES", "node", min_width=12),
    Column("EXPECTED", "expected", rank=1),
    Column("RECEIVED", "received", rank=4),
    Column("MISSING", "missing"),
    Column("LATE", "late", rank=3, hide=Hide.IF_EMPTY),
    Column("REJECTED", "rejected", rank=2, hide=Hide.IF_EMPTY),
    Column("REASON", "reason", hide=Hide.IF_EMPTY, min_width=28),
)

LIFECYCLE = (
    CLUSTER,
    Column("NAME", "name", min_width=16),
    Column("JOB", "job_id", compute=lambda attempt: full_id_of(attempt) or None),
    Column("ATTEMPT", "attempt", rank=3),
    Column("OUTCOME", "outcome", is_state=True),
    Column("EXIT", "exit_code", rank=1, hide=Hide.IF_UNKNOWN),
    Column("SIGNAL", "signal", rank=2, hide=Hide.IF_EMPTY),
    Column("SUBMITTED", "submit_time", rank=5, show_seconds=False),
    Column("WAITED", "queue_seconds", duration, rank=6, hide=Hide.IF_UNKNOWN),
    Column("ELAPSED", "run_seconds", duration, rank=4),
)

WORKFLOW_SUMMARY = (
    CLUSTER,
    Column("WORKFLOW", "workflow", hide=Hide.IF_UNKNOWN, min_width=40),
    Column("SITE", "site", rank=2, hide=Hide.IF_EMPTY, min_width=12),
    Column("WALL_TIME", "wall_seconds", duration, rank=4),
    Column("DAG_NODES", "nodes", compute=lambda row: row.nodes - row.jobs, hide=Hide.IF_EMPTY),
    Column("JOBS", "jobs", hide=Hide.IF_EMPTY),
    *(Column(outcome.upper(), outcome, rank=1, hide=Hide.IF_EMPTY) for outcome in OUTCOMES),
    Column("RETRIES", "retries", rank=3),
    Column("USEFUL_TIME", "good_run_seconds", duration, rank=6),
    Column("WASTED_TIME", "wasted_run_seconds", duration, rank=5),
)

VERIFY = (Column("PROBLEM", "problem", is_state=True), Column("PATH", "path", min_width=44), Column("DETAIL", "detail"))

PRUNE = (
    Column("CLUSTER", "cluster"),
    Column("HOUR_UTC", "hour"),
    Column("TYPE", "type"),
    Column("SIZE", "size", lambda size_bytes: size(max(size_bytes / 1024, 1))),
    Column("REASON", "why"),
)

REJECTED = (
    Column("ID", "id", min_width=40),
    Column("TIME", "time", rank=2, show_seconds=False),
    Column("SOURCE", "source", min_width=16),
    Column("LINE", "line", rank=1),
    Column("REASON", "reason"),
)

SQL_VIEWS = (Column("VIEW", "view"), Column("COLUMN", "column"), Column("TYPE", "type"))

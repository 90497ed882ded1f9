"""The columns of tables of outages, of their totals, of suspect nodes and of one node's events."""

from collector.formatting import duration, percent
from collector.nodes.outages import Outage, OutageTotal
from collector.render.columns import CLUSTER, Column, Hide
from slurm import hostlist

_MAX_LISTED_REASONS = 3


def _outage_note(outage: Outage) -> str:
    notes = [] if outage.start_known else ["may have begun earlier"]
    if outage.end_time is None:
        notes.append("not over at the last poll")
    elif not outage.end_known:
        notes.append("may have ended later")
    return ", ".join(notes)


OUTAGES = (
    CLUSTER,
    Column("NODE", "node", min_width=12),
    Column("STATE", "state"),
    Column("START", "start_time", show_seconds=False),
    Column("END", "end_time", rank=3, show_seconds=False),
    Column("DURATION", "seconds", duration),
    Column("SET_BY", "set_by", rank=2, hide=Hide.IF_UNKNOWN, min_width=8),
    Column("REASON", "reason", min_width=16),
    Column("NOTE", compute=_outage_note, hide=Hide.IF_EMPTY, min_width=12),
)


def _first_reasons(total: OutageTotal) -> str | None:
    listed = "; ".join(total.reasons[:_MAX_LISTED_REASONS])
    if len(total.reasons) > _MAX_LISTED_REASONS:
        return f"{listed}; and {len(total.reasons) - _MAX_LISTED_REASONS} more"
    return listed or None


_SUMS = (Column("OUTAGES", "outages", "{:,}".format), Column("DURATION", "seconds", duration))
#: By the field that the outages are grouped by.
OUTAGE_TOTALS = {
    "node": (
        CLUSTER,
        Column("NODE", "node", min_width=12),
        *_SUMS,
        Column("REASONS", "reasons", compute=_first_reasons, hide=Hide.IF_UNKNOWN),
    ),
    "reason": (
        CLUSTER,
        Column("REASON", "reason"),
        *_SUMS,
        Column("NODES", "nodes", compute=lambda total: ",".join(hostlist.fold(total.nodes))),
    ),
}

SUSPECTS = (
    CLUSTER,
    Column("NODE", "node", min_width=12),
    Column("JOBS", "jobs", "{:,}".format),
    Column("FAILED", "failed", "{:,}".format),
    Column("USERS", "users", "{:,}".format),
    Column("FAILURE_RATE", "failure_rate", percent),
    Column("ELSEWHERE", "expected_rate", percent),
    Column("LAST_FAILURE", "last_failure_time", rank=2, show_seconds=False),
    Column("LAST_FAILED_JOBS", "last_failed_jobs", compute=lambda row: " ".join(row.last_failed_jobs), rank=1),
)

NODE_EVENTS = (Column("TIME", "time"), Column("EVENT", "event"), Column("DETAIL", "detail"))

"""Converting rows of sinfo output to nodes."""

import re
from collections.abc import Callable

from slurm import values
from slurm.backend import NodeRow
from slurm.details import cut_text
from slurm.rows import AddError, Row

SINFO_COLUMNS = (
    *("NodeList", "PartitionName", "StateComplete"),
    *("Reason", "User", "TimeStamp", "CPUs", "Threads", "Memory", "Gres"),
)
#: What sinfo prints for a node without a reason. An administrator can also write these, but then they have a time.
_NO_REASON = values.PLACEHOLDERS | {"none"}
#: What sinfo prints for a uid that has no name.
_UNKNOWN_USER = re.compile(r"Unk\(([0-9]+)\)")


def from_sinfo(row: Row, add_error: AddError) -> NodeRow:
    """Convert a row of sinfo. An invalid value is reported, and its field stays unset."""

    def number(column: str, parse: Callable[[str], int | None]) -> int | None:
        try:
            return parse(row[column].rstrip("+")) or None
        except ValueError as error:
            add_error(f"node {row['NodeList']}: {column}: {error}")
            return None

    reason_time = number("TimeStamp", values.timestamp)
    reason = cut_text(row["Reason"]) or None
    if reason in _NO_REASON and reason_time is None:
        reason = None
    return NodeRow(
        name=row["NodeList"],
        partition=values.text_or_none(row["PartitionName"]),
        states=tuple(row["StateComplete"].upper().split("+")),
        reason=reason,
        reason_user=_user(row["User"]) if reason else None,
        reason_time=reason_time if reason else None,
        cpus=number("CPUs", values.count),
        threads_per_core=number("Threads", values.count),
        memory_kb=number("Memory", _memory_kb),
        gres=values.text_or_none(row["Gres"]),
    )


def _user(text: str) -> str | None:
    """Return a user's name, or else the uid."""
    match = _UNKNOWN_USER.fullmatch(text)
    return match[1] if match else values.text_or_none(text)


def _memory_kb(text: str) -> int | None:
    return values.requested_memory_kb(text, None, None)

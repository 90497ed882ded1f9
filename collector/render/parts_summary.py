"""What is said about a whole array, heterogeneous job or Condor cluster, in the terminal and on its page alike."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import tzinfo
from typing import Any, NamedTuple

from collector.formatting import UNKNOWN, amount, clock, counted, duration, percent, size
from collector.jobs.explain.exits import describe_exit
from collector.jobs.parts import FAILURES, UNFINISHED, Ending, Kind, Parts, Spread
from collector.lifecycle.job_ids import unfolded_ids
from collector.render.columns import Column, Hide
from collector.render.job_tables import JOBS, folded_nodes, state_text
from slurm.array_tasks import ArrayTasks

_TITLES = {Kind.ARRAY: "Job array", Kind.HETEROGENEOUS: "Heterogeneous job", Kind.CONDOR_CLUSTER: "HTCondor cluster"}
_NOUNS = {Kind.ARRAY: "task", Kind.HETEROGENEOUS: "component", Kind.CONDOR_CLUSTER: "job"}
_OUTCOME_WORDS = {"timeout": "timed out", "unknown": "with an unknown result"}
#: A longer list of indexes or nodes is cut, except in an option to copy.
_MAX_LIST_LENGTH = 30
_MAX_LISTED_VALUES = 3


class Figure(NamedTuple):
    label: str
    field: str
    format: Callable[[float], str]


_FIGURES = (
    Figure("Wait", "queue_seconds", duration),
    Figure("Run time", "run_seconds", duration),
    Figure("Peak memory", "peak_memory_kb", size),
    Figure("CPU efficiency", "cpu_efficiency", percent),
    Figure("Memory efficiency", "memory_efficiency", percent),
    Figure("GPU efficiency", "gpu_efficiency", percent),
)


class SpreadRow(NamedTuple):
    figure: Figure
    spread: Spread


class Rerun(NamedTuple):
    heading: str
    introduction: str
    option: str


SPREAD_COLUMNS = (
    Column("FIGURE", compute=lambda row: row.figure.label),
    Column("MIN", number_format=str, compute=lambda row: row.figure.format(row.spread.minimum)),
    Column("MEDIAN", number_format=str, compute=lambda row: row.figure.format(row.spread.median)),
    Column("MAX", number_format=str, compute=lambda row: row.figure.format(row.spread.maximum)),
    Column("MAX_IN", compute=lambda row: row.spread.largest_id, rank=1),
    Column("MEASURED", number_format="{:,}".format, compute=lambda row: len(row.spread.values), rank=2),
)
_CHANGED_FOR_PARTS: dict[str | None, dict[str, Any]] = {
    "exit_code": {"rank": 1},
    "nodes": {"rank": 1},
    "coverage": {"hide": Hide.IF_EMPTY},
}
#: The parts have one user and one name, and their hours are summed in the facts.
PART_COLUMNS = [
    replace(column, **_CHANGED_FOR_PARTS.get(column.field, {}))
    for column in JOBS
    if column.field not in ("user", "name") and not (column.field or "").endswith("_hours")
]


def noun(parts: Parts) -> str:
    return _NOUNS[parts.kind]


def title(parts: Parts) -> str:
    return f"{_TITLES[parts.kind]} {parts.parent_id} on {parts.first.cluster}"


def outcome_words(outcome: str) -> str:
    return _OUTCOME_WORDS.get(outcome, outcome)


def headline(parts: Parts) -> str:
    """Return a sentence such as `24 tasks: 3 failed, 21 succeeded.`"""
    counts = ", ".join(f"{count:,} {outcome_words(outcome)}" for outcome, count in parts.outcome_counts().items())
    return f"{counted(parts.count, noun(parts))}: {counts}."


def facts(parts: Parts, zone: tzinfo | None) -> list[tuple[str, str]]:
    """Return the label and the text of each fact that is known."""
    rows = parts.rows
    is_open = any(row.outcome in ("pending", "running") for row in rows)
    last_end = None if is_open else max((row.end_time for row in rows if row.end_time), default=None)
    texts = {
        "Name": _listed(row.name for row in rows),
        "User": _listed(row.user for row in rows),
        "Account": _listed(row.account for row in rows),
        "Partition": _listed(row.partition for row in rows),
        "Workflow": _listed(row.workflow for row in rows),
        "Submitted": clock(min((row.submit_time for row in rows if row.submit_time), default=None), zone),
        "First start": clock(min((row.start_time for row in rows if row.start_time), default=None), zone),
        "Last end": clock(last_end, zone),
        f"Each {noun(parts)}": "" if parts.kind is Kind.HETEROGENEOUS else _resources(parts),
        "Time limit": _listed(duration(row.time_limit_seconds) for row in rows if row.time_limit_seconds),
        "At once": parts.running_limit and f"at most {counted(parts.running_limit, 'task')}",
        "CPU-hours": _hours(parts, "core"),
        "GPU-hours": _hours(parts, "gpu"),
        "Submit line": next((lifecycle.submit_line for lifecycle in parts.lifecycles if lifecycle.submit_line), ""),
    }
    return [(label, text) for label, text in texts.items() if text and text != UNKNOWN]


def _listed(texts: Iterable[str | None]) -> str:
    """Return the first few different texts."""
    different = list(dict.fromkeys(filter(None, texts)))
    more = len(different) - _MAX_LISTED_VALUES
    return " or ".join(different[:_MAX_LISTED_VALUES]) + (f" or {counted(more, 'other')}" if more > 0 else "")


def _resources(parts: Parts) -> str:
    rows = parts.measured_rows() or parts.rows
    memory = _listed(size(row.requested_memory_kb) for row in rows if row.requested_memory_kb)
    texts = (
        _listed(counted(row.cores, "CPU") for row in rows if row.cores),
        memory and f"{memory} of memory",
        _listed(counted(row.gpus, "GPU") for row in rows if row.gpus),
    )
    return ", ".join(filter(None, texts))


def _hours(parts: Parts, resource: str) -> str:
    def total(prefix: str) -> float:
        return sum(getattr(row, f"{prefix}{resource}_hours") or 0 for row in parts.rows)

    if not total(""):
        return ""
    sums = {"allocated": total(""), "used": total("used_"), "not measured": total("unmeasured_")}
    return ", ".join(f"{amount(hours)} {word}" for word, hours in sums.items() if hours)


def ending_columns(parts: Parts) -> tuple[Column, ...]:
    return (
        Column("COUNT", number_format="{:,}".format, compute=lambda ending: len(ending.indexes)),
        Column("STATE", compute=lambda ending: state_text(ending.rows[0]), is_state=True),
        Column("DETAIL", compute=_detail, hide=Hide.IF_EMPTY, min_width=18),
        Column(
            f"{noun(parts)}s".upper(), compute=lambda ending: _shortened(ending.indexes), min_width=_MAX_LIST_LENGTH
        ),
        Column("NODES", compute=_nodes, rank=1, hide=Hide.IF_UNKNOWN, min_width=12, truncate=True),
    )


def _detail(ending: Ending) -> str:
    result = ending.result
    if result.outcome == "pending":
        return result.pending_reason or ""
    if not result.has_started:
        return "never started" if result.outcome == "cancelled" else ""
    if result.out_of_memory and result.outcome != "succeeded":
        return "out of memory"
    if result.outcome == "timeout":  # the signal is only how Slurm stopped it
        return "reached the time limit"
    return describe_exit(result.exit_code, result.signal) if result.exit_code or result.signal else ""


def _nodes(ending: Ending) -> str | None:
    text = folded_nodes(ending.nodes)
    return counted(len(ending.nodes), "node") if text and len(text) > _MAX_LIST_LENGTH else text


def _shortened(indexes: ArrayTasks) -> str:
    text, ellipsis = str(indexes), ",..."
    if len(text) <= _MAX_LIST_LENGTH:
        return text
    return text[: _MAX_LIST_LENGTH - len(ellipsis) + 1].rpartition(",")[0] + ellipsis


def spread_rows(parts: Parts) -> list[SpreadRow]:
    """Return the figures that are known. The components of a heterogeneous job are not alike, so they have none."""
    if parts.kind is Kind.HETEROGENEOUS:
        return []
    return [SpreadRow(figure, spread) for figure in _FIGURES if (spread := parts.spread(figure.field))]


def spread_heading(parts: Parts) -> str:
    rows = parts.measured_rows()
    which = "running" if rows and rows[0].outcome == "running" else "ended"
    return f"Spread over {counted(len(rows), f'{which} {noun(parts)}')}"


def reruns(parts: Parts) -> list[Rerun]:
    """Return the sbatch options that run the tasks again which have no result."""
    if parts.kind is not Kind.ARRAY:
        return []
    failed, without_result = parts.indexes_with(FAILURES), parts.indexes_with(FAILURES + UNFINISHED)
    found = []
    if failed:
        text = f"To rerun the {counted(len(failed), 'failed task')}, give sbatch this option:"
        found.append(Rerun("Rerun the failures", text, _array_option(failed, parts.running_limit)))
    if len(without_result) > len(failed):
        text = (
            f"To rerun the {counted(len(without_result), 'task')} that ended without success, give sbatch this option:"
        )
        found.append(Rerun("Rerun all without a result", text, _array_option(without_result, parts.running_limit)))
    return found


def _array_option(tasks: ArrayTasks, limit: int | None) -> str:
    return f"--array={tasks}%{limit}" if limit and len(tasks) > limit else f"--array={tasks}"


def notes(parts: Parts) -> list[str]:
    found = []
    if requeued := parts.with_several_attempts():
        found.append(
            f"{counted(len(requeued), noun(parts))} had several attempts ({_shortened(requeued)}). "
            "Only one attempt of each is counted."
        )
    if unrecorded := parts.unrecorded():
        found.append(
            f"Once pending, but not counted: {counted(len(unrecorded), 'task')} ({_shortened(unrecorded)}). "
            "Slurm keeps no record of pending tasks that are cancelled by their index. "
            "--from, --to and --attempt also leave tasks out."
        )
    example = next(unfolded_ids(parts.failures_first()[0].full_id))
    return [*found, f"For the full report on one {noun(parts)}, run: jobspool job {example}"]

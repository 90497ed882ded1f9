"""A job's explanation, steps and suggested request as text, for the terminal and for its HTML page alike."""

from collections import defaultdict

from collector.formatting import duration, size
from collector.jobs.explain.statement import ENDED, SLOW, WAITED, Statement
from collector.jobs.job import Job
from collector.render.columns import Column, Hide
from collector.render.job_tables import exit_text
from spool.records.hardware import Hardware
from spool.records.lifecycle import Step

REQUEST_HEADING = "What to request next time"
#: Advice of these kinds gives a cause, so the explanation has it already.
_EXPLAINED = ("hardware_error", "out_of_memory", "node_out_of_memory", "timeout", "cpu_contention", "unbalanced")
_UNREMARKABLE = ("succeeded", "none", "unmeasured")
_MAX_LISTED_RUNS = 4


def _with_evidence(statement: Statement) -> str:
    return f"{statement.text} [{statement.evidence}]"


def findings(job: Job) -> list[str]:
    """Return the statements about what went wrong in the run itself."""
    left_out = (*_UNREMARKABLE, "slower_than_usual")
    return [
        _with_evidence(one) for one in job.explanation.statements if one.topic != WAITED and one.kind not in left_out
    ]


def explanation_sections(job: Job) -> dict[str, list[str]]:
    """Return the statements under each heading that has any. Each ends with its evidence."""
    statements = job.explanation.statements
    is_slow = any(one.topic == SLOW and one.kind not in _UNREMARKABLE for one in statements)
    headings = {
        ENDED: "Why it ended" if job.stats.outcome not in ("running", "pending") else "So far",
        WAITED: "Why it waits" if job.stats.outcome == "pending" else "Why it waited",
        SLOW: "Why it was slow" if is_slow else "Was it slowed down?",
    }
    sections = {
        heading: [_with_evidence(one) for one in statements if one.topic == topic]
        for topic, heading in headings.items()
    }
    return {heading: texts for heading, texts in sections.items() if texts}


def other_advice(job: Job) -> list[str]:
    """Return the advice that the explanation does not repeat."""
    kinds = {statement.kind for statement in job.explanation.statements}
    return [advice.text for advice in job.advice if not (advice.kind in _EXPLAINED and advice.kind in kinds)]


def fault_sections(job: Job) -> dict[str, list[Hardware]]:
    """Return the faults by heading. The kernel logs kills for memory too, but no hardware has failed in those."""
    sections: dict[str, list[Hardware]] = defaultdict(list)
    for fault in job.faults:
        sections[f"{'Kills for memory' if fault.kind == 'oom' else 'Hardware errors'} during the job"].append(fault)
    return sections


def request_reasons(job: Job) -> list[str]:
    if job.suggestion is None:
        return []
    others = job.suggestion.based_on[1:]
    basis = "Based on this run alone."
    if others:
        listed = ", ".join(others[:_MAX_LISTED_RUNS]) + (", ..." if len(others) > _MAX_LISTED_RUNS else "")
        basis = f"Based on this run and on other recent runs of the same name ({listed})."
    return [
        *job.suggestion.reasons,
        f"{basis} Remove any other options for these resources, in the script and after `sbatch`.",
    ]


def _elapsed_seconds(step: Step) -> float | None:
    return max((step.end_time - step.start_time).total_seconds(), 0) if step.start_time and step.end_time else None


STEPS = (
    Column("STEP", "step"),
    Column("NAME", "name", rank=2, min_width=10, truncate=True),
    Column("STATE", "state", is_state=True),
    Column("EXIT", compute=exit_text),
    Column("ELAPSED", number_format=duration, compute=_elapsed_seconds, rank=1),
    Column("TASKS", "tasks", rank=5),
    Column("MAX_RSS", "max_rss_kb", size, rank=4, hide=Hide.IF_UNKNOWN),
    Column("NODES", compute=lambda step: ",".join(step.hosts), rank=3, min_width=12),
)

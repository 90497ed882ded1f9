"""An attempt's explanation, from what its scheduler, its nodes and their hardware recorded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from collector.formatting import duration
from collector.hardware.kills import is_of_some_numa_nodes
from collector.jobs.advice.wording import Advice
from collector.jobs.circumstances import Circumstances
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.failed import first_failed_step
from collector.jobs.explain.node_failure import severe_fault
from collector.jobs.explain.slow import why_it_was_slow
from collector.jobs.explain.statement import ENDED, Statement, scheduler_evidence
from collector.jobs.explain.waited import OtherJobs, why_it_waited
from collector.jobs.explain.waits import Wait, waits_of
from collector.jobs.figures import SAMPLES
from collector.jobs.runs import JobAttempt
from collector.jobs.stats import JobStats

#: The kinds of advice that say what killed a process. The scheduler sees only the consequence.
_KILLS = ("hardware_error", "out_of_memory", "node_out_of_memory")
#: The scheduler's causes that a kill explains better.
_CONSEQUENCES = ("out_of_memory", "signal", "exit_code", "unknown")
_MAX_EARLIER_ATTEMPTS = 3


class Explanation(NamedTuple):
    statements: Sequence[Statement] = ()
    waits: Sequence[Wait] = ()


class Findings(NamedTuple):
    """What is known about an attempt before it is explained."""

    calculator: EfficiencyCalculator
    stats: JobStats
    attempts: Sequence[JobAttempt]
    advice: Sequence[Advice]
    circumstances: Circumstances
    similar: Sequence[JobStats]


#: Returns why another attempt of the same job ended, according to its scheduler.
EndCauses = Callable[[JobAttempt], Iterable[Statement]]


def explain(findings: Findings, end_causes_of: EndCauses, other_jobs: OtherJobs) -> Explanation:
    calculator = findings.calculator
    run, now = calculator.run, calculator.span.window.now
    waits = waits_of(run, calculator.span.start, now)
    statements = [*_earlier_attempts(run, findings.attempts, end_causes_of)]
    ended = _why_it_ended(findings)
    statements += [_of_attempt(run, one) for one in ended] if statements else ended
    statements += why_it_waited(run, waits, other_jobs)
    if (last := findings.attempts[-1]) is not run and last.outcome == "pending":
        statements += (_of_attempt(last, one) for one in why_it_waited(last, waits_of(last, None, now), other_jobs))
    statements += why_it_was_slow(calculator, findings.stats, findings.circumstances.slow_causes, findings.similar)
    return Explanation(statements, waits)


def _why_it_ended(findings: Findings) -> Iterator[Statement]:
    run, outcome = findings.calculator.run, findings.stats.outcome
    if run.source == SAMPLES:
        yield Statement(ENDED, "unknown", "Whether and how the job ended is unknown.", "no record of a scheduler")
        return
    causes = findings.circumstances.end_causes
    kills = [_kill(advice, findings) for advice in findings.advice if advice.kind in _KILLS]
    steps = [] if kills and run.state == "OUT_OF_MEMORY" else list(first_failed_step(run))
    if kills and outcome == "failed":
        yield from kills + [cause for cause in causes if cause.kind not in _CONSEQUENCES] + steps
    elif causes and causes[0].kind == "exit_code":  # a step's failure says more than the script's exit code
        yield from steps + causes
    else:
        yield from causes + kills + steps
    is_explained = kills or any(cause.kind == "node_failure" for cause in causes)
    if outcome in ("failed", "timeout") and run.end and not is_explained:
        yield from severe_fault(findings.circumstances.faults, run.end)


def _kill(advice: Advice, findings: Findings) -> Statement:
    calculator, run = findings.calculator, findings.calculator.run
    own_faults = findings.circumstances.own_faults
    sources = [f"the kernel log of {fault.node}" for fault in own_faults[:1]]
    if advice.kind != "hardware_error":
        with_kills = [node for node in calculator.nodes if node.cgroup and node.cgroup.oom_kills]
        sources += [f"the cgroup on {node.name}" for node in with_kills[:1]]
    if run.out_of_memory:
        sources.append("Slurm's state OUT_OF_MEMORY" if run.source == "slurm" else scheduler_evidence(run))
    # A binding to some NUMA nodes is the job's own choice.
    is_site_fault = advice.kind != "out_of_memory" and not any(map(is_of_some_numa_nodes, own_faults))
    return Statement(ENDED, advice.kind, advice.text, ", ".join(sources), is_site_fault)


def _earlier_attempts(run: JobAttempt, attempts: Sequence[JobAttempt], end_causes_of: EndCauses) -> Iterator[Statement]:
    earlier = [other for other in attempts if (other.attempt or 1) < (run.attempt or 1)]
    for other in earlier[-_MAX_EARLIER_ATTEMPTS:]:
        yield from (_of_attempt(other, cause) for cause in end_causes_of(other))


def _of_attempt(run: JobAttempt, statement: Statement) -> Statement:
    name = f"Attempt {run.attempt or 1}"
    if statement.topic == ENDED and run.start and run.end:
        name += f", after {duration(max(run.end - run.start, 0))}"
    return replace(statement, text=f"{name}: {statement.text}")

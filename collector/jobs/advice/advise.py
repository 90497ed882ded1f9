"""Advice on a job's resource requests, with the numbers that support it. This module does no I/O.

Advice is given only if following it is safe, and never suggests what the job has already requested.
"""

from collections.abc import Sequence

from collector.formatting import duration
from collector.jobs.advice.cpu import balance_advice, cpu_advice
from collector.jobs.advice.gpu import gpu_advice
from collector.jobs.advice.memory import excess_memory_advice, out_of_memory_advice
from collector.jobs.advice.wording import SITE_FAULT, Advice
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.stats import JobStats
from spool.records.hardware import Hardware
from spool.records.times import HOUR

#: Slurm counts in whole seconds, so the statistics of a shorter job are mostly rounding errors.
MIN_RUN_SECONDS = 5
#: A job with one of these outcomes was cut short, so its use says little about what it needs.
_UNFINISHED = ("failed", "timeout", "cancelled", "requeued")


def advise(
    calculator: EfficiencyCalculator, job: JobStats, own_faults: list[Hardware], similar: Sequence[JobStats] = ()
) -> list[Advice]:
    """Return the advice for one attempt.

    `own_faults` are the faults that are known to have hit its processes. `similar` are other runs of the same job.
    """
    if fatal := [fault for fault in own_faults if fault.kind != "oom"]:
        text = f"A hardware error on {fatal[0].node} killed a process of the job. {SITE_FAULT}"
        return [Advice("hardware_error", text if job.outcome == "succeeded" else f"{text} Run it again.")]
    out_of_memory = out_of_memory_advice(calculator, job, own_faults)
    advice = [out_of_memory, _timeout_advice(job)]
    if job.outcome in _UNFINISHED:
        return list(filter(None, advice))
    if calculator.run.start is not None and (job.run_seconds or 0) < MIN_RUN_SECONDS:
        advice.append(_short_advice(job))
    elif not calculator.is_resized:  # no one request would fit all of its sizes
        advice += [
            gpu_advice(calculator, job, similar),
            cpu_advice(calculator, job, similar),
            balance_advice(calculator),
            None if out_of_memory else excess_memory_advice(calculator, job, similar),
            _excess_time_advice(job, similar),
        ]
    return list(filter(None, advice))


def _timeout_advice(job: JobStats) -> Advice | None:
    if job.outcome != "timeout" or job.state == "DEADLINE" or not job.time_limit_seconds:
        return None
    text = f"The job reached its time limit of {duration(job.time_limit_seconds)}."
    return Advice("timeout", f"{text} Request more with --time, or write checkpoints.")


def _short_advice(job: JobStats) -> Advice | None:
    if job.end_time is None:
        return None
    text = f"The job ran for only {duration(job.run_seconds)}, too short to analyse."
    return Advice("short", f"{text} Combine many such tasks into one job.")


def _excess_time_advice(job: JobStats, similar: Sequence[JobStats]) -> Advice | None:
    limit, ran = job.time_limit_seconds, job.run_seconds
    if job.outcome != "succeeded" or not limit or ran is None or limit < max(4 * ran, ran + HOUR):
        return None
    if any((row.run_seconds or 0) > limit / 2 for row in similar):
        return None
    text = f"The job used {duration(ran)} of its time limit of {duration(limit)}."
    return Advice("excess_time", f"{text} Request a shorter --time, so that it can start sooner.")

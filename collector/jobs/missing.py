"""Explaining why an attempt has missing statistics or samples."""

from collections.abc import Iterator

from collector.formatting import amount, duration, size
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import ACCOUNTING, SAMPLES, coverage_of, first_reason, source_of, value_of
from collector.jobs.gap_notes import GapExplainer
from collector.jobs.runs import CONDOR_SOURCES, REVOKED
from collector.jobs.stats import JobStats

#: A job that used this many times its CPUs did not just get rounding errors.
_OVERUSE = 1.1


def why_missing(calculator: EfficiencyCalculator, job: JobStats, gaps: GapExplainer | None) -> list[str]:
    """Return one note for each kind of data that is missing, incomplete or not used.

    Without `gaps`, no samples are expected.
    """
    run = calculator.run
    if run.outcome == REVOKED:
        return ["The job was revoked on this cluster, because another cluster of the federation took it."]
    if calculator.span.start is None:
        return [_why_no_start(job)]
    notes = [
        *_scheduler_notes(calculator, job),
        *_reasons_for_unknown_figures(calculator),
        *_size_notes(calculator, job),
    ]
    if run.source not in ("slurm", SAMPLES):
        return notes
    notes += _memory_notes(calculator, job)
    if gaps is None:
        return notes
    if calculator.sampled_share < 1:
        notes.append("Sampled CPU time, memory and plots do not include the nodes that have no samples.")
    if run.hosts and calculator.node_names_differ:
        notes.append("The node names in the samples differ from the names in Slurm's node list for this job.")
    if job.coverage < 1:
        notes += gaps.notes(calculator, job)
    return notes


def _why_no_start(job: JobStats) -> str:
    if job.outcome == "pending":
        return "The job has not started yet."
    if job.source == "slurm":
        return "The job never started."
    return "The job's log does not record a start."


def _scheduler_notes(calculator: EfficiencyCalculator, job: JobStats) -> Iterator[str]:
    run, accounting = calculator.run, calculator.run.accounting
    if run.source == SAMPLES:
        yield (
            "The job appears only in samples. Its request and outcome are unknown, "
            "and its start and end are the times of its first and last sample."
        )
    elif run.source != "slurm":
        yield "Samples contain no HTCondor job IDs, so these statistics come from the job's log."
        if 0 < job.cpu_coverage < 1:
            unmeasured = duration((1 - job.cpu_coverage) * calculator.span.run_seconds)
            yield f"The log has no CPU time for {unmeasured} of the job's runs. That time counts as unmeasured."
    elif run.state is None:
        yield "Only the hooks have recorded this job, so its resource request is unknown."
    elif run.end is not None and accounting.cpu_seconds is None and not accounting.cpu_problem:
        yield "Slurm accounting has no usage data for this job."
    elif job.cpu_source == ACCOUNTING and job.cpu_coverage < 1:
        yield "Slurm accounting saw only the first node. The others were idle, or Slurm did not start their tasks."
    if calculator.span.end_is_missing:
        yield "The job must have ended, but its end was not recorded. It is counted up to its last record."


def _reasons_for_unknown_figures(calculator: EfficiencyCalculator) -> Iterator[str]:
    """Yield why a source was not used. Of the nodes' reasons, only the first for each resource is given."""
    nodes = calculator.nodes
    candidates = (
        [calculator.accounted_cpu],
        (node.cpu for node in nodes),
        [calculator.accounted_memory],
        (node.memory for node in nodes),
        [*(node.gpu for node in nodes), calculator.gpu],
    )
    yield from filter(None, (first_reason(figures).reason for figures in candidates))
    if source_of(calculator.gpu) == ACCOUNTING and calculator.run.source == "slurm":
        yield "Slurm accounting has only the highest GPU load of each task, so the job's mean may have been lower."
    if any(0 < coverage_of(node.gpu) < 0.99 * node.sample_coverage for node in nodes):
        yield "The GPU load could not be read in some of the samples."


def _size_notes(calculator: EfficiencyCalculator, job: JobStats) -> Iterator[str]:
    if job.cores and (job.busy_cores or 0) > _OVERUSE * job.cores and (job.run_seconds or 0) >= 60:
        yield f"The job kept {amount(job.busy_cores)} CPUs busy, more than it was allocated. That counts as 100%."
    if job.cores is None and job.source in CONDOR_SOURCES:
        yield "The log does not say which resources the job had, so it has no efficiency."
    if (job.gpus or calculator.run.allocated.has_gpus) and job.allocated_gpus is None:
        yield "The job may have had only a part of a GPU. Its size is unknown, so no GPU-hours are counted as held."


def _memory_notes(calculator: EfficiencyCalculator, job: JobStats) -> Iterator[str]:
    accounted_kb = value_of(calculator.accounted_memory) or 0
    if job.memory_source == ACCOUNTING:
        if calculator.run.accounting.peak_is_partial:
            yield "Slurm accounting reports only the largest task or step, so the job may have used more memory."
    elif accounted_kb > 1.5 * (job.peak_memory_kb or 0) + (100 << 10):
        yield (
            f"Slurm accounting reports {size(accounted_kb)} of memory. "
            "That may be a peak between two samples, or may include cached files or shared pages."
        )

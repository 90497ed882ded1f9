"""Explaining why an attempt has missing statistics or samples."""

from collections import defaultdict
from collections.abc import Iterator

from collector.archive.reader import Archive
from collector.formatting import amount, duration, size
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import ACCOUNTING, SAMPLES, coverage_of, first_reason, source_of, value_of
from collector.jobs.runs import CONDOR_SOURCES, REVOKED
from collector.jobs.stats import JobStats
from slurm import hostlist
from spool.records.times import HOUR

_MAX_REASONS = 3
#: A job that used this many times its CPUs did not just get rounding errors.
_OVERUSE = 1.1
#: A reason can be a sampler's error message, which can have any length.
_MAX_REASON_LENGTH = 1000


def why_missing(archive: Archive, calculator: EfficiencyCalculator, job: JobStats) -> list[str]:
    """Return one note for each kind of data that is missing, incomplete or not used."""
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
    if calculator.sampled_share < 1:
        notes.append("Sampled CPU time, memory and plots do not include the nodes that have no samples.")
    if run.hosts and calculator.node_names_differ:
        notes.append("The node names in the samples differ from the names in Slurm's node list for this job.")
    if job.coverage < 1:
        notes += _gap_notes(archive, calculator, job)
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


def _gap_notes(archive: Archive, calculator: EfficiencyCalculator, job: JobStats) -> list[str]:
    """Return one note for each reason why samples are missing, with the nodes that it applies to."""
    from collector.health.evidence import gather_for_nodes

    since, until, timelines = calculator.span.since, calculator.span.until, calculator.timelines
    interval = max((node.interval for node in timelines.values() if node), default=archive.config.agent.interval)
    if not job.samples and until - since < interval:
        if calculator.run.end is None:
            return ["The job has just started, and has no sample yet."]
        return [
            f"The job ran for {duration(job.run_seconds)}, less than the sampling interval of {duration(interval)}."
        ]

    cluster = calculator.run.cluster
    evidence = gather_for_nodes(archive, cluster, timelines, max(since - HOUR, 0), until, calculator.span.window.now)
    missing_seconds: dict[str, dict[str, float]] = defaultdict(dict)  # by reason and node
    for node in calculator.nodes:
        if node.coverage >= 1:
            continue
        history = evidence.history_of(node.name)
        gaps = list(node.node.gaps(node.since, node.until)) if node.node else [(node.since, node.until)]
        reasons = dict.fromkeys(
            incident.reason
            for incident in history.incidents
            if any(incident.overlaps(start - interval, end + interval) for start, end in gaps)
        )
        default_reason = history.default_reason if gaps else "the node's samples have no process of this job"
        reason = "; ".join(list(reasons)[:_MAX_REASONS])[:_MAX_REASON_LENGTH] or default_reason
        missing_seconds[reason][node.name] = (1 - node.coverage) * (node.until - node.since)
    notes = []
    for reason, by_node in missing_seconds.items():
        length = duration(max(by_node.values()))
        if len(set(by_node.values())) > 1:
            length = f"up to {length}"
        notes.append(f"No samples from {','.join(hostlist.fold(by_node))} for {length}: {reason}.")
    return notes or ["The job's nodes are unknown."]

"""Explaining why an attempt has missing statistics or samples."""

from collections import defaultdict

from collector.archive.reader import Archive
from collector.formatting import duration, size
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.runs import REVOKED, SAMPLES
from collector.jobs.stats import ACCOUNTING, JobStats
from slurm import hostlist
from spool.records.times import HOUR

_MAX_REASONS = 3
#: A reason can be a sampler's error message, which can have any length.
_MAX_REASON_LENGTH = 1000


def why_missing(archive: Archive, calculator: EfficiencyCalculator, job: JobStats) -> list[str]:
    """Return one note for each kind of data that is missing or incomplete."""
    run = calculator.run
    if run.outcome == REVOKED:
        return ["The job was revoked on this cluster, because another cluster of the federation took it."]
    if calculator.start is None:
        return ["The job has not started yet." if run.outcome == "pending" else "The job never started."]
    notes = []
    if run.source == SAMPLES:
        notes.append(
            "The job appears only in samples. Its request and outcome are unknown, "
            "and its start and end are the times of its first and last sample."
        )
    elif run.source != "slurm":
        return ["Samples contain no HTCondor job IDs, so these statistics come from the job's log."]
    elif run.state is None:
        notes.append("Only the hooks have recorded this job, so its resource request is unknown.")
    elif run.end is not None and run.cpu_seconds is None:
        notes.append("Slurm accounting has no usage data for this job.")
    if calculator.end_is_missing:
        notes.append("The job must have ended, but its end was not recorded. It is counted up to its last record.")
    if job.memory_source == SAMPLES and (job.accounted_memory_kb or 0) > 1.5 * (job.peak_memory_kb or 0) + (100 << 10):
        notes.append(
            f"Slurm accounting reports {size(job.accounted_memory_kb)} of memory. "
            "That may be a peak between two samples, or may include cached files."
        )
    if job.memory_source == ACCOUNTING and run.peak_is_partial:
        notes.append("Slurm accounting reports only the largest task or step, so the job may have used more memory.")
    if calculator.sampled_share < 1:
        notes.append("Sampled CPU time, memory and plots do not include the nodes that have no samples.")
    if run.gpus and job.samples and job.gpu_efficiency is None:
        notes.append("The samples have no GPU data. Check that the agent is installed with the nvidia or amd extra.")
    if calculator.usage.tracks and run.hosts and not calculator.usage.on_hosts:
        notes.append("The node names in the samples differ from the names in Slurm's node list for this job.")
    if job.coverage < 1:
        notes += _gap_notes(archive, calculator, job)
    return notes


def _gap_notes(archive: Archive, calculator: EfficiencyCalculator, job: JobStats) -> list[str]:
    """Return one note for each reason why samples are missing, with the nodes that it applies to."""
    from collector.health.evidence import gather_for_nodes

    since, until, timelines = calculator.since, calculator.until, calculator.timelines
    interval = max((node.interval for node in timelines.values() if node), default=archive.config.agent.interval)
    if not job.samples and until - since < interval:
        if calculator.run.end is None:
            return ["The job has just started, and has no sample yet."]
        return [
            f"The job ran for {duration(job.run_seconds)}, less than the sampling interval of {duration(interval)}."
        ]

    cluster = calculator.run.cluster
    evidence = gather_for_nodes(archive, cluster, timelines, max(since - HOUR, 0), until, calculator.window.now)
    missing_seconds: dict[str, dict[str, float]] = defaultdict(dict)  # by reason and node
    for node_stats, timeline in zip(calculator.per_node, timelines.values(), strict=True):
        if node_stats.coverage >= 1:
            continue
        history = evidence.history_of(node_stats.node)
        gaps = list(timeline.gaps(since, until)) if timeline else [(since, until)]
        reasons = dict.fromkeys(
            incident.reason
            for incident in history.incidents
            if any(incident.overlaps(start - interval, end + interval) for start, end in gaps)
        )
        default_reason = history.default_reason if gaps else "the node's samples have no process of this job"
        reason = "; ".join(list(reasons)[:_MAX_REASONS])[:_MAX_REASON_LENGTH] or default_reason
        missing_seconds[reason][node_stats.node] = (1 - node_stats.coverage) * (until - since)
    notes = []
    for reason, by_node in missing_seconds.items():
        length = duration(max(by_node.values()))
        if len(set(by_node.values())) > 1:
            length = f"up to {length}"
        notes.append(f"No samples from {','.join(hostlist.fold(by_node))} for {length}: {reason}.")
    return notes or ["The job's nodes are unknown."]

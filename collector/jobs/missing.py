"""Why an attempt lacks figures or samples."""

from collections import defaultdict

from collector.archive.reader import Archive
from collector.formatting import duration, size
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.runs import REVOKED, SAMPLES
from collector.jobs.stats import ACCOUNTING, JobStats
from slurm import hostlist
from spool.records.times import HOUR

#: A reason can be a sampler's own error, of any length.
_LONGEST_REASON = 1000


def why_missing(archive: Archive, appraisal: EfficiencyCalculator, job: JobStats) -> list[str]:
    run = appraisal.run
    if run.outcome == REVOKED:
        return ["It was revoked on this cluster, because another cluster of the federation took it."]
    if appraisal.start is None:
        return ["It has not started." if run.outcome == "pending" else "It never started."]
    notes = []
    if run.source == SAMPLES:
        notes.append("Only samples know of it: its request and outcome are unknown, and its times are theirs.")
    elif run.source != "slurm":
        return ["Samples do not know Condor's job ids, so its figures are its log's."]
    elif run.state is None:
        notes.append("Only hooks have told of it, so its request is unknown.")
    elif run.end is not None and run.cpu_seconds is None:
        notes.append("Accounting has no figures for it.")
    if appraisal.lost:
        notes.append("No record tells of its end, though it must be over. It is counted up to its last sign of life.")
    if job.memory_source == SAMPLES and (job.accounted_memory_kb or 0) > 1.5 * (job.peak_memory_kb or 0) + (100 << 10):
        notes.append(f"Accounting saw {size(job.accounted_memory_kb)} of memory: a peak between samples, or files.")
    if job.memory_source == ACCOUNTING and run.peak_is_partial:
        notes.append("Accounting knows only its largest task or step, so its memory may have been more.")
    if appraisal.sampled_share < 1:
        notes.append("CPU time, memory and plots from samples leave out the nodes that have none.")
    if run.gpus and job.samples and job.gpu_efficiency is None:
        notes.append("Its nodes' samples have no GPU readings: is the agent's nvidia or amd extra installed?")
    if appraisal.usage.tracks and run.hosts and not appraisal.usage.on_hosts:
        notes.append("Its samples come from nodes of other names than those that Slurm gave it.")
    return notes + (_gaps(archive, appraisal, job) if job.coverage < 1 else [])


def _gaps(archive: Archive, appraisal: EfficiencyCalculator, job: JobStats) -> list[str]:
    from collector.health.coverage import NEVER, SILENT
    from collector.health.evidence import gather_for_nodes

    since, until, places = appraisal.since, appraisal.until, appraisal.places
    interval = max((node.interval for node in places.values() if node), default=archive.config.agent.interval)
    if not job.samples and until - since < interval:
        if appraisal.run.end is None:
            return ["It has only just started, and no sample of it has come yet."]
        return [f"It ran for {duration(job.run_seconds)}, less than the {duration(interval)} between two samples."]

    cluster = appraisal.run.cluster
    evidence = gather_for_nodes(archive, cluster, places, max(since - HOUR, 0), until, appraisal.window.now)
    by_reason, lost = defaultdict(list), defaultdict(list)
    for figures, node in zip(appraisal.per_node, places.values(), strict=True):
        if figures.coverage < 1:
            series, gaps = evidence.series_of(figures.node), list(node.gaps(since, until)) if node else [(since, until)]
            troubles = [
                what for a, b, what in series.troubles if any(a <= d + interval and c - interval <= b for c, d in gaps)
            ]
            plain = NEVER if not (series.times or series.intervals) else SILENT
            if not gaps:
                plain = "it was sampled, but no process was known to be this job's"
            reason = "; ".join(list(dict.fromkeys(troubles))[:3])[:_LONGEST_REASON] or plain
            by_reason[reason].append(figures.node)
            lost[reason].append((1 - figures.coverage) * (until - since))
    return [
        f"{','.join(hostlist.fold(nodes))} lacks samples for {'up to ' * (len(set(lost[reason])) > 1)}"
        f"{duration(max(lost[reason]))}: {reason}."
        for reason, nodes in by_reason.items()
    ] or ["Its nodes are not known."]

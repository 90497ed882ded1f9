"""Finding one job by any of its IDs, with its statistics, explanation and advice."""

import itertools
from dataclasses import replace

from collector.archive.clusters import choose_cluster, last_record_times
from collector.archive.reader import Archive
from collector.jobs.advice.advise import advise
from collector.jobs.advice.request import suggest_request
from collector.jobs.attempt_usage import MARGIN_SECONDS, AttemptUsage
from collector.jobs.capacity import UNKNOWN_CAPACITY, Capacities
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.explanation import Findings, explain
from collector.jobs.faults import faults_of, killed_own_process
from collector.jobs.figures import SAMPLES
from collector.jobs.hosts import host_names
from collector.jobs.job import Job
from collector.jobs.lookup import choose_attempts, hour_ranges, normalised_id, scheduled_attempts
from collector.jobs.missing import why_missing
from collector.jobs.runs import JobAttempt
from collector.jobs.scan import Scan
from collector.jobs.similar_runs import similar_runs
from collector.jobs.span import window_of
from collector.summaries.reader import Summaries
from spool.errors import JobspoolError
from spool.index import Mention
from spool.query import Query
from spool.records.times import DAY, HOUR

_KINDS_WITH_PROCESSES = frozenset({"sample", "usage"})


def find_jobs(archive: Archive, job_id: str, query: Query, attempt: int | None = None) -> list[Job]:
    """Return one job, or each part of an array or a heterogeneous job.

    If the ID was reused, its last use in the query's range is returned.
    """
    job_id = normalised_id(job_id)
    found = scheduled_attempts(archive, job_id, query)
    unscheduled = job_id.isdigit() and not any(run.source == "slurm" for run in found)
    samples = replace(archive.not_far_ahead(query), kinds=_KINDS_WITH_PROCESSES, job=job_id)
    mentions = archive.mentions(samples) if unscheduled else set()
    if mentions and (job := _job_from_samples(archive, job_id, mentions, attempt)):
        return [job]
    return _analyse_attempts(archive, *choose_attempts(archive, job_id, query, found, attempt))


def _scanned(archive: Archive, query: Query, scan: Scan) -> list[AttemptUsage]:
    """Return what the summaries of the query's nodes and hours show."""
    if query.nodes:
        with Summaries(archive, query) as summaries:
            for hour, cluster in summaries.hours():
                scan.begin_hour(hour)
                scan.read_hour(summaries.of_hour(cluster, hour))
    return list(scan.finish())


def _job_from_samples(archive: Archive, job_id: str, mentions: set[Mention], attempt: int | None) -> Job | None:
    """Return a job that appears only in samples. None if only its cgroup does, or if its records are unreadable."""
    config = archive.config
    cluster = choose_cluster(
        archive, {config.full_cluster_name(mention.cluster) for mention in mentions}, f"a job {job_id}"
    )
    mentions = {mention for mention in mentions if config.full_cluster_name(mention.cluster) == cluster}
    first, last = hour_ranges({mention.hour for mention in mentions}, DAY // HOUR)[-1]
    query = Query(
        clusters=config.all_cluster_names(cluster),
        nodes=frozenset(mention.node for mention in mentions if mention.hour >= first),
        start=first * HOUR,
        end=(last + 2) * HOUR,
        skip_other_nodes_directories=True,
    )
    usages = _scanned(archive, query, Scan(config, cluster, only={job_id}, keep_points=True))
    if not usages:
        return None
    if attempt not in (None, 1):
        raise JobspoolError(f"Job {job_id} appears only in samples, which have no attempt numbers. Omit --attempt")
    return _job(archive, Capacities(archive), usages[-1], [usages[-1].run], archive.now)


def _analyse_attempts(archive: Archive, cluster: str, chosen: list[tuple[JobAttempt, list[JobAttempt]]]) -> list[Job]:
    """Read the samples of the chosen attempts, and analyse each. Each comes with all attempts of its job."""
    slurm_runs = [run for run, _ in chosen if run.source == "slurm" and (run.start or not run.end)]
    all_runs = [run for _, attempts in chosen for run in attempts]
    last_record_time = (
        last_record_times(archive).get(cluster, archive.now) if any(not run.end for run, _ in chosen) else archive.now
    )
    start = max(min((run.start or run.latest for run in slurm_runs), default=0) - MARGIN_SECONDS, 0)
    end = max((run.end or last_record_time for run in slurm_runs), default=0) + MARGIN_SECONDS
    query = Query(
        clusters=archive.config.all_cluster_names(cluster), start=start, end=end, skip_other_nodes_directories=True
    )
    job_ids = {run.job_id for run in slurm_runs}

    def scanned(nodes: set[str]) -> list[AttemptUsage]:
        scan = Scan(archive.config, cluster, all_runs, job_ids, keep_points=len(chosen) == 1)
        return _scanned(archive, replace(query, nodes=frozenset(nodes)), scan)

    found = scanned(hosts := set(itertools.chain.from_iterable(host_names(run.hosts) for run in slurm_runs)))
    # A node's name in its samples may differ from its name in Slurm.
    if slurm_runs and not any(node.stretches for usage in found for node in usage.timelines):
        mentions = archive.mentions(replace(query, kinds=_KINDS_WITH_PROCESSES, job=slurm_runs[0].job_id))
        found = scanned(hosts | {mention.node for mention in mentions}) if mentions else found
    usages = {id(usage.run): usage for usage in found if usage.run.source != SAMPLES}
    capacities = Capacities(archive)
    return [
        _job(archive, capacities, usages[id(run)], attempts, last_record_time, len(chosen) == 1)
        for run, attempts in chosen
    ]


def _job(
    archive: Archive,
    capacities: Capacities,
    usage: AttemptUsage,
    attempts: list[JobAttempt],
    last_record_time: float,
    with_details: bool = True,
) -> Job:
    calculator = EfficiencyCalculator(usage, window_of(archive, last_record_time), capacities.of)
    stats = calculator.stats()
    if not with_details:
        return Job(stats, calculator, advise(calculator, stats, []), [], [], attempts)
    faults = faults_of(archive, calculator)
    own_faults = [fault for fault in faults if killed_own_process(archive, calculator, fault)]
    is_compared = stats.outcome in ("succeeded", "timeout") or calculator.run.out_of_memory
    similar = similar_runs(archive, stats) if is_compared else []
    advice = advise(calculator, stats, own_faults, similar)
    explanation = explain(archive, Findings(calculator, stats, attempts, advice, faults, own_faults, similar))
    capacity = capacities.of(stats.cluster, stats.nodes[0], calculator.span.end) if stats.nodes else UNKNOWN_CAPACITY
    suggestion = suggest_request(calculator, stats, advice, similar, capacity.memory_kb)
    missing = why_missing(archive, calculator, stats)
    return Job(stats, calculator, advice, missing, faults, attempts, explanation, suggestion)

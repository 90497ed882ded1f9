"""Finding one job by any of its IDs, with its statistics, explanation and advice."""

from dataclasses import replace
from functools import partial

from collector.archive.clusters import choose_cluster, last_record_times
from collector.archive.reader import Archive
from collector.jobs.analysis import Analyst, brief_job
from collector.jobs.attempt_usage import MARGIN_SECONDS, AttemptUsage
from collector.jobs.capacity import Capacities
from collector.jobs.circumstances import circumstances_of
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.explain.ended import scheduler_causes
from collector.jobs.figures import SAMPLES
from collector.jobs.gap_notes import GapExplainer
from collector.jobs.hosts import host_names
from collector.jobs.job import Job
from collector.jobs.lookup import check_no_attempt, choose_attempts, hour_ranges, normalised_id, scheduled_attempts
from collector.jobs.runs import JobAttempt
from collector.jobs.scan import Scan
from collector.jobs.similar_runs import rows_if_quick
from collector.jobs.span import window_of
from collector.summaries.reader import Summaries
from spool.index import Mention
from spool.query import Query
from spool.records.times import DAY, HOUR

_KINDS_WITH_PROCESSES = frozenset({"sample", "usage"})


def find_jobs(
    archive: Archive, job_id: str, query: Query, attempt: int | None = None, *, for_owner: bool = False
) -> list[Job]:
    """Return one job, or each part of an array or a heterogeneous job.

    If the ID was reused, its last use in the query's range is returned. With `for_owner`, the result tells nothing
    about the jobs of other users.
    """
    job_id = normalised_id(job_id)
    found = scheduled_attempts(archive, job_id, query)
    unscheduled = job_id.isdigit() and not any(run.source == "slurm" for run in found)
    samples = replace(archive.not_far_ahead(query), kinds=_KINDS_WITH_PROCESSES, job=job_id)
    mentions = archive.mentions(samples) if unscheduled else set()
    if mentions and (usage := _usage_from_samples(archive, job_id, mentions)):
        check_no_attempt(job_id, attempt)
        calculator = EfficiencyCalculator(usage, window_of(archive, archive.now), Capacities(archive).of)
        return [_whole_job(archive, calculator, [usage.run], for_owner)]
    cluster, chosen = choose_attempts(archive, job_id, query, found, attempt)
    calculators = _calculators(archive, cluster, chosen)
    if len(chosen) == 1:
        return [_whole_job(archive, calculators[0], chosen[0][1], for_owner)]
    return [brief_job(calculator, attempts) for calculator, (_, attempts) in zip(calculators, chosen, strict=True)]


def _scanned(archive: Archive, query: Query, scan: Scan) -> list[AttemptUsage]:
    """Return what the summaries of the query's nodes and hours show."""
    if query.nodes:
        with Summaries(archive, query) as summaries:
            for hour, cluster in summaries.hours():
                scan.begin_hour(hour)
                scan.read_hour(summaries.of_hour(cluster, hour))
    return list(scan.finish())


def _usage_from_samples(archive: Archive, job_id: str, mentions: set[Mention]) -> AttemptUsage | None:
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
    return usages[-1] if usages else None


def _calculators(
    archive: Archive, cluster: str, chosen: list[tuple[JobAttempt, list[JobAttempt]]]
) -> list[EfficiencyCalculator]:
    """Read the samples of the chosen attempts. Each comes with all attempts of its job."""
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

    hosts = {name for run in slurm_runs for name in host_names(run.hosts)}
    found = scanned(hosts)
    # A node's name in its samples may differ from its name in Slurm.
    if slurm_runs and not any(node.stretches for usage in found for node in usage.timelines):
        mentions = archive.mentions(replace(query, kinds=_KINDS_WITH_PROCESSES, job=slurm_runs[0].job_id))
        found = scanned(hosts | {mention.node for mention in mentions}) if mentions else found
    usages = {id(usage.run): usage for usage in found if usage.run.source != SAMPLES}
    window, capacities = window_of(archive, last_record_time), Capacities(archive)
    return [EfficiencyCalculator(usages[id(run)], window, capacities.of) for run, _ in chosen]


def _whole_job(archive: Archive, calculator: EfficiencyCalculator, attempts: list[JobAttempt], for_owner: bool) -> Job:
    def visible_attempts(job_id: str, query: Query) -> list[JobAttempt]:
        found = scheduled_attempts(archive, job_id, query)
        return [run for run in found if run.user == calculator.run.user] if for_owner else found

    gaps = GapExplainer(archive, [calculator], for_owner=for_owner)
    analyst = Analyst(
        archive.config,
        capacity_of=calculator.capacity_of,
        circumstances_of=partial(circumstances_of, archive, gaps=gaps, staff_archive=None if for_owner else archive),
        end_causes_of=lambda run: scheduler_causes(archive, run, run.outcome),
        attempts_of=visible_attempts,
        list_rows=partial(rows_if_quick, archive),
    )
    return analyst.job(calculator, attempts)

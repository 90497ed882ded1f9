"""Finding one job by any of its IDs, with its statistics, advice and hardware faults."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from collector.archive.clusters import choose_cluster, last_record_times
from collector.archive.reader import Archive
from collector.jobs.advice.advise import advise
from collector.jobs.advice.wording import Advice
from collector.jobs.attempt_usage import MARGIN_SECONDS, AttemptUsage
from collector.jobs.attempts import KINDS, MODELS, runs_of
from collector.jobs.capacity import Capacities
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.faults import faults_of, killed_own_process
from collector.jobs.figures import SAMPLES
from collector.jobs.hosts import host_names
from collector.jobs.missing import why_missing
from collector.jobs.reused_ids import last_use, parent_id
from collector.jobs.runs import CONDOR_SOURCES, REVOKED, JobAttempt, job_id_order, overlaps
from collector.jobs.scan import Scan
from collector.jobs.span import window_of
from collector.jobs.stats import JobStats, NodeStats
from collector.summaries.reader import Summaries
from spool.errors import JobspoolError, UsageError
from spool.index import Mention
from spool.query import Query
from spool.records.hardware import Hardware
from spool.records.lifecycle import Lifecycle, LifecycleEvent
from spool.records.sonar import JobsAttributes
from spool.records.times import DAY, HOUR

_ID = re.compile(r"[0-9]{1,18}(?:[_+.][0-9]{1,18})?")
_KINDS_WITH_PROCESSES = frozenset({"sample", "usage"})


@dataclass
class Job:
    stats: JobStats
    calculator: EfficiencyCalculator
    advice: list[Advice]
    missing: list[str]
    faults: list[Hardware]
    #: All attempts of this job, including this one.
    attempts: list[JobAttempt]

    @cached_property
    def per_node(self) -> list[NodeStats]:
        return self.calculator.node_stats()

    @property
    def events(self) -> list[LifecycleEvent]:
        return lifecycle.events if (lifecycle := self.calculator.run.lifecycle) else []

    def row(self) -> dict[str, Any]:
        more = {"attempts": len(self.attempts), "per_node": self.per_node, "advice": self.advice}
        more |= {"missing": self.missing, "events": self.events, "hardware": self.faults}
        return dict(msgspec.to_builtins(msgspec.structs.asdict(self.stats) | more))


def find_jobs(archive: Archive, job_id: str, query: Query, attempt: int | None = None) -> list[Job]:
    """Return one job, or each part of an array or a heterogeneous job.

    If the ID was reused, its last use in the query's range is returned.
    """
    if not _ID.fullmatch(job_id):
        raise UsageError(f"Invalid job ID {job_id!r}. Use an ID such as 123, 123_4, 123+1 or 3758.0")
    job_id = re.sub(r"[0-9]+", lambda number: str(int(number[0])), job_id)
    found = _scheduled_attempts(archive, job_id, query)
    unscheduled = job_id.isdigit() and not any(run.source == "slurm" for run in found)
    samples = replace(archive.not_far_ahead(query), kinds=_KINDS_WITH_PROCESSES, job=job_id)
    mentions = archive.mentions(samples) if unscheduled else set()
    if mentions and (job := _job_from_samples(archive, job_id, mentions, attempt)):
        return [job]
    if not found:
        where = " in that time range" if query.start or query.end < math.inf else ""
        raise JobspoolError(f"Job {job_id} not found{where}. Run `jobspool jobs` to list the known jobs")
    cluster = choose_cluster(archive, {run.cluster for run in found}, f"a job {job_id}")
    found = [run for run in found if run.cluster == cluster]
    by_part: dict[str, list[JobAttempt]] = {}
    for run in last_use([run for run in found if run.source not in CONDOR_SOURCES] or found):
        earlier = by_part.get(run.full_id, [])
        by_part[run.full_id] = [*earlier, run] if earlier and (run.attempt or 0) > (earlier[-1].attempt or 0) else [run]
    # Until an array's last task starts, its pending tasks have the array's own ID.
    if any(runs[-1].job_id == job_id != name for name, runs in by_part.items()):
        by_part.pop(job_id, None)
    chosen = [(one, attempts) for attempts in by_part.values() if (one := _choose_attempt(attempts, attempt))]
    if not chosen:
        numbers = sorted({run.attempt or 1 for attempts in by_part.values() for run in attempts})
        raise JobspoolError(f"Job {job_id} has no attempt {attempt}. Its attempts are: {', '.join(map(str, numbers))}")
    chosen.sort(key=lambda pair: job_id_order(pair[0].full_id))
    return _analyse_attempts(archive, cluster, chosen)


def _scheduled_attempts(archive: Archive, job_id: str, query: Query) -> list[JobAttempt]:
    """Return the attempts with this ID that a scheduler has recorded."""

    def records() -> Iterator[JobsAttributes | Lifecycle]:
        wanted = Query(KINDS, query.clusters, job=job_id)
        for first, last in _hour_ranges({mention.hour for mention in archive.mentions(wanted)}, 1):
            yield from archive.records(replace(wanted, start=first * HOUR, end=(last + 1) * HOUR), *MODELS)

    def is_named(run: JobAttempt) -> bool:
        names = (run.job_id, run.full_id, parent_id(run))
        return job_id in names and overlaps(run, query.start, query.end)

    return runs_of(archive.config, records(), is_named, whole=True)


def _hour_ranges(hours: set[int], max_step: int) -> list[tuple[int, int]]:
    """Return the first and last hour of each group of hours that are at most `max_step` apart."""
    found: list[tuple[int, int]] = []
    for hour in sorted(hours):
        found.append((found.pop()[0] if found and hour - found[-1][1] <= max_step else hour, hour))
    return found


def _choose_attempt(attempts: list[JobAttempt], number: int | None) -> JobAttempt | None:
    """Return the attempt with this number. Without a number, prefer the last one that started."""
    if number is not None:
        return next((run for run in attempts if (run.attempt or 1) == number), None)
    if attempts[-1].outcome == REVOKED:
        return attempts[-1]
    return ([run for run in attempts if run.start is not None] or attempts)[-1]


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
    first, last = _hour_ranges({mention.hour for mention in mentions}, DAY // HOUR)[-1]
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
    missing = why_missing(archive, calculator, stats) if with_details else []
    faults = faults_of(archive, calculator) if with_details else []
    own_faults = [fault for fault in faults if killed_own_process(archive, calculator, fault)]
    return Job(stats, calculator, advise(calculator, stats, own_faults), missing, faults, attempts)

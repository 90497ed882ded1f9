"""Finding one job by any of its names, and all that is known of it."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from collector.archive.clusters import choose_cluster, last_record_times
from collector.archive.reader import Archive
from collector.jobs import runs, scan
from collector.jobs.advice import Advice, advise
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.faults import faults_of
from collector.jobs.missing import why_missing
from collector.jobs.runs import REVOKED, SAMPLES, Run, host_names, overlaps
from collector.jobs.selection import job_id_order
from collector.jobs.stats import JobStats, window_of
from collector.jobs.usage import Usage
from spool.errors import JobspoolError, UsageError
from spool.index import Mention
from spool.query import Query
from spool.records.hardware import Hardware
from spool.records.lifecycle import Lifecycle, LifecycleEvent
from spool.records.mentions import slurm_number
from spool.records.sonar import JobsAttributes
from spool.records.times import DAY, HOUR

_ID = re.compile(r"[0-9]{1,18}(?:[_+.][0-9]{1,18})?")
#: Samples and heartbeats from this long before and after a job tell its nodes' interval.
_MARGIN_SECONDS = 600
_CONDOR_SOURCES = ("condor", "jobstate")


@dataclass
class Job:
    figures: JobStats
    appraisal: EfficiencyCalculator
    advice: list[Advice]
    missing: list[str]
    faults: list[Hardware]
    #: All attempts of this job, this one too.
    attempts: list[Run]

    @property
    def events(self) -> list[LifecycleEvent]:
        return lifecycle.events if (lifecycle := self.appraisal.run.lifecycle) else []

    def row(self) -> dict[str, Any]:
        more = {"attempts": len(self.attempts), "per_node": self.appraisal.per_node, "advice": self.advice}
        more |= {"missing": self.missing, "events": self.events, "hardware": self.faults}
        return dict(msgspec.to_builtins(msgspec.structs.asdict(self.figures) | more))


def find_jobs(archive: Archive, job_id: str, query: Query, attempt: int | None = None) -> list[Job]:
    """One job, or each part of an array or of a heterogeneous job. Of a reused id, the last use in the query's time."""
    if not _ID.fullmatch(job_id):
        raise UsageError(f"{job_id!r} is no job id; give one like 123, 123_4, 123+1 or 3758.0")
    job_id = re.sub(r"[0-9]+", lambda number: str(int(number[0])), job_id)
    found = _scheduled(archive, job_id, query)
    unscheduled = job_id.isdigit() and not any(run.source == "slurm" for run in found)
    samples = replace(archive.not_far_ahead(query), kinds=frozenset({"sample"}), job=job_id)
    if unscheduled and (places := archive.mentions(samples)):
        return _sampled(archive, job_id, query, places, attempt)
    if not found:
        where = " in that time" if query.start or query.end < math.inf else ""
        raise JobspoolError(f"no record{where} mentions job {job_id}; `jobspool jobs` lists those that are known")
    cluster = choose_cluster(archive, {run.cluster for run in found}, f"a job {job_id}")
    found = [run for run in found if run.cluster == cluster]
    by_part: dict[str, list[Run]] = {}
    for run in [run for run in found if run.source not in _CONDOR_SOURCES] or found:
        earlier = by_part.get(run.full_id, [])
        by_part[run.full_id] = [*earlier, run] if earlier and (run.attempt or 0) > (earlier[-1].attempt or 0) else [run]
    # Until an array's last task starts, the tasks that wait have the array's own id.
    if any(runs[-1].job_id == job_id != name for name, runs in by_part.items()):
        by_part.pop(job_id, None)
    chosen = [(one, attempts) for attempts in by_part.values() if (one := _chosen(attempts, attempt))]
    if not chosen:
        numbers = sorted({run.attempt or 1 for attempts in by_part.values() for run in attempts})
        raise JobspoolError(f"job {job_id} has no attempt {attempt}, only {', '.join(map(str, numbers))}")
    chosen.sort(key=lambda pair: job_id_order(pair[0].full_id))
    return _described(archive, cluster, chosen)


def _scheduled(archive: Archive, job_id: str, query: Query) -> list[Run]:
    def records() -> Iterator[JobsAttributes | Lifecycle]:
        wanted = Query(runs.KINDS, query.clusters, job=job_id)
        for first, last in _stretches({mention.hour for mention in archive.mentions(wanted)}, 1):
            yield from archive.records(replace(wanted, start=first * HOUR, end=(last + 1) * HOUR), *runs.MODELS)

    def is_named(run: Run) -> bool:
        names = (run.job_id, run.full_id, re.split(r"[_+.]", run.full_id)[0])
        return job_id in names and overlaps(run, query.start, query.end)

    return runs.runs_of(archive.config, records(), is_named, whole=True)


def _stretches(hours: set[int], most_step: int) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for hour in sorted(hours):
        found.append((found.pop()[0] if found and hour - found[-1][1] <= most_step else hour, hour))
    return found


def _chosen(attempts: list[Run], number: int | None) -> Run | None:
    if number is not None:
        return next((run for run in attempts if (run.attempt or 1) == number), None)
    if attempts[-1].outcome == REVOKED:
        return attempts[-1]
    return ([run for run in attempts if run.start is not None] or attempts)[-1]


def _sampled(archive: Archive, job_id: str, query: Query, places: set[Mention], attempt: int | None) -> list[Job]:
    if attempt not in (None, 1):
        raise JobspoolError(f"only samples know of job {job_id}, and they do not tell its attempts apart")
    config = archive.config
    cluster = choose_cluster(archive, {config.full_cluster_name(place.cluster) for place in places}, f"a job {job_id}")
    places = {place for place in places if config.full_cluster_name(place.cluster) == cluster}
    first, last = _stretches({place.hour for place in places}, DAY // HOUR)[-1]
    nodes = frozenset(place.node for place in places if place.hour >= first)
    seen = scan.Scan(config, (), {int(job_id)}, keep_points=True)
    start, end = max(first * HOUR, query.start), min((last + 1) * HOUR, query.end)
    query = Query(clusters=config.cluster_spellings(cluster), nodes=nodes, start=start, end=end, own_directories=True)
    seen.feed(archive.records(query, *scan.MODELS))
    if not seen.usages:
        raise JobspoolError(f"no record that can be read mentions job {job_id}")
    return [_job(archive, seen, seen.usages[-1], [seen.usages[-1].run], archive.now)]


def _described(archive: Archive, cluster: str, chosen: list[tuple[Run, list[Run]]]) -> list[Job]:
    slurms = [run for run, _ in chosen if run.source == "slurm" and (run.start or not run.end)]
    every = [run for _, attempts in chosen for run in attempts]
    horizon = (
        last_record_times(archive).get(cluster, archive.now) if any(not run.end for run, _ in chosen) else archive.now
    )
    start = max(min((run.start or run.latest for run in slurms), default=0) - _MARGIN_SECONDS, 0)
    end = max((run.end or horizon for run in slurms), default=0) + _MARGIN_SECONDS
    query = Query(clusters=archive.config.cluster_spellings(cluster), start=start, end=end, own_directories=True)
    numbers = {number for run in slurms if (number := slurm_number(run.job_id)) is not None}

    def scanned(nodes: set[str]) -> scan.Scan:
        found = scan.Scan(archive.config, every, numbers, len(chosen) == 1)
        found.feed(archive.records(replace(query, nodes=frozenset(nodes)), *scan.MODELS) if nodes else ())
        return found

    seen = scanned(hosts := set(itertools.chain.from_iterable(host_names(run.hosts) for run in slurms)))
    # A node need not call itself what Slurm does.
    if slurms and not any(node.stretches for node in seen.nodes.values()):
        places = archive.mentions(replace(query, kinds=frozenset({"sample"}), job=slurms[0].job_id))
        seen = scanned(hosts | {place.node for place in places}) if places else seen
    usages = {id(usage.run): usage for usage in seen.usages if usage.run.source != SAMPLES}
    return [_job(archive, seen, usages[id(run)], attempts, horizon, len(chosen) == 1) for run, attempts in chosen]


def _job(
    archive: Archive, seen: scan.Scan, usage: Usage, attempts: list[Run], horizon: float, alone: bool = True
) -> Job:
    appraisal = EfficiencyCalculator(usage, window_of(archive, horizon), seen.node)
    figures = appraisal.figures()
    missing = why_missing(archive, appraisal, figures) if alone else []
    faults = faults_of(archive, appraisal) if alone else []
    usage.run.out_of_memory |= any(fault.kind == "oom" and fault.job_id for fault in faults)
    return Job(figures, appraisal, advise(appraisal, figures), missing, faults, attempts)

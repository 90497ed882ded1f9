"""Computing the rows of all attempts in a range of time from the archive itself, without the query tables."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace

from collector.archive.clusters import last_record_times
from collector.archive.reader import Archive
from collector.jobs import attempts
from collector.jobs.attempt_usage import MARGIN_SECONDS, AttemptUsage
from collector.jobs.figures import SAMPLES
from collector.jobs.rows import AttemptRow, RowMaker
from collector.jobs.runs import REVOKED, JobAttempt, overlaps
from collector.jobs.scan import Scan
from collector.summaries.reader import Summaries
from spool.query import Query
from spool.records.times import DAY, HOUR, hour_of

#: A job that has not ended is listed in a `jobs` record at least once a day.
_LOOK_BACK_SECONDS = 2 * DAY

#: Clusters and job IDs.
_Jobs = Set[tuple[str, str]]
_Wanted = Callable[[JobAttempt], bool]


def _wanted(start: float, end: float, other_jobs: _Jobs) -> _Wanted:
    return lambda run: overlaps(run, start, end) or (run.cluster, run.job_id) in other_jobs


def runs_between(
    archive: Archive, query: Query, look_back_to: float = math.inf, other_jobs: _Jobs = frozenset()
) -> list[JobAttempt]:
    """Return the attempts of the query's range and of the days around it, except revoked ones.

    All later records are read too, because an attempt's end can be recorded at any later time.
    """

    def read_from(start: float) -> list[JobAttempt]:
        records = archive.records(replace(query, start=max(start, 0), end=math.inf), *attempts.MODELS)
        found = attempts.runs_of(archive.config, records, _wanted(query.start - DAY, query.end + DAY, other_jobs))
        return [run for run in found if run.outcome != REVOKED]

    start = min(query.start - _LOOK_BACK_SECONDS, look_back_to)
    runs = read_from(start)
    # An attempt that began earlier and has not ended may be known only from its rows so far, and not its lifecycle.
    began = min((run.begin for run in runs if run.end is None), default=start)
    return read_from(began) if began < start and start > 0 else runs


def computed_rows(
    archive: Archive, query: Query, look_back_to: float = math.inf, other_jobs: _Jobs = frozenset()
) -> Iterator[AttemptRow]:
    """Yield the whole attempts that overlap the query's range, in the order in which they began.

    The scheduled attempts of `other_jobs` are yielded too. None of them may have begun before `look_back_to`.
    """
    runs_by_cluster: dict[str, list[JobAttempt]] = defaultdict(list)
    for run in runs_between(archive, query, look_back_to, other_jobs):
        runs_by_cluster[run.cluster].append(run)
    wanted = _wanted(query.start, query.end, other_jobs)
    scans = _scans(archive, archive.not_far_ahead(query), runs_by_cluster, wanted)
    maker = RowMaker(archive, last_record_times(archive))

    def rows_of(scan: Scan) -> Iterator[AttemptRow]:
        for usage in scan.finish():
            if usage.run.source != SAMPLES:
                if wanted(usage.run):
                    yield maker.row_of(usage)
            elif (row := maker.row_of(usage)).overlaps(query.start, query.end):
                yield row

    return heapq.merge(*map(rows_of, scans), key=lambda row: row.order)


def _scans(archive: Archive, query: Query, runs: dict[str, list[JobAttempt]], wanted: _Wanted) -> list[Scan]:
    """Read the summaries of the range, and of the rest of the attempts that reach outside it."""
    of_slurm = (run for of_cluster in runs.values() for run in of_cluster if run.source == "slurm" and wanted(run))
    times = [(run.start, run.end or math.inf) for run in of_slurm if run.start]
    start = max(min([query.start, *(start for start, _ in times)]) - MARGIN_SECONDS, 0)
    end = min(max([query.end, *(end for _, end in times)]) + MARGIN_SECONDS, max(query.end, archive.now + DAY))
    scans = _scanned(archive, replace(query, start=start, end=end), query, runs, wanted)
    whole = _range_of_unplaced_jobs(archive, query, scans, wanted)
    if whole != query:
        wider = replace(query, start=min(start, whole.start), end=max(end, whole.end))
        scans = _scanned(archive, wider, whole, runs, wanted)
    return list(scans.values())


def _scanned(
    archive: Archive, query: Query, all_nodes: Query, runs: dict[str, list[JobAttempt]], wanted: _Wanted
) -> dict[str, Scan]:
    """Read the query's hours. Outside the range `all_nodes`, only the nodes of the wanted attempts are read."""
    scans = {cluster: Scan(archive.config, cluster, of_cluster) for cluster, of_cluster in runs.items()}
    with Summaries(archive, query) as summaries:
        for hour, cluster in summaries.hours():
            if cluster not in scans:
                scans[cluster] = Scan(archive.config, cluster)
            scan = scans[cluster]
            scan.begin_hour(hour)
            if all_nodes.first_hour <= hour <= all_nodes.last_hour:
                scan.read_hour(summaries.of_hour(cluster, hour))
            else:
                nodes = scan.watched_nodes(lambda run: run.source == SAMPLES or wanted(run))
                scan.read_hour(summaries.of_hour(cluster, hour, nodes.has) if nodes else ())
    return scans


def _range_of_unplaced_jobs(archive: Archive, query: Query, scans: dict[str, Scan], wanted: _Wanted) -> Query:
    """Widen the query to all hours of the jobs that may have samples on nodes which no scheduler names."""
    start, end = query.start, query.end
    for cluster, scan in scans.items():
        usages = list(itertools.chain.from_iterable(scan.by_id.values()))
        for run in (usage.run for usage in usages if _may_be_elsewhere(usage) and wanted(usage.run)):
            start = min(start, run.start or start)
            end = max(end, min(run.end or math.inf, archive.now + DAY))
        # Without the scheduler's times, only the summaries show when a job began and ended.
        unplaced = [usage for usage in usages if _is_unplaced(usage, query)]
        earlier = {usage.run.job_id for usage in unplaced if usage.first_seen() < query.start + DAY}
        later = {usage.run.job_id for usage in unplaced if usage.last_seen() > query.end - DAY}
        if earlier and query.start:
            hours = range(query.first_hour - 1, -1, -1)
            start = min([start, *(hour * HOUR for hour in _hours_that_show(archive, cluster, earlier, hours))])
        if later:
            hours = range(query.last_hour + 1, hour_of(archive.now + DAY))
            end = max([end, *((hour + 1) * HOUR for hour in _hours_that_show(archive, cluster, later, hours))])
    return replace(query, start=start, end=end)


def _may_be_elsewhere(usage: AttemptUsage) -> bool:
    """Return whether a Slurm job was seen only on other nodes than its own, or its own have no summaries."""
    if usage.run.source != "slurm" or not usage.run.start or usage.processes.on_hosts:
        return False
    return bool(usage.processes.by_node) or not usage.timelines.by_short_name


def _is_unplaced(usage: AttemptUsage, query: Query) -> bool:
    is_in_range = usage.first_seen() < query.end and usage.last_seen() >= query.start
    return is_in_range and bool(usage.processes.by_node) and not usage.processes.on_hosts


def _hours_that_show(archive: Archive, cluster: str, job_ids: set[str], hours: Iterable[int]) -> Iterator[int]:
    """Yield those of the hours in which one of the jobs appears, until none has appeared for a day."""
    quiet_hours = 0
    with Summaries(archive, Query(clusters=archive.config.all_cluster_names(cluster))) as summaries:
        for hour in hours:
            if any(str(job.job_id) in job_ids for usage in summaries.of_hour(cluster, hour) for job in usage.jobs):
                quiet_hours = 0
                yield hour
            elif (quiet_hours := quiet_hours + 1) >= DAY // HOUR:
                return

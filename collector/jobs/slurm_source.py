"""Answering from the caller's own sacct and squeue, where there is no archive to read."""

import glob
import logging
import os
import pwd
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from functools import cached_property

from collector.config.site import Site
from collector.formatting import clock
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.attempts import runs_of
from collector.jobs.capacity import UNKNOWN_CAPACITY, Capacity, capacities_in
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.details import AttemptDetail, DetailSource
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.job import Job
from collector.jobs.lookup import normalised_id
from collector.jobs.row_sets import GivenRows, Rows
from collector.jobs.rows import AttemptRow, row_of
from collector.jobs.runs import JobAttempt
from collector.jobs.selection import JobFilter, own_name_patterns
from collector.jobs.span import AnalysisWindow
from collector.jobs.stats import JobStats
from collector.lifecycle.fold_slurm import fold_slurm_job
from collector.lifecycle.job_ids import is_named_by, parent_of
from collector.polling.direct import DirectSlurm, TooManyJobsError
from spool.errors import JobspoolError, UsageError
from spool.query import Query
from spool.records.base import A
from spool.records.event import Event
from spool.records.nodes import Nodes
from spool.records.times import DAY, moment
from spool.records.users import spellings, user_name

log = logging.getLogger(__name__)

#: To find the runs of one name, the database reads all of the user's jobs of that time. So the time is short.
_SIMILAR_SECONDS = 7 * DAY
_DEFAULT_SECONDS = 7 * DAY
_MAX_USERS = 20
_PRIVATE_DATA = (
    "PrivateData in slurmdbd.conf shows you only your own jobs and those of the accounts that you coordinate, "
    "and none if you have no Slurm account"
)
_NO_ACCOUNTING = (
    "This cluster has no Slurm accounting, so only the jobs that squeue shows are known, without their usage"
)


class SlurmSource(DetailSource):
    """Folds Slurm's rows in memory, as the collector would in the archive."""

    knows_nodes = False

    def __init__(self, site: Site) -> None:
        self._zone, self._now = site.zone, time.time()
        self._slurm = DirectSlurm(site, self._now, self._add_problem)
        super().__init__(site.config, self._slurm.cluster)
        #: The attempts of each job ID that was looked up, and their events by raw job id.
        self._runs_by_id: dict[str, list[JobAttempt]] = {}
        self._events: dict[str | None, list[Event]] = {}
        self._history: ClusterHistory | None = None
        self._has_default_start = False
        #: If the caller has named an archive, their own jobs could be mistaken for those of all users.
        self._expects_archive = site.is_root_explicit or bool(site.config.root)

    # `job`

    def look_up(self, job_ids: Collection[str]) -> None:
        self._fetch(list(dict.fromkeys(map(normalised_id, job_ids))))

    def find_jobs(self, job_id: str, query: Query, attempt: int | None = None) -> list[Job]:
        self._check_cluster(query)
        job_id = normalised_id(job_id)
        self._fetch([job_id])
        if not self._runs_by_id[job_id]:
            raise JobspoolError(self._why_not_found(job_id))
        jobs = super().find_jobs(job_id, query, attempt)
        if problem := self._slurm.accounting_problem:
            self._add_problem(problem)
        self._describe("These figures come from Slurm accounting only")
        return list(map(_without_remarks_on_samples, jobs))

    def _fetch(self, job_ids: list[str]) -> None:
        job_ids = [job_id for job_id in job_ids if job_id not in self._runs_by_id]
        events = _by_job_id(self._slurm.events_of_jobs(job_ids))
        self._events |= events
        runs_by_number: dict[str, list[JobAttempt]] = defaultdict(list)
        for run in self._runs_of(events, whole=True):
            for number in {run.job_id, parent_of(run.full_id)}:
                runs_by_number[number].append(run)
        for job_id in job_ids:
            related = runs_by_number[parent_of(job_id)]
            self._runs_by_id[job_id] = [run for run in related if is_named_by(job_id, run.job_id, run.full_id)]

    def _why_not_found(self, job_id: str) -> str:
        if problem := self._slurm.accounting_problem:
            return problem
        if self._slurm.shows_only_own:
            return f"Job {job_id} not found among your own jobs"
        if not self._slurm.has_accounting:
            return f"Job {job_id} not found. This cluster has no Slurm accounting, and squeue soon forgets an ended job"
        if self._slurm.hides_jobs():
            return f"Job {job_id} not found, or hidden from you. {_PRIVATE_DATA}"
        return f"Job {job_id} not found in Slurm accounting. Run `jobspool jobs --me` to list your recent jobs"

    def _read_details(self, job_id: str, query: Query) -> Iterator[AttemptDetail]:
        with suppress(TooManyJobsError):  # a report can do without a job that it depends on
            self._fetch([job_id])
        for run in self._runs_by_id.get(job_id, ()):
            calculator = self._calculator_of(run)
            yield AttemptDetail.gather(self, calculator, calculator.stats(), gaps=None)

    def records(self, query: Query, *models: type[A]) -> Iterator[A]:
        """Yield what an explanation asks for: a job's events, or the nodes with the reasons why they are down."""
        events = self._events.get(query.job, ())
        found: list[object] = [event for event in events if query.start <= event.time.timestamp() < query.end]
        if Nodes in models:
            found.append(self._nodes)
        return (record for record in found if isinstance(record, models))

    def _similar_rows(self, run: JobAttempt, query: Query, job_filter: JobFilter) -> Iterable[JobStats]:
        if not (run.user and run.name and run.end):
            return []
        events = self._slurm.events_of_name(run.user, run.name, run.end - _SIMILAR_SECONDS, run.end + _SIMILAR_SECONDS)
        return GivenRows(query, job_filter, lambda: self._rows_of(events)).jobs()

    # `jobs` and `usage`

    def with_range(self, query: Query, *, whole_months: bool = False) -> Query:
        """Start a week before the query's end, or with `whole_months` at the start of the month before it."""
        if query.start:
            return query
        self._has_default_start = True
        end = min(query.end, self._now)
        start = _start_of_previous_month(end - 1, self._zone) if whole_months else int(end) - _DEFAULT_SECONDS
        return replace(query, start=max(start, 1))

    def listing(self, query: Query, job_filter: JobFilter, *, read_once: bool = True) -> Rows:
        rows = list(self._read_rows(query, job_filter))
        return GivenRows(query, job_filter, lambda: rows)

    def cluster_histories(self, query: Query) -> dict[str, ClusterHistory]:
        return {self.own_cluster: self._history} if self._history else {}

    def _read_rows(self, query: Query, job_filter: JobFilter) -> Iterator[AttemptRow]:
        self._check_cluster(query)
        uids = _uids_by_name(job_filter) or self._own_uid()
        if self._slurm.shows_only_own and list(uids.values()) != [os.geteuid()]:
            raise JobspoolError("This site shows you only your own jobs. Use --me instead of --user")
        events = self._slurm.events_of_users(list(map(str, uids.values())), query.start, query.end)
        self._history = ClusterHistory(query.start, self._now)
        until = self._shown(query.end) if query.end < self._now else "now"
        self._describe(
            f"Jobs of {', '.join(uids)} from {self._shown(query.start)} to {until}, from Slurm accounting only"
        )
        is_accounted = any(event.job and event.job.accounted for event in events)
        if (list(uids.values()) != [os.geteuid()] or not is_accounted) and self._slurm.hides_jobs():
            log.warning("Jobs may be missing. %s", _PRIVATE_DATA)
        return self._rows_of(events)

    def _own_uid(self) -> dict[str, int]:
        if self._expects_archive and not self._slurm.shows_only_own:
            raise JobspoolError(
                "Only the archive has all users' jobs. Add --me to get your own from Slurm, or name some with --user"
            )
        return {user_name(os.geteuid()): os.geteuid()}

    def _rows_of(self, events: list[Event]) -> Iterator[AttemptRow]:
        return (row_of(self._calculator_of(run)) for run in self._runs_of(_by_job_id(events), whole=False))

    # For both

    def _runs_of(self, events: dict[str | None, list[Event]], whole: bool) -> list[JobAttempt]:
        attempts = (attempt for of_job in events.values() for attempt in fold_slurm_job(of_job, (), self.own_cluster))
        runs = runs_of(self.config, attempts, wanted=lambda _: True, whole=whole)
        return list(filter(_is_callers, runs)) if self._slurm.shows_only_own else runs

    def _calculator_of(self, run: JobAttempt) -> EfficiencyCalculator:
        usage = AttemptUsage(run)
        usage.finish(self.config.energy)
        return EfficiencyCalculator(usage, AnalysisWindow(self._now, self._now), self._capacity_of)

    def _capacity_of(self, _cluster: str, node: str, _time: float) -> Capacity:
        return self._capacities.get(node, UNKNOWN_CAPACITY)

    @cached_property
    def _capacities(self) -> dict[str, Capacity]:
        return capacities_in(self._nodes)

    @cached_property
    def _nodes(self) -> Nodes:
        return Nodes(moment(self._now), self.own_cluster, self._slurm.node_groups())

    def _last_record_time(self, cluster: str) -> float:
        return self._now

    def _check_cluster(self, query: Query) -> None:
        if not query.wants_cluster(self.own_cluster):
            raise UsageError(
                f"Without an archive, only this machine's cluster, {self.own_cluster}, can be read. Omit -M"
            )

    def _shown(self, seconds: float) -> str:
        return clock(moment(seconds), self._zone, seconds=False)

    def _describe(self, text: str) -> None:
        """Say once where the answer comes from."""
        if self.description is None:
            self.description = text if self._slurm.has_accounting else _NO_ACCOUNTING
            has_earlier_jobs = self._has_default_start and self._slurm.has_accounting
            log.info("%s%s", self.description, ". Use --from for earlier jobs" if has_earlier_jobs else "")


def _is_callers(run: JobAttempt) -> bool:
    if run.uid is not None:
        return run.uid == os.geteuid()
    return run.user in spellings(user_name(os.geteuid()))


def _by_job_id(events: Iterable[Event]) -> dict[str | None, list[Event]]:
    grouped = defaultdict(list)
    for event in events:
        grouped[event.job_id].append(event)
    return grouped


def _start_of_previous_month(seconds: float, zone: tzinfo | None) -> float:
    day = datetime.fromtimestamp(seconds, zone).replace(day=1) - timedelta(days=1)
    return day.replace(day=1, hour=0, minute=0, second=0, microsecond=0).timestamp()


def _uids_by_name(job_filter: JobFilter) -> dict[str, int]:
    """Return the users that a filter names. Raises UsageError, because a pattern would need the jobs of all users."""
    patterns = job_filter.patterns.get("user", ())
    if patterns == own_name_patterns():
        return {user_name(os.geteuid()): os.geteuid()}
    # A value with commas is also there in parts.
    names = [name for name in patterns if "," not in name] or list(patterns)
    if len(names) > _MAX_USERS or any(map(glob.has_magic, names)):
        raise UsageError(f"Without an archive, --user takes up to {_MAX_USERS} user names, and no patterns")
    uids = {}
    for name in names:
        try:
            uids[name] = pwd.getpwnam(name).pw_uid
        except (KeyError, ValueError):
            raise UsageError(f"Unknown user {name[:60]!r}") from None
    return uids


def _without_remarks_on_samples(job: Job) -> Job:
    """Remove what only says that there are no samples, and say when a running job will have its figures."""
    statements = [statement for statement in job.explanation.statements if statement.kind != "unmeasured"]
    job.explanation = job.explanation._replace(statements=statements)
    if job.stats.outcome == "running":
        job.missing = [*job.missing, "Slurm accounting has a job's usage only after it has ended."]
    return job

"""Reading jobs straight from the caller's own sacct and squeue, for one question. Nothing is written."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from collector.config.site import Site
from collector.formatting import clock, counted
from collector.lifecycle.job_ids import parent_of
from collector.polling.accounting import MAX_ID_CALLS
from collector.polling.backends import details_of
from collector.polling.changes import JobsByKey, by_key, change_time, combine
from collector.polling.direct_accounting import DirectAccounting, EndedJobs
from collector.polling.nodes import node_groups
from collector.polling.records import polled_event
from slurm.backend import MAX_IDS_PER_QUERY, Answer
from slurm.controller import accounting_is_private, running_config
from slurm.errors import NoAccountingError, SlurmError, SlurmTimeoutError
from slurm.run import runner
from slurm.selected_jobs import SelectedJobs, is_possible_id, is_searchable_name
from slurm.site import cluster_name
from slurm.states import REVOKED
from spool.errors import JobspoolError
from spool.records.event import Event, PolledJob
from spool.records.nodes import NodeGroup
from spool.records.times import DAY, moment

#: The database finds jobs cheaply only by their end. One that ran in a range is looked for this long after the range.
_LOOK_AHEAD_SECONDS = 30 * DAY


class NoSlurmError(JobspoolError):
    """Slurm's commands are installed, but they reach no cluster."""


class TooManyJobsError(JobspoolError):
    def __init__(self) -> None:
        super().__init__("Too many job IDs for one question to Slurm accounting. Ask for fewer jobs at a time")


class DirectSlurm:
    """Gives jobs as the events that a first poll would archive. `on_problem` gets what makes an answer incomplete."""

    def __init__(self, site: Site, now: float, on_problem: Callable[[str], None]) -> None:
        config = site.config.slurm
        self._site, self._now, self._on_problem = site, now, on_problem
        self._run = runner(site.environ, config.timeout)
        self._slurm = SelectedJobs(self._run, details=details_of(site))
        self._accounting = DirectAccounting(self._slurm, self._run, config.window, on_problem)
        self._controller_has_failed = False
        self._lookups_left = MAX_ID_CALLS
        self_service = site.config.self_service
        #: The site's choice of who sees which jobs holds here too, although sacct itself may show more.
        self.shows_only_own = bool(self_service.path) and self_service.access == "owner"
        self.cluster = self._cluster_name()

    def _cluster_name(self) -> str:
        """Return Slurm's own name. The config's may be that of another cluster's archive. Raises NoSlurmError.

        Configless Slurm has no slurm.conf on a login node, so the controller is asked then.
        """
        name = None
        if self._site.slurm_config:
            with suppress(OSError):
                name = cluster_name(self._site.slurm_config)
        else:
            try:
                name = running_config(self._run).get("ClusterName", "").strip().lower()
            except SlurmError as error:
                raise NoSlurmError(f"Cannot ask Slurm: there is no slurm.conf, and {error}") from None
        return self._site.config.full_cluster_name(name or "unknown")

    def events_of_jobs(self, job_ids: Collection[str]) -> list[Event]:
        """Return the events of every job that has had one of these IDs. Related jobs may be among them.

        Raises TooManyJobsError.
        """
        job_ids = list(filter(is_possible_id, job_ids))
        if not job_ids:
            return []
        if len(job_ids) > MAX_ID_CALLS * MAX_IDS_PER_QUERY or not self._lookups_left:
            raise TooManyJobsError
        self._lookups_left -= 1
        # Slurm must leave out other users' rows, because a message about an invalid one would show a part of it.
        users = [str(os.geteuid())] if self.shows_only_own else []
        queued = self._queued(lambda: self._slurm.queue_of_jobs(sorted(set(map(parent_of, job_ids))), users))
        accounted, left_out = self._accounting.by_id(job_ids, users)
        # A task that never got a job id of its own is only in its array's row.
        tasks = {f"{job.array_job_id}_{job.array_task_id}" for job in accounted.values()}
        arrays = {parent_of(job_id) for job_id in job_ids if "_" in job_id and job_id not in tasks}
        of_arrays, left_out_arrays = self._accounting.by_id(sorted(arrays), users)
        if (left_out or left_out_arrays) and not self._accounting.failure:
            raise TooManyJobsError
        return self._events(queued, accounted | of_arrays)

    def events_of_users(self, users: Collection[str], start: float, end: float) -> list[Event]:
        """Return the events of at least those jobs of some users that ran or waited in a range of time."""
        queued = self._queued(lambda: self._slurm.queue_of_users(users))
        last_end = int(min(end + _LOOK_AHEAD_SECONDS, self._now))
        ended = self._accounting.ended(users, int(start), last_end, latest_first=end >= self._now)
        in_range = {job.job_id for job in ended.rows.values() if job.submit < end}
        accounted, lacking_ids = self._with_all_steps(ended, in_range, users)
        failure = self._accounting.failure
        if failure and not isinstance(failure, NoAccountingError):
            raise JobspoolError(_failure_message(failure))
        if ended.unread and not failure:
            first, last = (clock(moment(time), self._site.zone, seconds=False) for time in ended.unread)
            self._on_problem(
                f"Jobs that ended from {first} to {last} are missing, because one question may make only a few "
                "queries to Slurm accounting. Ask for a shorter time with --from and --to"
            )
        if lacking_ids:
            self._on_problem(
                f"The usage of {counted(len(lacking_ids), 'job')} is unknown, because one question may make only a few "
                "queries to Slurm accounting. Ask for another time with --from and --to"
            )
        return self._events(queued, accounted)

    def events_of_name(self, user: str, name: str, start: float, end: float) -> list[Event]:
        """Return the events of a user's jobs of one name that ended in a range, as far as the calls allow."""
        if not is_searchable_name(name):
            return []
        ended = self._accounting.ended([user], int(start), int(min(end, self._now)), latest_first=True, name=name)
        accounted, _ = self._with_all_steps(ended, {job.job_id for job in ended.rows.values()}, [user])
        return self._events({}, accounted)

    def node_groups(self) -> list[NodeGroup]:
        """Return the nodes as they are now, or none if slurmctld does not say."""
        if not self._controller_has_failed:
            with suppress(SlurmError):
                return node_groups(self._slurm.nodes().rows)
        return []

    @property
    def has_accounting(self) -> bool:
        """False once sacct has said that the cluster has no accounting."""
        return not isinstance(self._accounting.failure, NoAccountingError)

    @property
    def accounting_problem(self) -> str | None:
        """Why accounting has stopped answering, if it has."""
        failure = self._accounting.failure
        return _failure_message(failure) if failure and self.has_accounting else None

    def hides_jobs(self) -> bool:
        """Return whether PrivateData in slurmdbd.conf is known to hide other users' jobs from the caller."""
        if not self._accounting.failure:
            with suppress(SlurmError):
                return accounting_is_private(self._run)
        return False

    def _queued(self, query: Callable[[], Answer[PolledJob]]) -> JobsByKey:
        if self._controller_has_failed:
            return {}
        try:
            answer = query()
        except SlurmError as error:
            self._controller_has_failed = True
            self._on_problem(f"Pending and running jobs may be missing, because slurmctld did not answer. {error}")
            return {}
        for problem in answer.problems:
            self._on_problem(problem)
        return by_key(answer.rows)

    def _with_all_steps(
        self, ended: EndedJobs, job_ids: set[int], users: Collection[str]
    ) -> tuple[JobsByKey, set[int]]:
        """Return the rows of these jobs, and the ids of those whose steps could not all be read.

        Those get no usage at all, because a part of it would look like a low efficiency.
        """
        whole, left_out = self._accounting.by_id(map(str, sorted(ended.cut_ids & job_ids)), users)
        lacking_ids = set(map(int, left_out))
        rows: JobsByKey = {}
        for key, job in (ended.rows | whole).items():
            if job.job_id in lacking_ids:
                if not job.step:
                    rows[key] = replace(job, user_cpu_seconds=None, system_cpu_seconds=None)
            elif job.job_id in job_ids:
                rows[key] = job
        return rows, lacking_ids

    def _events(self, queued: JobsByKey, accounted: JobsByKey) -> list[Event]:
        events = []
        for key in queued | accounted:
            job = combine(None, queued.get(key), accounted.get(key))
            if job.state != REVOKED:  # that is a federation's copy of another cluster's job
                event = polled_event(self.cluster, job, change_time(None, job), self._now)
                if key not in queued:  # an end that was seen soon is taken to have slurmctld's exact exit code
                    event.seen = None
                events.append(event)
        return events


def _failure_message(error: SlurmError) -> str:
    if isinstance(error, SlurmTimeoutError):
        return f"{error}. The query is still running in Slurm's database, so wait a few minutes before you try again"
    if "Connection refused" in str(error) or "Problem talking to the database" in str(error):
        return f"Slurm's accounting server (slurmdbd) is not answering. Try again later. {error}"
    return f"Cannot read Slurm accounting. {error}"

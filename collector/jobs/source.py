"""Where `job`, `jobs` and `usage` get their answers. `details.py` has the base for sources other than the archive."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.listing import Listing
from collector.jobs.reused_ids import next_use_after
from collector.jobs.row_sets import Rows
from collector.jobs.runs import JobAttempt
from collector.jobs.selection import JobFilter
from spool.query import Query

if TYPE_CHECKING:
    from collector.jobs.comparison import Run
    from collector.jobs.job import Job
    from collector.jobs.tables.cache import TableCache


class JobSource(ABC):
    #: Set only if the jobs come from the archive itself.
    archive: Archive | None = None
    #: Whether it can have what was measured on the nodes, and the cluster's size over time.
    knows_nodes = True
    #: Where the answer came from, for a page that may be passed on. It is set once the jobs have been read.
    description: str | None = None

    def __init__(self, config: Config, own_cluster: str) -> None:
        self.config, self.own_cluster = config, own_cluster
        #: The messages about what could not be read so far.
        self.problems: set[str] = set()

    @abstractmethod
    def find_jobs(self, job_id: str, query: Query, attempt: int | None = None) -> "list[Job]":
        """Return one job, or each part of an array or a heterogeneous job. Raises JobspoolError."""

    @abstractmethod
    def attempts(self, job_id: str, query: Query) -> list[JobAttempt]:
        """Return the attempts of all jobs that have had a normalised ID, in the order in which they began."""

    def find_jobs_at(self, job_id: str, query: Query, attempt: int | None, time: float | None) -> "list[Job]":
        """Like `find_jobs`. If the ID was reused, a `time` chooses the job that had it then."""
        from collector.jobs.lookup import normalised_id

        if time is not None:
            reused = next_use_after(self.attempts(normalised_id(job_id), query), time)
            query = replace(query, end=min(query.end, reused))
        return self.find_jobs(job_id, query, attempt)

    @abstractmethod
    def run_to_compare(self, job: "Job") -> "Run":
        """Return one of this source's jobs with what a comparison needs."""

    @abstractmethod
    def listing(self, query: Query, job_filter: JobFilter, *, read_once: bool = True) -> Rows:
        """Return the rows. With `read_once`, they may be listed or added up only once."""

    def look_up(self, job_ids: Collection[str]) -> None:  # noqa: B027
        """Say which jobs `find_jobs` will be asked for, so that a source can read them all at once."""

    def with_range(self, query: Query, *, whole_months: bool = False) -> Query:
        """Return the query for `listing`. A source that cannot read all of its history gives it a start."""
        return query

    def cluster_histories(self) -> dict[str, ClusterHistory]:
        """Return what a source other than the archive knows of each cluster's history."""
        return {}


class ArchiveSource(JobSource):
    """The imports are lazy, because a list of jobs needs little of what explains one."""

    archive: Archive

    def __init__(self, archive: Archive, table_cache: "TableCache | None" = None) -> None:
        """A server passes the one cache that its requests share."""
        super().__init__(archive.config, archive.own_cluster)
        self.archive, self.problems = archive, archive.problems
        self._table_cache = table_cache

    def find_jobs(self, job_id: str, query: Query, attempt: int | None = None) -> "list[Job]":
        from collector.jobs.one_job import find_jobs

        return find_jobs(self.archive, job_id, query, attempt)

    def attempts(self, job_id: str, query: Query) -> list[JobAttempt]:
        from collector.jobs.lookup import scheduled_attempts

        return scheduled_attempts(self.archive, job_id, query)

    def run_to_compare(self, job: "Job") -> "Run":
        from collector.jobs.comparison import Run
        from collector.jobs.machines import machines_of
        from collector.jobs.neighbours import neighbours_of

        neighbours = neighbours_of(self.archive, job.calculator.run, job.calculator.nodes)
        return Run(job, machines_of(self.archive, job.calculator), list(neighbours.values()))

    def listing(self, query: Query, job_filter: JobFilter, *, read_once: bool = True) -> Rows:
        return Listing(self.archive, query, job_filter, read_once=read_once, cache=self._table_cache)

"""Where `job`, `jobs` and `usage` get their answers.

The archive's source is in `cluster/archive_source.py`, and `details.py` has the base for the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from collector.archive.reader import Archive
from collector.config.schema import Config
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.reused_ids import next_use_after
from collector.jobs.row_sets import JobPage, Rows
from collector.jobs.runs import JobAttempt
from collector.jobs.selection import JobFilter, SortOrder
from spool.query import Query

if TYPE_CHECKING:
    from collector.jobs.comparison import Run
    from collector.jobs.job import Job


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

    def page(self, query: Query, job_filter: JobFilter, order: SortOrder | None, offset: int, count: int) -> JobPage:
        """Return what `Rows.page` does."""
        return self.listing(query, job_filter).page(order, offset, count)

    def look_up(self, job_ids: Collection[str]) -> None:  # noqa: B027
        """Say which jobs `find_jobs` will be asked for, so that a source can read them all at once."""

    def with_range(self, query: Query, *, whole_months: bool = False) -> Query:
        """Return the query for `listing`. A source that cannot read all of its history gives it a start."""
        return query

    def cluster_histories(self, query: Query) -> dict[str, ClusterHistory]:
        """Return the histories of at least the query's clusters and range."""
        return {}

    def last_times(self) -> dict[str, float]:
        """Return the time up to which each cluster has records."""
        return {name: history.end for name, history in self.cluster_histories(Query()).items()}

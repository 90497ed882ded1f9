"""The archive as a source of jobs. It is not in `jobs`, because a cluster's history also needs the nodes' states."""

from typing import TYPE_CHECKING

from collector.archive.clusters import last_record_times
from collector.archive.reader import Archive
from collector.jobs.cluster_history import ClusterHistory
from collector.jobs.listing import Listing
from collector.jobs.row_sets import JobPage, Rows
from collector.jobs.runs import JobAttempt
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.source import JobSource
from spool.query import Query

if TYPE_CHECKING:
    from collector.jobs.comparison import Run
    from collector.jobs.job import Job


class ArchiveSource(JobSource):
    """The imports are lazy, because a list of jobs needs little of what explains one."""

    archive: Archive

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive.config, archive.own_cluster)
        self.archive, self.problems = archive, archive.problems
        self._last_times: dict[str, float] | None = None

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
        return Listing(self.archive, query, job_filter, read_once=read_once)

    def page(self, query: Query, job_filter: JobFilter, order: SortOrder | None, offset: int, count: int) -> JobPage:
        from collector.jobs.tables.span_pages import page_from_spans

        found = page_from_spans(self.archive, query, job_filter, order, offset, count)
        return found or super().page(query, job_filter, order, offset, count)

    def cluster_histories(self, query: Query) -> dict[str, ClusterHistory]:
        from collector.usage.history import cluster_histories

        last_times = {name: time for name, time in self.last_times().items() if query.wants_cluster(name)}
        return cluster_histories(self.archive, query, last_times)

    def last_times(self) -> dict[str, float]:
        if self._last_times is None:
            self._last_times = last_record_times(self.archive)
        return self._last_times

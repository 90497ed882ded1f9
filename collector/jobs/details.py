"""Answering from jobs whose facts were gathered beforehand, without the archive."""

import logging
from abc import abstractmethod
from collections.abc import Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from collector.archive.reader import RecordReader
from collector.config.schema import Config
from collector.jobs.analysis import Analyst, brief_job
from collector.jobs.attempt_usage import AttemptUsage
from collector.jobs.capacity import UNKNOWN_CAPACITY, Capacity
from collector.jobs.circumstances import Circumstances, circumstances_of
from collector.jobs.comparison import Run
from collector.jobs.efficiency import EfficiencyCalculator
from collector.jobs.figures import SAMPLES
from collector.jobs.gap_notes import GapExplainer
from collector.jobs.job import Job
from collector.jobs.lookup import check_no_attempt, choose_attempts, normalised_id
from collector.jobs.machines import Machines, machines_of
from collector.jobs.row_sets import GivenRows, Rows
from collector.jobs.rows import AttemptRow
from collector.jobs.runs import JobAttempt, order_of, overlaps
from collector.jobs.selection import JobFilter
from collector.jobs.source import JobSource
from collector.jobs.span import AnalysisWindow
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import folded_tasks, is_named_by, task_index
from spool.query import Query

log = logging.getLogger(__name__)


class AttemptDetail(Struct, array_like=True):
    """All that the report on one attempt needs. It tells nothing about other jobs."""

    usage: AttemptUsage
    #: None for an attempt whose figures no longer change with the time.
    window: AnalysisWindow | None
    capacities: dict[str, Capacity]
    circumstances: Circumstances
    machines: Machines

    @classmethod
    def gather(
        cls, reader: RecordReader, calculator: EfficiencyCalculator, stats: JobStats, gaps: GapExplainer | None
    ) -> Self:
        """Read the detail of an attempt. Without `gaps`, no samples are expected."""
        run = calculator.run
        nodes = {*stats.nodes, *calculator.timelines}
        capacities = {node: calculator.capacity_of(run.cluster, node, run.start or run.begin) for node in sorted(nodes)}
        return cls(
            usage=calculator.usage,
            window=calculator.span.window,
            capacities={node: capacity for node, capacity in capacities.items() if capacity is not UNKNOWN_CAPACITY},
            circumstances=circumstances_of(reader, calculator, stats, gaps),
            machines=machines_of(reader, calculator),
        )

    def capacity_of(self, _cluster: str, node: str, _time: float) -> Capacity:
        return self.capacities.get(node, UNKNOWN_CAPACITY)


def _key(run: JobAttempt) -> tuple[object, ...]:
    """Return what identifies an attempt. The pending tasks of an array have the same."""
    return run.cluster, run.source, *order_of(run)


class DetailSource(JobSource):
    """A subclass provides the details and the rows."""

    def __init__(self, config: Config, own_cluster: str) -> None:
        super().__init__(config, own_cluster)
        #: The details that were read so far.
        self._details: dict[tuple[object, ...], AttemptDetail] = {}

    @abstractmethod
    def _read_details(self, job_id: str, query: Query) -> Iterable[AttemptDetail]:
        """Return the attempts that an ID may stand for, with their whole lifecycles. More do no harm."""

    @abstractmethod
    def _read_rows(self, query: Query, job_filter: JobFilter) -> Iterable[AttemptRow]:
        """Return the rows that may match, in the order in which the attempts began. More do no harm."""

    @abstractmethod
    def _last_record_time(self, cluster: str) -> float:
        """Return the time up to which the cluster's jobs are known."""

    def listing(self, query: Query, job_filter: JobFilter, *, read_once: bool = True) -> Rows:
        return GivenRows(query, job_filter, lambda: self._read_rows(query, job_filter))

    def find_jobs(self, job_id: str, query: Query, attempt: int | None = None) -> list[Job]:
        job_id = normalised_id(job_id)
        found = self.attempts(job_id, query)
        from_samples = [run for run in found if run.source == SAMPLES]
        if from_samples and not any(run.source == "slurm" for run in found):
            check_no_attempt(job_id, attempt)
            return [self._whole_job(from_samples[-1], from_samples[-1:])]
        _, chosen = choose_attempts(self, job_id, query, [run for run in found if run.source != SAMPLES], attempt)
        if len(chosen) == 1:
            return [self._whole_job(*chosen[0])]
        return [brief_job(self._calculator(run), attempts) for run, attempts in chosen]

    def run_to_compare(self, job: Job) -> Run:
        return Run(job, self._details[_key(job.calculator.run)].machines, neighbours=None)

    def attempts(self, job_id: str, query: Query) -> list[JobAttempt]:
        details = {_key(detail.usage.run): detail for detail in self._read_details(job_id, query)}
        self._details |= details
        runs = (detail.usage.run for detail in details.values())
        found = [
            replace(run, full_id=job_id) if folded_tasks(run.full_id) and task_index(job_id) is not None else run
            for run in runs
            if query.wants_cluster(run.cluster)
            and is_named_by(job_id, run.job_id, run.full_id)
            and overlaps(run, query.start, query.end)
        ]
        return sorted(found, key=order_of)

    def _add_problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.add(problem)
            log.error("%s", problem)

    def _calculator(self, run: JobAttempt) -> EfficiencyCalculator:
        detail, last_time = self._details[_key(run)], self._last_record_time(run.cluster)
        window = detail.window or AnalysisWindow(last_time, last_time)
        return EfficiencyCalculator(replace(detail.usage, run=run), window, detail.capacity_of)

    def _whole_job(self, run: JobAttempt, attempts: list[JobAttempt]) -> Job:
        detail = self._details[_key(run)]
        analyst = Analyst(
            self.config,
            capacity_of=detail.capacity_of,
            circumstances_of=lambda *_: detail.circumstances,
            end_causes_of=lambda other: self._details[_key(other)].circumstances.end_causes,
            attempts_of=self.attempts,
            list_rows=lambda query, job_filter: self._similar_rows(run, query, job_filter),
        )
        return analyst.job(self._calculator(run), attempts)

    def _similar_rows(self, run: JobAttempt, query: Query, job_filter: JobFilter) -> Iterable[JobStats]:
        """Return the rows among which the runs like this one are looked for."""
        return self.listing(query, job_filter).jobs()

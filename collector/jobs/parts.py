"""Summing up the parts of one job: an array's tasks, a heterogeneous job's components, or a Condor cluster's jobs."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from collector.jobs.job import Job
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import folded_tasks, job_count, parent_of, unfolded_ids
from collector.lifecycle.summary import OUTCOMES
from slurm.array_tasks import ArrayTasks
from spool.errors import UsageError

FAILURES = ("failed", "timeout")
#: The outcomes of the other parts that have ended without a result.
UNFINISHED = ("cancelled", "unknown")
#: The outcomes in the order of a report: what went wrong comes first.
_OUTCOME_ORDER = list(dict.fromkeys((*FAILURES, *UNFINISHED, "succeeded", *OUTCOMES)))


class Kind(Enum):
    ARRAY = auto()
    HETEROGENEOUS = auto()
    CONDOR_CLUSTER = auto()


class Result(NamedTuple):
    """How a part has ended, or the state that it is in."""

    outcome: str
    state: str | None
    exit_code: int | None
    signal: int | None
    has_started: bool
    out_of_memory: bool
    pending_reason: str | None


class Ending(NamedTuple):
    """The parts that have the same result."""

    result: Result
    rows: list[JobStats]
    indexes: ArrayTasks

    @property
    def nodes(self) -> set[str]:
        return {node for row in self.rows for node in row.nodes}


class Spread(NamedTuple):
    """One figure of the parts for which it is known."""

    values: list[float]
    minimum: float
    median: float
    maximum: float
    #: The ID of the part that has the maximum.
    largest_id: str


def has_parts(job_id: str, jobs: list[Job]) -> bool:
    """Return whether the ID stands for several jobs. Of an array, only one task may have left a record."""
    full_id, lifecycle = jobs[0].stats.full_id, jobs[0].calculator.run.lifecycle
    had_more_tasks = lifecycle is not None and len(ArrayTasks.parse(lifecycle.first_array_tasks)) > 1
    return len(jobs) > 1 or job_count(full_id) > 1 or (had_more_tasks and job_id.strip() == parent_of(full_id))


def only_part(job_id: str, parts: list[Job]) -> Job:
    """Return the job to compare. Raises UsageError if the ID stands for several."""
    if has_parts(job_id, parts):
        example = next(unfolded_ids(parts[0].stats.full_id))
        raise UsageError(f"Job {job_id} has several parts. To compare, choose one, such as {example}")
    return parts[0]


def _indexes_of(rows: Iterable[JobStats]) -> Iterator[int]:
    """Yield the numbers of the parts within their parent."""
    for row in rows:
        yield from folded_tasks(row.full_id) or [int(re.findall("[0-9]+", row.full_id)[-1])]


def _row_of(job: Job) -> JobStats:
    last = job.attempts[-1]
    if last.start is not None or last is job.calculator.run:
        return job.stats
    return replace(job.stats, outcome=last.outcome, state=last.state, exit_code=None, signal=None)


class Parts:
    """Each part counts once, with the figures of its last attempt that started, and the state of its very last."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs = jobs
        self.rows = list(map(_row_of, jobs))
        self.first = self.rows[0]
        self.parent_id = parent_of(self.first.full_id)
        self.count = sum(job_count(row.full_id) for row in self.rows)
        self.lifecycles = [lifecycle for job in jobs if (lifecycle := job.calculator.run.lifecycle)]
        lists = {lifecycle.first_array_tasks for lifecycle in self.lifecycles}
        self._first_pending = max(map(ArrayTasks.parse, lists), key=len, default=ArrayTasks())

    @property
    def kind(self) -> Kind:
        if self.first.source != "slurm":
            return Kind.CONDOR_CLUSTER
        return Kind.HETEROGENEOUS if any("+" in row.full_id for row in self.rows) else Kind.ARRAY

    @property
    def running_limit(self) -> int | None:
        """How many of an array's tasks were allowed to run at once when it was first polled."""
        return self._first_pending.limit

    def outcome_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for row in self.rows:
            counts[row.outcome] += job_count(row.full_id)
        return dict(sorted(counts.items(), key=lambda item: _outcome_rank(item[0])))

    def failures_first(self) -> list[JobStats]:
        return sorted(self.rows, key=lambda row: _outcome_rank(row.outcome))

    def endings(self) -> list[Ending]:
        """Group the parts by state and exit. Within an outcome, the largest group comes first."""
        groups: dict[Result, list[JobStats]] = defaultdict(list)
        for job, row in zip(self._jobs, self.rows, strict=True):
            events = last.events if (last := job.attempts[-1].lifecycle) else []
            result = Result(
                outcome=row.outcome,
                state=row.state,
                exit_code=row.exit_code,
                signal=row.signal,
                has_started=row.start_time is not None,
                out_of_memory=job.calculator.run.out_of_memory,
                pending_reason=events[-1].detail if row.state == "PENDING" and events else None,
            )
            groups[result].append(row)
        endings = [Ending(result, rows, ArrayTasks.of(_indexes_of(rows))) for result, rows in groups.items()]
        return sorted(endings, key=lambda ending: (_outcome_rank(ending.result.outcome), -len(ending.indexes)))

    def indexes_with(self, outcomes: Container[str]) -> ArrayTasks:
        """Return the parts whose last attempt has one of these outcomes, even if that attempt never started."""
        return ArrayTasks.of(_indexes_of(job.stats for job in self._jobs if job.attempts[-1].outcome in outcomes))

    def with_several_attempts(self) -> ArrayTasks:
        return ArrayTasks.of(_indexes_of(job.stats for job in self._jobs if len(job.attempts) > 1))

    def unrecorded(self) -> ArrayTasks:
        """Return the tasks that were once pending, but are not among the parts."""
        return ArrayTasks.of(set(self._first_pending).difference(_indexes_of(self.rows)))

    def measured_rows(self) -> list[JobStats]:
        """Return the parts that have run and ended. If there are none, return those that are running."""
        started = [row for row in self.rows if row.start_time]
        return [row for row in started if row.outcome != "running"] or started

    def spread(self, field: str) -> Spread | None:
        known = [row for row in self.measured_rows() if getattr(row, field) is not None]
        values = [getattr(row, field) for row in known]
        if not values:
            return None
        largest = known[values.index(max(values))]
        return Spread(values, min(values), statistics.median(values), max(values), largest.full_id)


def _outcome_rank(outcome: str) -> int:
    return _OUTCOME_ORDER.index(outcome if outcome in _OUTCOME_ORDER else "unknown")

"""Counting the tasks of an array that have not started. They share one attempt, which has a folded ID."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from collector.jobs.runs import JobAttempt
from collector.jobs.stats import JobStats
from collector.lifecycle.job_ids import folded_id, folded_tasks, full_id_of, parent_of, unfolded_ids
from slurm.array_tasks import ArrayTasks
from spool.records.lifecycle import Lifecycle

T = TypeVar("T", JobAttempt, JobStats)


def one_for_each_task(rows: Iterable[T]) -> Iterator[T]:
    """Yield the rows, with a copy for each task in place of a row that has a folded ID."""
    for row in rows:
        if folded_tasks(row.full_id):
            yield from (replace(row, full_id=full_id) for full_id in unfolded_ids(row.full_id))
        else:
            yield row


def is_remainder(run: JobAttempt) -> bool:
    """Return whether the attempt stands for several tasks that have not started."""
    return folded_tasks(run.full_id) is not None


def remove_tasks(remainder: JobAttempt, indexes: Iterable[int]) -> None:
    """Remove from a remainder the tasks that have attempts of their own.

    Its list can be older than a task's own record, and squeue also lists requeued tasks in it.
    """
    tasks = folded_tasks(remainder.full_id) or ArrayTasks()
    if removed := {index for index in indexes if index in tasks}:
        remaining = ArrayTasks.of(index for index in tasks if index not in removed)
        remainder.full_id = folded_id(parent_of(remainder.full_id), remaining) if remaining else remainder.job_id


def without_repeated_tasks(attempts: list[Lifecycle]) -> list[Lifecycle]:
    """Do what `remove_tasks` does, for each remainder among some lifecycles."""
    tasks: dict[tuple[str, int | None], list[Lifecycle]] = defaultdict(list)
    for attempt in attempts:
        if attempt.array_task_id is not None:
            tasks[attempt.cluster, attempt.array_job_id].append(attempt)

    def corrected(attempt: Lifecycle) -> Lifecycle:
        listed = folded_tasks(full_id_of(attempt))
        if listed is None:
            return attempt
        own = {
            task.array_task_id for task in tasks[attempt.cluster, attempt.array_job_id] if task.time >= attempt.begin
        }
        if not any(index in listed for index in own if index is not None):
            return attempt
        return replace(attempt, array_tasks=str(ArrayTasks.of(set(listed) - own)) or None)

    return list(map(corrected, attempts))

"""Job IDs as users write them.

Slurm has one record for all the tasks of an array that have not started. Its ID is *folded*, as in `216_[3-100]`.
"""

import re
from collections.abc import Iterator

from slurm.array_tasks import ArrayTasks
from spool.records.lifecycle import Lifecycle

_TASK_ID = re.compile(r"([0-9]+)_([0-9]{1,18})")


def full_id_of(attempt: Lifecycle) -> str:
    """Return an ID such as `123`, `123_4`, `123_[5-9]`, `123+1` or `3758.0`. It is empty if there is none."""
    if attempt.array_job_id and attempt.array_task_id is not None:
        return f"{attempt.array_job_id}_{attempt.array_task_id}"
    if attempt.array_job_id and (tasks := ArrayTasks.parse(attempt.array_tasks)):
        full_id = folded_id(str(attempt.array_job_id), tasks)
        return last_task_id(full_id) if attempt.start_time else full_id
    if attempt.het_job_id:
        return f"{attempt.het_job_id}+{attempt.het_job_offset or 0}"
    return attempt.job_id or ""


def parent_of(full_id: str) -> str:
    """Return the ID of a job's array, heterogeneous job or Condor cluster, or else its own."""
    return re.split(r"[_+.]", full_id, maxsplit=1)[0]


def folded_id(array_id: str, tasks: ArrayTasks) -> str:
    return f"{array_id}_[{tasks}]" if len(tasks) > 1 else f"{array_id}_{tasks}"


def folded_tasks(full_id: str) -> ArrayTasks | None:
    """Return the tasks of a folded ID, or None for any other ID."""
    if not full_id.endswith("]"):
        return None
    return ArrayTasks.parse(full_id[:-1].partition("_[")[2]) or None


def task_index(full_id: str) -> int | None:
    """Return the index in the ID of a single task, or None for any other ID."""
    match = _TASK_ID.fullmatch(full_id)
    return int(match[2]) if match else None


def job_count(full_id: str) -> int:
    """Return how many jobs an ID stands for."""
    tasks = folded_tasks(full_id)
    return len(tasks) if tasks else 1


def unfolded_ids(full_id: str) -> Iterator[str]:
    """Yield the ID of each job that an ID stands for."""
    if tasks := folded_tasks(full_id):
        array_id = parent_of(full_id)
        yield from (f"{array_id}_{index}" for index in tasks)
    else:
        yield full_id


def last_task_id(full_id: str) -> str:
    """Return the last task of a folded ID, or any other ID as it is. Only that task runs under the array's job ID."""
    tasks = folded_tasks(full_id)
    return f"{parent_of(full_id)}_{tasks.ranges[-1][-1]}" if tasks else full_id


def is_named_by(wanted_id: str, job_id: str | None, full_id: str) -> bool:
    """Return whether an ID that a user gave names a job, its parent, or one of its folded tasks."""
    parent = parent_of(full_id)
    if wanted_id in (job_id, full_id, parent):
        return True
    if parent != parent_of(wanted_id) or (index := task_index(wanted_id)) is None:
        return False
    return index in (folded_tasks(full_id) or ())

"""Asks pyslurm one question, and prints its raw values as JSON.

This is a process of its own because pyslurm's calls hold the GIL for as long as Slurm takes, and importing it
exits the process if slurm.conf is bad. It is run by its path, so it imports nothing of jobspool's.
"""

import json
import os
import sys
from collections.abc import Iterable
from typing import Any

_SHARED = (
    "id name user_id user_name account partition qos reservation state state_reason submit_time eligible_time "
    "start_time end_time exit_code exit_code_signal priority time_limit constraints requeue_count array_id "
    "array_task_id array_tasks_waiting array_tasks_parallel heterogeneous_id heterogeneous_offset "
    "requested_tres allocated_tres"
)
_QUEUED = f"{_SHARED} allocated_nodes run_time"
_ACCOUNTED = f"{_SHARED} nodelist elapsed_time suspended_time cancelled_by"
_STEP = (
    "id name state start_time end_time eligible_time exit_code exit_code_signal nodelist elapsed_time "
    "suspended_time ntasks cancelled_by tres"
)
_USAGE = (
    "user_cpu_time system_cpu_time avg_cpu_time min_cpu_time avg_resident_memory max_resident_memory "
    "avg_virtual_memory max_virtual_memory avg_disk_read avg_disk_write"
)


def _resources(tres: Any) -> dict[str, int]:
    found = {name: item.count for name in ("billing", "cpu", "mem", "node") if (item := getattr(tres, name))}
    for kind in ("gres", "license"):
        found |= {f"{kind}/{name}": item.count for name, item in (getattr(tres, kind) or {}).items()}
    return found


def _values(thing: Any, names: str) -> dict[str, Any]:
    """One at a time: a name that is not UTF-8 makes `to_dict` fail for all."""
    values = {}
    for name in names.split():
        try:
            value = getattr(thing, name)
        except UnicodeDecodeError as error:
            value = error.object.decode("utf-8", "backslashreplace")
        values[name] = _resources(value) if name.endswith("tres") and value is not None else value
    return values


def _accounted(pyslurm: Any, **selection: Any) -> Iterable[dict[str, Any]]:
    for job in pyslurm.db.Jobs.load(pyslurm.db.JobFilter(**selection)).values():
        steps = [_values(step, _STEP) | _values(step.stats, _USAGE) for step in job.steps.values()]
        yield _values(job, _ACCOUNTED) | _values(job.stats, "user_cpu_time system_cpu_time") | {"steps": steps}


def _answer(pyslurm: Any, question: str, *arguments: str) -> Iterable[dict[str, Any]]:
    if question == "queue":
        return (_values(job, _QUEUED) for job in pyslurm.Jobs.load().values())
    if question == "window":
        return _accounted(pyslurm, start_time=int(arguments[0]), end_time=int(arguments[1]))
    if question == "ids":
        return _accounted(pyslurm, ids=[int(number) for number in arguments[0].split(",")])
    return (_values(node, "name state partitions") for node in pyslurm.Nodes.load().values())


def main() -> None:
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # pyslurm prints too
    try:
        import pyslurm
    except ImportError as error:
        sys.exit(f"{error}; in jobspool's clone, run: pip install '.[pyslurm]'")
    try:
        out.writelines(json.dumps(row) + "\n" for row in _answer(pyslurm, *sys.argv[1:]))
    except pyslurm.RPCError as error:
        sys.exit(str(error))
    out.close()


if __name__ == "__main__":
    main()

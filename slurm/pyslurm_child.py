"""A program that makes one query through pyslurm, and prints the raw values as JSON Lines.

It is a separate process because pyslurm holds the GIL while it waits for Slurm, and because importing pyslurm
exits the process if slurm.conf is invalid. It is run by its path, so it must not import anything from jobspool.
"""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_JOB_ATTRIBUTES = (
    "id name user_id user_name account partition qos reservation state state_reason submit_time eligible_time "
    "start_time end_time exit_code exit_code_signal priority time_limit constraints requeue_count array_id "
    "array_task_id array_tasks_waiting array_tasks_parallel heterogeneous_id heterogeneous_offset "
    "requested_tres allocated_tres"
)
_QUEUE_ATTRIBUTES = f"{_JOB_ATTRIBUTES} allocated_nodes run_time"
_ACCOUNTING_ATTRIBUTES = f"{_JOB_ATTRIBUTES} nodelist elapsed_time suspended_time cancelled_by"
_STEP_ATTRIBUTES = (
    "id name state start_time end_time eligible_time exit_code exit_code_signal nodelist elapsed_time "
    "suspended_time ntasks cancelled_by tres"
)
_USAGE_ATTRIBUTES = (
    "user_cpu_time system_cpu_time avg_cpu_time min_cpu_time avg_resident_memory max_resident_memory "
    "avg_virtual_memory max_virtual_memory avg_disk_read avg_disk_write"
)
_NODE_DETAILS = "reason reason_user reason_time total_cpus threads_per_core real_memory configured_gres"
#: The details of jobs, by their names in jobspool. Those that are not wanted are not read.
_JOB_DETAILS = {
    "group": "group_name",
    "work_directory": "working_directory",
    "output_path": "standard_output",
    "submit_line": "submit_command",
    "dependency": "dependencies",
    "failed_node": "failed_node",
}
#: The most characters of one text that are printed. It is more than jobspool keeps.
_MAX_TEXT_LENGTH = 16384


def _resources(tres: Any) -> dict[str, int]:
    """Convert pyslurm's TRES object to counts by name."""
    found = {
        name: item.count for name in ("billing", "cpu", "energy", "mem", "node") if (item := getattr(tres, name, None))
    }
    for kind in ("gres", "license"):
        found |= {f"{kind}/{name}": item.count for name, item in (getattr(tres, kind) or {}).items()}
    return found


def _attributes(source: Any, names: str) -> dict[str, Any]:
    """Read the named attributes one at a time. pyslurm's `to_dict` fails completely if one value is not UTF-8."""
    values = {}
    for name in names.split():
        try:
            value = getattr(source, name)
        except UnicodeDecodeError as error:
            value = error.object.decode("utf-8", "backslashreplace")
        values[name] = _resources(value) if name.endswith("tres") and value is not None else value
    return values


def _details(source: Any, names: Iterable[str]) -> dict[str, Any]:
    """Read attributes that not every object or release has, and that pyslurm may fail to parse. Skip those."""
    values = {}
    for name in names:
        with suppress(AttributeError, LookupError, ValueError):
            value = _attributes(source, name)[name]
            if callable(value):  # `group_name` of a database job is a method
                value = value()
            values[name] = value[:_MAX_TEXT_LENGTH] if isinstance(value, str) else value
    return values


def _accounting_jobs(pyslurm: Any, details: list[str], **selection: Any) -> Iterable[dict[str, Any]]:
    for job in pyslurm.db.Jobs.load(pyslurm.db.JobFilter(**selection)).values():
        steps = [
            _attributes(step, _STEP_ATTRIBUTES)
            | _attributes(step.stats, _USAGE_ATTRIBUTES)
            | _details(step.stats, ["consumed_energy"])
            for step in job.steps.values()
        ]
        yield (
            _attributes(job, _ACCOUNTING_ATTRIBUTES)
            | _details(job, details)
            | _attributes(job.stats, "user_cpu_time system_cpu_time")
            | {"steps": steps}
        )


def _query(pyslurm: Any, wanted_details: str, query: str, *arguments: str) -> Iterable[dict[str, Any]]:
    """Return the rows of a query. `wanted_details` is a comma-separated list of the keys of _JOB_DETAILS."""
    details = [attribute for name, attribute in _JOB_DETAILS.items() if name in wanted_details.split(",")]
    if query == "queue":
        return (_attributes(job, _QUEUE_ATTRIBUTES) | _details(job, details) for job in pyslurm.Jobs.load().values())
    if query == "window":
        return _accounting_jobs(pyslurm, details, start_time=int(arguments[0]), end_time=int(arguments[1]))
    if query == "ids":
        return _accounting_jobs(pyslurm, details, ids=[int(number) for number in arguments[0].split(",")])
    nodes = pyslurm.Nodes.load().values()
    return (_attributes(node, "name state partitions") | _details(node, _NODE_DETAILS.split()) for node in nodes)


def main() -> None:
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # send what pyslurm itself prints to stderr
    try:
        import pyslurm
    except ImportError as error:
        sys.exit(f"{error}. To install pyslurm, run this in jobspool's source directory: pip install '.[pyslurm]'")
    try:
        out.writelines(json.dumps(row) + "\n" for row in _query(pyslurm, *sys.argv[1:]))
    except pyslurm.RPCError as error:
        sys.exit(str(error))
    out.close()


if __name__ == "__main__":
    main()

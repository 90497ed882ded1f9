"""Converting pyslurm's raw values to jobs and nodes.

Values that pyslurm is known to get wrong are corrected or left out.
"""

import pwd
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from slurm import values
from slurm.backend import NodeRow
from slurm.details import cut_text, limited_text, parse_dependency
from slurm.rows import keep_only_what_happened, mark_requeued_as_pending
from slurm.states import PHASE_ENDED, phase
from spool.records.event import PolledJob

RawValues = dict[str, Any]

#: The signal that pyslurm reports when the exit status is NO_VAL.
_NO_SIGNAL = 126
_STEP_CPU_TIMES = {"ave_cpu_seconds": "avg_cpu_time", "min_cpu_seconds": "min_cpu_time"}
_STEP_SIZES = {
    "ave_rss_kb": "avg_resident_memory",
    "max_rss_kb": "max_resident_memory",
    "ave_vm_kb": "avg_virtual_memory",
    "max_vm_kb": "max_virtual_memory",
    "ave_read_kb": "avg_disk_read",
    "ave_write_kb": "avg_disk_write",
}
#: The usage that is a step's mean over its tasks, by its name in a TRES list.
_MEAN_USAGE = {"fs/disk": "avg_disk_read", "mem": "avg_resident_memory", "vmem": "avg_virtual_memory"}


def _text(value: str | None) -> str | None:
    return limited_text(value) if value else None


def _number(value: object) -> int | None:
    """Return the value if it is a real count, or None if it is a placeholder."""
    return value if isinstance(value, int) and 0 <= value < 2**53 and value not in values.UNSET_NUMBERS else None


def _tres_text(tres: dict[str, int] | None) -> str | None:
    """Format resources as sacct does, for example `cpu=2,mem=2000M`."""
    held = {name: count for name, count in (tres or {}).items() if name != "energy"}
    items = (f"mem={count}M" if name == "mem" else f"{name}={count}" for name, count in held.items())
    return ",".join(sorted(items)) or None


def _dependency_text(dependencies: RawValues | None) -> str | None:
    """Format dependencies as squeue does. pyslurm does not recognise `singleton(unfulfilled)`, and leaves it out."""
    if dependencies is None:
        return None
    conditions = [f"{kind}:{job}" for kind, jobs in dependencies.items() if isinstance(jobs, list) for job in jobs]
    if dependencies["singleton"] or not conditions:
        conditions.append("singleton")
    separator = "?" if dependencies["satisfy"] == "any" else ","
    return parse_dependency(separator.join(conditions))


def _tres_usage(raw_step: RawValues) -> str | None:
    """Return a step's total usage in the form of `TRESUsageInTot`. pyslurm has only the means over its tasks."""
    tasks = _number(raw_step["ntasks"])
    mean_cpu_seconds = _number(raw_step["avg_cpu_time"])
    if not tasks or mean_cpu_seconds is None:
        return None
    totals = [f"cpu={values.duration_text(mean_cpu_seconds * tasks)}"]
    for name, source in _MEAN_USAGE.items():
        if (mean := _number(raw_step[source])) is not None:
            totals.append(f"{name}={mean * tasks}")
    return ",".join(totals)


def _pending_tasks(raw: RawValues) -> str | None:
    """Return an array's pending tasks as text such as `1-5%1`. The database stores them as a hexadecimal bit mask."""
    tasks: str | None = raw["array_tasks_waiting"]
    if tasks and tasks.startswith("0x"):
        from ClusterShell.RangeSet import RangeSet

        tasks = str(RangeSet.fromlist(i for i, bit in enumerate(reversed(bin(int(tasks, 16)))) if bit == "1"))
    return f"{tasks}%{raw['array_tasks_parallel']}" if tasks and raw["array_tasks_parallel"] else tasks


def _uid(user: str | None) -> int | None:
    with suppress(KeyError):
        return None if user is None else pwd.getpwnam(user).pw_uid
    return None


def _set_run_fields(job: PolledJob, raw: RawValues, nodes: str | None) -> None:
    """Set the name, nodes, times and exit status of a job or step."""
    job.name = values.name_or_none(raw["name"] or "")
    job.nodes = values.text_or_none(nodes or "")
    job.eligible, job.start, job.end = (_number(raw[f"{n}_time"]) or None for n in ("eligible", "start", "end"))
    # pyslurm subtracts 128 from an exit code of 128 or more. So only a signal, or the 0 of a success, is reliable.
    signal = raw["exit_code_signal"]
    succeeded = not raw["exit_code"] and job.state != "FAILED"
    is_reliable = (signal or succeeded) and signal != _NO_SIGNAL
    keep_only_what_happened(job, f"0:{signal}" if is_reliable else "")


def _new_job(raw: RawValues, nodes: str | None) -> PolledJob:
    job = PolledJob(raw["id"], _number(raw["submit_time"]) or 0, raw["state"])
    job.user, job.uid = _text(raw["user_name"]), _number(raw["user_id"])
    job.account = _text(raw["account"])
    job.partition = _text(raw["partition"])
    job.qos = _text(raw["qos"])
    job.reservation = _text(raw["reservation"])
    job.group = _text(raw.get("group_name"))
    job.work_directory = _text(raw.get("working_directory"))
    job.output_path = _text(raw.get("standard_output"))
    job.submit_line = _text(raw.get("submit_command"))
    job.failed_node = _text(raw.get("failed_node"))
    job.dependency = _dependency_text(raw.get("dependencies"))
    job.priority = _number(raw["priority"])
    job.reason = values.text_or_none(raw["state_reason"] or "")
    features = raw["constraints"]
    job.constraints = _text(",".join(features) if isinstance(features, list) else features)
    if raw["array_id"]:  # pyslurm gives None for task 0 and for offset 0
        job.array_job_id, job.array_tasks = raw["array_id"], _pending_tasks(raw)
        job.array_task_id = None if job.array_tasks else _number(raw["array_task_id"]) or 0
    if _number(raw["heterogeneous_id"]):
        job.het_job_id, job.het_job_offset = raw["heterogeneous_id"], _number(raw["heterogeneous_offset"]) or 0
    job.time_limit_minutes = (
        values.UNLIMITED if raw["time_limit"] in (None, "UNLIMITED") else _number(raw["time_limit"])
    )
    requested = raw["requested_tres"] or {}
    job.requested_cpus, job.requested_nodes = requested.get("cpu"), requested.get("node")
    job.requested_memory_kb = _number(requested["mem"] * 1024) if "mem" in requested else None
    job.requested_resources, job.allocated_resources = _tres_text(requested), _tres_text(raw["allocated_tres"])
    _set_run_fields(job, raw, nodes)
    return job


def from_controller(raw: RawValues) -> PolledJob:
    """Convert a job that came from slurmctld."""
    job = _new_job(raw, raw["allocated_nodes"])
    job.restarts, job.elapsed_seconds = raw["requeue_count"] or 0, _number(raw["run_time"]) or 0
    mark_requeued_as_pending(job)
    return job


def from_database(raw: RawValues) -> Iterator[PolledJob]:
    """Convert a job that came from slurmdbd. Yield the job, and then its steps."""
    job = _new_job(raw, raw["nodelist"])
    _with_accounting_fields(job, raw)
    if not raw["requested_tres"]:  # accounting has received the job's end, but not yet its request
        job.accounted = False
        job.name = job.priority = job.time_limit_minutes = None
    if phase(job.state) == PHASE_ENDED:
        job.consumed_energy_joules = _number((raw["allocated_tres"] or {}).get("energy")) or None
    yield job
    for raw_step in raw["steps"]:
        step = PolledJob(
            job.job_id,
            _number(raw_step["start_time"]) or 0,
            raw_step["state"],
            str(raw_step["id"]),
            account=job.account,
        )
        step.array_job_id, step.array_task_id = job.array_job_id, job.array_task_id
        step.het_job_id, step.het_job_offset = job.het_job_id, job.het_job_offset
        allocated = raw_step["tres"] or {}
        step.requested_cpus, step.requested_nodes = allocated.get("cpu"), allocated.get("node")
        step.allocated_resources, step.tasks = _tres_text(allocated), _number(raw_step["ntasks"])
        _set_run_fields(step, raw_step, raw_step["nodelist"])
        if phase(step.state) == PHASE_ENDED and raw_step["max_virtual_memory"]:  # usage that was not measured is 0
            for name, source in _STEP_CPU_TIMES.items():
                setattr(step, name, _number(raw_step[source]))
            for name, source in _STEP_SIZES.items():
                setattr(
                    step, name, None if _number(raw_step[source]) is None else values.size_kb(str(raw_step[source]))
                )
            step.tres_usage = _tres_usage(raw_step)
        if phase(step.state) == PHASE_ENDED:
            step.consumed_energy_joules = _number(raw_step.get("consumed_energy")) or None
        yield _with_accounting_fields(step, raw_step)


def _with_accounting_fields(job: PolledJob, raw: RawValues) -> PolledJob:
    """Set the fields that only accounting has, and return the same job or step."""
    job.accounted = True
    job.elapsed_seconds = _number(raw["elapsed_time"]) or 0
    job.suspended_seconds = _number(raw["suspended_time"]) or 0
    if job.state == "CANCELLED":
        job.cancelled_by = _uid(raw["cancelled_by"])
    if phase(job.state) == PHASE_ENDED:
        job.user_cpu_seconds, job.system_cpu_seconds = _number(raw["user_cpu_time"]), _number(raw["system_cpu_time"])
    return job


def from_node(raw: RawValues) -> Iterator[NodeRow]:
    """Convert a node. Yield a row for each of its partitions."""
    reason = cut_text(raw.get("reason") or "") or None
    memory_mib = _number(raw.get("real_memory"))
    gres = raw.get("configured_gres") or {}
    node = NodeRow(
        name=raw["name"],
        partition=None,
        states=tuple(raw["state"].upper().split("+")),
        reason=reason,
        reason_user=_text(raw.get("reason_user")) if reason else None,
        reason_time=(_number(raw.get("reason_time")) or None) if reason else None,
        cpus=_number(raw.get("total_cpus")) or None,
        threads_per_core=_number(raw.get("threads_per_core")) or None,
        memory_kb=memory_mib * 1024 if memory_mib else None,
        gres=",".join(f"{name}:{count}" for name, count in gres.items()) or None,
    )
    for partition in raw["partitions"] or [None]:
        yield node._replace(partition=partition)

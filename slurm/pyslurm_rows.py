"""pyslurm's raw values as typed jobs, with its known wrong values mended or left out."""

import pwd
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from slurm import values
from slurm.rows import drop_forecasts, show_next_run
from slurm.states import PHASE_ENDED, phase
from spool.records.event import PolledJob

Raw = dict[str, Any]

_NO_VALUE = 0xFFFFFFFE
#: What pyslurm makes of that as an exit status.
_NO_SIGNAL = 126
_STEP_USAGE = {"ave_cpu_seconds": "avg_cpu_time", "min_cpu_seconds": "min_cpu_time"}
_STEP_SIZES = {
    "ave_rss_kb": "avg_resident_memory",
    "max_rss_kb": "max_resident_memory",
    "ave_vm_kb": "avg_virtual_memory",
    "max_vm_kb": "max_virtual_memory",
    "ave_read_kb": "avg_disk_read",
    "ave_write_kb": "avg_disk_write",
}


def _number(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**53 and value not in (_NO_VALUE, _NO_VALUE + 1) else None


def _resources(tres: dict[str, int] | None) -> str | None:
    return ",".join(sorted(f"{name}={count}{'M' * (name == 'mem')}" for name, count in (tres or {}).items())) or None


def _tasks(raw: Raw) -> str | None:
    """The database has a pending array's tasks as a mask."""
    tasks: str | None = raw["array_tasks_waiting"]
    if tasks and tasks.startswith("0x"):
        from ClusterShell.RangeSet import RangeSet

        tasks = str(RangeSet.fromlist(i for i, bit in enumerate(reversed(bin(int(tasks, 16)))) if bit == "1"))
    return f"{tasks}%{raw['array_tasks_parallel']}" if tasks and raw["array_tasks_parallel"] else tasks


def _uid(user: str | None) -> int | None:
    with suppress(KeyError):
        return None if user is None else pwd.getpwnam(user).pw_uid
    return None


def _set_course(job: PolledJob, raw: Raw, nodes: str | None) -> None:
    job.name, job.nodes = raw["name"], values.word(nodes or "")
    job.eligible, job.start, job.end = (_number(raw[f"{n}_time"]) or None for n in ("eligible", "start", "end"))
    # An exit code of 128 or more has lost 128, so none can be believed but the 0 of what did not fail.
    sure = raw["exit_code_signal"] or (not raw["exit_code"] and job.state != "FAILED")
    sure = sure and raw["exit_code_signal"] != _NO_SIGNAL
    drop_forecasts(job, f"0:{raw['exit_code_signal']}" if sure else "")


def _job(raw: Raw, nodes: str | None) -> PolledJob:
    job = PolledJob(raw["id"], _number(raw["submit_time"]) or 0, raw["state"])
    job.user, job.uid, job.account, job.partition = raw["user_name"], raw["user_id"], raw["account"], raw["partition"]
    job.qos, job.reservation, job.priority = raw["qos"], raw["reservation"], _number(raw["priority"])
    job.reason = values.word(raw["state_reason"] or "")
    features = raw["constraints"]
    job.constraints = (",".join(features) if isinstance(features, list) else features) or None
    if raw["array_id"]:  # task 0 and offset 0 come as None
        job.array_job_id, job.array_tasks = raw["array_id"], _tasks(raw)
        job.array_task_id = None if job.array_tasks else _number(raw["array_task_id"]) or 0
    if _number(raw["heterogeneous_id"]):
        job.het_job_id, job.het_job_offset = raw["heterogeneous_id"], _number(raw["heterogeneous_offset"]) or 0
    job.time_limit_minutes = (
        values.UNLIMITED if raw["time_limit"] in (None, "UNLIMITED") else _number(raw["time_limit"])
    )
    asked = raw["requested_tres"] or {}
    job.requested_cpus, job.requested_nodes = asked.get("cpu"), asked.get("node")
    job.requested_memory_kb = _number(asked["mem"] * 1024) if "mem" in asked else None
    job.requested_resources, job.allocated_resources = _resources(asked), _resources(raw["allocated_tres"])
    _set_course(job, raw, nodes)
    return job


def from_controller(raw: Raw) -> PolledJob:
    job = _job(raw, raw["allocated_nodes"])
    job.restarts, job.elapsed_seconds = raw["requeue_count"] or 0, _number(raw["run_time"]) or 0
    show_next_run(job)
    return job


def from_database(raw: Raw) -> Iterator[PolledJob]:
    """The job, then its steps."""
    job = _job(raw, raw["nodelist"])
    _with_accounts(job, raw)
    if not raw["requested_tres"]:  # accounting has the job's end, and not yet its request
        job.accounted, job.name, job.priority, job.time_limit_minutes = False, None, None, None
    yield job
    for part in raw["steps"]:
        step = PolledJob(
            job.job_id, _number(part["start_time"]) or 0, part["state"], str(part["id"]), account=job.account
        )
        step.array_job_id, step.array_task_id = job.array_job_id, job.array_task_id
        step.het_job_id, step.het_job_offset = job.het_job_id, job.het_job_offset
        held = part["tres"] or {}
        step.requested_cpus, step.requested_nodes = held.get("cpu"), held.get("node")
        step.allocated_resources, step.tasks = _resources(held), _number(part["ntasks"])
        _set_course(step, part, part["nodelist"])
        if phase(step.state) == PHASE_ENDED and part["max_virtual_memory"]:  # what was not measured comes as 0
            for name, source in _STEP_USAGE.items():
                setattr(step, name, _number(part[source]))
            for name, source in _STEP_SIZES.items():
                setattr(step, name, None if _number(part[source]) is None else values.size_kb(str(part[source])))
        yield _with_accounts(step, part)


def _with_accounts(job: PolledJob, raw: Raw) -> PolledJob:
    job.accounted = True
    job.elapsed_seconds, job.suspended_seconds = _number(raw["elapsed_time"]) or 0, _number(raw["suspended_time"]) or 0
    if job.state == "CANCELLED":
        job.cancelled_by = _uid(raw["cancelled_by"])
    if phase(job.state) == PHASE_ENDED:
        job.user_cpu_seconds, job.system_cpu_seconds = _number(raw["user_cpu_time"]), _number(raw["system_cpu_time"])
    return job

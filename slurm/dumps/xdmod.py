"""Formatting a run that has ended as a line of Open XDMoD's logs."""

import time

from slurm import values
from slurm.dumps.columns import XDMOD_COLUMNS
from slurm.dumps.stand_ins import FIRST_STAND_IN
from spool.records.event import PolledJob

#: What sacct shows for a job that was killed for memory. It is no exit code, so it is not archived.
_OUT_OF_MEMORY_STATUS = "0:125"


def xdmod_line(job: PolledJob, cluster: str) -> str:
    """Return the 26 fields without a line end, as sacct prints them in UTC. An unknown value is empty.

    The exception is an unknown exit code, which sacct prints as 0:0 too.
    """
    allocated = job.allocated_resources or ""
    cpus = job.allocated_cpus if job.allocated_cpus is not None else values.resource(allocated, "cpu")
    nodes = job.allocated_nodes if job.allocated_nodes is not None else values.resource(allocated, "node")
    status = f"{job.exit_code or 0}:{job.signal or 0}"
    row = {
        "JobID": _shown_id(job),
        "JobIDRaw": job.job_id if job.job_id < FIRST_STAND_IN else None,
        "Cluster": cluster,
        "Partition": job.partition,
        "QOS": job.qos,
        "Account": job.account,
        "Group": job.group,
        "GID": job.gid,
        "User": job.user,
        "UID": job.uid,
        "Submit": _time(job.submit),
        "Eligible": _time(job.eligible),
        "Start": _time(job.start or job.end),
        "End": _time(job.end),
        "Elapsed": values.duration_text(_elapsed_seconds(job)),
        "ExitCode": _OUT_OF_MEMORY_STATUS if job.state == "OUT_OF_MEMORY" else status,
        "State": job.state if job.cancelled_by is None else f"{job.state} by {job.cancelled_by}",
        "NNodes": job.requested_nodes if nodes == "" else nodes,
        "NCPUS": job.requested_cpus if cpus == "" else cpus,
        "ReqCPUS": job.requested_cpus,
        "ReqMem": job.requested_memory or (job.requested_memory_kb and f"{job.requested_memory_kb // 1024}M"),
        "ReqTRES": job.requested_resources,
        "AllocTRES": allocated,
        "Timelimit": _limit(job.time_limit_minutes),
        "NodeList": job.nodes or ("" if job.start else "None assigned"),
        "JobName": job.name,
    }
    *fields, name = ("" if row[column] is None else str(row[column]) for column in XDMOD_COLUMNS)
    # Only the name may contain the delimiter, and a line end anywhere would start another job.
    line = "|".join((*(field.replace("|", "_") for field in fields), name))
    return " ".join(line.splitlines())


def _shown_id(job: PolledJob) -> str:
    if job.array_job_id and job.array_task_id is not None:
        return f"{job.array_job_id}_{job.array_task_id}"
    if job.array_job_id and job.array_tasks:
        return f"{job.array_job_id}_[{job.array_tasks}]"
    if job.het_job_id:
        return f"{job.het_job_id}+{job.het_job_offset or 0}"
    return str(job.job_id)


def _time(seconds: int | None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) if seconds else "Unknown"


def _elapsed_seconds(job: PolledJob) -> int:
    if job.elapsed_seconds is not None:
        return job.elapsed_seconds
    return max(job.end - job.start, 0) if job.start and job.end else 0


def _limit(minutes: int | None) -> str:
    if minutes is None:
        return ""
    return "UNLIMITED" if minutes < 0 else values.duration_text(minutes * 60)

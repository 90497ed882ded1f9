"""The jobs that a record speaks of, by each name that their scheduler has for them."""

import re

import msgspec

from spool.records.base import Wire
from spool.records.decode import decode, typed
from spool.records.sonar import JobsAttributes, SlurmJob


class _Job(Wire):
    job: int = 0
    epoch: int = 0


class _Attributes(Wire):
    jobs: list[_Job] = []


class _Data(Wire):
    attributes: _Attributes


class _Sample(Wire):
    data: _Data


_SAMPLE = msgspec.json.Decoder(_Sample)


def slurm_number(job_id: str) -> int | None:
    """The number in a job id that is text, or None if it is not one that Slurm could have given."""
    return int(job_id) if re.fullmatch("[0-9]{1,20}", job_id) else None


def slurm_names(job: SlurmJob) -> list[str]:
    names = [str(job.job_id)]
    if job.array_job_id:
        names += [str(job.array_job_id), f"{job.array_job_id}_{job.array_task_id}"]
    if job.het_job_id:
        names += [str(job.het_job_id), f"{job.het_job_id}+{job.het_job_offset}"]
    return names


def jobs_in(kind: str, line: bytes) -> list[str]:
    if kind == "sample":  # outside batch jobs the number is a process group, which is no job's id
        return [str(job.job) for job in typed(_SAMPLE, line).data.attributes.jobs if not job.epoch]
    if kind == "jobs":
        return [name for job in decode(line, JobsAttributes).slurm_jobs for name in slurm_names(job)]
    attributes = (msgspec.json.decode(line).get("data") or {}).get("attributes", {})
    job_id = attributes.get("job_id")
    names = [] if job_id is None else [str(job_id), str(job_id).partition(".")[0]]
    details = attributes["job"] if isinstance(attributes.get("job"), dict) else attributes
    for whole, mark, part in (("array_job_id", "_", "array_task_id"), ("het_job_id", "+", "het_job_offset")):
        if details.get(whole):
            names += [str(details[whole]), f"{details[whole]}{mark}{details.get(part)}"]
    return names + [str(job) for job in attributes["jobs"]] if kind == "metrics" and "jobs" in attributes else names

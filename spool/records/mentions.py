"""Finding the jobs that a record mentions, by every ID that their scheduler has for them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict

import msgspec

from spool.records.base import Attributes, RecordStruct
from spool.records.cgroup import Cgroups
from spool.records.decode import decode, decode_last_keys
from spool.records.foreign import decode_own
from spool.records.gpu import Gpus
from spool.records.sonar import JobsAttributes, SlurmJob


class _Job(RecordStruct):
    job: int = 0
    epoch: int = 0


class _Attributes(RecordStruct):
    jobs: list[_Job] = []


class _Data(RecordStruct):
    attributes: _Attributes


class _Sample(RecordStruct):
    data: _Data


class _JobUsage(RecordStruct):
    job_id: int


class _Usage(Attributes):
    jobs: list[_JobUsage] = []


class _IdFields(TypedDict, total=False):
    """The attributes that can name a job, in a record of any other type."""

    job_id: Any
    job: Any
    jobs: Any
    array_job_id: Any
    array_task_id: Any
    het_job_id: Any
    het_job_offset: Any


class _OtherData(RecordStruct):
    attributes: _IdFields = {}


class _Other(RecordStruct):
    data: _OtherData | None = None


_SAMPLE_DECODER = msgspec.json.Decoder(_Sample)
_OTHER_DECODER = msgspec.json.Decoder(_Other)


def slurm_number(job_id: str) -> int | None:
    """Return a job ID as a number, or None if it is not a plain Slurm job number."""
    return int(job_id) if re.fullmatch("[0-9]{1,20}", job_id) else None


def _slurm_job_ids(job: SlurmJob) -> list[str]:
    names = [str(job.job_id)]
    if job.array_job_id:
        names += [str(job.array_job_id), f"{job.array_job_id}_{job.array_task_id}"]
    if job.het_job_id:
        names += [str(job.het_job_id), f"{job.het_job_id}+{job.het_job_offset}"]
    return names


def jobs_in(kind: str, line: bytes) -> list[str]:
    """Return the job IDs in a record. An array task has several, such as `43`, `42` and `42_1`."""
    if kind == "sample":  # with an epoch, the number is a process group and not a batch job
        return [str(job.job) for job in decode_last_keys(_SAMPLE_DECODER, line).data.attributes.jobs if not job.epoch]
    if kind == "jobs":
        return [name for job in decode(line, JobsAttributes).slurm_jobs for name in _slurm_job_ids(job)]
    if kind == "usage":
        with suppress(msgspec.ValidationError):  # a foreign record
            return [str(job.job_id) for job in decode(line, _Usage).jobs]
    # Job 0 stands for the processes outside jobs.
    if kind == "cgroup" and (cgroups := decode_own(line, Cgroups)):
        return [str(job.job_id) for job in cgroups.jobs if job.job_id]
    if kind == "gpu" and (gpus := decode_own(line, Gpus)):
        return [str(job.job_id) for device in gpus.devices for job in device.jobs or () if job.job_id]
    data = decode_last_keys(_OTHER_DECODER, line).data
    attributes: Mapping[str, Any] = data.attributes if data else {}
    job_id = attributes.get("job_id")
    names = [] if job_id is None else [str(job_id), str(job_id).partition(".")[0]]
    details = attributes["job"] if isinstance(attributes.get("job"), dict) else attributes
    for parent, separator, index in (("array_job_id", "_", "array_task_id"), ("het_job_id", "+", "het_job_offset")):
        if details.get(parent):
            names += [str(details[parent]), f"{details[parent]}{separator}{details.get(index)}"]
    if kind == "metrics" and "jobs" in attributes:
        names += [str(job) for job in attributes["jobs"]]
    return names

"""Stored lines as typed values that mean what the specification says, whoever wrote them.

This is the one place that knows where Sonar's output departs from Sonar's specification.
"""

import functools
import re
from typing import Any, TypeVar

import msgspec

from spool.records.base import LARGEST_UINT, A, Attributes, Envelope, Instant, KVPair, MetadataObject
from spool.records.sonar import EXTENDED_BASE, INFINITE, JobsAttributes, SampleAttributes, SlurmJob

#: Marks another producer's record that has Sonar's departures on purpose.
SONARS_CONVENTIONS = KVPair("conventions", "sonar")

T = TypeVar("T")

_OLD_PROCESS_NAMES = {"resident": "resident_memory", "virtual": "virtual_memory"}
_OLD_JOB_NAMES = {
    "JobName": "job_name",
    "State": "job_state",
    "User": "user_name",
    "Account": "account",
    "Partition": "partition",
    "Reservation": "reservation",
    "Layout": "distribution",
    "Submit": "submit_time",
    "Start": "start_time",
    "End": "end_time",
}


@functools.cache
def _decoder(model: Any) -> msgspec.json.Decoder[Envelope[Any]]:
    return msgspec.json.Decoder(Envelope[model])


def typed(decoder: msgspec.json.Decoder[T], line: bytes) -> T:
    """Of a key that is given twice the last counts, and the first `data` may be of another type."""
    try:
        return decoder.decode(line)
    except msgspec.ValidationError:
        value: T = msgspec.convert(msgspec.json.decode(line), decoder.type)
        return value


def decode(line: bytes, model: type[A]) -> A:
    """The attributes of a stored record whose type is `model`. Raises msgspec.ValidationError."""
    envelope: Envelope[A] = typed(_decoder(model), line)
    if _is_early(envelope.meta):
        envelope = _with_todays_names(line, model) or envelope
    if envelope.data is None:
        raise msgspec.ValidationError("Object missing required field `data`")
    attributes = envelope.data.attributes
    if envelope.meta.producer == "sonar" or SONARS_CONVENTIONS in envelope.meta.attrs:
        if isinstance(attributes, SampleAttributes):
            _mend_sample(attributes, envelope.meta)
        elif isinstance(attributes, JobsAttributes):
            for job in attributes.slurm_jobs:
                _mend_job(job, _is_early(envelope.meta))
    return attributes


def seconds_of(line: bytes) -> float:
    """The time by which a stored record was filed."""
    envelope = _decoder(Attributes).decode(line)
    if envelope.data is not None:
        return float(envelope.data.attributes.time.timestamp())
    text = next(error.time for error in envelope.errors or [] if error.time)
    return float(msgspec.convert(text, Instant).timestamp())


def _is_early(meta: MetadataObject) -> bool:
    return meta.version == "0.13.0-devel" and meta.producer == "sonar"


def _with_todays_names(line: bytes, model: Any) -> Envelope[Any] | None:
    document = msgspec.json.decode(line)
    attributes = document["data"]["attributes"]
    if model is SampleAttributes:
        for job in attributes.get("jobs", []):
            for process in job.get("processes", []):
                _copy_to_new_names(process, _OLD_PROCESS_NAMES)
    elif model is JobsAttributes:
        for job in attributes.get("slurm_jobs", []):
            _copy_to_new_names(job, _OLD_JOB_NAMES)
            if raw := re.fullmatch(r"([0-9]{1,18})(?:\.(.*))?", str(job.get("JobIDRaw"))):
                job.update(job_id=int(raw[1]), job_step=raw[2] or "")
            if part := re.match(r"([0-9]{1,18})([_+])([0-9]{1,18})", str(job.get("JobID"))):
                keys = ("array_job_id", "array_task_id") if part[2] == "_" else ("het_job_id", "het_job_offset")
                job.update(zip(keys, (int(part[1]), int(part[3])), strict=True))
    try:
        return msgspec.convert(document, Envelope[model])
    except msgspec.ValidationError:  # fields under old names were not checked on the way in
        return None


def _copy_to_new_names(fields: dict[str, Any], new_names: dict[str, str]) -> None:
    """Copy each value from its old name. Intake did not check these, so one of over 64 bits is left out."""
    for old, new in new_names.items():
        too_large = isinstance(fields.get(old), int) and fields[old] > LARGEST_UINT
        if old in fields and not too_large:
            fields[new] = fields[old]


def _mend_sample(sample: SampleAttributes, meta: MetadataObject) -> None:
    for gpu in sample.system.gpus if sample.system else []:
        if 0 < gpu.performance_state < LARGEST_UINT:
            gpu.performance_state += EXTENDED_BASE - 1
    if meta.producer == "sonar" and re.match(r"0\.1[345]\.", meta.version):  # cpu_util was a fraction
        for job in sample.jobs:
            for process in job.processes:
                process.cpu_util = round(process.cpu_util * 100, 3)


def _mend_job(job: SlurmJob, early: bool) -> None:
    base = 1 if early else EXTENDED_BASE
    if job.time_limit < 0:
        job.time_limit = INFINITE
    elif job.time_limit >= base:
        job.time_limit = (job.time_limit - base) // 60 + EXTENDED_BASE
    if early and 0 < job.priority < LARGEST_UINT:
        job.priority += 1
    job.requested_memory_per_node //= max(job.requested_node_count, 1)
    job.job_state = job.job_state.partition(" ")[0]
    job.nodes = [nodes for nodes in job.nodes if not nodes.startswith("None ")]

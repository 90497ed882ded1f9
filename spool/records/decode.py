"""Decoding stored lines into objects whose values follow Sonar's specification, whichever program wrote them.

This module corrects the places where Sonar's own output deviates from its specification.
"""

import functools
import re
from typing import Any, TypeVar

import msgspec

from spool.records.base import LARGEST_UINT, A, Attributes, Envelope, Instant, KVPair, MetadataObject
from spool.records.sonar import EXTENDED_BASE, INFINITE, JobsAttributes, SampleAttributes, SlurmJob

#: Marks a record from another producer that deliberately has Sonar's deviations.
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
def envelope_decoder(model: Any) -> msgspec.json.Decoder[Envelope[Any]]:
    return msgspec.json.Decoder(Envelope[model])


def decode_last_keys(decoder: msgspec.json.Decoder[T], line: bytes) -> T:
    """Decode a line, using only the last value of a duplicate key.

    The decoder alone would also validate the earlier value, and an earlier `data` may be of another record type.
    """
    try:
        return decoder.decode(line)
    except msgspec.ValidationError:
        value: T = msgspec.convert(msgspec.json.decode(line), decoder.type)
        return value


def decode(line: bytes, model: type[A]) -> A:
    """Return the attributes of a stored record whose type is `model`. Raises msgspec.ValidationError."""
    envelope: Envelope[A] = decode_last_keys(envelope_decoder(model), line)
    if _is_sonar_devel(envelope.meta):
        envelope = _with_current_field_names(line, model) or envelope
    if envelope.data is None:
        raise msgspec.ValidationError("Object missing required field `data`")
    attributes = envelope.data.attributes
    if envelope.meta.producer == "sonar" or SONARS_CONVENTIONS in envelope.meta.attrs:
        if isinstance(attributes, SampleAttributes):
            _convert_sample(attributes, envelope.meta)
        elif isinstance(attributes, JobsAttributes):
            for job in attributes.slurm_jobs:
                _convert_job(job, _is_sonar_devel(envelope.meta))
    return attributes


def seconds_of(line: bytes) -> float:
    """Return the time that a stored record is filed under, in seconds since the epoch."""
    envelope = envelope_decoder(Attributes).decode(line)
    if envelope.data is not None:
        return float(envelope.data.attributes.time.timestamp())
    text = next(error.time for error in envelope.errors or [] if error.time)
    return float(msgspec.convert(text, Instant).timestamp())


def _is_sonar_devel(meta: MetadataObject) -> bool:
    return meta.version == "0.13.0-devel" and meta.producer == "sonar"


def _with_current_field_names(line: bytes, model: Any) -> Envelope[Any] | None:
    """Decode a record of Sonar 0.13.0-devel, which had other field names. Return None if their values are invalid."""
    document = msgspec.json.decode(line)
    attributes = document["data"]["attributes"]
    if model is SampleAttributes:
        for job in attributes.get("jobs", []):
            for process in job.get("processes", []):
                _copy_to_new_names(process, _OLD_PROCESS_NAMES)
    elif model is JobsAttributes:
        for job in attributes.get("slurm_jobs", []):
            _copy_to_new_names(job, _OLD_JOB_NAMES)
            _copy_job_ids(job)
    try:
        return msgspec.convert(document, Envelope[model])
    except msgspec.ValidationError:  # intake does not validate the fields with old names
        return None


def _copy_job_ids(job: dict[str, Any]) -> None:
    """Set the current ID fields from sacct's columns JobIDRaw and JobID."""
    if match := re.fullmatch(r"(?P<job>[0-9]{1,18})(?:\.(?P<step>.*))?", str(job.get("JobIDRaw"))):
        job.update(job_id=int(match["job"]), job_step=match["step"] or "")
    if match := re.match(r"([0-9]{1,18})([_+])([0-9]{1,18})", str(job.get("JobID"))):
        parent, separator, index = match.groups()
        if separator == "_":
            job.update(array_job_id=int(parent), array_task_id=int(index))
        else:
            job.update(het_job_id=int(parent), het_job_offset=int(index))


def _copy_to_new_names(fields: dict[str, Any], new_names: dict[str, str]) -> None:
    """Copy each value from its old name. Intake did not check these, so one of over 64 bits is left out."""
    for old, new in new_names.items():
        too_large = isinstance(fields.get(old), int) and fields[old] > LARGEST_UINT
        if old in fields and not too_large:
            fields[new] = fields[old]


def _convert_sample(sample: SampleAttributes, meta: MetadataObject) -> None:
    for gpu in sample.system.gpus if sample.system else []:
        if 0 < gpu.performance_state < LARGEST_UINT:
            gpu.performance_state += EXTENDED_BASE - 1
    if meta.producer == "sonar" and re.match(r"0\.1[345]\.", meta.version):  # cpu_util was a fraction
        for job in sample.jobs:
            for process in job.processes:
                process.cpu_util = round(process.cpu_util * 100, 3)


def _convert_job(job: SlurmJob, is_devel: bool) -> None:
    base = 1 if is_devel else EXTENDED_BASE
    if job.time_limit < 0:
        job.time_limit = INFINITE
    elif job.time_limit >= base:
        job.time_limit = (job.time_limit - base) // 60 + EXTENDED_BASE
    if is_devel and 0 < job.priority < LARGEST_UINT:
        job.priority += 1
    job.requested_memory_per_node //= max(job.requested_node_count, 1)
    job.job_state = job.job_state.partition(" ")[0]
    job.nodes = [nodes for nodes in job.nodes if not nodes.startswith("None ")]

"""Records as Sonar itself would have written them, for programs that expect its departures from its specification."""

from typing import Any

import msgspec

from spool.records.base import LARGEST_UINT
from spool.records.decode import SONARS_CONVENTIONS
from spool.records.sonar import EXTENDED_BASE


def as_sonar_writes(kind: str, line: bytes) -> bytes:
    """The inverse of what `decode` does. The record's `meta.attrs` then says so."""
    envelope = msgspec.json.decode(line)
    meta, data = envelope["meta"], envelope["data"]
    envelope.pop("errors", None)  # even an empty list makes Jobanalyzer pass the record over
    if kind == "jobs":
        data["type"] = "job"
    if meta.get("producer") != "sonar" and msgspec.to_builtins(SONARS_CONVENTIONS) not in meta.get("attrs", []):
        meta["attrs"] = [*meta.get("attrs", []), SONARS_CONVENTIONS]
        for job in data["attributes"].get("slurm_jobs", []) if kind == "jobs" else ():
            if job.get("time_limit", 0) >= EXTENDED_BASE:
                _set_if_it_fits(job, "time_limit", (job["time_limit"] - EXTENDED_BASE) * 60 + EXTENDED_BASE)
            if "requested_memory_per_node" in job:
                total_kb = job["requested_memory_per_node"] * (job.get("requested_node_count") or 1)
                _set_if_it_fits(job, "requested_memory_per_node", total_kb)
        for gpu in (data["attributes"].get("system") or {}).get("gpus", []) if kind == "sample" else ():
            if gpu.get("performance_state", 0) >= EXTENDED_BASE:
                gpu["performance_state"] -= 1
    return msgspec.json.encode(envelope)


def _set_if_it_fits(job: dict[str, Any], name: str, value: int) -> None:
    """Set a field, or remove it if the value has over 64 bits. A reader would refuse the whole record for that."""
    if value <= LARGEST_UINT:
        job[name] = value
    else:
        del job[name]

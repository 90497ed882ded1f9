"""Converting records to Sonar's actual output, for programs that expect its deviations from its specification."""

from typing import Any

import msgspec

from spool.records.base import LARGEST_UINT
from spool.records.decode import SONARS_CONVENTIONS
from spool.records.sonar import EXTENDED_BASE


def to_sonar_conventions(kind: str, line: bytes) -> bytes:
    """Convert a record to Sonar's conventions, and mark that in `meta.attrs`. This is the inverse of `decode`."""
    envelope = msgspec.json.decode(line)
    meta, data = envelope["meta"], envelope["data"]
    envelope.pop("errors", None)  # Jobanalyzer skips a record that has this key, even with an empty list
    if kind == "jobs":
        data["type"] = "job"
    if meta.get("producer") != "sonar" and msgspec.to_builtins(SONARS_CONVENTIONS) not in meta.get("attrs", []):
        meta["attrs"] = [*meta.get("attrs", []), SONARS_CONVENTIONS]
        if kind == "jobs":
            for job in data["attributes"].get("slurm_jobs", []):
                _convert_job(job)
        elif kind == "sample":
            _convert_gpus(data["attributes"].get("system") or {})
    return msgspec.json.encode(envelope)


def _convert_job(job: dict[str, Any]) -> None:
    if job.get("time_limit", 0) >= EXTENDED_BASE:
        minutes = job["time_limit"] - EXTENDED_BASE
        _set_if_it_fits(job, "time_limit", minutes * 60 + EXTENDED_BASE)
    if "requested_memory_per_node" in job:
        total_kb = job["requested_memory_per_node"] * (job.get("requested_node_count") or 1)
        _set_if_it_fits(job, "requested_memory_per_node", total_kb)


def _convert_gpus(system: dict[str, Any]) -> None:
    for gpu in system.get("gpus", []):
        if gpu.get("performance_state", 0) >= EXTENDED_BASE:
            gpu["performance_state"] -= 1


def _set_if_it_fits(job: dict[str, Any], name: str, value: int) -> None:
    """Set a field, or remove it if the value has over 64 bits. A reader would reject the whole record for that."""
    if value <= LARGEST_UINT:
        job[name] = value
    else:
        del job[name]

"""Faults for readers who may not learn of other users' processes. The kernel's lines often name those."""

from collector.hardware.kills import oom_scope, words_about_scope
from spool.records.hardware import Decoded, Hardware

#: The message of these kinds describes only the hardware.
_KINDS_WITHOUT_PROCESSES = ("mce", "edac", "aer", "apei", "hwerr", "redfish")


def without_processes(fault: Hardware) -> Hardware:
    """Return a copy with only the fields that cannot name a process."""
    decoded: Decoded = {"scope": oom_scope(fault)} if fault.kind == "oom" else {}
    return Hardware(
        time=fault.time,
        cluster=fault.cluster,
        node=fault.node,
        kind=fault.kind,
        severity=fault.severity,
        component=fault.component if fault.kind in (*_KINDS_WITHOUT_PROCESSES, "xid", "oom") else None,
        location=fault.location,
        message=_message(fault),
        count=fault.count,
        status=fault.status,
        decoded=decoded,
        job_id=fault.job_id,
        time_estimated=fault.time_estimated,
        raw=words_about_scope(fault) if fault.kind == "oom" else None,
    )


def _message(fault: Hardware) -> str | None:
    if fault.kind in _KINDS_WITHOUT_PROCESSES:
        return fault.message
    if fault.kind == "xid" and "xid" in fault.decoded:
        return ": ".join(str(part) for part in (f"Xid {fault.decoded['xid']}", fault.decoded.get("error")) if part)
    return {"oom": "a process was killed for lack of memory", "memory_failure": "a memory page failed"}.get(
        fault.kind or ""
    )

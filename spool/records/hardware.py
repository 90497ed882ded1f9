"""The `hardware` record: one fault, which may span several log lines. An absent field is unknown."""

from spool.records.base import NodeAttributes, Ufloat, Uint

#: From the least to the most severe.
SEVERITIES = ("info", "unknown", "corrected", "warning", "uncorrected", "fatal")

Decoded = dict[str, bool | int | str | list[str] | None]


class Hardware(NodeAttributes):
    #: `mce`, `edac`, `aer`, `xid`, `oom`, `memory_failure`, `apei`, `hwerr`, `redfish` or `unknown`.
    kind: str | None = None
    severity: str | None = None
    component: str | None = None
    #: The position in a Cray system, parsed from a cname or an xname.
    location: dict[str, Uint] = {}
    message: str | None = None
    #: The number of errors that this record represents.
    count: Uint | None = None
    #: The main status register or the error code. `registers` has all registers, as hexadecimal text.
    status: str | None = None
    registers: dict[str, str] = {}
    decoded: Decoded = {}
    #: The job, if the source reported one.
    job_id: str | None = None
    uptime_seconds: Ufloat | None = None
    #: True if the source gave no time. Then `time` is the modification time of its file.
    time_estimated: bool = False
    # `raw`, `log` and `rank` are the record's identity.
    raw: str | None = None
    log: str | None = None
    rank: Uint = 0

"""The `hardware` record: one fault, however many lines told of it. An absent field is unknown."""

from spool.records.base import NodeAttributes, Ufloat, Uint

#: From the least to the worst.
SEVERITIES = ("info", "unknown", "corrected", "warning", "uncorrected", "fatal")

Decoded = dict[str, bool | int | str | list[str] | None]


class Hardware(NodeAttributes):
    #: `mce`, `edac`, `aer`, `xid`, `oom`, `hwerr` or `redfish`.
    kind: str | None = None
    severity: str | None = None
    component: str | None = None
    #: The levels of a cname or an xname.
    location: dict[str, Uint] = {}
    message: str | None = None
    #: How many errors it stands for.
    count: Uint | None = None
    #: Its main register or its code, and all of them, as hex text.
    status: str | None = None
    registers: dict[str, str] = {}
    decoded: Decoded = {}
    #: The job that the source itself names.
    job_id: str | None = None
    uptime_seconds: Ufloat | None = None
    #: The source gave no time, so `time` is when its file was last written.
    time_estimated: bool = False
    # These three are its identity.
    raw: str | None = None
    log: str | None = None
    rank: Uint = 0

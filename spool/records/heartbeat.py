"""The `heartbeat` record: what one collector pass or agent period did. An absent field is unknown."""

from spool.records.base import Instant, NodeAttributes, Ufloat, Uint, Wire


class SourceResult(Wire):
    name: str
    ok: bool
    seconds: Ufloat | None = None
    interval_seconds: Ufloat | None = None
    records: Uint | None = None
    duplicates: Uint | None = None
    rejected: Uint | None = None
    problems: list[str] = []
    note: str | None = None
    #: Where this source must resume for nothing to be missed.
    complete_until: Instant | None = None


class Heartbeat(NodeAttributes):
    role: str | None = None
    sources: list[SourceResult] = []

"""The `heartbeat` record: what one collector pass or agent period did. An absent field is unknown."""

from spool.records.base import Instant, NodeAttributes, RecordStruct, Ufloat, Uint
from spool.records.times import DAY

_SHORTEST_INTERVAL_SECONDS, _LONGEST_INTERVAL_SECONDS = 0.001, 31 * DAY


class SourceResult(RecordStruct):
    """The result of one collector task or one sampler."""

    name: str
    ok: bool
    seconds: Ufloat | None = None
    interval_seconds: Ufloat | None = None
    records: Uint | None = None
    duplicates: Uint | None = None
    rejected: Uint | None = None
    #: The number of scheduled times at which a sampler produced nothing.
    missed: Uint | None = None
    problems: list[str] = []
    note: str | None = None
    #: All data before this time has been collected. The next run continues from here.
    complete_until: Instant | None = None
    #: How far the agent's clock is ahead of the clock of the spool's file server.
    clock_offset_seconds: int | None = None

    @property
    def plausible_interval_seconds(self) -> float | None:
        """The interval, or None if it is under a millisecond or over a month."""
        seconds = self.interval_seconds or 0
        return seconds if _SHORTEST_INTERVAL_SECONDS <= seconds <= _LONGEST_INTERVAL_SECONDS else None


class Dropped(RecordStruct):
    """Records of one type that were deleted because the outbox was full."""

    type: str
    records: Uint
    first: Instant
    last: Instant


class Heartbeat(NodeAttributes):
    role: str | None = None
    sources: list[SourceResult] = []
    dropped: list[Dropped] = []

"""The `lifecycle` record: one attempt of one job. Unknown values are written as null."""

from spool.records.base import Attributes, Instant, Serial, Ufloat, Uint, Wire


class Happening(Wire):
    time: Instant
    event: str
    job_id: str | None = None
    detail: str | None = None


class Lifecycle(Attributes, omit_defaults=False):
    id: str = ""
    generation: Serial = 0
    revision: Serial = 0
    supersedes: list[str] = []
    source: str | None = None
    name: str | None = None
    job_id: str | None = None
    attempt: Uint | None = None
    user: str | None = None
    workflow: str | None = None
    site: str | None = None
    outcome: str = "unknown"
    #: The scheduler's own word for the outcome.
    state: str | None = None
    exit_code: int | None = None
    signal: Uint | None = None
    submit_time: Instant | None = None
    start_time: Instant | None = None
    end_time: Instant | None = None
    queue_seconds: Ufloat | None = None
    run_seconds: Ufloat | None = None
    held_seconds: Ufloat | None = None
    pre_seconds: Ufloat | None = None
    post_seconds: Ufloat | None = None
    events: list[Happening] = []

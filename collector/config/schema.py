"""The config's keys and defaults. `conf/jobspool.toml` explains each, and a test keeps the two alike."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from collector.config.units import Bytes, Seconds


class Section(Struct, forbid_unknown_fields=True, frozen=True):
    """A table of the config."""


class Folders(Section, frozen=True):
    outbox: str | None = None
    spool: str | None = None
    archive: str | None = None
    rejected: str | None = None
    state: str | None = None


class Merge(Section, frozen=True):
    interval: Seconds = Seconds(60)
    grace: Seconds = Seconds(600)


class Slurm(Section, frozen=True):
    enabled: Literal["auto"] | bool = "auto"
    interval: Seconds = Seconds(60)
    timeout: Seconds = Seconds(120)
    overlap: Seconds = Seconds(600)
    window: Seconds = Seconds(6 * 3600)


class Follow(Section, frozen=True):
    interval: Seconds = Seconds(30)
    logs: list[str] = []
    sonar: list[str] = []
    timezone: str | None = None


class Agent(Section, frozen=True):
    interval: Seconds = Seconds(60)
    offset: Seconds = Seconds(0)
    timeout: Seconds = Seconds(30)
    heartbeat: Seconds = Seconds(300)
    ship_interval: Seconds = Seconds(0)
    ship_spread: Seconds = Seconds(20)
    outbox_cap: Bytes = Bytes(256 << 20)
    job_file: str | None = None


class Processes(Section, frozen=True):
    exclude_system_users: bool = False
    exclude_idle: bool = False
    exclude_commands: list[str] = []
    rollup: bool = False


class Limits(Section, frozen=True):
    record_size: Bytes = Bytes(64 << 20)
    nesting: Annotated[int, Meta(ge=12, le=256)] = 64
    pass_size: Bytes = Bytes(1 << 30)


class Config(Section, frozen=True):
    root: str | None = None
    cluster: str | None = None
    node: str | None = None
    aliases: dict[str, str] = {}
    folders: Folders = field(default_factory=Folders)
    merge: Merge = field(default_factory=Merge)
    slurm: Slurm = field(default_factory=Slurm)
    follow: Follow = field(default_factory=Follow)
    agent: Agent = field(default_factory=Agent)
    samplers: dict[str, dict[str, str | int | float | bool]] = {}
    processes: Processes = field(default_factory=Processes)
    limits: Limits = field(default_factory=Limits)

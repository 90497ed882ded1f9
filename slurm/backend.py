"""The interface of a backend, which is one way to query Slurm."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from spool.records.event import PolledJob

T = TypeVar("T")

#: With 200 or more ids in a query (MariaDB's `eq_range_index_dive_limit`), the database scans its whole job table.
MAX_IDS_PER_QUERY = 190


@dataclass
class Answer(Generic[T]):
    """The result of one query to Slurm."""

    rows: list[T] = field(default_factory=list)
    #: Messages about values and rows that could not be parsed. Only that value or row is skipped.
    problems: list[str] = field(default_factory=list)
    #: A warning for the administrator, for example that another backend had to be used.
    note: str | None = None
    #: Those of the rows that had a local time from the repeated hour, which can mean two instants.
    ambiguous_rows: list[T] = field(default_factory=list)


class NodeRow(NamedTuple):
    """A node in one of its partitions."""

    name: str
    partition: str | None
    #: The base state and then its flags, in upper case.
    states: tuple[str, ...]
    #: Why the node is drained or down, who said so, and when, in seconds since the epoch.
    reason: str | None = None
    reason_user: str | None = None
    reason_time: int | None = None
    cpus: int | None = None
    threads_per_core: int | None = None
    memory_kb: int | None = None
    gres: str | None = None


class Backend(Protocol):
    """Each method makes one query, has a timeout, and raises SlurmError if it fails."""

    def queue(self) -> Answer[PolledJob]:
        """Return every job that slurmctld knows, including those that ended recently."""

    def accounted(self, start: int, end: int) -> Answer[PolledJob]:
        """Return the runs that were running or ended in the time window, with at least the steps that overlap it."""

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        """Return at least the runs that ended in the time window. Unlike `accounted`, it is cheap for an old window."""

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        """Return every run of at most MAX_IDS_PER_QUERY jobs, with all their steps."""

    def nodes(self) -> Answer[NodeRow]:
        """Return one row for each node in each of its partitions."""

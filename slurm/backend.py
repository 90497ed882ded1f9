"""What a way of asking Slurm must offer. Each method is one call, has a deadline, and raises SlurmError."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from spool.records.event import PolledJob

T = TypeVar("T")

#: From 200 ids in a query (MariaDB's `eq_range_index_dive_limit`), the database reads its whole job table.
MOST_IDS = 190


@dataclass
class Answer(Generic[T]):
    rows: list[T] = field(default_factory=list)
    #: What could not be understood. Each costs only its own value or row.
    problems: list[str] = field(default_factory=list)
    #: Worth knowing, such as that another backend had to answer.
    note: str | None = None


@dataclass(frozen=True)
class NodeRow:
    name: str
    partition: str | None
    #: In upper case, the base state first.
    states: tuple[str, ...]


class Backend(Protocol):
    def queue(self) -> Answer[PolledJob]:
        """Every job that the controller knows, the recently ended too."""

    def accounted(self, start: int, end: int) -> Answer[PolledJob]:
        """The runs that ran or ended in the window. Of their steps, at least those that touch it."""

    def ended(self, start: int, end: int) -> Answer[PolledJob]:
        """At least the runs that ended in the window. Unlike `accounted`, it is cheap for an old window."""

    def accounted_by_id(self, job_ids: Collection[int]) -> Answer[PolledJob]:
        """Every run of at most MOST_IDS jobs, with all their steps."""

    def nodes(self) -> Answer[NodeRow]:
        """A row for each node in each of its partitions."""

"""Filters that select the records to read."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from spool.archive.tree import LAST_HOUR
from spool.hints import FileNameHint
from spool.records.hosts import HostSet
from spool.records.mentions import jobs_in
from spool.records.record import Record
from spool.records.times import hour_of


@dataclass(frozen=True)
class Shard:
    """One of `count` shares of some work. Items are dealt out in rotation, so busy periods are shared evenly."""

    index: int = 0
    count: int = 1

    def has(self, number: int) -> bool:
        """Return whether the item with this number belongs to this share."""
        return number % self.count == self.index


@dataclass(frozen=True)
class Query:
    """A filter for records. An empty set matches everything.

    Times are seconds since the epoch, from `start` up to but not including `end`.
    """

    kinds: frozenset[str] = frozenset()
    clusters: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    #: A job ID as its scheduler writes it: `42`, `42_3`, `42+1`, `3758.0`.
    job: str | None = None
    start: float = 0
    end: float = math.inf
    #: Whether to skip the rest of a spool directory once a record shows that it belongs to another node.
    #: An agent ships only the records of its own node.
    skip_other_nodes_directories: bool = False

    @cached_property
    def first_hour(self) -> int:
        return hour_of(self.start)

    @cached_property
    def last_hour(self) -> int:
        return LAST_HOUR if math.isinf(self.end) else hour_of(self.end - 1e-6)

    @cached_property
    def job_number(self) -> bytes:
        """The job ID up to its first `_`, `+` or `.`. Every record that mentions the job contains these bytes."""
        return re.split(r"[_+.]", self.job or "")[0].encode(errors="surrogateescape")

    def wants_kind(self, kind: str) -> bool:
        return not self.kinds or kind in self.kinds

    def wants_cluster(self, cluster: str) -> bool:
        return not self.clusters or cluster in self.clusters

    @cached_property
    def _hosts(self) -> HostSet:
        return HostSet(self.nodes)

    def wants_node(self, node: str) -> bool:
        return not self.nodes or node in self._hosts

    def wants_file(self, hint: FileNameHint | None) -> bool:
        """Return whether a spool file may hold a matching record. One without a hint may hold any."""
        if hint is None:
            return True
        return hint.may_hold(self.kinds) and hint.first_hour <= self.last_hour and self.first_hour <= hint.last_hour

    def wants(self, record: Record) -> bool:
        return (
            self.start <= record.seconds < self.end
            and self.wants_kind(record.kind)
            and self.wants_cluster(record.cluster)
            and self.wants_node(record.node)
            and self.wants_job(record.kind, record.line)
        )

    def wants_job(self, kind: str, line: bytes) -> bool:
        return self.job is None or (self.job_number in line and self.job in jobs_in(kind, line))

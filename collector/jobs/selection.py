"""Filtering and sorting the rows of jobs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

from collector.archive.filters import matches_patterns
from collector.jobs.runs import job_id_order
from collector.jobs.stats import JobStats
from collector.suggestions import did_you_mean, valid_names
from spool.errors import UsageError
from spool.records.hosts import HostSet

T = TypeVar("T")

_SORT_ALIASES = {
    "cpu": "cpu_efficiency",
    "efficiency": "cpu_efficiency",
    "gpu": "gpu_efficiency",
    "id": "job_id",
    "memory": "memory_efficiency",
    "start": "start_time",
    "time": "run_seconds",
    "wasted": "wasted_core_hours",
}


@dataclass(frozen=True)
class JobFilter:
    """Which jobs are wanted. A job whose efficiency is unknown matches no limit on that efficiency."""

    #: Globs by field name, as in `{"user": ["ann", "b*"]}`.
    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: A job matches if it ran on any of these.
    nodes: frozenset[str] = frozenset()
    min_cpu_efficiency: float | None = None
    max_cpu_efficiency: float | None = None
    max_memory_efficiency: float | None = None
    max_gpu_efficiency: float | None = None

    @cached_property
    def _hosts(self) -> HostSet:
        return HostSet(self.nodes)

    @property
    def pattern_fields(self) -> list[str]:
        return [name for name, patterns in self.patterns.items() if patterns]

    @property
    def has_only_patterns(self) -> bool:
        return self == JobFilter(self.patterns)

    def matches_field(self, name: str, value: object) -> bool:
        return matches_patterns(SimpleNamespace(**{name: value}), {name: self.patterns[name]})

    def matches(self, job: JobStats) -> bool:
        return (
            matches_patterns(job, self.patterns)
            and (not self.nodes or any(node in self._hosts for node in job.nodes))
            and _is_within(job.cpu_efficiency, self.min_cpu_efficiency, self.max_cpu_efficiency)
            and _is_within(job.memory_efficiency, None, self.max_memory_efficiency)
            and _is_within(job.gpu_efficiency, None, self.max_gpu_efficiency)
        )


def _is_within(value: float | None, minimum: float | None, maximum: float | None) -> bool:
    if value is None:
        return minimum is None and maximum is None
    return (minimum is None or minimum <= value) and (maximum is None or value <= maximum)


@dataclass(frozen=True)
class SortOrder:
    field: str
    descending: bool = False

    @classmethod
    def parse(cls, text: str, fields: Sequence[str], group_name: str | None = None) -> "SortOrder":
        """Read `cpu` or `-cpu`. In rows of totals, `group_name` names the field `group`. Raises UsageError."""
        name = text.lstrip("-")
        chosen = "group" if name == group_name else _SORT_ALIASES.get(name, name.replace("-", "_"))
        if chosen not in fields:
            names = [*_SORT_ALIASES, *fields]
            raise UsageError(f"Invalid sort column {name!r}{did_you_mean(chosen, names) or valid_names(names)}")
        return cls(chosen, descending=text.startswith("-"))

    def sort(self, rows: Iterable[T]) -> list[T]:
        """Return the rows in this order. Unknown values come last in both directions."""
        known, unknown = [], []
        for row in rows:
            if getattr(row, self.field) is None:
                unknown.append(row)
            else:
                known.append(row)
        return sorted(known, key=self._key, reverse=self.descending) + unknown

    def _key(self, row: object) -> Any:
        value = getattr(row, self.field)
        return job_id_order(value) if self.field in ("job_id", "full_id") else value

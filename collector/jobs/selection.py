"""Filtering and sorting the rows of jobs."""

import fnmatch
import glob
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, TypeVar

from collector.archive.filters import matches_patterns
from collector.jobs.runs import REVOKED, job_id_order
from collector.jobs.stats import JobStats
from collector.lifecycle.summary import OUTCOMES
from collector.suggestions import did_you_mean, valid_names
from spool.errors import UsageError
from spool.records.hosts import HostSet
from spool.records.users import spellings, user_name

T = TypeVar("T")
#: A field's name, and a function that says whether a value of it is wanted.
FieldTest = tuple[str, Callable[[Any], bool]]

LISTED_OUTCOMES = [outcome for outcome in OUTCOMES if outcome != REVOKED]
_MAX_PERCENT = 1e6
_VALUES_TO_REMEMBER = 10_000
#: `fnmatch` searches the rest of a pattern again for each of them.
_MAX_UNCLOSED_BRACKETS = 20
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


def _comma_parts(text: str) -> list[str]:
    """Split a list such as `ann, bob`. A comma in parentheses separates nothing."""
    return list(filter(None, map(str.strip, re.split(r",(?![^()]{0,255}+\))", text))))


def parse_patterns(texts: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return the patterns of a JobFilter for the texts that a user gave for each field. Raises UsageError."""
    patterns = {}
    for name, values in texts.items():
        if name == "outcome":
            patterns[name] = [_outcome(part) for text in values for part in _comma_parts(text) or [text]]
        elif name == "name":
            patterns[name] = list(values)
        elif name == "workflow":  # it is stored as an absolute path
            patterns[name] = [*values, *map(os.path.abspath, filter(None, values))]
        else:
            # A comma can be part of a name. An empty text is kept too, so that it does not select everything.
            patterns[name] = list(dict.fromkeys(part for text in values for part in (text, *_comma_parts(text))))
        for pattern in patterns[name]:
            if pattern.rpartition("]")[2].count("[") > _MAX_UNCLOSED_BRACKETS:
                raise UsageError(f"Invalid pattern {pattern[:60]!r} for {name}. It has too many unclosed brackets")
    return patterns


def own_name_patterns() -> list[str]:
    """Return the patterns for the caller's user name."""
    return list(map(glob.escape, spellings(user_name(os.geteuid()))))


def containing(text: str) -> str:
    """Return the pattern for the names that contain a text, in upper or lower case."""
    parts = (f"[{one.lower()}{one.upper()}]" if one.swapcase() != one else glob.escape(one) for one in text)
    return f"*{''.join(parts)}*"


def _outcome(text: str) -> str:
    if text.lower() not in LISTED_OUTCOMES:
        raise UsageError(f"Invalid outcome {text!r}. Use one of: {', '.join(LISTED_OUTCOMES)}")
    return text.lower()


def parse_efficiency(value: object) -> float:
    """Read `30%` or 0.3 as a fraction. Raises ValueError, also for 30, which is probably meant as a percentage."""
    text = str(value)
    is_percent = text.endswith("%")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number <= (_MAX_PERCENT if is_percent else 1):
        raise ValueError(f"{value!r}. Use a percentage such as 30%, or a fraction such as 0.3")
    return number / 100 if is_percent else number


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
        return matches_patterns(SimpleNamespace(**{name: value}), {name: self.patterns.get(name, ())})

    def field_tests(self) -> list[FieldTest]:
        """Return `matches` as tests of single fields, for whole columns. A job matches if it passes them all."""
        tests: list[FieldTest] = [(name, _pattern_test(self.patterns[name])) for name in self.pattern_fields]
        if self.nodes:
            is_wanted = cache(self._hosts.__contains__)
            tests.append(("nodes", lambda nodes: any(map(is_wanted, nodes))))
        for name, minimum, maximum in (
            ("cpu_efficiency", self.min_cpu_efficiency, self.max_cpu_efficiency),
            ("memory_efficiency", None, self.max_memory_efficiency),
            ("gpu_efficiency", None, self.max_gpu_efficiency),
        ):
            if minimum is not None or maximum is not None:
                tests.append((name, Limits(minimum, maximum)))
        return tests

    def matches(self, job: JobStats) -> bool:
        return (
            matches_patterns(job, self.patterns)
            and (not self.nodes or any(node in self._hosts for node in job.nodes))
            and _is_within(job.cpu_efficiency, self.min_cpu_efficiency, self.max_cpu_efficiency)
            and _is_within(job.memory_efficiency, None, self.max_memory_efficiency)
            and _is_within(job.gpu_efficiency, None, self.max_gpu_efficiency)
        )


def _pattern_test(patterns: Sequence[str]) -> Callable[[str | None], bool]:
    """Return a quick form of `matches_patterns` for one field."""
    literals = frozenset([*patterns, None] if "" in patterns else patterns)
    globs = [fnmatch.translate(pattern) for pattern in patterns if pattern != glob.escape(pattern)]
    if not globs:
        return literals.__contains__
    match = re.compile("|".join(globs)).match
    return lru_cache(_VALUES_TO_REMEMBER)(lambda value: value in literals or match(value or "") is not None)


@dataclass(frozen=True)
class Limits:
    """The test of whether a value is within limits. An index can find those values without testing the others."""

    minimum: float | None
    maximum: float | None

    def __call__(self, value: float | None) -> bool:
        return _is_within(value, self.minimum, self.maximum)


def _is_within(value: float | None, minimum: float | None, maximum: float | None) -> bool:
    if value is None:
        return minimum is None and maximum is None
    return (minimum is None or minimum <= value) and (maximum is None or value <= maximum)


@dataclass(frozen=True)
class SortOrder:
    field: str
    descending: bool = False

    @classmethod
    def parse(cls, text: str, fields: Sequence[str]) -> "SortOrder":
        """Read `cpu` or `-cpu`. Raises UsageError."""
        name = text.lstrip("-")
        chosen = _SORT_ALIASES.get(name, name.replace("-", "_"))
        if chosen not in fields:
            names = [*_SORT_ALIASES, *fields]
            raise UsageError(f"Invalid sort column {name!r}{did_you_mean(chosen, names) or valid_names(names)}")
        return cls(chosen, descending=text.startswith("-"))

    def sort(self, rows: Iterable[T], value_of: Callable[[T], Any] | None = None) -> list[T]:
        """Return the rows in this order. Unknown values come last in both directions."""
        value_of = value_of or self._value
        known, unknown = [], []
        for row in rows:
            if value_of(row) is None:
                unknown.append(row)
            else:
                known.append(row)
        key = (lambda row: job_id_order(value_of(row))) if self.is_by_id else value_of
        return sorted(known, key=key, reverse=self.descending) + unknown

    def _value(self, row: object) -> Any:
        return row[self.field] if isinstance(row, dict) else getattr(row, self.field)

    @property
    def is_by_id(self) -> bool:
        return self.field in ("job_id", "full_id")

    def key_of(self, value: Any) -> Any:
        """Return what a known value of the field is compared by."""
        return job_id_order(value) if self.is_by_id else value

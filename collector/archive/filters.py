"""Turning the filters that a user gives into a query."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from collector.config.schema import Config
from slurm import hostlist
from spool.errors import UsageError
from spool.query import Query


def make_query(
    config: Config,
    clusters: Iterable[str] = (),
    start: float | None = None,
    end: float | None = None,
    *,
    kinds: Iterable[str] = (),
    nodes: Iterable[str] = (),
    job: str | None = None,
) -> Query:
    """Build a Query from command-line filters.

    Each cluster also matches its aliases, and each of `nodes` may be a host list. Raises UsageError.
    """
    if start is not None and end is not None and start > end:
        raise UsageError("Invalid time range: its start is after its end")
    return Query(
        kinds=frozenset(kinds),
        clusters=frozenset(name for cluster in clusters for name in config.all_cluster_names(cluster)),
        nodes=frozenset(name for hosts in nodes for name in _host_names(hosts, config.limits.host_names)),
        job=job,
        start=start or 0,
        end=math.inf if end is None else end,
    )


def _host_names(hosts: str, limit: int) -> list[str]:
    try:
        return hostlist.expand(hosts, limit) if "[" in hosts else [name.strip() for name in hosts.split(",")]
    except ValueError as error:
        raise UsageError(str(error)) from None


def matches_patterns(row: object, patterns_by_field: Mapping[str, Sequence[str]]) -> bool:
    """Return whether each field that has patterns equals one of them, or matches one as a glob."""
    for field, patterns in patterns_by_field.items():
        value = getattr(row, field) or ""
        if patterns and not any(value == pattern or fnmatchcase(value, pattern) for pattern in patterns):
            return False
    return True

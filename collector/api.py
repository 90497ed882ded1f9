"""Reading the records from Python. The names in `__all__` are public, here and in the package `jobspool`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from collector.archive import reader
from collector.archive.filters import make_query
from collector.config.site import Site
from collector.jobs.listing import list_jobs
from collector.jobs.one_job import find_jobs
from collector.jobs.runs import REVOKED
from collector.jobs.selection import JobFilter
from collector.lifecycle.summary import OUTCOMES
from collector.sql.scratch import scratch
from collector.times import parse_time
from spool.errors import DamageError, JobspoolError, UsageError
from spool.query import Query
from spool.records.kinds import kinds_named

__all__ = ["Archive", "DamageError", "JobspoolError", "UsageError"]

_Names = str | Iterable[str]
_When = datetime | str | None
_Efficiency = float | str | None


class Archive:
    """Reads a site's archive and spool. `root` and `config` have the same defaults as `--root` and `--config`."""

    def __init__(self, root: str | PathLike[str] | None = None, config: str | PathLike[str] | None = None) -> None:
        self._site = Site.find(Path(root) if root else None, Path(config) if config else None, None)

    def records(
        self,
        type: _Names = (),
        *,
        cluster: _Names = (),
        node: _Names = (),
        job: str | int | None = None,
        start: _When = None,
        end: _When = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield each record's stored attributes and its `type`. Raises DamageError on reaching a damaged file."""
        kinds = frozenset(kinds_named(_names(type)))
        query = replace(self._query(cluster, node, start, end), kinds=kinds, job=None if job is None else str(job))
        records = self._existing_archive().stored(query)
        return (row | {"type": stored.kind} for stored in records for row in reader.attributes_of(stored))

    def sql(
        self,
        query: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        cluster: _Names = (),
        node: _Names = (),
        start: _When = None,
        end: _When = None,
    ) -> list[dict[str, Any]]:
        """Return the rows of `jobspool sql` as Python values. `parameters` fill `?` or `$name`."""
        from collector.sql.database import run_query

        wanted = self._query(cluster, node, start, end)
        with (
            scratch() as directory,
            run_query(query, parameters, wanted, self._existing_archive(), Path(directory)) as (_, rows),
        ):
            return list(rows)

    def job(self, id: str | int, *, attempt: int | None = None, cluster: _Names = ()) -> list[dict[str, Any]]:
        """Return the rows of `jobspool job --format json`: one, or one for each part of an array."""
        query = self._query(cluster, (), None, None)
        return [job.row() for job in find_jobs(reader.Archive.of(self._site), str(id), query, attempt)]

    def jobs(
        self,
        *,
        cluster: _Names = (),
        start: _When = None,
        end: _When = None,
        user: _Names = (),
        account: _Names = (),
        partition: _Names = (),
        name: _Names = (),
        outcome: _Names = (),
        node: _Names = (),
        min_efficiency: _Efficiency = None,
        max_efficiency: _Efficiency = None,
        max_memory_efficiency: _Efficiency = None,
        max_gpu_efficiency: _Efficiency = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows of `jobspool jobs --format json`. The arguments are that command's filters."""
        job_filter = JobFilter(
            patterns={
                "user": _listed_names(user),
                "account": _listed_names(account),
                "partition": _listed_names(partition),
                "name": _names(name),
                "outcome": _outcomes(outcome),
            },
            nodes=self._query((), node, None, None).nodes,
            min_cpu_efficiency=_fraction("min_efficiency", min_efficiency),
            max_cpu_efficiency=_fraction("max_efficiency", max_efficiency),
            max_memory_efficiency=_fraction("max_memory_efficiency", max_memory_efficiency),
            max_gpu_efficiency=_fraction("max_gpu_efficiency", max_gpu_efficiency),
        )
        archive, query = reader.Archive.of(self._site), self._query(cluster, (), start, end)
        return map(msgspec.to_builtins, list_jobs(archive, query, job_filter))

    def _query(self, cluster: _Names, node: _Names, start: _When, end: _When) -> Query:
        return make_query(self._site.config, _names(cluster), self._time(start), self._time(end), nodes=_names(node))

    def _time(self, when: _When) -> float | None:
        try:
            return None if when is None else parse_time(str(when), self._site.zone)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def _existing_archive(self) -> reader.Archive:
        store = self._site.store
        if not store.archive.exists() and not store.spool.exists():
            raise UsageError(f"{self._site.root} has no records yet. Use `root` or `config` to read another directory")
        return reader.Archive.of(self._site)


def _names(names: _Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _listed_names(names: _Names) -> list[str]:
    """Return the texts and their comma-separated parts, since a comma can also be part of a name."""
    return [name for text in _names(names) for name in (text, *text.split(",")) if name]


def _outcomes(names: _Names) -> list[str]:
    valid = [outcome for outcome in OUTCOMES if outcome != REVOKED]
    outcomes = [name.lower() for name in _names(names)]
    for outcome in outcomes:
        if outcome not in valid:
            raise UsageError(f"Invalid outcome {outcome!r}. Use one of: {', '.join(valid)}")
    return outcomes


def _fraction(argument: str, efficiency: _Efficiency) -> float | None:
    """Return an efficiency as a fraction. A number above 1 is refused, because it is probably meant as a percentage."""
    if efficiency is None:
        return None
    text = str(efficiency)
    with suppress(ValueError):
        if text.endswith("%") and 0 <= (percent := float(text[:-1])) < math.inf:
            return percent / 100
        if 0 <= float(text) <= 1:
            return float(text)
    raise UsageError(f"Invalid {argument} {efficiency!r}. Use a fraction such as 0.3, or a percentage such as '30%'")

"""Reading the records from Python. The names in `__all__` are public, here and in the package `jobspool`."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from collector.archive import reader
from collector.archive.filters import make_query
from collector.config.site import Site
from collector.health.missing_archive import is_archive_elsewhere, partial_answer_warning
from collector.jobs.listing import list_jobs
from collector.jobs.one_job import find_jobs
from collector.jobs.selection import JobFilter, parse_efficiency, parse_patterns
from collector.sql.scratch import scratch
from collector.times import parse_time
from spool.errors import DamageError, JobspoolError, UsageError
from spool.query import Query
from spool.records.kinds import kinds_named

__all__ = ["Archive", "DamageError", "JobspoolError", "UsageError"]

_Names = str | Iterable[str] | None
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
        return [job.row() for job in find_jobs(self._existing_archive(), str(id), query, attempt)]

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
        workflow: _Names = (),
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows of `jobspool jobs --format json`. The arguments are that command's filters."""
        texts = {"user": user, "account": account, "partition": partition, "name": name, "outcome": outcome}
        texts["workflow"] = workflow
        job_filter = JobFilter(
            patterns=parse_patterns({field: _names(names) for field, names in texts.items()}),
            nodes=self._query((), node, None, None).nodes,
            min_cpu_efficiency=_fraction("min_efficiency", min_efficiency),
            max_cpu_efficiency=_fraction("max_efficiency", max_efficiency),
            max_memory_efficiency=_fraction("max_memory_efficiency", max_memory_efficiency),
            max_gpu_efficiency=_fraction("max_gpu_efficiency", max_gpu_efficiency),
        )
        query = self._query(cluster, (), start, end)
        return map(msgspec.to_builtins, list_jobs(self._existing_archive(), query, job_filter))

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
        if is_archive_elsewhere(store):
            logging.getLogger(__name__).warning("%s", partial_answer_warning(store))
        return reader.Archive.of(self._site)


def _names(names: _Names) -> list[str]:
    if names is None:
        return []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"Invalid filter {names!r}. Use a string or a list of strings")
    return listed


def _fraction(argument: str, efficiency: _Efficiency) -> float | None:
    try:
        return None if efficiency is None else parse_efficiency(efficiency)
    except ValueError as error:
        raise UsageError(f"Invalid {argument} {error}") from None

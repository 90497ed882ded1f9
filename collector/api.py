"""Reading the records from Python. The names in `__all__` are public, and docs/python.md describes them."""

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
from collector.jobs.listing import list_jobs
from collector.jobs.one_job import find_jobs
from collector.sql.scratch import scratch
from collector.times import parse_time
from spool.errors import DamageError, JobspoolError, UsageError
from spool.query import Query
from spool.records.kinds import kinds_named

__all__ = ["Archive", "DamageError", "JobspoolError", "UsageError"]

_Names = str | Iterable[str]
_When = datetime | str | None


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

    def jobs(self, *, cluster: _Names = (), start: _When = None, end: _When = None) -> Iterator[dict[str, Any]]:
        """Yield the rows of `jobspool jobs --format json`."""
        archive, query = reader.Archive.of(self._site), self._query(cluster, (), start, end)
        return map(msgspec.to_builtins, list_jobs(archive, query))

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

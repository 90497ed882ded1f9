"""Reading the records from Python. The names in `__all__` are public, and docs/python.md describes them."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import click
import msgspec

from collector.archive.reader import Source
from collector.cli.options import Time
from collector.cli.reading import make_query, node_names
from collector.config.site import Site
from collector.jobs.many_jobs import figures_of, scan_jobs
from collector.jobs.one_job import find_jobs
from collector.sql.scratch import scratch
from spool.errors import DamageError, JobspoolError, UsageError
from spool.query import Query
from spool.reader import Stored, read
from spool.records.kinds import kinds_named

__all__ = ["Archive", "DamageError", "JobspoolError", "UsageError"]

_Names = str | Iterable[str]
_When = datetime | str | None


class Archive:
    """A site's records, sealed or not. `root` and `config` are found as the commands find them."""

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
        """Each record's attributes as they are stored, and its `type`. Raises DamageError when it comes to damage."""
        kinds = frozenset(kinds_named(_names(type)))
        query = self._query(cluster, node, start, end, kinds=kinds, job=None if job is None else str(job))
        return (row for stored in self._read(query) for row in _rows(stored))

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
        """The rows that `jobspool sql` gives, with Python's values. `parameters` fill `?` or `$name`."""
        from collector.sql.database import answer

        wanted = self._query(cluster, node, start, end)
        with scratch() as directory, answer(query, parameters, wanted, self._read, Path(directory)) as (_, rows):
            return list(rows)

    def job(self, id: str | int, *, attempt: int | None = None, cluster: _Names = ()) -> list[dict[str, Any]]:
        """The rows of `jobspool job --format json`: one, or one for each part of an array."""
        query = self._query(cluster, (), None, None)
        return [job.row() for job in find_jobs(Source(self._site, time.time()), str(id), query, attempt)]

    def jobs(self, *, cluster: _Names = (), start: _When = None, end: _When = None) -> Iterator[dict[str, Any]]:
        """The rows of `jobspool jobs --format json`."""
        source, query = Source(self._site, time.time()), self._query(cluster, (), start, end)
        return map(msgspec.to_builtins, figures_of(source, query, scan_jobs(source, query)))

    def _query(self, cluster: _Names, node: _Names, start: _When, end: _When, **more: Any) -> Query:
        try:
            first, last = (None if when is None else Time().convert(when, None, None) for when in (start, end))
            nodes = node_names(self._site, _names(node))
            return make_query(self._site, _names(cluster), first, last, nodes=nodes, **more)
        except click.ClickException as error:
            raise UsageError(error.message.replace("--from", "start").replace("--to", "end")) from None

    def _read(self, query: Query) -> Iterator[Stored]:
        store = self._site.store
        if not store.archive.readable().exists() and not store.spool.readable().exists():
            raise UsageError(f"{self._site.root} has no records yet; `root` or `config` names another place")
        return read(store, query, self._site.reading_cluster)


def _names(names: _Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _rows(stored: Stored) -> Iterator[dict[str, Any]]:
    envelope = msgspec.json.decode(stored.line)
    for attributes in [envelope["data"]["attributes"]] if envelope.get("data") else envelope["errors"]:
        yield attributes | {"type": stored.kind}

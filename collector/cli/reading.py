"""What the commands that read records share."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import click

from collector.cli.options import DONE, FAILED
from collector.config.site import Site
from slurm import hostlist
from spool.errors import JobspoolError
from spool.mounts import check_mount, run_unless_hung
from spool.query import Query
from spool.reader import Stored, read


def make_query(site: Site, clusters: Iterable[str], start: float | None, end: float | None, **more: Any) -> Query:
    if start is not None and end is not None and start > end:
        raise click.UsageError("--from is after --to")
    names = frozenset(name for cluster in clusters for name in site.spellings(cluster))
    return Query(clusters=names, start=start or 0, end=math.inf if end is None else end, **more)


def node_names(site: Site, lists: Iterable[str]) -> frozenset[str]:
    most = site.config.limits.host_names
    try:
        return frozenset(
            name for text in lists for name in (hostlist.expand(text, most) if "[" in text else text.split(","))
        )
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--node") from None


def matches(row: object, patterns: Mapping[str, Sequence[str]]) -> bool:
    """Whether each field that has patterns is one of them, or fits one as a glob."""
    values = ((getattr(row, field) or "", some) for field, some in patterns.items() if some)
    return all(any(value == p or fnmatchcase(value, p) for p in some) for value, some in values)


class Reading:
    """Reads on past damage, says so, and fails the command at the end."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._problems: set[str] = set()
        store = site.store
        check_mount(store.archive)
        if not (store.archive.exists() or run_unless_hung([store.spool], store.spool.exists)):
            logging.warning("%s has no records yet; --root or --config names another place", site.root)

    def records(self, query: Query) -> Iterator[Stored]:
        return read(self._site.store, query, self._site.reading_cluster, on_problem=self.complain)

    def complain(self, error: JobspoolError) -> None:
        if str(error) not in self._problems:
            self._problems.add(str(error))
            logging.error("%s", error)

    @property
    def exit_code(self) -> int:
        return FAILED if self._problems else DONE

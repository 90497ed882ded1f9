import sys
from collections.abc import Iterator
from typing import Any

import click

from collector.archive.filters import make_query
from collector.archive.reader import Archive, attributes_of
from collector.cli.options import format_option, node_option, range_options, site_options, type_option
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.render.output import print_rows, print_uneven_rows
from spool.query import Query
from spool.records.metrics import Metrics


def _rows(archive: Archive, query: Query) -> Iterator[dict[str, Any]]:
    for stored in archive.stored(query):
        yield from attributes_of(stored)


def _spread(row: dict[str, Any]) -> dict[str, Any]:
    """A metric set gets a column for each metric. One that is called like a field gets its sampler's name too."""
    if "sampler" not in row or not isinstance(row.get("values"), dict):
        return row
    fields = {name: value for name, value in row.items() if name not in ("values", "units", "counters")}
    taken = Metrics.__struct_fields__
    return fields | {f"{row['sampler']}.{name}" if name in taken else name: v for name, v in row["values"].items()}


@click.command("cat")
@site_options()
@type_option()
@node_option
@click.option("--job", metavar="ID", help="Only records that mention this job: 42, 42_3, 42+1 or 3758.0.")
@range_options
@format_option(default=None)
def command(
    site: Site,
    kinds: tuple[str, ...],
    nodes: tuple[str, ...],
    job: str | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    form: str | None,
) -> int:
    """Print records from the archive and the spool, by hour, cluster, type, node and time.

    Each is printed as it is stored. With --format, only its attributes are.
    """
    query = make_query(site.config, clusters, start, end, kinds=kinds, nodes=nodes, job=job)
    archive = open_archive(site)
    if form is None:
        sys.stdout.buffer.writelines(stored.line + b"\n" for stored in archive.stored(query))
    elif form == "json":
        print_rows(_rows(archive, query), form, ())
    else:
        print_uneven_rows(map(_spread, _rows(archive, query)), form)
    return exit_code_of(archive)

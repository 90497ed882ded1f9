import sys
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from collector.cli.options import Reading, format_option, make_query, range_options, site_options
from collector.cli.output import print_rows, print_uneven_rows
from collector.config.site import Site
from slurm import hostlist
from spool.query import Query
from spool.records.kinds import ALIASES


def _rows(reading: Reading, query: Query) -> Iterator[dict[str, Any]]:
    for stored in reading.records(query):
        envelope = msgspec.json.decode(stored.line)
        yield from [envelope["data"]["attributes"]] if envelope.get("data") else envelope["errors"]


@click.command("cat")
@site_options()
@click.option("--type", "kinds", multiple=True, metavar="TYPE", help="Only this record type. Repeatable.")
@click.option("--node", "nodes", multiple=True, metavar="NODES", help="Only these nodes, as in c[1-4]. Repeatable.")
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
    try:
        names = frozenset(
            name for text in nodes for name in (hostlist.expand(text) if "[" in text else text.split(","))
        )
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--node") from None
    types = frozenset(ALIASES.get(kind, kind) for text in kinds for kind in text.split(","))
    query = make_query(site, clusters, start, end, kinds=types, nodes=names, job=job)
    reading = Reading(site)
    if form is None:
        sys.stdout.buffer.writelines(stored.line + b"\n" for stored in reading.records(query))
    elif form == "json":
        print_rows(_rows(reading, query), form, ())
    else:
        print_uneven_rows(_rows(reading, query), form)
    return reading.exit_code

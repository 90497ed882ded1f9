"""`jobspool cat`."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import click

from collector.archive.filters import make_query
from collector.archive.reader import attributes_of
from collector.cli.options import node_option, output_options, range_options, site_options, type_option
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.render.output import Output
from spool.records.metrics import Metrics


def _with_metric_columns(row: dict[str, Any]) -> dict[str, Any]:
    """Give each value of a `metrics` record its own field. A name that is taken gets the sampler's name as a prefix."""
    if "sampler" not in row or not isinstance(row.get("values"), dict):
        return row
    flat = {name: value for name, value in row.items() if name not in ("values", "units", "counters")}
    for name, value in row["values"].items():
        flat[f"{row['sampler']}.{name}" if name in Metrics.__struct_fields__ else name] = value
    return flat


@click.command("cat")
@type_option()
@node_option
@click.option("-j", "--job", metavar="ID", help="Only records that mention this job: 42, 42_3, 42+1 or 3758.0.")
@range_options
@output_options(default=None)
@site_options()
def command(
    site: Site,
    kinds: tuple[str, ...],
    nodes: tuple[str, ...],
    job: str | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Print records from the archive and the spool, ordered by hour, cluster, type, node and time.

    Each record is one line of JSON, exactly as stored. With --format or --columns, only the fields under
    data.attributes are printed.

    \b
    Examples:
      jobspool cat --type sample --job 4242
      jobspool cat --type metrics --node c1 -S 1h --format csv
    """
    query = make_query(site.config, clusters, start, end, kinds=kinds, nodes=nodes, job=job)
    archive = open_archive(site)
    records = archive.stored(query)
    if not output.format and not output.columns:
        sys.stdout.buffer.writelines(stored.line + b"\n" for stored in records)
        return exit_code_of(archive)
    output = replace(output, format=output.format or "table")
    rows: Iterable[dict[str, Any]] = (row for stored in records for row in attributes_of(stored))
    if output.format != "json":
        rows = map(_with_metric_columns, rows)
    output.print_uneven_rows(rows)
    return exit_code_of(archive)

"""`jobspool sql`."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from collector.archive.filters import make_query
from collector.cli.exit_codes import DONE
from collector.cli.options import node_option, output_options, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.render import tables
from collector.render.output import Output
from collector.sql.derived import DERIVED_TABLES
from collector.sql.scratch import exit_on_signals, scratch
from collector.sql.values import to_json_value
from collector.sql.views import derived_view, views_of
from spool.records.kinds import ERROR, MODELS
from spool.text import decode_file


def _list_views(output: Output) -> None:
    views = [view for kind in (*MODELS, ERROR) for view in views_of(kind)]
    views += map(derived_view, DERIVED_TABLES)
    rows = (
        {"view": view.name, "column": column, "type": column_type}
        for view in views
        for column, column_type in view.columns.items()
    )
    output.print_rows(rows, ("view", "column", "type"), tables.SQL_VIEWS)


def _table_row(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row's printable values. Times stay times, so that the table shows them in the chosen zone."""
    return {
        name: value if isinstance(value, datetime) and value.tzinfo else to_json_value(value)
        for name, value in row.items()
    }


@click.command("sql")
@click.argument("text", metavar="[QUERY]", required=False)
@node_option
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    text: str | None,
    nodes: tuple[str, ...],
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Run a DuckDB SQL query on the records. Each record type has one or more SQL views, such as `sample`.
    `job_stats` has the rows of `jobspool jobs`.

    Without QUERY, list the views and their columns. With - as QUERY, read it from standard input. Times inside the
    query are UTC. To make a query faster, use --from, --to and --node: a WHERE clause does not reduce what is read.

    Needs: pip install '.[sql]'

    \b
    Example:
      jobspool sql -S 1d 'SELECT node, count(*) FROM sample GROUP BY node'
    """
    if text is None:
        _list_views(output)
        return DONE
    query = make_query(site.config, clusters, start, end, nodes=nodes)
    archive = open_archive(site)
    if text == "-":
        text = decode_file(sys.stdin.buffer.read(), "Standard input")
    with scratch() as directory:
        exit_on_signals(Path(directory))
        from collector.sql.database import run_query

        with run_query(text, None, query, archive, Path(directory)) as (columns, rows):
            output.print_rows(map(_table_row, rows) if output.is_table else map(to_json_value, rows), columns)
    return exit_code_of(archive)

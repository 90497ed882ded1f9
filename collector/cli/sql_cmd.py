import sys
from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.options import DONE, format_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.render.output import print_rows
from collector.sql.scratch import exit_on_signals, scratch
from collector.sql.values import plain
from collector.sql.views import views_of
from spool.records.kinds import ERROR, MODELS
from spool.text import decode_file


def _list_views(form: str) -> None:
    views = (view for kind in (*MODELS, ERROR) for view in views_of(kind))
    rows = ({"view": v.name, "column": column, "type": kind} for v in views for column, kind in v.columns.items())
    print_rows(rows, form, ("view", "column", "type"))


@click.command("sql")
@site_options()
@click.argument("text", metavar="[QUERY]", required=False)
@click.option("--node", "nodes", multiple=True, metavar="NODES", help="Only these nodes, as in c[1-4]. Repeatable.")
@range_options
@format_option()
def command(
    site: Site,
    text: str | None,
    nodes: tuple[str, ...],
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    form: str,
) -> int:
    """Run a DuckDB query over flat views of the records. `-` reads it from the standard input.

    With no QUERY, list the views and their columns. Only the options limit what is read; a WHERE clause does not.
    """
    if text is None:
        _list_views(form)
        return DONE
    query, archive = make_query(site.config, clusters, start, end, nodes=nodes), open_archive(site)
    if text == "-":
        text = decode_file(sys.stdin.buffer.read())
    with scratch() as directory:
        exit_on_signals(Path(directory))
        from collector.sql.database import answer

        with answer(text, None, query, archive, Path(directory)) as (columns, rows):
            print_rows(map(plain, rows), form, columns)
    return exit_code_of(archive)

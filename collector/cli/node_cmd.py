"""`jobspool node`."""

from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.options import Time, html_option, output_options, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.nodes.one_node import find_node
from collector.nodes.timeline import NodeEvent, events_of
from collector.render.node_summary import json_row
from collector.render.node_tables import NODE_EVENTS
from collector.render.node_text import node_lines
from collector.render.output import Output, print_json_lines, print_lines
from spool.errors import UsageError
from spool.records.times import HOUR


@click.command("node")
@click.argument("name")
@click.option("--at", type=Time(), help="Also show the state, jobs and load at this time. Same formats as --from.")
@html_option()
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    name: str,
    at: float | None,
    html: Path | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Show one node's states, jobs, load, reboots, hardware errors and sampling gaps on one timeline.

    Without --from and --to, it covers the 24 hours up to the newest record. With --at, it covers the hour before and
    the hour after that time. CSV and --columns give the list of events.

    \b
    Examples:
      jobspool node c04 --at 2026-03-01T07:15
      jobspool node c04 -S 7d --html c04.html
    """
    name = name.strip()
    if not name or "[" in name or "," in name:
        raise UsageError(f"Invalid node name {name[:60]!r}. Give one node. For several, use: jobspool nodes -N NODES")
    if at is not None:
        start = max(at - HOUR, 0) if start is None else start
        end = at + HOUR if end is None else end
        if not start <= at <= end:
            raise UsageError("Invalid --at: it is outside the range of --from and --to")
    query = make_query(site.config, clusters, start, end)
    archive = open_archive(site)
    if at is not None and at > archive.now:
        raise UsageError("Invalid --at: it is in the future")
    history = find_node(archive, name, query)
    if html:
        from collector.render.html.node import node_page
        from collector.render.html.page import write_page

        write_page(html, node_page(history, at, site.zone))
    elif output.columns or output.format == "csv":
        output.print_rows(events_of(history), NodeEvent.__struct_fields__, NODE_EVENTS)
    elif output.is_table:
        print_lines(node_lines(history, at, output.terminal))
    else:
        print_json_lines([json_row(history, at)])
    return exit_code_of(archive)

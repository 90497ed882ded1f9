"""`jobspool coverage`."""

from dataclasses import fields

import click

from collector.archive.filters import make_query
from collector.cli.options import node_option, output_options, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.health.coverage import coverage, ranges_to_check
from collector.health.coverage_rows import CoverageRow, rows_of
from collector.render import tables
from collector.render.output import Output


@click.command("coverage")
@click.option("--gaps", is_flag=True, help="Only rows with missing, late or rejected samples.")
@node_option
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    nodes: tuple[str, ...],
    gaps: bool,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
) -> int:
    """Show how many samples and Slurm polls were expected and received in each hour, and why any are missing.

    Without --from and --to, it covers each cluster's last 24 hours. In the table, nodes with the same result share a
    row, and the counts are per node.

    \b
    Example:
      jobspool coverage --gaps -S yesterday
    """
    query = make_query(site.config, clusters, start, end, nodes=nodes)
    archive = open_archive(site)
    results = coverage(archive, ranges_to_check(archive, query, has_start=start is not None, zone=site.zone))
    results = [found for found in results if found.changes and query.wants_node(found.node or "")]
    rows = rows_of(results, only_gaps=gaps, grouped=output.is_table)
    if_empty = "No gaps found" if gaps and results else "No samples or polls were due. Use --from for another range"
    output.print_rows(rows, [field.name for field in fields(CoverageRow)], tables.COVERAGE, if_empty)
    return exit_code_of(archive)

from dataclasses import fields

import click

from collector.archive.filters import make_query
from collector.cli.options import format_option, node_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.health.coverage import Row, coverage, folded, ranges_to_check
from collector.render.output import print_rows


@click.command("coverage")
@site_options()
@node_option
@click.option("--gaps", is_flag=True, help="Only rows in which something is missing, late or rejected.")
@range_options
@format_option()
def command(
    site: Site,
    nodes: tuple[str, ...],
    gaps: bool,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    form: str,
) -> int:
    """For each hour and node, the samples expected, received, late and rejected, and why some are missing.

    Likewise for the polls of Slurm. By default it covers each cluster's last day. The table folds nodes
    that fared alike into one row.
    """
    query = make_query(site.config, clusters, start, end, nodes=nodes)
    archive = open_archive(site)
    rows = [
        row
        for row in coverage(archive, ranges_to_check(archive, query, has_start=start is not None))
        if query.wants_node(row.node or "") and (not gaps or row.missing or row.late or row.rejected)
    ]
    columns = [field.name for field in fields(Row)]
    table = columns if len({row.cluster for row in rows}) > 1 else columns[1:]
    print_rows(folded(rows) if form == "table" else rows, form, columns, table)
    return exit_code_of(archive)

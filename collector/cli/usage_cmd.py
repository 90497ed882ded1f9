"""`jobspool usage`."""

import logging
from pathlib import Path
from typing import Any

import click

from collector.archive.filters import make_query
from collector.cli.job_filters import filter_options, job_filter_of
from collector.cli.options import html_option, output_options, range_options, site_options, split_commas
from collector.cli.reading import exit_code_of, open_jobs
from collector.config.site import Site
from collector.jobs.selection import SortOrder
from collector.jobs.sums import KEYS
from collector.render.columns import always_showing, field_of_header
from collector.render.output import Output
from collector.render.usage_tables import FIGURES, energy_notes, key_columns
from collector.usage.report import UsageReport, checked_keys, sorted_rows
from collector.usage.row import Figures


@click.command("usage")
@click.option(
    "--by",
    multiple=True,
    metavar="KEY,...",
    callback=split_commas,
    help=f"Add up for each {', '.join(KEYS[:-1])} or {KEYS[-1]} (CPUs of a job). Default: month.",
)
@filter_options
@click.option("--sort", metavar="[-]COLUMN", help="Sort by a column name. A leading - puts the largest first.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Show only the first N rows.")
@html_option()
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    by: tuple[str, ...],
    sort: str | None,
    limit: int | None,
    html: Path | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
    **filters: Any,
) -> int:
    """Add up the hours that jobs were given, with waits, utilisation, energy and cost.

    A job that crosses the end of a period is split. Periods are those of the time zone. Utilisation (UTIL) is a row's
    share of the whole cluster's capacity. --html writes a report that names no users, unless you add --by user.

    \b
    Examples:
      jobspool usage --by month,account -S 2026 -E 2027
      jobspool usage --by user -A physics -S 30d
      jobspool usage -S 2026 -E 2027 --html 2026.html
    """
    if html and (sort or limit or output.columns or not output.is_table):
        raise click.UsageError("--html cannot be used with --sort, --limit, --format or -o")
    keys = checked_keys(by)
    query, job_filter = make_query(site.config, clusters, start, end), job_filter_of(site.config, **filters)
    source = open_jobs(site)
    query = source.with_range(query, whole_months=True)
    if html:
        from collector.render.html.page import write_page
        from collector.render.html.usage import usage_page

        report = UsageReport(source, query, job_filter, site.zone)
        write_page(html, usage_page(report, keys, job_filter, site.config, site.zone), source.description)
        return exit_code_of(source)
    keys = keys or ("month",)
    fields, columns = (*keys, *Figures.__struct_fields__), [*key_columns(keys), *FIGURES]
    order = SortOrder.parse(field_of_header(sort, columns), fields) if sort else None
    found = UsageReport(source, query, job_filter, site.zone, read_once=True).rows(*keys)
    shown = [row.as_dict() for row in (sorted_rows(found, order) if order else found)[:limit]]
    output.print_rows(shown, fields, always_showing(order.field if order else None, columns), if_empty="No jobs match")
    if output.is_table and not output.columns:
        _log_notes([row.figures for row in found], source.knows_nodes)
    return exit_code_of(source)


def _log_notes(rows: list[Figures], knows_nodes: bool) -> None:
    if knows_nodes and any(row.utilisation is None for row in rows):
        logging.info("Utilisation is unknown where the cluster's size was not recorded. See [capacity] in the config")
    for note in energy_notes(rows):
        logging.info("%s", note)

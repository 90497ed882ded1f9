"""`jobspool jobs`."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click
import msgspec

from collector.archive.filters import make_query
from collector.archive.reader import Archive
from collector.cli.job_filters import filter_options, job_filter_of
from collector.cli.options import (
    output_options,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_jobs
from collector.config.site import Site
from collector.jobs.periods import Calendar
from collector.jobs.row_sets import Rows
from collector.jobs.selection import SortOrder
from collector.jobs.stats import JobStats
from collector.jobs.sums import Sums
from collector.jobs.totals import Total, totals_of
from collector.render import job_tables
from collector.render.columns import always_showing, field_of_header
from collector.render.output import Output, print_lines
from spool.query import Query
from spool.records.names import printable


def _total_rows(listing: Rows, query: Query, by: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield each total's fields, after the values that it was grouped by."""
    sums = Sums(Calendar(query), by)
    listing.add_to(sums)
    for total, values in totals_of(sums):
        amounts = msgspec.structs.asdict(total)
        del amounts["group"]
        yield dict(zip(by, values, strict=True)) | amounts


def _print_xdmod(archive: Archive, rows: Iterable[JobStats]) -> None:
    """Print the Slurm jobs that have ended."""
    from collector.history.xdmod import EndedAttempt, xdmod_lines

    by_cluster: dict[str, set[EndedAttempt]] = defaultdict(set)
    for row in rows:
        if row.source == "slurm" and row.end_time:
            start = row.start_time.timestamp() if row.start_time else None
            by_cluster[row.cluster].add(EndedAttempt(row.job_id, start, row.end_time.timestamp()))
    for cluster, attempts in by_cluster.items():
        lines = xdmod_lines(archive, cluster, attempts)
        print_lines(map(printable, lines) if sys.stdout.isatty() else lines)


@click.command("jobs")
@filter_options
@click.option(
    "--by",
    multiple=True,
    type=click.Choice(["user", "account", "partition"]),
    help="Show totals for each user, account or partition. Can be repeated. `jobspool usage` has more keys.",
)
@click.option(
    "--sort",
    metavar="[-]COLUMN",
    help="Sort by a column name, or by cpu, memory or gpu (efficiency) or wasted (idle hours). "
    "A leading - puts the largest first.",
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Show only the first N rows.")
@range_options
@output_options("xdmod")
@site_options()
def command(
    site: Site,
    by: tuple[str, ...],
    sort: str | None,
    limit: int | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
    **filters: Any,
) -> int:
    """List jobs with their efficiency: the share of the allocated CPUs, memory and GPUs that they used.

    A requeued job has a row for each attempt, and an array one for each task. Without --from and --to, all known
    jobs are listed. With them, CPU-hours (CPU_H) and GPU-hours (GPU_H) count only the time in that range. Wasted hours
    are hours that a job had allocated but did not use.

    If you cannot read the archive, the jobs come from your self-service directory, or else from Slurm, which is asked
    only for recent jobs unless you give --from.

    \b
    Examples:
      jobspool jobs --me -S 7d --sort -wasted --limit 10
      jobspool jobs --outcome failed -o job,state,exit,waited,nodes
      jobspool jobs --by account -S 2026-03 -E 2026-04
      jobspool jobs -S yesterday -E today --format xdmod
    """
    if output.format == "xdmod" and (by or sort or limit or output.columns):
        raise click.UsageError("--format xdmod has fixed fields. It cannot be used with --by, --sort, --limit or -o")
    by = tuple(dict.fromkeys(by))
    field_names = (*by, *Total.__struct_fields__[1:]) if by else JobStats.__struct_fields__
    columns = job_tables.total_columns(*by) if by else job_tables.JOBS
    selectable = columns if by else job_tables.SELECTABLE_JOBS
    if by and sort and sort.lstrip("-") == "group":  # release 0.1 took this name for the key of --by
        sort = sort.replace("group", by[0])
    order = SortOrder.parse(field_of_header(sort, selectable), field_names) if sort else None
    query = make_query(site.config, clusters, start, end)
    job_filter = job_filter_of(site.config, **filters)
    source = open_jobs(site)
    if output.format == "xdmod":
        if source.archive is None:
            raise click.ClickException("--format xdmod needs read access to the archive")
        _print_xdmod(source.archive, source.listing(query, job_filter).jobs())
        return exit_code_of(source)
    query = source.with_range(query)
    listing = source.listing(query, job_filter)
    rows: Iterable[object]
    if by:
        totals = _total_rows(listing, query, by)
        rows = order.sort(totals) if order else totals
    else:
        rows = listing.jobs(order)
    shown_columns = always_showing(order.field if order else None, selectable if output.columns else columns)
    if not (source.knows_nodes or output.columns):
        shown_columns = [column for column in shown_columns if column.field != "coverage"]
    output.print_rows(itertools.islice(rows, limit), field_names, shown_columns, if_empty="No jobs match")
    return exit_code_of(source)

"""`jobspool jobs`."""

import itertools
from collections.abc import Iterable
from typing import Any

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.options import (
    node_option,
    output_options,
    pattern_option,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.jobs.listing import list_jobs, total_jobs
from collector.jobs.selection import LISTED_OUTCOMES, JobFilter, SortOrder, parse_efficiency, parse_patterns
from collector.jobs.stats import JobStats
from collector.jobs.totals import Total
from collector.render import job_tables
from collector.render.columns import Column, always_showing
from collector.render.output import Output


class Outcomes(click.Choice[str]):
    """One outcome or several with commas. Click only completes them, and `parse_patterns` checks them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value)


class Efficiency(click.ParamType[float]):
    """A percentage such as `30%`, or a fraction from 0 to 1."""

    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_efficiency(value)
        except ValueError as error:
            self.fail(str(error))


def _field_of_header(sort: str, columns: Iterable[Column]) -> str:
    """Replace a table header in the value of `--sort` by its field's name."""
    name = sort.lstrip("-")
    fields_by_header = {column.header: column.field for column in columns}
    return sort.removesuffix(name) + (fields_by_header.get(name.upper()) or name)


def _total_row(total: Total, group: str) -> dict[str, Any]:
    """Return a total's fields, with the first one named after what was grouped by."""
    values = msgspec.structs.asdict(total)
    return {group: values.pop("group")} | values


@click.command("jobs")
@pattern_option("-u", "--user", what="user")
@pattern_option("-A", "--account", what="account")
@pattern_option("-r", "--partition", what="partition")
@click.option("--name", multiple=True, metavar="GLOB", help="Only this job name. Can be repeated.")
@click.option(
    "--workflow", multiple=True, metavar="GLOB", help="Only this workflow: a DAG's directory. Can be repeated."
)
@click.option(
    "--outcome",
    multiple=True,
    type=Outcomes(LISTED_OUTCOMES, case_sensitive=False),
    metavar="OUTCOME",
    help=f"Only this outcome: {', '.join(LISTED_OUTCOMES)}. Slurm's COMPLETED is succeeded. Can be repeated.",
)
@node_option
@click.option("--min-efficiency", type=Efficiency(), help="Only jobs with at least this CPU efficiency, such as 30%.")
@click.option("--max-efficiency", type=Efficiency(), help="Only jobs with at most this CPU efficiency.")
@click.option("--max-memory-efficiency", type=Efficiency(), help="Only jobs with at most this memory efficiency.")
@click.option("--max-gpu-efficiency", type=Efficiency(), help="Only jobs with at most this GPU efficiency.")
@click.option(
    "--by", type=click.Choice(["user", "account", "partition"]), help="Show totals for each user, account or partition."
)
@click.option(
    "--sort",
    metavar="[-]COLUMN",
    help="Sort by a column name, or by cpu, memory or gpu (efficiency) or wasted (idle hours). "
    "A leading - puts the largest first.",
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Show only the first N rows.")
@range_options
@output_options()
@site_options()
def command(
    site: Site,
    nodes: tuple[str, ...],
    min_efficiency: float | None,
    max_efficiency: float | None,
    max_memory_efficiency: float | None,
    max_gpu_efficiency: float | None,
    by: str | None,
    sort: str | None,
    limit: int | None,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    output: Output,
    **patterns: tuple[str, ...],
) -> int:
    """List jobs with their efficiency: the share of the allocated CPUs, memory and GPUs that they used.

    A requeued job has a row for each attempt, and an array one for each task. Without --from and --to, the whole
    archive is read. With them, CPU-hours (CPU_H) and GPU-hours (GPU_H) count only the time in that range. Wasted hours
    are hours that a job had allocated but did not use.

    \b
    Examples:
      jobspool jobs -u ann -S 7d --sort -wasted --limit 10
      jobspool jobs --outcome failed -o job,state,exit,waited,nodes
      jobspool jobs --by account -S 2026-03 -E 2026-04
    """
    field_names = (Total if by else JobStats).__struct_fields__
    columns = job_tables.total_columns(by) if by else job_tables.JOBS
    order = SortOrder.parse(_field_of_header(sort, columns), field_names, by) if sort else None
    query = make_query(site.config, clusters, start, end)
    job_filter = JobFilter(
        patterns=parse_patterns(patterns),
        nodes=make_query(site.config, nodes=nodes).nodes,
        min_cpu_efficiency=min_efficiency,
        max_cpu_efficiency=max_efficiency,
        max_memory_efficiency=max_memory_efficiency,
        max_gpu_efficiency=max_gpu_efficiency,
    )
    archive = open_archive(site)
    rows: Iterable[object]
    if by:
        totals = total_jobs(archive, query, by, job_filter)
        rows = (_total_row(total, by) for total in (order.sort(totals) if order else totals))
        field_names = (by, *field_names[1:])
        columns = job_tables.total_columns(by, field=by)
    else:
        rows = list_jobs(archive, query, job_filter, order)
    shown_columns = always_showing(order.field if order else None, columns)
    output.print_rows(itertools.islice(rows, limit), field_names, shown_columns, if_empty="No jobs match")
    return exit_code_of(archive)

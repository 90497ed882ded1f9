import itertools
import logging
from collections.abc import Iterable
from typing import Any

import click
import msgspec

from collector.archive.filters import make_query
from collector.cli.options import format_option, node_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.formatting import amount
from collector.jobs.many_jobs import Total, figures_of, scan_jobs, totals
from collector.jobs.runs import REVOKED
from collector.jobs.selection import JobFilter, SortOrder
from collector.jobs.stats import JobStats
from collector.lifecycle.summary import OUTCOMES
from collector.render import job_summary as summary
from collector.render.output import print_rows
from collector.render.terminal import aligned

_OUTCOMES = [outcome for outcome in OUTCOMES if outcome != REVOKED]


class Share(click.ParamType[float]):
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = float(str(value).removesuffix("%"))
        except ValueError:
            number = -1
        if not 0 <= number <= (1e6 if str(value).endswith("%") else 1):
            self.fail(f"{value!r} is no share. Give 30% or 0.3.")
        return number / 100 if str(value).endswith("%") else number


def _print_table(rows: list[Any], by: str | None) -> None:
    if not rows:
        logging.info("no job matches")
    elif by:
        print("\n".join(aligned([(by.title(), *summary.TOTAL_HEADS), *map(summary.total_cells, rows)], range(1, 12))))
    else:
        skipped = int(len({row.cluster for row in rows}) == 1)
        heads = ["Cluster", *summary.JOB_HEADS, "Used core-h", "Wasted"]
        cells = (
            [r.cluster, *summary.job_cells(r), amount(r.used_core_hours), amount(r.wasted_core_hours)] for r in rows
        )
        print("\n".join(aligned([line[skipped:] for line in (heads, *cells)], range(6 - skipped, 14))))


@click.command("jobs")
@site_options()
@click.option("--user", multiple=True, metavar="GLOB", help="Only this user. Repeatable, like the next five.")
@click.option("--account", multiple=True, metavar="GLOB", help="Only this account.")
@click.option("--partition", multiple=True, metavar="GLOB", help="Only this partition.")
@click.option("--name", multiple=True, metavar="GLOB", help="Only jobs of this name.")
@click.option("--outcome", multiple=True, type=click.Choice(_OUTCOMES), help="Only this outcome.")
@node_option
@click.option("--min-efficiency", type=Share(), help="Only jobs that used at least this of their cores: 30% or 0.3.")
@click.option("--max-efficiency", type=Share(), help="Only jobs that used at most this of their cores.")
@click.option("--max-memory-efficiency", type=Share(), help="Likewise for memory.")
@click.option("--max-gpu-efficiency", type=Share(), help="Likewise for GPUs.")
@click.option("--by", type=click.Choice(["user", "account", "partition"]), help="Sum up used and wasted hours.")
@click.option("--sort", metavar="[-]COLUMN", help="Any column of the CSV, or cpu, memory, gpu, wasted. - descends.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N rows.")
@range_options
@format_option()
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
    form: str,
    **patterns: tuple[str, ...],
) -> int:
    """List the attempts that ran or waited in some time, with their efficiency. By default it reads everything.

    Core-hours and GPU-hours count only the time between --from and --to.
    """
    columns = (Total if by else JobStats).__struct_fields__
    order = SortOrder.parse(sort, columns, by) if sort else None
    query = make_query(site.config, clusters, start, end)
    job_filter = JobFilter(
        patterns=patterns,
        nodes=make_query(site.config, nodes=nodes).nodes,
        min_cpu_efficiency=min_efficiency,
        max_cpu_efficiency=max_efficiency,
        max_memory_efficiency=max_memory_efficiency,
        max_gpu_efficiency=max_gpu_efficiency,
    )
    archive = open_archive(site)
    rows: Iterable[Any] = filter(job_filter.matches, figures_of(archive, query, scan_jobs(archive, query)))
    rows = totals(rows, by) if by else rows
    rows = itertools.islice(order.sort(rows) if order else rows, limit)
    if form == "table":
        _print_table(list(rows), by)
    elif by:
        named = [by, *columns[1:]]
        print_rows((dict(zip(named, msgspec.structs.astuple(row), strict=True)) for row in rows), form, named)
    else:
        print_rows(rows, form, columns)
    return exit_code_of(archive)

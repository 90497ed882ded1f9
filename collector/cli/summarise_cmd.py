"""`jobspool summarise`."""

import logging
import math
import os

import click

from collector.archive.filters import make_query
from collector.archive.reader import Archive
from collector.cli.exit_codes import exit_code
from collector.cli.options import range_options, site_options
from collector.cli.remote_options import shard_option
from collector.config.site import Site
from collector.formatting import counted
from collector.service.summaries import update_all
from collector.summaries.rebuild import summarise_range
from spool.query import Shard


@click.command("summarise")
@range_options
@click.option("--rebuild", is_flag=True, help="Also make the summaries again that are up to date.")
@shard_option
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Use N processes. The default is one for each CPU."
)
@site_options(shows_progress=True)
def command(
    site: Site,
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    rebuild: bool,
    shard: Shard,
    workers: int | None,
) -> int:
    """Summarise the archived samples now, on all CPUs.

    The collector does this by itself, a little in each pass. This is faster after an upgrade or a large import, and can
    run beside the collector. Without a time range, --cluster or --shard, it also updates the query tables.

    \b
    Examples:
      jobspool summarise
      jobspool summarise --from 2026-01 --to 2026-07 --shard 3/16
    """
    query = make_query(site.config, clusters, start, end)
    report = summarise_range(Archive.of(site), query, shard, workers or len(os.sched_getaffinity(0)), rebuild)
    logging.info("Wrote %s", counted(report.records, "usage record"))
    is_everything = not (query.start or query.clusters) and query.end == math.inf and shard.count == 1
    return exit_code(report, *(update_all(site) if is_everything else ()))

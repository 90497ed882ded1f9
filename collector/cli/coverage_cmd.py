import logging
import math
import time
from dataclasses import fields

import click

from collector.cli.options import format_option, node_option, range_options, site_options
from collector.cli.reading import Reading, make_query, node_names
from collector.config.site import Site
from collector.health.coverage import Row, TimeRange, coverage, folded
from collector.health.spans import newest_hours
from collector.render.output import print_rows
from spool.query import Query
from spool.records.times import DAY, HOUR, rfc3339

_QUIET_SECONDS = 31 * DAY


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
    query, reading, now = (
        make_query(site, clusters, start, end, nodes=node_names(site, nodes)),
        Reading(site),
        time.time(),
    )
    ranges = {}
    for cluster, hour in sorted(newest_hours(site, now).items()):
        if query.wants_cluster(cluster):
            # Of a cluster that has long been quiet, such as an imported one, the hours since are left out.
            live = (hour + 1) * HOUR > now - (DAY if start is None else _QUIET_SECONDS)
            last = query.end if query.end < math.inf else now if live else (hour + 1) * HOUR
            if query.end == math.inf and not live:
                logging.warning("%s has no records after %s; add --to now for the time since", cluster, rfc3339(last))
            first = (min(last, now) - 1) // HOUR * HOUR - DAY + HOUR if start is None else start
            ranges[cluster] = TimeRange(first, last)
    wanted = Query(nodes=query.nodes)
    rows = [
        row
        for row in coverage(site, ranges, reading.records, now)
        if wanted.wants_node(row.node or "") and (not gaps or row.missing or row.late or row.rejected)
    ]
    columns = [field.name for field in fields(Row)]
    table = columns if len({row.cluster for row in rows}) > 1 else columns[1:]
    print_rows(folded(rows) if form == "table" else rows, form, columns, table)
    return reading.exit_code

import time
from pathlib import Path

import click

from collector.archive.reader import Source
from collector.cli.options import html_option, range_options, site_options
from collector.cli.reading import Reading, make_query
from collector.config.site import Site


@click.command("report")
@site_options()
@html_option(required=True)
@range_options
def command(site: Site, html: Path, clusters: tuple[str, ...], start: float | None, end: float | None) -> int:
    """Write a page about a cluster: its use, node states, queue, most wasteful jobs and coverage.

    By default it covers the last week of which there are records.
    """
    from collector.cluster.overview import overview_of
    from collector.render.html.cluster import cluster_page
    from collector.render.html.page import write_page

    reading = Reading(site)
    source = Source(site, time.time(), reading.complain)
    write_page(html, cluster_page(overview_of(source, make_query(site, clusters, start, end))))
    return reading.exit_code

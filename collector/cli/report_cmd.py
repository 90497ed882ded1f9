from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.options import html_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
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

    archive = open_archive(site)
    write_page(html, cluster_page(overview_of(archive, make_query(site.config, clusters, start, end))))
    return exit_code_of(archive)

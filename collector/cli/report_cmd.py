"""`jobspool report`."""

from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.options import html_option, range_options, site_options
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site


@click.command("report")
@html_option(required=True)
@range_options
@site_options()
def command(site: Site, html: Path, clusters: tuple[str, ...], start: float | None, end: float | None) -> int:
    """Write an HTML report on a cluster: utilisation, outages, the queue, the most wasteful jobs and missing data.

    Without --from and --to, it covers the 7 days up to the newest record. Needs: pip install '.[html]'

    \b
    Example:
      jobspool report --html march.html -S 2026-03 -E 2026-04
    """
    from collector.cluster.overview import overview_of
    from collector.render.html.cluster import cluster_page
    from collector.render.html.page import write_page

    archive = open_archive(site)
    overview = overview_of(archive, make_query(site.config, clusters, start, end))
    write_page(html, cluster_page(overview, site.zone))
    return exit_code_of(archive)

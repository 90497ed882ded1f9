import click

from collector.cli.options import DONE, site_options, timezone_option
from collector.config.site import Site
from collector.service.serve import serve


@click.command("serve")
@site_options(writes=True)
@timezone_option
def command(site: Site, timezone: str | None) -> int:
    """Poll, follow and merge on the config's schedules, until SIGTERM."""
    serve(site, timezone)
    return DONE

import click

from collector.cli.options import DONE, site_options
from collector.config.site import Site
from collector.service.serve import serve


@click.command("serve")
@site_options(writes=True)
def command(site: Site) -> int:
    """Poll, follow and merge on the config's schedules, until SIGTERM."""
    serve(site)
    return DONE

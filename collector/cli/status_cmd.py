import time

import click

from collector.cli.options import DONE, format_option, site_options
from collector.cli.output import print_rows
from collector.config.site import Site
from collector.service.status import status


@click.command("status")
@site_options()
@format_option()
def command(site: Site, form: str) -> int:
    """Show each source's last pass, the archive, what waits in the spool, and what was refused."""
    print_rows(status(site, time.time()), form, ("item", "state", "time", "count", "detail"))
    return DONE

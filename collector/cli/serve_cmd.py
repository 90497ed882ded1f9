"""`jobspool serve`."""

import click

from collector.cli.exit_codes import DONE
from collector.cli.options import log_timezone_option, site_options
from collector.config.site import Site
from collector.service.serve import serve


@click.command("serve")
@log_timezone_option
@site_options(writes=True)
def command(site: Site, timezone: str | None) -> int:
    """Run the collector continuously: poll Slurm, read logs and update the archive at the intervals in the config.

    This is the alternative to running `jobspool collect` from a timer. SIGHUP reloads the config, and SIGTERM stops it.

    \b
    Example:
      jobspool serve --config /etc/jobspool/jobspool.toml
    """
    serve(site, timezone)
    return DONE

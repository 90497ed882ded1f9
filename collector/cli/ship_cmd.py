"""`jobspool ship`."""

from dataclasses import replace

import click

from collector.cli.exit_codes import exit_code
from collector.cli.options import own_node_option, site_options
from collector.config.site import Site
from collector.node.once import ship_once


@click.command("ship")
@own_node_option
@site_options(writes=True)
def command(site: Site, node: str | None) -> int:
    """Move the records in this machine's outbox, a local directory, to the shared spool.

    The agent does this itself. Run it from a timer on a machine that has the Slurm hook but no agent.

    \b
    Example:
      jobspool ship --config /etc/jobspool/jobspool.toml
    """
    return exit_code(ship_once(replace(site, node_option=node)))

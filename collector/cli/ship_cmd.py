from dataclasses import replace

import click

from collector.cli.node_options import own_node_option
from collector.cli.options import exit_code, site_options
from collector.config.site import Site
from collector.node.once import ship_once


@click.command("ship")
@site_options(writes=True)
@own_node_option
def command(site: Site, node: str | None) -> int:
    """Move the outbox to the spool. Run it from a timer on a machine that has hooks and no agent."""
    return exit_code(ship_once(replace(site, node_option=node)))

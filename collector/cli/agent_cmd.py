"""`jobspool agent`."""

from dataclasses import replace

import click

from collector.cli.exit_codes import DONE
from collector.cli.options import own_node_option, sampler_option, site_options
from collector.config.site import Site
from collector.node.agent import run_agent
from collector.node.plan import make_plans
from collector.units import Seconds


@click.command("agent")
@click.option(
    "--interval",
    type=Seconds.parse,
    metavar="DURATION",
    help="Time between samples, such as 30s. Default: `agent.interval` in the config.",
)
@sampler_option
@own_node_option
@site_options(writes=True)
def command(site: Site, node: str | None, samplers: tuple[str, ...], interval: float | None) -> int:
    """Sample this machine's processes and resources continuously, and send the records to the spool.

    Run it as a service on every compute node. SIGHUP reloads the config, and SIGTERM stops it.

    \b
    Example:
      jobspool agent --interval 30s --sampler 'netdev interval=10s'
    """
    run_agent(replace(site, node_option=node), lambda current: make_plans(current.config, samplers, interval))
    return DONE

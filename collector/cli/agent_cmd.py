from dataclasses import replace

import click

from collector.cli.node_options import own_node_option, sampler_option
from collector.cli.options import DONE, site_options
from collector.config.site import Site
from collector.node.agent import run_agent
from collector.node.plan import make_plans
from collector.units import Seconds


@click.command("agent")
@site_options(writes=True)
@own_node_option
@sampler_option
@click.option("--interval", type=Seconds.parse, metavar="DURATION", help="In place of agent.interval, as in 30s.")
def command(site: Site, node: str | None, samplers: tuple[str, ...], interval: float | None) -> int:
    """Sample this machine on a schedule, and ship the samples, until SIGTERM. SIGHUP reads the config again."""
    run_agent(replace(site, node_option=node), lambda current: make_plans(current.config, samplers, interval))
    return DONE

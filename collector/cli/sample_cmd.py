"""`jobspool sample`."""

import sys
from dataclasses import replace

import click

from collector.cli.exit_codes import exit_code
from collector.cli.options import own_node_option, sampler_option, site_options
from collector.config.site import Site
from collector.node.once import sample_once, ship_once
from collector.node.plan import make_plans


@click.command("sample")
@click.option("--stdout", is_flag=True, help="Print the records instead of sending them to the spool.")
@sampler_option
@own_node_option
@site_options(writes=True)
def command(site: Site, node: str | None, samplers: tuple[str, ...], stdout: bool) -> int:
    """Sample this machine's processes and resources once, and send the records to the spool.

    \b
    Example:
      jobspool sample --stdout --sampler meminfo
    """
    site = replace(site, node_option=node)
    plans = make_plans(site.config, samplers)
    if stdout:  # the kernel log's sampler writes its position to a file
        plans.pop("kmsg", None)
    records, report = sample_once(site, plans)
    if stdout:
        sys.stdout.buffer.writelines(record.line + b"\n" for record in records)
        return exit_code(report)
    return exit_code(report, ship_once(site, records))

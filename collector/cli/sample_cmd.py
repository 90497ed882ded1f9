import sys
from dataclasses import replace

import click

from collector.cli.node_options import own_node_option, sampler_option
from collector.cli.options import exit_code, site_options
from collector.config.site import Site
from collector.node.once import sample_once, ship_once
from collector.node.plan import make_plans


@click.command("sample")
@site_options(writes=True)
@own_node_option
@sampler_option
@click.option("--stdout", is_flag=True, help="Print the records, and write no file.")
def command(site: Site, node: str | None, samplers: tuple[str, ...], stdout: bool) -> int:
    """Run each sampler once, and ship the records to the spool."""
    site = replace(site, node_option=node)
    plans = make_plans(site.config, samplers)
    if stdout:  # reading the kernel's log moves a cursor
        plans.pop("kmsg", None)
    records, report = sample_once(site, plans)
    if stdout:
        sys.stdout.buffer.writelines(record.line + b"\n" for record in records)
        return exit_code(report)
    return exit_code(report, ship_once(site, records))

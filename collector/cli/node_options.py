"""Options of the commands that run on a node."""

import click

own_node_option = click.option("--node", metavar="NAME", help="This machine's name in its records.")
sampler_option = click.option(
    "--sampler",
    "samplers",
    multiple=True,
    metavar="'NAME [KEY=VALUE ...]'",
    help="Also run this sampler, or change its keys. Repeatable.",
)

"""Options for reaching an export by SFTP or S3, and for splitting work into shards."""

import os
import re
from collections.abc import Callable

import click

from collector.cli.options import F, combined
from spool.query import Shard


def absolute_path(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    """An option's callback. A path in an option starts at the current directory, not at the config file's."""
    if path == "":  # an unset shell variable must not silently mean "no key"
        raise click.BadParameter("the path is empty")
    return path and os.path.abspath(path)


def file_option(name: str, text: str, metavar: str = "FILE") -> Callable[[F], F]:
    return click.option(name, metavar=metavar, callback=absolute_path, help=text)


remote_options = combined(
    file_option("--ssh-key", "Private key for SFTP. Default: the keys in ssh-agent."),
    file_option("--known-hosts", "SSH host keys for SFTP. Default: ~/.ssh/known_hosts."),
    click.option("--endpoint", metavar="URL", help="URL of the S3 server. Default: Amazon S3."),
    file_option("--rclone-config", "rclone config file that defines the remote."),
)


def _parse_shard(_: click.Context, __: click.Parameter, text: str | None) -> Shard:
    match = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text or "0/1")
    if match is None or int(match[1]) > int(match[2]):
        raise click.BadParameter(f"{text!r}. Use I/N, with I from 1 to N, or from 0 to N - 1")
    number, count = int(match[1]), int(match[2])
    return Shard(number % count, count)


shard_option = click.option(
    "--shard",
    metavar="I/N",
    callback=_parse_shard,
    help="Do only one share of the work, so that several processes can split it: 1/4, 2/4, 3/4 or 4/4.",
)

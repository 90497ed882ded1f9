"""Options for reaching an export by SFTP or S3, and for splitting work."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from spool.query import Shard

F = TypeVar("F", bound=Callable[..., Any])


def absolute(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    """A path on the command line starts here, and not at the config's directory."""
    if path == "":  # as an unset variable gives: it must not pass for no key at all
        raise click.BadParameter("it is empty")
    return path and os.path.abspath(path)


def remote_options(function: F) -> F:
    for option in (
        click.option("--rclone-config", metavar="FILE", callback=absolute, help="Where rclone's remotes are defined."),
        click.option("--endpoint", metavar="URL", help="The S3 server, if it is not Amazon's."),
        click.option(
            "--known-hosts", metavar="FILE", callback=absolute, help="Host keys; by default ~/.ssh/known_hosts."
        ),
        click.option("--ssh-key", metavar="FILE", callback=absolute, help="For SFTP; by default ssh-agent's."),
    ):
        function = option(function)
    return function


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> Shard:
    match = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text or "0/1")
    if match is None or int(match[1]) > int(match[2]):
        raise click.BadParameter(f"{text!r} is not I/N, with I from 1 to N, or from 0 to N - 1")
    return Shard(int(match[1]) % int(match[2]), int(match[2]))


shard_option = click.option("--shard", metavar="I/N", callback=_shard, help="Only the I-th of N shares of the hours.")

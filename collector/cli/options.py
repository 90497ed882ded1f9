"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from collector.config.site import Site
from collector.times import parse_time
from spool.records.kinds import kinds_named
from spool.report import Report

F = TypeVar("F", bound=Callable[..., Any])

DONE, FAILED, PARTLY = 0, 1, 3


def exit_code(*reports: Report) -> int:
    return PARTLY if any(report.problems or report.rejected for report in reports) else DONE


def site_options(*, writes: bool = False) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Gives the command a `Site` as its first argument. One that `writes` records can name the cluster."""

    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        @click.option("--root", type=click.Path(path_type=Path, file_okay=False), help="The directory of all files.")
        @click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="The config file.")
        @functools.wraps(function)
        def command(root: Path | None, config: Path | None, own_cluster: str | None = None, **options: Any) -> int:
            return function(Site.find(root, config, own_cluster), **options)

        named = click.option("--cluster", "own_cluster", metavar="NAME", help="The cluster of records that name none.")
        return named(command) if writes else command

    return decorate


class Time(click.ParamType[float]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_time(str(value))
        except ValueError as error:
            self.fail(str(error))


timezone_option = click.option(
    "--timezone", metavar="ZONE", help="The zone of logs' times that have none. By default this machine's."
)


def format_option(*extra: str, default: str | None = "table") -> Callable[[F], F]:
    choice = click.Choice(["table", "json", "csv", *extra])
    return click.option("--format", "form", type=choice, default=default, help="json is JSON Lines, an object a row.")


def range_options(function: F) -> F:
    for option in (
        click.option("--to", "end", type=Time(), help="Up to, not including, this time."),
        click.option("--from", "start", type=Time(), help="From this time: RFC 3339, a UTC date, or 90m, 2h, 7d ago."),
        click.option("--cluster", "clusters", multiple=True, metavar="NAME", help="Only this cluster. Repeatable."),
    ):
        function = option(function)
    return function


node_option = click.option(
    "--node", "nodes", multiple=True, metavar="NODES", help="Only these nodes, as in c[1-4]. Repeatable."
)


def html_option(required: bool = False) -> Callable[[F], F]:
    kind = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
    return click.option("--html", type=kind, required=required, help="Write a page that opens with no network.")


def type_option(text: str = "Only this record type.") -> Callable[[F], F]:
    def spelt(ctx: click.Context, param: click.Parameter, value: tuple[str, ...]) -> tuple[str, ...]:
        return kinds_named(value)

    return click.option("--type", "kinds", multiple=True, metavar="TYPE", callback=spelt, help=f"{text} Repeatable.")

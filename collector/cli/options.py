"""Options that several commands share. The short ones are those of `sacct`."""

import functools
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click

from collector.config.site import Site
from collector.render.output import Output
from collector.render.progress import progress_display
from collector.render.terminal import Terminal
from collector.times import parse_time
from spool.errors import UsageError
from spool.progress import displayed_by
from spool.records.kinds import kinds_named

F = TypeVar("F", bound=Callable[..., Any])
CommandFunction = Callable[..., int]

INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def combined(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds all these options, in this order."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


@dataclass(frozen=True)
class _TimeText:
    """The text of a time option. It can be read only once the config has given the time zone."""

    text: str
    option: str


class Time(click.ParamType[_TimeText]):
    """A time. `site_options` passes it to the command as seconds since the epoch."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> _TimeText:
        return _TimeText(str(value), max(param.opts, key=len) if param else "")


def site_options(*, writes: bool = False, shows_progress: bool = False) -> Callable[[CommandFunction], CommandFunction]:
    """Add `--root` and `--config`, and pass the command a `Site` as its first argument.

    A command that `writes` records also gets `--cluster`. The options that depend on the site are completed here too:
    each `Time` becomes a number, and `--format` and `--columns` become the argument `output`.
    """

    def decorate(function: CommandFunction) -> CommandFunction:
        @functools.wraps(function)
        def command(root: Path | None, config: Path | None, **options: Any) -> int:
            site = Site.find(root, config, options.pop("own_cluster", None))
            site = replace(site, zone_option=options.pop("tz", None))
            for name, value in options.items():
                if isinstance(value, _TimeText):
                    options[name] = _seconds(value, site)
            if "format" in options:
                terminal = Terminal.of_stdout(site.zone)
                options["output"] = Output(options.pop("format"), options.pop("columns"), terminal)
            with displayed_by(progress_display()) if shows_progress else nullcontext():
                return function(site, **options)

        cluster_options = [_cluster_of_new_records_option] if writes else []
        return combined(*cluster_options, _root_option, _config_option)(command)

    return decorate


def _seconds(time: _TimeText, site: Site) -> float:
    try:
        return parse_time(time.text, site.zone)
    except ValueError as error:
        raise UsageError(f"{time.option}: {error}") from None


def split_commas(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """An option's callback, so that `-u ann,bob` means `-u ann -u bob`. A comma in parentheses separates nothing."""
    parts = (part.strip() for value in values for part in re.split(r",(?![^()]*\))", value))
    return tuple(filter(None, parts))


def _split_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Like `split_commas`, but keep a value that is empty. An unset shell variable must not select everything."""
    return split_commas(context, option, values) or values


def _with_comma_parts(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Like `split_commas`, but keep the whole values too, since a comma can be part of a name."""
    return tuple(dict.fromkeys(values + split_commas(context, option, values)))


_root_option = click.option(
    "--root",
    type=click.Path(path_type=Path, file_okay=False, readable=False),
    metavar="DIR",
    help="jobspool's data directory. Default: $JOBSPOOL_ROOT, `root` in the config, or ~/.local/state/jobspool.",
)
_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Config file. Default: $JOBSPOOL_CONFIG, or /etc/jobspool/jobspool.toml.",
)
_cluster_of_new_records_option = click.option(
    "--cluster",
    "own_cluster",
    metavar="NAME",
    help="This cluster's name. Default: from the config, from Slurm, or the host name.",
)

tz_option = click.option(
    "--tz",
    metavar="ZONE",
    help="Time zone of the times that you give and that are shown: Europe/Oslo, -08:00 or local. "
    "Default: `timezone` in the config, or UTC.",
)
log_timezone_option = click.option(
    "--timezone",
    metavar="ZONE",
    help="Time zone of log timestamps that do not include one. "
    "Default: `follow.timezone` in the config, or this machine's.",
)
cluster_option = click.option(
    "-M",
    "--cluster",
    "clusters",
    multiple=True,
    metavar="NAME",
    callback=_split_names,
    help="Only this cluster. Can be repeated.",
)
range_options = combined(
    click.option(
        "-S",
        "--from",
        "start",
        type=Time(),
        help="Start of the time range: 2026-03-01T07:15, 2026-03-01, 2026-03, 07:15, today, yesterday, "
        "or a time ago, such as 30m, 2h, 7d or 6mo (months).",
    ),
    click.option("-E", "--to", "end", type=Time(), help="End of the time range (exclusive). Same formats as --from."),
    tz_option,
    cluster_option,
)
node_option = click.option(
    "-N", "--node", "nodes", multiple=True, metavar="NODES", help="Only these nodes, such as c[1-4]. Can be repeated."
)
own_node_option = click.option(
    "--node", metavar="NAME", help="This machine's name. Default: `node` in the config, or the host name."
)
sampler_option = click.option(
    "--sampler",
    "samplers",
    multiple=True,
    metavar="'NAME [KEY=VALUE ...]'",
    help="Add a sampler (a source of metrics, such as meminfo or netdev), or change its settings. Can be repeated.",
)


def pattern_option(*names: str, what: str) -> Callable[[F], F]:
    """Return a repeatable filter that takes globs."""
    text = f"Only this {what}. Can be repeated."
    return click.option(*names, multiple=True, metavar="GLOB", callback=_with_comma_parts, help=text)


def output_options(*extra_formats: str, default: str | None = "table") -> Callable[[F], F]:
    """Return `--format` and `--columns`."""
    formats = click.Choice(["table", "json", "csv", *extra_formats])
    return combined(
        click.option("--format", type=formats, default=default, help="Output format. json prints one object per line."),
        click.option(
            "-o",
            "--columns",
            multiple=True,
            metavar="NAME,...",
            callback=split_commas,
            help="Show only these columns. Use the column names of the table or of --format csv.",
        ),
    )


def html_option(*, required: bool = False) -> Callable[[F], F]:
    path = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
    text = "Write a self-contained HTML page to this file. Use - for standard output."
    return click.option("--html", type=path, metavar="FILE", required=required, help=text)


def type_option(text: str = "Only this record type, such as sample, jobs or hardware.") -> Callable[[F], F]:
    def standard_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
        return kinds_named(values)

    return click.option(
        "--type", "kinds", multiple=True, metavar="TYPE", callback=standard_names, help=f"{text} Can be repeated."
    )

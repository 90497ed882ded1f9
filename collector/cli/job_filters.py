"""The options that select jobs, for `jobs` and `usage`."""

from typing import Any

import click

from collector.archive.filters import make_query
from collector.cli.options import combined, node_option, pattern_option
from collector.config.schema import Config
from collector.jobs.selection import LISTED_OUTCOMES, JobFilter, own_name_patterns, parse_efficiency, parse_patterns


class Outcomes(click.Choice[str]):
    """One outcome or several with commas. Click only completes them, and `parse_patterns` checks them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value)


class Efficiency(click.ParamType[float]):
    """A percentage such as `30%`, or a fraction from 0 to 1."""

    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_efficiency(value)
        except ValueError as error:
            self.fail(str(error))


filter_options = combined(
    click.option("--me", is_flag=True, help="Only your own jobs."),
    pattern_option("-u", "--user", what="user"),
    pattern_option("-A", "--account", what="account"),
    pattern_option("-r", "--partition", what="partition"),
    click.option("--name", multiple=True, metavar="GLOB", help="Only this job name. Can be repeated."),
    click.option(
        "--workflow", multiple=True, metavar="GLOB", help="Only this workflow: a DAG's directory. Can be repeated."
    ),
    click.option(
        "--outcome",
        multiple=True,
        type=Outcomes(LISTED_OUTCOMES, case_sensitive=False),
        metavar="OUTCOME",
        help=f"Only this outcome: {', '.join(LISTED_OUTCOMES)}. Slurm's COMPLETED is succeeded. Can be repeated.",
    ),
    node_option,
    click.option(
        "--min-efficiency", type=Efficiency(), help="Only jobs with at least this CPU efficiency, such as 30%."
    ),
    click.option("--max-efficiency", type=Efficiency(), help="Only jobs with at most this CPU efficiency."),
    click.option("--max-memory-efficiency", type=Efficiency(), help="Only jobs with at most this memory efficiency."),
    click.option("--max-gpu-efficiency", type=Efficiency(), help="Only jobs with at most this GPU efficiency."),
)


def job_filter_of(
    config: Config,
    me: bool,
    nodes: tuple[str, ...],
    min_efficiency: float | None,
    max_efficiency: float | None,
    max_memory_efficiency: float | None,
    max_gpu_efficiency: float | None,
    **patterns: tuple[str, ...],
) -> JobFilter:
    """Return the filter for the values of `filter_options`."""
    parsed = parse_patterns(patterns)
    if me and parsed["user"]:
        raise click.UsageError("--me cannot be used with --user")
    if me:
        parsed["user"] = own_name_patterns()
    return JobFilter(
        patterns=parsed,
        nodes=make_query(config, nodes=nodes).nodes,
        min_cpu_efficiency=min_efficiency,
        max_cpu_efficiency=max_efficiency,
        max_memory_efficiency=max_memory_efficiency,
        max_gpu_efficiency=max_gpu_efficiency,
    )

"""`jobspool demo`."""

import time
from pathlib import Path

import click

from collector.cli.exit_codes import DONE
from collector.demo.fill import fill_root
from collector.demo.summary import summary_lines
from collector.render.output import print_lines


@click.command("demo")
@click.option(
    "--root",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="A new or empty directory for the generated data.",
)
@click.option("--seed", type=int, default=1, metavar="N", help="Another number gives other jobs. Default: 1.")
def command(root: Path, seed: int) -> int:
    """Fill a directory with two days of a small generated cluster, to try jobspool without Slurm.

    The cluster has ordinary jobs, failed jobs, jobs that waste resources, a node failure and a gap in its samples. The
    command lists them, and suggests what to try. It reads no config, does not call Slurm, and measures nothing.

    \b
    Example:
      jobspool demo --root demo
    """
    now = int(time.time())
    print_lines(summary_lines(fill_root(root, now, seed), root, now))
    return DONE

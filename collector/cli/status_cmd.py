"""`jobspool status`."""

import sys
import time

import click

from collector.cli.exit_codes import DONE
from collector.cli.options import output_options, site_options, tz_option
from collector.config.site import Site
from collector.formatting import counted
from collector.health import status as health
from collector.render import tables
from collector.render.output import Output
from spool.records.names import printable

_FIELDS = ("item", "state", "time", "last_success", "count", "detail")
#: The index of each is its exit code.
_NAGIOS_STATES = ("OK", "WARNING", "CRITICAL")
_MAX_NAGIOS_PROBLEMS = 5


def _problem_text(row: health.StatusRow) -> str:
    has_count = row.count and row.time is None  # a task's count of records is not about its problem
    return f"{row.item} ({row.count}): {row.detail}" if has_count else f"{row.item}: {row.detail}"


def _print_nagios_line(status: health.Status) -> int:
    """Print the one line of a Nagios plugin, and return its exit code."""
    failures = [row for row in status.rows if row.state == health.FAILED]
    warnings = [row for row in status.rows if row.state == health.WARNING]
    state = "OK"
    text = f"{counted(len(status.sources), 'task')} working, {counted(len(status.nodes.reporting), 'node')} reporting"
    if problems := failures + warnings:
        state = "CRITICAL" if failures else "WARNING"
        text = "; ".join(map(_problem_text, problems[:_MAX_NAGIOS_PROBLEMS]))
    metrics = {
        "spool_files": status.spool_files,
        "overdue_files": status.overdue_files,
        "rejected": status.rejected,
        "silent_nodes": len(status.nodes.silent),
    }
    performance_data = " ".join(f"{name}={value}" for name, value in metrics.items())
    print(f"JOBSPOOL {state} - {printable(text).replace('|', '/')} | {performance_data}")
    return _NAGIOS_STATES.index(state)


@click.command("status")
@click.option(
    "--check",
    is_flag=True,
    help="Act as a Nagios plugin: print one line, and exit with 0 (OK), 1 (warning) or 2 (critical).",
)
@tz_option
@output_options("prometheus")
@site_options(writes=True)
def command(site: Site, check: bool, output: Output) -> int:
    """Show whether collection is working.

    The first rows are the collector's tasks, such as squeue and sacct (polling Slurm), merge (archiving the spool) and
    index (of jobs). Their COUNT is the number of records in the last run. The other rows show the archive, files that
    wait in the spool, nodes that have stopped sending samples, and rejected input.

    Without --check, the exit code is 0 even if a row shows a failure.

    \b
    Examples:
      jobspool status
      jobspool status --check
    """
    status = health.Status(site, time.time())
    if check:
        return _print_nagios_line(status)
    if output.format == "prometheus":
        from collector.health.prometheus import exposition

        sys.stdout.buffer.write(exposition(status))
    else:
        output.print_rows(status.rows, _FIELDS, tables.STATUS)
    return DONE

from pathlib import Path

import click

from collector.cli.options import exit_code, format_option, site_options
from collector.cli.output import print_rows
from collector.cli.reading import Reading
from collector.config.site import Site
from collector.lifecycle.attempts import attempts_of_events, current, events_of_file
from collector.lifecycle.logs import JobLogs
from spool.query import Query
from spool.records.decode import decode
from spool.records.lifecycle import Lifecycle
from spool.report import Report

_TABLE = ("name", "job_id", "attempt", "outcome", "exit_code", "signal", "submit_time", "queue_seconds", "run_seconds")
_COLUMNS = [name for name in Lifecycle.__struct_fields__ if name != "events"]


@click.command("lifecycle")
@site_options()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@format_option()
def command(site: Site, files: tuple[Path, ...], form: str) -> int:
    """Show each attempt of each job: from the log FILES, which needs no set-up, or else from the archive."""
    if files:
        report, logs = Report(), JobLogs(site.reading_cluster)
        attempts = attempts_of_events(event for path in files for event in events_of_file(path, logs, report))
        code = exit_code(report)
    else:
        reading = Reading(site)
        attempts = current(
            decode(stored.line, Lifecycle) for stored in reading.records(Query(frozenset({"lifecycle"})))
        )
        code = reading.exit_code
    print_rows(attempts, form, _COLUMNS, _TABLE)
    return code

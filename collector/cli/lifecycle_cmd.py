"""`jobspool lifecycle`."""

import logging
import math
import time
from dataclasses import fields, replace
from pathlib import Path

import click

from collector.archive.filters import make_query, matches_patterns
from collector.cli.exit_codes import exit_code
from collector.cli.options import (
    INPUT_FILE,
    log_timezone_option,
    output_options,
    pattern_option,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.formatting import counted
from collector.lifecycle.attempts import attempts_of_events, events_of_file
from collector.lifecycle.clock import Clock, clock_of
from collector.lifecycle.current import current
from collector.lifecycle.derive import derive
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.netlogger import translate
from collector.lifecycle.rebuild import Rebuild
from collector.lifecycle.summary import OUTCOMES, Summary, summarise
from collector.render import tables
from collector.render.output import Output, print_lines
from spool.control import waiting_for_locks
from spool.query import Query
from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY
from spool.report import Report

_CSV_FIELDS = [name for name in Lifecycle.__struct_fields__ if name not in ("events", "steps", "hooks", "periods")]


def _rebuild(site: Site, query: Query, clock: Clock) -> int:
    reports = []
    for cluster in sorted(query.clusters) or [site.cluster]:
        with waiting_for_locks():
            report = derive(site.store, cluster, time.time(), clock, Rebuild(query.start, query.end))
        logging.info("Rebuilt %s of %s", counted(report.records, "attempt"), cluster)
        reports.append(report)
    return exit_code(*reports)


def _archived_attempts(site: Site, query: Query) -> tuple[list[Lifecycle], int]:
    """Return the current record of each attempt that may be in the range, and the exit code."""
    archive = open_archive(site)
    # Read beyond the range: an attempt's newest record can be dated any time after it, or up to 2 days before it after
    # a rebuild.
    wider = replace(query, start=max(query.start - 2 * DAY, 0), end=math.inf)
    attempts = current(archive.records(wider, Lifecycle))
    return attempts, exit_code_of(archive)


def _is_in_range(attempt: Lifecycle, query: Query) -> bool:
    """Return whether the attempt overlaps the range. Its `time` is that of its latest event."""
    return query.start <= attempt.time.timestamp() and attempt.begin.timestamp() < query.end


@click.command("lifecycle")
@click.argument("files", nargs=-1, type=INPUT_FILE, metavar="[FILE]...")
@click.option("--summary", is_flag=True, help="Show totals for each workflow (DAG) and Pegasus site.")
@click.option(
    "--rebuild",
    is_flag=True,
    help="Rebuild the attempts in the time range from the archived job events. This writes to the archive.",
)
@click.option(
    "--outcome",
    multiple=True,
    type=click.Choice(OUTCOMES, case_sensitive=False),
    metavar="OUTCOME",
    help=f"Only this outcome: {', '.join(OUTCOMES)}. Can be repeated.",
)
@click.option("--name", multiple=True, metavar="GLOB", help="Only this job name or DAG node name. Can be repeated.")
@pattern_option("-r", "--partition", "--site", "partitions", what="Slurm partition or Pegasus site")
@pattern_option("-u", "--user", what="user")
@pattern_option("-A", "--account", what="account")
@click.option("--workflow", multiple=True, metavar="GLOB", help="Only this workflow. Can be repeated.")
@pattern_option("-j", "--job", "job_id", what="job ID")
@range_options
@log_timezone_option
@output_options("netlogger")
@site_options(shows_progress=True)
def command(
    site: Site,
    files: tuple[Path, ...],
    summary: bool,
    rebuild: bool,
    partitions: tuple[str, ...],
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    timezone: str | None,
    output: Output,
    **patterns: tuple[str, ...],
) -> int:
    """List each attempt to run a job, with its wait, run time and outcome. A requeued or retried job has several.

    Without FILE, the attempts come from the archive. FILE is a DAGMan or Pegasus jobstate.log, or an HTCondor event log
    in any format. Reading a FILE works without a config or an archive. If several files describe the same attempt, they
    are combined.

    \b
    Examples:
      jobspool lifecycle -S today --outcome failed
      jobspool lifecycle run0001/jobstate.log --summary
    """
    clock = clock_of(site, timezone)
    query = make_query(site.config, clusters, start, end)
    patterns["site"] = partitions
    has_filter = any(patterns.values())
    if rebuild:
        if files or summary or has_filter:
            raise click.UsageError(
                "--rebuild works on the archive, and takes only --from, --to, --cluster and --timezone"
            )
        return _rebuild(site, query, clock)

    report = Report()
    logs = JobLogs(clusters[0] if clusters else site.reading_cluster, clock)
    if output.format == "netlogger":
        if not files or summary or has_filter or start or end:
            raise click.UsageError(
                "--format netlogger converts whole files. "
                "It needs FILE, and cannot be used with --summary, --from, --to or a filter"
            )
        for path in files:
            print_lines(translate(events_of_file(path, logs, report), clock))
        return exit_code(report)

    if files:
        attempts = attempts_of_events((event for path in files for event in events_of_file(path, logs, report)), clock)
        code = exit_code(report)
    else:
        attempts, code = _archived_attempts(site, query)
    attempts = [attempt for attempt in attempts if _is_in_range(attempt, query) and matches_patterns(attempt, patterns)]
    if summary:
        summary_fields = [field.name for field in fields(Summary)]
        output.print_rows(summarise(attempts), summary_fields, tables.WORKFLOW_SUMMARY, if_empty="No attempts match")
    else:
        output.print_rows(attempts, _CSV_FIELDS, tables.LIFECYCLE, if_empty="No attempts match")
    return code

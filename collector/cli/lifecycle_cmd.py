"""`jobspool lifecycle`."""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path

import click

from collector.archive.filters import make_query
from collector.cli.exit_codes import exit_code
from collector.cli.options import (
    log_timezone_option,
    output_options,
    pattern_option,
    range_options,
    site_options,
)
from collector.cli.reading import exit_code_of, open_archive
from collector.config.schema import Config
from collector.config.site import Site
from collector.formatting import counted
from collector.jobs.lifecycles import AttemptFilter
from collector.jobs.pending_tasks import without_repeated_tasks
from collector.lifecycle.attempts import attempts_of_events, events_of_file
from collector.lifecycle.clock import Clock, clock_of
from collector.lifecycle.derive import derive
from collector.lifecycle.job_ids import full_id_of
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.netlogger import translate
from collector.lifecycle.rebuild import Rebuild
from collector.lifecycle.run_directory import LOG_PATTERNS, log_files
from collector.lifecycle.summary import OUTCOMES, Summary, summarise
from collector.lifecycle.watch import ReportWithoutRepeats, watch_archive, watch_logs
from collector.render import tables
from collector.render.columns import Column
from collector.render.output import Output, print_lines
from spool.control import waiting_for_locks
from spool.errors import UsageError
from spool.query import Query
from spool.records.lifecycle import Lifecycle
from spool.records.times import HOUR
from spool.report import Report
from spool.text import path_text

_CSV_FIELDS = [name for name in Lifecycle.__struct_fields__ if name not in ("events", "steps", "hooks", "periods")]


def _rebuild(site: Site, query: Query, clock: Clock) -> int:
    reports = []
    for cluster in sorted(query.clusters) or [site.cluster]:
        with waiting_for_locks():
            report = derive(site.store, cluster, time.time(), clock, Rebuild(query.start, query.end))
        logging.info("Rebuilt %s of %s", counted(report.records, "attempt"), cluster)
        reports.append(report)
    return exit_code(*reports)


def _check_run_directories(paths: Iterable[Path], follow: bool) -> None:
    for path in paths:
        if not log_files([path]):
            problem = f"{path_text(path)} has no file named {' or '.join(LOG_PATTERNS)}"
            if not follow:
                raise UsageError(f"{problem}. Give the path of the log itself")
            logging.info("%s. Waiting for one", problem)


def _latest_under_any_name(attempts: list[Lifecycle], config: Config) -> list[Lifecycle]:
    """Keep the latest record of an attempt that is archived under several of its cluster's names."""
    latest: dict[tuple[str, str], Lifecycle] = {}
    for attempt in attempts:
        key = config.full_cluster_name(attempt.cluster), attempt.id
        if key not in latest or attempt.time > latest[key].time:
            latest[key] = attempt
    return list(latest.values())


def _changed_attempts(snapshots: Iterable[list[Lifecycle]]) -> Iterator[list[Lifecycle]]:
    """Yield the attempts of each snapshot that are new, or whose outcome has changed."""
    shown: dict[tuple[str, str], tuple[str, str]] = {}
    for attempts in snapshots:
        changed = []
        for attempt in attempts:
            key, status = (attempt.cluster, attempt.id), (attempt.outcome, full_id_of(attempt))
            if shown.get(key) != status:
                shown[key] = status
                changed.append(attempt)
        yield changed


def _print(snapshots: Iterable[list[Lifecycle]], output: Output, *, summary: bool, follow: bool) -> None:
    batches: Iterable[Sequence[object]]
    columns: Sequence[Column]
    if summary:
        batches = (rows for rows, _ in itertools.groupby(map(summarise, snapshots)))
        field_names, columns = [field.name for field in fields(Summary)], tables.WORKFLOW_SUMMARY
    else:
        batches = _changed_attempts(snapshots) if follow else snapshots
        field_names, columns = _CSV_FIELDS, tables.LIFECYCLE
    output.print_batches(batches, field_names, columns, if_empty="No attempts match")


@click.command("lifecycle")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path), metavar="[PATH]...")
@click.option("--summary", is_flag=True, help="Show totals for each workflow (DAG) and Pegasus site.")
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Keep printing attempts as their outcomes change. With a jobstate.log, stop when DAGMan has finished.",
)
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
@pattern_option("-j", "--job", "jobs", what="job: 123 (also a whole array), 123_4, 123+1 or 3758.0")
@range_options
@log_timezone_option
@output_options("netlogger")
@site_options(shows_progress=True)
def command(
    site: Site,
    paths: tuple[Path, ...],
    summary: bool,
    follow: bool,
    jobs: tuple[str, ...],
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

    Without PATH, the attempts come from the archive. PATH is a DAGMan or Pegasus run directory, a jobstate.log, or an
    HTCondor event log in any format. Reading a PATH works without a config or an archive. If several files describe the
    same attempt, they are combined.

    \b
    Examples:
      jobspool lifecycle -S today --outcome failed
      jobspool lifecycle run0001 --summary --follow
    """
    clock = clock_of(site, timezone)
    query = make_query(site.config, clusters, start, end)
    patterns["site"] = partitions
    has_filter = bool(jobs) or any(patterns.values())
    if rebuild:
        if paths or summary or follow or has_filter:
            raise click.UsageError(
                "--rebuild works on the archive, and takes only --from, --to, --cluster and --timezone"
            )
        return _rebuild(site, query, clock)

    if follow and (end is not None or not all(path.is_dir() or path.is_file() for path in paths)):
        raise click.UsageError("--follow cannot be used with --to, standard input or a pipe")
    _check_run_directories(paths, follow)
    report = ReportWithoutRepeats() if follow else Report()
    logs = JobLogs(clusters[0] if clusters else site.reading_cluster, clock)
    if output.format == "netlogger":
        if not paths or summary or follow or has_filter or start or end:
            raise click.UsageError(
                "--format netlogger converts whole files. "
                "It needs PATH, and cannot be used with --summary, --follow, --from, --to or a filter"
            )
        for path in log_files(paths):
            print_lines(translate(events_of_file(path, logs, report), clock))
        return exit_code(report)

    if follow and not (paths or jobs or start):
        query = replace(query, start=time.time() - HOUR)
    wanted = AttemptFilter(query, patterns, jobs)

    def show(snapshots: Iterable[list[Lifecycle]]) -> None:
        merged = (_latest_under_any_name(attempts, site.config) for attempts in snapshots)
        matching = (list(filter(wanted.matches, without_repeated_tasks(attempts))) for attempts in merged)
        _print(matching, output, summary=summary, follow=follow)

    if not paths:
        archive = open_archive(site)
        show(watch_archive(archive, query, wanted.candidates) if follow else [wanted.candidates(archive)])
        return exit_code_of(archive)
    if follow:
        show(watch_logs(paths, logs, clock, report))
    else:
        events = (event for path in log_files(paths) for event in events_of_file(path, logs, report))
        show([attempts_of_events(events, clock)])
    return exit_code(report)

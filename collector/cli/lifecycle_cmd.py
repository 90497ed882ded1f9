import logging
import time
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path

import click

from collector.archive.filters import make_query, matches_patterns
from collector.cli.options import exit_code, format_option, range_options, site_options, timezone_option
from collector.cli.reading import exit_code_of, open_archive
from collector.config.site import Site
from collector.lifecycle.attempts import attempts_of_events, events_of_file
from collector.lifecycle.clock import Clock, clock_of
from collector.lifecycle.current import current
from collector.lifecycle.derive import derive
from collector.lifecycle.logs import JobLogs
from collector.lifecycle.netlogger import translate
from collector.lifecycle.rebuild import Rebuild
from collector.lifecycle.summary import OUTCOMES, Summary, summarise
from collector.render.output import print_rows
from spool.control import waiting_for_locks
from spool.query import Query
from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY
from spool.report import Report

_TABLE = ("name", "job_id", "attempt", "outcome", "exit_code", "signal", "submit_time", "queue_seconds", "run_seconds")
_COLUMNS = [name for name in Lifecycle.__struct_fields__ if name not in ("events", "steps", "hooks")]


def _selector(query: Query, wanted: dict[str, tuple[str, ...]]) -> Callable[[Lifecycle], bool]:
    def selects(attempt: Lifecycle) -> bool:
        return (
            query.start <= attempt.time.timestamp()
            and attempt.begin.timestamp() < query.end
            and matches_patterns(attempt, wanted)
        )

    return selects


def _rebuild(site: Site, query: Query, clock: Clock) -> int:
    reports = []
    for cluster in sorted(query.clusters) or [site.cluster]:
        rebuild = Rebuild(query.start, query.end)
        with waiting_for_locks():
            reports.append(derive(site.store, cluster, time.time(), clock, rebuild))
        logging.info("derived %d attempts of %s again", reports[-1].records, cluster)
    return exit_code(*reports)


def _print_summary(attempts: list[Lifecycle], form: str) -> None:
    rows, columns = summarise(attempts), [field.name for field in fields(Summary)]
    unused = {name for name in OUTCOMES if not any(getattr(row, name) for row in rows)}
    print_rows(rows, form, columns, [name for name in columns if name not in {"cluster", "attempts", *unused}])


@click.command("lifecycle")
@site_options()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--summary", is_flag=True, help="Sum up each workflow, by site.")
@click.option("--rebuild", is_flag=True, help="Derive the time range again from the archived events.")
@click.option("--outcome", multiple=True, type=click.Choice(OUTCOMES), help="Only this outcome. Repeatable.")
@click.option("--name", multiple=True, metavar="GLOB", help="Only nodes or jobs of this name. Repeatable.")
@click.option("--site", "--partition", "sites", multiple=True, metavar="GLOB", help="Only this site. Repeatable.")
@click.option("--user", multiple=True, metavar="GLOB", help="Only this user. Repeatable.")
@click.option("--workflow", multiple=True, metavar="GLOB", help="Only this workflow. Repeatable.")
@click.option("--job", "job_id", multiple=True, metavar="GLOB", help="Only this job id. Repeatable.")
@range_options
@timezone_option
@format_option("netlogger")
def command(
    site: Site,
    files: tuple[Path, ...],
    summary: bool,
    rebuild: bool,
    sites: tuple[str, ...],
    clusters: tuple[str, ...],
    start: float | None,
    end: float | None,
    timezone: str | None,
    form: str,
    **wanted: tuple[str, ...],
) -> int:
    """Show each attempt of each job: from the log FILES, which needs no set-up, or else from the archive.

    FILES are jobstate logs and Condor event logs in any format. What several tell of one attempt is joined.
    """
    clock, query = (
        clock_of(site, timezone),
        make_query(site.config, clusters, start, end, kinds=frozenset({"lifecycle"})),
    )
    filtered = bool(sites) or any(wanted.values())
    if rebuild:
        if files or summary or filtered:
            raise click.UsageError("--rebuild works on the archive, and takes only --from, --to, --cluster, --timezone")
        return _rebuild(site, query, clock)
    report, logs = Report(), JobLogs(clusters[0] if clusters else site.reading_cluster, clock)
    if form == "netlogger":
        if not files or summary or filtered or start or end:
            raise click.UsageError("--format netlogger translates whole FILES, and takes no filter")
        for path in files:
            for line in translate(events_of_file(path, logs, report), clock):
                print(line)
        return exit_code(report)
    if files:
        attempts = attempts_of_events((event for path in files for event in events_of_file(path, logs, report)), clock)
        code = exit_code(report)
    else:
        # An attempt's latest record can be of any later time, and a rebuild can move it a little earlier.
        archive, wider = open_archive(site), replace(query, start=max(query.start - 2 * DAY, 0), end=float("inf"))
        attempts = current(archive.records(wider, Lifecycle))
        code = exit_code_of(archive)
    attempts = list(filter(_selector(query, wanted | {"site": sites}), attempts))
    if summary:
        _print_summary(attempts, form)
    else:
        print_rows(attempts, form, _COLUMNS, _TABLE)
    return code

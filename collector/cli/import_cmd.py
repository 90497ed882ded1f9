"""`jobspool import`."""

import logging
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import click

from collector.cli.exit_codes import exit_code
from collector.cli.options import site_options, split_commas
from collector.cli.remote_options import remote_options
from collector.config.remotes import Remote
from collector.config.site import Site
from collector.export.inboxes import check_plain_import, load_trusted_keys
from collector.export.receive import Receiver, is_export
from collector.export.storage import is_remote, open_storage
from collector.formatting import counted
from collector.history.importing import import_files
from collector.service.results import future_records_note, log_archived, run_guarded
from collector.summaries.published import end_lease
from spool.index import update_index
from spool.report import MergeReport, Report

#: The clusters that each public key file is accepted for. An empty list means any.
_Keys = dict[str, list[str]]


def log_import(report: MergeReport) -> None:
    log_archived(report.records, report.duplicates)
    if report.rejected:
        logging.info("Rejected %s. See `jobspool rejected`", counted(report.rejected, "invalid item"))
    if report.future_records:
        logging.info("%s", future_records_note(report.future_records))


def _parse_keys(values: Iterable[str]) -> _Keys:
    keys = {}
    for value in values:
        file, _, clusters = value.partition("=")
        keys[os.path.abspath(file)] = [cluster for cluster in clusters.split(",") if cluster]
    return keys


def _import_export(site: Site, location: str, keys: _Keys, remote: Remote) -> MergeReport | None:
    """Import another site's export. Return None if the location holds plain records instead."""
    for name, inbox in site.config.inboxes.items():
        # An inbox's keys apply whether it is given by its name or by its path.
        inbox_path = inbox.path if is_remote(inbox.path) else str(site.path(inbox.path))
        if location in (name, inbox.path) or os.path.realpath(location) == os.path.realpath(site.path(inbox.path)):
            location = inbox_path
            keys = keys or inbox.keys
            remote = inbox
    if not is_remote(location) and location != "-" and not os.path.exists(location):
        raise click.UsageError(f"{location} does not exist")
    place = open_storage(site, location if is_remote(location) else os.path.abspath(location), remote)
    if (is_remote(location) or os.path.isdir(location)) and is_export(place):
        return Receiver(site.store, place, load_trusted_keys(site, keys), time.time()).run()
    if keys or is_remote(location):
        raise click.ClickException(f"No export found in {location}")
    if location != "-":
        check_plain_import(site, Path(location))
    return None


def _plain_input(location: str) -> Path | BinaryIO:
    path = Path(location)
    if location == "-":
        return sys.stdin.buffer
    return path.open("rb") if path.is_fifo() else path


@click.command("import")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="FILE[=CLUSTER,...]",
    help="Accept only exports signed with this public key. "
    "With =CLUSTER, the key is trusted only for those clusters. Can be repeated.",
)
@click.option(
    "--timezone",
    metavar="ZONE",
    help="Time zone of the times in a dump of jobs. "
    "Default: UTC for Open XDMoD's logs. For others, `follow.timezone` in the config, or this machine's.",
)
@click.option(
    "--columns",
    multiple=True,
    metavar="NAME,...",
    callback=split_commas,
    help="The columns of a sacct dump that has no header, as they were given to sacct -o.",
)
@remote_options
@site_options(writes=True, shows_progress=True)
def command(
    site: Site,
    paths: tuple[str, ...],
    keys: tuple[str, ...],
    timezone: str | None,
    columns: tuple[str, ...],
    **remote: Any,
) -> int:
    """Add records or old jobs to the archive. Duplicates are skipped, and the input is never changed.

    PATH is a file of records, a directory of such files (such as Sonar's output), or - for standard input. Files may be
    JSON Lines, pretty-printed JSON or a JSON array, and may be compressed with gzip or zstd.

    A file can also be a dump of old jobs: the output of sacct -P or -p, a log of Open XDMoD, or the file of Slurm's
    jobcomp/filetxt. Each job is counted once, even if it is in several dumps or was also polled. --cluster replaces the
    cluster that a dump names.

    PATH can also be another site's export: a directory, sftp://USER@HOST/PATH, s3://BUCKET/PATH, or the name of an
    inbox in the config. An export's checksums are checked first.

    \b
    Examples:
      jobspool import /var/lib/sonar/data
      jobspool import --timezone Europe/Oslo sacct-2019.txt.gz
      jobspool import /srv/inbox/fox --key fox.pub=fox
    """
    accepted_keys = _parse_keys(keys)
    reports = []
    plain_locations = []
    lifecycle_reports: list[Report] = []
    for location in dict.fromkeys(paths):
        if report := _import_export(site, location, accepted_keys, Remote(**remote)):
            reports.append(report)
        else:
            plain_locations.append(location)
    if plain_locations:
        inputs = list(map(_plain_input, plain_locations))
        workers = min(site.config.merge.workers, len(os.sched_getaffinity(0)))
        report, lifecycle_reports = import_files(site, inputs, timezone, columns, workers)
        reports.append(report)
    end_lease(site.store)
    for report in reports:
        log_import(report)
    run_guarded("index", lambda: {"index": update_index(site.store)})  # if this fails, `job` is only slower
    return exit_code(*reports, *lifecycle_reports)

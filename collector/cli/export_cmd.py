"""`jobspool export`."""

import logging
import os
from typing import Any

import click

from collector.cli.exit_codes import FAILED, exit_code
from collector.cli.options import range_options, site_options, type_option
from collector.cli.remote_options import file_option, remote_options, shard_option
from collector.config.remotes import Target
from collector.config.site import Site
from collector.export.send import Export, ExportReport, feeds_of
from collector.export.storage import check_local_path, is_remote
from collector.export.targets import MANUAL_ATTEMPTS, send_shard, send_to
from collector.formatting import counted
from spool.query import Shard
from spool.records.times import moment


def _log_result(name: str, sent: ExportReport) -> None:
    if sent.job_stats_files:
        logging.info("%s: updated %s of job_stats", name, counted(sent.job_stats_files, "file"))
        if not sent.records:
            return
    if not sent.commits and not sent.problems:
        logging.info("%s: nothing new to send. Records are exported after their hour is archived", name)
        return
    commits, records = counted(sent.commits, "commit"), counted(sent.records, "record")
    logging.info("%s: sent %s with %s (%s)", name, commits, records, counted(sent.size, "byte"))
    if sent.commits and not sent.records:
        logging.warning("%s: no record matched the selection", name)


def _target_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given, in the form of a target's keys in the config."""
    settings = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items() if value}
    return settings | {name: moment(options[name]) for name in ("start", "end") if options[name] is not None}


def _check_not_a_target(site: Site, destination: str) -> None:
    """Refuse a target's path, or what looks like its misspelled name. Its pseudonyms and filters would not apply."""
    for name, target in site.config.targets.items():
        if destination == target.to or os.path.realpath(destination) == os.path.realpath(site.path(target.to)):
            raise click.UsageError(f"That is the destination of the target {name}. Run: jobspool export {name}")
    is_bare_name = "/" not in destination and not is_remote(destination) and not os.path.isdir(destination)
    if site.config.targets and is_bare_name:
        raise click.UsageError(f"Unknown target {destination}. For a new directory, give ./{destination}")


def _export_to(site: Site, destination: str, shard: Shard, settings: dict[str, Any]) -> ExportReport:
    """Export to a destination that is not in the config."""
    _check_not_a_target(site, destination)
    if not is_remote(destination):
        check_local_path(destination)
        destination = os.path.abspath(destination)
    target = Target(to=destination, **settings)
    sent = Export(site, target, shard, MANUAL_ATTEMPTS).run(feeds_of(site, target))
    _log_result("Export", sent)
    return sent


def _export_target(site: Site, name: str, shard: Shard, new_destination: bool) -> ExportReport:
    if shard == Shard():
        sent = send_to(site, name, scheduled=False, new_destination=new_destination)
    else:
        sent = send_shard(site, name, shard)
    _log_result(name, sent)
    return sent


@click.command("export")
@click.argument("dest", required=False)
@click.option(
    "--layout",
    type=click.Choice(["archive", "sonar", "parquet"]),
    help="File layout: archive (the default) for `jobspool import`, sonar for Jobanalyzer, or parquet, which needs "
    "the `parquet` extra.",
)
@type_option()
@click.option(
    "-r",
    "--partition",
    "partitions",
    multiple=True,
    metavar="NAME",
    help="Only jobs in this partition. Can be repeated.",
)
@click.option(
    "-A", "--account", "accounts", multiple=True, metavar="NAME", help="Only jobs of this account. Can be repeated."
)
@range_options
@file_option(
    "--pseudonymize",
    "Replace user, account and job names with pseudonyms made from this secret key, and remove free text such as log "
    "lines.",
    "KEYFILE",
)
@file_option("--sign", "Sign the export with this Ed25519 private key.", "KEYFILE")
@click.option(
    "--new-destination",
    is_flag=True,
    help="Send everything again. Use this after you change a configured target's address or delete its files.",
)
@shard_option
@remote_options
@site_options(shows_progress=True)
def command(
    site: Site, dest: str | None, shard: Shard, kinds: tuple[str, ...], new_destination: bool, **options: Any
) -> int:
    """Copy archived records to DEST. Only new records are sent.

    DEST is a directory, sftp://USER@HOST/PATH, s3://BUCKET/PATH, an rclone remote, or the name of a target in the
    config. Without DEST, it exports to every target in the config.

    \b
    Examples:
      jobspool export /shared/out
      jobspool export sftp://me@hub.example/in --pseudonymize secret.key
    """
    settings = _target_settings(options | {"types": kinds})
    targets = site.config.targets
    if new_destination and (dest not in targets or shard != Shard()):
        raise click.UsageError("--new-destination needs the name of a target, and cannot be used with --shard")
    if dest is not None and dest not in targets:
        results = [_export_to(site, dest, shard, settings)]
    elif not targets:
        raise click.UsageError("Give DEST, or add [targets] to the config")
    elif settings:
        raise click.UsageError("A target's settings come from the config, and cannot be given as options")
    else:
        names = [dest] if dest else list(targets)
        results = [_export_target(site, name, shard, new_destination) for name in names]
    return FAILED if all(sent.problems and not sent.commits for sent in results) else exit_code(*results)

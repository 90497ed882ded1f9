import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import click

from collector.cli.options import exit_code, site_options
from collector.cli.remote_options import remote_options
from collector.config.remotes import Remote
from collector.config.site import Site
from collector.export.inboxes import pins_of, refuse_unchecked
from collector.export.places import is_remote, place_of
from collector.export.receive import Receiver, is_export
from collector.service.results import run_guarded
from spool.index import update_index
from spool.merge.importing import import_records
from spool.report import Merged


def summary(report: Merged) -> str:
    ahead = f"; {report.ahead} are over a day ahead of this clock, and wait in the spool" if report.ahead else ""
    return f"sealed {report.records} records, dropped {report.duplicates} duplicates, rejected {report.rejected}{ahead}"


def _import_export(site: Site, where: str, keys: dict[str, list[str]], remote: Remote) -> Merged | None:
    """None if it is no export. An inbox's keys hold however it is named."""
    for name, inbox in site.config.inboxes.items():
        if where in (name, inbox.path) or os.path.realpath(where) == os.path.realpath(site.path(inbox.path)):
            where, keys, remote = (
                inbox.path if is_remote(inbox.path) else str(site.path(inbox.path)),
                keys or inbox.keys,
                inbox,
            )
    if not is_remote(where) and where != "-" and not os.path.exists(where):
        raise click.UsageError(f"{where} does not exist")
    place = place_of(site, where if is_remote(where) else os.path.abspath(where), remote)
    if (is_remote(where) or os.path.isdir(where)) and is_export(place):
        return Receiver(site.store, place, pins_of(site, keys), time.time()).run()
    if keys or is_remote(where):
        raise click.ClickException(f"{where} holds no export")
    if where != "-":
        refuse_unchecked(site, Path(where))
    return None


@click.command("import")
@site_options(writes=True)
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="FILE[=CLUSTER,...]",
    help="Take only exports signed with this public key, and only for these clusters. Repeatable.",
)
@remote_options
def command(site: Site, paths: tuple[str, ...], keys: tuple[str, ...], **remote: Any) -> int:
    """Seal the records of PATHS: files, directories such as a Sonar tree, - for the standard input, or exports.

    Files may be plain, gzip or zstd, and hold JSON Lines, pretty-printed JSON or a JSON array. An export is
    checked first, and may be remote or one of the config's inboxes. Nothing that is read is changed.
    """
    pinned = {
        os.path.abspath(file): list(filter(None, names.split(",")))
        for file, _, names in (k.partition("=") for k in keys)
    }
    outcomes = {where: _import_export(site, where, pinned, Remote(**remote)) for where in paths}
    reports = [report for report in outcomes.values() if report]
    if plain := [Path(where) for where, report in outcomes.items() if report is None]:
        inputs = [sys.stdin.buffer if str(p) == "-" else p.open("rb") if p.is_fifo() else p for p in plain]
        reports.append(import_records(site.store, site.cluster, time.time(), inputs))
    for report in reports:
        logging.info("%s", summary(report))
    run_guarded("index", lambda: {"index": update_index(site.store)})  # without it, `job` is only slower
    return exit_code(*reports)

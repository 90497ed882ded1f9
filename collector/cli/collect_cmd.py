"""`jobspool collect`."""

import logging
import os
import sys
import threading

import click

from collector.cli.exit_codes import DONE, FAILED, PARTLY_DONE
from collector.cli.options import Time, log_timezone_option, site_options, tz_option
from collector.config.site import Site
from collector.formatting import counted
from collector.polling.checkpoint import ACCOUNTING_SOURCE
from collector.service.collect import collect
from collector.service.results import log_archived
from spool.mounts import HungMountError, check_mount
from spool.store import Store

#: Longer than a reader waits, because a merge that is abandoned must read its backlog again.
_MOUNT_TIMEOUT_SECONDS = 20
_MOUNT_CHECK_INTERVAL_SECONDS = 3


def _exit_if_a_mount_hangs(store: Store, is_done: threading.Event) -> None:
    """Watch the mounts until the pass is done, and end the process if one hangs.

    It is safe to end a pass at any point. A pass that kept waiting would hold its locks and report nothing.
    """
    try:
        while not is_done.wait(_MOUNT_CHECK_INTERVAL_SECONDS):
            check_mount(store.spool, _MOUNT_TIMEOUT_SECONDS)
            check_mount(store.archive, _MOUNT_TIMEOUT_SECONDS)
    except HungMountError as error:
        logging.error("%s", error)
        os._exit(FAILED)


@click.command("collect")
@click.option("--flush", is_flag=True, help="Archive everything now. Normally the current hour stays in the spool.")
@click.option(
    "--since",
    type=Time(),
    help="Also load older jobs from Slurm accounting, from this time: 2026-01-01, or a time ago such as 6mo.",
)
@tz_option
@log_timezone_option
@site_options(writes=True, shows_progress=True)
def command(site: Site, flush: bool, since: float | None, timezone: str | None) -> int:
    """Run the collector once: poll Slurm, read logs, and archive the records of the hours that have ended.

    Run it from a timer on the head node, or use `jobspool serve` instead.

    \b
    Examples:
      jobspool collect
      jobspool collect --since 6mo
    """
    if since is not None and not site.has_slurm:
        raise click.UsageError("--since needs Slurm, which was not found or is disabled by `slurm.enabled`")
    is_done = threading.Event()
    threading.Thread(target=_exit_if_a_mount_hangs, args=[site.store, is_done], daemon=True).start()
    try:
        results = collect(site, flush, since, timezone)
    finally:
        is_done.set()
    accounting = next((result for result in results if result.name == ACCOUNTING_SOURCE), None)
    if since is not None and accounting and sys.stderr.isatty():
        logging.info("Fetched %s from Slurm accounting", counted(accounting.records or 0, "new record"))
    merge = next((result for result in results if result.name == "merge"), None)
    if merge and (merge.records or merge.duplicates):
        log_archived(merge.records or 0, merge.duplicates or 0)
    if merge and merge.records is None:  # it failed as a whole
        return FAILED
    return PARTLY_DONE if any(not result.ok or result.rejected for result in results) else DONE

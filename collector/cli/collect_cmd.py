import logging
import os
import threading
import time

import click

from collector.cli.options import DONE, FAILED, PARTLY, Time, site_options, timezone_option
from collector.config.site import Site
from collector.service.collect import collect
from spool.mounts import HungMountError, check_mount
from spool.store import Store

#: Longer than a reader's, because a merge that is given up must read its backlog again.
_PATIENCE_SECONDS = 20
_CHECK_SECONDS = 3


def _exit_if_a_mount_hangs(store: Store) -> None:
    """A pass may be ended at any point. One that waited would hold its locks, and report nothing."""
    try:
        while True:
            time.sleep(_CHECK_SECONDS)
            check_mount(store.spool, _PATIENCE_SECONDS)
            check_mount(store.archive, _PATIENCE_SECONDS)
    except HungMountError as error:
        logging.error("%s", error)
        os._exit(FAILED)


@click.command("collect")
@site_options(writes=True)
@click.option("--flush", is_flag=True, help="Seal everything now, the current hour too.")
@click.option("--since", type=Time(), help="Also backfill Slurm's accounting from this time.")
@timezone_option
def command(site: Site, flush: bool, since: float | None, timezone: str | None) -> int:
    """Run one pass of the head node: ship the outbox, poll Slurm, follow logs, and seal the hours that are due."""
    if since is not None and not site.has_slurm:
        raise click.UsageError("--since backfills from Slurm, and this machine has none (slurm.enabled)")
    threading.Thread(target=_exit_if_a_mount_hangs, args=[site.store], daemon=True).start()
    results = collect(site, flush, since, timezone)
    merged = next((result for result in results if result.name == "merge"), None)
    if merged and (merged.records or merged.duplicates):
        logging.info("sealed %d records, dropped %d duplicates", merged.records or 0, merged.duplicates or 0)
    if merged and merged.records is None:
        return FAILED
    return PARTLY if any(not result.ok or result.rejected for result in results) else DONE

import logging

import click

from collector.cli.options import DONE, FAILED, PARTLY, Time, site_options, timezone_option
from collector.config.site import Site
from collector.service.collect import collect


@click.command("collect")
@site_options(writes=True)
@click.option("--flush", is_flag=True, help="Seal everything now, the current hour too.")
@click.option("--since", type=Time(), help="Also backfill Slurm's accounting from this time.")
@timezone_option
def command(site: Site, flush: bool, since: float | None, timezone: str | None) -> int:
    """Run one pass of the head node: ship the outbox, poll Slurm, follow logs, and seal the hours that are due."""
    if since is not None and not site.has_slurm:
        raise click.UsageError("--since backfills from Slurm, and this machine has none (slurm.enabled)")
    results = collect(site, flush, since, timezone)
    merged = next((result for result in results if result.name == "merge"), None)
    if merged and (merged.records or merged.duplicates):
        logging.info("sealed %d records, dropped %d duplicates", merged.records or 0, merged.duplicates or 0)
    if merged and merged.records is None:
        return FAILED
    return PARTLY if any(not result.ok or result.rejected for result in results) else DONE

import logging
import time

import click

from collector.cli.options import DONE, exit_code, format_option, site_options, type_option
from collector.config.site import Site
from collector.render.output import print_rows
from collector.service.unsent import unsent
from collector.units import Age, Room
from spool.archive.prune import DEFAULT, Retention, prune
from spool.control import waiting_for_locks
from spool.report import Report


@click.command("prune")
@site_options()
@click.option("--older-than", type=Age.parse, metavar="AGE", help="Remove hours that ended this long ago.")
@type_option("Only this record type, or `rejected`.")
@click.option("--max-size", type=Room.parse, metavar="SIZE", help="Remove the oldest hours until the rest fits.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@format_option()
def command(
    site: Site, older_than: float | None, kinds: tuple[str, ...], max_size: float | None, dry_run: bool, form: str
) -> int:
    """Remove old records and rejected input: as the options say, or with none, as the config's [prune] does."""
    if kinds and (older_than is None or max_size is not None):
        raise click.UsageError("--type goes with --older-than alone")
    if any(amount is not None and amount <= 0 for amount in (older_than, max_size)):
        raise click.UsageError("--older-than and --max-size must be above zero")
    if older_than is None and max_size is None:
        retention = Retention(site.config.prune.keep, site.config.prune.max_size)
    else:
        ages = {kind: older_than for kind in kinds or [DEFAULT] if older_than}
        retention = Retention(ages, max_size)
    if retention == Retention():
        logging.info("nothing is pruned: give --older-than or --max-size, or fill in the config's [prune]")
        return DONE
    report = Report()
    with waiting_for_locks():
        removed = prune(site.store, retention, time.time(), report, dry_run=dry_run, needed=lambda: unsent(site))
    print_rows(removed, form, ("cluster", "hour", "type", "size", "why"))
    logging.info("%s %d bytes", "would remove" if dry_run else "removed", sum(item.size for item in removed))
    if report.note:
        logging.info("%s", report.note)
    return exit_code(report)

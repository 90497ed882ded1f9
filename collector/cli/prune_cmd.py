"""`jobspool prune`."""

import logging
import time

import click

from collector.cli.exit_codes import DONE, exit_code
from collector.cli.options import output_options, site_options, type_option
from collector.config.site import Site
from collector.formatting import size
from collector.render import tables
from collector.render.columns import select_columns
from collector.render.output import Output
from collector.service.pruning import prune_summarised
from collector.service.unsent import unsent
from collector.units import Age, StorageSize
from spool.archive.prune import DEFAULT, Retention, prune
from spool.control import waiting_for_locks
from spool.report import Report

_FIELDS = ("cluster", "hour", "type", "size", "why")


def _retention(site: Site, older_than: float | None, kinds: tuple[str, ...], max_size: float | None) -> Retention:
    """Return the retention that the options ask for, or with no options that of the config."""
    if kinds and (older_than is None or max_size is not None):
        raise click.UsageError("--type needs --older-than, and cannot be used with --max-size")
    if any(limit is not None and limit <= 0 for limit in (older_than, max_size)):
        raise click.UsageError("--older-than and --max-size must be above zero")
    if older_than is None and max_size is None:
        return Retention(site.config.prune.keep, site.config.prune.max_size)
    ages = dict.fromkeys(kinds or [DEFAULT], older_than) if older_than else {}
    return Retention(ages, max_size)


@click.command("prune")
@click.option(
    "--older-than",
    type=Age.parse,
    metavar="AGE",
    help="Delete records older than this, such as 180d, 6mo (of 31 days) or 2y.",
)
@type_option("With --older-than: only this record type, or `rejected` for rejected input.")
@click.option(
    "--max-size",
    type=StorageSize.parse,
    metavar="SIZE",
    help="Delete the oldest data until the archive and rejected/ together fit in this size, such as 500G. "
    "The current hour is kept.",
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@output_options()
@site_options()
def command(
    site: Site, older_than: float | None, kinds: tuple[str, ...], max_size: float | None, dry_run: bool, output: Output
) -> int:
    """Permanently delete old records and old rejected input.

    Without --older-than or --max-size, the [prune] settings in the config apply. Records are kept until every export
    target and publisher in the config has received them. Samples are summarised first, so `job`, `jobs` and
    `report` keep their answers for as long as the `usage` records are kept. --max-size deletes those too.

    \b
    Example:
      jobspool prune --older-than 180d --type sample --dry-run
    """
    retention = _retention(site, older_than, kinds, max_size)
    if retention == Retention():
        logging.info(
            "No limit is set, so nothing was deleted. Give --older-than or --max-size, or set [prune] in the config"
        )
        return DONE
    select_columns(output.columns, tables.PRUNE, _FIELDS)  # a mistake must be found before anything is deleted
    report = Report()
    with waiting_for_locks():
        if dry_run:  # the samples would be summarised first
            removed = prune(site.store, retention, time.time(), report, dry_run=True, needed=lambda: unsent(site))
        else:
            removed = prune_summarised(site, retention, report, check_again=True)
    output.print_rows(removed, _FIELDS, tables.PRUNE)
    if removed:
        freed_kb = max(sum(item.size for item in removed) / 1024, 1)
        logging.info("%s %s", "Would delete" if dry_run else "Deleted", size(freed_kb))
    else:
        logging.info("Nothing to delete")
    if report.note:
        logging.info("%s", report.note)
    return exit_code(report)

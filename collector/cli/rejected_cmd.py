import logging
import time

import click

from collector.cli.import_cmd import summary
from collector.cli.options import DONE, exit_code, format_option, site_options
from collector.config.site import Site
from collector.render.output import print_rows
from spool.merge.importing import retry_rejected
from spool.rejected import list_rejected
from spool.text import path_text

_TABLE = ("id", "time", "source", "line", "reason")


@click.command("rejected")
@site_options(writes=True)
@click.argument("ids", nargs=-1)
@click.option("--retry", is_flag=True, help="Try the records again. Mend them in rejected/ID.data first if need be.")
@click.option("--drop", is_flag=True, help="Delete them for good.")
@format_option()
def command(site: Site, ids: tuple[str, ...], retry: bool, drop: bool, form: str) -> int:
    """List what was refused and why. IDS pick some of it."""
    if retry and drop:
        raise click.UsageError("give --retry or --drop, not both")
    batches = [batch for batch in list_rejected(site.store.rejected) if not ids or batch.id in ids]
    if unknown := set(ids) - {batch.id for batch in batches}:
        raise click.UsageError(f"nothing rejected has the id {min(unknown)!r}")
    if retry:
        report = retry_rejected(site.store, site.cluster, time.time(), batches)
        logging.info("%s", summary(report))
        return exit_code(report)
    if drop:
        for batch in batches:
            batch.remove()
        logging.info("dropped %d files of rejected input", len(batches))
        return DONE
    rows = (
        {"id": batch.id, "time": r.time, "source": r.source, "line": r.line, "reason": r.reason}
        | {"file": path_text(batch.data), "offset": r.offset, "size": r.size}
        for batch in batches
        for r in batch.refusals()
    )
    print_rows(rows, form, (*_TABLE, "file", "offset", "size"), _TABLE)
    return DONE

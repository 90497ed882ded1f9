"""`jobspool rejected`."""

import logging
import time
from datetime import datetime

import click

from collector.cli.exit_codes import DONE, exit_code
from collector.cli.import_cmd import log_import
from collector.cli.options import output_options, site_options, tz_option
from collector.config.site import Site
from collector.formatting import counted
from collector.render import tables
from collector.render.output import Output
from collector.summaries.published import end_lease
from spool.merge.importing import retry_rejected
from spool.rejected import list_rejected
from spool.text import path_text

_FIELDS = ("id", "time", "source", "line", "reason", "file", "offset", "size")


@click.command("rejected")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--retry", is_flag=True, help="Import the input again. If needed, first fix it in the file rejected/ID.data."
)
@click.option("--drop", is_flag=True, help="Delete the input permanently.")
@tz_option
@output_options()
@site_options(writes=True, shows_progress=True)
def command(site: Site, ids: tuple[str, ...], retry: bool, drop: bool, output: Output) -> int:
    """List the input that was rejected as invalid, with the reasons. It is kept until it is retried, deleted or pruned.

    Without an ID, --retry and --drop apply to ALL rejected input.

    \b
    Examples:
      jobspool rejected
      jobspool rejected --retry
    """
    if retry and drop:
        raise click.UsageError("--retry and --drop cannot be used together")
    batches = [batch for batch in list_rejected(site.store.rejected) if not ids or batch.id in ids]
    if unknown := set(ids) - {batch.id for batch in batches}:
        raise click.UsageError(f"No rejected input has the ID {min(unknown)!r}")
    if retry:
        report = retry_rejected(site.store, site.cluster, time.time(), batches)
        end_lease(site.store)
        log_import(report)
        return exit_code(report)
    if drop:
        for batch in batches:
            batch.remove()
        logging.info("Deleted %s of rejected input", counted(len(batches), "file"))
        return DONE
    rows = (
        {
            "id": batch.id,
            "time": datetime.fromisoformat(rejection.time) if output.is_table else rejection.time,
            "source": rejection.source,
            "line": rejection.line,
            "reason": rejection.reason,
            "file": path_text(batch.data),
            "offset": rejection.offset,
            "size": rejection.size,
        }
        for batch in batches
        for rejection in batch.rejections()
    )
    output.print_rows(rows, _FIELDS, tables.REJECTED, if_empty="No input has been rejected")
    return DONE

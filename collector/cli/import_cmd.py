import logging
import sys
import time
from pathlib import Path

import click

from collector.cli.options import exit_code, site_options
from collector.config.site import Site
from spool.merge.importing import import_records
from spool.report import Merged


def summary(report: Merged) -> str:
    ahead = f"; {report.ahead} are over a day ahead of this clock, and wait in the spool" if report.ahead else ""
    return f"sealed {report.records} records, dropped {report.duplicates} duplicates, rejected {report.rejected}{ahead}"


@click.command("import")
@site_options(writes=True)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path))
def command(site: Site, paths: tuple[Path, ...]) -> int:
    """Seal the records of PATHS: files, folders such as a Sonar tree, or - for the standard input.

    They may be plain, gzip or zstd, and hold JSON Lines, pretty-printed JSON or a JSON array. They are
    not changed.
    """
    pipes = [path for path in paths if str(path) == "-" or path.is_fifo()]
    streams = [sys.stdin.buffer if str(path) == "-" else path.open("rb") for path in pipes]
    report = import_records(site.store, site.cluster, time.time(), [*streams, *(p for p in paths if p not in pipes)])
    logging.info("%s", summary(report))
    return exit_code(report)

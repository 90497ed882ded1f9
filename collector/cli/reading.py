"""Opening the archive for a command."""

import logging

from collector.archive.reader import Archive
from collector.cli.exit_codes import DONE, FAILED
from collector.config.site import Site
from spool.mounts import check_mount, run_unless_hung


def open_archive(site: Site) -> Archive:
    """Return a reader that logs each problem and continues. Use `exit_code_of` at the end."""
    store = site.store
    check_mount(store.archive)
    if not (store.archive.exists() or run_unless_hung([store.spool], store.spool.exists)):
        logging.warning("%s has no records yet. Use --root or --config to read another directory", site.root)
    return Archive.of(site, on_problem=lambda error: logging.error("%s", error))


def exit_code_of(archive: Archive) -> int:
    """Return FAILED if the reader had to skip anything."""
    return FAILED if archive.problems else DONE

"""Opening the archive, or another source of jobs, for a command."""

import grp
import logging
import os
from typing import TYPE_CHECKING

from collector.archive.reader import Archive
from collector.cli.exit_codes import DONE, FAILED
from collector.config.site import Site
from collector.health.missing_archive import is_archive_elsewhere, partial_answer_warning
from collector.reading import can_read_archive, is_closed, open_self_service
from slurm.site import has_query_commands
from spool.errors import JobspoolError, explain
from spool.mounts import check_mount, run_unless_hung
from spool.store import Directory

if TYPE_CHECKING:
    from collector.jobs.source import JobSource
    from collector.self_service.source import SelfServiceSource


def open_archive(site: Site) -> Archive:
    """Return a reader that logs each problem and continues. Use `exit_code_of` at the end."""
    store = site.store
    check_mount(store.archive)
    _check_access(store.archive if os.path.exists(store.archive.path) else store.spool)
    if not (store.archive.exists() or run_unless_hung([store.spool], store.spool.exists)):
        logging.warning("%s has no records yet. Use --root or --config to read another directory", site.root)
    elif is_archive_elsewhere(store):
        logging.warning("%s", partial_answer_warning(store))
    return Archive.of(site, on_problem=lambda error: logging.error("%s", error))


def _check_access(directory: Directory) -> None:
    """Raise an error that names the readers' group, if the caller may not read the directory."""
    if os.geteuid() == 0:  # `explain` has the advice for root_squash
        return
    if run_unless_hung([directory], lambda: is_closed(directory)):
        gid = directory.path.stat().st_gid
        try:
            group = grp.getgrgid(gid).gr_name
        except KeyError:
            group = str(gid)
        raise JobspoolError(
            f"{directory.path}: Permission denied. This command needs the archive, which only the readers' group "
            f"({group}) can read on the collector's machine"
        )


def open_jobs(site: Site) -> "JobSource":
    """Return the first source of jobs that the caller can use."""
    from collector.cluster.archive_source import ArchiveSource

    if can_read_archive(site) or _is_named_root_missing(site):
        return ArchiveSource(open_archive(site))
    directories = _open_self_service(site)
    if directories and directories.has_jobs:
        if is_archive_elsewhere(site.store):
            logging.info("The archive is not on this machine. To read it, run the command on the collector's machine")
        return directories
    return _open_slurm(site) or directories or ArchiveSource(open_archive(site))


def _is_named_root_missing(site: Site) -> bool:
    """Return whether the user named a root that has no archive. That is a mistake, which no other source may hide."""
    try:
        site.store.archive.path.stat()
    except PermissionError:
        return False
    except OSError:
        return site.is_root_explicit
    return False


def _open_self_service(site: Site) -> "SelfServiceSource | None":
    """Return the self-service directories, or None if the site has none or this machine cannot use them."""
    if not site.config.self_service.path:
        return None
    try:
        source = open_self_service(site)
    except (OSError, JobspoolError) as error:
        logging.warning("Cannot use the self-service directory: %s", explain(error))
        return None
    logging.log(logging.WARNING if source.may_lack_jobs else logging.INFO, "%s", source.description)
    return source


def _open_slurm(site: Site) -> "JobSource | None":
    if site.config.slurm.enabled is False or not has_query_commands(site.environ):
        return None
    from collector.jobs.slurm_source import SlurmSource
    from collector.polling.direct import NoSlurmError

    try:
        source = SlurmSource(site)
    except NoSlurmError as error:
        logging.info("%s", error)
        return None
    if site.is_root_explicit or site.config.root:
        logging.info("The archive in %s is missing or unreadable, so Slurm is asked instead", site.root)
    return source


def exit_code_of(archive: "Archive | JobSource") -> int:
    """Return FAILED if the reader had to skip anything."""
    return FAILED if archive.problems else DONE

"""Finding out what the caller can read: the archive, or else the self-service directories."""

import os
from typing import TYPE_CHECKING

from collector.config.site import Site
from collector.health.missing_archive import is_archive_elsewhere
from spool.mounts import check_mount, run_unless_hung
from spool.store import Directory

if TYPE_CHECKING:
    from collector.self_service.source import SelfServiceSource


def can_read_archive(site: Site) -> bool:
    """Return whether there are records, and the caller may read them. Raises HungMountError."""
    store = site.store

    def is_readable(directory: Directory) -> bool:
        return os.access(directory.path, os.R_OK | os.X_OK)

    check_mount(store.archive)
    if is_closed(store.archive) or is_archive_elsewhere(store):
        return False
    has_access = is_readable(store.archive) or run_unless_hung([store.spool], lambda: is_readable(store.spool))
    return has_access and not _is_empty_default_root(site)


def is_closed(directory: Directory) -> bool:
    """Return whether a directory exists, but the caller may not read it."""
    return os.path.exists(directory.path) and not os.access(directory.path, os.R_OK | os.X_OK)


def _is_empty_default_root(site: Site) -> bool:
    """Return whether nobody chose the root, and it has no records. An earlier command may have left it behind."""
    directories = [site.store.archive, site.store.spool]
    if site.is_root_explicit or site.config.root or any(directory.moved for directory in directories):
        return False
    names = (name for directory in directories for _, _, files in os.walk(directory.path) for name in files)
    # Locks, markers and `_origin.json` are there even without records.
    return run_unless_hung(directories, lambda: all(name.startswith((".", "_")) for name in names))


def open_self_service(site: Site) -> "SelfServiceSource":
    """Raises OSError or JobspoolError if this machine cannot use the directories."""
    from collector.self_service.files import STATUS, Status, read_versioned
    from collector.self_service.root import root_of
    from collector.self_service.source import SelfServiceSource

    root = root_of(site)

    def open_source() -> SelfServiceSource:
        return SelfServiceSource(site.config, root.path, read_versioned(root.path / STATUS, Status), site.zone)

    return run_unless_hung([root], open_source)

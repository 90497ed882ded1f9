"""The directory that holds the self-service directories, and the checks that it is safe to write there."""

import os
import shlex
import stat
from contextlib import suppress
from pathlib import Path

from collector.config.site import Site
from collector.self_service.acl.apply import acls_of
from collector.self_service.acl.base import Acls, Public
from spool.errors import JobspoolError, UsageError, explain
from spool.records.users import user_name
from spool.store import Directory

ROOT_MODE = Public.SEARCH.value


def root_at(path: Path) -> Directory:
    """Return the root at this path. It needs a marker file, like any directory that may not be mounted."""
    return Directory("self-service", path, moved=True)


def root_of(site: Site) -> Directory:
    """Return the site's root, without accessing it. Raises UsageError if the config has none."""
    if not site.config.self_service.path:
        raise UsageError("self_service.path is not set in the config")
    return root_at(site.path(site.config.self_service.path))


def account_to_run_as(root: Directory) -> str | None:
    """If the caller is the superuser and another account owns the root, return that account's name."""
    with suppress(OSError):  # `check_root` explains it
        if os.geteuid() == 0 and (owner := root.path.stat().st_uid) != 0:
            return user_name(owner)
    return None


def check_root(root: Directory, nfs4_domain: str | None) -> Acls:
    """Return the kind of ACL to use below the root. Raises JobspoolError if the root is missing or unsafe."""
    try:
        _check_owner(root.path)
        root.readable()
        _check_parents(root.path)
        acls = acls_of(root.path, nfs4_domain)
        _check_mode(root.path, acls)
    except OSError as error:
        raise JobspoolError(f"Cannot use the self-service directory: {explain(error)}") from None
    return acls


def _check_owner(path: Path) -> None:
    if not path.is_dir():
        raise JobspoolError(
            f"The self-service directory {path} does not exist: is its file system mounted? "
            "To create it, run `jobspool setup` with --self-service"
        )
    owner = path.stat().st_uid
    if owner != os.geteuid():
        raise JobspoolError(
            f"The self-service directory {path} belongs to {user_name(owner)}, not to {user_name(os.geteuid())}. "
            "Check that it is mounted, that the service account owns it, and that this command runs as that account"
        )


def _check_parents(path: Path) -> None:
    for parent in dict.fromkeys([*path.parents, *path.resolve().parents]):
        mode = parent.stat().st_mode
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
            raise JobspoolError(
                f"Any user can replace the self-service directory {path}, because all can write to {parent}. "
                f"Run: chmod o-w {shlex.quote(str(parent))}"
            )


def _check_mode(path: Path, acls: Acls) -> None:
    """Check the mode, and remove any ACL that the root has inherited. An NFSv4 ACL need not show in the mode."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & 0o777 == ROOT_MODE and not acls.matches(path, Public.SEARCH):
        acls.write(path, Public.SEARCH)
    if not acls.matches(path, Public.SEARCH):
        raise JobspoolError(
            f"The self-service directory {path} must have mode {ROOT_MODE:o} and no further ACL, so that users can "
            f"neither list it nor write to it. Its mode is {mode:o}. Run: chmod {ROOT_MODE:o} {shlex.quote(str(path))}"
        )

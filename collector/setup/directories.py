"""Creating a site's directories with the right owners and modes. An existing directory is never changed."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from collector.config.site import Site
from collector.self_service.root import ROOT_MODE, root_at
from collector.setup.accounts import SITE_ROOT_MODE, Accounts
from spool.durable import write_file
from spool.errors import JobspoolError
from spool.store import Directory


class _Permissions(NamedTuple):
    uid: int
    gid: int
    mode: int
    #: Whether an existing directory may have any owner or group except root, because `setup` cannot know the right one.
    accepts_other_owner: bool = False
    accepts_other_group: bool = False


def make_public_directory(path: Path) -> None:
    """Create a directory and its missing parents with mode 755, whatever the umask is."""
    if not path.is_dir():
        make_public_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)


def make_directories(site: Site, accounts: Accounts, create_moved_spool: bool) -> Iterator[str]:
    """Create the directories, and yield a line about each.

    A directory that `[folders]` has moved out of the root is skipped, because its file system may not be mounted. With
    `create_moved_spool`, the spool is created nonetheless.
    """
    store = site.store
    yield _create_or_explain(site.root, _for_readers(accounts, SITE_ROOT_MODE), marker=None)
    for directory, permissions in (
        (store.outbox, _for_hooks(accounts)),
        (store.spool, _for_readers(accounts, 0o2750)),
        (store.archive, _for_readers(accounts, 0o2750)),
        (store.rejected, _Permissions(accounts.uid, accounts.gid, 0o700)),
        (store.state, _for_readers(accounts, 0o2710)),
    ):
        if directory.moved and not (directory is store.spool and create_moved_spool):
            yield f"Skipped  {directory.path}, because it is set in [folders] and may be on another file system"
        else:
            yield from _create_with_marker(directory, permissions, accounts)
    if os.geteuid() != 0 and accounts.slurm_uid and not _is_owned_by(store.outbox.path, accounts.slurm_uid):
        yield (
            f"Note     Only root can make SlurmUser the owner of {store.outbox.path}. "
            "Until that is done, PrologSlurmctld and EpilogSlurmctld cannot write their records"
        )


def _for_readers(accounts: Accounts, mode: int) -> _Permissions:
    return _Permissions(accounts.uid, accounts.readers_gid, mode, accepts_other_group=not accounts.are_readers_given)


def _for_hooks(accounts: Accounts) -> _Permissions:
    """Return the outbox's permissions. SlurmUser owns it for the controller's hooks, and the service uses the group."""
    if accounts.slurm_uid and os.geteuid() == 0:
        return _Permissions(accounts.slurm_uid, accounts.gid, 0o2770)
    return _Permissions(accounts.uid, accounts.gid, 0o2770, accepts_other_owner=True)


def _is_owned_by(path: Path, uid: int) -> bool:
    return path.exists() and path.stat().st_uid == uid


def make_self_service_root(path: Path, accounts: Accounts) -> Iterator[str]:
    """Create the directory that holds the self-service directories, and yield lines about it."""
    return _create_with_marker(root_at(path), _Permissions(accounts.uid, accounts.gid, ROOT_MODE), accounts)


def _create_with_marker(directory: Directory, permissions: _Permissions, accounts: Accounts) -> Iterator[str]:
    """Create a directory, and its marker file if it needs one."""
    yield _create_or_explain(directory.path, permissions, marker=directory.marker if directory.moved else None)
    try:
        if directory.moved and not directory.marker.exists():
            write_file(directory.marker, b"")
    except PermissionError:  # NFS with root_squash
        touch = shlex.join(["runuser", "-u", accounts.user, "--", "touch", str(directory.marker)])
        yield f"Note     This account cannot write to {directory.path}. If its marker file is missing, run: {touch}"


def _create_or_explain(path: Path, permissions: _Permissions, marker: Path | None) -> str:
    """Create the directory. If root is denied, raise an error with the commands to run on the file server."""
    try:
        if path.exists():
            return _check_existing(path, permissions)
        _create(path, permissions)
        return f"Created  {path}"
    except PermissionError as error:
        if os.geteuid() != 0:
            raise
        owner = ["-o", str(permissions.uid), "-g", str(permissions.gid)]
        commands = [["install", "-d", *owner, "-m", f"{permissions.mode:o}", str(path)]]
        if marker:
            commands.append(["install", *owner, "-m", "640", "/dev/null", str(marker)])
        raise JobspoolError(
            f"Cannot create {path}: {error.strerror}. On NFS with root_squash, root has no permissions. "
            "Run the following as root on the file server, with the server's own path, and then run setup again: "
            + " && ".join(map(shlex.join, commands))
        ) from None


def _check_existing(path: Path, permissions: _Permissions) -> str:
    """Return the line about an existing directory, with the commands to run if its owner or mode is wrong."""
    status = path.stat()
    uid = status.st_uid if permissions.accepts_other_owner and status.st_uid != 0 else permissions.uid
    gid = status.st_gid if permissions.accepts_other_group and status.st_gid != 0 else permissions.gid
    inherited_setgid = stat.S_ISGID & ~permissions.mode  # it does no harm, and `chmod` would not remove it
    mode = stat.S_IMODE(status.st_mode) & ~inherited_setgid
    if (status.st_uid, status.st_gid, mode) == (uid, gid, permissions.mode):
        return f"Kept     {path}"
    quoted_path = shlex.quote(str(path))
    fix = f"chown {uid}:{gid} {quoted_path} && chmod {permissions.mode:o} {quoted_path}"
    return f"Kept     {path}, but its owner or mode is not as expected. To fix that, run: {fix}"


def _create(path: Path, permissions: _Permissions) -> None:
    make_public_directory(path.parent)
    path.mkdir(0o700)
    try:
        os.chown(path, permissions.uid, permissions.gid)
    except PermissionError:
        path.rmdir()
        raise
    path.chmod(permissions.mode)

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
from spool.errors import JobspoolError, explain
from spool.mounts import HungMountError, check_mount
from spool.store import Directory


class _Permissions(NamedTuple):
    uid: int
    gid: int
    mode: int
    #: Whether an existing directory may have any owner or group except root, because `setup` cannot know the right one.
    accepts_other_owner: bool = False
    accepts_other_group: bool = False
    #: Whether everything below the directory must have its group too.
    is_group_recursive: bool = False


def make_public_directory(path: Path) -> None:
    """Create a directory and its missing parents with mode 755, whatever the umask is."""
    if not path.is_dir():
        make_public_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)


def make_directories(site: Site, accounts: Accounts, create_moved_spool: bool) -> Iterator[str]:
    """Create the directories, and yield a line about each.

    A directory that `[folders]` has moved out of the root is only checked, because its file system may not be mounted.
    With `create_moved_spool`, the spool is created nonetheless.
    """
    store = site.store
    # The root directory also holds the outbox and rejected/, which are not for the readers.
    root_permissions = _for_readers(accounts, SITE_ROOT_MODE)._replace(is_group_recursive=False)
    yield _create_or_explain(site.root, root_permissions, marker=None)
    for directory, permissions in (
        (store.outbox, _for_hooks(accounts)),
        (store.spool, _for_readers(accounts, 0o2750)),
        (store.archive, _for_readers(accounts, 0o2750)),
        (store.rejected, _Permissions(accounts.uid, accounts.gid, 0o700)),
        (store.state, _for_readers(accounts, 0o2710)),
    ):
        if directory.moved and not (directory is store.spool and create_moved_spool):
            yield _check_moved(directory, permissions)
        else:
            yield from _create_with_marker(directory, permissions, accounts)
    if os.geteuid() != 0 and accounts.slurm_uid and not _is_owned_by(store.outbox.path, accounts.slurm_uid):
        yield (
            f"Note     Only root can make SlurmUser the owner of {store.outbox.path}. "
            "Until that is done, PrologSlurmctld and EpilogSlurmctld cannot write their records"
        )


def _for_readers(accounts: Accounts, mode: int) -> _Permissions:
    return _Permissions(
        accounts.uid,
        accounts.readers_gid,
        mode,
        accepts_other_group=not accounts.are_readers_given,
        is_group_recursive=True,
    )


def _for_hooks(accounts: Accounts) -> _Permissions:
    """Return the outbox's permissions. SlurmUser owns it for the controller's hooks, and the service uses the group."""
    if accounts.slurm_uid and os.geteuid() == 0:
        return _Permissions(accounts.slurm_uid, accounts.gid, 0o2770)
    return _Permissions(accounts.uid, accounts.gid, 0o2770, accepts_other_owner=True)


def _is_owned_by(path: Path, uid: int) -> bool:
    return path.exists() and path.stat().st_uid == uid


def _check_moved(directory: Directory, permissions: _Permissions) -> str:
    """Return the line about a directory that `[folders]` has moved, with the commands that it needs."""
    try:
        check_mount(directory)
        # On NFS with root_squash, root can see the directory's owner and mode, but not its marker.
        is_closed = directory.path.exists() and not os.access(directory.path, os.X_OK)
        if is_closed or directory.marker.exists():
            return _check_existing(directory.path, permissions)
    except (HungMountError, OSError) as error:
        return f"Skipped  {directory.path}, which cannot be checked: {explain(error)}"
    return (
        f"Skipped  {directory.path}, which is set in [folders], but is missing or has no marker file. Mount its file "
        f"system. If the directory is new, run: {_install_commands(directory.path, permissions, directory.marker)}"
    )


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
        raise JobspoolError(
            f"Cannot create {path}: {error.strerror}. On NFS with root_squash, root has no permissions. "
            "Run the following as root on the file server, with the server's own path, and then run setup again: "
            + _install_commands(path, permissions, marker)
        ) from None


def _install_commands(path: Path, permissions: _Permissions, marker: Path | None) -> str:
    """Return a shell command line that creates the directory and its marker file."""
    owner = ["-o", str(permissions.uid), "-g", str(permissions.gid)]
    commands = [["install", "-d", *owner, "-m", f"{permissions.mode:o}", str(path)]]
    if marker:
        commands.append(["install", *owner, "-m", "640", "/dev/null", str(marker)])
    return " && ".join(map(shlex.join, commands))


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
    if permissions.is_group_recursive and status.st_gid != gid:
        # This keeps the modes, so private files stay private and subdirectories stay setgid.
        fix += f" && chgrp -R {gid} {shlex.quote(str(path.resolve()))}"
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

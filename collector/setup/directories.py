"""Creating a site's directories with the right owners and modes. An existing directory is never changed."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from collector.config.site import Site
from collector.self_service.root import ROOT_MODE, root_at
from collector.setup.accounts import Accounts
from spool.durable import write_file
from spool.errors import JobspoolError
from spool.store import Directory


class _Permissions(NamedTuple):
    uid: int
    gid: int
    mode: int


def make_public_directory(path: Path) -> None:
    """Create a directory and its missing parents with mode 755, whatever the umask is."""
    if not path.is_dir():
        make_public_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)


def make_directories(site: Site, accounts: Accounts, moved_roles_to_create: set[str]) -> Iterator[str]:
    """Create the directories, and yield a line about each.

    A directory that `[folders]` has moved out of the root is skipped, because its file system may not be mounted. But
    if its role is in `moved_roles_to_create`, it is created with its marker file.
    """
    store = site.store
    # SlurmUser owns the outbox, so that the controller's hooks can write there. The service uses the group's rights.
    outbox_uid = accounts.slurm_uid if accounts.slurm_uid and os.geteuid() == 0 else accounts.uid
    yield _create_or_explain(site.root, _Permissions(accounts.uid, accounts.readers_gid, 0o751), marker=None)
    for directory, permissions in (
        (store.outbox, _Permissions(outbox_uid, accounts.gid, 0o2770)),
        (store.spool, _Permissions(accounts.uid, accounts.readers_gid, 0o2750)),
        (store.archive, _Permissions(accounts.uid, accounts.readers_gid, 0o2750)),
        (store.rejected, _Permissions(accounts.uid, accounts.gid, 0o700)),
        (store.state, _Permissions(accounts.uid, accounts.readers_gid, 0o2710)),
    ):
        if directory.moved and directory.role not in moved_roles_to_create:
            yield f"Skipped  {directory.path}, because it is set in [folders] and may be on another file system"
            continue
        yield from _create_with_marker(directory, permissions, accounts)
    if accounts.slurm_uid not in (None, 0, outbox_uid):
        yield (
            f"Note     Only root can make SlurmUser the owner of {store.outbox.path}. "
            "Until that is done, PrologSlurmctld and EpilogSlurmctld cannot write their records"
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
        return _create(path, permissions)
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


def _create(path: Path, permissions: _Permissions) -> str:
    uid, gid, mode = permissions
    if path.exists():
        status = path.stat()
        inherited_setgid = stat.S_ISGID & ~mode  # it does no harm, and `chmod` would not remove it
        if _Permissions(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode) & ~inherited_setgid) == permissions:
            return f"Kept     {path}"
        fix = f"chown {uid}:{gid} {path} && chmod {mode:o} {path}"
        return f"Kept     {path}, but its owner or mode is not as expected. To fix that, run: {fix}"
    make_public_directory(path.parent)
    path.mkdir(0o700)
    try:
        os.chown(path, uid, gid)
    except PermissionError:
        path.rmdir()
        raise
    path.chmod(mode)
    return f"Created  {path}"

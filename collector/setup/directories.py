"""A site's directories, with their owners and modes. One that exists is left as it is."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from collector.config.site import Site
from collector.setup.accounts import Accounts
from spool.durable import write_file
from spool.errors import JobspoolError


def make_open_directory(path: Path) -> None:
    """One that only leads to others, or holds nothing private."""
    if not path.is_dir():
        make_open_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)


def make_directories(site: Site, accounts: Accounts, also_marked: set[str]) -> Iterator[str]:
    """Yields what it did. A moved directory is marked only if it is in `also_marked`: else its mount may be away."""
    store, service = site.store, accounts.uid
    # The outbox is SlurmUser's, so that the controller's hooks can write there. The service has it by its group.
    hooks = accounts.slurm_uid if accounts.slurm_uid and os.geteuid() == 0 else service
    yield _make_or_advise(site.root, service, accounts.readers_gid, 0o751, None)
    for directory, uid, gid, mode in (
        (store.outbox, hooks, accounts.gid, 0o2770),
        (store.spool, service, accounts.readers_gid, 0o2750),
        (store.archive, service, accounts.readers_gid, 0o2750),
        (store.rejected, service, accounts.gid, 0o700),
        (store.state, service, accounts.readers_gid, 0o2710),
    ):
        if directory.moved and directory.role not in also_marked:
            yield f"left     {directory.path}, which the config has moved"
            continue
        yield _make_or_advise(directory.path, uid, gid, mode, directory.marker if directory.moved else None)
        try:
            if directory.moved and not directory.marker.exists():
                write_file(directory.marker, b"")
        except PermissionError:  # root is squashed there
            touch = shlex.join(["runuser", "-u", accounts.user, "--", "touch", str(directory.marker)])
            yield f"note     this account may not write to {directory.path}. Unless it has been done, run: {touch}"
    if accounts.slurm_uid not in (None, 0, hooks):
        yield f"note     only root can give {store.outbox.path} to SlurmUser, so the controller's hooks leave nothing"


def _make_or_advise(path: Path, uid: int, gid: int, mode: int, marker: Path | None) -> str:
    try:
        return _make(path, uid, gid, mode)
    except PermissionError as error:
        if os.geteuid():
            raise
        commands = [["install", "-d", "-o", str(uid), "-g", str(gid), "-m", f"{mode:o}", str(path)]]
        if marker:
            commands.append(["install", "-o", str(uid), "-g", str(gid), "-m", "640", "/dev/null", str(marker)])
        raise JobspoolError(
            f"{path} cannot be made: {error.strerror}. On NFS with root_squash, root has no rights. "
            "Run this as root on the file server, with the path as it is there, and then run setup again: "
            + " && ".join(map(shlex.join, commands))
        ) from None


def _make(path: Path, uid: int, gid: int, mode: int) -> str:
    if path.exists():
        status = path.stat()
        if (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (uid, gid, mode):
            return f"kept     {path}"
        return f"kept     {path}, which should have: chown {uid}:{gid} {path} && chmod {mode:o} {path}"
    make_open_directory(path.parent)
    path.mkdir(0o700)
    try:
        os.chown(path, uid, gid)
    except PermissionError:
        path.rmdir()
        raise
    path.chmod(mode)
    return f"made     {path}"

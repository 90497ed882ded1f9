"""A site's folders, with their owners and modes. One that exists is left as it is."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from collector.config.site import Site
from collector.setup.accounts import Accounts
from spool.durable import write_file


def make_open_folder(path: Path) -> None:
    """One that only leads to others, or holds nothing private."""
    if not path.is_dir():
        make_open_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)


def make_folders(site: Site, accounts: Accounts, also_marked: set[str]) -> Iterator[str]:
    """Yields what it did. A moved folder is marked only if it is in `also_marked`: else its mount may be away."""
    store, service = site.store, accounts.uid
    # The outbox is SlurmUser's, so that the controller's hooks can write there. The service has it by its group.
    hooks = accounts.slurm_uid if accounts.slurm_uid and os.geteuid() == 0 else service
    yield _make(site.root, service, accounts.readers_gid, 0o751)
    for folder, uid, gid, mode in (
        (store.outbox, hooks, accounts.gid, 0o2770),
        (store.spool, service, accounts.readers_gid, 0o2750),
        (store.archive, service, accounts.readers_gid, 0o2750),
        (store.rejected, service, accounts.gid, 0o700),
        (store.state, service, accounts.readers_gid, 0o2710),
    ):
        if folder.moved and folder.role not in also_marked:
            yield f"left     {folder.path}, which the config has moved"
            continue
        yield _make(folder.path, uid, gid, mode)
        try:
            if folder.moved and not folder.marker.exists():
                write_file(folder.marker, b"")
        except PermissionError:  # root is squashed there
            yield f"note     {accounts.user} must have made the empty file {folder.marker}"
    if accounts.slurm_uid not in (None, 0, hooks):
        yield f"note     only root can give {store.outbox.path} to SlurmUser, so the controller's hooks leave nothing"


def _make(path: Path, uid: int, gid: int, mode: int) -> str:
    if path.exists():
        status = path.stat()
        if (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (uid, gid, mode):
            return f"kept     {path}"
        return f"kept     {path}, which should have: chown {uid}:{gid} {path} && chmod {mode:o} {path}"
    make_open_folder(path.parent)
    path.mkdir(0o700)
    os.chown(path, uid, gid)
    path.chmod(mode)
    return f"made     {path}"

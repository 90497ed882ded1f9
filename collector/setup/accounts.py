"""The user and group accounts that own a site's directories."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from spool.errors import UsageError

#: The mode of a site's root directory. SlurmUser must be able to reach the outbox in it.
SITE_ROOT_MODE = 0o751


@dataclass(frozen=True)
class Accounts:
    #: The service account.
    user: str
    uid: int
    #: The service account's primary group.
    gid: int
    #: The group that may read the archive and the spool.
    readers_gid: int
    #: Whether that group was named. If not, existing directories may have any other group.
    are_readers_given: bool
    #: SlurmUser, which runs the controller's hooks. None if it is unknown, or this machine has no such account.
    slurm_uid: int | None

    @classmethod
    def look_up(cls, user: str | None, readers: str | None, slurm_user: str | None, root: Path) -> Self:
        """Find the accounts by name. Raises UsageError.

        If `setup` has already created `root`, the defaults are its owner and group. Otherwise they are the current
        user and the service account's primary group.
        """
        earlier_root = _status_if_set_up(root)
        entry = _user_entry(user or (earlier_root.st_uid if earlier_root else os.geteuid()))
        if readers:
            readers_gid = _group_id(readers)
        elif earlier_root and earlier_root.st_uid == entry.pw_uid:
            readers_gid = earlier_root.st_gid
        else:
            readers_gid = entry.pw_gid
        slurm_uid = None
        with suppress(KeyError):
            slurm_uid = pwd.getpwnam(slurm_user or "").pw_uid
        return cls(
            user=entry.pw_name,
            uid=entry.pw_uid,
            gid=entry.pw_gid,
            readers_gid=readers_gid,
            are_readers_given=bool(readers),
            slurm_uid=slurm_uid,
        )


def _status_if_set_up(root: Path) -> os.stat_result | None:
    """Return the status of the root directory, if it exists and has the mode that `setup` gives it."""
    with suppress(OSError):
        status = root.stat()
        if stat.S_IMODE(status.st_mode) & ~stat.S_ISGID == SITE_ROOT_MODE:
            return status
    return None


def _user_entry(name_or_uid: str | int) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(name_or_uid) if isinstance(name_or_uid, int) else pwd.getpwnam(name_or_uid)
    except KeyError:
        if isinstance(name_or_uid, int):
            raise UsageError(f"No user has the uid {name_or_uid}. Name the service account with --user") from None
        raise UsageError(f"User {name_or_uid} does not exist. Create it with: useradd --system {name_or_uid}") from None


def _group_id(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        raise UsageError(f"Group {name} does not exist. Create it with: groupadd --system {name}") from None

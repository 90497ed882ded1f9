"""The user and group accounts that own a site's directories."""

import grp
import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from spool.errors import UsageError


@dataclass(frozen=True)
class Accounts:
    #: The service account.
    user: str
    uid: int
    #: The service account's primary group.
    gid: int
    #: The group that may read the archive and the spool.
    readers_gid: int
    #: SlurmUser, which runs the controller's hooks. None if this machine has no such account.
    slurm_uid: int | None

    @classmethod
    def look_up(cls, user: str | None, readers: str | None, slurm_user: str | None) -> Self:
        """Find the accounts by name. The defaults are the current user and its primary group. Raises UsageError."""
        try:
            entry = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
        except KeyError:
            raise UsageError(
                f"User {user or os.geteuid()} does not exist. Create it with: useradd --system {user or 'jobspool'}"
            ) from None
        try:
            readers_gid = grp.getgrnam(readers).gr_gid if readers else entry.pw_gid
        except KeyError:
            raise UsageError(f"Group {readers} does not exist. Create it with: groupadd --system {readers}") from None
        if os.geteuid() not in (0, entry.pw_uid):
            raise UsageError(f"Only root can create directories for user {user}. Run setup as root")
        slurm_uid = None
        with suppress(KeyError):
            slurm_uid = pwd.getpwnam(slurm_user or "").pw_uid
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid, readers_gid, slurm_uid)

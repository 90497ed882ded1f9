"""The accounts that share a site's directories."""

import grp
import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from spool.errors import UsageError


@dataclass(frozen=True)
class Accounts:
    user: str
    uid: int
    #: The service account's own group.
    gid: int
    readers_gid: int
    #: SlurmUser, as whom the controller's hooks run, where this machine has it.
    slurm_uid: int | None

    @classmethod
    def named(cls, user: str | None, readers: str | None, slurm_user: str | None) -> Self:
        try:
            entry = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
        except KeyError:
            raise UsageError(
                f"there is no user {user or os.geteuid()}; make one: useradd --system {user or 'jobspool'}"
            ) from None
        try:
            readers_gid = grp.getgrnam(readers).gr_gid if readers else entry.pw_gid
        except KeyError:
            raise UsageError(f"there is no group {readers}; make one: groupadd --system {readers}") from None
        if os.geteuid() not in (0, entry.pw_uid):
            raise UsageError(f"only root can set up directories for {user}")
        slurm_uid = None
        with suppress(KeyError):
            slurm_uid = pwd.getpwnam(slurm_user or "").pw_uid
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid, readers_gid, slurm_uid)

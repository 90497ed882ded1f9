"""Creating and removing the self-service directories, and keeping their ACLs right."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from collector.config.site import Site
from collector.self_service.account_readers import current_accounts
from collector.self_service.acl.apply import AclError, set_readers
from collector.self_service.acl.base import NOBODY, Public, Readers
from collector.self_service.owners import (
    ACCOUNTS_FILE,
    USER_DIRECTORY,
    AccountOwner,
    Owner,
    UserOwner,
    directory_name,
    is_directory_name,
)
from collector.self_service.policy import Policy
from collector.self_service.root import check_root, root_of
from collector.self_service.unix_users import UnixUsers
from spool.durable import write_file
from spool.mounts import run_unless_hung
from spool.records.times import HOUR
from spool.records.users import spellings
from spool.report import Report

#: How long the closed directory of a user who cannot be found is kept, in case the user database is only down.
_KEEP_MISSING_USER_SECONDS = 7 * 24 * HOUR


class Access:
    """The self-service directories during one pass. Users and coordinators are looked up once.

    The constructor raises JobspoolError if the root is missing or unsafe. It and `update` raise
    HungMountError if the file system hangs. Any other problem affects one directory, and goes to the report.
    """

    def __init__(self, site: Site, report: Report) -> None:
        self._mount = root_of(site)
        self.root = self._mount.path
        self._acls = run_unless_hung(
            [self._mount], lambda: check_root(self._mount, site.config.self_service.nfs4_domain)
        )
        self._report = report
        self._users = UnixUsers(report)
        self._policy = Policy(site, self._users, lambda: current_accounts(site, report))
        self._prepared: dict[Owner, Path | None] = {}
        self._missing_users: set[str] = set()
        self._reported_causes: set[str] = set()

    def uid_of(self, name: str) -> int | None:
        """Return the uid that a user has now. Return None if there is no such user, or the user database is down."""
        uid = self._users.uid_of(name)
        if uid is None and name not in self._missing_users:  # not an error, because users leave
            self._missing_users.add(name)
            self._report.note = (
                f"Users with no Unix account, and so no self-service directory: {len(self._missing_users)}, "
                f"such as {name!r}"
            )
        return uid

    def update(self, owners: Collection[Owner], *, knows_all_owners: bool = True) -> None:
        """Given the owners that have content, correct each directory's ACL, and remove what is not needed.

        Each of these owners gets a directory, and so does each user who may read an account's. Without
        `knows_all_owners`, as during a rebuild, nothing is removed.
        """
        run_unless_hung([self._mount], lambda: self._update(set(owners), knows_all_owners))

    def _update(self, owners: set[Owner], knows_all_owners: bool) -> None:
        self._prepared.clear()
        names = set(filter(is_directory_name, os.listdir(self.root)))
        if not knows_all_owners:
            owners.update(self._policy.owners_of(names.difference(map(directory_name, owners))).values())
        needed = set(filter(self._policy.has_directory, owners))
        accounts_by_reader = self._prepare_accounts([owner for owner in needed if isinstance(owner, AccountOwner)])
        needed.update(accounts_by_reader)
        for owner in needed:
            directory = self.prepare(owner)
            if directory and isinstance(owner, UserOwner):
                with self._reporting_errors(directory):
                    _write_account_list(directory, accounts_by_reader.get(owner, []))
                    if knows_all_owners and owner not in owners:  # a coordinator without jobs
                        _remove_files(directory, but=ACCOUNTS_FILE)
        for name in names.difference(map(directory_name, needed)):
            with self._reporting_errors(self.root / name):
                self._retire(self.root / name, may_remove=knows_all_owners)

    def _prepare_accounts(self, accounts: list[AccountOwner]) -> dict[UserOwner, list[str]]:
        """Prepare the accounts' directories, and return the names of those that each user may read."""
        names_by_reader = defaultdict(list)
        for account in accounts:
            readers = self._policy.readers(account)
            if self.prepare(account) and not isinstance(readers, Public):
                for reader in readers:
                    names_by_reader[reader].append(directory_name(account))
        return names_by_reader

    def prepare(self, owner: Owner) -> Path | None:
        """Return the owner's directory, created if necessary and with the right ACL. None means: write nothing."""
        if owner not in self._prepared:
            self._prepared[owner] = None
            directory = self.root / directory_name(owner)
            with self._reporting_errors(directory):
                if self._is_current(owner):
                    self._create_or_correct(directory, self._policy.readers(owner))
                    self._prepared[owner] = directory
                elif os.path.lexists(directory):
                    self._close(directory)
        return self._prepared[owner]

    def _is_current(self, owner: Owner) -> bool:
        """Return whether an owner may have a directory. A user may only while their name has that uid."""
        if isinstance(owner, UserOwner):
            return self.uid_of(owner.name) == owner.uid
        return self._policy.has_directory(owner)

    def _create_or_correct(self, directory: Path, readers: Readers) -> None:
        if not os.path.lexists(directory):
            directory.mkdir(0o700, exist_ok=True)
        _check_is_ours(directory)
        try:
            set_readers(self._acls, directory, readers)
        except AclError:
            with suppress(OSError):
                directory.rmdir()  # only if it is empty
            raise

    def _close(self, directory: Path) -> None:
        _check_is_ours(directory)
        set_readers(self._acls, directory, NOBODY)

    def _retire(self, directory: Path, may_remove: bool) -> None:
        """Close a directory that is not needed, and remove it unless its user may only be missing for a while."""
        with suppress(AclError):  # it is closed by its mode instead
            self._close(directory)
        if not may_remove:
            return
        seconds_since_closed = time.time() - directory.stat().st_ctime
        if seconds_since_closed < _KEEP_MISSING_USER_SECONDS and self._has_missing_user(directory):
            return
        _remove_files(directory)
        directory.rmdir()

    def _has_missing_user(self, directory: Path) -> bool:
        """Return whether this is a user's directory, and its uid or its name was not found in this pass."""
        match = USER_DIRECTORY.fullmatch(directory.name)
        if match is None:
            return False
        uid = int(match["uid"])
        name = self._users.name_of(uid)
        if name is None:
            return True
        own_names = [one for one in spellings(name) if directory_name(UserOwner(one, uid)) == directory.name]
        return any(self._users.uid_of(one) is None for one in own_names)

    @contextmanager
    def _reporting_errors(self, directory: Path) -> Iterator[None]:
        """Catch an error, and report it unless another directory has had the same one."""
        try:
            yield
        except (AclError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            if cause not in self._reported_causes:
                self._reported_causes.add(cause)
                self._report.add_error(
                    f"{directory}: {cause}. No jobs are written to self-service directories with this problem. "
                    "Run `jobspool doctor`"
                )


def _check_is_ours(directory: Path) -> None:
    """Raise OSError for a link, a file or another user's directory."""
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise OSError("This is not a directory that jobspool created. Remove it")


def _remove_files(directory: Path, but: str | None = None) -> None:
    for path in directory.iterdir():
        if path.name != but and not path.is_dir():
            path.unlink(missing_ok=True)


def _write_account_list(directory: Path, names: list[str]) -> None:
    """Write a user's list of account directories if it has changed. An empty list has no file."""
    path = directory / ACCOUNTS_FILE
    wanted = "".join(f"{name}\n" for name in sorted(names)).encode()
    try:
        present = path.read_bytes()
    except FileNotFoundError:
        present = b""
    if wanted == present:
        return
    if wanted:
        write_file(path, wanted, 0o644)
    else:
        path.unlink()

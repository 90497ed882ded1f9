"""Who may read each owner's directory."""

from collections.abc import Callable
from functools import cached_property

from collector.config.site import Site
from collector.self_service.account_readers import AccountReaders, SlurmAccounts
from collector.self_service.acl.base import NOBODY, Public, Readers
from collector.self_service.owners import AccountOwner, Everyone, Owner, UserOwner
from collector.self_service.unix_users import UnixUsers


class Policy:
    """The rules during one pass. `get_accounts` is called at most once, and only if an account's readers are needed."""

    def __init__(self, site: Site, users: UnixUsers, get_accounts: Callable[[], SlurmAccounts]) -> None:
        self._site = site
        self._users = users
        self._get_accounts = get_accounts

    @cached_property
    def _account_readers(self) -> AccountReaders:
        return AccountReaders(self._site, self._get_accounts())

    def has_directory(self, owner: Owner) -> bool:
        """Return whether the configured `access` has directories for this kind of owner."""
        is_public = self._site.config.self_service.access == "everyone"
        return isinstance(owner, UserOwner | Everyone if is_public else UserOwner | AccountOwner)

    def readers(self, owner: Owner) -> Readers:
        if not self.has_directory(owner):
            return NOBODY
        match owner:
            case UserOwner(name, uid):
                return frozenset({owner}) if self._users.uid_of(name) == uid else NOBODY
            case AccountOwner():
                uids = {name: self._users.uid_of(name) for name in self._account_readers.names(owner)}
                return frozenset(UserOwner(name, uid) for name, uid in uids.items() if uid is not None)
            case Everyone():
                return Public.READ

"""Who may read each owner's directory."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from collector.config.site import Site
from collector.self_service.account_readers import AccountReaders, SlurmAccounts
from collector.self_service.acl.base import NOBODY, Public, Readers
from collector.self_service.owners import (
    ACCOUNT_DIRECTORY,
    USER_DIRECTORY,
    AccountOwner,
    Everyone,
    Owner,
    UserOwner,
    directory_name,
)
from collector.self_service.unix_users import UnixUsers
from spool.records.users import spellings


class Policy:
    """The rules during one pass. `get_accounts` is called at most once, and only if an account's readers are needed."""

    def __init__(self, site: Site, users: UnixUsers, get_accounts: Callable[[], SlurmAccounts]) -> None:
        self._site = site
        self._users = users
        self._get_accounts = get_accounts

    @cached_property
    def _accounts(self) -> SlurmAccounts:
        return self._get_accounts()

    @cached_property
    def _account_readers(self) -> AccountReaders:
        return AccountReaders(self._site, self._accounts)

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

    def owners_of(self, names: Collection[str]) -> dict[str, Owner]:
        """Return the owners of those of some directories that may have readers. A name is a hash, and does not tell."""
        owners = {directory_name(owner): owner for owner in self._possible_owners(names)}
        return {name: owners[name] for name in names if name in owners}

    def _possible_owners(self, names: Collection[str]) -> Iterator[Owner]:
        config = self._site.config
        yield Everyone()
        if any(map(ACCOUNT_DIRECTORY.fullmatch, names)):
            clusters = (self._site.cluster, *config.self_service.other_clusters)
            for cluster in frozenset().union(*map(config.all_cluster_names, clusters)):
                for account in {*self._accounts.coordinators, *config.self_service.leaders}:
                    yield AccountOwner(cluster, account)
        for match in filter(None, map(USER_DIRECTORY.fullmatch, names)):
            uid = int(match["uid"])
            if user := self._users.name_of(uid):
                yield from (UserOwner(spelling, uid) for spelling in spellings(user))

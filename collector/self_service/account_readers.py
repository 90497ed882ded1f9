"""Who may read an account's jobs: its Slurm coordinators and its leaders, and those of the accounts above it."""

import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from collector.config.site import Site
from collector.polling.backends import pause_seconds_of
from collector.polling.backoff import Backoff
from collector.self_service.owners import AccountOwner
from slurm import accounts
from slurm.controller import running_config
from slurm.errors import NoAccountingError, SlurmError, SlurmTimeoutError
from slurm.run import RunCommand, runner
from slurm.site import cluster_name
from spool.durable import write_file
from spool.records.times import HOUR, rfc3339
from spool.report import Report
from spool.state_files import read_state_file

_STATE_FILE = "coordinators.json"
#: How long the last answer is used while sacctmgr fails. Nobody can remove a coordinator while slurmdbd is down.
_GRACE_SECONDS = HOUR
#: An answer that has not changed is saved again only this often.
_SAVE_INTERVAL_SECONDS = 300


class SlurmAccounts(msgspec.Struct, frozen=True):
    """What Slurm says about its accounts."""

    coordinators: dict[str, list[str]] = {}
    #: On this cluster. Read only if the config has leaders, as Slurm has applied the tree to its coordinators.
    parents: dict[str, str] = {}
    #: The clusters of this slurmdbd. Read only if the config has `other_clusters`.
    clusters: list[str] = []


class _SavedAnswer(msgspec.Struct):
    time: float
    accounts: SlurmAccounts


class AccountReaders:
    def __init__(self, site: Site, slurm_accounts: SlurmAccounts) -> None:
        self._own_cluster_names = site.config.all_cluster_names(site.cluster)
        self._leaders = site.config.self_service.leaders
        self._slurm = slurm_accounts
        self._sibling_cluster_names: set[str] = set()
        for names in map(site.config.all_cluster_names, site.config.self_service.other_clusters):
            if not names.isdisjoint(slurm_accounts.clusters):
                self._sibling_cluster_names |= names

    def names(self, account: AccountOwner) -> set[str]:
        """Return the names of the users who may read an account's directory.

        Another cluster's account has only its coordinators, and only if that cluster is in `other_clusters` and shares
        this slurmdbd. Anywhere else, the same name may mean another account.
        """
        names: set[str] = set()
        if account.cluster in self._own_cluster_names | self._sibling_cluster_names:
            names.update(self._slurm.coordinators.get(account.name, ()))
        if account.cluster in self._own_cluster_names:
            for name in self._with_ancestors(account.name):
                names.update(self._leaders.get(name, ()))
        return names

    def _with_ancestors(self, account: str) -> Iterator[str]:
        seen = set()
        current: str | None = account
        while current is not None and current not in seen:
            yield current
            seen.add(current)
            current = self._slurm.parents.get(current)


def ask_slurm(site: Site, timeout_seconds: float) -> SlurmAccounts:
    """Query sacctmgr. Without Slurm or its accounting there are no accounts. Raises SlurmError."""
    if not site.has_slurm:
        return SlurmAccounts()
    run = runner(site.environ, timeout_seconds)
    config = site.config.self_service
    try:
        return SlurmAccounts(
            coordinators=accounts.coordinators(run),
            parents=accounts.parents(run, _slurm_cluster_name(site, run)) if config.leaders else {},
            clusters=accounts.clusters(run) if config.other_clusters else [],
        )
    except NoAccountingError:
        return SlurmAccounts()


def _slurm_cluster_name(site: Site, run: RunCommand) -> str:
    """Return the name that slurmdbd has for this cluster. jobspool's own name for it may differ."""
    with suppress(OSError):
        if site.slurm_config and (name := cluster_name(site.slurm_config)):
            return name
    if name := running_config(run).get("ClusterName"):
        return name
    raise SlurmError("`scontrol show config` shows no ClusterName")


def current_accounts(site: Site, report: Report) -> SlurmAccounts:
    """Query sacctmgr. If that fails, report it, and return a recent answer or else no accounts."""
    now = time.time()
    saved = _recent_answer(site, now)
    try:
        answer = _ask_unless_paused(site, now)
    except SlurmError as error:
        if saved is None:
            report.add_error(f"{error}. Coordinators cannot see their accounts' jobs until sacctmgr answers")
            return SlurmAccounts()
        report.add_error(f"{error}. Coordinators keep their access until {rfc3339(saved.time + _GRACE_SECONDS)}")
        return saved.accounts
    if saved is None or saved.accounts != answer or now - saved.time >= _SAVE_INTERVAL_SECONDS:
        _save(site, _SavedAnswer(now, answer), report)
    return answer


def _ask_unless_paused(site: Site, now: float) -> SlurmAccounts:
    """Query sacctmgr, under the same pause after a timeout as the poll's queries to slurmdbd."""
    backoff = Backoff(site.store, pause_seconds_of(site))
    backoff.check(now)
    try:
        return ask_slurm(site, site.config.slurm.timeout)
    except SlurmTimeoutError:
        with suppress(OSError):  # a full disk must not keep access from being withdrawn
            backoff.note_timeout(time.time())
        raise


def _recent_answer(site: Site, now: float) -> _SavedAnswer | None:
    saved = read_state_file(site.store.state.path / _STATE_FILE, _SavedAnswer)
    return saved if saved and 0 <= now - saved.time < _GRACE_SECONDS else None


def _save(site: Site, answer: _SavedAnswer, report: Report) -> None:
    """Save an answer. If that fails, delete the previous one, which could bring back a removed coordinator."""
    path = site.store.state.writable() / _STATE_FILE
    try:
        write_file(path, msgspec.json.encode(answer), 0o600)
    except OSError as error:
        report.add_error(f"Cannot write {path}: {error.strerror}")
        with suppress(OSError):
            path.unlink()

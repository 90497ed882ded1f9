"""The doctor's checks of the self-service directories."""

import os
import pwd
import shlex
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from collector.config.site import Site
from collector.health.finding import Finding
from collector.health.status import FAILED, OK, WARNING
from collector.self_service.account_readers import SlurmAccounts, ask_slurm
from collector.self_service.acl.apply import AclError, set_readers
from collector.self_service.acl.base import NOBODY, Acls
from collector.self_service.owners import (
    ACCOUNT_DIRECTORY,
    UserOwner,
    is_directory_name,
)
from collector.self_service.policy import Policy
from collector.self_service.root import account_to_run_as, check_root, root_of
from collector.self_service.unix_users import UnixUsers
from slurm.errors import SlurmError
from spool.errors import JobspoolError, explain
from spool.modes import closed_parent
from spool.mounts import run_unless_hung
from spool.report import Report

_CHECK = "self-service"
_MAX_TIMEOUT_SECONDS = 20
_MAX_EXAMPLES = 3
_DOCS = "See docs/self-service-setup.md."


def check_self_service(site: Site) -> list[Finding]:
    """Check the root, the file system's ACLs, the coordinators and each directory. Nothing if the feature is off."""
    if not site.config.self_service.path:
        return []
    try:
        return run_unless_hung([root_of(site)], lambda: list(_run_checks(site)))
    except (JobspoolError, OSError) as error:
        return [Finding(_CHECK, FAILED, explain(error), f"Until this is fixed, no access is given or ended. {_DOCS}")]


def _run_checks(site: Site) -> Iterator[Finding]:
    root = root_of(site)
    if account := account_to_run_as(root):
        advice = f"Run it as that account: runuser -u {shlex.quote(account)} -- jobspool doctor"
        yield Finding(_CHECK, WARNING, f"{root.path} was not checked, because it belongs to {account}", advice)
        return
    acls = check_root(root, site.config.self_service.nfs4_domain)
    yield from _check_users_can_reach(root.path, site.config_path)
    probe = _probe(root.path, acls)
    yield probe

    report = Report()
    users = UnixUsers(report)
    accounts: SlurmAccounts | None = SlurmAccounts()
    if site.config.self_service.access == "owner":
        try:
            accounts = ask_slurm(site, min(site.config.slurm.timeout, _MAX_TIMEOUT_SECONDS))
            yield from _check_coordinators(site, accounts, users)
        except SlurmError as error:
            accounts = None
            yield Finding("coordinators", FAILED, str(error), "Coordinators lose their access after an hour of this.")
    if probe.state == OK:
        yield _check_directories(site, acls, users, accounts)
    for problem in report.problems:
        yield Finding(_CHECK, FAILED, problem, "Check the user database with `getent passwd NAME`.")


def _check_users_can_reach(root: Path, config: Path | None) -> Iterator[Finding]:
    for path in filter(None, (root, config)):
        if parent := closed_parent(path):
            yield Finding(_CHECK, WARNING, f"Not all users can reach {path}", f"chmod o+x {shlex.quote(str(parent))}")
    if config and not config.stat().st_mode & stat.S_IROTH:
        advice = f"Check that it has no secret, and run: chmod o+r {shlex.quote(str(config))}"
        yield Finding(_CHECK, WARNING, f"Not all users can read {config}, which says where their jobs are", advice)


def _probe(root: Path, acls: Acls) -> Finding:
    """Try an ACL on a temporary directory. It names our own account, which is the only one that must exist."""
    try:
        ourselves = UserOwner(pwd.getpwuid(os.geteuid()).pw_name, os.geteuid())
    except KeyError:
        return Finding(_CHECK, FAILED, f"Uid {os.geteuid()} is not in the user database", "Check it with `id`.")
    with tempfile.TemporaryDirectory(prefix=".probe-", dir=root) as directory:
        try:
            set_readers(acls, Path(directory), frozenset({ourselves}))
        except AclError as error:
            advice = f"Use a file system with ACLs. On NFSv4, check self_service.nfs4_domain. {_DOCS}"
            return Finding(_CHECK, FAILED, f"{root}: {error}", advice)
    return Finding(_CHECK, OK, f"{root} takes {acls.name} ACLs")


def _check_coordinators(site: Site, accounts: SlurmAccounts, users: UnixUsers) -> Iterator[Finding]:
    leaders = site.config.self_service.leaders
    coordinator_names = set().union(*accounts.coordinators.values())
    leader_names = set().union(*leaders.values())
    yield Finding("coordinators", OK, f"Slurm coordinators: {len(coordinator_names)}; leaders: {len(leader_names)}")
    if missing := [name for name in coordinator_names | leader_names if users.uid_of(name) is None]:
        advice = "They get no access. Check the names in Slurm and in self_service.leaders."
        yield Finding("coordinators", WARNING, f"No Unix account for {_examples(missing)}", advice)
    if accounts.coordinators and (unknown := leaders.keys() - accounts.coordinators.keys()):
        advice = "Write each account in self_service.leaders as `sacctmgr show account` does."
        yield Finding("coordinators", WARNING, f"Leaders of accounts that Slurm lacks: {_examples(unknown)}", advice)


def _check_directories(site: Site, acls: Acls, users: UnixUsers, accounts: SlurmAccounts | None) -> Finding:
    """Compare each directory's ACL with the one that it should have now. Without `accounts`, skip the accounts'."""
    root = root_of(site).path
    names = [name for name in os.listdir(root) if is_directory_name(name)]
    if accounts is None:
        names = [name for name in names if not ACCOUNT_DIRECTORY.fullmatch(name)]
    known_accounts = accounts or SlurmAccounts()
    policy = Policy(site, users, lambda: known_accounts)
    owners = policy.owners_of(names)
    wrong = []
    for name in names:
        readers = policy.readers(owners[name]) if name in owners else NOBODY
        try:
            if not acls.matches(root / name, readers):
                wrong.append(name)
        except FileNotFoundError:  # the collector has just removed it
            continue
    if wrong:
        advice = "The collector's next pass corrects this. If it does not, read the collector's log."
        return Finding(_CHECK, FAILED, f"Directories with a wrong ACL: {_examples(wrong)}", advice)
    return Finding(_CHECK, OK, f"All directories checked ({len(names)}) have the right ACL")


def _examples(names: Iterable[str]) -> str:
    ordered = sorted(names)
    shown = ", ".join(map(repr, ordered[:_MAX_EXAMPLES]))
    return shown if len(ordered) <= _MAX_EXAMPLES else f"{shown} and {len(ordered) - _MAX_EXAMPLES} more"

"""Accounts' directories on a real Slurm, with a collector that is not root."""

import os

import pytest

from collector.self_service import account_readers
from collector.self_service.owners import AccountOwner, UserOwner
from tests.collector.self_service.access_site import ANN, BOB, SERVICE_USER, UIDS, access_site
from tests.support import wait_for
from tests.testbed.cluster import running_cluster

ODD = "a|b/../c\nd"
PHYSICS, HEP, ODD_ACCOUNT, BIOLOGY = (AccountOwner("lab", name) for name in ("physics", "hep", ODD, "biology"))
ACCOUNTS = (PHYSICS, HEP, ODD_ACCOUNT, BIOLOGY)


def sacctmgr(cluster, *arguments):
    cluster.run("sacctmgr", "-i", *arguments)


@pytest.fixture(scope="module")
def slurm():
    with running_cluster() as cluster:
        sacctmgr(cluster, "add", "account", "physics,biology")
        sacctmgr(cluster, "add", "account", "hep", "parent=physics")
        sacctmgr(cluster, "add", "account", ODD, "parent=hep")
        sacctmgr(cluster, "add", "user", "ann,bob,cy,Dan", "account=physics")
        sacctmgr(cluster, "add", "coordinator", "account=physics", "names=ann")
        yield cluster


@pytest.fixture
def site(slurm):
    with access_site() as site:
        site.users.cluster = slurm
        site.environ = {"PATH": os.defpath, "SLURM_CONF": str(slurm.directory / "slurm.conf")}
        yield site


def start_slurmdbd(cluster):
    cluster.start_daemon("slurmdbd")
    wait_for(lambda: cluster.run("sacctmgr", "-n", "show", "cluster", check=False), "slurmdbd")


def test_coordinators_and_leaders_see_an_account_and_those_below_it_until_they_are_removed(site, slurm):
    elsewhere = AccountOwner("partner", "physics")
    sacctmgr(slurm, "add", "coordinator", "account=hep", "names=bob")
    site.configure('leaders = { hep = ["cy"], root = ["Dan"] }')
    assert not site.run_pass(*ACCOUNTS, elsewhere).problems
    everybody = set(UIDS)
    assert [site.readers(account) for account in ACCOUNTS] == [{"ann", "Dan"}, everybody, everybody, {"Dan"}]
    assert site.readers(elsewhere) == set()
    assert site.visible(BOB.uid) == [site.path(BOB), *sorted(map(site.path, (HEP, ODD_ACCOUNT)))]
    assert not site.doctor()

    sacctmgr(slurm, "remove", "coordinator", "account=hep", "names=bob")
    sacctmgr(slurm, "modify", "account", ODD, "set", "parent=biology")
    site.run_pass(*ACCOUNTS)
    assert (site.readers(HEP), site.readers(ODD_ACCOUNT)) == ({"ann", "cy", "Dan"}, {"Dan"})
    assert site.visible(BOB.uid) == []


def test_a_coordinator_whose_name_slurm_has_in_lower_case_finds_the_account(site, slurm):
    sacctmgr(slurm, "add", "coordinator", "account=biology", "names=Dan")
    site.users.uids["dan"] = UIDS["Dan"]  # as a directory server that ignores case answers
    site.run_pass(BIOLOGY)
    sacctmgr(slurm, "remove", "coordinator", "account=biology", "names=Dan")
    assert site.visible(UIDS["Dan"]) == [site.path(UserOwner("dan", UIDS["Dan"])), site.path(BIOLOGY)]


def test_another_clusters_account_has_its_coordinators_only_if_it_is_listed_and_shares_slurmdbd(site, slurm):
    sacctmgr(slurm, "add", "cluster", "sibling,unlisted")
    site.configure('other_clusters = ["sibling", "partner"]\nleaders = { physics = ["cy"] }')
    accounts = [AccountOwner(cluster, "physics") for cluster in ("sibling", "unlisted", "partner")]
    assert not site.run_pass(*accounts).problems and not site.doctor()
    assert [site.readers(account) for account in accounts] == [{"ann"}, set(), set()]


def test_doctor_finds_a_leader_of_an_account_that_does_not_exist(site):
    site.configure('leaders = { Physics = ["cy"] }')
    (warning,) = site.doctor()
    assert "accounts that Slurm lacks: 'Physics'" in warning


def test_while_slurmdbd_hangs_coordinators_keep_their_access_for_a_time_and_it_is_left_alone(site, slurm, monkeypatch):
    site.configure('leaders = { physics = ["bob", "cy"] }')
    site.run_pass(PHYSICS)
    site.configure('leaders = { physics = ["bob"] }\n[slurm]\ntimeout = "1s"')
    slurm.signal("slurmdbd", "STOP")
    try:
        (problem,) = site.run_pass(PHYSICS).problems
        assert "sacctmgr did not answer within 1 s" in problem and "keep their access until" in problem
        assert site.readers(PHYSICS) == {"ann", "bob"}
        assert "sacctmgr did not answer" in site.doctor()[0]
    finally:
        slurm.signal("slurmdbd", "CONT")
    monkeypatch.setattr(account_readers, "_GRACE_SECONDS", 0)
    (problem,) = site.run_pass(PHYSICS).problems
    assert "queries are paused" in problem and site.readers(PHYSICS) == {"bob"}
    assert (site.path(PHYSICS) / "jobs").exists()
    (site.directory / "var/state/slurm-backoff.json").unlink()
    assert not site.run_pass(PHYSICS).problems and site.visible(ANN.uid) == [site.path(ANN), site.path(PHYSICS)]


@pytest.mark.parametrize("private", ["accounts", "users"])
def test_private_data_in_slurmdbd_is_reported_until_the_collector_is_an_operator(site, slurm, private):
    config = slurm.directory / "slurmdbd.conf"
    slurm.signal("slurmdbd", "TERM")
    config.write_text(config.read_text().partition("PrivateData")[0] + f"PrivateData={private}\n")
    start_slurmdbd(slurm)
    site.configure('leaders = { physics = ["cy"] }')
    (problem,) = site.run_pass(HEP).problems
    assert "adminlevel=operator" in problem and site.readers(HEP) == set()
    assert "adminlevel=operator" in site.doctor()[0]

    sacctmgr(slurm, "add", "user", SERVICE_USER, "account=root", "adminlevel=operator")
    assert not site.run_pass(HEP).problems and site.readers(HEP) == {"ann", "cy"}
    sacctmgr(slurm, "remove", "user", SERVICE_USER)


def test_without_accounting_only_the_named_accounts_leaders_have_access(site):
    config = site.directory / "slurm.conf"
    config.write_text("ClusterName=lab\nSlurmctldHost=localhost\n")
    config.chmod(0o644)
    site.environ["SLURM_CONF"] = str(config)
    site.configure('leaders = { physics = ["cy"] }')
    assert not site.run_pass(PHYSICS, HEP).problems
    assert (site.readers(PHYSICS), site.readers(HEP)) == ({"cy"}, set())

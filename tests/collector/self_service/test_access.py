"""Who can read the self-service directories, as the kernel decides it with real POSIX ACLs."""

import os
import shutil
import subprocess
import time

import pytest

from collector.self_service import access, unix_users
from collector.self_service.acl.posix import PosixAcls
from collector.self_service.owners import AccountOwner, Everyone, UserOwner
from collector.self_service.visible import own_directories
from spool.errors import JobspoolError
from spool.report import Report
from tests.collector.self_service.access_site import ANN, BOB, CY, SERVICE_UID, UIDS, access_site
from tests.support import Jobspool, need
from tests.testbed.filesystems import broken

PHYSICS = AccountOwner("lab", "physics")


@pytest.fixture
def site():
    with access_site() as site:
        yield site


def setfacl(*arguments):
    need("setfacl")
    subprocess.run(["setfacl", *arguments], check=True)


def test_a_user_can_read_only_their_own_directory_and_can_change_nothing(site):
    report = site.run_pass(ANN, BOB)
    assert not report.problems and not report.note
    assert (site.readers(ANN), site.readers(BOB)) == ({"ann"}, {"bob"})
    assert (site.visible(ANN.uid), site.visible(CY.uid), site.visible(79999)) == ([site.path(ANN)], [], [])
    own = site.path(ANN)
    for action in (
        (own / "new").touch,
        (own / "jobs").unlink,
        (site.root / "new").mkdir,
        lambda: os.listdir(site.root),
    ):
        with pytest.raises(PermissionError):
            site.users.run_as(ANN.uid, action)
    need("getfacl")
    shown = subprocess.run(["getfacl", "-cnp", own], capture_output=True, text=True, check=True).stdout
    assert shown.split() == ["user::rwx", f"user:{ANN.uid}:r-x", "group::---", "mask::r-x", "other::---"]
    assert not site.doctor()


def test_a_pass_without_changes_writes_nothing(site):
    site.configure('leaders = { physics = ["cy"] }')
    site.run_pass(ANN, PHYSICS)

    def change_times():
        return {path: path.stat().st_ctime_ns for path in (site.root, *site.root.rglob("*"))}

    before = change_times()
    time.sleep(0.02)  # the kernel's clock for files is coarse
    site.run_pass(ANN, PHYSICS)
    assert change_times() == before


def test_default_acls_and_setgid_on_the_root_give_nobody_access(site):
    os.chown(site.root, SERVICE_UID, BOB.uid)
    site.root.chmod(0o2711)
    setfacl("-m", f"d:u:{CY.uid}:rwx,d:g::rwx,d:o::rx,d:u:{ANN.uid}:---", site.root)
    site.run_pass(ANN)
    assert site.readers(ANN) == {"ann"}


@pytest.mark.parametrize("change", ["u:71002:rx", "o::rx", "g:71002:rx", "u:71001:rwx", "m::---", "d:u:71001:---"])
def test_an_acl_that_was_changed_is_found_by_doctor_and_corrected(site, change):
    site.run_pass(ANN, BOB)
    setfacl("-m", change, site.path(ANN))
    (problem,) = site.doctor()
    assert problem.startswith("failed") and site.path(ANN).name in problem and site.path(BOB).name not in problem
    (site.path(ANN) / "jobs").unlink()
    site.run_pass(ANN, BOB)
    assert site.readers(ANN) == {"ann"} and not site.doctor()


@pytest.mark.parametrize("name", ["../../x", "a/b", "new\nline", "É" * 200, "", ".", "everyone", "nul\0"])
def test_an_odd_name_stays_in_the_root_and_exposes_nothing(site, name):
    site.configure('leaders = { physics = ["cy"] }')
    account = AccountOwner("lab", name)
    assert not site.run_pass(account, UserOwner(name, ANN.uid)).problems
    assert [path.parent for path in site.directory.rglob("jobs")] == [site.path(account)]
    assert site.readers(account) == set()


def test_a_leader_sees_the_account_until_the_config_says_otherwise(site):
    elsewhere = AccountOwner("partner", "physics")
    site.configure('leaders = { physics = ["cy", "ann"], biology = ["bob"] }')
    site.run_pass(ANN, PHYSICS, elsewhere)
    assert (site.readers(PHYSICS), site.readers(elsewhere)) == ({"ann", "cy"}, set())
    assert site.visible(CY.uid) == [site.path(CY), site.path(PHYSICS)]
    assert not site.doctor()

    site.configure()
    site.run_pass(ANN, PHYSICS)
    assert site.readers(PHYSICS) == set() and site.visible(ANN.uid) == [site.path(ANN)]
    assert os.listdir(site.path(ANN)) == ["jobs"]
    assert not site.path(CY).exists() and not site.path(elsewhere).exists()


def test_an_account_under_an_alias_of_this_cluster_has_the_same_readers(site):
    site.configure('leaders = { physics = ["cy"] }\n[aliases]\nlab = "lab.example"')
    site.run_pass(AccountOwner("lab.example", "physics"))
    assert site.readers(AccountOwner("lab.example", "physics")) == {"cy"}


def test_switching_from_everyone_to_owner_ends_the_access(site):
    site.configure('access = "everyone"\nleaders = { physics = ["cy"] }')
    site.run_pass(ANN, Everyone(), PHYSICS)
    assert site.readers(Everyone()) == set(UIDS) and not site.path(PHYSICS).exists()
    assert site.visible(ANN.uid) == site.visible(BOB.uid) == [site.path(Everyone())]
    assert site.users.run_as(ANN.uid, lambda: own_directories(site.root)) == [site.path(ANN)]
    assert not site.doctor()

    site.configure()
    assert "'everyone'" in site.doctor()[0]
    site.run_pass(ANN, Everyone())
    assert not site.path(Everyone()).exists() and site.visible(ANN.uid) == [site.path(ANN)]


@pytest.mark.parametrize("new_users", [{"zed": ANN.uid}, {"ann": 71009}, {"zed": ANN.uid, "ann": 71009}])
def test_neither_a_reused_uid_nor_a_reused_name_can_read_the_old_directory(site, new_users):
    site.run_pass(ANN)
    site.users.uids = new_users
    assert site.visible(ANN.uid) == site.visible(71009) == []
    assert site.doctor()
    site.run_pass(ANN)
    assert not site.can_read(ANN.uid, ANN) and not site.can_read(71009, ANN)
    assert (site.path(ANN) / "jobs").exists() and not site.doctor()


def test_a_renamed_users_old_directory_is_removed_once_it_is_not_needed(site):
    site.run_pass(ANN)
    site.users.uids = {"anna": ANN.uid}
    renamed = UserOwner("anna", ANN.uid)
    site.run_pass(renamed)
    assert not site.path(ANN).exists() and site.visible(ANN.uid) == [site.path(renamed)]


def test_users_without_a_unix_account_cost_only_their_own_directories(site):
    site.configure('leaders = { physics = ["gone", "cy"] }')
    missing = [UserOwner(f"left{number}", 72000 + number) for number in range(30)]
    report = site.run_pass(*missing, ANN, PHYSICS)
    assert not report.problems and "no Unix account" in report.note and ": 30," in report.note
    assert (site.readers(ANN), site.readers(PHYSICS)) == ({"ann"}, {"cy"})
    assert not any(site.path(owner).exists() for owner in missing)
    (warning,) = site.doctor()
    assert warning.startswith("warning: No Unix account for 'gone'")


@pytest.mark.parametrize("failure", ["knows nobody", "hangs"])
def test_while_the_user_database_is_down_directories_are_closed_and_kept(site, monkeypatch, failure):
    monkeypatch.setattr(unix_users, "_LOOKUP_TIMEOUT_SECONDS", 1)
    site.run_pass(ANN, BOB)
    site.users.uids, site.users.hangs = {}, failure == "hangs"
    report = site.run_pass(ANN)  # a caller that cannot find bob's uid leaves him out
    assert len(report.problems) == (1 if site.users.hangs else 0)
    site.users.uids, site.users.hangs = UIDS, False
    assert site.readers(ANN) == site.readers(BOB) == set()
    assert (site.path(ANN) / "jobs").exists() and (site.path(BOB) / "jobs").exists()
    site.run_pass(ANN, BOB)
    assert (site.readers(ANN), site.readers(BOB)) == ({"ann"}, {"bob"})


def test_a_directory_is_kept_if_the_user_database_comes_back_during_the_pass(site):
    site.run_pass(ANN)
    site.users.uids = {}

    def run_pass():
        one_pass = access.Access(site.load(), Report())
        assert one_pass.uid_of("ann") is None
        unix_users.UnixUsers.name_of = lambda _, uid: "ann"
        one_pass.update([])

    site.as_service(run_pass)
    assert (site.path(ANN) / "jobs").exists()


def test_the_directory_of_a_user_who_stays_missing_is_removed_in_the_end(site, monkeypatch):
    site.run_pass(ANN)
    site.users.uids = {}
    site.run_pass()
    assert site.path(ANN).exists()
    monkeypatch.setattr(access, "_KEEP_MISSING_USER_SECONDS", 0)
    site.run_pass()
    assert not site.path(ANN).exists()


def test_only_what_jobspool_made_is_removed_or_changed(site):
    site.run_pass(ANN, BOB)
    outside, notes, inner = site.directory / "outside", site.root / "user-notes", site.path(BOB) / "inner"
    for directory in (outside, notes, inner):
        directory.mkdir()
        directory.chmod(0o755)
        (directory / "keep").touch()
        os.chown(directory, SERVICE_UID, SERVICE_UID)
    site.path(CY).symlink_to(outside)
    site.path(PHYSICS).symlink_to(outside)
    assert len(site.run_pass(CY).problems) == 2
    assert not site.path(ANN).exists() and site.readers(BOB) == set()
    for directory in (outside, notes, inner):
        assert os.listdir(directory) == ["keep"] and directory.stat().st_mode & 0o777 == 0o755


def test_a_file_system_without_acls_gets_no_private_content_and_one_error(site):
    site.users.mounts = {site.root: "ramfs"}

    def run_pass(*owners):
        return site.mark_root() or (site.publish(owners).problems, sorted(os.listdir(site.root)))

    (problem,), names = site.as_service(lambda: run_pass(ANN, BOB, PHYSICS))
    assert "does not support ACLs" in problem and names == [".jobspool-self-service"]
    site.configure('access = "everyone"')
    assert site.as_service(lambda: run_pass(Everyone())) == ([], [".jobspool-self-service", "everyone"])
    site.configure()
    assert "does not support ACLs" in site.doctor(first=site.mark_root)[0]


def test_an_acl_that_is_silently_dropped_is_noticed(site, monkeypatch):
    monkeypatch.setattr(PosixAcls, "write", lambda *_: None)
    (problem,) = site.run_pass(ANN, BOB).problems
    assert "stored a different POSIX ACL" in problem and not site.path(ANN).exists()


def test_an_acl_that_is_too_large_closes_the_directory(site):
    site.configure('leaders = { physics = ["cy"] }')
    site.run_pass(PHYSICS)
    many = {f"u{number}": 80000 + number for number in range(8200)}  # no extended attribute exceeds 64 KiB

    def run_pass():
        unix_users.UnixUsers.uid_of = lambda _, name: many.get(name)  # searching such a long passwd file is slow
        return site.publish([PHYSICS])

    site.configure(f"leaders = {{ physics = {list(many)} }}")
    (problem,) = site.as_service(run_pass).problems
    assert "refused the POSIX ACL" in problem and site.readers(PHYSICS) == set()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist: is its file system mounted"),
        (lambda root: (root / ".jobspool-self-service").unlink(), "is its file system mounted"),
        (lambda root: os.chown(root, ANN.uid, 0), "belongs to"),
        (lambda root: root.chmod(0o755), "must have mode 711"),
        (lambda root: root.chmod(0o731), "must have mode 711"),
        (lambda root: setfacl("-m", f"u:{BOB.uid}:rwx", root), "must have mode 711"),
        (lambda root: root.parent.chmod(0o777), "Any user can replace"),
    ],
)
def test_a_missing_or_unsafe_root_is_refused(site, damage, message):
    damage(site.root)
    with pytest.raises(JobspoolError, match=message):
        site.run_pass(ANN)
    assert not site.path(ANN).exists() and message in site.doctor()[0]


def test_doctor_says_when_users_cannot_reach_the_root_or_read_the_config(site):
    for path, mode in ((site.directory, 0o750), (site.config, 0o640)):
        os.chown(path, SERVICE_UID, 0)
        path.chmod(mode)
    warnings = "\n".join(site.doctor())
    assert f"chmod o+x {site.directory}" in warnings and f"chmod o+r {site.config}" in warnings


def test_a_root_that_hangs_is_reported(tmp_path):
    (tmp_path / "users").mkdir()
    with broken(tmp_path / "users", "hanging") as prefix:
        jobspool = Jobspool(tmp_path, '[slurm]\nenabled = false\n[self_service]\npath = "users"\n', prefix)
        (row,) = [row for row in jobspool.rows("doctor", code=1) if row["check"] == "self-service"]
    assert "its mount hangs" in row["detail"]

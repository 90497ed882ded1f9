"""A login node, which has the head node's config and the shared spool, but not the archive."""

import time

import pytest

import jobspool as api
from collector.cli.reading import open_jobs
from collector.cluster.archive_source import ArchiveSource
from collector.config.site import Site
from collector.jobs.slurm_source import SlurmSource
from collector.reading import can_read_archive
from collector.self_service.source import SelfServiceSource
from tests.support import Jobspool, drop, sample

PARTIAL = "is missing or empty on this machine, so this answer is partial"


def machine(tmp_path, name):
    (tmp_path / name).mkdir()
    config = 'cluster = "lab"\nroot = "root"\nfolders.spool = "../spool"\n'
    return Jobspool(tmp_path / name, config + "slurm.enabled = false\n")


@pytest.fixture
def head(tmp_path):
    drop(tmp_path, "c1", "a.jsonl", sample("c1", time.time()))
    (tmp_path / "spool/.jobspool-spool").touch()
    return machine(tmp_path, "head")


@pytest.fixture(params=["no archive", "empty archive"])
def login(tmp_path, request):
    login = machine(tmp_path, "login")
    if request.param == "empty archive":
        (login.root / "archive").mkdir(parents=True)
    return login


def site_of(machine, **environ):
    return Site.find(None, machine.config, None, environ)


def test_a_spool_without_a_collector_is_read_without_a_warning(head, login):
    done = login("cat")
    assert done.stdout and not done.stderr
    assert isinstance(open_jobs(site_of(login)), ArchiveSource)


def test_commands_that_read_only_the_spool_say_so(head, login, caplog):
    head("collect")
    assert not head("cat").stderr and head("status", "--check").stdout.startswith(b"JOBSPOOL OK")

    done = login("cat")
    assert done.stdout and PARTIAL in done.stderr
    assert PARTIAL in login("jobs").stderr  # it has neither Slurm nor self-service
    assert PARTIAL in login("status", "--check", code=1).stdout.decode()
    assert [row["advice"] for row in login.rows("doctor") if PARTIAL in row["detail"]] == [
        "This is normal, unless this machine runs the collector."
    ]
    assert "Run verify on the collector's machine" in login("verify").stderr
    assert list(api.Archive(config=login.config).records()) and PARTIAL in caplog.text


def test_jobs_come_from_slurm_or_self_service(head, login, tmp_path, caplog):
    (tmp_path / "users").mkdir()
    (tmp_path / "users").chmod(0o711)
    (tmp_path / "users/.jobspool-self-service").touch()
    self_service = '[self_service]\npath = "../users"\naccess = "everyone"'
    head.configure(self_service)
    head("collect", "--flush")
    assert can_read_archive(site_of(head))
    assert not can_read_archive(site_of(login))  # the web view asks this too

    for name in ("sacct", "squeue"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "slurm.conf").write_text("ClusterName=lab\n")
    login.config.write_text(login.config.read_text().replace("slurm.enabled = false\n", ""))
    caplog.set_level("INFO")
    site = site_of(login, PATH=str(tmp_path), SLURM_CONF=str(tmp_path / "slurm.conf"))
    assert isinstance(open_jobs(site), SlurmSource) and "so Slurm is asked instead" in caplog.text

    login.configure(self_service)
    assert isinstance(open_jobs(site_of(login)), SelfServiceSource)
    assert "The archive is not on this machine" in caplog.text

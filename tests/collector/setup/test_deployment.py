"""The deployment guide, followed on a real cluster with only what `setup` wrote, and a collector that is not root."""

import json
import os
import re
import shlex
import signal
import subprocess
import tomllib
from unittest.mock import Mock
from zoneinfo import ZoneInfoNotFoundError

import pytest

from collector.setup.setup import _machine_zone_name
from tests.support import COMMAND, REPO, Jobspool, drop, need, sample, sealed, spooled, wait_for
from tests.testbed.cluster import running_cluster
from tests.testbed.roots import conda_root

USER = "daemon"


def setup(*arguments, prefix=(), **options):
    return subprocess.run(
        [*prefix, *COMMAND, "setup", *map(str, arguments)], capture_output=True, text=True, check=True, **options
    ).stdout


def test_systemd_accepts_the_units_even_with_awkward_paths_and_nothing_is_overwritten(tmp_path):
    need("systemd-analyze")
    into, root = tmp_path / "e t c", tmp_path / "100% o'dd $root"
    (tmp_path / "squeue").touch(0o755)
    (tmp_path / "slurm.conf").write_text("ClusterName=fox\nEpilog=/site/epilog\nPrologFlags=X11\n")
    environment = os.environ | {"PATH": str(tmp_path), "SLURM_CONF": str(tmp_path / "slurm.conf")}
    printed = setup("--into", into, "--root", root, env=environment)
    assert f"\nProlog={into}/jobspool-hook\n" in printed and "PrologFlags" not in printed
    assert "\nEpilog=" not in printed and "Epilog=/site/epilog" in printed
    units = [*into.glob("*.service"), *into.glob("*.timer")]
    verified = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), verified.returncode, verified.stderr) == (6, 0, "")
    assert not any(str(tmp_path) in line for unit in units for line in re.findall("ReadWritePaths.*", unit.read_text()))
    assert all("\nSuccessExitStatus=3\n" in unit.read_text() for unit in into.glob("*.service"))

    subprocess.run(
        [into / "jobspool-hook"], env={"SLURM_SCRIPT_CONTEXT": "prolog_slurmd", "SLURM_JOB_ID": "1"}, check=True
    )
    assert json.loads(next(root.glob("outbox/*")).read_text())["data"]["attributes"]["cluster"] == "fox"
    for path in into.iterdir():
        path.write_text(path.read_text() + "# ours\n")
    assert "Wrote" not in setup("--into", into, "--cluster", "other", env=environment)
    assert all(path.read_text().endswith("# ours\n") for path in into.iterdir())


def test_a_new_config_gets_this_machines_time_zone_and_an_existing_config_is_not_changed(tmp_path):
    config = tmp_path / "etc/jobspool.toml"
    arguments = ("--into", config.parent, "--root", tmp_path / "root", "--cluster", "lab")
    setup(*arguments, env=os.environ | {"TZ": "Europe/Oslo"})
    written = tomllib.loads(config.read_text())
    assert written["timezone"] == "Europe/Oslo" and "timezone" not in written["follow"]

    without_zone = config.read_text().replace('timezone = "Europe/Oslo"', "")
    config.write_text(without_zone)
    assert f"Kept     {config}\n" in setup(*arguments, env=os.environ | {"TZ": "Asia/Tokyo"})
    assert config.read_text() == without_zone


@pytest.mark.parametrize("result", [None, "No/Such_Zone", ZoneInfoNotFoundError("conflicting settings")])
def test_a_time_zone_without_a_valid_name_is_written_as_local(monkeypatch, result):
    monkeypatch.setattr("tzlocal.get_localzone_name", Mock(side_effect=[result]))
    assert _machine_zone_name() == "local"


class DeployedSite:
    def __init__(self, cluster):
        self.cluster = cluster
        self.into, root = cluster.directory / "etc", cluster.directory / "var"
        config, hook_lines = cluster.directory / "slurm.conf", re.compile(r"(?m)^(?:Prolog|Epilog)\w*=.*\n")
        config.write_text(hook_lines.sub("", config.read_text()))
        printed = setup("--into", self.into, "--root", root, "--user", USER, prefix=cluster.beside)
        config.write_text(config.read_text() + "".join(hook_lines.findall(printed)))
        cluster.run("scontrol", "reconfigure")
        # Quicker than a site would have it.
        path = self.into / "jobspool.toml"
        text = path.read_text().replace('#timeout = "2m"', 'timeout = "3s"')
        text = text.replace('#interval = "1m"', 'interval = "1s"')
        # A queue summary that fails is reported until the next one.
        text = text.replace('#interval = "10m"', 'interval = "10s"')
        self.prefix = cluster.as_user(USER)
        self.jobspool = Jobspool(self.into, text, self.prefix)
        self.jobspool.root = root

    def start(self, unit, *arguments):
        """As systemd would. The nodes share this machine, so each agent is told its name and given an outbox."""
        text = (self.into / f"jobspool-{unit}.service").read_text()
        assert f"\nUser={USER}\n" in text
        environment = [word for line in re.findall(r"(?m)^Environment=(.*)", text) for word in shlex.split(line)]
        command = shlex.split(re.search(r"(?m)^ExecStart=(.*)", text)[1])
        self.jobspool.started.append(
            subprocess.Popen([*self.prefix, "env", "-i", *environment, *command, *arguments], start_new_session=True)
        )
        return self.jobspool.started[-1]

    def start_agent(self, node):
        if node == "c1":
            return self.start("agent", "--node", node)
        root = self.cluster.directory / node
        if not root.exists():
            setup(
                "--into",
                root / "etc",
                "--root",
                root,
                "--spool",
                self.jobspool.root / "spool",
                "--user",
                USER,
                "--cluster",
                "lab",
            )
        return self.start("agent", "--node", node, "--config", root / "etc/jobspool.toml", "--interval", "1s")

    def said(self, command, *arguments):
        return self.jobspool(command, *arguments, code=None).stdout.decode()


@pytest.fixture(scope="module")
def site():
    with running_cluster() as cluster:
        site = DeployedSite(cluster)
        yield site
        site.jobspool.stop_all()


def test_the_guide_gives_an_archive_with_samples_hooks_jobs_and_lifecycles(site):
    site.agents = {node: site.start_agent(node) for node in ("c1", "c2", "c3", "g1")}
    job = site.cluster.submit("srun sleep 300", "--uid=games", "-w", "c1")
    wait_for(lambda: len(site.jobspool.lines("--type", "sample", "--job", job)) > 16, "samples of the job")
    assert site.start("collect").wait() == 0
    findings = {row["check"]: row for row in site.jobspool.rows("doctor")}
    assert {row["state"] for check, row in findings.items() if check != "space"} == {"ok"}, findings
    assert findings["samples"]["detail"].startswith("All running jobs on sampled nodes (1)")
    site.cluster.run("scancel", str(job))
    wait_for(lambda: len(site.jobspool.records("hook", "--job", job)) == 4, "all four hooks")
    assert site.start("collect", "--flush").wait() == 0
    assert all(sealed(site.jobspool.root, kind) for kind in ("sample", "hook", "jobs", "lifecycle"))
    (attempt,) = site.jobspool.rows("lifecycle")
    assert (attempt["user"], attempt["outcome"], len(attempt["hooks"])) == ("games", "cancelled", 2)
    assert not any(path.stat().st_mode & 0o006 for path in site.jobspool.root.rglob("*"))


def wait_until_all_is_well(site):
    """A hook that timed out is reported for a day. Other tests can cause that, by keeping this machine busy."""
    troubles = []

    def is_well():
        rows = site.jobspool.rows("status", code=None)
        troubles[:] = [row for row in rows if row["state"] != "ok" and row["item"] != "hooks"]
        return rows and not troubles

    try:
        wait_for(is_well, "all to be well", 180)  # each timeout of sacct has doubled the pause
    except AssertionError as error:
        error.add_note(str(troubles))
        raise


def test_four_faults_at_once_are_each_named_the_merge_goes_on_and_all_is_caught_up(site):
    cluster, jobspool = site.cluster, site.jobspool
    service = site.start("serve")
    wait_for(lambda: len(jobspool.records("cluster")) > 4, "the service")
    for node in ("c2", "c3"):
        os.killpg(site.agents[node].pid, signal.SIGTERM)  # nsenter passes no signal on
    cluster.run("scontrol", "update", "nodename=c3", "state=down", "reason=test")
    cluster.signal("slurmdbd", "STOP")
    try:
        job = cluster.submit("srun true; exit 3", "-w", "c1")
        inbox = drop(jobspool.root, "c1", "bad.jsonl", b"junk", sample("old", 10**9))
        wait_for(lambda: sample("old", 10**9) in sealed(jobspool.root, "sample") and not inbox.exists(), "the merge")
        causes = ["c2: stopped sending samples", "c3: down in Slurm", "sacct did not answer", "bad.jsonl line 1"]
        for cause in causes:
            wait_for(lambda cause=cause: cause in site.said("status"), cause)
        doctor = jobspool("doctor", code=1).stdout.decode()
        assert [cause for cause in causes if cause not in doctor] == []
        assert "CRITICAL" in site.said("status", "--check")
        rows = jobspool.rows("coverage")
        reasons = {
            (row["node"] or row["source"], reason) for row in rows for reason in (row["reason"] or "").split("; ")
        }
        assert reasons >= {("c2", "its agent was silent"), ("c3", "Slurm had the node down")}
        assert any(source == "sacct" and "did not answer" in reason for source, reason in reasons)
        assert [row["node"] for row in rows if row["rejected"]] == ["c1"]
    finally:
        cluster.signal("slurmdbd", "CONT")
    cluster.run("scontrol", "update", "nodename=c3", "state=resume")
    for node in ("c2", "c3"):
        site.start_agent(node)
    jobspool("rejected", "--drop")
    wait_until_all_is_well(site)
    wait_for(lambda: [len(row["steps"]) for row in jobspool.rows("lifecycle", "--job", job)] == [2], "the job's steps")
    assert service.poll() is None and jobspool.rows("verify") == []


def test_doctor_notices_private_data_and_a_missing_hook(site):
    config = site.cluster.directory / "slurm.conf"
    config.write_text(re.sub(r"(?m)^Epilog=.*\n", "", config.read_text()) + "PrivateData=jobs\n")
    site.cluster.run("scontrol", "reconfigure")
    said = site.jobspool("doctor", code=1).stdout.decode()
    assert "adminlevel=operator" in said and "slurm.conf has no Epilog" in said


@pytest.mark.parametrize("version", ["host", pytest.param("3.1", marks=pytest.mark.slow)])
def test_the_guides_rsync_carries_a_nodes_spool(jobspool, tmp_path, version):
    need("rsync")
    rsync = "rsync" if version == "host" else conda_root(f"rsync-{version}", f"rsync={version}") / "bin/rsync"
    (tmp_path / "node").mkdir()
    node = Jobspool(tmp_path / "node")
    node("sample")
    jobspool("collect")
    command = re.search(r"(?m)^rsync -.*", (REPO / "docs/deployment.md").read_text())[0]
    subprocess.run([rsync, *shlex.split(command)[1:-2], f"{node.root}/spool/", f"{jobspool.root}/spool/"], check=True)
    jobspool("collect", "--flush")
    assert (len(sealed(jobspool.root, "sample")), spooled(node.root)) == (1, [])

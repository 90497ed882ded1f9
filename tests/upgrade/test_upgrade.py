"""Upgrading release 0.1.0 with pip, on the real cluster, while jobs and services run.

The head node and c1 share the installation that is upgraded. c2 keeps release 0.1.0 throughout.
"""

import json
import re
import shutil
import subprocess
import time
from collections import Counter

import pytest

from tests.collector.jobs.generated_records import steady
from tests.support import REPO, Jobspool, epoch, parts, sealed, wait_for
from tests.testbed.cluster import running_cluster
from tests.testbed.releases import first_release_source
from tests.testbed.servers import ssh_key
from tests.upgrade.installation import READERS, USER, Host, Witness, install

pytestmark = pytest.mark.slow

#: A job of long ago, which kept one CPU busy for this long.
OLD_JOB, OLD_JOB_SECONDS = 9000, 3 * 3600


def attributes_of(lines):
    return [json.loads(line)["data"]["attributes"] for line in lines]


def without_version(line):
    return re.sub(rb'"version":"[^"]*"', b"", line, count=1)


class UpgradedSite:
    def __init__(self, cluster):
        self.cluster, directory = cluster, cluster.directory
        self.venv, old_venv = directory / "opt", directory / "opt-old"
        source = first_release_source(directory)
        assert [install(venv, source).wait() for venv in (self.venv, old_venv)] == [0, 0]
        self.head, self.c1 = Host(cluster, "head", self.venv), Host(cluster, "c1", self.venv)
        self.c2 = Host(cluster, "c2", old_venv)
        self.hosts = [self.head, self.c1, self.c2]
        self.spool, self.export = directory / "shared/spool", directory / "out/export"
        self.key = directory / "out/key"
        self.short_jobs = []
        #: The short jobs that ran in each stage of the upgrade.
        self.stages = {}

    def deploy(self):
        for host in self.hosts:
            host.setup("--root", host.root, "--spool", self.spool, "--user", USER, "--readers", READERS)
            host.configure("agent", 'interval = "2s"')
        self.export.mkdir(parents=True)
        ssh_key(self.key)
        for path in (self.export, self.key):
            shutil.chown(path, USER)
        self.head.configure("merge", 'interval = "5s"')
        self.head.configure("slurm", 'interval = "5s"')
        self.head.configure("targets", f'centre = {{ to = "{self.export}", sign = "{self.key}" }}')
        # All nodes share this machine, so a wrapper chooses the node's own copy of the hook.
        wrapper = f"#!/bin/sh\nexec {self.cluster.directory}/${{SLURMD_NODENAME:-head}}/etc/jobspool-hook\n"
        for path in (self.cluster.directory / "hooks").iterdir():
            path.write_text(wrapper)
        history = self.cluster.directory / "history.jsonl"
        history.write_bytes(b"\n".join(steady("c1", OLD_JOB, 0, OLD_JOB_SECONDS)))
        self.head("import", history)

    def run_jobs(self, stage, rounds=2):
        """Run short jobs on both nodes, and wait for their ends."""
        for _ in range(rounds):
            jobs = [self.cluster.submit("srun sleep 2", "-w", node) for node in ("c1", "c2")]
            for job in jobs:
                self.cluster.wait(job, "COMPLETED")
            self.short_jobs += jobs
            self.stages.setdefault(stage, set()).update(map(str, jobs))

    def timer_pass(self, *options):
        return subprocess.run([*self.head.unit_command("collect"), *options], capture_output=True, text=True)

    def flush(self):
        done = self.timer_pass("--flush")
        assert done.returncode == 0, done.stderr

    def run_first_release(self):
        self.head.start("serve")
        self.c1.start("agent")
        self.c2.start("agent")
        wait_to_end = f"srun sh -c 'until [ -e {self.cluster.directory}/end ]; do sleep 1; done'"
        self.long_jobs = [self.cluster.submit(wait_to_end, "-w", node) for node in ("c1", "c2")]
        self.run_jobs("before")
        self.flush()
        wait_for(lambda: list(self.export.glob("lab/**/hook.*")), "the first release's export")
        files = [*parts(self.head.root), *self.export.glob("_journal/lab/*/[!.]*.json")]
        self.files_before = {path: path.read_bytes() for path in files}
        self.usage_before = sealed(self.head.root, "usage")
        self.run_jobs("before", rounds=1)  # their records are in the spool during the upgrade

    def upgrade(self):
        pip = install(self.venv, REPO)
        while pip.poll() is None:
            self.timer_pass()  # it can fail while pip replaces the files
            self.run_jobs("during pip", rounds=1)
        assert pip.returncode == 0
        self.flush()
        self.run_jobs("with the old processes")
        self.flush()

        self.head.restart("serve")
        self.c1.restart("agent")
        self.run_jobs("with the old files")

        self.refresh_output = [host.setup("--refresh") for host in (self.head, self.c1)]
        self.head.restart("serve")
        self.c1.restart("agent")
        self.refreshed_at = time.time()
        self.run_jobs("with the new files")

    def finish(self):
        (self.cluster.directory / "end").touch()
        for job in self.long_jobs:
            self.cluster.wait(job, "COMPLETED")
        for job in self.long_jobs + self.short_jobs[-2:]:
            self.cluster.wait_accounted(job, "COMPLETED")
        for host in (self.c1, self.c2):
            wait_for(lambda host=host: self.sample_times(host.name)[-1] > self.refreshed_at, "a new sample")
            host.stop("agent")
            host("ship", "--node", host.name)
        self.head.stop("serve")
        for _ in range(2):
            self.head("collect", "--flush")

    def sample_times(self, node):
        samples = attributes_of(self.head("cat", "--type", "sample", "--node", node, "--from", "1d"))
        return sorted(epoch(sample["time"]) for sample in samples)

    def rows(self, *arguments):
        return [json.loads(line) for line in self.head(*arguments, "--format", "json")]


@pytest.fixture(scope="module")
def site():
    with running_cluster() as cluster:
        site = UpgradedSite(cluster)
        site.deploy()
        with Witness([site.spool, *(host.root / "outbox" for host in site.hosts)]) as site.witness:
            site.run_first_release()
            site.upgrade()
            site.finish()
        yield site


def test_no_record_is_lost_or_doubled(site):
    archived = Counter(sealed(site.head.root))
    assert {json.loads(line)["data"]["type"] for line in site.witness.lines} >= {"sample", "hook", "event"}
    # The last pass reports its export after its merge, so that heartbeat is still in the spool.
    waiting = {line for path in site.spool.glob("*/*.jsonl") for line in path.read_bytes().splitlines()}
    assert {json.loads(line)["data"]["type"] for line in waiting} <= {"heartbeat"}
    # If both releases poll in the same second, their records differ only in the version, and so are duplicates.
    assert set(map(without_version, site.witness.lines)) <= set(map(without_version, archived.keys() | waiting))
    assert [line for line, count in archived.items() if count > 1] == []
    for kind, fields in (("sample", ("node", "time")), ("hook", ("job_id", "hook"))):
        keys = [tuple(record[field] for field in fields) for record in attributes_of(sealed(site.head.root, kind))]
        assert len(keys) == len(set(keys))
    assert {path: path.read_bytes() for path in site.files_before} == site.files_before
    assert site.rows("verify") == [] and site.rows("rejected") == []


def test_each_job_has_one_attempt_and_one_end(site):
    jobs = sorted(map(str, site.long_jobs + site.short_jobs))
    attempts = site.rows("lifecycle")
    assert sorted((row["job_id"], row["outcome"]) for row in attempts) == [(job, "succeeded") for job in jobs]
    assert sorted(row["job_id"] for row in site.rows("jobs", "--from", "1d")) == jobs
    assert all(len(row["steps"]) == 2 for row in attempts)


def test_the_hooks_and_agents_of_both_releases_work_in_every_stage(site):
    """A busy machine can make one hook time out, so each stage needs each hook only once."""
    hooks = attributes_of(sealed(site.head.root, "hook"))
    for stage, jobs in site.stages.items():
        found = {(hook["hook"], hook["node"]) for hook in hooks if hook["job_id"] in jobs}
        assert found >= {(hook, node) for hook in ("prolog", "epilog") for node in ("c1", "c2")}, stage
        assert {hook for hook, _ in found} >= {"prolog_slurmctld", "epilog_slurmctld"}, stage
    first_start = min(epoch(hook["time"]) for hook in hooks if hook["job_id"] in site.stages["during pip"])
    for host in (site.c1, site.c2):
        times = site.sample_times(host.name)
        assert times[0] < first_start and times[-1] > site.refreshed_at
    assert [host.name for host in site.hosts if "Traceback" in host.log.read_text()] == []


def test_the_old_hours_get_summaries(site):
    def node_hours(kind):
        return {(record["node"], record["time"][:13]) for record in attributes_of(sealed(site.head.root, kind))}

    assert site.usage_before == []
    assert node_hours("usage") >= node_hours("sample") > {("c1", "2025-06-15T15"), ("c1", "2025-06-15T17")}
    (old_job,) = site.rows("job", str(OLD_JOB))
    assert old_job["cpu_seconds"] == pytest.approx(OLD_JOB_SECONDS, rel=0.01)


@pytest.mark.parametrize("release", ["old", "new"])
def test_a_receiver_of_either_release_gets_the_whole_archive_from_the_export(site, tmp_path, release):
    receiver = Jobspool(tmp_path)
    program = site.c2.program if release == "old" else site.head.program
    options = ["--root", receiver.root, "--config", receiver.config, "--key", f"{site.key}.pub"]
    subprocess.run([program, "import", site.export, *options], check=True)
    received, archived = (
        sorted(line for line in sealed(root) if b'"type":"heartbeat"' not in line)
        for root in (receiver.root, site.head.root)
    )
    assert received == archived


def test_refresh_updates_the_files_and_the_readers_keep_their_access(site):
    for printed in site.refresh_output:
        assert "jobspool-hook\n" in printed and "Updated  " in printed
        assert "chown" not in printed and "local changes" not in printed
    assert "are up to date" in site.head.setup("--diff")
    as_reader = [*site.cluster.as_user(READERS), site.head.program]
    done = subprocess.run([*as_reader, "jobs", "--config", site.head.config, "--format", "json"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(done.stdout.splitlines()) == len([OLD_JOB, *site.long_jobs, *site.short_jobs])


def test_after_uninstalling_jobs_run_and_the_archive_is_readable(site):
    """This must be the last test, because it removes the installation."""
    archived = sealed(site.head.root)
    config = site.cluster.directory / "slurm.conf"
    config.write_text(re.sub(r"(?m)^(Prolog|Epilog)(Slurmctld)?=.*\n", "", config.read_text()))
    site.cluster.run("scontrol", "reconfigure")
    for directory in (site.venv, *(host.into for host in site.hosts)):
        shutil.rmtree(directory)
    site.cluster.wait(site.cluster.submit("srun true", "-w", "c1"), "COMPLETED")
    assert "drain" not in site.cluster.run("sinfo", "-h", "-o", "%T")
    assert sealed(site.head.root) == archived

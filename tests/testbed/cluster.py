"""A real, private Slurm cluster: nodes c1 to c3 and g1, partitions `normal` and `gpu`."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import REPO, Jobspool, missing, need, need_root, wait_for
from tests.testbed.roots import debian_root

SCRIPTS = Path(__file__).parent / "slurm"
#: The Debian releases that have these versions. `host` is the host's own, and `own` is any other installation.
SUITES = {"24.11": "trixie", "26.05": "forky"}
VERSIONS = ["host", *(pytest.param(version, marks=pytest.mark.slow) for version in (*SUITES, "own"))]
PACKAGES = "slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core mariadb-client-core procps iproute2 tzdata"
#: The default AccountingStorageTRES.
GPU_TRES = "gres/gpu,gres/gpu:a100"


class Cluster:
    def __init__(self, directory, version):
        self.directory = directory
        self.version = version
        self.beside = [SCRIPTS / "in.sh", directory, "--beside"]
        if version == "own":  # where its pyslurm is
            self.beside.append(f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}")
        self.prefix = [SCRIPTS / "in.sh", directory]

    def run(self, *command, check=True):
        done = subprocess.run([*self.prefix, *command], capture_output=True, timeout=120)
        assert not (check and done.returncode), done.stderr.decode(errors="replace")
        return done.stdout.decode(errors="replace").strip()

    def submit(self, script, *options):
        command = ["sbatch", "--parsable", "-o", "/dev/null", "-D", self.directory / "work", "--wrap", script, *options]
        return int(self.run(*command))

    def states(self, job):
        return set(self.run("squeue", "-h", "-t", "all", "-j", str(job), "-o", "%T").split())

    def wait(self, job, *states):
        try:
            wait_for(lambda: self.states(job) == set(states), f"job {job} to be {states}", 30)
        except AssertionError as error:
            error.add_note(self.run("sh", "-c", "squeue -t all; sinfo -R; tail log/slurmctld.log"))
            raise

    def wait_accounted(self, job, state):
        command = ("sacct", "-nXDP", "-j", str(job), "-o", "State")
        wait_for(lambda: state in self.run(*command, check=False), f"sacct to show job {job} {state}")

    def shrink(self, job, nodes):
        """Resize a running job, so that it keeps only these nodes."""
        self.run("env", "-C", "work", "scontrol", "update", f"JobId={job}", f"NodeList={nodes}")

    def signal(self, daemon, name):
        """By the id that the daemon wrote down, which is one of the cluster's own namespace."""
        pid = (self.directory / f"log/{daemon}.pid").read_text().strip()
        self.run("kill", f"-{name}", pid)
        if name in ("TERM", "KILL"):
            wait_for(lambda: self.run("ps", "-o", "stat=", "-p", pid, check=False)[:1] in ("", "Z"), f"{daemon}'s end")

    def start_daemon(self, *command):
        subprocess.run([*self.prefix, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    def install_hook(self, root):
        """As all four hooks, with an outbox for each node below `root`, and `ctld` for the controller."""
        for node in ("c1", "c2", "c3", "g1", "ctld"):
            (root / node / "outbox").mkdir(parents=True)
        shutil.chown(root / "ctld/outbox", "slurm")
        hook = (REPO / "conf/jobspool-hook").read_text()
        hook = re.sub(r"(?m)^outbox=.*", f"outbox={root}/${{SLURMD_NODENAME:-ctld}}/outbox", hook)
        for name in ("prolog", "epilog", "prologctld", "epilogctld"):
            (self.directory / "hooks" / name).write_text(hook)

    def as_user(self, user):
        """A prefix for the host's Slurm. Inside the cluster, Python and this clone are opened to every user."""
        for number, path in enumerate(sorted({Path(sys.base_prefix), Path(sys.prefix), REPO})):
            closed = [
                p
                for p in (*reversed(path.parents), path)
                if self.run("stat", "-c", "%A", p, check=False)[-1:] in ("-", "")
            ]
            if closed:
                held = self.directory / f"held{number}"
                cover = f"mount -t tmpfs -o mode=755 none {closed[0]}"
                self.run(
                    "sh",
                    "-ec",
                    f"mkdir {held}; mount --bind {path} {held}; {cover}; mkdir -p {path}; mount --move {held} {path}",
                )
        return [*self.beside, "setpriv", "--reuid", user, "--regid", str(pwd.getpwnam(user).pw_gid), "--clear-groups"]

    def jobspool(self, name, config=""):
        (self.directory / name).mkdir()
        return Jobspool(self.directory / name, config, self.beside)


def _place(version, directory):
    """The root in which that Slurm is installed."""
    if version == "own":
        if not (prefix := os.environ.get("JOBSPOOL_TEST_SLURM")):
            pytest.skip("JOBSPOOL_TEST_SLURM names no other installation of Slurm")
        (directory / "path").write_text(f"{prefix}/bin:{prefix}/sbin:")
    if version not in SUITES:
        need("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "mariadb")
        return Path("/")
    root = debian_root(f"slurm-{version}", SUITES[version], *PACKAGES.split())
    (directory / "bin").mkdir()
    for name in ("sacct", "squeue", "sinfo", "scontrol", "sacctmgr"):
        (directory / "bin" / name).write_text(f'#!/bin/sh\nexec chroot {root} /usr/bin/{name} "$@"\n')
        (directory / "bin" / name).chmod(0o755)
    return root


@contextmanager
def running_cluster(
    version="host", accounting=True, threads_per_core=1, shards_per_gpu=0, tres=GPU_TRES, extra_config=""
):
    """Start a cluster. Each node has 16 CPUs, and g1 has two GPUs whose device files are fake.

    `extra_config` is added to the end of slurm.conf. In it, `$D` stands for the cluster's directory.
    """
    need_root()
    need("ip", "unshare", "nsenter")
    if subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode:
        missing("namespaces cannot be made here")
    directory = Path(tempfile.mkdtemp(prefix="jobspool-", dir="/var/tmp"))
    directory.chmod(0o755)
    try:
        (directory / "extra.conf").write_text(extra_config.replace("$D", str(directory)) + "\n")
        command = [SCRIPTS / "up.sh", directory, _place(version, directory)]
        with (directory / "up.log").open("w+") as log:
            environment = os.environ | {"ACCT": "dbd" if accounting else "none", "TRES": tres}
            environment |= {"THREADS": str(threads_per_core), "SHARDS": str(shards_per_gpu)}
            failed = subprocess.run(command, env=environment, stdout=log, stderr=log).returncode
        assert not failed, (directory / "up.log").read_text()
        cluster = Cluster(directory, version)
        assert version not in SUITES or version in cluster.run("sinfo", "-V"), f"Debian's Slurm is no longer {version}"
        yield cluster
    finally:
        subprocess.run([SCRIPTS / "down.sh", directory], check=False, stderr=subprocess.DEVNULL)
        shutil.rmtree(directory, ignore_errors=True)

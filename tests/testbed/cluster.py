"""A real, private Slurm cluster: nodes c1 to c3 and g1, partitions `normal` and `gpu`."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import REPO, Jobspool, missing, need, need_root, wait_for

SCRIPTS = Path(__file__).parent / "slurm"


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = [SCRIPTS / "in.sh", folder]

    def run(self, *command, check=True):
        done = subprocess.run([*self.prefix, *command], capture_output=True, timeout=120)
        assert not (check and done.returncode), done.stderr.decode(errors="replace")
        return done.stdout.decode(errors="replace").strip()

    def submit(self, script, *options):
        command = ["sbatch", "--parsable", "-o", "/dev/null", "-D", self.folder / "work", "--wrap", script, *options]
        return int(self.run(*command))

    def states(self, job):
        return set(self.run("squeue", "-h", "-t", "all", "-j", str(job), "-o", "%T").split())

    def wait(self, job, *states):
        wait_for(lambda: self.states(job) == set(states), f"job {job} to be {states}")

    def wait_accounted(self, job, state):
        command = ("sacct", "-nXDP", "-j", str(job), "-o", "State")
        wait_for(lambda: state in self.run(*command, check=False), f"sacct to show job {job} {state}")

    def signal(self, daemon, name):
        """By the id that the daemon wrote down, which is one of the cluster's own namespace."""
        pid = (self.folder / f"log/{daemon}.pid").read_text().strip()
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
            (self.folder / "hooks" / name).write_text(hook)

    def jobspool(self, name, config=""):
        (self.folder / name).mkdir()
        return Jobspool(self.folder / name, config, self.prefix)


@contextmanager
def running_cluster(accounting=True):
    need_root()
    need("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "mariadb", "ip", "unshare")
    if subprocess.run(["unshare", "--net", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode:
        missing("namespaces cannot be made here")
    folder = Path(tempfile.mkdtemp(prefix="jobspool-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        with (folder / "up.log").open("w+") as log:
            environment = os.environ | {"ACCT": "dbd" if accounting else "none"}
            failed = subprocess.run([SCRIPTS / "up.sh", folder], env=environment, stdout=log, stderr=log).returncode
        assert not failed, (folder / "up.log").read_text()
        yield Cluster(folder)
    finally:
        subprocess.run([SCRIPTS / "down.sh", folder], check=False)
        shutil.rmtree(folder, ignore_errors=True)

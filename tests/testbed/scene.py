"""Awkward jobs on a real cluster, and all that Slurm answers when they are polled.

`python -m tests.testbed.scene VERSION [BACKEND...]` records them under `tests/data/slurm`.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from collector.polling.poll import Poll
from slurm.commands import Commands
from slurm.details import ALL_DETAILS
from slurm.errors import SlurmError
from slurm.pyslurm_backend import Pyslurm
from slurm.run import runner
from spool.store import Store
from tests.support import DATA, wait_for
from tests.testbed.cluster import running_cluster

NAMES = ["a|b", "\nline\nends", "x\n999|999|1|COMPLETED|0:0|", os.fsdecode(b"bad\xff\xfebytes")]
DRAIN_REASON = "fan 2|PSU 'b'\nticket é7"
ODD_SCRIPT = "true # a|b 'c' \\ é\n#2"


def stage(cluster):
    """The jobs' ids by their parts in the scene."""
    jobs = {
        "steps": cluster.submit("srun -N2 sleep 1; srun -n1 true; exit 7", "-N2", "--mem=1000", "-t", "10"),
        "array": cluster.submit("true", "--array=0-2"),
        "throttled": cluster.submit("sleep 600", "--array=0-5%1", "-w", "c1"),
        "het": cluster.submit("sleep 1", "-n1", "-p", "gpu", "--gres=gpu:1", ":", "-n2"),
        "killed": cluster.submit("kill -9 $$"),
        "requeued": cluster.submit("sleep 600", "--requeue", "-w", "c1"),
        "held": cluster.submit("true", "--hold", "-N2", "-c3", "--mem=500", "-t", "90"),
        "cancelled": cluster.submit("true", "--hold"),
        "lost_node": cluster.submit("sleep 600", "--no-requeue", "-w", "c3"),
        "named": [cluster.submit("true", "-J", name) for name in NAMES],
        "odd": cluster.submit(ODD_SCRIPT, "-o", cluster.directory / "work/a|b\n.out"),
        "unwritable": cluster.submit("true", "-o", "/dev/null/out"),
        "high": [cluster.submit(f"exit {code}") for code in (128, 137)],
    }
    jobs["dependent"] = cluster.submit("true", f"--dependency=afterok:{jobs['held']}")
    for part in ("requeued", "lost_node"):
        cluster.wait(jobs[part], "RUNNING")
    for job in (jobs["array"], jobs["het"], jobs["odd"], *jobs["named"]):
        cluster.wait(job, "COMPLETED")
    for part in ("steps", "unwritable"):
        cluster.wait(jobs[part], "FAILED")
    cluster.run("scancel", str(jobs["cancelled"]))
    cluster.run("scontrol", "requeue", str(jobs["requeued"]))
    cluster.run("scontrol", "update", "nodename=c3", "state=down", "reason=test")
    cluster.run("scontrol", "update", "nodename=g1", "state=drain", f"reason={DRAIN_REASON}")
    for part, state in [("requeued", "REQUEUED"), ("lost_node", "NODE_FAIL"), ("cancelled", "CANCELLED")]:
        cluster.wait_accounted(jobs[part], state)
    cluster.wait(jobs["requeued"], "PENDING")
    known = ",".join(cluster.run("squeue", "-h", "-t", "all", "-o", "%A").split())
    wait_for(
        lambda: "0" not in cluster.run("sacct", "-nXDP", "-j", known, "-o", "ReqCPUS").split(), "accounting to catch up"
    )
    return jobs


def backend_on(run, name):
    commands = Commands(run, lambda: "~mark", ALL_DETAILS)
    return Pyslurm(run, commands) if name == "pyslurm" else commands


def poll(store, backend, now):
    return Poll(store, "lab", "head", backend, clock=lambda: now).run()


def _question(command):
    return " ".join(["pyslurm", *command[3:]] if command[0] == sys.executable else command)


def replaying(recording):
    def run(command):
        question = _question(command)
        if question in recording["errors"]:
            raise SlurmError(recording["errors"][question])
        return os.fsencode(recording["answers"][question])

    return run


def record(cluster, backends):
    jobs, answers, errors = stage(cluster), {}, {}
    settings = ["SLURM_TIME_FORMAT=%s", "SLURM_BITSTR_LEN=0"]

    def run(command):
        try:
            output = runner(os.environ, 60)([*map(str, cluster.beside), *settings, *command])
        except SlurmError as error:
            errors[_question(command)] = str(error)
            raise
        answers.setdefault(_question(command), os.fsdecode(output))
        return output

    def table():
        columns = "JobIDRaw,Submit,State,ExitCode,End,NodeList"
        return cluster.run(*settings, "sacct", "-aDnP", "-S", "now-1hour", "-o", columns).splitlines()

    before = None
    while before != (after := table()):  # until nothing has changed during the polls
        before, now = after, int(time.time()) + 1
        answers.clear()
        errors.clear()
        for name in backends:
            with tempfile.TemporaryDirectory() as root:
                poll(Store.at(Path(root)), backend_on(run, name), now)
    return {
        "slurm": cluster.run("sinfo", "-V").split()[1],
        "now": now,
        "jobs": jobs,
        "table": after,
        "answers": answers,
        "errors": errors,
    }


def last_rows(records):
    """The last row of each run and step, by the rule that a later record overrides an earlier one."""
    rows = (job for record in records for job in record["slurm_jobs"])
    return {(job["job_id"], job["submit_time"], job.get("job_step", "")): job for job in rows}


def runs(rows, number, step=""):
    return [job for (job_id, _, job_step), job in sorted(rows.items()) if (job_id, job_step) == (number, step)]


if __name__ == "__main__":
    with running_cluster(sys.argv[1]) as live:
        recording = record(live, sys.argv[2:] or ["commands"])
    (DATA / "slurm" / recording["slurm"]).mkdir(exist_ok=True)
    (DATA / "slurm" / recording["slurm"] / "scene.json").write_text(json.dumps(recording, indent=1) + "\n")

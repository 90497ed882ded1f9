"""`serve` beside a real HTCondor pool that runs a DAG."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import REPO, epoch, wait_for
from tests.testbed.roots import debian_root

SCRIPTS = REPO / "tests/testbed/condor"


@pytest.mark.slow
def test_serve_follows_a_live_dag_and_agrees_with_condor_history(jobspool):
    root = debian_root("condor", "trixie", "condor", "procps", "python3-cffi-backend")
    pool = root / "pool"
    shutil.rmtree(pool, ignore_errors=True)
    shutil.copytree(SCRIPTS, pool)
    subprocess.run(["chown", "-R", "4242:4242", pool], check=True)
    for name, line in [("passwd", "lab:x:4242:4242::/pool:/bin/bash\n"), ("group", "lab:x:4242:\n")]:
        path = Path(root, "etc", name)
        path.write_text(path.read_text().replace(line, "") + line)
    logs = [f"{pool}/{name}" for name in ("dag/jobstate.log", "dag/events.xml", "dag/*.nodes.log", "log/EventLog")]
    jobspool.configure(f'[follow]\nlogs = {json.dumps(logs)}\ninterval = "2s"\ntimezone = "America/Los_Angeles"')
    jobspool.start("serve")
    with subprocess.Popen([SCRIPTS / "enter.sh", root, "/pool/dag.sh"]) as condor:
        wait_for(lambda: jobspool.rows("lifecycle", "--outcome", "running", "--name", "held"), "a running node", 200)
    assert condor.returncode == 0
    history = {
        f"{job['ClusterId']}.{job['ProcId']}": job for job in json.loads((pool / "dag/history.json").read_text())
    }
    wait_for(lambda: not jobspool.rows("lifecycle", "--outcome", "running", "--outcome", "pending"), "the ends")

    attempts = jobspool.rows("lifecycle")
    assert sorted(attempt["job_id"] for attempt in attempts) == sorted(history) and len(history) == 6
    for attempt in attempts:
        job = history[attempt["job_id"]]
        status = (None, job["ExitSignal"]) if job["ExitBySignal"] else (job["ExitCode"], None)
        assert (attempt["name"], attempt["exit_code"], attempt["signal"]) == (job.get("DAGNodeName"), *status)
        assert attempt["outcome"] == ("succeeded" if status == (0, None) else "failed")
        for ours, theirs in [("submit_time", "QDate"), ("start_time", "JobStartDate"), ("end_time", "CompletionDate")]:
            assert epoch(attempt[ours]) == pytest.approx(job[theirs], abs=2)
        assert attempt["run_seconds"] == pytest.approx(job["RemoteWallClockTime"], abs=2.5)
    named = {(attempt["name"], attempt["attempt"]): attempt for attempt in attempts if attempt["name"]}
    assert {(attempt["source"], *attempt["hosts"]) for attempt in named.values()} == {("jobstate", "localhost")}
    assert (named["flaky", 1]["exit_code"], named["flaky", 2]["exit_code"]) == (3, 0)
    assert 2 < named["held", 1]["held_seconds"] < 6

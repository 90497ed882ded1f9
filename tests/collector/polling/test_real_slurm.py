"""The collector against a real Slurm cluster. The tests of one module share it, and run in order."""

import re
import shutil
import time

import pytest

from tests.support import drop, envelope, iso, line_of, sealed, wait_for
from tests.testbed.cluster import VERSIONS, running_cluster
from tests.testbed.scene import last_rows, runs, stage
from tests.testbed.terminal import on_terminal


def latest(jobspool):
    return last_rows(jobspool.records("jobs"))


@pytest.fixture(scope="module")
def scene(cluster):
    return stage(cluster)


def test_polling_again_a_backfill_and_lost_state_add_nothing(cluster, scene):
    jobspool = cluster.jobspool("again")
    cluster.run("scontrol", "hold", str(scene["requeued"]))
    jobspool("collect", "--flush")
    before = sealed(jobspool.root, "jobs"), sealed(jobspool.root, "event")
    jobspool("collect", "--flush")
    jobspool("collect", "--flush", "--since", "2d")
    shutil.rmtree(jobspool.root / "state")
    jobspool("collect", "--flush", "--since", "1d")
    assert (sealed(jobspool.root, "jobs"), sealed(jobspool.root, "event")) == before


def test_a_backfill_says_what_it_fetched_only_on_a_terminal(cluster, scene):
    jobspool = cluster.jobspool("fetched")
    printed = on_terminal(jobspool.argv("collect", "--since", "1d"))
    assert re.search(r"Fetched [1-9]\d* new records from Slurm accounting", printed), printed
    assert "Fetched" not in jobspool("collect", "--since", "1d").stderr


def test_a_catch_up_in_windows_keeps_early_steps_true_requests_and_high_exit_codes(cluster):
    jobspool = cluster.jobspool("windows", '[slurm]\nwindow = "3s"')
    started = time.time()
    long = cluster.submit("srun true; srun true; sleep 7; srun true; exit 255", "-w", "c2", "--exclusive")
    cluster.wait(long, "RUNNING")
    wait_for(lambda: cluster.run("sacct", "-nXP", "-j", str(long), "-o", "ReqCPUS") == "1", "the request")
    early = cluster.jobspool("early")
    early("collect")
    assert runs(latest(early), long)[0]["requested_cpus"] == 1
    cluster.wait_accounted(long, "FAILED")
    # As if the collector had been down since just before the job.
    beat = envelope("heartbeat", started, sources=[{"name": "sacct", "ok": True, "complete_until": iso(started - 9)}])
    drop(jobspool.root, "p", "a.jsonl", line_of(beat))
    jobspool("collect")
    rows = latest(jobspool)
    assert {step for job, _, step in rows if job == long} == {"", "batch", "0", "1", "2"}
    assert runs(rows, long)[0]["exit_code"] == 255


def test_a_frozen_slurmdbd_does_not_stop_the_other_sources(cluster):
    jobspool = cluster.jobspool("frozen", '[slurm]\ntimeout = "2s"')
    cluster.signal("slurmdbd", "STOP")
    try:
        assert "sacct did not answer within 2 s" in jobspool("collect", "--flush", code=3).stderr
    finally:
        cluster.signal("slurmdbd", "CONT")
    assert all(sealed(jobspool.root, kind) for kind in ("error", "jobs", "cluster", "heartbeat"))
    states = {row["item"]: row["state"] for row in jobspool.rows("status")}
    assert (states["sacct"], states["squeue"]) == ("failed", "ok")
    assert "To protect slurmdbd, accounting queries are paused" in jobspool("collect", code=3).stderr


@pytest.mark.slow
def test_a_job_that_ended_while_slurmdbd_was_down_and_that_the_controller_has_forgotten(cluster):
    jobspool = cluster.jobspool("outage")
    config = cluster.directory / "slurm.conf"
    config.write_text(config.read_text() + "MinJobAge=2\n")
    cluster.run("scontrol", "reconfigure")
    cluster.signal("slurmdbd", "TERM")
    jobspool("collect", code=3)
    job = cluster.submit("exit 3", "-w", "c1")
    wait_for(lambda: str(job) not in cluster.run("squeue", "-h", "-t", "all", "-o", "%A").split(), "the purge", 150)
    jobspool("collect", code=3)
    assert runs(latest(jobspool), job) == []
    cluster.start_daemon("slurmdbd")

    def found():
        jobspool("collect", code=None)
        return [row for row in runs(latest(jobspool), job) if row["job_state"] == "FAILED"]

    assert wait_for(found, "the job to be archived")[0]["exit_code"] == 3


@pytest.mark.parametrize("version", VERSIONS)
def test_a_cluster_without_accounting_works_from_squeue(version):
    with running_cluster(version, accounting=False) as cluster:
        jobspool = cluster.jobspool("head")
        job = cluster.submit("exit 3")
        cluster.wait(job, "FAILED")
        jobspool("collect", "--flush")
        jobspool("collect", "--flush")
        (row,) = (row for record in jobspool.records("jobs") for row in record["slurm_jobs"])
        assert (row["job_id"], row["job_state"], row["exit_code"]) == (job, "FAILED", 3)
        assert sealed(jobspool.root, "error") == []


def test_a_pyslurm_that_is_not_there_falls_back_to_the_commands_and_says_so(cluster):
    jobspool = cluster.jobspool("fallback", '[slurm]\nbackend = "pyslurm"')
    jobspool.prefix.append(f"PYTHONPATH={jobspool.config.parent}")
    (jobspool.config.parent / "pyslurm.py").write_text("raise ImportError('No module named pyslurm')")
    job = cluster.submit("true", "--hold")
    assert "pip install '.[pyslurm]'" in jobspool("collect").stderr
    assert runs(latest(jobspool), job)[0]["job_state"] == "PENDING"
    assert "Used Slurm's commands" in {row["item"]: row["detail"] for row in jobspool.rows("status")}["squeue"]

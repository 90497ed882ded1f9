"""The collector against a real Slurm cluster. The tests of one module share it, and run in order."""

import os
import shutil
import time

import pytest

from tests.support import drop, envelope, epoch, iso, line_of, sealed, wait_for
from tests.testbed.cluster import running_cluster

NAMES = ["a|b", "\nline\nends", "x\n999|999|1|COMPLETED|0:0|", os.fsdecode(b"bad\xff\xfebytes")]


def latest(jobspool):
    """The last row of each run and step, by the rule that a later record overrides an earlier one."""
    rows = (job for record in jobspool.records("jobs") for job in record["slurm_jobs"])
    return {(job["job_id"], job["submit_time"], job.get("job_step", "")): job for job in rows}


def runs(rows, number, step=""):
    return [job for (job_id, _, job_step), job in sorted(rows.items()) if (job_id, job_step) == (number, step)]


class Scene:
    def __init__(self, cluster):
        self.jobspool = cluster.jobspool("head")
        self.steps = cluster.submit("srun -N2 sleep 1; srun -n1 true; exit 7", "-N2", "--mem=1000", "-t", "10")
        self.array = cluster.submit("true", "--array=0-2")
        self.throttled = cluster.submit("sleep 600", "--array=0-5%1", "-w", "c1")
        self.het = cluster.submit("sleep 1", "-n1", "-p", "gpu", "--gres=gpu:1", ":", "-n2")
        self.killed = cluster.submit("kill -9 $$")
        self.requeued = cluster.submit("sleep 600", "--requeue", "-w", "c1")
        self.held = cluster.submit("true", "--hold", "-N2", "-c3", "--mem=500", "-t", "90")
        self.cancelled = cluster.submit("true", "--hold")
        self.lost_node = cluster.submit("sleep 600", "--no-requeue", "-w", "c3")
        self.named = [cluster.submit("true", "-J", name) for name in NAMES]
        for job in (self.requeued, self.lost_node):
            cluster.wait(job, "RUNNING")
        for job in (self.array, self.het, *self.named):
            cluster.wait(job, "COMPLETED")
        cluster.wait(self.steps, "FAILED")
        cluster.run("scancel", str(self.cancelled))
        cluster.run("scontrol", "requeue", str(self.requeued))
        cluster.run("scontrol", "update", "nodename=c3", "state=down", "reason=test")
        cluster.run("scontrol", "update", "nodename=g1", "state=drain", "reason=test")
        for job, state in [(self.requeued, "REQUEUED"), (self.lost_node, "NODE_FAIL"), (self.cancelled, "CANCELLED")]:
            cluster.wait_accounted(job, state)
        cluster.wait(self.requeued, "PENDING")
        self.jobspool("collect")
        wait_for(lambda: "0" not in cluster.run("sacct", "-nXDP", "-o", "ReqCPUS").split(), "accounting to catch up")
        self.jobspool("collect", "--flush")
        self.rows = latest(self.jobspool)

    def job(self, number, step=""):
        (only,) = runs(self.rows, number, step)
        return only


@pytest.fixture(scope="module")
def scene(cluster):
    return Scene(cluster)


def test_every_row_of_sacct_is_in_the_archive_as_slurm_has_it(cluster, scene):
    columns = "JobIDRaw,Submit,State,ExitCode,End,NodeList"
    table = cluster.run("SLURM_TIME_FORMAT=%s", "sacct", "-aDnP", "-S", "now-1hour", "-o", columns).splitlines()
    rows = {(f"{job_id}.{step}".rstrip("."), epoch(submit)): job for (job_id, submit, step), job in scene.rows.items()}
    assert len(table) > 25
    for raw_id, submit, state, status, end, nodes in (line.split("|") for line in table):
        job = rows[raw_id, int(submit)]
        assert (job["job_state"], job.get("exit_code", 0)) == (state.split()[0], int(status.split(":")[0]))
        assert epoch(job.get("end_time")) == (int(end) if end.isdigit() else None)
        assert ",".join(job.get("nodes", ["None assigned"])) == nodes
    assert 999 not in {job_id for job_id, _, _ in scene.rows}


def test_steps_and_exit_7(scene):
    job = scene.job(scene.steps)
    assert (job["exit_code"], job["time_limit"], job["requested_memory_per_node"]) == (7, 12, 1000 * 1024)
    assert [scene.job(scene.steps, step)["job_state"] for step in ("0", "1", "batch")] == [
        "COMPLETED",
        "COMPLETED",
        "FAILED",
    ]
    assert scene.job(scene.steps, "batch")["sacct"]["MaxRSS"] > 100


def test_arrays_and_het_jobs(scene):
    def parts(whole, part, number):
        found = (job for (_, _, step), job in scene.rows.items() if job.get(whole) == number and not step)
        return sorted((job.get(part, 0), job["job_state"]) for job in found)

    assert parts("array_job_id", "array_task_id", scene.array) == [(task, "COMPLETED") for task in range(3)]
    assert parts("het_job_id", "het_job_offset", scene.het) == [(0, "COMPLETED"), (1, "COMPLETED")]
    polled = [event["job"] for event in scene.jobspool.records("event", "--job", scene.throttled)]
    assert {(job["state"], job.get("array_task_id"), job.get("array_tasks")) for job in polled} == {
        ("RUNNING", 0, None),
        ("PENDING", None, "1-5%1"),
    }


def test_a_signal_and_who_cancelled_are_in_the_events(scene):
    def last(number):
        return [e["job"] for e in scene.jobspool.records("event", "--job", number) if "step" not in e["job"]][-1]

    assert (last(scene.killed)["state"], last(scene.killed)["signal"]) == ("FAILED", 9)
    assert (last(scene.cancelled)["cancelled_by"], last(scene.held)["reason"]) == (0, "JobHeldUser")


def test_requeued_held_cancelled_and_lost(scene):
    assert [job["job_state"] for job in runs(scene.rows, scene.requeued)] == ["REQUEUED", "PENDING"]
    held, cancelled = scene.job(scene.held), scene.job(scene.cancelled)
    asked = [held[f"requested_{what}"] for what in ("cpus", "node_count", "memory_per_node")]
    assert (held["job_state"], asked, held["time_limit"]) == ("PENDING", [6, 2, 500 * 1024], 92)
    assert cancelled["job_state"] == "CANCELLED" and "start_time" not in held | cancelled
    assert scene.job(scene.lost_node)["job_state"] == "NODE_FAIL"


def test_awkward_names_are_intact(scene):
    assert [scene.job(job)["job_name"] for job in scene.named[:3]] == NAMES[:3]
    assert scene.job(scene.named[3])["job_name"] in ("bad??bytes", r"bad\xff\xfebytes")


def test_partitions_and_node_states(scene):
    record = scene.jobspool.records("cluster")[0]
    assert record["cluster"] == "lab"
    assert record["partitions"] == [{"name": "gpu", "nodes": ["c3", "g1"]}, {"name": "normal", "nodes": ["c[1-3]"]}]
    states = {name: group["states"] for group in record["nodes"] for name in group["names"]}
    assert (states["g1"], states["c3"][0]) == (["IDLE", "DRAIN"], "DOWN")


def test_polling_again_a_backfill_and_lost_state_add_nothing(cluster, scene):
    jobspool = scene.jobspool
    cluster.run("scontrol", "hold", str(scene.requeued))
    jobspool("collect", "--flush")
    before = sealed(jobspool.root, "jobs"), sealed(jobspool.root, "event")
    jobspool("collect", "--flush")
    jobspool("collect", "--flush", "--since", "2d")
    shutil.rmtree(jobspool.root / "state")
    jobspool("collect", "--flush", "--since", "1d")
    assert (sealed(jobspool.root, "jobs"), sealed(jobspool.root, "event")) == before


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


def test_a_frozen_slurmdbd_costs_only_its_own_source(cluster):
    jobspool = cluster.jobspool("frozen", '[slurm]\ntimeout = "2s"')
    cluster.signal("slurmdbd", "STOP")
    try:
        assert "sacct did not answer within 2 s" in jobspool("collect", "--flush", code=3).stderr
    finally:
        cluster.signal("slurmdbd", "CONT")
    assert all(sealed(jobspool.root, kind) for kind in ("error", "jobs", "cluster", "heartbeat"))
    states = {row["item"]: row["state"] for row in jobspool.rows("status")}
    assert (states["sacct"], states["squeue"]) == ("failed", "ok")


def test_a_job_that_ended_while_slurmdbd_was_down_and_that_the_controller_has_forgotten(cluster, scene):
    config = cluster.folder / "slurm.conf"
    config.write_text(config.read_text() + "MinJobAge=2\n")
    cluster.run("scontrol", "reconfigure")
    cluster.signal("slurmdbd", "TERM")
    scene.jobspool("collect", code=3)
    job = cluster.submit("exit 3", "-w", "c1")
    wait_for(lambda: str(job) not in cluster.run("squeue", "-h", "-t", "all", "-o", "%A").split(), "the purge", 150)
    scene.jobspool("collect", code=3)
    assert runs(latest(scene.jobspool), job) == []
    cluster.start_daemon("slurmdbd")

    def found():
        scene.jobspool("collect", code=None)
        return [row for row in runs(latest(scene.jobspool), job) if row["job_state"] == "FAILED"]

    assert wait_for(found, "the job to be archived")[0]["exit_code"] == 3


def test_a_cluster_without_accounting_works_from_squeue():
    with running_cluster(accounting=False) as cluster:
        jobspool = cluster.jobspool("head")
        job = cluster.submit("exit 3")
        cluster.wait(job, "FAILED")
        jobspool("collect", "--flush")
        jobspool("collect", "--flush")
        (row,) = (row for record in jobspool.records("jobs") for row in record["slurm_jobs"])
        assert (row["job_id"], row["job_state"], row["exit_code"]) == (job, "FAILED", 3)
        assert sealed(jobspool.root, "error") == []

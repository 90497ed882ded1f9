"""Jobs that measure themselves, on a real Slurm cluster with an agent and the hooks."""

import json
import sys
import time

import pytest

from slurm.values import size_kb
from spool.archive.prune import Retention, prune
from spool.records.times import DAY
from spool.report import Report
from spool.store import Store
from tests.support import wait_for
from tests.testbed.cluster import SUITES

#: Keeps one core `share` busy with `mib` resident, by itself or in children, and writes down what that came to.
WORK = """
import json, os, sys, time
name, seconds, share, mib, children = sys.argv[1], *map(float, sys.argv[2:])
began, block = time.time(), bytearray(b"x") * (int(mib) << 20)
def work(until):
    while (now := time.time()) < until:
        if now % 0.1 >= share / 10:
            time.sleep(0.01 if share else 0.5)
for n in range(int(children)):
    if not os.fork():
        work(began + (n + 1) * seconds / children)
        os._exit(0)
    os.wait()
work(began + seconds)
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
own = {"cpu": sum(os.times()[:4]), "seconds": time.time() - began, "kb": int(status["VmHWM"].split()[0])}
json.dump(own, open(name + os.environ.get("SLURM_RESTART_COUNT", ""), "w"))
"""


@pytest.fixture(scope="module")
def scene(cluster):
    if cluster.version in SUITES:
        pytest.skip("the jobs need Python, which that release's root does not have")
    head = cluster.jobspool("head", 'node = "c1"\n[agent]\ninterval = "1s"\n')
    cluster.install_hook(cluster.directory / "nodes")
    (cluster.directory / "work/work.py").write_text(WORK)
    head.start("agent")
    wait_for(lambda: head.records("sysinfo"), "the agent")

    def submit(name, behaviour, *options):
        return cluster.submit(f"exec {sys.executable} -S work.py {name} {behaviour}", "-w", "c1", *options)

    jobs = {
        "busy": submit("busy", "45 1 0 5", "-c4", "--mem=100"),
        "memory": submit("memory", "10 0 400 0", "--mem=4200"),
        "idle": submit("idle", "10 0 0 0"),
        "short": cluster.submit("true", "-w", "c1"),
        "requeued": submit("requeued", "8 0 200 0", "--requeue", "--mem=300"),
    }
    wait_for(lambda: head.records("sample", "--job", jobs["requeued"]), "a sample")
    cluster.run("scontrol", "requeue", str(jobs["requeued"]))
    cluster.wait(jobs["memory"], "COMPLETED")
    cluster.run("scontrol", "update", f"job={jobs['requeued']}", "StartTime=now")
    cluster.wait(jobs["requeued"], "RUNNING")
    head("collect")
    running = head.rows("job", jobs["busy"])[0]
    for job in jobs.values():
        cluster.wait_accounted(job, "COMPLETED")
    head.stop_all()
    head("collect", "--flush")
    rows = {name: head.rows("job", job)[0] for name, job in jobs.items()}
    own = {path.name: json.loads(path.read_text()) for path in (cluster.directory / "work").glob("[bmir]*")}
    return head, rows | {"running": running}, own


def kinds(row):
    return {advice["kind"] for advice in row["advice"]}


def test_one_busy_core_of_four_with_children_that_it_reaps(cluster, scene):
    _, rows, own = scene
    row, own = rows["busy"], own["busy"]
    assert row["sampled_cpu_seconds"] == pytest.approx(own["cpu"], rel=0.05)
    assert row["cpu_seconds"] == pytest.approx(own["cpu"], rel=0.05)
    assert row["run_seconds"] >= int(own["seconds"])  # on a busy machine, starting and ending take seconds
    assert row["cpu_efficiency"] == pytest.approx(own["cpu"] / row["run_seconds"] / 4, rel=0.05)
    assert (row["cores"], row["nodes"], row["cpu_source"]) == (4, ["c1"], "accounting")
    assert kinds(row) in ({"one_core"}, {"cpu_contention"})  # other tests may have kept this machine's CPUs busy
    total, elapsed = cluster.run("sacct", "-nP", "-j", row["job_id"], "-o", "TotalCPU,ElapsedRaw").split()[0].split("|")
    assert row["cpu_seconds"] == pytest.approx(float(total.rpartition(":")[2]), abs=2)
    assert (row["run_seconds"], row["coverage"] > 0.9) == (int(elapsed), True)


def test_it_had_figures_while_it_ran(scene):
    row = scene[1]["running"]
    assert (row["outcome"], row["cpu_source"]) == ("running", "samples")
    assert 0.05 < row["cpu_efficiency"] < 0.29  # at most one core of four, as other tests use the machine too


def test_a_known_allocation_of_memory(cluster, scene):
    _, rows, own = scene
    row = rows["memory"]
    accounted = cluster.run("sacct", "-nP", "-j", f"{row['job_id']}.batch", "-o", "MaxRSS")
    assert row["peak_memory_kb"] == pytest.approx(own["memory"]["kb"], rel=0.05)
    assert row["peak_memory_kb"] == pytest.approx(size_kb(accounted), rel=0.05)
    assert "10 times its peak" in next(a["text"] for a in row["advice"] if a["kind"] == "excess_memory")


def test_an_idle_job_and_a_short_one(scene):
    rows = scene[1]
    assert (kinds(rows["idle"]), rows["idle"]["cpu_seconds"], kinds(rows["short"])) == ({"idle"}, 0, {"short"})


def test_a_requeued_job_has_the_figures_of_each_attempt(scene):
    head, rows, own = scene
    second, (first,) = rows["requeued"], head.rows("job", rows["requeued"]["job_id"], "--attempt", "1")
    assert [(row["attempt"], row["outcome"]) for row in (first, second)] == [(1, "requeued"), (2, "succeeded")]
    assert second["peak_memory_kb"] == pytest.approx(own["requeued1"]["kb"], rel=0.05)
    assert second["run_seconds"] == pytest.approx(own["requeued1"]["seconds"], abs=1.5)
    assert 0 < first["samples"] < second["samples"]


def test_summaries_give_what_the_samples_show_also_after_those_are_pruned(scene):
    head, rows, _ = scene
    for row in (rows["busy"], rows["memory"]):
        samples = head.records("sample", "--job", row["job_id"])
        of_job = [
            [p for job in s["jobs"] if str(job.get("job")) == row["job_id"] for p in job["processes"]] for s in samples
        ]
        assert row["samples"] == len(samples)
        assert row["peak_memory_kb"] == max(sum(p.get("resident_memory", 0) for p in found) for found in of_job)

    def answers():
        return head.rows("jobs"), [report for row in rows.values() for report in head.rows("job", row["job_id"])]

    before = answers()
    assert prune(Store.at(head.root), Retention({"sample": 1}), time.time() + DAY, Report(), dry_run=False)
    assert not head.records("sample", "--job", rows["memory"]["job_id"]) and answers() == before

"""Jobs that end and wait in known ways on a real Slurm cluster, and the explanation of each."""

import sys
import time

import pytest

from tests.support import wait_for
from tests.testbed.cluster import running_cluster

CONFIG = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=urgent Nodes=c2 PriorityTier=10
JobAcctGatherParams=OverMemoryKill
"""
DOWN_REASON = "PSU 2 is dead, ticket 4711"
AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
#: Holds 200 MiB. The serial job keeps one CPU busy for 8 seconds, and the other one sleeps for 25.
WORK = """
import sys, time
block, end = bytearray(b"x") * (200 << 20), time.time() + 8
if sys.argv[1] == "waiting":
    time.sleep(25)
while time.time() < end:
    pass
"""
WASTEFUL = ["#SBATCH --cpus-per-task=4", "#SBATCH --mem=4000M", "#SBATCH --time=5:00:00"]


def submit_as_user(cluster, script, *options):
    command = ["sbatch", "--parsable", "-D", cluster.directory / "work", "--wrap", script, *options]
    return int(cluster.run(*AS_NOBODY, *command))


def submit_work(cluster, name, lines):
    script = cluster.directory / f"work/{name}.sh"
    script.write_text("\n".join(["#!/bin/sh", *lines, f"srun {sys.executable} -S work.py {name}\n"]))
    return int(cluster.run("sbatch", "--parsable", "-D", script.parent, "-w", "c1", "-J", name, script))


@pytest.fixture(scope="module")
def scene():
    with running_cluster(extra_config=CONFIG) as cluster:
        head = cluster.jobspool("head", 'node = "c1"\n[agent]\ninterval = "1s"\n')
        (cluster.directory / "work/work.py").write_text(WORK)
        head.start("agent")
        try:
            yield head, stage(cluster, head)
        finally:
            head.stop_all()


def stage(cluster, head):
    """Run the jobs, and return their IDs by name."""

    def submit(script, *options):
        return submit_as_user(cluster, script, *(options if "-w" in options else ("-w", "c1", *options)))

    jobs = {
        "timeout": submit("sleep 600", "-t", "1"),
        "segfault": submit("sh -c 'kill -SEGV $$'"),
        "segfault_in_step": submit("srun sh -c 'kill -SEGV $$'"),
        "missing": submit("no_such_command", "-o", "out-%j.txt"),
        "second_step": submit("srun -J prepare true && srun -J solve sh -c 'exit 3' && srun true"),
        "hidden_step": submit("srun false; true"),
        "step_timeout": submit("srun -t 1 sleep 600; true"),
        "no_output": submit("true", "-o", "/dev/null/out"),
        "by_root": submit("srun sleep 600"),
        "by_owner": submit("sleep 600"),
        "preempted": submit("sleep 600", "-w", "c2", "-n8", "--no-requeue"),
        "preempted_and_requeued": submit("sleep 600", "-w", "c2", "-n8", "--requeue"),
        "node_down": submit("srun sleep 600", "-w", "c1,c3", "--no-requeue"),
        "held": submit("true", "--hold"),
    }
    (cluster.directory / "hooks/prolog").write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" != g1 ]\n')
    jobs["bad_prolog"] = submit("true", "-p", "gpu", "-w", "g1", "--no-requeue")
    jobs["dependent"] = submit("true", f"--dependency=afterok:{jobs['held']}")
    jobs["stuck"] = submit("true", f"--dependency=afterok:{jobs['missing']}")
    wait_for(lambda: head.records("sysinfo"), "the agent")
    jobs |= {name: submit_work(cluster, name, WASTEFUL) for name in ("serial", "waiting")}
    for name in ("by_root", "by_owner", "preempted", "preempted_and_requeued", "node_down"):
        cluster.wait(jobs[name], "RUNNING")
    wait_for(lambda: "Never" in cluster.run("squeue", "-h", "-j", str(jobs["stuck"]), "-o", "%r"), "the dependency")
    head("collect")
    time.sleep(2)
    cluster.run("scancel", str(jobs["by_root"]))
    cluster.run(*AS_NOBODY, "scancel", str(jobs["by_owner"]))
    cluster.run(*AS_NOBODY, "scontrol", "release", str(jobs["held"]))
    cluster.run("scontrol", "update", "nodename=c3", "state=down", f"reason={DOWN_REASON}")
    cluster.wait_accounted(cluster.submit("true", "-p", "urgent", "-n16"), "COMPLETED")
    for name in ("serial", "waiting"):
        cluster.wait_accounted(jobs[name], "COMPLETED")
    head("collect")
    for name in ("serial", "waiting"):
        (row,) = head.rows("job", jobs[name])
        suggested = row["suggested_request"]["lines"]
        kept = [line for line in WASTEFUL if not any(line.split("=")[0] in other for other in suggested)]
        jobs[f"{name}_again"] = submit_work(cluster, name, kept + suggested)
    wait_for(lambda: time.sleep(1) or cluster.states(jobs["timeout"]) == {"TIMEOUT"}, "the time limit", 150)
    cluster.wait_accounted(jobs["timeout"], "TIMEOUT")
    cluster.wait_accounted(jobs["step_timeout"], "COMPLETED")
    head("collect", "--flush")
    return jobs


def report(scene, name):
    head, jobs = scene
    (row,) = head.rows("job", jobs[name])
    return row


def statements(row, topic):
    return {one["kind"]: one["text"] for one in row["explanation"] if one["topic"] == topic}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("segfault", {"signal": "exit code 139 (SIGSEGV"}),
        ("segfault_in_step", {"signal": "SIGSEGV", "failed_step": "with signal 11"}),
        ("missing", {"command_not_found": "command not found"}),
        ("second_step", {"failed_step": 'Step 1 ("solve") failed', "exit_code": "exit code 3"}),
        ("hidden_step", {"succeeded": "", "failed_step": "counts as a success"}),
        ("timeout", {"timeout": "time limit of 1m"}),
        ("by_root", {"cancelled": "by root"}),
        ("by_owner", {"cancelled": "by its owner, nobody"}),
        ("preempted", {"preempted": "not a fault of the job"}),
        ("preempted_and_requeued", {"preempted": "not a fault of the job"}),
        (
            "node_down",
            {"node_failure": f'Node c3 went down. Slurm\'s reason is "{DOWN_REASON}", given by the user root'},
        ),
        ("step_timeout", {"succeeded": "", "failed_step": "its own time limit"}),
        ("bad_prolog", {"prolog_failure": "prolog script failed on g1"}),
        ("no_output", {"unknown": "output file"}),
    ],
)
def test_why_it_ended(scene, name, expected):
    row = report(scene, name)
    found = statements(row, "ended")
    assert list(found) == list(expected)
    assert all(expected[kind] in text for kind, text in found.items()), found
    assert any(one["site_fault"] for one in row["explanation"]) == (name in ("node_down", "bad_prolog"))
    assert all(one["evidence"] for one in row["explanation"])
    if row["outcome"] != "succeeded":
        assert {advice["kind"] for advice in row["advice"]} <= {"timeout"}


def test_a_job_that_slept_until_its_limit_is_not_told_to_request_more_time(scene):
    row = report(scene, "timeout")
    assert "may have hung" in statements(row, "slow")["idle"]
    assert row["suggested_request"] is None


def test_why_it_waited(scene):
    held, dependent, stuck = (report(scene, name) for name in ("held", "dependent", "stuck"))
    assert "its owner can lift" in statements(held, "waited")["held"]
    assert list(statements(dependent, "waited")) == ["dependency", "depends_on"]
    assert f"job {held['job_id']} " in statements(dependent, "waited")["depends_on"]
    for row in (held, dependent):
        assert sum(wait["seconds"] for wait in row["waits"]) == pytest.approx(row["queue_seconds"])
    assert "will not start" in statements(stuck, "waited")["dependency_failed"]
    assert "That job failed" in statements(stuck, "waited")["depends_on"]
    assert stuck["waits"][-1]["ongoing"] and sum(wait["seconds"] for wait in stuck["waits"]) >= 60


def test_a_requeued_job_also_says_why_its_next_attempt_waits(scene):
    assert "Attempt 2: " in statements(report(scene, "preempted_and_requeued"), "waited")["begin_time"]


def test_the_output_path_is_the_real_file(scene):
    with open(report(scene, "missing")["output_path"]) as output:
        assert "no_such_command" in output.read()


@pytest.mark.parametrize("name", ["serial", "waiting"])
def test_the_suggested_request_succeeds_and_is_used_better(scene, name):
    before, after = report(scene, name), report(scene, f"{name}_again")
    assert after["outcome"] == "succeeded"
    assert before["memory_efficiency"] < 0.1 and 0.7 < after["memory_efficiency"] < 0.9
    assert after["time_efficiency"] > 20 * before["time_efficiency"]
    if "cpu_contention" not in statements(before, "slow"):  # other tests may have kept this machine's CPUs busy
        assert (before["cores"], after["cores"]) == (4, 1)

"""`jobspool demo`, and what the other commands say about its cluster."""

import itertools
import os
import re
import shlex
import subprocess

import pytest

from collector.demo.stories import STORIES
from tests.support import COMMAND, Jobspool, epoch, spooled


class Demo(Jobspool):
    """A demo that was made on a machine that has Slurm's commands and an invalid config."""

    def __init__(self, directory):
        super().__init__(directory, config="")
        self.slurm_calls = directory / "slurm-calls"
        for name in ("squeue", "sacct", "sinfo", "scontrol", "sacctmgr"):
            (directory / name).write_text(f"#!/bin/sh\necho {name} >>{self.slurm_calls}\n")
            (directory / name).chmod(0o755)
        (directory / "slurm.conf").write_text("ClusterName=real\n")
        (directory / "invalid.toml").write_text("not TOML")
        environment = os.environ | {
            "PATH": f"{directory}:{os.environ['PATH']}",
            "SLURM_CONF": str(directory / "slurm.conf"),
            "JOBSPOOL_CONFIG": str(directory / "invalid.toml"),
        }
        done = subprocess.run([*COMMAND, "demo", "--root", self.root], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        self.output = done.stdout
        self.config = self.root / "jobspool.toml"
        id_of = {text: job_id for job_id, text in re.findall(r"(?m)^  (\d+)  (.*)", self.output)}
        self.ids = {story.key: id_of[story.description] for story in STORIES}

    def job(self, story, *options):
        (row,) = self.rows("job", self.ids[story], *options)
        return row


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Demo(tmp_path_factory.mktemp("demo"))


def test_it_is_labelled_and_takes_nothing_from_this_machine(demo):
    assert "All of its data is generated" in demo.output
    assert "Nothing keeps collecting" in demo.output
    assert not demo.slurm_calls.exists()
    assert [path.name for path in (demo.root / "archive/_journal").iterdir()] == ["generated-demo"]
    assert all(re.fullmatch(r"user\d\d", row["user"]) for row in demo.rows("jobs", "--by", "user"))


def test_everything_is_archived_and_collection_looks_healthy(demo):
    assert not spooled(demo.root)
    demo("verify")
    assert b"12 nodes reporting" in demo("status", "--check").stdout


def test_each_suggested_command_works(demo, tmp_path):
    commands = [shlex.split(line) for line in re.findall(r"(?m)^  jobspool (.*)", demo.output)]
    assert len(commands) > 5
    for arguments in commands:
        assert demo(*arguments, cwd=tmp_path).stdout or (tmp_path / "demo.html").exists()


def test_the_summary_and_the_queue_agree_with_the_jobs(demo):
    rows = demo.rows("jobs")
    running = sum(row["outcome"] == "running" for row in rows)
    queue = demo.records("queue", "--from", "2h")[-1]
    states = queue["jobs_by_state"]
    assert states["RUNNING"] == running > 0
    assert f"({running} running, {states['PENDING']} pending)" in demo.output
    assert {row["outcome"] for row in rows} >= {"pending", "succeeded", "failed"}
    assert "unknown" not in {row["outcome"] for row in rows}
    assert sum((row["queue_seconds"] or 0) > 600 for row in rows) > 20


@pytest.mark.parametrize(
    ("story", "kind"),
    [
        ("serial", "one_core"),
        ("idle_gpu", "idle_gpu"),
        ("unbalanced", "unbalanced"),
        ("excess_memory", "excess_memory"),
        ("noisy_neighbour", "cpu_contention"),
        ("out_of_memory", "out_of_memory"),
        ("timeout", "timeout"),
    ],
)
def test_a_story_gets_its_advice(demo, story, kind):
    job = demo.job(story)
    assert [advice["kind"] for advice in job["advice"]] == [kind]
    assert job["missing"] == []


def test_the_lifecycles_have_the_evidence_for_each_story(demo):
    records = sorted(demo.records("lifecycle"), key=lambda record: record["revision"])
    first_attempts = {record["job_id"]: record for record in records if record["attempt"] == 1}
    of = {story: first_attempts[job_id] for story, job_id in demo.ids.items()}
    assert (of["segfault"]["exit_code"], of["segfault"]["steps"][-1]["signal"]) == (139, 11)
    assert of["command_not_found"]["exit_code"] == 127
    assert [step["exit_code"] for step in of["failing_step"]["steps"]] == [1, 0, 2, 1]
    assert (of["cancelled_by_root"]["state"], of["cancelled_by_root"]["cancelled_by"]) == ("CANCELLED", 0)
    assert (of["preempted"]["state"], of["preempted"]["outcome"]) == ("PREEMPTED", "requeued")
    assert (of["node_failure"]["state"], of["node_failure"]["failed_node"]) == ("NODE_FAIL", "c04")
    assert first_attempts[of["dependency"]["dependency"].removeprefix("afterok:")]["name"] == "equilibrate"
    assert of["hold"]["held_seconds"] == 5 * 3600
    assert (of["pending"]["outcome"], of["pending"]["pending_reasons"]) == ("pending", ["Dependency"])
    tasks = [record for record in first_attempts.values() if record["name"] == "sweep"]
    assert len(tasks) == 24
    assert {task["array_task_id"] for task in tasks if task["outcome"] == "failed"} == {5, 10, 17}


def test_the_only_gaps_are_the_outage_and_the_silent_agent(demo):
    gaps = demo.rows("coverage", "--gaps", "--from", "3d")
    reasons = {(row["node"], reason) for row in gaps for reason in row["reason"].split("; ")}
    assert reasons >= {("c04", "Slurm had the node down"), ("c04", "it rebooted"), ("c07", "its agent was silent")}
    assert {node for node, _ in reasons} == {"c04", "c07"}
    assert "fatal" in {fault["severity"] for fault in demo.job("node_failure")["hardware"]}
    groups = (group for record in demo.records("nodes") for group in record["groups"] if "reason" in group)
    assert {(*group["names"], group["reason_user"]) for group in groups} == {("c04", "slurm"), ("c04", "root")}


def test_rapl_sees_a_part_of_the_power_that_ipmi_sees(demo):
    rapl = demo.records("metrics", "--node", "c05")
    totals = [sum(record["values"].values()) for record in rapl]
    assert all(earlier < later for earlier, later in itertools.pairwise(totals))
    rapl_watts = (totals[-1] - totals[0]) / (epoch(rapl[-1]["time"]) - epoch(rapl[0]["time"]))
    watts = [record["readings"][0]["value"] for record in demo.records("sensor", "--node", "c05")]
    assert 0.5 < rapl_watts / (sum(watts) / len(watts)) < 0.9


def test_a_root_that_is_not_empty_is_left_alone(tmp_path):
    (tmp_path / ".hidden").write_text("mine")
    done = subprocess.run([*COMMAND, "demo", "--root", tmp_path], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{tmp_path} is not empty" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == [".hidden"]


@pytest.mark.parametrize(("root", "obstacle"), [("file/x/y", "file"), ("dangling", "dangling")])
def test_a_root_that_cannot_be_a_directory_is_refused(tmp_path, root, obstacle):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("nowhere")
    done = subprocess.run([*COMMAND, "demo", "--root", tmp_path / root], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{tmp_path / obstacle} is not a directory" in done.stderr


@pytest.mark.parametrize(
    ("story", "kinds"),
    [
        ("segfault", ["signal", "failed_step"]),
        ("command_not_found", ["command_not_found"]),
        ("failing_step", ["failed_step", "exit_code"]),
        ("out_of_memory", ["out_of_memory"]),
        ("node_failure", ["node_failure", "hardware_error_nearby"]),
        ("noisy_neighbour", ["succeeded", "slower_than_usual", "cpu_contention", "neighbour"]),
        ("unbalanced", ["succeeded", "unbalanced"]),
        ("preempted", ["preempted", "succeeded", "begin_time", "none"]),
        ("pending", ["dependency", "depends_on"]),
    ],
)
def test_the_explanation_of_a_story(demo, story, kinds):
    assert [statement["kind"] for statement in demo.job(story)["explanation"]] == kinds


def test_a_job_of_two_nodes_shows_both_prologs(demo):
    details = {event["event"]: event.get("detail") for event in demo.job("node_failure")["events"]}
    assert (details["PROLOG"], details["EPILOG"]) == ("c[03-04]", "c03")


def test_a_comparison_marks_what_differs(demo):
    _, quiet_run = demo.job("noisy_neighbour")["explanation"][1]["evidence"].split()
    lines = demo("job", demo.ids["noisy_neighbour"], quiet_run).stdout.decode().splitlines()
    marked = {re.split("  +", line)[1] for line in lines if line.startswith("*")}
    assert {"Nodes", "Other jobs on its nodes", "Elapsed", "Busy CPUs", "Waiting for a CPU"} <= marked
    assert marked.isdisjoint({"Name", "CPUs", "Memory", "CPU model", "CPU time", "Peak memory"})
    assert "choose one" in demo("job", demo.ids["array"], quiet_run, code=2).stderr

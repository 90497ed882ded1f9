"""One test suite for both backends. It polls unusual jobs on live clusters and in recordings of other versions."""

import importlib.util
import json
import os

import pytest

from slurm import values
from slurm.commands import Commands
from slurm.details import ALL_DETAILS
from slurm.errors import SlurmError
from slurm.pyslurm_backend import Pyslurm
from slurm.run import runner
from spool.query import Query
from spool.reader import read
from spool.records.times import HOUR
from spool.store import Store
from tests.slurm.printed import PrintedSlurm, sacct_row
from tests.support import DATA, epoch
from tests.testbed.cluster import running_cluster
from tests.testbed.scene import DRAIN_REASON, NAMES, ODD_SCRIPT, backend_on, last_rows, poll, record, replaying, runs

RECORDED = {path.parent.name: path for path in sorted(DATA.glob("slurm/*/scene.json"))}
CASES = [
    ("host", "commands"),
    *(pytest.param((version, "commands"), marks=pytest.mark.slow) for version in ("24.11", "26.05", "own")),
    pytest.param(("own", "pyslurm"), marks=pytest.mark.slow),
    *((version, "commands") for version in RECORDED),
    ("25.11.7", "pyslurm"),
]


class Scene:
    """The records that one poll of a recording produced."""

    def __init__(self, recording, backend, root):
        vars(self).update(recording["jobs"])
        self.release = recording["slurm"]
        self.now = recording["now"]
        self.table = recording["table"]
        self.store = Store.at(root)
        self.reports = poll(self.store, backend_on(replaying(recording), backend), recording["now"])
        self.rows = last_rows(self.records("jobs"))

    def records(self, kind, job=None):
        query = Query(frozenset({kind}), job=job and str(job))
        return [json.loads(stored.line)["data"]["attributes"] for stored in read(self.store, query)]

    def job(self, number, step=""):
        (only,) = runs(self.rows, number, step)
        return only

    def polled(self, number, step=""):
        """The job or step in its last event."""
        return [e["job"] for e in self.records("event", number) if e["job"].get("step", "") == step][-1]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def scene(request, tmp_path_factory):
    version, backend = request.param
    if backend == "pyslurm" and version == "own" and not importlib.util.find_spec("pyslurm"):
        pytest.skip("pyslurm is not installed")
    if version in RECORDED:
        recording = json.loads(RECORDED[version].read_text())
    else:
        with running_cluster(version) as cluster:
            recording = record(cluster, [backend])
    return Scene(recording, backend, tmp_path_factory.mktemp("scene"))


def test_the_backend_itself_answered(scene):
    assert [(report.problems, report.note) for report in scene.reports.values()] == [([], None)] * 3


def test_every_row_of_sacct_is_in_the_archive_as_slurm_has_it(scene):
    rows = {(f"{job_id}.{step}".rstrip("."), epoch(submit)): job for (job_id, submit, step), job in scene.rows.items()}
    assert len(scene.table) > 25
    for raw_id, submit, state, status, end, nodes in (line.split("|") for line in scene.table):
        job = rows[raw_id, int(submit)]
        assert (job["job_state"], job.get("exit_code", 0) % 128) == (
            state.split()[0],
            int(status.split(":")[0] or 0) % 128,
        )
        assert epoch(job.get("end_time")) == (int(end) if end.isdigit() else None)
        assert ",".join(job.get("nodes", ["None assigned"])) == nodes
    assert 999 not in {job_id for job_id, _, _ in scene.rows}


def test_exit_codes_of_128_and_more_are_kept(scene):
    assert [scene.job(job)["exit_code"] for job in scene.high] == [128, 137]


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
    polled = [event["job"] for event in scene.records("event", scene.throttled)]
    assert {(job["state"], job.get("array_task_id"), job.get("array_tasks")) for job in polled} == {
        ("RUNNING", 0, None),
        ("PENDING", None, "1-5%1"),
    }


def test_a_signal_and_who_cancelled_are_in_the_events(scene):
    def last(number):
        return [e["job"] for e in scene.records("event", number) if "step" not in e["job"]][-1]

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
    record = scene.records("cluster")[0]
    assert record["cluster"] == "lab"
    assert record["partitions"] == [{"name": "gpu", "nodes": ["c3", "g1"]}, {"name": "normal", "nodes": ["c[1-3]"]}]
    states = {name: group["states"] for group in record["nodes"] for name in group["names"]}
    assert (states["g1"][:2], states["c3"][0]) == (["IDLE", "DRAIN"], "DOWN")


def test_the_details_of_a_job_are_intact(scene):
    job = scene.polled(scene.odd)
    assert (job["group"], job["work_directory"][-5:]) == ("root", "/work")
    assert job["output_path"] == job["work_directory"] + "/a|b\n.out"
    assert job["submit_line"].startswith("sbatch ") and ODD_SCRIPT in job["submit_line"]
    assert not job.keys() & {"dependency", "failed_node", "consumed_energy_joules"}
    assert scene.polled(scene.dependent)["dependency"] == f"afterok:{scene.held}"


def test_the_failed_node_is_known_from_23_02_on(scene):
    assert scene.polled(scene.lost_node).get("failed_node") == (None if scene.release < "23.02" else "c3")


def test_a_step_has_its_total_usage_and_no_submit_line(scene):
    step = scene.polled(scene.steps, "0")
    total_kb = values.size_kb(values.resource(step["tres_usage"], "mem"))
    assert total_kb == pytest.approx(2 * step["ave_rss_kb"], abs=2)
    assert "submit_line" not in step


def test_an_output_file_that_cannot_be_opened_is_no_signal(scene):
    assert [scene.polled(scene.unwritable, step).get("signal") for step in ("", "batch")] == [None, None]


def test_the_reasons_and_the_capacity_of_nodes(scene):
    groups = {name: group for group in scene.records("nodes")[0]["groups"] for name in group["names"]}
    drained = groups["g1"]
    assert (drained["reason"], drained["reason_user"], drained["gres"]) == (DRAIN_REASON, "root", "gpu:a100:2")
    assert epoch(drained["reason_time"]) == pytest.approx(scene.now, abs=120)
    assert (drained["cpus"], drained["threads_per_core"], drained["memory_kb"]) == (16, 1, 16000 * 1024)
    assert groups["c2"].keys() == {"names", "states", "cpus", "threads_per_core", "memory_kb"}


def test_both_backends_give_the_same_records(tmp_path):
    recording = json.loads(RECORDED["25.11.7"].read_text())
    ours, theirs = (Scene(recording, backend, tmp_path / backend) for backend in ("pyslurm", "commands"))
    assert ours.records("cluster") == theirs.records("cluster")
    assert ours.records("nodes") == theirs.records("nodes")
    assert ours.rows.keys() == theirs.rows.keys()
    polled = [
        {(e["job_id"], e["job"]["submit"], e["job"].get("step")): e["job"] for e in s.records("event")}
        for s in (ours, theirs)
    ]
    differences = {
        (bool(key[2]), name)
        for key, job in polled[1].items()
        for name in job.keys() | polled[0][key].keys()
        if job.get(name) != polled[0][key].get(name)
        and (name, job["state"]) != ("elapsed_seconds", "RUNNING")  # the backends were recorded one after the other
    }
    assert differences == {(True, "distribution")}


def test_without_the_commands_pyslurms_doubtful_exit_codes_are_unknown():
    recording = json.loads(RECORDED["25.11.7"].read_text())

    def absent(command):
        raise SlurmError(f"{command[0]} could not be run")

    answer = Pyslurm(replaying(recording), Commands(absent, details=ALL_DETAILS)).queue()
    codes = {job.job_id: job.exit_code for job in answer.rows}
    assert [codes[job] for job in (*recording["jobs"]["high"], recording["jobs"]["steps"])] == [None] * 3
    assert "that pyslurm does not report may be missing" in answer.note


def test_without_the_commands_pyslurms_total_usage_comes_from_its_means():
    recording = json.loads(RECORDED["25.11.7"].read_text())
    commands = backend_on(replaying(recording), "commands")
    window = recording["now"] - HOUR, recording["now"]
    without_commands = Pyslurm(replaying(recording), Commands(lambda _: b"", details=ALL_DETAILS))

    def memory_kb(backend):
        rows = backend.accounted(*window).rows
        (step,) = (row for row in rows if (row.job_id, row.step) == (recording["jobs"]["steps"], "0"))
        return values.size_kb(values.resource(step.tres_usage, "mem"))

    assert memory_kb(without_commands) == memory_kb(commands) > 0


def test_an_invalid_row_of_sacct_is_reported_although_pyslurm_has_answered():
    slurm = PrintedSlurm(sacct=[sacct_row(State="REQUEUED", Submit="soon")])
    answer = Pyslurm(lambda _: b"", slurm.backend()).accounted_by_id([7])
    (problem,) = answer.problems
    assert problem.startswith("sacct: skipped job '7'")


@pytest.mark.parametrize("fault", ["import os; os._exit(1)", "import time; time.sleep(99)"], ids=["exits", "hangs"])
def test_the_commands_are_used_if_pyslurm_exits_or_hangs(tmp_path, fault):
    (tmp_path / "pyslurm.py").write_text(fault)
    commands = backend_on(replaying(json.loads(RECORDED["25.11.7"].read_text())), "commands")
    answer = Pyslurm(runner(os.environ | {"PYTHONPATH": str(tmp_path)}, 1), commands).nodes()
    assert len(answer.rows) == 5 and "Used Slurm's commands" in answer.note

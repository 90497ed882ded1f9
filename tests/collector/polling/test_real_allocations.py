"""What jobs hold on a real cluster with two threads a core, GPU shards and a resized job."""

import itertools
import time
from typing import NamedTuple

import pytest

from slurm import values
from spool.records.times import HOUR
from tests.support import epoch, wait_for
from tests.testbed.cluster import GPU_TRES, VERSIONS, running_cluster

DRAIN_REASON = "fan 2|PSU 1: see ticket #7"
BUSY = "timeout {} sh -c 'while :; do :; done'"
#: How far a figure may be off, because it is rounded in the output.
ROUNDING_HOURS = 0.0001


class Size(NamedTuple):
    nodes: str
    cpus: int
    start: int
    end: int | None
    user_cpu_seconds: int


class Site:
    """Runs the jobs, with polls before, between and after the two resizes."""

    def __init__(self, cluster):
        self.cluster = cluster
        # A short window makes the poll lose sight of the resized job's first row, as it does for a job of many hours.
        self.head = cluster.jobspool("head", '[slurm]\noverlap = "1s"\nwindow = "3s"')
        self.serial = cluster.submit(f"{BUSY.format(8)}; true", "-n1", "-c1")
        self.shard = cluster.submit("sleep 8", "-p", "gpu", "--gres=shard:1")
        step = f"srun --nodes=1 --ntasks=1 {BUSY.format(5)}"
        script = f"{step}; touch large; until [ -e small ]; do sleep 0.2; done; {step}; true"
        self.resized = cluster.submit(script, "--nodes=3", "--ntasks=6")
        self.dependent = cluster.submit("true", f"--dependency=afterok:{self.serial}:{self.resized}")
        self.head("collect")
        wait_for((cluster.directory / "work/large").exists, "the first step")
        for nodes in ("c[1-2]", "c1"):
            self._shrink_and_poll(nodes)
        (cluster.directory / "work/small").touch()
        for job in (self.serial, self.shard, self.resized, self.dependent):
            cluster.wait_accounted(job, "COMPLETED")
        cluster.run("scontrol", "update", "nodename=c3", "state=drain", f"reason={DRAIN_REASON}")
        self.head("collect", "--flush")

    def _shrink_and_poll(self, nodes):
        self.cluster.shrink(self.resized, nodes)
        wait_for(lambda: self._is_settled_on(nodes), f"accounting to show the job on {nodes}")
        self.head("collect")

    def _is_settled_on(self, nodes):
        last_size = self.sizes()[-1]
        return last_size.nodes == nodes and time.time() - last_size.start >= 2

    def sizes(self):
        """Return the resized job's rows in sacct. Some releases repeat the first start in every row."""
        columns = "JobID,NodeList,AllocCPUS,Submit,Start,End,UserCPU"
        output = self.cluster.run("SLURM_TIME_FORMAT=%s", "sacct", "-nDP", "-j", str(self.resized), "-o", columns)
        rows = (line.split("|") for line in output.splitlines())
        return [
            Size(nodes, int(count), max(int(submit), int(start)), values.timestamp(end), values.seconds(cpu_time))
            for job_id, nodes, count, submit, start, end, cpu_time in rows
            if "." not in job_id
        ]

    def attempt(self, job):
        (only,) = (row for row in self.head.rows("lifecycle") if row["job_id"] == str(job))
        return only

    def report(self, job):
        (only,) = self.head.rows("job", job)
        return only

    def node(self, name):
        return next(group for group in self.head.records("nodes")[-1]["groups"] if name in group["names"])


@pytest.fixture(scope="module", params=VERSIONS)
def site(request):
    with running_cluster(request.param, threads_per_core=2, shards_per_gpu=4, tres=f"{GPU_TRES},gres/shard") as cluster:
        yield Site(cluster)


def cpus(resources):
    return int(values.resource(resources, "cpu"))


def test_a_drain_reason_with_a_bar_is_archived_intact(site):
    node = site.node("c3")
    assert (node["states"][-1], node["reason"], node["reason_user"]) == ("DRAIN", DRAIN_REASON, "root")


def test_the_archive_has_the_threads_and_the_shards(site):
    node = site.node("g1")
    assert (node["cpus"], node["threads_per_core"], node["gres"]) == (16, 2, "gpu:a100:2,shard:a100:8")
    serial = site.attempt(site.serial)
    assert (cpus(serial["requested_resources"]), cpus(serial["allocated_resources"])) == (1, 2)
    shard_resources = site.attempt(site.shard)["allocated_resources"]
    assert (values.resource(shard_resources, "gres/shard"), values.gpu_count(shard_resources)) == ("1", None)


def test_a_fulfilled_dependency_is_kept(site):
    assert site.attempt(site.dependent)["dependency"] == f"afterok:{site.serial},afterok:{site.resized}"


def test_a_resized_job_has_a_period_for_each_size_and_all_its_cpu_time(site):
    attempt = site.attempt(site.resized)
    periods = attempt["periods"]
    sizes = [(period["hosts"], cpus(period["allocated_resources"])) for period in periods]
    assert sizes == [(["c[1-3]"], 6), (["c[1-2]"], 4), (["c1"], 2)]
    assert (attempt["hosts"], cpus(attempt["allocated_resources"])) == (["c[1-3]"], 2)
    assert all(earlier["end_time"] == later["start_time"] for earlier, later in itertools.pairwise(periods))
    rows = site.sizes()
    assert [(epoch(p["start_time"]), epoch(p["end_time"])) for p in periods] == [(row.start, row.end) for row in rows]
    assert (attempt["user_cpu_seconds"] or 0) == sum(row.user_cpu_seconds for row in rows)
    step_cpu_seconds = sum(step.get("user_cpu_seconds", 0) for step in attempt["steps"])
    # Each step's time is rounded down.
    assert 0 <= (attempt["user_cpu_seconds"] or 0) - step_cpu_seconds < len(attempt["steps"])
    assert [step["state"] for step in attempt["steps"] if step["step"] != "batch"] == ["FAILED", "FAILED"]


def test_the_hours_held_by_a_resized_job(site):
    held_hours = sum(row.cpus * (row.end - row.start) for row in site.sizes()) / HOUR
    assert site.report(site.resized)["core_hours"] == pytest.approx(held_hours, abs=ROUNDING_HOURS)


def test_the_hours_held_by_one_cpu_on_a_core_with_two_threads(site):
    job = site.report(site.serial)
    assert (job["cores"], job["usable_cores"]) == (2, 1)
    assert job["core_hours"] == pytest.approx(2 * job["run_seconds"] / HOUR, abs=ROUNDING_HOURS)
    # On a busy machine the job gets less than a core. Only that part of the core's two threads is wasted.
    idle_seconds = max(job["run_seconds"] - job["cpu_seconds"], 0)
    assert (job["wasted_core_hours"] or 0) <= 2 * idle_seconds / HOUR + ROUNDING_HOURS


def test_the_hours_held_by_one_of_a_gpus_four_shards(site):
    job = site.report(site.shard)
    assert job["allocated_gpus"] == 0.25
    assert job["gpu_hours"] == pytest.approx(job["run_seconds"] / 4 / HOUR, abs=ROUNDING_HOURS)

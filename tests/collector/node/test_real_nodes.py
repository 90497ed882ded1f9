"""Agents and hooks on a real Slurm cluster. Its nodes share one process table, so each agent sees every job."""

import shutil

import pytest

from tests.support import wait_for
from tests.testbed.cluster import SUITES
from tests.testbed.filesystems import broken


@pytest.fixture(scope="module")
def head(cluster):
    head = cluster.jobspool("head")
    (head.root / "spool").mkdir(parents=True)
    (head.root / "spool/.jobspool-spool").touch()
    cluster.install_hook(cluster.directory / "nodes")
    head.nodes = {}
    for name in ("c1", "c2", "g1", "ctld"):
        config = f'node = "{name}"\n[folders]\nspool = "{head.root}/spool"\n[agent]\ninterval = "2s"\n'
        head.nodes[name] = cluster.jobspool(name, config)
        head.nodes[name].root = cluster.directory / "nodes" / name
        if name != "ctld":
            head.nodes[name].start("agent")
    wait_for(lambda: len(head.records("sysinfo")) == 3, "the agents")
    yield head
    for node in head.nodes.values():
        node.stop_all()


def program(cluster, name):
    """`sleep` under a name by which its process can be found."""
    return shutil.copy(shutil.which("sleep"), cluster.directory / "work" / name)


def batch_processes(head):
    samples = head.records("sample")
    return [(job["job"], p) for s in samples for job in s["jobs"] if "epoch" not in job for p in job["processes"]]


def test_processes_are_archived_under_the_right_job_ids(cluster, head):
    wide = cluster.submit(f"srun {program(cluster, 'wide')} 60", "-N2", "-w", "c[1-2]", "--uid=games")
    array = cluster.submit(f"{program(cluster, 'task')} 60", "--array=0-1")
    parts = f"srun {program(cluster, 'first')} 60 : {program(cluster, 'second')} 60"
    het = cluster.submit(parts, "-n1", "-w", "c1", ":", "-n1", "-w", "c2")
    wait_for(
        lambda: (
            len({p["pid"] for _, p in batch_processes(head) if p["cmd"] in ("wide", "task", "first", "second")}) == 6
        ),
        "all",
    )
    tasks = set(map(int, cluster.run("squeue", "-h", "-j", str(array), "-o", "%A").split()))
    cluster.run("scancel", str(wide), str(array), str(het))
    head("collect", "--flush")
    found = batch_processes(head)
    jobs = {
        name: {job for job, process in found if process["cmd"] == name} for name in ("wide", "task", "first", "second")
    }
    assert jobs == {"wide": {wide}, "task": tasks, "first": {het}, "second": {het + 1}} and len(tasks) == 2
    assert {
        job["user"]
        for s in head.records("sample")
        for job in s["jobs"]
        if job.get("job") == wide and "epoch" not in job
    } == {"games"}


@pytest.mark.alone
def test_a_busy_thread_reads_about_100(cluster, head):
    job = cluster.submit("exec timeout 9 sha256sum /dev/zero")
    cluster.wait(job, "FAILED")
    loads = [process.get("cpu_util", 0) for number, process in batch_processes(head) if number == job]
    assert 90 <= max(loads) <= 108


def test_a_2_second_job_leaves_its_hook_records_and_a_sample(cluster, head):
    job = cluster.submit(f"{program(cluster, 'short')} 2; exit 7", "-p", "gpu", "--gres=gpu:2", "-J", "quick")
    cluster.wait(job, "FAILED")

    def hooks():
        head.nodes["ctld"]("ship")
        found = {record["hook"]: record for record in head.records("hook", "--job", job)}
        return len(found) == 4 and found

    found = wait_for(hooks, "four hook records")
    assert (found["prolog"]["node"], found["prolog"]["gpus"], found["prolog"]["restart_count"]) == ("g1", [0, 1], 0)
    assert (found["epilog_slurmctld"]["exit_code"], found["prolog_slurmctld"]["name"]) == (7, "quick")
    assert "short" in {process["cmd"] for number, process in batch_processes(head) if number == job}


@pytest.mark.parametrize("how", ["missing", "read-only", "full", "hanging"])
def test_jobs_run_and_no_node_drains_whatever_is_wrong_with_the_directories(cluster, head, how):
    def run_job():
        job = cluster.submit("srun true", "-N2", "-w", "c[2-3]")
        cluster.wait(job, "COMPLETED")
        wait_for(lambda: set(cluster.run("sinfo", "-h", "-o", "%T").split()) == {"idle"}, "idle nodes")

    nodes = cluster.directory / "nodes"
    if how == "missing":
        nodes.rename(cluster.directory / "moved")
        run_job()
        nodes.mkdir(exist_ok=True)
    else:
        if cluster.version in SUITES:
            pytest.skip("this Slurm has a root of its own, which the mounts would not reach")
        with broken(nodes, how, cluster.prefix), broken(head.root / "spool", how, cluster.prefix):
            run_job()
    assert cluster.run("sinfo", "-hR") == ""

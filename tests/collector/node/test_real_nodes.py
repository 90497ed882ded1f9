"""Agents and hooks on a real Slurm cluster. Its nodes share one process table, so each agent sees every job."""

import itertools
import os
import shutil

import pytest

from tests.support import epoch, wait_for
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
    wide = cluster.submit(f"srun {program(cluster, 'wide')} 180", "-N2", "-w", "c[1-2]", "--uid=games")
    array = cluster.submit(f"{program(cluster, 'task')} 180", "--array=0-1")
    parts = f"srun {program(cluster, 'first')} 180 : {program(cluster, 'second')} 180"
    het = cluster.submit(parts, "-n1", "-w", "c1", ":", "-n1", "-w", "c2")
    wait_for(
        lambda: (
            len({p["pid"] for _, p in batch_processes(head) if p["cmd"] in ("wide", "task", "first", "second")}) == 6
        ),
        "all",
        seconds=150,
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


def test_cpu_util_matches_the_cpu_time_that_the_kernel_gave(cluster, head):
    """A busy thread reads about 100 on an idle core, and less on a loaded one. So the job logs what it really got."""
    log = cluster.directory / "work/cpu-ticks"
    busy = shutil.copy(shutil.which("sha256sum"), cluster.directory / "work/busy")
    log_ticks = f"echo $(date +%s.%N) $(cut -d' ' -f14,15 /proc/$!/stat) >>{log}"
    # The agent of g1 sees the job, but not its hooks, so its samples are all on schedule.
    job = cluster.submit(f"{busy} /dev/zero & while sleep 0.1; do {log_ticks}; done", "-w", "c3")

    def cpu_util_by_time():
        return {
            epoch(sample["time"]): process.get("cpu_util", 0)
            for sample in head.records("sample", "--node", "g1")
            for sampled_job in sample["jobs"]
            for process in sampled_job["processes"]
            if sampled_job.get("job") == job and process["cmd"] == "busy"
        }

    wait_for(lambda: len(cpu_util_by_time()) >= 7, "seven samples of the job")
    cpu_util = cpu_util_by_time()
    cluster.run("scancel", str(job))
    cluster.wait(job, "CANCELLED")

    rows = [line.split() for line in log.read_text().splitlines()]
    ticks_by_time = {float(when): int(user) + int(system) for when, user, system in (r for r in rows if len(r) == 3)}
    times = sorted(cpu_util)[1:]  # the first sample may be from before the log starts
    logged_start = min(ticks_by_time, key=lambda logged: abs(logged - times[0]))
    logged_end = min(ticks_by_time, key=lambda logged: abs(logged - times[-1]))
    cpu_seconds = (ticks_by_time[logged_end] - ticks_by_time[logged_start]) / os.sysconf("SC_CLK_TCK")
    kernel_percent = 100 * cpu_seconds / (logged_end - logged_start)
    weighted_sum = sum(cpu_util[end] * (end - start) for start, end in itertools.pairwise(times))
    sampled_percent = weighted_sum / (times[-1] - times[0])
    assert sampled_percent == pytest.approx(kernel_percent, rel=0.1, abs=3)
    assert min(cpu_util[time] for time in times) > 0 and max(cpu_util.values()) <= 108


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

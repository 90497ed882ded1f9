"""The cgroup sampler, on a recorded tree and on trees of ordinary files."""

import errno
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.config.schema import Agent, Config
from collector.node.cgroup.sampler import CgroupSampler
from collector.node.plan import make_plans
from collector.node.record_samplers import NodeContext
from spool.records.cgroup import Cgroups
from spool.records.hook import Hook
from spool.records.times import moment
from tests.collector.node.fake_proc import FakeMachine
from tests.collector.node.test_hook import PROLOG, run_hook
from tests.support import DATA, T0, wait_for

MIB = 1 << 20
MOUNT = "sys/fs/cgroup"
SCOPE = f"{MOUNT}/system.slice/slurmstepd.scope"
SLUID = "sEKNKTV3WPV500"
V2_FILES = {
    "cpu.stat": "usage_usec 39000000\nuser_usec 30000000\nsystem_usec 9000000\n",
    "memory.stat": f"anon {MIB}\nfile {7 * MIB}\nshmem {2 * MIB}\nfile_mapped 1\ninactive_anon 2\nshmem_thp 3\n",
    "memory.current": 9 * MIB,
    "memory.peak": 10 * MIB,
    "memory.max": 16 * MIB,
    "memory.swap.current": 0,
    "memory.events": "max 5\noom 0\noom_kill 0\noom_group_kill 0\n",
    "memory.events.local": "max 0\noom 0\noom_kill 0\n",
    "cpuset.cpus.effective": "0-3,8",
    "cpu.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\nfull avg10=0.00 total=7\n",
    "cgroup.procs": "",
}
V1_FILES = {
    "cpu,cpuacct": {"cpuacct.usage": 39 * 10**9, "cpuacct.stat": "user 3000\nsystem 900\n"},
    "cpuset": {"cpuset.effective_cpus": "0-3,8"},
    "memory": {
        "memory.stat": f"cache 0\nrss 0\nshmem 0\ntotal_cache {7 * MIB}\ntotal_rss {MIB}\ntotal_rss_huge 0\n"
        f"total_shmem {2 * MIB}\ntotal_swap 0\n",
        "memory.usage_in_bytes": 9 * MIB,
        "memory.max_usage_in_bytes": 10 * MIB,
        "memory.limit_in_bytes": 16 * MIB,
        "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n",
    },
}
#: What both sets of files say.
FIGURES = {
    "cpu_seconds": 39,
    "system_cpu_seconds": 9,
    "memory_kb": 3072,
    "shared_memory_kb": 2048,
    "cache_kb": 5120,
    "swap_kb": 0,
    "charged_kb": 9216,
    "peak_charged_kb": 10240,
    "limit_kb": 16384,
    "oom_kills": 0,
    "cpuset": "0-3,8",
}
V2_FIGURES = FIGURES | {"limit_ooms": 0, "cpu_stall_seconds": 1.5}


def write(tree, directory, files):
    for name, content in files.items():
        tree.write(f"{directory}/{name}", f"{content}\n")


def write_v1(tree, job="slurm/uid_4001/job_7", controllers=V1_FILES):
    for controller in controllers:
        write(tree, f"{MOUNT}/{controller}/{job}", V1_FILES[controller])


def sampler_of(tree, node="c1"):
    return CgroupSampler(NodeContext("lab", node, tree.jobs, tree.machine), {"root": str(tree.root)})


def jobs(sampler):
    """Take a sample that has no problem. Return the known figures of each job, by its id."""
    output = sampler.take(T0)
    assert output.problems == []
    found = [msgspec.to_builtins(job) for record in output.records for job in record.jobs]
    return {job.pop("job_id"): {k: v for k, v in job.items() if k != "cgroup_id"} for job in found}


def fail_to_open(monkeypatch, ending, code, before=lambda: None):
    real_open = os.open

    def failing_open(path, *arguments, **options):
        if str(path).endswith(ending):
            before()
            raise OSError(code, os.strerror(code), path)
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", failing_open)


def test_the_recorded_ranks_that_share_600_mib(jobspool, tmp_path):
    with tarfile.open(DATA / "cgroup/v2-slurm-24.11-three-ranks.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            FakeMachine(tmp_path / "real").write(member.name, archive.extractfile(member).read())
    jobspool("sample", "--sampler", f"cgroup root={tmp_path}/real")
    (record,) = jobspool.records("cgroup")
    assert (record["time"], record["cgroup_version"]) == (jobspool.records("sample")[0]["time"], 2)
    assert record["jobs"][0].pop("cgroup_id")
    assert record["jobs"] == [
        {
            "job_id": 4,
            "cpu_seconds": 33.204,
            "system_cpu_seconds": 26.214,
            "memory_kb": (14467072 + 629145600) // 1024,
            "shared_memory_kb": 600 * 1024,
            "cache_kb": 252,
            "swap_kb": 0,
            "charged_kb": 634952,
            "peak_charged_kb": 635324,
            "limit_kb": 800 * 1024,
            "oom_kills": 0,
            "limit_ooms": 0,
            "cpuset": "0-1",
            "cpu_stall_seconds": 32.834,
            "memory_stall_seconds": 0,
            "io_stall_seconds": 2.301,
        }
    ]


@pytest.mark.parametrize(
    "scope",
    [
        "system.slice/slurmstepd.scope",
        "system.slice/c1_slurmstepd.scope",
        "system.slice/other_name_slurmstepd.scope",
        "hpc.slice/slurmstepd.scope",
        "docker/4f2a/system.slice/slurmstepd.scope",
    ],
)
def test_a_v2_cgroup_counts_without_processes_wherever_slurm_puts_it(tree, scope):
    tree.write("proc/1/cgroup", "0::/docker/4f2a/init.scope\n" if "docker" in scope else "0::/init.scope\n")
    write(tree, f"{MOUNT}/{scope}/job_7", V2_FILES)
    assert jobs(sampler_of(tree)) == {7: V2_FIGURES}


@pytest.mark.parametrize("top", ["slurm", "slurm_c1"])
def test_v1_beside_the_unified_mount_of_a_hybrid_system(tree, top):
    write_v1(tree, f"{top}/uid_4001/job_7")
    (tree.root / MOUNT / "cpuacct").symlink_to("cpu,cpuacct")
    write(tree, f"{MOUNT}/unified/system.slice/slurmd.service", V2_FILES)
    assert jobs(sampler_of(tree)) == {7: FIGURES}
    assert sampler_of(tree).take(T0).records[0].cgroup_version == 1


def test_v1_has_only_the_figures_of_the_controllers_that_slurm_uses(tree):
    write_v1(tree, controllers=["cpuset"])
    assert jobs(sampler_of(tree)) == {7: {"cpuset": "0-3,8"}}


def test_no_record_without_a_job_and_users_cannot_invent_one(tree):
    assert sampler_of(tree).take(T0).records == []
    write(tree, f"{SCOPE}/system", V2_FILES)
    write(tree, f"{MOUNT}/user.slice/slurmstepd.scope/job_7", V2_FILES)
    assert sampler_of(tree).take(T0).records == []


def test_with_several_slurmd_each_agent_reads_its_own_and_any_other_reads_all(tree):
    for node, job in ("c1", 7), ("c2", 7), ("c2", 8):
        write(tree, f"{MOUNT}/system.slice/{node}_slurmstepd.scope/job_{job}", V2_FILES)
    assert jobs(sampler_of(tree, "c1.example.org")) == {7: V2_FIGURES}
    both = jobs(sampler_of(tree, "host"))
    assert (both[7]["cpu_seconds"], both[7]["limit_kb"], both[8]) == (78, 32768, V2_FIGURES)


def test_a_sluid_gets_its_job_id_from_slurmstepd_and_keeps_it(tree):
    write(tree, f"{SCOPE}/{SLUID}", V2_FILES)
    tree.write(f"{SCOPE}/{SLUID}/step_batch/slurm/cgroup.procs", "19\n20\n")
    tree.process(19, "slurmstepd", uid=4001, cmdline="slurmstepd: [666.batch]")
    tree.process(20, "slurmstepd", uid=0, cmdline="slurmstepd: [7.batch]")
    sampler = sampler_of(tree)
    assert jobs(sampler) == {7: V2_FIGURES}
    shutil.rmtree(tree.root / "proc/20")
    assert list(jobs(sampler)) == [7]


def test_a_sluid_of_a_hidden_slurmstepd_is_reported_until_a_prolog_names_it(tree):
    write(tree, f"{SCOPE}/{SLUID}", V2_FILES)
    sampler = sampler_of(tree)
    assert jobs(sampler) == jobs(sampler) == {}  # left over from a job that has ended
    tree.write(f"{SCOPE}/{SLUID}/step_0/slurm/cgroup.procs", "20\n")
    assert "CgroupJobIdPaths" in sampler.take(T0).problems[0]
    tree.jobs.add_hook(Hook(moment(T0), hook="prolog", job_id="7", sluid=SLUID))
    assert list(jobs(sampler)) == [7]


def test_el8_has_no_peak_and_cannot_read_its_pressure_files(tree, monkeypatch):
    write(tree, f"{SCOPE}/job_7", {name: text for name, text in V2_FILES.items() if name != "memory.peak"})
    fail_to_open(monkeypatch, ".pressure", errno.EOPNOTSUPP)
    assert V2_FIGURES.keys() - jobs(sampler_of(tree))[7].keys() == {"peak_charged_kb", "cpu_stall_seconds"}


def test_el7_has_no_line_for_shared_memory_and_no_count_of_kills(tree):
    write_v1(tree)
    stat = f"total_cache {7 * MIB}\ntotal_rss {MIB}\ntotal_inactive_file {4 * MIB}\ntotal_active_file {MIB}"
    files = {"memory.stat": stat, "memory.oom_control": "oom_kill_disable 0\nunder_oom 0"}
    write(tree, f"{MOUNT}/memory/slurm/uid_4001/job_7", files)
    job = jobs(sampler_of(tree))[7]
    assert (job["memory_kb"], job["cache_kb"], FIGURES.keys() - job.keys()) == (3072, 5120, {"oom_kills", "swap_kb"})


@pytest.mark.parametrize("no_limit", ["max", 2**63 - 4096, 2**63 - 65536, 2**64 - 1, -1])
def test_no_limit_is_absent(tree, no_limit):
    write_v1(tree)
    write(tree, f"{MOUNT}/memory/slurm/uid_4001/job_7", {"memory.limit_in_bytes": no_limit})
    assert "limit_kb" not in jobs(sampler_of(tree))[7]
    write(tree, f"{SCOPE}/job_8", V2_FILES | {"memory.max": no_limit})
    assert "limit_kb" not in jobs(sampler_of(tree))[8]


@pytest.mark.parametrize("code", [errno.ENOENT, errno.ENODEV])
def test_a_cgroup_that_vanishes_while_it_is_read_is_left_out(tree, monkeypatch, code):
    for job in 7, 8:
        write(tree, f"{SCOPE}/job_{job}", V2_FILES)
    directory = tree.root / SCOPE / "job_7"
    fail_to_open(monkeypatch, "job_7/memory.max", code, lambda: directory.rename(tree.root / "removed"))
    assert jobs(sampler_of(tree)) == {8: V2_FIGURES}


def test_a_cgroup_that_is_denied_is_reported_and_the_others_are_read(tree, monkeypatch):
    for job in 7, 8:
        write(tree, f"{SCOPE}/job_{job}", V2_FILES)
    fail_to_open(monkeypatch, "job_7/cpu.stat", errno.EACCES)
    output = sampler_of(tree).take(T0)
    assert output.problems == ["Cannot read cpu.stat in a job's cgroup: Permission denied"]
    assert [job.job_id for job in output.records[0].jobs] == [8]


def test_a_cgroup_that_is_created_again_has_another_id(tree):
    sampler, ids = sampler_of(tree), set()
    for step in "first", "second":
        write(tree, f"{SCOPE}/job_7", V2_FILES)
        ids.add(sampler.take(T0).records[0].jobs[0].cgroup_id)
        (tree.root / SCOPE / "job_7").rename(tree.root / step)
    assert len(ids) == 2


def test_v1_adds_up_the_kills_in_steps_and_remembers_those_of_ended_steps(tree):
    write_v1(tree)
    job, sampler = f"{MOUNT}/memory/slurm/uid_4001/job_7", sampler_of(tree)

    def kills_after(cgroup, count, on_node):
        tree.write(f"{job}/{cgroup}/memory.oom_control", f"oom_kill_disable 0\nunder_oom 0\noom_kill {count}\n")
        tree.write("proc/vmstat", f"pgfault 9\noom_kill {on_node}\n")
        return jobs(sampler)[7]["oom_kills"]

    assert kills_after("step_0/task_3", 2, on_node=12) == 2
    assert kills_after("step_batch", 1, on_node=13) == 3
    shutil.rmtree(tree.root / job / "step_0")
    assert kills_after("step_1/task_0", 0, on_node=13) == 3
    assert kills_after("step_1/task_0", 1, on_node=14) == 4


@pytest.mark.parametrize("kernel", ["current", "before 5.2", "memory_localevents"])
def test_v2_counts_a_kill_in_a_step_once(tree, kernel):
    job = f"{SCOPE}/job_7"
    write(tree, job, V2_FILES)
    counts = {"": (0, 0), "step_0": (0, 0), "step_0/user": (1, 0), "step_0/user/task_0": (0, 2)}
    if kernel == "current":
        counts |= dict.fromkeys(["", "step_0", "step_0/user"], (1, 2))
    elif kernel == "before 5.2":
        (tree.root / job / "memory.events.local").unlink()
    else:
        tree.write("proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw,memory_localevents 0 0\n")
    for cgroup, (ooms, kills) in counts.items():
        tree.write(f"{job}/{cgroup}/memory.events", f"oom {ooms}\noom_kill {kills}\n")
    figures = jobs(sampler_of(tree))[7]
    assert (figures["limit_ooms"], figures["oom_kills"]) == (1, 2)


WORDS = ["anon ", "shmem ", "file ", "usage_usec ", "oom_kill ", "total_rss ", "some total=", "max", "-", "\n", "\xff"]
CONTENTS = st.lists(st.sampled_from(WORDS) | st.integers(0, 2**65).map(str), max_size=9).map("".join)


@given(st.data(), st.booleans())
def test_any_file_content_gives_a_valid_record(data, is_v2):
    files_by_cgroup = {f"{MOUNT}/{name}/slurm/uid_1/job_7": files for name, files in V1_FILES.items()}
    with tempfile.TemporaryDirectory() as directory:
        tree = FakeMachine(Path(directory))
        for cgroup, names in ({f"{SCOPE}/job_7": V2_FILES} if is_v2 else files_by_cgroup).items():
            write(tree, cgroup, {name: data.draw(CONTENTS) for name in names})
        (record,) = sampler_of(tree).take(T0).records
    assert msgspec.json.decode(msgspec.json.encode(record), type=Cgroups) == record


def test_it_is_on_by_default_and_follows_the_schedule_of_sample():
    def schedule(**samplers):
        plan = make_plans(Config(samplers=samplers)).get("cgroup")
        return plan and (plan.interval_seconds, plan.offset_seconds, plan.on_hook)

    sample = {"interval": "10s", "offset": "2s", "on_hook": False}
    assert schedule() == schedule(sample={"enabled": False}) == (60, 0, True)
    assert schedule(sample=sample) == (10, 2, False)
    assert schedule(sample=sample, cgroup={"interval": "5s"}) == (5, 2, False)
    assert schedule(cgroup={"enabled": False}) is None
    only_metrics = Config(agent=Agent(interval=0.5), samplers={"sample": {"enabled": False}})
    assert make_plans(only_metrics)["cgroup"].interval_seconds == 1


def test_the_agent_reads_cgroups_with_each_extra_sample_of_a_hook(jobspool, tree):
    write(tree, f"{SCOPE}/job_7", V2_FILES)
    jobspool.configure(f'[agent]\ninterval = "1d"\nship_spread = 0\n[samplers]\ncgroup = {{ root = "{tree.root}" }}')
    jobspool.start("agent")
    wait_for(lambda: jobspool.records("sysinfo"), "the agent")
    run_hook(jobspool.root, PROLOG)

    def times(kind):
        return {record["time"] for record in jobspool.records(kind)}

    wait_for(lambda: times("cgroup") & times("sample"), "a reading with the time of a sample")


def test_the_id_of_a_v1_job_is_that_of_its_cpu_counter(tree):
    write_v1(tree)
    sampler = sampler_of(tree)
    before = sampler.take(T0).records[0].jobs[0].cgroup_id
    shutil.rmtree(tree.root / "sys/fs/cgroup/memory")
    assert sampler.take(T0).records[0].jobs[0].cgroup_id == before


@pytest.mark.parametrize("name", ["cgroup", "pm_counters"])
def test_a_sites_plugin_keeps_a_name_that_was_free_in_release_0_1(jobspool, tmp_path, name):
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1\n")
    entry = f"[jobspool.samplers]\n{name} = collector.node.samplers.kernel:Loadavg\n"
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(entry)
    jobspool.configure(f"[samplers.{name}]")
    command = jobspool.argv("sample", "--stdout")
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, check=True)
    assert f'"sampler":"{name}"'.encode() in done.stdout

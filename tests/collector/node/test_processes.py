import base64
import json
import os
import shutil
import subprocess
import sys

import pytest

from collector.config.schema import Processes
from collector.node.grouping import sample_jobs
from collector.node.jobfile import parse_job_file, read_job_file
from collector.node.machine import Machine
from collector.node.processes import Process
from collector.node.sysinfo import read_sysinfo
from spool.records.check import Checker
from spool.records.hook import Hook
from spool.records.record import make_record
from spool.records.sonar import SampleProcessGpu
from spool.records.times import moment
from tests.support import DATA, T0, need, shared

SLUID = "s8PHMAP3Y49K00"
SCOPE = "0::/system.slice/slurmstepd.scope"


def stepd(tree, pid, job, uid=0, **files):
    tree.process(pid, "slurmstepd", uid=uid, cmdline=f"slurmstepd: [{job}.batch]\0", **files)


def test_the_fields_of_a_sample(tree):
    tree.process(10, ticks=25_000, start=50_000)
    (tree.root / "proc/10/exe").symlink_to("/bin/a.out")
    sample = tree.sample()
    assert (sample.system.cpus, sample.system.used_memory, sample.system.existing_entities) == ([15, 0, 1], 600, 345)
    job = sample.jobs[-1]
    assert (job.job, job.user, job.epoch) == (10, "_user_4001", T0 - 1577836800)
    (p,) = job.processes
    assert (p.resident_memory, p.virtual_memory, p.cpu_time, p.cpu_avg, p.exe) == (120, 2800, 253, 50, "/bin/a.out")
    assert (p.data_read, p.data_written, p.data_cancelled, p.num_threads) == (2, 2, 1, 0)
    assert b"cpu_util" not in make_record(sample).line


def test_odd_names_are_sampled_and_only_exiting_processes_are_omitted(tree):
    tree.process(10, "a) S 1 (b\n")
    tree.process(11, os.fsdecode(b"\xff\xfe"))
    tree.process(12, state="Z")
    tree.process(13, state="X")
    tree.process(14)
    (tree.root / "proc/14/statm").unlink()
    tree.process(15, stat="")
    (tree.root / "proc/16").mkdir()
    assert {pid: p.cmd for pid, p in tree.processes().items()} == {
        1: "init",
        10: "a) S 1 (b\n",
        11: r"\xff\xfe",
        12: "a.out <defunct>",
    }
    assert Checker("lab").check(make_record(tree.sample()).line).kind == "sample"


def test_cpu_use_is_based_on_measured_time_and_a_reused_pid_is_a_new_process(tree):
    tree.process(10, ticks=500)
    tree.sample()
    tree.process(10, ticks=500 + 8300)
    assert tree.processes(after=83)[10].cpu_util == 100
    tree.process(10, ticks=100, start=99_600)
    assert tree.processes()[10].cpu_util == 25


@pytest.mark.parametrize(
    ("cgroup", "job"),
    [
        ("11:cpuset:/\n7:freezer:/slurm/uid_4001/job_42/step_0\n", 42),
        ("4:cpu,cpuacct:/slurm_c1/uid_4001/job_42/step_batch/task_0\n", 42),
        (f"{SCOPE}/job_42/step_0/user/task_3\n", 42),
        ("0::/system.slice/c1_slurmstepd.scope/job_42/step_extern/user/task_special\n", 42),
        (f"{SCOPE}/job_42/step_0/user/task_0/slurmstepd.scope/job_7\n", 42),
        (f"{SCOPE}/{SLUID}/step_0/user/task_0\n", 43),
        (f"{SCOPE}/s8PHMAP3Y4P700/step_0/user/task_0\n", None),
        (f"{SCOPE}/system\n", None),
        ("0::/user.slice/user-4001.slice/user@4001.service/slurmstepd.scope/job_42/step_0\n", None),
    ],
)
def test_the_job_is_found_from_the_cgroup(tree, cgroup, job):
    stepd(tree, 5, 43, cgroup=f"{SCOPE}/{SLUID}/step_batch/slurm\n")
    tree.process(10, cgroup=cgroup, environ="SLURM_JOB_ID=99\0")
    assert tree.batch_jobs() == ({10: job} if job else {})


def test_the_prolog_maps_a_sluid_to_its_job(tree):
    tree.jobs.add_hook(Hook(moment(T0), hook="prolog", job_id="44", sluid=SLUID))
    tree.process(10, cgroup=f"{SCOPE}/{SLUID}/step_0/user/task_0\n")
    assert tree.batch_jobs() == {10: 44}


def test_the_job_is_found_from_roots_slurmstepd_and_kept_after_reparenting(tree):
    stepd(tree, 5, 42)
    tree.process(10, ppid=5, environ="SLURM_JOB_ID=41\0")
    tree.process(11, ppid=10)
    stepd(tree, 20, 42, uid=4002)
    tree.process(21, ppid=20, uid=4002)
    assert tree.batch_jobs() == {10: 42, 11: 42}
    tree.process(11, ppid=1)
    assert tree.batch_jobs() == {10: 42, 11: 42}


def test_the_environment_cannot_assign_a_process_to_another_users_job(tree):
    stepd(tree, 5, 42)
    tree.process(10, ppid=5)
    tree.process(11, environ="A=b\0SLURM_JOB_ID=42\0")
    tree.process(12, environ="SLURM_JOB_ID=41\0SLURM_JOB_ID_HET_GROUP_0=41\0SLURM_JOB_ID_HET_GROUP_1=42\0")
    tree.process(13, environ="SLURM_JOB_ID=42\0", uid=4002)
    tree.process(14, environ="SLURM_JOB_ID=77\0", uid=4002)
    tree.process(15, environ="SLURM_JOB_ID=78\0", uid=4002)
    tree.jobs.add_hook(Hook(moment(T0), hook="prolog", job_id="78", uid=4002))
    assert tree.batch_jobs() == {10: 42, 11: 42, 12: 42, 15: 78}


def test_filters_keep_batch_jobs_and_busy_processes(tree):
    tree.process(2, "kworker", uid=0, flags=0x00200000)
    tree.process(10, "daemon", uid=5)
    tree.process(11, "batch", uid=5, cgroup=f"{SCOPE}/job_42/step_0\n")
    tree.process(12, "busy", uid=0, ticks=90_000)
    tree.process(13, "shell")

    def kept(**config):
        return {process.cmd for process in tree.processes(after=0, **config).values()}

    assert kept() == {"init", "daemon", "batch", "busy", "shell"}
    assert kept(exclude_system_users=True) == {"batch", "busy", "shell"}
    assert kept(exclude_idle=True) == {"batch", "busy"}
    assert kept(exclude_commands=["sh", "i"]) == {"daemon", "batch", "busy"}


def test_rollup_and_containers(tree):
    for pid, ppid in [(10, 1), (11, 10), (12, 10), (13, 10), (14, 13)]:
        tree.process(pid, "rank", ppid=ppid, cgroup=f"{SCOPE}/job_42/step_0\n")
    tree.process(20, "containerd-shim", uid=0)
    tree.process(21, ppid=20)
    tree.process(22, ppid=20)
    found = tree.processes(rollup=True)
    (rolled,) = (process for process in found.values() if process.rolledup)
    assert (rolled.rolledup, rolled.resident_memory, rolled.cpu_time) == (1, 240, 6)
    assert found.keys() == {1, 10, 13, 14, 20, 21, 22, rolled.pid} and rolled.pid >= 1 << 22
    assert [pid for pid, process in sorted(found.items()) if process.in_container] == [21, 22]


def test_rollup_keeps_apart_the_gpus_that_have_no_uuid():
    processes = {pid: Process(pid, 0, cmd="rank", ppid=1, uid=0, job=42) for pid in (10, 11, 12)}
    gpus = {pid: [SampleProcessGpu(index, "", gpu_util=30)] for pid, index in [(10, 0), (11, 1), (12, 1)]}
    (job,) = sample_jobs(processes, gpus, 1, Processes(rollup=True))
    assert [(gpu.index, gpu.gpu_util) for gpu in job.processes[0].gpus] == [(0, 30), (1, 60)]


def test_the_three_job_file_formats():
    found = {path.name: read_job_file(path)[:2] for path in (DATA / "ldms").iterdir()}
    assert found == {f"jobfile_{name}": (4242, 1000) for name in ("v2", "kv", "spank")} | {
        f"jobfile_{name}_idle": (0, None) for name in ("v2", "kv")
    }
    spank = (DATA / "ldms/jobfile_spank").read_text()
    texts = ["", "junk", "010", "0x10 ", "7abc\r\n", spank[:9], spank.replace("STATUS=1", "STATUS=2")]
    assert [parse_job_file(text).job_id for text in texts] == [0, 0, 8, 16, 7, 0, 0]
    assert read_job_file(DATA / "absent").job_id == 0


def test_a_job_file_assigns_its_users_processes_to_the_job(tree):
    tree.process(10, uid=1000)
    tree.process(11)
    tree.jobs.job_file = DATA / "ldms/jobfile_kv"
    tree.jobs.refresh()
    assert (tree.batch_jobs(), tree.jobs.ids()) == ({10: 4242}, [4242])
    tree.jobs.job_file = tree.root / "loop"
    tree.jobs.job_file.symlink_to("loop")
    tree.jobs.refresh()
    assert (tree.batch_jobs(), tree.jobs.ids()) == ({}, [0])


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_sysinfo_of_other_machines(tree, architecture):
    text = shared(f"data/public/node/cpuinfo-{architecture}.txt").read_text()
    tree.write("proc/cpuinfo", text)
    tree.write("sys/devices/system/node/node0/distance", "10\n")
    found = read_sysinfo(tree.machine, moment(T0), "lab", "c1")
    assert found.sockets * found.cores_per_socket * found.threads_per_core == text.count("processor\t:")
    assert (found.sockets, found.numa_nodes, found.distances) == (2 if architecture == "x86_64" else 1, 1, [[10]])
    assert ("Xeon" if architecture == "x86_64" else "part 0xd0c") in found.cpu_model


def test_sysinfo_from_sysfs(tree):
    tree.write("proc/cpuinfo", "processor\t: 0\n")
    for cpu in range(24):
        tree.write(f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id", f"{cpu % 12 // 6}\n")
        tree.write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 12},{cpu % 12 + 12}\n")
    for node in range(11):
        tree.write(
            f"sys/devices/system/node/node{node}/distance", " ".join("10" if n == node else "21" for n in range(11))
        )
    found = read_sysinfo(tree.machine, moment(T0), "lab", "c1")
    assert (found.sockets, found.cores_per_socket, found.threads_per_core) == (2, 6, 2)
    assert [row.index(10) for row in found.distances] == list(range(11))


def test_this_machines_topology():
    need("lstopo-no-graphics")
    found = read_sysinfo(Machine(), moment(T0), "lab", "c1")
    assert b"<svg" in base64.b64decode(found.topo_svg) and b"Machine" in base64.b64decode(found.topo_text)


def test_real_processes_with_odd_names_and_a_known_size(jobspool, tmp_path):
    program = shutil.copy(shutil.which("sleep"), tmp_path / os.fsdecode(b"a) b\xff"))
    holder = "import sys; block = b'x' * (100 << 20); print(flush=True); sys.stdin.read()"
    with (
        subprocess.Popen([program, "60"]) as odd,
        subprocess.Popen([sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as large,
    ):
        large.stdout.readline()
        sample = json.loads(jobspool("sample", "--stdout").stdout.splitlines()[0])["data"]["attributes"]
        odd.kill()
    found = {process["pid"]: process for job in sample["jobs"] for process in job["processes"]}
    assert found[odd.pid]["cmd"] == r"a) b\xff"
    assert 100 << 10 < found[large.pid]["resident_memory"] < 115 << 10
    assert not jobspool.root.exists()

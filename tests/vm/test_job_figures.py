"""Reports of real jobs, against the kernel's own figures. The agent runs without root, in its shipped unit."""

import json
import re
import time
from pathlib import Path

import pytest

from tests.support import wait_for
from tests.testbed.machine import running_machine

pytestmark = pytest.mark.vm

JOBSPOOL = "runuser -u jobspool -- /opt/jobspool/bin/jobspool"
#: The functions of guest/workload.py that run side by side, and the processes that each loses to the OOM killer.
OOM_KILLS = {"fill_shm": 0, "share_mapping": 0, "spawn_orphans": 0, "grow_until_killed": 1, "lose_a_child": 1}
LIMIT_MIB = 280
PAGE_BYTES = 4096
#: An uncorrected error that memory scrubbing has found, on all CPUs. The kernel unmaps the page, and kills the process
#: that next uses it. The arguments are the CPU, the bank, and the registers STATUS, MCG_STATUS, ADDR and MISC.
MEMORY_ERROR = "mce -b 0 9 0xbd000000000000c0 0x5 {address:#x} 0x8c"


def rows(machine, command):
    output = machine.run(f"{JOBSPOOL} {command} --format json 2>/dev/null", code=None)
    return [json.loads(line) for line in output.splitlines()]


def wait(condition, what):
    return wait_for(lambda: time.sleep(3) or condition(), what, 900)


def submit(machine, workload):
    options = f"--parsable -D /tmp --mem {LIMIT_MIB}M -J {workload}"
    return int(machine.run(f"runuser -u ann -- sbatch {options} --wrap 'exec workload.py {workload}'"))


def wait_and_collect(machine):
    """Wait until no job runs, and then poll Slurm and archive the agent's records."""
    wait(lambda: not machine.run("squeue --noheader"), "the jobs to end")
    time.sleep(15)  # for slurmdbd and the agent, which can need two samples to ship a kernel report
    machine.run(f"{JOBSPOOL} collect --flush || [ $? = 3 ]")


@pytest.fixture(scope="module")
def machine():
    with running_machine() as machine:
        for script in Path(__file__).with_name("guest").glob("*.py"):
            path = f"/usr/local/bin/{script.name}"
            machine.run(f"cat >{path} <<'END'\n{script.read_text()}END\nchmod +x {path}")
        printed = machine.run("/opt/jobspool/bin/jobspool setup --into /etc/jobspool --user jobspool")
        hook_lines = "\n".join(re.findall(r"(?m)^(?:Prolog|Epilog)\w*=.*", printed))
        machine.run(
            f"""
            echo '{hook_lines}' >>/etc/slurm/slurm.conf
            systemctl restart slurmctld slurmd
            sed -i -e '/^.agent.$/a interval = "5s"' -e '/^.samplers.$/a kmsg = {{}}' /etc/jobspool/jobspool.toml
            sed '/=CAP_SYSLOG/s/^#//' /etc/jobspool/jobspool-agent.service >/etc/systemd/system/jobspool-agent.service
            systemctl start jobspool-agent
            systemd-run --quiet /usr/local/bin/watch_cgroups.py
            """
        )
        # A file's cached pages count for the cgroup that first read it. This job takes them, so the others do not.
        machine.run("runuser -u ann -- sbatch --wait -D /tmp --wrap 'python3 -c \"import ctypes, mmap, subprocess\"'")
        yield machine


@pytest.fixture(scope="module")
def jobs(machine):
    job_ids = {workload: submit(machine, workload) for workload in OOM_KILLS}
    wait_and_collect(machine)
    return job_ids


def kernel_figures(machine, job_id):
    return json.loads(machine.run(f"cat /run/cgroup-of-job_{job_id}"))


def test_the_records_have_the_kernels_figures(machine, jobs):
    records = rows(machine, "cat --type cgroup")
    readings = [job for record in records for job in record.get("data", {}).get("attributes", record)["jobs"]]
    for workload, job_id in jobs.items():
        last = [reading for reading in readings if reading["job_id"] == job_id][-1]
        expected = kernel_figures(machine, job_id)
        print(workload, expected, last)
        assert last["cpu_seconds"] == pytest.approx(expected["cpu_seconds"], rel=0.05)
        assert last["peak_charged_kb"] == pytest.approx(expected["peak_memory_kb"], rel=0.05)
        assert last["limit_kb"] == LIMIT_MIB * 1024
        if workload != "grow_until_killed":  # its cgroup is removed just after the kill
            assert last["oom_kills"] == OOM_KILLS[workload]


@pytest.mark.parametrize("workload", OOM_KILLS)
def test_the_report_is_within_5_percent_of_the_cgroup(machine, jobs, workload):
    (report,) = rows(machine, f"job {jobs[workload]}")
    expected = kernel_figures(machine, jobs[workload])
    print(workload, expected, {name: report[name] for name in ("outcome", "per_node", *expected)})
    assert (report["cpu_source"], report["memory_source"]) == ("cgroup", "cgroup")
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=0.05)
    assert expected["cpu_seconds"] >= 20 and expected["peak_memory_kb"] > 220 * 1024


def statements(machine, job_id):
    (report,) = rows(machine, f"job {job_id}")
    print(machine.run(f"{JOBSPOOL} job {job_id}"))
    return {statement["kind"]: statement for statement in report["explanation"]}, report


def test_a_kill_for_memory_is_explained(machine, jobs):
    found, report = statements(machine, jobs["grow_until_killed"])
    assert next(iter(found)) == "out_of_memory"
    assert "reached its memory limit" in found["out_of_memory"]["text"]
    assert "the kernel log of n1" in found["out_of_memory"]["evidence"]
    assert not found["out_of_memory"]["site_fault"]
    assert report["suggested_request"]["lines"] == [f"#SBATCH --mem={2 * LIMIT_MIB}M"]
    assert "out_of_memory" not in statements(machine, jobs["fill_shm"])[0]


def test_a_job_that_a_neighbour_slowed_names_it(machine):
    victim, neighbour = submit(machine, "need_a_cpu"), submit(machine, "crowd_that_cpu")
    wait_and_collect(machine)
    found, report = statements(machine, victim)
    assert "waited for a CPU" in found["cpu_contention"]["text"]
    assert found["neighbour"]["text"].startswith(f"Job {neighbour} kept")
    assert report["busy_cores"] < 0.7


def physical_address(machine, pid, address):
    """Look the page up in /proc/PID/pagemap, in which the low 55 bits of each 8-byte entry are the page's frame."""
    entry = machine.run(
        f"dd if=/proc/{pid}/pagemap bs=8 skip={address // PAGE_BYTES} count=1 status=none | od -An -tu8"
    )
    frame = int(entry) & ((1 << 55) - 1)
    assert frame
    return frame * PAGE_BYTES


def test_an_injected_memory_error_is_in_the_report_of_the_job_that_it_killed(machine):
    job_id = submit(machine, "use_one_page")
    said = wait(lambda: machine.run(f"cat /tmp/slurm-{job_id}.out 2>/dev/null", code=None), "the job's page")
    pid, address = map(int, said.split())
    time.sleep(10)  # so that a sample has the process
    machine.monitor(MEMORY_ERROR.format(address=physical_address(machine, pid, address)))
    wait_and_collect(machine)
    assert f":{pid} due to hardware memory corruption" in machine.run("dmesg")
    (report,) = rows(machine, f"job {job_id}")
    print(json.dumps(report["hardware"]))
    assert report["outcome"] != "succeeded"
    assert "hardware memory corruption" in json.dumps(report["hardware"])
    assert (report["explanation"][0]["kind"], report["explanation"][0]["site_fault"]) == ("hardware_error", True)

"""Fuzz targets for the files that the agent reads. Where an input holds several files, form feeds separate them."""

import math
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from collector.config.schema import Processes
from collector.node import sysinfo
from collector.node.attribution import assign_jobs
from collector.node.cgroup.sampler import CgroupSampler
from collector.node.grouping import sample_jobs
from collector.node.jobfile import read_job_file
from collector.node.machine import Machine
from collector.node.processes import ProcessTable
from collector.node.record_samplers import NodeContext
from collector.node.samplers import cray, hardware_monitors, kernel, network, rapl, storage
from collector.node.system import read_system
from spool.records.metrics import Metrics
from spool.records.sonar import SampleAttributes
from spool.records.times import moment
from tests.fuzz.oracles import assert_archivable, saved, target
from tests.support import DATA, T0


@target(*sorted((DATA / "ldms").iterdir()))
def job_file(data):
    job = read_job_file(saved("jobfile", data))
    assert job.job_id or job.uid is None
    assert_archivable(Metrics(moment(T0), "lab", "c1", jobs=[job.job_id, job.uid or 0]))


@target("a) R 1 (b\f0::/system.slice/slurmstepd.scope/job_7/step_0\n\fA=1\0SLURM_JOB_ID=7\0", "slurmstepd\f\f")
def process(data):
    """A process is sampled under its own user, whatever its name, cgroup and environment are."""
    name, cgroup, environ, *_ = *data.split(b"\f"), b"", b""
    files = {"cgroup": cgroup, "environ": environ, "cmdline": environ, "statm": b"900 50 20 1 0 700 0\n"}
    files["stat"] = b"9 (%s) S 1 9 1 0 -1 0 0 0 0 0 500 0 0 0 20 0 1 0 0\n" % name[:63]
    files["status"] = b"Name:\t%s\nUid:\t4001\t0\t0\t0\n" % name[:63].replace(b"\n", b"\\n")
    for file, content in files.items():
        saved(f"one/proc/9/{file}", content)
    found = ProcessTable(Machine(saved("one/proc/uptime", b"1000.00 0\n").parents[1], ticks_per_second=100)).scan()
    assert (found[9].uid, found[9].ppid, found[9].cpu_seconds) == (4001, 1, 5)
    assign_jobs(found, (), {0})
    assert_archivable(SampleAttributes(moment(T0), "lab", "c1", jobs=sample_jobs(found, {}, 1, Processes())))


_PROC = {
    "stat": f"cpu  9 9 9 9 9 9 9\ncpu1 100 200 300 9 9 400 500\nctxt 5\nbtime {T0}\n",
    "meminfo": "MemTotal: 1000 kB\nActive(anon): 400 kB\nHugePages_Free: 0\n",
    "loadavg": "0.10 0.20 0.30 2/345 999\n",
    "diskstats": "8 0 sda 1 2 3 4 5 6 7 8 0 9 10\n",
    "vmstat": "nr_dirtied 5\npgfault 7\n",
    "net/dev": "Inter-|\n face |\n  eth0: 1 2 0 0 0 0 0 0 3 4 0 0 0 0 0 0\n",
    "net/rpc/nfs": "rpc 5 0 5\nproc3 22 0 1 2\n",
    "fs/lustre/llite/a-ffff0000/stats": "read_bytes 2 samples [bytes] 1 2 3\nopen 4 samples [regs]\n",
    "9/stat": "9 (a) S 1 9 1 0 -1 0 0 0 0 0 500 0 0 0 20 0 1 0 0\n",
    "9/statm": "900 50 20 1 0 700 0\n",
    "9/status": "Name:\ta\nUid:\t4001\t0\t0\t0\n",
}
_SAMPLERS = (kernel.Meminfo, kernel.Vmstat, kernel.Procstat, kernel.Loadavg, network.Netdev)
_SAMPLERS += (storage.Diskstats, storage.Nfs, storage.Lustre)


def _file_sampler(kind, root):
    sampler = kind()
    sampler.configure({"root": str(root), "exclude": ""})
    return sampler


@target("\f".join(_PROC.values()))
def proc_files(data):
    """A sampler may fail on invalid kernel files, and the agent reports that. The process scan must not fail."""
    for name, content in zip(_PROC, data.split(b"\f") + [b""] * len(_PROC), strict=False):
        saved(f"all/proc/{name}", content)
    machine = Machine(saved("all/proc/uptime", b"1000.00 0\n").parents[1])
    assert ProcessTable(machine).scan().keys() <= {9}
    nonsense = suppress(ValueError, LookupError, OverflowError)
    with nonsense:
        assert len(read_system(machine)[0].cpus) <= 100_000
    for kind in _SAMPLERS:
        sampler = _file_sampler(kind, machine.root)
        with nonsense:
            assert all(isinstance(value, int | float) for value in sampler.sample().values())


def _saved_tree(directory, names, data):
    """Save the data's parts as these files, and return the options of a sampler that reads them."""
    for name, content in zip(names, data.split(b"\f") + [b""] * len(names), strict=False):
        saved(f"{directory}/{name}", content)
    return {"root": str(saved(f"{directory}/proc/uptime", b"1000.00 0\n").parents[1])}


def _check_cgroups(directory, names, data):
    options = _saved_tree(directory, [f"sys/fs/cgroup/{name}" for name in names], data)
    output = CgroupSampler(NodeContext("lab", "c1", None), options).take(T0)
    (record,) = output.records
    assert [job.job_id for job in record.jobs] == [7] and not output.problems
    assert_archivable(record)


_PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total=5000\nfull avg10=0.00 total=40\n"
_CGROUP_V2 = {
    "cpu.stat": "usage_usec 9000000\nuser_usec 8000000\nsystem_usec 1000000\n",
    "memory.stat": "anon 4096\nfile 16384\nshmem 8192\n",
    "memory.current": "20480\n",
    "memory.peak": "40960\n",
    "memory.max": "max\n",
    "memory.swap.current": "0\n",
    "memory.events": "oom 1\noom_kill 0\n",
    "step_0/memory.events": "oom 2\noom_kill 1\n",
    "step_1/memory.events": "oom 2\noom_kill 1\n",
    "cpuset.cpus.effective": "0-3,8\n",
    "cpu.pressure": _PRESSURE,
    "memory.pressure": _PRESSURE,
}
_CGROUP_V1 = {
    "cpuacct/*/cpuacct.usage": "9000000000\n",
    "cpuacct/*/cpuacct.stat": "user 800\nsystem 100\n",
    "memory/*/memory.stat": "total_rss 4096\ntotal_cache 9000\ntotal_active_file 5\ntotal_inactive_file 5\n",
    "memory/*/memory.usage_in_bytes": "20480\n",
    "memory/*/memory.limit_in_bytes": "9223372036854771712\n",
    "memory/*/memory.oom_control": "under_oom 0\noom_kill 0\n",
    "memory/*/step_0/memory.oom_control": "oom_kill 1\n",
    "cpuset/*/cpuset.cpus": "0-3,8\n",
}


@target("\f".join(_CGROUP_V2.values()))
def cgroup_v2(data):
    _check_cgroups("v2", [f"system.slice/slurmstepd.scope/job_7/{name}" for name in _CGROUP_V2], data)


@target("\f".join(_CGROUP_V1.values()))
def cgroup_v1(data):
    _check_cgroups("v1", [name.replace("*", "slurm/uid_5/job_7") for name in _CGROUP_V1], data)


_SENSOR_FILES = {
    "class/hwmon/hwmon0/name": "coretemp\n",
    "class/hwmon/hwmon0/temp1_input": "45000\n",
    "class/hwmon/hwmon0/temp1_label": "Package id 0\n",
    "class/hwmon/hwmon0/temp1_crit_alarm": "0\n",
    "class/hwmon/hwmon0/fan1_input": "5040\n",
    "class/hwmon/hwmon0/fan1_fault": "0\n",
    "devices/system/edac/mc/mc0/dimm0/dimm_ce_count": "3\n",
    "devices/system/edac/mc/mc0/dimm0/dimm_label": "CPU_SrcID#0_DIMM#0\n",
    "cray/pm_counters/energy": "123456 J 1700000000000000 us\n",
}


@target("\f".join(_SENSOR_FILES.values()))
def sensor_files(data):
    options = _saved_tree("sensors", [f"sys/{name}" for name in _SENSOR_FILES], data)
    for kind in (hardware_monitors.Hwmon, hardware_monitors.Edac):
        assert_archivable(kind(NodeContext("lab", "c1", None), options).take(T0))
    sampler = _file_sampler(cray.PmCounters, options["root"])
    with suppress(ValueError, OverflowError):  # as in `proc_files`
        assert_archivable(Metrics(moment(T0), "lab", "c1", values=sampler.sample()))


_COUNTER_FILES = {
    "class/infiniband/mlx5_0/ports/1/counters/port_rcv_data": "123456\n",
    "class/infiniband/mlx5_0/ports/1/counters/symbol_error": "N/A (no PMA)\n",
    "class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n",
    "class/infiniband/mlx5_0/ports/1/rate": "2.5 Gb/sec (1X SDR)\n",
    "class/powercap/intel-rapl:0/energy_uj": "5000000\n",
    "class/powercap/intel-rapl:0/name": "package-0\n",
}


@target("\f".join(_COUNTER_FILES.values()))
def counter_files(data):
    options = _saved_tree("counters", [f"sys/{name}" for name in _COUNTER_FILES], data)
    for kind in (network.Infiniband, rapl.Rapl):
        sampler = _file_sampler(kind, options["root"])
        with suppress(ValueError, OverflowError):  # as in `proc_files`
            assert all(math.isfinite(value) for value in sampler.sample().values())


@target(
    "".join(f"processor\t: {n}\nmodel name\t: A CPU\nphysical id\t: {n // 2}\ncore id\t: 0\n\n" for n in range(4)),
    "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd0c\n",
)
def cpuinfo(data):
    options = _saved_tree("cpus", ["proc/meminfo", "proc/cpuinfo"], b"MemTotal: 1000 kB\n\f" + data)
    with patch.object(sysinfo, "_topology", return_value=""):
        found = sysinfo.read_sysinfo(Machine(Path(options["root"])), moment(T0), "lab", "c1")
    assert 1 <= found.sockets * found.cores_per_socket * found.threads_per_core <= max(data.count(b"processor"), 1)
    assert_archivable(found)

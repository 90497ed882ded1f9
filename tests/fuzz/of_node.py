"""Fuzz targets for the files that the agent reads. Where an input holds several files, form feeds separate them."""

from contextlib import suppress

from collector.config.schema import Processes
from collector.node.attribution import assign_jobs
from collector.node.grouping import sample_jobs
from collector.node.jobfile import read_job_file
from collector.node.machine import Machine
from collector.node.processes import ProcessTable
from collector.node.samplers import kernel, network, storage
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
        sampler = kind()
        sampler.configure({"root": str(machine.root), "exclude": ""})
        with nonsense:
            assert all(isinstance(value, int | float) for value in sampler.sample().values())

"""A generated cluster with a long queue, as tables of all that Slurm's commands can be asked about it."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.stand_in import SEPARATOR

Row = dict[str, object]

_NODES = 10_000
_RUNNING_SHARE = 0.3
#: Of the queue's size: the jobs that ended within a poll's window, which is 20 minutes or so.
_ENDED_SHARE = 0.05
_MIN_JOB_AGE_SECONDS = 300
_PARTITIONS = ("normal", "normal", "normal", "long", "bigmem", "gpu")
_REASONS = ("Priority", "Priority", "Priority", "Resources", "Dependency", "QOSMaxJobsPerUserLimit", "JobHeldUser")
_ENDS = (("COMPLETED", "0:0"),) * 7 + (("FAILED", "1:0"), ("TIMEOUT", "0:0"), ("CANCELLED", "0:15"))
_WORDS = ("relax", "train", "align", "md_prod", "wrf", "sweep", "analysis", "vasp", "blast", "nf-FASTQC")


@dataclass
class Job:
    number: int
    shown: str
    name: str
    uid: int
    partition: str
    nodes: int
    cpus: int
    memory_mib: int
    limit_minutes: int
    submit: int
    priority: int
    reason: str
    state: str = "PENDING"
    status: str = "0:0"
    start: int = 0
    end: int = 0
    node_list: str = ""


class BusyCluster:
    def __init__(self, size: int, now: int) -> None:
        self.now = now
        self._rng = rng = random.Random(1)
        self._jobs: list[Job] = []
        ended = int(size * _ENDED_SHARE)
        self._submit(size + ended, now - 3 * 86400, now - 3600)
        started = rng.sample(self._jobs, int(size * _RUNNING_SHARE) + ended)
        for job in started:
            self._start(job, rng.randrange(max(job.submit, now - job.limit_minutes * 60), now - 1200))
        for job in started[:ended]:
            self._end(job, now - rng.randrange(1200))

    def advance(self, seconds: int, changes: int) -> None:
        """In equal parts, jobs arrive, start, end, and wait for another reason. Every waiting job's priority rises."""
        rng, each, before = self._rng, changes // 4, self.now
        self.now += seconds
        waiting = [job for job in self._jobs if not job.start]
        for job in waiting:
            job.priority += rng.randrange(1, 20)
        for job in rng.sample([job for job in self._jobs if job.state == "RUNNING"], each):
            self._end(job, rng.randrange(before, self.now))
        chosen = rng.sample(waiting, 2 * each)
        for job in chosen[:each]:
            self._start(job, rng.randrange(before, self.now))
        for job in chosen[each:]:
            job.reason = "Resources" if job.reason == "Priority" else "Priority"
        self._submit(each, before, self.now)

    def write(self, directory: Path) -> None:
        listed = (job for job in self._jobs if not job.end or job.end > self.now - _MIN_JOB_AGE_SECONDS)
        _write_table(directory / "squeue.table", map(self._queued, listed))
        _write_table(
            directory / "sacct.table", (row for job in self._jobs if job.start for row in self._accounted(job))
        )
        _write_table(directory / "sinfo.table", map(_node, range(_NODES)))

    def _submit(self, count: int, first: int, last: int) -> None:
        """One submission in fifty is an array, whose tasks the controller has split off."""
        rng, total = self._rng, len(self._jobs) + count
        while (left := total - len(self._jobs)) > 0:
            tasks = min(rng.randrange(2, 30), left) if rng.random() < 0.02 else 1
            nodes = rng.choice((1,) * 12 + (2, 2, 4, 16))
            cpus = nodes * rng.choice((1, 1, 2, 4, 8, 16, 32, 64))
            whole = 5_000_000 + len(self._jobs)
            request = (
                f"{rng.choice(_WORDS)}_{rng.randrange(100_000)}",
                20_000 + int(2000 * rng.random() ** 3),
                rng.choice(_PARTITIONS),
                nodes,
                cpus,
                cpus * rng.choice((500, 1000, 1024, 2000, 2048, 3900, 4000)),
                rng.choice((30, 60, 120, 240, 480, 720, 1440, 2880, 4320, 10080)),
                last - (last - first) * left // count,
                rng.randrange(1000, 500_000),
                rng.choice(_REASONS),
            )
            for task in range(tasks):
                self._jobs.append(Job(whole + task, f"{whole}_{task}" if tasks > 1 else str(whole), *request))

    def _start(self, job: Job, time: int) -> None:
        first = self._rng.randrange(_NODES - job.nodes)
        job.node_list = f"c{first:04}" if job.nodes == 1 else f"c[{first:04}-{first + job.nodes - 1:04}]"
        job.state, job.start, job.reason = "RUNNING", time, "None"

    def _end(self, job: Job, time: int) -> None:
        job.end, (job.state, job.status) = time, self._rng.choice(_ENDS)

    def _elapsed(self, job: Job) -> int:
        return (job.end or self.now) - job.start if job.start else 0

    def _queued(self, job: Job) -> Row:
        gpus = job.partition == "gpu"
        return {
            "JobID": job.number,
            "JobArrayID": job.shown,
            "Name": job.name,
            "UserName": f"user{job.uid}",
            "UserID": job.uid,
            "Account": f"project{job.uid % 300}",
            "Partition": job.partition,
            "QOS": "normal",
            "Reservation": "(null)",
            "State": job.state,
            "Reason": job.reason,
            "exit_code": job.status,
            "RestartCnt": 0,
            "PriorityLong": job.priority,
            "SubmitTime": job.submit,
            "EligibleTime": "N/A" if job.reason in ("Dependency", "JobHeldUser") else job.submit,
            "StartTime": job.start or "N/A",
            "EndTime": job.end or (job.start + job.limit_minutes * 60 if job.start else "N/A"),
            "TimeLimit": _duration(job.limit_minutes * 60).removeprefix("00:"),
            "TimeUsed": _duration(self._elapsed(job)).removeprefix("00:").removeprefix("0"),
            "NodeList": job.node_list,
            "Feature": "(null)" if job.uid % 10 else "ib",
            "NumCPUs": job.cpus,
            "NumNodes": job.nodes,
            "MaxNodes": job.nodes,
            "NumTasks": job.nodes,
            "MinCpus": job.cpus // job.nodes,
            "MinMemory": f"{job.memory_mib // job.nodes}M",
            "ReqNodes": "",
            "GroupName": f"group{job.uid % 300}",
            "WorkDir": _work_directory(job),
            "StdOut": f"{_work_directory(job)}/slurm-%j.out",
            "BatchFlag": 1,
            "Dependency": f"afterok:{job.number - 1}(unfulfilled)" if job.reason == "Dependency" else "(null)",
            "tres-alloc": f"cpu={job.cpus},mem={job.memory_mib}M,node={job.nodes},billing={job.cpus}"
            + f",gres/gpu={job.nodes}" * gpus,
            "tres-per-node": "gres/gpu:1" if gpus else "N/A",
            **dict.fromkeys(("tres-per-socket", "tres-per-task", "tres-per-job"), "N/A"),
        }

    def _accounted(self, job: Job) -> Iterator[Row]:
        """The job, then `batch`, `extern`, and for every other job one `srun`."""
        gpus = f"gres/gpu={job.nodes}," * (job.partition == "gpu")
        held = f"cpu={job.cpus},{gpus}mem={job.memory_mib}M,node={job.nodes}"
        cpu_seconds = self._elapsed(job) * job.cpus if job.end else 0
        shared: Row = {
            "Account": f"project{job.uid % 300}",
            "State": job.state,
            "ExitCode": job.status,
            "Start": job.start,
            "End": job.end or "Unknown",
            "NodeList": job.node_list,
            "ReqCPUS": job.cpus,
            "ReqNodes": job.nodes,
            "ElapsedRaw": self._elapsed(job),
            "Suspended": "00:00:00",
            "ConsumedEnergyRaw": 0 if job.end else "",
            "UserCPU": _duration(cpu_seconds * 9 // 10),
            "SystemCPU": _duration(cpu_seconds // 50),
        }
        own: Row = {
            "JobID": job.shown,
            "JobIDRaw": job.number,
            "JobName": job.name,
            "User": f"user{job.uid}",
            "UID": job.uid,
            "Partition": job.partition,
            "QOS": "normal",
            "Reservation": "",
            "Submit": job.submit,
            "Eligible": job.submit,
            "Reason": "None",
            "Priority": job.priority,
            "TimelimitRaw": job.limit_minutes,
            "Constraints": "" if job.uid % 10 else "ib",
            "ReqMem": f"{job.memory_mib}M",
            "ReqTRES": f"billing={job.cpus},{held}",
            "AllocTRES": f"billing={job.cpus},{held}",
            "Group": f"group{job.uid % 300}",
            "WorkDir": _work_directory(job),
            "SubmitLine": f"sbatch --job-name={job.name} --nodes={job.nodes} --time={job.limit_minutes} run.sh",
            "FailedNode": "",
            "StdOut": "",
        }
        unmeasured = dict.fromkeys(_usage(0, 0), "")
        yield shared | own | unmeasured | {"Layout": "", "NTasks": ""}
        for index, step in enumerate(("batch", "extern", "0")[: 2 + job.number % 2]):
            yield {
                **shared,
                **dict.fromkeys(own, ""),
                **(_usage(cpu_seconds, job.number * (index + 7) * 977 % 2**32) if job.end else unmeasured),
                "JobID": f"{job.shown}.{step}",
                "JobIDRaw": f"{job.number}.{step}",
                "JobName": "solver" if step == "0" else step,
                "Submit": job.start,
                "Eligible": job.start,
                "AllocTRES": held,
                "Layout": "Block" if step == "0" else "Unknown",
                "NTasks": 1 if step == "batch" else job.nodes,
            }


def _work_directory(job: Job) -> str:
    return f"/cluster/work/user{job.uid}/{job.name}"


def _usage(cpu_seconds: int, size: int) -> Row:
    cpu = _duration(cpu_seconds)
    usage = f"cpu={cpu},energy=0,fs/disk={size // 3},mem={size},pages=0,vmem={2 * size}"
    return {
        "TRESUsageInAve": usage,
        "TRESUsageInTot": usage,
        "TRESUsageOutAve": f"energy=0,fs/disk={size // 7}",
        "AveCPU": cpu,
        "MinCPU": cpu,
        "AveRSS": size,
        "MaxRSS": size + 4096,
        "AveVMSize": 2 * size,
        "MaxVMSize": 2 * size + 4096,
        "AveDiskRead": f"{size / 3 / 2**20:.2f}M",
        "AveDiskWrite": f"{size / 7 / 2**20:.2f}M",
    }


def _node(number: int) -> Row:
    partition = _PARTITIONS[number * len(_PARTITIONS) // _NODES]
    is_drained = number % 97 == 0
    return {
        "NodeList": f"c{number:04}",
        "PartitionName": partition,
        "StateComplete": "idle+drain" if is_drained else "mixed" if number % 3 else "allocated",
        "Reason": f"ticket {number}" if is_drained else "none",
        "User": "root" if is_drained else "Unknown",
        "TimeStamp": 1_750_000_000 + number if is_drained else "Unknown",
        "CPUs": 128,
        "Threads": 2,
        "Memory": 512_000,
        "Gres": "gpu:a100:4(S:0-1)" if partition == "gpu" else "(null)",
        "Features": "ib",
    }


def _duration(seconds: int) -> str:
    days = f"{seconds // 86400}-" if seconds >= 86400 else ""
    return f"{days}{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _write_table(path: Path, rows: Iterable[Row]) -> None:
    columns: list[str] = []
    with path.open("w") as table:
        for row in rows:
            if not columns:
                columns = list(row)
                print(SEPARATOR.join(columns), file=table)
            print(SEPARATOR.join([str(row[column]) for column in columns]), file=table)

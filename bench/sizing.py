"""Disk space and inodes: for each node and day, for each job, and for each cluster and day."""

import json
import random
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.generate import INTERVAL, START
from bench.measure import JOBSPOOL, jobspool, measure, show
from bench.scheduled import ScheduledNode
from spool.records.cgroup import Cgroups, JobCgroup
from spool.records.decode import decode
from spool.records.heartbeat import Heartbeat, SourceResult
from spool.records.record import make_record
from spool.records.sonar import SampleAttributes, SampleJob
from spool.records.times import DAY, HOUR, moment

_NODES, _HOURS = 100, 6
_NODE_DAYS = _NODES * _HOURS * HOUR / DAY
_HEARTBEAT_SECONDS = 300
_JOB_KINDS = ("event", "hook", "jobs", "lifecycle")


def _cgroup_of(job: SampleJob, rng: random.Random) -> JobCgroup:
    """Return a cgroup that agrees with a job's processes. Its times have three decimals, as the agent writes them."""
    cpu_seconds = sum(process.cpu_time for process in job.processes) + rng.random()
    memory_kb = sum(process.resident_memory for process in job.processes)
    cache_kb = sum(process.data_read for process in job.processes)
    return JobCgroup(
        job.job,
        cpu_seconds=round(cpu_seconds, 3),
        system_cpu_seconds=round(cpu_seconds / 50, 3),
        memory_kb=memory_kb,
        shared_memory_kb=0,
        cache_kb=cache_kb,
        swap_kb=0,
        charged_kb=memory_kb + cache_kb + 4 * rng.randrange(1000),
        peak_charged_kb=memory_kb + cache_kb + 4000,
        limit_kb=200 << 20,
        oom_kills=0,
        limit_ooms=0,
        cpuset="0-15",
        cpu_stall_seconds=round(cpu_seconds / 900, 3),
        memory_stall_seconds=0,
        io_stall_seconds=round(cpu_seconds / 7000, 3),
        cgroup_id=job.job % 100_000,
    )


def _heartbeat(node: str, seconds: int, interval: int, rng: random.Random) -> Heartbeat:
    count = _HEARTBEAT_SECONDS // interval
    sources = [
        SourceResult(name, ok=True, seconds=round(rng.random() / 10, 3), interval_seconds=interval, records=count)
        for name in ("sample", "cgroup")
    ]
    sources.append(SourceResult("ship", ok=True, records=2 * count + 1))
    return Heartbeat(moment(seconds), "bench", node, "agent", sources)


def _agent_lines(number: int, interval: int) -> Iterator[bytes]:
    """Yield the samples, cgroup records and heartbeats of one node."""
    node, rng = ScheduledNode(number), random.Random(number)
    for seconds in range(START, START + _HOURS * HOUR, INTERVAL):
        sample, _ = node.records(seconds)
        if seconds % interval == 0:
            jobs = [_cgroup_of(job, rng) for job in decode(sample, SampleAttributes).jobs]
            yield sample
            yield make_record(Cgroups(moment(seconds), "bench", node.name, 2, jobs)).line + b"\n"
        if seconds % _HEARTBEAT_SECONDS == 0:
            yield make_record(_heartbeat(node.name, seconds, interval, rng)).line + b"\n"


def _kilobytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1000


def _parts(root: Path, *kinds: str) -> list[Path]:
    return [path for kind in kinds for path in root.glob(f"archive/**/{kind}.*.zst")]


def _show_nodes(root: Path, interval: int) -> None:
    root.mkdir()
    source = root / "input.jsonl"
    with source.open("wb") as file:
        for number in range(_NODES):
            file.writelines(_agent_lines(number, interval))
    measure(jobspool(root, "import", source))
    measure(jobspool(root, "summarise"))
    print(f"  With a sample every {interval} s:")
    show("uncompressed, as in the spool", _kilobytes([source]) / _NODES / _HOURS, "kB/node-hour")
    for kind in ("sample", "cgroup", "heartbeat", "usage"):
        show(kind, _kilobytes(_parts(root, kind)) / _NODE_DAYS, "kB/node-day")
    show("manifests", _kilobytes(root.glob("archive/**/manifest.*")) / _NODE_DAYS, "kB/node-day")
    caches = [*root.glob("state/jobs.db*"), *root.glob("state/digests/**/*")]
    show("state/: the job index and the digests", _kilobytes(caches) / _NODE_DAYS, "kB/node-day")


def _show_demo(root: Path) -> None:
    measure([*JOBSPOOL, "demo", "--root", root])
    command = [*JOBSPOOL, "jobs", "--config", str(root / "jobspool.toml"), "--format", "json"]
    job_ids = {json.loads(row)["full_id"] for row in subprocess.check_output(command).splitlines()}
    hours = list(root.glob("archive/generated-demo/*/*/*/*"))
    print("  The demo cluster:")
    show(", ".join(_JOB_KINDS), _kilobytes(_parts(root, *_JOB_KINDS)) / len(job_ids), "kB/job")
    show("files and directories in archive/", len(list(root.glob("archive/**/*"))) / len(hours) * 24, "inodes/day")


def run(directory: Path) -> None:
    for interval in (60, 300):
        _show_nodes(directory / f"every-{interval}", interval)
    _show_demo(directory / "demo")

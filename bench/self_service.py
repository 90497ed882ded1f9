"""Self-service for 2,000 users with 100,000 generated jobs: a pass beside a rebuild, and a user's own list."""

import os
import pwd
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec

from bench.measure import JOBSPOOL, best, show
from collector.archive.reader import Archive
from collector.config.site import Site
from collector.jobs.tables.update import update_tables
from collector.self_service.update import update_directories
from collector.service.summaries import summarise
from spool.merge.importing import import_records
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Step
from spool.records.record import make_record
from spool.records.times import DAY, HOUR, moment, rfc3339
from spool.report import Report

USERS, ACCOUNTS, JOBS, CHANGED_JOBS, DAYS = 2000, 100, 100_000, 1000, 30
_OWN_JOBS = JOBS // USERS
_SAMPLED_NODES, _JOBS_PER_NODE = 20, 16
_ME = pwd.getpwuid(os.geteuid())


class _Seconds(NamedTuple):
    """CPU times."""

    tables: float
    directories: float


def _user(name: str) -> pwd.struct_passwd:
    """Stand in for the user database. The ACLs are real."""
    return _ME if name == _ME.pw_name else pwd.struct_passwd((name, "", 70_000 + int(name[4:]), 0, "", "", ""))


def _lifecycle(job_id: int, user: int, start: float, end: float | None) -> bytes:
    """User 0 is the one who runs this."""
    name = f"user{user}" if user else _ME.pw_name
    times = {"SUBMITTED": start - 30, "RUNNING": start} | ({"COMPLETED": end} if end else {})
    state, end_time, hosts = "COMPLETED" if end else "RUNNING", moment(end) if end else None, [f"c{job_id % 500}"]
    step = Step("batch", "batch", state, moment(start), end_time, 0, None, hosts, 2000, 20, 1 << 20, tasks=1)
    lifecycle = Lifecycle(
        moment(end or start),
        "bench",
        id=str(job_id),
        revision=len(times),
        source="slurm",
        name=f"run{job_id % 7}",
        job_id=str(job_id),
        attempt=1,
        user=name,
        uid=_user(name).pw_uid,
        account=f"account{user % ACCOUNTS}",
        outcome="succeeded" if end else "running",
        state=state,
        submit_time=moment(start - 30),
        start_time=moment(start),
        end_time=end_time,
        run_seconds=end - start if end else None,
        hosts=hosts,
        allocated_resources="cpu=4,mem=8G",
        steps=[step],
        events=[LifecycleEvent(moment(time), name) for name, time in times.items()],
    )
    return make_record(lifecycle).line + b"\n"


def _history(now: int, count: int) -> Iterator[bytes]:
    """Yield jobs that have ended. User 0 has the same number, whatever the count is."""
    for index in range(count):
        user = 1 + index % (USERS - 1) if index % (count // _OWN_JOBS) else 0
        start = now - 2 * HOUR - DAYS * DAY * (count - index) // count
        yield _lifecycle(1 + index, user, start, start + 900)


def _pass(site: Site, lines: Iterable[bytes], expected_jobs: int) -> _Seconds:
    """Archive some records, and time the two tasks that bring the directories up to date."""
    _archive(site, lines)
    seconds, written_jobs = _update(site, time.time())
    if written_jobs != expected_jobs:
        raise SystemExit(f"{written_jobs} jobs were written, not {expected_jobs}")
    return seconds


def _archive(site: Site, lines: Iterable[bytes]) -> None:
    path = site.root.with_name("input.jsonl")
    path.write_bytes(b"".join(lines))
    import_records(site.store, "bench", time.time(), [path])
    summarise(site)


def _update(site: Site, now: float) -> tuple[_Seconds, int]:
    """Run the two tasks. Also return the number of jobs that were written."""
    started = time.process_time()
    update_tables(Archive.of(site, now=now), Report(), in_any_case=True)
    between = time.process_time()
    if not site.config.self_service.path:
        return _Seconds(between - started, 0), 0
    with patch("pwd.getpwnam", _user):
        report = update_directories(site, now)
    if report.problems:
        raise SystemExit(f"The directories were not written: {report}")
    return _Seconds(between - started, time.process_time() - between), report.records


def _site(directory: Path, *, with_self_service: bool = True) -> Site:
    """Return the collector's site. Its config names a root that does not exist, as on a login node."""
    (directory / "users").mkdir(parents=True)
    (directory / "users").chmod(0o711)
    (directory / "users/.jobspool-self-service").touch()
    config = directory / "bench.toml"
    self_service = '[self_service]\npath = "users"\n' if with_self_service else ""
    config.write_text(f'cluster = "bench"\nroot = "elsewhere"\n[slurm]\nenabled = false\n{self_service}')
    return Site.find(directory / "root", config, None)


def _file_sizes(directory: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in (directory / "users").glob("*/jobs-*")}


def _samples(times: range, start: int) -> Iterator[bytes]:
    """Yield the samples of the running jobs. Job N is on node N % 500."""
    for now in times:
        for node in range(_SAMPLED_NODES):
            jobs = []
            for job_id in range(500 + node, 500 * (1 + _JOBS_PER_NODE), 500):
                noise = (7 * now + 13 * job_id) % 101
                usage = {"cpu_time": 3 * (now - start) + noise, "resident_memory": 1_000_000 + 997 * noise}
                jobs.append({"job": job_id, "user": f"user{1 + node}", "processes": [{"pid": job_id} | usage]})
            attributes = {"time": rfc3339(now), "cluster": "bench", "node": f"c{node}", "jobs": jobs}
            meta = {"producer": "sonar", "version": "0.16.0"}
            yield msgspec.json.encode({"meta": meta, "data": {"type": "sample", "attributes": attributes}}) + b"\n"


def _running_jobs(directory: Path, now: int) -> None:
    """Time half an hour of updates of jobs that have run for a day, with self-service and without."""
    start, count = now - DAY, _SAMPLED_NODES * _JOBS_PER_NODE
    ids = [500 * (1 + index) + node for index in range(_JOBS_PER_NODE) for node in range(_SAMPLED_NODES)]
    lines = [_lifecycle(job_id, 1 + job_id % 500, start, None) for job_id in ids]
    lines += _samples(range(start + 180, now, 180), start)
    on, off = _site(directory / "on"), _site(directory / "off", with_self_service=False)
    for site in (on, off):
        _archive(site, lines)
        _update(site, now)
    sizes = _file_sizes(directory / "on")
    show("a running job with a day of samples on one node", sum(sizes.values()) / 2 / count, "bytes a copy")
    tables = directories = without = written_bytes = 0.0
    times = range(now + 120, now + 1801, 120)
    for later in times:
        for site in (on, off):
            _archive(site, _samples(range(later, later + 1), start))
        without += _update(off, later)[0].tables
        seconds, _ = _update(on, later)
        tables, directories = tables + seconds.tables, directories + seconds.directories
        before, sizes = sizes, _file_sizes(directory / "on")
        written_bytes += sum(size for path, size in sizes.items() if path not in before)
    updates = len(times) * count
    show("such a job in a mean update: the directories", 1000 * directories / updates, "CPU ms")
    show("the bundles written", written_bytes / updates, "bytes")
    show("the query tables", 1000 * tables / updates, "CPU ms")
    show("against the tables without self-service", tables / without, "times")


def _own_list_seconds(directory: Path) -> float:
    command: list[str | Path] = [*JOBSPOOL, "jobs", "--me", "--format", "csv", "--config", directory / "bench.toml"]
    listed = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") - 1
    if listed != _OWN_JOBS:
        raise SystemExit(f"jobs --me listed {listed} jobs, not {_OWN_JOBS}")
    return best(command, 7).cpu_seconds


def run(directory: Path) -> None:
    now, small, large = int(time.time()), directory / "small", directory / "large"
    _pass(_site(small), _history(now, JOBS // 10), JOBS // 10)
    site = _site(large)
    rebuild = _pass(site, _history(now, JOBS), JOBS)
    show("a full build: the directories", rebuild.directories, "CPU s")
    show("the query tables before it", rebuild.tables, "CPU s")
    size = sum(path.stat().st_size for path in (large / "users").glob("*/*"))
    show("the size of the directories", size / JOBS, "bytes a job")
    # Each of these jobs has another user, which is the worst case.
    running = [(JOBS + 1 + index, 1 + index, now - HOUR) for index in range(CHANGED_JOBS)]
    _pass(site, (_lifecycle(*job, end=None) for job in running), CHANGED_JOBS)
    changed = _pass(site, (_lifecycle(*job, end=now - 1800) for job in running), CHANGED_JOBS)
    show(f"a pass in which {CHANGED_JOBS:,} jobs of as many users have ended", changed.directories, "CPU s")
    show("against the full build", changed.directories / rebuild.directories, "times", most=0.1)
    show("the same with the query tables on both sides", sum(changed) / sum(rebuild), "times", most=0.1)
    show("a pass without changes", _pass(site, [], 0).directories, "CPU s")
    few, many = _own_list_seconds(small), _own_list_seconds(large)
    show("jobs --me", many, "CPU s")
    show("against a tenth of the other users' jobs", many / few, "times", most=1.1)
    _running_jobs(directory / "running", now - HOUR)

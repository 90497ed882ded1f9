"""Self-service for 2,000 users with 100,000 generated jobs: a pass beside a rebuild, and a user's own list."""

import os
import pwd
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from bench.measure import JOBSPOOL, best, show
from collector.config.site import Site
from collector.self_service.update import update_directories
from collector.service.summaries import refresh_tables, summarise
from spool.merge.importing import import_records
from spool.records.lifecycle import Lifecycle, LifecycleEvent, Step
from spool.records.record import make_record
from spool.records.times import DAY, HOUR, moment

USERS, ACCOUNTS, JOBS, CHANGED_JOBS, DAYS = 2000, 100, 100_000, 1000, 30
_OWN_JOBS = JOBS // USERS
_ME = pwd.getpwuid(os.geteuid())


class _Seconds(NamedTuple):
    """Elapsed times."""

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
    path = site.root.with_name("input.jsonl")
    path.write_bytes(b"".join(lines))
    import_records(site.store, "bench", time.time(), [path])
    summarise(site)
    started = time.perf_counter()
    refresh_tables(site, in_any_case=True)
    between = time.perf_counter()
    with patch("pwd.getpwnam", _user):
        report = update_directories(site)
    if report.problems or report.records != expected_jobs:
        raise SystemExit(f"Expected {expected_jobs} jobs to be written: {report}")
    return _Seconds(between - started, time.perf_counter() - between)


def _site(directory: Path) -> Site:
    (directory / "users").mkdir(parents=True)
    (directory / "users").chmod(0o711)
    (directory / "users/.jobspool-self-service").touch()
    config = directory / "bench.toml"
    config.write_text('cluster = "bench"\n[slurm]\nenabled = false\n[self_service]\npath = "users"\n')
    return Site.find(directory / "root", config, None)


def _own_list_seconds(directory: Path) -> float:
    """Time `jobs --me` with a root that does not exist, as on a login node."""
    site: list[str | Path] = ["--root", directory / "elsewhere", "--config", directory / "bench.toml"]
    command = [*JOBSPOOL, "jobs", "--me", "--format", "csv", *site]
    listed = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") - 1
    if listed != _OWN_JOBS:
        raise SystemExit(f"jobs --me listed {listed} jobs, not {_OWN_JOBS}")
    return best(command, 7).cpu_seconds


def run(directory: Path) -> None:
    now, small, large = int(time.time()), directory / "small", directory / "large"
    _pass(_site(small), _history(now, JOBS // 10), JOBS // 10)
    site = _site(large)
    rebuild = _pass(site, _history(now, JOBS), JOBS)
    show("a full build: the directories", rebuild.directories, "s")
    show("the query tables before it", rebuild.tables, "s")
    size = sum(path.stat().st_size for path in (large / "users").glob("*/*"))
    show("the size of the directories", size / JOBS, "bytes a job")
    # Each of these jobs has another user, which is the worst case.
    running = [(JOBS + 1 + index, 1 + index, now - HOUR) for index in range(CHANGED_JOBS)]
    _pass(site, (_lifecycle(*job, end=None) for job in running), CHANGED_JOBS)
    changed = _pass(site, (_lifecycle(*job, end=now - 1800) for job in running), CHANGED_JOBS)
    show(f"a pass in which {CHANGED_JOBS:,} jobs of as many users have ended", changed.directories, "s")
    show("against the full build", changed.directories / rebuild.directories, "times", most=0.1)
    show("the same with the query tables on both sides", sum(changed) / sum(rebuild), "times", most=0.1)
    show("a pass without changes", _pass(site, [], 0).directories, "s")
    few, many = _own_list_seconds(small), _own_list_seconds(large)
    show("jobs --me", many, "CPU s")
    show("against a tenth of the other users' jobs", many / few, "times", most=1.1)

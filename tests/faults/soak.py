"""Days of `serve` on a simulated clock, in one process: `python -m tests.faults.soak DAYS MINUTES`.

The real service runs, except for its scheduler's threads. Each noon, its resource use is printed as a line of JSON.
"""

import ctypes
import functools
import gc
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import jsonlines
import pytest
from msgspec.structs import replace

from collector.config.site import Site
from collector.node.outbox import Outbox
from collector.polling.poll import Poll
from collector.service.serve import Service
from slurm.backend import Answer, NodeRow
from spool.records.check import Checker
from spool.records.event import PolledJob
from spool.records.times import DAY, HOUR
from spool.ship import ship
from tests.faults.clock import Clock
from tests.faults.observer import decompressed_lines, parsed, visible_files
from tests.faults.runs import scratch_directory
from tests.support import T0, envelope, line_of, sample

_START = T0 // DAY * DAY
_NODES = ("c1", "c2", "c3", "c4")
_CONFIG = """
cluster = "lab"
node = "head"
slurm.enabled = true
queue.interval = 0
follow.logs = ["logs/*/jobstate.log"]
prune.keep = { default = "1d" }
targets.out.to = "export"
"""


class Slurm:
    """A job is submitted at every interval. It waits for one, runs for a few, and soon leaves the controller."""

    def __init__(self, clock, interval):
        self._clock, self._interval = clock, interval

    def _job(self, number):
        submit = _START + number * self._interval
        start, end = submit + self._interval, submit + (2 + number % 3) * self._interval
        job = PolledJob(number, submit, "PENDING", user="ann", partition="main")
        if self._clock() >= start:
            job = replace(job, state="RUNNING", start=start, nodes=_NODES[number % len(_NODES)])
        return replace(job, state="COMPLETED", end=end, exit_code=0) if self._clock() >= end else job

    def _since(self, time):
        first, last = (int(at - _START) // self._interval for at in (time, self._clock()))
        jobs = map(self._job, range(max(first - 5, 1), last + 1))
        return [job for job in jobs if job.end is None or job.end >= time]

    def queue(self):
        return Answer(self._since(self._clock() - 300))

    def accounted(self, start, end):
        return Answer([replace(job, accounted=True) for job in self._since(start) if job.submit <= end])

    ended = accounted

    def accounted_by_id(self, job_ids):
        return Answer([replace(self._job(number), accounted=True) for number in job_ids])

    def nodes(self):
        return Answer([NodeRow(node, "main", ("MIXED",)) for node in _NODES])


class Schedule(dict):
    """Replaces the scheduler. Every job runs at every turn."""

    def add_job(self, work, *_, id, **__):
        self[id] = work

    def start(self):
        pass

    shutdown = start


def _write_logs(directory, now, number):
    """A workflow every four hours, with a node at every turn. Their owner removes them a day later."""
    log = directory / str(now // (4 * HOUR)) / "jobstate.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    events = (f"SUBMIT {number}.0", f"EXECUTE {number}.0", f"JOB_TERMINATED {number}.0", "JOB_SUCCESS 0")
    with log.open("a") as file:
        file.write("".join(f"{now} N{number} {event} local - 1\n" for event in events))
    os.utime(log, (now, now))
    shutil.rmtree(directory / str((now - DAY) // (4 * HOUR)), ignore_errors=True)


def _resident_kb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


def _measure(state):
    """Caches of a fixed size are emptied first: they take months to fill, and would look like a leak until then."""
    for cache in (one for one in gc.get_objects() if type(one) is type(functools.cache(id))):
        if cache.cache_info().maxsize:
            cache.cache_clear()
    sys._clear_type_cache()
    gc.collect()
    rows, sizes = {}, {path.name: path.stat().st_size for path in state.iterdir() if path.suffix != ".db-journal"}
    for path in sorted(state.glob("*.db")):
        with closing(sqlite3.connect(path)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                rows[f"{path.stem}.{table}"] = database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    resident_kb = _resident_kb()
    ctypes.CDLL(None).malloc_trim(0)  # how much freed memory glibc keeps varies by megabytes from day to day
    return {
        "resident_kb": resident_kb,
        "resident_in_use_kb": _resident_kb(),
        "python_blocks": sys.getallocatedblocks(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
        "state_files": len(sizes),
        "state_bytes": sum(sizes.values()),
        "rows": rows,
    }


def _totals(export):
    """Count what reached the target, to show that the service did real work."""
    parts = [path for path in visible_files(export / "lab") if path.endswith(".zst")]
    records = [parsed(line) for path in parts for line in decompressed_lines([path])]
    sources = [source for kind, one in records if kind == "heartbeat" for source in one.get("sources", [])]
    ended = {one["id"]: one["source"] for kind, one in records if kind == "lifecycle" and one["outcome"] == "succeeded"}
    return {
        "records": len(records),
        "slurm_jobs": list(ended.values()).count("slurm"),
        "dag_nodes": list(ended.values()).count("jobstate"),
        "problems": sorted({problem for source in sources for problem in source.get("problems", [])}),
    }


def soak(directory, days, interval, patch):
    clock = Clock(_START)
    clock.install(patch)
    slurm, check = Slurm(clock, interval), Checker("lab", 64).check
    patch.setattr("collector.polling.backends.backend_of", lambda *_: slurm)
    patch.setattr("collector.polling.poll.Poll", functools.partial(Poll, clock=clock))
    (directory / "jobspool.toml").write_text(_CONFIG)
    site = Site.find(directory / "root", directory / "jobspool.toml", None, {})
    outbox = Outbox(site.store, "lab", "head", 1 << 20)
    service = Service(site, None)
    schedule = service._scheduler = Schedule()
    output = jsonlines.Writer(sys.stdout, flush=True)
    service.start()
    for number in range(1, days * DAY // interval + 1):
        now = clock.now = _START + number * interval
        hook = envelope("hook", now, "0.1.0", "jobspool", node="c1", hook="prolog", job_id=str(max(number - 1, 1)))
        outbox.write(map(check, [line_of(hook), *(sample(node, now, job=number) for node in _NODES)]))
        ship(site.store, "nodes")
        with service._followings["logs"]._lock:  # or an early scan could meet a log that still has the real time
            _write_logs(directory / "logs", now, number)
        for work in schedule.values():
            work()
            if service._summarising:  # the merge has started this thread
                service._summarising.result(None)
        if now % DAY == DAY // 2:
            with service._followings["logs"]._lock:
                output.write(_measure(site.store.state.path))
    service.stop()
    output.write(_totals(directory / "export"))


if __name__ == "__main__":
    with scratch_directory() as scratch, pytest.MonkeyPatch.context() as patches:
        soak(Path(scratch), int(sys.argv[1]), int(sys.argv[2]) * 60, patches)

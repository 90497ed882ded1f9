"""Importing a sacct dump of 500,000 jobs, beside release 0.1's backfill from a real slurmdbd. Needs root.

Then `usage` over those jobs, beside `sacct -X` printing as many.
"""

import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from bench.accounting import JOBS, SCRIPTS, add_jobs, list_with_sacct, private_slurm
from bench.measure import JOBSPOOL, Cost, best, measure, show
from bench.release import run_with, unpack_release
from slurm.rows import SACCT_COLUMNS

#: Release 0.1 makes the database scan all jobs for each six hours, which would take hours with a year of jobs.
#: So it gets only some days, and the dump repeats those. Both sides have as many jobs in an hour.
_PEER_JOBS, _PEER_DAYS = 20_000, 15
_REPEATS = max(JOBS // _PEER_JOBS, 1)
_IMPORTS = 3
_TIME = re.compile(r"[0-9]{4}-[0-9-]{5}T[0-9:]{8}")
_ONLY_EVENTS = """
import sys, time
from pathlib import Path
from collector.config.site import Site
from collector.history.dumps import DumpReader
from spool.merge.importing import import_records
root, config, dump = map(Path, sys.argv[1:])
site = Site.find(root, config, None)
import_records(site.store, site.cluster, time.time(), [dump], foreign=DumpReader(site, None, ()))
"""


def _compare_with_backfill(directory: Path, config: Path, dump: Path, jobs: int) -> float:
    """Write the dump and import it. Return the peer's jobs a CPU second, with sacct but not slurmdbd or MariaDB."""
    with private_slurm() as cluster:
        add_jobs(cluster, _PEER_JOBS, _PEER_DAYS)
        inside: list[str | Path] = [SCRIPTS / "in.sh", cluster, "--beside"]
        sacct = ["sacct", "-aDP", "--noconvert", "-S", f"now-{_PEER_DAYS + 2}days", "-E", "now"]
        short_dump = subprocess.check_output([*inside, "TZ=UTC", *sacct, "-o", ",".join(SACCT_COLUMNS)], text=True)
        with dump.open("w") as file:
            file.writelines(_repeated(short_dump))
        release = unpack_release(directory)
        backfills: list[Cost] = []
        imports: list[Cost] = []

        def backfill() -> None:
            site: list[str | Path] = ["--root", directory / f"backfilled{len(backfills)}", "--config", config]
            collect = [*JOBSPOOL, "collect", *site, "--since", f"{_PEER_DAYS + 2}d", "--flush"]
            backfills.append(measure([*inside, *run_with(collect, release)]))

        # The machine's speed varies, so the two sides take turns.
        for number in range(_IMPORTS):
            backfill()
            root = directory / f"imported{number}"
            imports.append(measure([*JOBSPOOL, "import", "--root", root, "--config", config, dump]))
            backfill()
    _check_lifecycles(directory / "backfilled0", config, _PEER_JOBS)
    _check_lifecycles(directory / "imported0", config, jobs)
    peer_rate = _show_rate("release 0.1: backfill, with lifecycles and the job index", _PEER_JOBS, backfills)
    rate = _show_rate("import, with lifecycles and the job index", jobs, imports)
    show("speed, against release 0.1", rate / peer_rate, "times", least=3)
    show("peak memory", max(cost.peak_mib for cost in imports), "MiB", most=300)
    return peer_rate


def _show_rate(what: str, jobs: int, runs: list[Cost]) -> float:
    """Show and return the jobs a CPU second of all runs together."""
    seconds = [cost.cpu_seconds for cost in runs]
    show(what, rate := jobs / statistics.mean(seconds), "jobs/CPU s")
    show("  its slowest run, against its fastest", max(seconds) / min(seconds), "times")
    return rate


def _repeated(dump: str) -> Iterator[str]:
    """Yield the lines of a longer dump, which has the same jobs on earlier days and with other ids."""
    header, *rows = dump.splitlines(keepends=True)
    yield header
    for repeat in range(_REPEATS):
        shift = timedelta(days=_PEER_DAYS * (_REPEATS - 1 - repeat))
        for row in rows:
            _, raw_id, rest = row.split("|", 2)
            job_id = int(raw_id) + repeat * _PEER_JOBS
            yield f"{job_id}|{job_id}|{_with_earlier_times(rest, shift)}"


def _with_earlier_times(text: str, shift: timedelta) -> str:
    return _TIME.sub(lambda time: (datetime.fromisoformat(time[0]) - shift).isoformat(), text)


def _check_lifecycles(root: Path, config: Path, jobs: int) -> None:
    command = [*JOBSPOOL, "cat", "--root", root, "--config", config, "--type", "lifecycle"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as cat:
        count = sum(1 for _ in cat.stdout or ())
    if count != jobs:
        raise SystemExit(f"{root} has {count} lifecycles for {jobs} jobs")


def _show_usage(root: Path, config: Path, jobs: int) -> None:
    site: list[str | Path] = ["--root", root, "--config", config]
    show("building the query tables", measure([*JOBSPOOL, "summarise", *site]).cpu_seconds, "CPU s")
    with private_slurm() as cluster:
        add_jobs(cluster, jobs)
        peer, listed = list_with_sacct(cluster)
    command = [*JOBSPOOL, "usage", *site, "--by", "month,account"]
    ours = best(command, 5)
    rows = subprocess.check_output([*map(str, command), "--format", "csv", "-o", "started_jobs"]).split()[1:]
    if not listed == sum(map(int, rows)) == jobs:
        raise SystemExit(f"Of {jobs} jobs, sacct lists {listed} and jobspool {sum(map(int, rows))}")
    show("usage --by month,account", ours.wall_seconds, "s")
    show("sacct -X", peer.wall_seconds, "s")
    show("speed, against sacct", peer.wall_seconds / ours.wall_seconds, "times", least=10)
    show("peak memory of usage", ours.peak_mib, "MiB", most=300)


def run(directory: Path) -> None:
    config, dump, jobs = directory / "bench.toml", directory / "dump.txt", _REPEATS * _PEER_JOBS
    config.write_text('cluster = "lab"\n[slurm]\ntimeout = "10m"\n[queue]\ninterval = 0\n[follow]\ntimezone = "UTC"\n')
    peer_rate = _compare_with_backfill(directory, config, dump, jobs)
    events = measure([sys.executable, "-c", _ONLY_EVENTS, directory / "events", config, dump])
    show("only archiving the events", jobs / events.cpu_seconds, "jobs/CPU s")
    show("that part, against the whole backfill", jobs / events.cpu_seconds / peer_rate, "times")
    _show_usage(directory / "imported0", config, jobs)

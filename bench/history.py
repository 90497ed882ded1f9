"""Importing a sacct dump of 500,000 jobs, beside release 0.1's backfill of them from a real slurmdbd. Needs root."""

import subprocess
import sys
from pathlib import Path

from bench.accounting import JOBS, SCRIPTS, add_jobs, private_slurm
from bench.measure import JOBSPOOL, Cost, measure, show
from bench.release import run_with, unpack_release
from slurm.rows import SACCT_COLUMNS

#: Each hour costs a commit, so a run with fewer jobs has as many in an hour as the full one.
_DAYS = max(365 * JOBS // 500_000, 1)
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


def _dump_and_backfill(directory: Path, config: Path, dump: Path) -> Cost:
    """Save the dump, and return the cost of the backfill. That includes sacct, but not slurmdbd or MariaDB."""
    with private_slurm() as cluster:
        add_jobs(cluster, _DAYS)
        inside: list[str | Path] = [SCRIPTS / "in.sh", cluster, "--beside"]
        sacct = ["sacct", "-aDP", "--noconvert", "-S", f"now-{_DAYS + 2}days", "-E", "now"]
        with dump.open("wb") as file:
            subprocess.run([*inside, *sacct, "-o", ",".join(SACCT_COLUMNS)], stdout=file, check=True)
        site: list[str | Path] = ["--root", directory / "backfilled", "--config", config]
        collect = [*JOBSPOOL, "collect", *site, "--since", f"{_DAYS + 2}d", "--flush"]
        return measure([*inside, *run_with(collect, unpack_release(directory))])


def _check_lifecycles(root: Path, config: Path) -> None:
    command = [*JOBSPOOL, "cat", "--root", root, "--config", config, "--type", "lifecycle"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as cat:
        count = sum(1 for _ in cat.stdout or ())
    if count != JOBS:
        raise SystemExit(f"{root} has {count} lifecycles for {JOBS} jobs")


def run(directory: Path) -> None:
    config, dump = directory / "bench.toml", directory / "dump.txt"
    config.write_text('cluster = "lab"\n[slurm]\ntimeout = "10m"\n[queue]\ninterval = 0\n')
    peer = _dump_and_backfill(directory, config, dump)
    show("release 0.1: backfill, with lifecycles and the job index", peer.cpu_seconds, "CPU s")
    ours = measure([*JOBSPOOL, "import", "--root", directory / "imported", "--config", config, dump])
    show("import, with lifecycles and the job index", ours.cpu_seconds, "CPU s")
    show("speed, against release 0.1", peer.cpu_seconds / ours.cpu_seconds, "times", least=3)
    show("peak memory", ours.peak_mib, "MiB", most=300)
    for root in ("backfilled", "imported"):
        _check_lifecycles(directory / root, config)
    events = measure([sys.executable, "-c", _ONLY_EVENTS, directory / "events", config, dump])
    show("the part of the import that archives the events", events.cpu_seconds, "CPU s")
    show("that part, against the whole backfill", peer.cpu_seconds / events.cpu_seconds, "times")

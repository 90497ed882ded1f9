"""`jobs --by account` over a year of 500,000 jobs, beside `sacct -X` printing them from a real slurmdbd. Needs root."""

import subprocess
from pathlib import Path

from bench.accounting import JOBS, SCRIPTS, add_jobs, list_with_sacct, private_slurm
from bench.measure import JOBSPOOL, best, measure, show


def run(directory: Path) -> None:
    (config := directory / "bench.toml").write_text('[slurm]\ntimeout = "10m"\n[queue]\ninterval = 0\n')
    site: list[str | Path] = ["--root", directory / "root", "--config", config]
    with private_slurm() as cluster:
        add_jobs(cluster)
        inside: list[str | Path] = [SCRIPTS / "in.sh", cluster, "--beside"]
        backfill = measure([*inside, *JOBSPOOL, "collect", *site, "--since", "367d", "--flush"])
        show("the backfill, with its lifecycles and tables", backfill.cpu_seconds, "CPU s")
        peer, listed = list_with_sacct(cluster)
    command = [*JOBSPOOL, "jobs", *site, "--by", "account", "--from", "367d"]
    ours = best(command, 5)
    rows = subprocess.check_output([*map(str, command), "--format", "csv", "-o", "jobs"]).split()[1:]
    if not listed == sum(map(int, rows)) == JOBS:
        raise SystemExit(f"Of {JOBS} jobs, sacct lists {listed} and jobspool {sum(map(int, rows))}")
    show("jobs --by account", ours.wall_seconds, "s")
    show("sacct -X", peer.wall_seconds, "s")
    show("speed, against sacct", peer.wall_seconds / ours.wall_seconds, "times", least=10)
    show("peak memory", ours.peak_mib, "MiB", most=300)
    state = directory / "root/state"
    for name, paths in (("state/tables/", (state / "tables").rglob("*")), ("state/tables.db", [state / "tables.db"])):
        show(name, sum(path.stat().st_size for path in paths if path.is_file()) / 2**20, "MiB")

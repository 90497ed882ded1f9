"""`jobs --by account` over a year of 500,000 jobs, beside `sacct -X` printing them from a real slurmdbd. Needs root."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.measure import JOBSPOOL, best, measure, show
from spool.records.times import DAY

_JOBS = int(os.environ.get("BENCH_JOBS", 500_000))
_SCRIPTS = Path(__file__).parents[1] / "tests/testbed/slurm"


@contextmanager
def _slurm() -> Iterator[Path]:
    """Start the tests' private cluster, and yield its directory."""
    with tempfile.TemporaryDirectory(prefix="jobspool-", dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        try:
            settings = {"ACCT": "dbd", "TRES": "gres/gpu", "THREADS": "1", "SHARDS": "0"}
            quiet = subprocess.DEVNULL
            subprocess.run(
                [_SCRIPTS / "up.sh", name, "/"], env=os.environ | settings, stdout=quiet, stderr=quiet, check=True
            )
            yield Path(name)
        finally:
            subprocess.run([_SCRIPTS / "down.sh", name], check=False, stderr=subprocess.DEVNULL)


def _add_jobs(cluster: Path) -> None:
    """Put generated jobs of 50 accounts into slurmdbd's table, evenly over a year."""
    submit = f"{int(time.time()) - 366 * DAY} + seq * {365 * DAY} DIV {_JOBS}"
    columns: dict[str, object] = dict.fromkeys(
        ("id_resv", "id_wckey", "id_group", "het_job_id", "state_reason_prev"), 0
    )
    columns |= {"id_job": "100000 + seq", "id_user": "seq % 10", "id_assoc": 2, "het_job_offset": 0xFFFFFFFE}
    columns |= {"job_name": "'old'", "`partition`": "'normal'", "nodelist": "'c1'", "account": "concat('a', seq % 50)"}
    columns |= {"cpus_req": 4, "nodes_alloc": 1, "priority": 1, "state": 3, "timelimit": 60}
    columns |= dict.fromkeys(("tres_alloc", "tres_req"), "'1=4,2=400,4=1'")
    columns |= {"time_submit": submit, "time_eligible": submit, "time_start": f"{submit} + 5"}
    columns |= {"time_end": f"{submit} + 60 + seq * 7919 % 3000"}
    values = ", ".join(map(str, columns.values()))
    insert = f"INSERT INTO lab_job_table ({', '.join(columns)}) SELECT {values} FROM seq_1_to_{_JOBS}"
    client = ["mariadb", "--no-defaults", "-S", "db.sock", "slurm_acct_db", "-e"]
    measure([_SCRIPTS / "in.sh", cluster, *client, f"{insert}; ANALYZE TABLE lab_job_table"])


def run(directory: Path) -> None:
    (config := directory / "bench.toml").write_text('[slurm]\ntimeout = "10m"\n[queue]\ninterval = 0\n')
    site: list[str | Path] = ["--root", directory / "root", "--config", config]
    with _slurm() as cluster:
        _add_jobs(cluster)
        inside: list[str | Path] = [_SCRIPTS / "in.sh", cluster, "--beside"]
        backfill = measure([*inside, *JOBSPOOL, "collect", *site, "--since", "367d", "--flush"])
        show("the backfill, with its lifecycles and tables", backfill.cpu_seconds, "CPU s")
        sacct = [*inside, "sacct", "-X", "--allusers", "--noheader", "--parsable2", "-S", "now-367days", "-E", "now"]
        peer = best(sacct, 2)
        listed = subprocess.run(list(map(str, sacct)), capture_output=True, check=True).stdout.count(b"\n")
    command = [*JOBSPOOL, "jobs", *site, "--by", "account", "--from", "367d"]
    ours = best(command, 5)
    rows = subprocess.check_output([*map(str, command), "--format", "csv", "-o", "jobs"]).split()[1:]
    if not listed == sum(map(int, rows)) == _JOBS:
        raise SystemExit(f"Of {_JOBS} jobs, sacct lists {listed} and jobspool {sum(map(int, rows))}")
    show("jobs --by account", ours.wall_seconds, "s")
    show("sacct -X", peer.wall_seconds, "s")
    show("speed, against sacct", peer.wall_seconds / ours.wall_seconds, "times", least=10)
    show("peak memory", ours.peak_mib, "MiB", most=300)

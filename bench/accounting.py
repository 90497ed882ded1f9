"""The tests' private cluster, with generated jobs in its slurmdbd. Needs root."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.measure import Cost, best, measure
from spool.records.times import DAY

JOBS = int(os.environ.get("BENCH_JOBS", 500_000))
SCRIPTS = Path(__file__).parents[1] / "tests/testbed/slurm"


@contextmanager
def private_slurm() -> Iterator[Path]:
    """Start the tests' private cluster, and yield its directory."""
    with tempfile.TemporaryDirectory(prefix="jobspool-", dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        try:
            settings = {"ACCT": "dbd", "TRES": "gres/gpu", "THREADS": "1", "SHARDS": "0"}
            log = Path(name) / "up.log"
            with log.open("w") as file:
                started = subprocess.run(
                    [SCRIPTS / "up.sh", name, "/"], env=os.environ | settings, stdout=file, stderr=file, check=False
                )
            if started.returncode:
                sys.exit(f"the private Slurm cluster did not start:\n{log.read_text()}")
            yield Path(name)
        finally:
            subprocess.run([SCRIPTS / "down.sh", name], check=False, stderr=subprocess.DEVNULL)


def add_jobs(cluster: Path, count: int = JOBS, days: int = 365) -> None:
    """Put generated jobs of 50 accounts into slurmdbd's table, evenly over some days that end yesterday."""
    submit = f"{int(time.time()) - (days + 1) * DAY} + seq * {days * DAY} DIV {count}"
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
    insert = f"INSERT INTO lab_job_table ({', '.join(columns)}) SELECT {values} FROM seq_1_to_{count}"
    client = ["mariadb", "--no-defaults", "-S", "db.sock", "slurm_acct_db", "-e"]
    measure([SCRIPTS / "in.sh", cluster, *client, f"{insert}; ANALYZE TABLE lab_job_table"])


def list_with_sacct(cluster: Path) -> tuple[Cost, int]:
    """Return the cost of `sacct -X` printing the jobs of the last year, and their number."""
    inside: list[str | Path] = [SCRIPTS / "in.sh", cluster, "--beside"]
    sacct = [*inside, "sacct", "-X", "--allusers", "--noheader", "--parsable2", "-S", "now-367days", "-E", "now"]
    cost = best(sacct, 2)
    return cost, subprocess.run(list(map(str, sacct)), capture_output=True, check=True).stdout.count(b"\n")

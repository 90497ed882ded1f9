"""`usage` against a direct sum over a real `sacct`."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.collector.jobs.test_real_explanations import submit_as_user
from tests.support import wait_for
from tests.testbed.cluster import running_cluster

#: The jobs run for seconds. In the database, each second is then made this long.
STRETCH = 1800


def run_jobs(cluster):
    requeued = cluster.submit('[ -n "$SLURM_RESTART_COUNT" ] || sleep 600; sleep 2', "-c3", "--requeue")
    jobs = [
        requeued,
        submit_as_user(cluster, "sleep 8", "-A", "physics", "-N2", "-n4"),
        cluster.submit("sleep 1", "--array=1-3"),
        cluster.submit("sleep 6; false", "-p", "gpu", "--gres=gpu:1"),
    ]
    cluster.wait(requeued, "RUNNING")
    cluster.wait_accounted(jobs[2], "COMPLETED")
    cluster.run("scontrol", "requeue", str(requeued))
    cluster.wait_accounted(jobs[1], "COMPLETED")
    cluster.run("scontrol", "update", f"job={requeued}", "StartTime=now")
    for job, state in zip(jobs, ("COMPLETED", "COMPLETED", "COMPLETED", "FAILED"), strict=True):
        cluster.wait_accounted(job, state)
    wait_for(lambda: not cluster.run("squeue", "-h", "-t", "all"), "Slurm to forget the jobs", 120)
    return jobs


def move_around(cluster, job, boundary):
    """Move all jobs in time, so that a boundary is in the middle of one of them."""
    client = ("mariadb", "--no-defaults", "-NS", "db.sock", "slurm_acct_db", "-e")
    middle = cluster.run(*client, f"SELECT (time_start + time_end) DIV 2 FROM lab_job_table WHERE id_job = {job}")
    for table, names in (("job", "submit eligible start end"), ("step", "start end")):
        moved = (f"time_{n} = {boundary} + (CAST(time_{n} AS SIGNED) - {middle}) * {STRETCH}" for n in names.split())
        cluster.run(*client, f"UPDATE lab_{table}_table SET {', '.join(moved)}")


def test_hours_by_month_and_account_equal_a_sum_over_sacct():
    month = (datetime.now(UTC) - timedelta(days=3)).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    boundary, labels = int(month.timestamp()), (f"{month - timedelta(days=1):%Y-%m}", f"{month:%Y-%m}")
    with running_cluster(extra_config="MinJobAge=2") as cluster:
        move_around(cluster, run_jobs(cluster)[1], boundary)
        sacct = ("sacct", "-aXDnP", "-S", "now-40days", "-o", "Account,Start,End,AllocCPUS,AllocNodes,State")
        rows = [line.split("|") for line in cluster.run("SLURM_TIME_FORMAT=%s", *sacct).splitlines()]
        head = cluster.jobspool("head")
        head("collect", "--since", "40d", "--flush")
        found = head.rows("usage", "--by", "month,account")
    assert len(rows) == 7 and "REQUEUED" in {row[-1] for row in rows}
    expected = Counter()
    for account, start, end, cpus, nodes, _ in rows:
        parts = min(int(end), boundary) - int(start), int(end) - max(int(start), boundary)
        for label, seconds in zip(labels, parts, strict=True):
            expected[label, account, "core_hours"] += max(seconds, 0) * int(cpus) / 3600
            expected[label, account, "node_hours"] += max(seconds, 0) * int(nodes) / 3600
    assert all(expected[label, "physics", "core_hours"] for label in labels)
    hours = {(row["month"], row["account"], name): row[name] for row in found for name in ("core_hours", "node_hours")}
    assert +Counter(hours) == pytest.approx(+expected)

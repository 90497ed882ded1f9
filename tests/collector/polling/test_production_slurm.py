"""The poll on a real Slurm that is set up like a production site: an old SQLite, a long history, and limits.

Jobs of the past are generated rows in slurmdbd's own tables. The tests share the cluster, and run in order.
"""

import time

import pytest

from spool.records.times import DAY, HOUR
from tests.support import epoch
from tests.testbed.cluster import running_cluster
from tests.testbed.production import COMPLETED, OLD_JOBS, REVOKED, Site
from tests.testbed.scene import last_rows, runs

CASES = [
    ("host", "commands"),
    *(pytest.param((version, "commands"), marks=pytest.mark.slow) for version in ("24.11", "26.05")),
    pytest.param(("own", "pyslurm"), marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def site(request):
    version, backend = request.param
    with running_cluster(version) as cluster:
        site = Site(cluster, backend)
        first = int(time.time()) - 366 * DAY
        site.add_jobs(1_000_000, OLD_JOBS, f"{first} + seq * 300", f"{first} + seq * 300 + 600")
        yield site


def latest(jobspool):
    return last_rows(jobspool.records("jobs"))


def state_of(jobspool, item):
    return next((row["state"], row["detail"]) for row in jobspool.rows("status") if row["item"] == item)


def test_a_poll_reads_few_rows_of_a_long_history_and_cut_jobs_get_all_their_cpu_time(site):
    jobspool = site.collector("rows")
    job = site.cluster.submit("srun true; exit 3")
    site.cluster.wait_accounted(job, "FAILED")
    jobspool("collect")
    quiet = site.rows_read_by(lambda: jobspool("collect"))

    now = int(time.time())
    site.add_jobs(2_000_000, 1000, now - 5 * HOUR, f"{now} - 1 - seq % 50")
    site.add_steps(2_000_000, 1000, 0, now - 5 * HOUR, now - 4 * HOUR, cpu_seconds=3000)
    site.add_steps(2_000_000, 1000, 1, now - 4 * HOUR, now - 50, cpu_seconds=7)
    busy = site.rows_read_by(lambda: jobspool("collect"))
    print(f"rows read: {quiet} by a quiet poll, {busy} after 1,000 jobs have ended")
    assert 0 < quiet <= 2000 and 1000 <= busy <= 20_000

    jobspool("collect", "--flush")
    assert state_of(jobspool, "sacct") == ("ok", "")
    attempts = {int(row["job_id"]): row for row in jobspool.rows("lifecycle")}
    assert attempts.pop(job)["exit_code"] == 3
    assert [(row["user_cpu_seconds"], len(row["steps"])) for row in attempts.values()] == [(3007, 2)] * 1000
    assert jobspool.rows("job", 2_000_000)[0]["job_id"] == "2000000"
    site.sql("DELETE FROM lab_job_table WHERE id_job >= 2000000")


def test_a_backfill_reads_only_the_rows_of_its_time_and_leaves_out_revoked_copies(site):
    start = int(time.time()) - 20 * DAY
    site.add_jobs(3_000_000, 1, start + 100, start + 100, state=REVOKED)
    jobspool = site.collector("backfill", 'window = "3d"')
    read = site.rows_read_by(lambda: jobspool("collect", "--since", "20d"))
    expected = site.sql(f"SELECT id_job FROM lab_job_table WHERE time_end > {start + 60} AND state = {COMPLETED}")
    archived = {job_id for job_id, _, _ in latest(jobspool)}
    assert len(expected.split()) > 100 and archived >= set(map(int, expected.split()))
    assert 3_000_000 not in archived and read < OLD_JOBS / 10


def test_an_older_window_does_not_cut_a_job_that_ran_past_it(site):
    now = int(time.time())
    site.add_jobs(3_500_000, 1, now - 20 * HOUR, now - 1800)
    site.add_steps(3_500_000, 1, 0, now - 20 * HOUR, now - 19 * HOUR, cpu_seconds=7)
    site.add_steps(3_500_000, 1, 1, now - 3000, now - 1800, cpu_seconds=1000)
    jobspool = site.collector("past")
    jobspool("collect", "--since", "1d")
    events = jobspool.records("event", "--job", 3_500_000)
    assert sorted(event["job"]["user_cpu_seconds"] for event in events) == [7, 1000, 1007]


def test_max_query_time_range_narrows_the_window(site):
    jobspool = site.unprivileged_collector("narrow")
    site.restart_slurmdbd_with("MaxQueryTimeRange=00:40:00")
    end = int(time.time()) - 3 * HOUR
    site.add_jobs(4_000_000, 1, end - HOUR, end)
    jobspool("collect", "--since", "4h")
    assert epoch(runs(latest(jobspool), 4_000_000)[0]["end_time"]) == end
    assert "Rejecting query > MaxQueryTimeRange" in (site.cluster.directory / "log/slurmdbd.log").read_text()


def test_private_data_of_slurmdbd_is_reported_and_the_hidden_jobs_come_once_it_is_fixed(site):
    jobspool = site.unprivileged_collector("private")
    site.restart_slurmdbd_with("PrivateData=jobs")
    end = int(time.time()) - 60
    site.add_jobs(5_000_000, 1, end - 10, end)
    assert "PrivateData=jobs in slurmdbd.conf" in jobspool("collect", code=3).stderr
    state, detail = state_of(jobspool, "sacct")
    assert state == "failed" and "slurmdbd.conf hides" in detail and runs(latest(jobspool), 5_000_000) == []
    finding = next(row for row in jobspool.rows("doctor", code=1) if row["check"] == "PrivateData")
    assert finding["state"] == "failed" and "slurmdbd.conf" in finding["detail"]

    site.add_user(finding["advice"].partition("sacctmgr ")[2].split())
    jobspool("collect")
    assert state_of(jobspool, "sacct")[0] == "ok" and runs(latest(jobspool), 5_000_000)

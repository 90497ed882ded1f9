"""Arrays and other jobs with parts, on generated records."""

import pytest

from collector.api import Archive
from collector.jobs.listing import Listing
from collector.jobs.lookup import scheduled_attempts
from collector.jobs.periods import Calendar
from collector.jobs.selection import JobFilter
from collector.jobs.sums import Sums
from collector.jobs.tables import update
from spool.query import Query
from tests.collector.jobs.generated_records import attempt, steady, take
from tests.collector.jobs.test_tables import Site
from tests.support import T0, Jobspool, envelope, iso, line_of
from tests.testbed.browser import opened, running_browser

FAILED = {"outcome": "failed", "state": "FAILED"}


def task(array, index, seconds=600, **fields):
    return attempt(array + 1 + index, 0, seconds, array_job_id=array, array_task_id=index, **fields)


def remainder(array, tasks, state="PENDING", **fields):
    """Return the record of the tasks that have not started."""
    events = [{"time": iso(T0 - 30), "event": "SUBMITTED"}, {"time": iso(T0), "event": state, "detail": "Priority"}]
    fields = {"id": f"{array}-0", "source": "slurm", "job_id": str(array), "attempt": 1, "user": "ann"} | fields
    fields |= {"outcome": state.lower(), "state": state, "submit_time": iso(T0 - 30), "events": events}
    fields |= {"array_job_id": array, "array_tasks": tasks, "end_time": None if state == "PENDING" else iso(T0)}
    return line_of(envelope("lifecycle", T0, producer="jobspool", **fields))


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    jobspool = Jobspool(tmp_path_factory.mktemp("arrays"))
    lines = [task(100, index, 60 * index, exit_code=0, cpu=120 * index) for index in (1, 2, 3)]
    lines += [task(100, index, exit_code=127, hosts="c7", **FAILED) for index in (4, 5, 6)]
    lines += [task(100, 7, signal=11, **FAILED), task(100, 8, outcome="failed", state="OUT_OF_MEMORY")]
    lines += [task(100, 9, outcome="timeout", state="TIMEOUT", signal=15)]
    lines += [remainder(100, "12-20%2", "CANCELLED", first_array_tasks="1-20%2")]
    lines += [task(200, 1), remainder(200, "0,2-99"), remainder(300, "0-999999", user="bo")]
    lines += [attempt(400 + n, 0, 60, name="<b>x", het_job_id=400, het_job_offset=n) for n in (0, 1)]
    condor = {"source": "condor", "state": "JOB_TERMINATED", "user": "cy", "workflow": "/runs/a,b"}
    lines += [attempt("500.0", 0, 60, **condor), attempt("500.1", 0, 60, outcome="failed", exit_code=2, **condor)]
    lines += [task(600, 1, user="di"), remainder(600, None, user="di")]
    take(jobspool, *lines)
    return jobspool


def text_of(jobspool, *arguments):
    return " ".join(jobspool(*arguments).stdout.decode().split())


def test_an_array_s_report_counts_each_way_of_ending(known):
    text = text_of(known, "job", "100")
    for expected in (
        "18 tasks: 5 failed, 1 timed out, 9 cancelled, 3 succeeded.",
        "3 FAILED exit code 127 (command not found) 4-6 c7",
        "1 FAILED signal 11 (SIGSEGV, a segmentation fault) 7 c1",
        "1 OUT_OF_MEMORY out of memory 8",
        "1 TIMEOUT reached the time limit 9",
        "9 CANCELLED never started 12-20",
        "6 failed tasks, give sbatch this option: --array=4-9%2",
        "15 tasks that ended without success, give sbatch this option: --array=4-9,12-20%2",
        "Run time 1m 10m 10m 100_4 9",
        "CPU efficiency 50% 50% 50% 100_1 3",
        "not counted: 2 tasks (10-11)",
    ):
        assert expected in text


def test_other_jobs_with_parts_have_no_option_to_rerun(known):
    heterogeneous, condor = text_of(known, "job", "400"), text_of(known, "job", "500")
    assert "Heterogeneous job 400 on lab 2 components: 2 succeeded." in heterogeneous and "400+1" in heterogeneous
    assert "HTCondor cluster 500 on lab 2 jobs: 1 failed, 1 succeeded." in condor and "exit code 2" in condor
    assert "--array" not in heterogeneous + condor


def test_the_pages(known, tmp_path):
    for job, text in {300: b"1,000,000", 400: b"&lt;b&gt;x", 500: b"/runs/a,b"}.items():
        assert text in known("job", job, "--html", "-").stdout
    known("job", "100", "--html", tmp_path / "page.html")
    with running_browser() as browser, opened(browser, tmp_path / "page.html") as page:
        assert "--array=4-9%2" in page.inner_text("body")


def test_pending_tasks_are_rows(known):
    full_ids = [f"200_{index}" for index in range(100)]
    assert [row["full_id"] for row in known.rows("job", "200")] == full_ids
    listed = known.rows("jobs", "-u", "ann", "--sort", "full_id")
    assert [row["full_id"] for row in listed if row["full_id"].startswith("200_")] == full_ids
    assert "99 PENDING Priority 0,2-99" in text_of(known, "job", "200")


@pytest.mark.parametrize(("job", "outcome"), [("200_0", "pending"), ("300_999999", "pending"), ("100_15", "cancelled")])
def test_a_task_that_never_started_is_found_with_its_array_s_lifecycle(known, job, outcome):
    (run,) = scheduled_attempts(Site(known.root).archive, job, Query())
    assert (run.full_id, run.outcome, run.lifecycle.job_id) == (job, outcome, job[:3])
    assert [row["full_id"] for row in known.rows("job", job)] == [job]


@pytest.mark.parametrize("job", ["200_100", "100_10", "600_2", "200+3"])
def test_other_tasks_are_not_found(known, job):
    assert "not found" in known("job", job, code=1).stderr


def test_a_million_pending_tasks_are_counted_without_being_listed(known):
    assert {row["user"]: row["jobs"] for row in known.rows("jobs", "--by", "user")} == {
        "ann": 120,
        "bo": 1_000_000,
        "cy": 2,
        "di": 2,
    }
    assert [row["full_id"] for row in known.rows("jobs", "--sort", "-user", "-u", "bo", "--limit", "2")] == [
        "300_0",
        "300_1",
    ]
    assert "1,000,000 tasks: 1,000,000 pending." in text_of(known, "job", "300")


def test_the_tables_count_each_task_once(root, monkeypatch):
    monkeypatch.setattr(update, "_FEW_JOBS", -1)  # so that the rows come only from the tables
    site = Site(root)
    site.now = T0 + 900

    def outcomes_after(*lines):
        site.take(*lines)
        site.collect()
        site.assert_tables_are_right((0, 300))
        rows = site.rows()
        sums = Sums(Calendar(Query()), ["user"])
        Listing(site.archive, Query(), JobFilter()).add_to(sums)
        assert [total.jobs for total in sums.result().values()] == [len(rows)]
        return sorted((row.full_id, row.outcome) for row in rows)

    assert outcomes_after(remainder(10, "1-3")) == [(f"10_{index}", "pending") for index in (1, 2, 3)]
    # The task's own record comes before the array's next one.
    assert outcomes_after(task(10, 1)) == [("10_1", "succeeded"), ("10_2", "pending"), ("10_3", "pending")]
    cancelled = outcomes_after(remainder(10, "1-3", "CANCELLED", revision=1))
    assert cancelled == [("10_1", "succeeded"), ("10_2", "cancelled"), ("10_3", "cancelled")]


def test_samples_under_the_array_s_id_are_those_of_its_last_task(jobspool):
    take(jobspool, remainder(10, "1-3"), *steady("c1", 10, 0, 600))
    assert [row["full_id"] for row in jobspool.rows("jobs") if row["samples"]] == ["10_3"]


@pytest.mark.parametrize(
    ("job", "job_ids"),
    [
        ("100", [100, *range(102, 111)]),
        ("0100_04", [105]),
        ("105", [105]),
        ("100_15", [100]),
        ("100_[45]", [105, 106]),
        ("400+1,500", [401, "500.0", "500.1"]),
        ("40?", [400, 401]),
        ("100_10", []),
    ],
)
def test_lifecycle_takes_the_ids_that_job_takes(known, job, job_ids):
    assert sorted(row["job_id"] for row in known.rows("lifecycle", "--job", job)) == list(map(str, job_ids))


def test_a_summary_counts_slurm_s_tasks_as_jobs(known):
    rows = known.rows("lifecycle", "--job", "100", "--summary")
    sums = {name: sum(row[name] for row in rows) for name in ("nodes", "jobs", "attempts", "failed", "cancelled")}
    assert sums == {"nodes": 18, "jobs": 18, "attempts": 18, "failed": 5, "cancelled": 9}


def test_jobs_shows_slurm_s_state_and_the_exit(known):
    text = text_of(known, "jobs", "--outcome", "failed", "-o", "job,state,exit,waited,nodes")
    for row in ("100_4 FAILED 127 30s c7", "100_7 FAILED SIGSEGV", "100_8 OUT_OF_MEMORY -", "500.1 failed 2"):
        assert row in text


def test_jobs_of_a_workflow(known):
    assert [row["job_id"] for row in known.rows("jobs", "--workflow", "/runs/*")] == ["500.0", "500.1"]
    archive = Archive(known.root, known.config)
    assert [row["workflow"] for row in archive.jobs(workflow="/runs/a,b")] == ["/runs/a,b"] * 2
    assert not list(archive.jobs(workflow="/runs/a"))


def test_a_task_that_started_after_the_last_list_of_pending_tasks_counts_once(jobspool):
    take(jobspool, task(100, 5), remainder(100, "5-10", "CANCELLED"))
    assert sum(row["jobs"] for row in jobspool.rows("lifecycle", "--job", "100", "--summary")) == 6
    assert len(jobspool.rows("lifecycle", "--job", "100_5")) == 1


def test_a_requeued_task_has_the_state_of_its_last_attempt(jobspool):
    waiting = remainder(100, None, id="again", job_id="102", attempt=2, array_task_id=1)
    take(
        jobspool, attempt(102, -600, -60, array_job_id=100, array_task_id=1, outcome="requeued"), waiting, task(100, 2)
    )
    text = text_of(jobspool, "job", "100")
    assert "1 succeeded, 1 pending" in text and "Priority" in text and "Last end" not in text


def test_an_array_of_which_one_task_is_left_is_still_an_array(jobspool):
    take(jobspool, attempt(100, 0, 60, array_job_id=100, array_task_id=5, first_array_tasks="1-5"))
    assert "Once pending, but not counted: 4 tasks" in text_of(jobspool, "job", "100")
    assert "Why it ended" in text_of(jobspool, "job", "100_5")


def test_a_workflow_can_be_given_as_any_path(known):
    assert len(known.rows("jobs", "--workflow", "/runs/./a,b/")) == 2

"""In a Slurm federation, a job that another cluster took is not a job of this one."""

import pytest

from tests.collector.jobs import generated_records as generated
from tests.odd.archives import InProcess
from tests.support import T0, envelope, iso


def row(seconds, state, submit, job=7, **more):
    fields = {"job_id": job, "job_state": state, "user_name": "ann", "submit_time": iso(T0 + submit), **more}
    return envelope("jobs", T0 + seconds, slurm_jobs=[fields])


def waiting(seconds, **more):
    return generated.attempt(7, seconds, None, outcome="pending", state="PENDING", start_time=None, **more)


REVOKED_ROW = row(300, "REVOKED", 5, start_time=iso(T0 + 100), end_time=iso(T0 + 300), nodes=["far1"])
HISTORIES = {
    "lifecycle": [generated.attempt(7, 100, 300, outcome="revoked", state="REVOKED")],
    "older-lifecycle": [generated.attempt(7, 100, 300, outcome="cancelled", state="REVOKED")],
    "rows": [row(60, "PENDING", 5), REVOKED_ROW],
    "rows-of-two-submit-times": [row(60, "PENDING", 0), REVOKED_ROW],
    "lifecycle-then-row": [waiting(60), REVOKED_ROW],
}


@pytest.fixture
def command(tmp_path):
    return InProcess(tmp_path)


@pytest.mark.parametrize("history", HISTORIES)
def test_a_revoked_job_is_explained_and_not_counted(command, history):
    command.seal(generated.attempt(8, 0, 900), *HISTORIES[history])
    assert [job["job_id"] for job in command.rows("jobs")] == ["8"]
    assert command.rows("jobs", "--to", iso(T0 + 90), "--outcome", "pending") == []
    assert [(total["jobs"], total["core_hours"]) for total in command.rows("jobs", "--by", "user")] == [(1, 1)]
    assert "<dt>Attempts</dt><dd>1</dd>" in command("report", "--from", iso(T0), "--html", "-")
    assert "another cluster of the federation took it" in command("job", 7)
    assert [(job["outcome"], job["core_hours"]) for job in command.rows("job", 7)] == [("revoked", None)]


def test_what_ran_here_before_and_what_waits_here_after_still_count(command):
    ran = generated.attempt(7, 0, 60, outcome="requeued", state="REQUEUED")
    command.seal(ran, generated.attempt(7, 100, 300, outcome="revoked", state="REVOKED", attempt=2))
    assert [job["outcome"] for job in command.rows("job", 7)] == ["revoked"]
    command.seal(waiting(900, attempt=3))
    assert [job["outcome"] for job in command.rows("jobs")] == ["requeued", "pending"]


def test_lifecycle_selects_and_sums_up_revoked_attempts(command):
    command.seal(generated.attempt(8, 0, 900), *HISTORIES["lifecycle"])
    assert [attempt["job_id"] for attempt in command.rows("lifecycle", "--outcome", "revoked")] == ["7"]
    (summary,) = command.rows("lifecycle", "--summary")
    assert (summary["succeeded"], summary["revoked"], summary["wasted_run_seconds"]) == (1, 1, 0)

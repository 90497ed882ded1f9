"""Arrays on a real cluster."""

import re
from collections import Counter

from tests.support import wait_for


def report(head, job):
    return " ".join(head("job", job).stdout.decode().split())


def test_the_suggested_option_reruns_exactly_the_failures(cluster):
    head = cluster.jobspool("failures")
    script = "case $SLURM_ARRAY_TASK_ID in 2|3|4) exit 3;; 7) kill -SEGV $$;; esac"
    array = cluster.submit(script, "--array=0-8")
    cluster.wait(array, "COMPLETED", "FAILED")
    head("collect")
    text = report(head, array)
    assert "9 tasks: 4 failed, 5 succeeded." in text and "3 FAILED exit code 3 2-4" in text and "SIGSEGV" in text
    assert Counter(row["outcome"] for row in head.rows("lifecycle", "--job", array)) == {"failed": 4, "succeeded": 5}

    again = cluster.submit("true", re.search(r"option: (\S+)", text)[1])
    cluster.wait(again, "COMPLETED")
    head("collect")
    assert [row["full_id"] for row in head.rows("job", again)] == [f"{again}_{index}" for index in (2, 3, 4, 7)]


def test_the_pending_tasks_of_a_throttled_array_count_until_and_after_they_are_cancelled(cluster):
    head = cluster.jobspool("throttled")
    array = cluster.submit("sleep 300", "--array=1-100%2", "--job-name=throttled")
    wait_for(lambda: len(cluster.run("squeue", "-h", "-t", "R", "-j", str(array)).splitlines()) == 2, "two tasks")

    def check(outcomes, outcome_of_task):
        head("collect", "--flush")
        rows = head.rows("jobs", "--name", "throttled")
        assert Counter(row["outcome"] for row in rows) == outcomes
        assert {row["full_id"] for row in rows} == {f"{array}_{index}" for index in range(1, 101)}
        assert [row["jobs"] for row in head.rows("jobs", "--name", "throttled", "--by", "user")] == [100]
        assert [row["outcome"] for row in head.rows("job", f"{array}_50")] == [outcome_of_task]

    check({"running": 2, "pending": 98}, "pending")
    cluster.run("scancel", str(array))
    cluster.wait(array, "CANCELLED")
    check({"cancelled": 100}, "cancelled")
    text = report(head, array)
    assert "98 CANCELLED never started 3-100" in text and "option: --array=1-100%2" in text

"""Job IDs that were used more than once, and clusters that have several names."""

import pytest

from tests.collector.jobs.generated_records import (
    attempt,
    report,
    steady,
    take,
)
from tests.support import T0, envelope, iso, line_of

DAY = 86400
LATER = 200 * DAY


def tasks(array, start, user, first_id, count=2):
    return [
        attempt(first_id + task, start + 70 * task, start + 600, user=user, array_job_id=array, array_task_id=task)
        for task in range(count)
    ]


@pytest.mark.parametrize("old_user", ["ann", "bob"])
@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([attempt(60, LATER, LATER + 600)], ["60"]),
        (tasks(60, LATER, "ann", 60), ["60_0", "60_1"]),
        (tasks(59, LATER, "ann", 59), ["59_1"]),
        ([attempt(60 + n, LATER, LATER + 600, het_job_id=60, het_job_offset=n) for n in (0, 1)], ["60+0", "60+1"]),
    ],
    ids=["a plain job", "a smaller array", "a task of another array", "a heterogeneous job"],
)
def test_only_the_last_use_of_an_id_is_shown(jobspool, old_user, new, expected):
    take(jobspool, *tasks(60, 0, old_user, 60, count=4), *new)
    assert [row["full_id"] for row in jobspool.rows("job", 60)] == expected
    assert len(jobspool.rows("job", 60, "--to", iso(T0 + DAY))) == 4


def test_an_array_whose_tasks_wait_or_are_requeued_for_days_is_one_use(jobspool):
    late = attempt(62, 5 * DAY, 5 * DAY + 60, wait=5 * DAY, array_job_id=60, array_task_id=2)
    again = attempt(60, 9 * DAY, 9 * DAY + 60, attempt=2, array_job_id=60, array_task_id=0)
    take(jobspool, *tasks(60, 0, "ann", 60), late, again)
    assert [(row["full_id"], row["attempt"]) for row in jobspool.rows("job", 60)] == [
        ("60_0", 2),
        ("60_1", 1),
        ("60_2", 1),
    ]


def sonar_row(start, user, cluster="lab"):
    row = {"job_id": 7, "job_state": "COMPLETED", "user_name": user, "nodes": ["c1"], "requested_cpus": 4}
    row |= {"submit_time": iso(T0 + start - 30), "start_time": iso(T0 + start), "end_time": iso(T0 + start + 600)}
    return line_of(envelope("jobs", T0 + start + 600, cluster=cluster, slurm_jobs=[row]))


def test_sonars_rows_of_another_job_with_the_same_id_are_kept(jobspool):
    rows = [sonar_row(0, "bob"), sonar_row(LATER, "ann"), sonar_row(2 * LATER, "cy")]
    take(jobspool, *rows, attempt(7, LATER, LATER + 600))
    assert [row["user"] for row in jobspool.rows("jobs")] == ["bob", "ann", "cy"]


def test_a_job_under_two_names_of_its_cluster_counts_once(jobspool):
    jobspool.configure('[aliases]\nold = "lab"')
    from_hooks = attempt(7, 2, 602, had=None, wait=0, state=None, outcome="unknown", cluster="old", id="hooks")
    readings = [line.replace(b'"lab"', b'"old"') for line in steady("c1", 7, 0, 600, 4)]
    take(jobspool, attempt(7, 0, 600), from_hooks, sonar_row(0, "ann", "old"), *readings)
    row = report(jobspool, 7)
    assert (row["cluster"], row["attempts"], row["cpu_efficiency"]) == ("lab", 1, 1)


def test_a_node_that_changes_its_clusters_name_within_an_hour_loses_no_sample(jobspool):
    jobspool.configure('[aliases]\nold = "lab"')
    readings = list(steady("c1", 7, 0, 1200, 4))
    readings[:10] = [line.replace(b'"lab"', b'"old"') for line in readings[:10]]
    row = report(jobspool, 7, attempt(7, 0, 1200), *readings)
    assert (row["samples"], row["coverage"]) == (20, 1)


def test_samples_under_an_alias_are_not_called_missing(jobspool):
    jobspool.configure('[aliases]\nold = "lab"')
    readings = [line.replace(b'"lab"', b'"old"') for line in steady("c1", 7, -60, 3540, skip=range(600, 900))]
    states = line_of(envelope("cluster", T0, slurm=True, nodes=[{"names": ["c1"], "states": ["MIXED"]}]))
    row = report(jobspool, 7, attempt(7, 0, 3540, cpu=5), states, *readings)
    assert row["missing"] == ["No samples from c1 for 5m: its agent was silent."]
    (covered,) = jobspool.rows("coverage", code=None)
    assert (covered["cluster"], covered["node"], covered["missing"], covered["late"]) == ("lab", "c1", 5, 0)


def test_a_job_that_runs_while_its_cluster_is_renamed_keeps_its_end(jobspool):
    jobspool.configure('[aliases]\nold = "lab"')
    row = report(jobspool, 7, attempt(7, 0, None, cluster="old", revision=2), attempt(7, 0, 600, revision=1))
    assert (row["outcome"], row["run_seconds"]) == ("succeeded", 600)

"""Faults that are dated just outside a job's run, from generated records."""

import pytest

from tests.collector.jobs.generated_records import attempt, process, report, sample, steady, take
from tests.support import T0, envelope, line_of

OWN_KILL = {"kind": "oom", "job_id": "1", "raw": "oom-kill:constraint=CONSTRAINT_MEMCG"}
OTHER_JOBS_KILL = OWN_KILL | {"job_id": "2"}
SAMPLED_PROCESS = {"kind": "memory_failure", "decoded": {"pid": 9}}
OTHER_PROCESS = {"kind": "memory_failure", "decoded": {"pid": 77}}
NO_PROCESS = {"kind": "mce"}
#: The run fills one hour, so a fault outside it is in another hour's files.
START, END = 3600, 7199


def fault(seconds, fields):
    return line_of(envelope("hardware", T0 + seconds, producer="jobspool", node="c1", severity="fatal", **fields))


def failed_job(**more):
    return [attempt(1, START, END, outcome="failed", state="FAILED", **more), *steady("c1", 1, START, END)]


@pytest.mark.parametrize(
    ("fields", "seconds", "is_listed", "advice"),
    [
        (OWN_KILL, END + 1, True, "out_of_memory"),
        (OWN_KILL, END + 29, True, "out_of_memory"),
        (OWN_KILL, END + 30, False, None),
        (OWN_KILL, START - 30, True, "out_of_memory"),
        (OWN_KILL, START - 31, False, None),
        (OTHER_JOBS_KILL, END + 1, False, None),
        (SAMPLED_PROCESS, END + 20, True, "hardware_error"),
        (OTHER_PROCESS, END + 20, False, None),
        (NO_PROCESS, END + 1, True, None),
        (NO_PROCESS, END + 2, False, None),
        (NO_PROCESS, START - 1, False, None),
    ],
)
def test_a_fault_that_hit_the_job_counts_although_the_clocks_differ(jobspool, fields, seconds, is_listed, advice):
    row = report(jobspool, 1, *failed_job(), fault(seconds, fields))
    assert len(row["hardware"]) == is_listed
    assert next((kind for kind in row["advice"] if kind in ("out_of_memory", "hardware_error")), None) == advice


def test_a_requeued_job_is_not_given_the_kill_of_its_previous_attempt(jobspool):
    row = report(jobspool, 1, *failed_job(attempt=2), fault(START - 10, OWN_KILL))
    assert row["hardware"] == [] and "out_of_memory" not in row["advice"]


@pytest.mark.parametrize(("seconds", "count"), [(END + 1, 1), (END + 2, 0), (END + 19, 0)])
def test_a_requeued_attempt_is_not_given_the_kill_of_the_next(jobspool, seconds, count):
    first = attempt(1, START, END, outcome="requeued", state="PREEMPTED")
    second = attempt(1, END + 10, END + 20, outcome="failed", state="OUT_OF_MEMORY", attempt=2)
    take(jobspool, first, second, fault(seconds, OWN_KILL))
    (row,) = jobspool.rows("job", 1, "--attempt", 1)
    assert len(row["hardware"]) == count


@pytest.mark.parametrize(("seconds", "count"), [(600 + 89, 1), (600 + 90, 0)])
def test_a_job_known_only_from_samples_has_the_kill_after_its_last_sample(jobspool, seconds, count):
    take(jobspool, *steady("c1", 1, 0, 600), *steady("c1", None, 600, 1200), fault(seconds, OWN_KILL))
    (row,) = jobspool.rows("job", 1)
    assert len(row["hardware"]) == count


@pytest.mark.parametrize(("seconds", "count"), [(3000 + 329, 1), (3000 + 330, 0)])
def test_the_margin_after_the_last_sample_follows_the_nodes_own_interval(jobspool, seconds, count):
    samples = [sample("c1", time, {1: [process(9, time)]} if time <= 3000 else {}) for time in range(300, 6000, 300)]
    take(jobspool, *samples, fault(seconds, OWN_KILL))
    (row,) = jobspool.rows("job", 1)
    assert len(row["hardware"]) == count


@pytest.mark.parametrize(
    ("fields", "seconds", "count"),
    [
        (OWN_KILL, 600 - 90, 1),
        (OWN_KILL, 600 - 91, 0),
        (SAMPLED_PROCESS, 600 - 30, 1),
        (SAMPLED_PROCESS, 600 - 31, 0),
    ],
)
def test_well_before_the_first_sample_only_a_kill_that_names_the_job_counts(jobspool, fields, seconds, count):
    take(jobspool, *steady("c1", 2, 0, 540), *steady("c1", 1, 540, 1200), fault(seconds, fields))
    (row,) = jobspool.rows("job", 1)
    assert len(row["hardware"]) == count


@pytest.mark.parametrize(
    ("fields", "seconds", "jobs"),
    [
        (OWN_KILL, END + 29, ["1"]),
        (OWN_KILL, END + 30, []),
        (OWN_KILL, START - 30, ["1"]),
        (NO_PROCESS, END + 1, ["1", "2"]),
        (NO_PROCESS, END + 2, ["2"]),
        (NO_PROCESS, START - 1, ["2"]),
    ],
)
def test_the_summary_of_faults_allows_for_the_clocks_too(jobspool, fields, seconds, jobs):
    take(jobspool, *failed_job(), attempt(2, 0, 2 * END), fault(seconds, fields))
    assert [row["jobs"] for row in jobspool.rows("hardware")] == [jobs]

"""The CPU time and the CPUs that a job held, from generated records."""

import pytest

from tests.collector.jobs.generated_records import (
    GIB,
    attempt,
    hours,
    period,
    process,
    report,
    sample,
    slurm_nodes,
    steady,
    steady_cgroup,
    step,
)
from tests.support import T0, iso

HOUR = 3600


@pytest.mark.parametrize(
    "usage",
    [{"tres_usage": "cpu=07:50:00,mem=9G"}, {"ave_cpu_seconds": 7050, "tasks": 4}],
    ids=["TRES usage", "AveCPU"],
)
def test_zero_cpu_time_gives_way_to_the_other_totals(jobspool, usage):
    steps = [step("batch", 0, HOUR, user_cpu_seconds=0, max_rss_kb=GIB, **usage)]
    row = report(jobspool, 1, attempt(1, 0, HOUR, had="cpu=8", cpu=0, steps=steps))
    assert (row["cpu_efficiency"], row["advice"]) == (0.9792, {})


@pytest.mark.parametrize(
    "more",
    [
        {"cpu": 45 * HOUR},
        {"cpu": 0, "steps": [step("0", ave_cpu_seconds=500, max_rss_kb=5, tasks=None)]},
        {"cpu": 1, "state": "NODE_FAIL", "steps": [step("batch", user_cpu_seconds=1, max_rss_kb=5), step("0")]},
        {"cpu": 1, "steps": [step("batch", user_cpu_seconds=1, max_rss_kb=5), step("0")]},
        {"cpu": 0, "steps": [step("batch", user_cpu_seconds=0, tres_usage="cpu=00:00:00,mem=40G")]},
    ],
    ids=["impossible", "no total", "lost with its node", "a step without usage", "memory without CPU time"],
)
def test_accounting_that_cannot_be_right_is_unmeasured(jobspool, more):
    row = report(jobspool, 1, attempt(1, 0, 1800, had="cpu=2", **more))
    assert (row["cpu_efficiency"], hours(row, "core"), row["advice"]) == (None, [1, 0, 0, 1], {})
    assert "accounting" in row["missing"][0] or "implausible" in row["missing"][0]


def test_impossible_accounting_gives_way_to_the_samples(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 600, cpu=45 * HOUR), *steady("c1", 1, 0, 600, 3))
    assert (row["cpu_source"], row["cpu_efficiency"]) == ("samples", 0.75)


def test_a_job_that_is_not_confined_can_use_more_than_it_held(jobspool):
    row = report(jobspool, 1, attempt(1, 0, HOUR, had="cpu=1", cpu=8 * HOUR), slurm_nodes(0, "c1", cpus=16))
    assert (row["busy_cores"], row["cpu_efficiency"], hours(row, "core")) == (8, 1, [1, 1, 0, 0])
    assert any("more than it was allocated" in note for note in row["missing"])


def test_samples_beyond_the_nodes_cpus_are_not_used(jobspool):
    readings = (sample("c1", t, {1: [process(9, 50 * t)]}, cpus=[t] * 4) for t in range(60, 601, 60))
    row = report(jobspool, 1, attempt(1, 0, 600), *readings)
    assert row["cpu_efficiency"] is None and any("more CPU time than the node" in note for note in row["missing"])


@pytest.mark.parametrize("threads", [None, 2])
def test_the_other_thread_of_a_busy_core_is_not_wasted(jobspool, threads):
    job = attempt(1, 0, HOUR, had="cpu=2", requested_resources="cpu=1", cpu=HOUR)
    row = report(jobspool, 1, job, slurm_nodes(0, "c[1-2]", threads_per_core=threads))
    assert (row["cores"], row["usable_cores"], row["cpu_efficiency"]) == (2, 1, 1)
    assert (hours(row, "core"), row["advice"]) == ([2, 2, 0, 0], {})


@pytest.mark.parametrize(("cpus", "threads"), [(2, 1), (64, 2)])
def test_whole_cores_beyond_the_request_are_wasted_but_the_request_is_not_repeated(jobspool, cpus, threads):
    job = attempt(1, 0, HOUR, had=f"cpu={cpus}", requested_resources="cpu=1", cpu=HOUR)
    row = report(jobspool, 1, job, slurm_nodes(40 * 24 * HOUR, "c1", threads_per_core=threads))
    assert hours(row, "core") == [cpus, 1, cpus - 1, 0]
    assert "It requested only 1 CPU" in row["advice"]["one_core"] and "Request" not in row["advice"]["one_core"]


def test_a_resized_job_held_each_size_for_its_time(jobspool):
    periods = [period(0, 3000, "cpu=48", "c[1-3]"), period(3000, HOUR, "cpu=16")]
    job = attempt(1, 0, HOUR, "c[1-3]", "cpu=16", periods=periods)
    readings = [*steady("c1", 1, 0, HOUR, 8), *steady("c2", 1, 0, 3000, 8), *steady("c3", 1, 0, 3000, 8)]
    row = report(jobspool, 1, job, *readings, *steady("c2", None, 3000, HOUR))
    assert (row["cores"], row["coverage"], row["cpu_efficiency"], row["advice"]) == (48, 1, 0.5, {})
    assert hours(row, "core") == pytest.approx([42.667, 21.333, 21.333, 0], abs=0.001)
    assert jobspool.rows("jobs", "--from", iso(T0 + 3000))[0]["core_hours"] == 2.6667
    text = jobspool("job", 1).stdout.decode()
    assert "48 CPUs for 50m, then 16 CPUs for 10m" in text and "21.3 of a mean of 42.7 CPUs busy" in text


def test_a_condor_run_without_usage_is_unmeasured(jobspool):
    runs = [period(0, HOUR, "cpu=2"), period(2 * HOUR, 3 * HOUR, "cpu=2", user_cpu_seconds=5400, peak_memory_kb=GIB)]
    row = report(jobspool, "4.0", attempt("4.0", 0, 3 * HOUR, had="cpu=2,mem=16G", source="condor", periods=runs))
    assert (row["run_seconds"], row["busy_cores"], hours(row, "core")) == (2 * HOUR, 1.5, [4, 1.5, 0.5, 2])
    assert (row["peak_memory_kb"], row["advice"]) == (GIB, {})


def test_the_processes_of_a_dag_node_run_side_by_side(jobspool):
    runs = [period(0, HOUR, "cpu=2,mem=8G", user_cpu_seconds=HOUR, peak_memory_kb=6 * GIB)] * 4
    row = report(jobspool, "4.0", attempt("4.0", 0, HOUR, had="cpu=8,mem=32G", source="jobstate", periods=runs))
    assert (row["run_seconds"], row["busy_cores"], hours(row, "core"), row["advice"]) == (HOUR, 4, [8, 4, 4, 0], {})


def test_a_held_condor_job_is_pending_and_holds_nothing(jobspool):
    held = attempt("4.0", 0, None, source="condor", outcome="pending", periods=[period(0, 1800, "cpu=4")])
    row = report(jobspool, "4.0", held, *steady("c9", None, 0, 2 * HOUR))
    assert (row["outcome"], row["run_seconds"], row["core_hours"]) == ("pending", 1800, 2)


def test_condor_advice_uses_condors_words(jobspool):
    runs = [period(0, HOUR, "cpu=8,mem=16G", user_cpu_seconds=HOUR, peak_memory_kb=700 << 10)]
    advice = report(jobspool, "4.0", attempt("4.0", 0, HOUR, had="cpu=8,mem=16G", source="condor", periods=runs))[
        "advice"
    ]
    assert "request_cpus = 1" in advice["one_core"] and "request_memory = 875M" in advice["excess_memory"]


def test_what_release_0_1_stored_as_a_signal_or_an_account_is_corrected(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 600, signal=125, account="(null)"))
    assert (row["signal"], row["account"]) == (None, None)


@pytest.mark.parametrize(("node_busy", "kind"), [(1.0, "cpu_contention"), (0.1, "one_core")])
def test_a_job_on_a_saturated_node_is_not_told_to_shrink(jobspool, node_busy, kind):
    readings = (sample("c1", t, {1: [process(9, t)]}, cpus=[int(t * node_busy)] * 16) for t in range(60, 601, 60))
    assert list(report(jobspool, 1, attempt(1, 0, 600, had="cpu=4"), *readings)["advice"]) == [kind]


@pytest.mark.parametrize(
    ("stalls", "kind", "words"),
    [
        ({"cpu_stall_seconds": 0.7}, "cpu_contention", "waited for a CPU for 70%"),
        ({"cpu_stall_seconds": 0, "io_stall_seconds": 0.6}, "low_cpu", "waited for disk I/O for 60%"),
        ({}, "low_cpu", "do not show what it was waiting for"),
    ],
)
def test_the_cause_of_waiting_is_named_only_with_evidence(jobspool, stalls, kind, words):
    row = report(jobspool, 1, attempt(1, 0, 600, had="cpu=1"), *steady_cgroup("c1", 1, 0, 600, 0.3, **stalls))
    assert list(row["advice"]) == [kind] and words in row["advice"][kind]


def test_nodes_that_accounting_never_saw_are_unmeasured(jobspool):
    steps = [step("batch", 0, HOUR, user_cpu_seconds=32 * HOUR, max_rss_kb=GIB)]
    row = report(jobspool, 1, attempt(1, 0, HOUR, "c[1-4]", "cpu=128", steps=steps))
    assert (hours(row, "core"), row["advice"]) == ([128, 32, 0, 96], {})
    assert "only the first node" in row["missing"][0]


@pytest.mark.parametrize(("memory", "warned"), [(60 * GIB, True), (GIB, False)])
def test_advice_on_fewer_cpus_protects_the_memory(jobspool, memory, warned):
    row = report(jobspool, 1, attempt(1, 0, 600, had="cpu=16,mem=64G"), *steady_cgroup("c1", 1, 0, 600, 1, memory))
    assert ("--mem" in row["advice"]["one_core"]) == warned


def test_a_job_that_failed_is_not_told_to_shrink(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 240, had="cpu=64", cpu=240, outcome="failed", state="FAILED"))
    assert (row["advice"], row["suggested_request"]) == ({}, None)


def test_a_larger_condor_slot_is_not_taken_for_threads(jobspool):
    runs = [period(0, HOUR, "cpu=8", user_cpu_seconds=4 * HOUR)]
    job = attempt("4.0", 0, HOUR, had="cpu=8", requested_resources="cpu=4", source="condor", periods=runs)
    assert report(jobspool, "4.0", job)["cpu_efficiency"] == 0.5


def test_a_sleeping_job_on_a_saturated_node_is_idle(jobspool):
    readings = (sample("c1", t, {1: [process(9, 0)]}, cpus=[t] * 16) for t in range(60, 601, 60))
    assert list(report(jobspool, 1, attempt(1, 0, 600, had="cpu=4"), *readings)["advice"]) == ["idle"]

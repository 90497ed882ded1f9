"""Peak memory and the advice on it, from generated records."""

import pytest

from tests.collector.jobs.generated_records import (
    GIB,
    attempt,
    cgroup,
    own_record,
    report,
    slurm_nodes,
    steady,
    steady_cgroup,
    step,
)

BIG = "cpu=1,mem=32G"


def test_the_extern_step_counts(jobspool):
    steps = [step("batch", max_rss_kb=5 << 10), step("extern", max_rss_kb=28 * GIB)]
    row = report(jobspool, 1, attempt(1, 0, 600, had=BIG, cpu=600, steps=steps))
    assert (row["peak_memory_kb"], row["advice"]) == (28 * GIB, {})


def test_steps_that_may_have_overlapped_get_no_smaller_request(jobspool):
    steps = [step("batch", max_rss_kb=8 * GIB), step("extern", max_rss_kb=8 * GIB)]
    assert report(jobspool, 1, attempt(1, 0, 600, had=BIG, cpu=600, steps=steps))["advice"] == {}


def test_impossible_memory_is_unknown(jobspool):
    job = attempt(1, 0, 600, had=BIG, cpu=600, steps=[step("batch", max_rss_kb=4000 * GIB)])
    row = report(jobspool, 1, job, slurm_nodes(0, "c1", memory_kb=256 * GIB))
    assert (row["peak_memory_kb"], row["memory_efficiency"]) == (None, None) and "implausible" in row["missing"][0]


@pytest.mark.parametrize("highest", ["cgroup", "samples", "accounting"])
def test_the_suggested_memory_is_above_what_every_source_saw(jobspool, highest):
    peaks = dict.fromkeys(("cgroup", "samples", "accounting"), GIB) | {highest: 8 * GIB}
    job = attempt(1, 0, 600, had=BIG, cpu=600, steps=[step("batch", max_rss_kb=peaks["accounting"])])
    readings = [*steady_cgroup("c1", 1, 0, 600, 1, peaks["cgroup"]), *steady("c1", 1, 0, 600, 1, peaks["samples"])]
    assert report(jobspool, 1, job, *readings)["advice"]["excess_memory"].endswith("Request --mem=10G.")


def test_memory_that_came_with_the_node_was_not_requested(jobspool):
    job = attempt(1, 0, 600, had="cpu=1,mem=256G", requested_resources="cpu=1,mem=2G")
    assert report(jobspool, 1, job, *steady_cgroup("c1", 1, 0, 600))["advice"] == {}


def test_a_job_that_failed_early_gets_no_size_to_request(jobspool):
    job = attempt(1, 0, 600, had=BIG, outcome="failed", state="FAILED")
    row = report(jobspool, 1, job, *steady_cgroup("c1", 1, 0, 600))
    assert (row["advice"], row["suggested_request"]) == ({}, None)


def kill(raw, **more):
    fields = {"node": "c1", "kind": "oom", "severity": "fatal", "raw": raw, "log": "kern.log", "decoded": {"pid": 9}}
    return own_record("hardware", 590, **(fields | more))


@pytest.mark.parametrize(
    ("evidence", "kind", "words"),
    [
        (kill("oom-kill:constraint=CONSTRAINT_NONE,global_oom", job_id="1"), "node_out_of_memory", "whole node c1"),
        (kill("Out of memory: Killed process 9 (a.out)"), "node_out_of_memory", "whole node c1"),
        (kill("oom-kill:constraint=CONSTRAINT_MEMCG", job_id="1"), "out_of_memory", "reached its memory limit"),
        (kill("oom-kill:CONSTRAINT_MEMCG,oom_memcg=/slurm,", job_id="1"), "node_out_of_memory", "whole node c1"),
        (kill("oom-kill:constraint=CONSTRAINT_MEMORY_POLICY", job_id="1"), "node_out_of_memory", "NUMA nodes"),
        (kill("Killed process 9 (a.out)", job_id="1"), "out_of_memory", "do not say whether"),
        (cgroup("c1", 595, 1, oom_kills=1, limit_ooms=0), "node_out_of_memory", "whole node c1"),
        (cgroup("c1", 595, 1, oom_kills=1, limit_ooms=1), "out_of_memory", "reached its memory limit"),
        (kill("MCE: Killing a.out:9", kind="memory_failure"), "hardware_error", "the site's fault"),
    ],
)
def test_a_kill_is_put_down_to_its_real_cause(jobspool, evidence, kind, words):
    job = attempt(1, 0, 600, had=BIG, outcome="failed", state="FAILED")
    row = report(jobspool, 1, job, evidence, *steady("c1", 1, 0, 600, 1, 8 * GIB))
    advice, cause = row["advice"], row["explanation"][0]
    assert (cause["kind"], cause["site_fault"]) == (kind, "the site's fault" in cause["text"])
    assert ("Hardware errors" in jobspool("job", 1).stdout.decode()) == (kind == "hardware_error")
    assert list(advice) == [kind] and words in advice[kind]
    assert ("Request more" in advice[kind]) == ("reached its" in words)


def test_the_kill_of_another_process_is_listed_but_not_blamed(jobspool):
    other = kill("Out of memory: Killed process 77 (b)", decoded={"pid": 77})
    row = report(jobspool, 1, attempt(1, 0, 600, had="cpu=1"), other, *steady("c1", 1, 0, 600))
    assert (len(row["hardware"]), row["advice"]) == (1, {})


def test_a_step_on_one_of_several_nodes_sets_the_least_to_request(jobspool):
    steps = [step("0", hosts=["c1"], tasks=8, ave_rss_kb=6 * GIB, max_rss_kb=6 * GIB, user_cpu_seconds=2400)]
    readings = [line for n in range(1, 5) for line in steady_cgroup(f"c{n}", 1, 0, 600)]
    row = report(jobspool, 1, attempt(1, 0, 600, "c[1-4]", "cpu=4,mem=800G", steps=steps), *readings)
    assert "--mem=60G" in row["advice"]["excess_memory"]


def test_swapped_memory_counts_for_advice(jobspool):
    readings = (cgroup("c1", t, 1, cpu_seconds=t, memory_kb=GIB, swap_kb=20 * GIB) for t in range(60, 601, 60))
    assert report(jobspool, 1, attempt(1, 0, 600, had=BIG), *readings)["advice"] == {}


def test_a_run_whose_end_was_not_measured_gets_no_size_to_request(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 1000, had=BIG), *steady_cgroup("c1", 1, 0, 600))
    assert "--mem" not in row["advice"]["excess_memory"]

"""GPU loads and the GPUs that a job held, from generated records."""

import pytest

from collector.archive.reader import Archive
from collector.cluster.overview import overview_of
from collector.jobs.one_job import find_jobs
from collector.jobs.series import series_of
from spool.query import Query
from spool.store import Store
from tests.collector.jobs.generated_records import (
    GIB,
    attempt,
    hours,
    own_record,
    process,
    report,
    sample,
    slurm_nodes,
    step,
    take,
)
from tests.support import T0

HOUR = 3600
TIMES = range(60, HOUR + 1, 60)
ONE_GPU = "cpu=1,gres/gpu=1"
MIG = "cpu=1,gres/gpu=1,gres/gpu:a100_3g.40gb=1"


def samples(cards, loads, times=TIMES):
    """`loads` has each job's load on card 0. None means that the job has no process there."""
    cards = [{"index": index, "uuid": f"G{index}"} | card for index, card in enumerate(cards)]
    for time in times:
        jobs = {}
        for job, load in loads.items():
            uses = [] if load is None else [{"uuid": "G0", "gpu_util": load, "gpu_memory": GIB}]
            jobs[job] = [process(100 + job, time, gpus=uses)]
        yield sample("c1", time, jobs, gpus=cards)


def devices(*found, times=TIMES):
    return (own_record("gpu", time, node="c1", devices=list(found)) for time in times)


@pytest.mark.parametrize(
    ("cards", "loads", "expected"),
    [
        ([{"ce_util": 90}], {1: 0}, 0.9),
        ([{"ce_util": 90}], {1: 9000}, 0.9),
        ([{"ce_util": 90}], {1: None}, 0.9),
        ([{"ce_util": 0, "power": 60, "power_limit": 350}], {1: 0}, 0),
        ([{"ce_util": 0}, {"ce_util": 0}], {1: None}, 0),
        ([{"ce_util": 90}, {"ce_util": 0}], {1: None, 2: 90}, 0),
        ([{"ce_util": 90}], {1: 0, 2: 0}, None),
        ([{"ce_util": 90}, {"ce_util": 0}], {1: None}, None),
        ([{"power": 310, "power_limit": 350}], {1: 0}, None),
        ([{"failing": 1}], {1: None}, None),
        ([{"ce_util": 2**32}], {1: 0}, None),
        ([], {1: None}, None),
    ],
    ids=[
        *("no engine time", "impossible process load", "processes are hidden", "idle with memory", "never used"),
        *("another job's card is busy", "shared without process loads", "whose card is unknown", "power shows work"),
        *("failing card", "impossible card load", "no GPU library"),
    ],
)
def test_a_zero_in_a_sample_counts_only_if_it_is_a_measurement(jobspool, cards, loads, expected):
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU), *samples(cards, loads))
    assert row["gpu_efficiency"] == expected
    assert hours(row, "gpu") == pytest.approx([1, 0, 0, 1] if expected is None else [1, expected, 1 - expected, 0])
    assert ("idle_gpu" in row["advice"], bool(row["missing"][1:])) == (expected == 0, expected is None)


def test_the_prolog_says_which_card_was_the_jobs(jobspool):
    job = attempt(1, 0, HOUR, had=ONE_GPU, hooks=[{"node": "c1", "gpus": [1]}])
    assert report(jobspool, 1, job, *samples([{"ce_util": 90}, {"ce_util": 40}], {1: None}))["gpu_efficiency"] == 0.4


@pytest.mark.parametrize(("had", "gres"), [(MIG, None), (ONE_GPU, "gpu:3g.40gb:2(S:0)")])
def test_a_mig_instance_without_a_reading_is_unmeasured(jobspool, had, gres):
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=had), slurm_nodes(0, "c1", gres=gres), *samples([{}], {1: 0}))
    assert (row["gpu_efficiency"], hours(row, "gpu"), row["advice"]) == (None, [0.4286, 0, 0, 0.4286], {})
    assert any("MIG" in note for note in row["missing"])


@pytest.mark.parametrize("had", [MIG, ONE_GPU])
def test_a_mig_instance_counts_with_its_share_and_its_own_load(jobspool, had):
    instance = {"index": 0, "uuid": "MIG-1", "mig": True, "mig_profile": "3g.40gb", "util_percent": 70}
    readings = [*samples([{}], {1: 0}), *devices(instance | {"jobs": [{"job_id": 1}]})]
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=had), *readings)
    assert (row["gpus"], row["allocated_gpus"], row["gpu_efficiency"], row["gpu_hours"]) == (1, 0.4286, 0.7, 0.4286)


@pytest.mark.parametrize(("gres", "expected"), [("gpu:1,shard:4", [0.25, 0.24, 0.01, 0]), (None, [0, 0.24, 0, 0])])
def test_a_shard_is_a_part_of_a_gpu(jobspool, gres, expected):
    lines = [attempt(job, 0, HOUR, had="cpu=1,gres/shard=1") for job in range(1, 5)]
    readings = samples([{"ce_util": 96}], dict.fromkeys(range(1, 5), 24))
    row = report(jobspool, 1, *lines, slurm_nodes(0, "c1", gres=gres), *readings)
    assert (hours(row, "gpu"), row["advice"]) == (expected, {})


def test_a_shared_card_is_not_charged_to_a_job_whose_allocation_names_no_gpu(jobspool):
    row = report(jobspool, 1, attempt(1, 0, HOUR, had="cpu=1"), *samples([{"ce_util": 48}], {1: 24, 2: 24}))
    assert (hours(row, "gpu"), row["advice"]) == ([0, 0.24, 0, 0], {})


@pytest.mark.parametrize(("percent", "expected"), [(85, 0.85), (0, None), (4000, None)])
def test_slurms_gpu_load_stands_in_for_samples(jobspool, percent, expected):
    steps = [step("batch", 0, HOUR, tres_usage=f"cpu=01:00:00,gres/gpuutil={percent}")]
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU, steps=steps))
    assert (row["gpu_efficiency"], row["gpu_source"], row["advice"]) == (expected, expected and "accounting", {})


def test_gpus_that_came_with_the_node_are_not_to_be_requested_again(jobspool):
    job = attempt(1, 0, HOUR, had="cpu=1,gres/gpu=2", requested_resources=ONE_GPU)
    advice = report(jobspool, 1, job, *samples([{"ce_util": 90}, {}], {1: 90}))["advice"]["idle_gpu"]
    assert "only 1 of 2 GPUs" in advice and "--gpus" not in advice


def test_an_unknown_load_is_a_gap_in_the_charts(jobspool):
    first, second = TIMES[:30], TIMES[30:]
    denied = {"index": 0, "uuid": "G0", "problem": "no permission"}
    readings = [*samples([{"ce_util": 80}], {1: 80}, first), *samples([{}], {1: None}, second)]
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU), *readings, *devices(denied, times=second))
    assert (row["gpu_efficiency"], hours(row, "gpu")) == (0.8, [1, 0.4, 0.1, 0.5])
    archive = Archive(Store.at(jobspool.root), "lab")
    (job,) = find_jobs(archive, "1", Query())
    assert series_of(job.calculator, 4).total("gpus") == [0.8, 0.8, None, None]
    busy = overview_of(archive, Query(start=T0, end=T0 + HOUR)).load.busy_gpus()
    assert (set(busy[1:30]), set(busy[30:])) == ({0.8}, {None})


@pytest.mark.parametrize("jobs", [[], [{"job_id": 1, "util_percent": 0}]])
def test_a_busy_card_is_not_idle_because_its_processes_show_no_load(jobspool, jobs):
    readings = [*samples([{"ce_util": 95}], {1: 0}), *devices({"index": 0, "util_percent": 95, "jobs": jobs})]
    assert report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU), *readings)["gpu_efficiency"] == 0.95


def test_time_in_suspension_is_not_wasted(jobspool):
    readings = [*samples([{"ce_util": 100}], {1: 100}, TIMES[:30]), *samples([{}], {1: 0}, TIMES[30:])]
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU, run_seconds=1800), *readings)
    assert hours(row, "gpu") == [0.5, 0.5, 0, 0]


def test_slurms_gpu_load_covers_only_its_step(jobspool):
    steps = [step("0", 0, 360, tres_usage="cpu=00:06:00,gres/gpuutil=100")]
    assert hours(report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU, steps=steps)), "gpu") == [1, 0.1, 0, 0.9]


def test_the_clusters_chart_has_a_gap_for_mig_nodes_without_gpu_records(jobspool):
    take(jobspool, slurm_nodes(0, "c1", gres="gpu:a100_1g10gb:7"), *samples([{}], {1: 0}))
    load = overview_of(Archive(Store.at(jobspool.root), "lab"), Query(start=T0, end=T0 + HOUR)).load
    assert set(load.busy_gpus()) == {None}


def test_the_report_says_why_the_agent_could_not_read_the_gpus(jobspool):
    readings = [line.replace(b'"system":', b'"errors":[{"detail":"x"}],"system":') for line in samples([], {1: None})]
    not_ready = devices({"index": 0, "problem": "NVML is not ready"})
    row = report(jobspool, 1, attempt(1, 0, HOUR, had=ONE_GPU), *readings, *not_ready)
    assert "The GPU load on c1 could not be read: NVML is not ready." in row["missing"]

"""Reports from generated `cgroup` records."""

import pytest

from tests.collector.jobs.generated_records import (
    GIB,
    T0,
    attempt,
    cgroup,
    hours,
    iso,
    process,
    report,
    sample,
    steady,
    steady_cgroup,
    take,
)


def test_the_cgroup_is_preferred_and_named(jobspool):
    readings = [*steady_cgroup("c1", 1, 0, 600, 3.9, memory=603 << 10), *steady("c1", 1, 0, 600, 1.1, memory=400)]
    row = report(jobspool, 1, attempt(1, 0, 600, cpu=660), *readings)
    assert (row["cpu_source"], row["cpu_seconds"], row["sampled_cpu_seconds"]) == ("cgroup", 2340, 660)
    assert (row["memory_source"], row["peak_memory_kb"]) == ("cgroup", 603 << 10)
    text = " ".join(jobspool("job", 1).stdout.decode().split())
    assert "CPU time 39m cgroup, 100% coverage" in text and "peak 603 MiB of 2 GiB cgroup" in text


@pytest.mark.parametrize(
    ("sampled_kb", "expected"),
    [
        (6000, ("cgroup", GIB)),
        (GIB * 94 // 100, ("cgroup", GIB)),
        (GIB * 96 // 100, ("samples", GIB * 96 // 100)),
        (2 * GIB, ("samples", 2 * GIB)),
    ],
    ids=["shared memory", "6% less", "4% less", "a peak in the gap"],
)
def test_samples_replace_a_cgroup_with_a_gap_only_if_they_saw_its_peak(jobspool, sampled_kb, expected):
    readings = [*steady_cgroup("c1", 1, 0, 600, skip=(240, 300)), *steady("c1", 1, 0, 600, memory=sampled_kb)]
    row = report(jobspool, 1, attempt(1, 0, 600), *readings)
    assert (row["memory_source"], row["peak_memory_kb"]) == expected


def with_both_sources(node, end, sampled_kb, cgroup_kb, has_cgroup):
    """Job 1's samples and cgroup readings of each minute. The last three arguments are functions of the time."""
    for time in range(60, end + 1, 60):
        yield sample(node, time, {1: [process(9, time, sampled_kb(time), cpu_util=100)]})
        if has_cgroup(time):
            yield cgroup(node, time, 1, cpu_seconds=time, memory_kb=cgroup_kb(time))


def test_the_peaks_of_nodes_with_different_sources_are_added_only_at_one_time(jobspool):
    def early(time):
        return 10 * GIB if time <= 900 else GIB

    def late(time):
        return 10 * GIB if time > 2700 else GIB

    def has_cgroup(time):
        return not 1200 <= time <= 1440

    first = with_both_sources("c1", 3600, early, lambda time: early(time) + GIB, has_cgroup)
    second = with_both_sources("c2", 3600, late, late, has_cgroup)
    row = report(jobspool, 1, attempt(1, 0, 3600, "c[1-2]", had="cpu=2,mem=32G"), *first, *second)
    assert [node["memory_source"] for node in row["per_node"]] == ["cgroup", "samples"]
    assert (row["memory_source"], row["peak_memory_kb"]) == ("cgroup", 12 * GIB)


def test_shared_memory_is_added_to_a_node_whose_cgroup_was_hardly_read(jobspool):
    first = with_both_sources("c1", 3600, lambda _: 6000, lambda time: 8 * GIB if time > 1800 else 6000, lambda _: True)
    second = with_both_sources("c2", 3600, lambda _: 10 * GIB, lambda _: 10 * GIB, lambda time: time <= 600)
    row = report(jobspool, 1, attempt(1, 0, 3600, "c[1-2]", had="cpu=2,mem=64G"), *first, *second)
    assert row["peak_memory_kb"] == 18 * GIB


def test_a_range_without_cgroup_readings_has_the_peak_of_its_samples(jobspool):
    def used(time):
        return 10 * GIB if time <= 1800 else GIB

    readings = with_both_sources("c1", 7200, used, lambda time: used(time) + GIB, lambda time: time <= 3000)
    assert report(jobspool, 1, attempt(1, 0, 7200, had="cpu=1,mem=16G"), *readings)["peak_memory_kb"] == 11 * GIB
    (row,) = jobspool.rows("jobs", "--from", iso(T0 + 3600))
    assert (row["memory_source"], row["peak_memory_kb"]) == ("samples", GIB)


def test_shared_memory_that_is_in_a_sum_of_peaks_counts_in_a_range_and_is_not_asked_for_again(jobspool):
    first = with_both_sources("c1", 7200, lambda _: GIB, lambda t: (9 if t > 3000 else 12) * GIB, lambda _: True)
    second = with_both_sources("c2", 7200, lambda _: GIB, lambda _: GIB, lambda time: not 1200 <= time <= 2100)
    whole = report(jobspool, 1, attempt(1, 0, 7200, "c[1-2]", had="cpu=2,mem=128G"), *first, *second)
    assert (whole["memory_source"], whole["peak_memory_kb"]) == ("samples", 13 * GIB)
    (row,) = jobspool.rows("jobs", "--from", iso(T0 + 3600))
    assert (row["memory_source"], row["peak_memory_kb"]) == ("cgroup", 10 * GIB)
    advice = whole["advice"]["excess_memory"]
    assert "--mem=15G. Shared memory and files in /dev/shm were measured only in part" in advice


def test_a_range_does_not_use_cgroups_whose_memory_the_whole_job_does_not(jobspool):
    def sampled(time):
        return 10 * GIB if time <= 1800 else GIB

    readings = with_both_sources("c1", 7200, sampled, lambda time: 9 * GIB if time <= 1800 else None, lambda _: True)
    assert report(jobspool, 1, attempt(1, 0, 7200, had="cpu=1,mem=64G"), *readings)["memory_source"] == "samples"
    (row,) = jobspool.rows("jobs", "--from", iso(T0 + 3600))
    assert (row["memory_source"], row["peak_memory_kb"]) == ("samples", GIB)


def test_shared_memory_is_asked_for_if_the_cgroup_was_hardly_read(jobspool):
    readings = with_both_sources("c1", 3600, lambda _: GIB, lambda _: 6000, lambda time: time <= 60)
    row = report(jobspool, 1, attempt(1, 0, 3600, had="cpu=1,mem=64G"), *readings)
    assert "Add any shared memory" in row["advice"]["excess_memory"]


@pytest.mark.parametrize("later_kb", [6000, 5 * GIB])
def test_no_size_is_advised_from_shared_memory_that_was_read_only_at_the_start(jobspool, later_kb):
    def sampled(time):
        return later_kb if time > 300 else 6000

    readings = with_both_sources("c1", 3600, sampled, lambda _: 8 * GIB, lambda time: time <= 300)
    row = report(jobspool, 1, attempt(1, 0, 3600, had="cpu=1,mem=64G"), *readings)
    assert (row["memory_source"], row["peak_memory_kb"]) == ("cgroup", 8 * GIB)
    assert "excess_memory" not in row["advice"]


def test_a_peak_that_only_samples_saw_is_added_to_the_shared_memory_of_another_node(jobspool):
    def grows(time):
        return 10 * GIB if time > 3300 else GIB

    first = with_both_sources("c1", 3600, lambda _: 6000, lambda _: 8 * GIB, lambda _: True)
    second = with_both_sources("c2", 3600, grows, grows, lambda time: time <= 3300)
    row = report(jobspool, 1, attempt(1, 0, 3600, "c[1-2]", had="cpu=2,mem=64G"), *first, *second)
    assert row["peak_memory_kb"] == 18 * GIB


def test_a_cgroup_without_processes_still_counts(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 600), *steady_cgroup("c1", 1, 0, 600, 0), *steady("c1", None, 0, 600))
    assert (row["peak_memory_kb"], row["coverage"], row["cpu_efficiency"]) == (GIB, 1, 0)
    assert "idle" in row["advice"]


def test_a_cgroup_that_slurm_left_behind_is_no_job(jobspool):
    take(jobspool, *steady_cgroup("c1", 1, 0, 600, 0), *steady("c1", None, 0, 600))
    assert jobspool.rows("jobs") == []


def test_accounting_is_used_if_it_saw_the_time_after_the_last_reading(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 170, cpu=680), *steady_cgroup("c1", 1, 0, 170, 4))
    assert (row["cpu_source"], row["cpu_seconds"]) == ("accounting", 680)


def test_a_node_with_an_old_agent_adds_its_samples(jobspool):
    readings = [*steady_cgroup("c1", 1, 0, 600, 2), *steady("c1", 1, 0, 600, 1, 5), *steady("c2", 1, 0, 600, 1)]
    row = report(jobspool, 1, attempt(1, 0, 600, "c[1-2]"), *readings)
    assert (row["busy_cores"], row["peak_memory_kb"], row["cpu_source"]) == (3, 2 * GIB, "samples")
    assert [node["cpu_source"] for node in row["per_node"]] == ["cgroup", "samples"]


def test_a_cgroup_that_is_created_again_counts_from_zero(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 600), *steady_cgroup("c1", 1, 0, 300, 2), *steady_cgroup("c1", 1, 300, 600))
    assert row["cpu_seconds"] == 900


@pytest.mark.parametrize(
    ("second", "expected_kb"),
    [
        ({"cache_kb": 9000, "charged_kb": 10_000, "peak_charged_kb": 10_000}, 1000),
        ({"cache_kb": 100, "charged_kb": 1100, "peak_charged_kb": 8100}, 8000),
        ({"cache_kb": 100, "charged_kb": 1100}, 1000),
        ({"cache_kb": 5000, "charged_kb": 6000, "peak_charged_kb": 9000, "limit_ooms": 1, "oom_kills": 1}, 9000),
    ],
    ids=["cached files", "a peak between readings", "no peak on EL8", "killed at the limit"],
)
def test_the_peak_leaves_out_cached_files(jobspool, second, expected_kb):
    first = {"cache_kb": 100, "charged_kb": 1100, "peak_charged_kb": 1100}
    readings = [cgroup("c1", 60 * n, 1, cpu_seconds=n, memory_kb=1000, **more) for n, more in ((1, first), (2, second))]
    assert report(jobspool, 1, attempt(1, 0, 130), *readings)["peak_memory_kb"] == expected_kb


def test_a_reading_of_a_vanishing_cgroup_is_not_a_drop_to_zero(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 660), *steady_cgroup("c1", 1, 0, 600, 4), cgroup("c1", 660, 1))
    assert (row["busy_cores"], row["cpu_seconds"]) == (4, 2400)


def test_a_cgroup_without_a_cpu_controller_gives_only_memory(jobspool):
    row = report(jobspool, 1, attempt(1, 0, 600), *(cgroup("c1", t, 1, memory_kb=GIB) for t in range(60, 601, 60)))
    assert (row["cpu_efficiency"], row["peak_memory_kb"], row["advice"]) == (None, GIB, {})
    assert hours(row, "core") == [0.6667, 0, 0, 0.6667]


@pytest.mark.parametrize(("absent", "expected"), [("cpu_seconds", (None, GIB)), ("memory_kb", (1, None))])
def test_a_value_that_stops_being_readable_is_unknown_and_spares_the_other(jobspool, absent, expected):
    def reading(time):
        values = {"cpu_seconds": 4 * time, "memory_kb": GIB}
        return cgroup("c1", time, 1, **(values | {absent: None} if time > 600 else values))

    row = report(jobspool, 1, attempt(1, 0, 3600, had="cpu=4,mem=64G"), *map(reading, range(60, 3601, 60)))
    assert (row["cpu_efficiency"], row["peak_memory_kb"]) == expected


def test_a_new_cgroup_is_recognised_by_its_id_even_if_its_counter_is_higher(jobspool):
    readings = [cgroup("c1", 60 * n, 1, cpu_seconds=100 * n, memory_kb=1, cgroup_id=n) for n in (1, 2)]
    assert report(jobspool, 1, attempt(1, 0, 120), *readings)["cpu_seconds"] == 300


@pytest.mark.parametrize(("accounted_kb", "source"), [(GIB + 500, "cgroup"), (2 * GIB, "accounting")])
def test_after_a_kill_for_memory_accounting_may_have_seen_the_last_growth(jobspool, accounted_kb, source):
    job = attempt(1, 0, 600, state="OUT_OF_MEMORY", steps=[{"step": "batch", "max_rss_kb": accounted_kb}])
    assert report(jobspool, 1, job, *steady_cgroup("c1", 1, 0, 600))["memory_source"] == source

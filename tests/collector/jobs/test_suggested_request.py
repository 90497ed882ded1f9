"""The `#SBATCH` lines for generated jobs."""

import pytest

from tests.collector.jobs.generated_records import (
    GIB,
    attempt,
    cgroup,
    report,
    slurm_nodes,
    steady,
    steady_cgroup,
    step,
)

HAD = "cpu=8,mem=64G"
THREADED = {"requested_resources": HAD, "submit_line": "sbatch -c 8 run.sh"}


def run(job, start=0, seconds=1200, cores=1.0, memory=GIB, rates=None, **more):
    more = {"had": HAD, "time_limit_minutes": 600} | more
    readings = steady_cgroup("c1", job, start, start + seconds, cores, memory, **(rates or {}))
    return [attempt(job, start, start + seconds, **more), *readings]


def options(row):
    return " ".join(line.removeprefix("#SBATCH ") for line in (row["suggested_request"] or {"lines": []})["lines"])


def test_a_job_that_fits_its_request_gets_no_lines(jobspool):
    assert options(report(jobspool, 1, *run(1, cores=7.5, memory=50 * GIB, time_limit_minutes=30))) == ""


def test_a_wasteful_job(jobspool):
    assert options(report(jobspool, 1, *run(1))) == "--ntasks=1 --cpus-per-task=1 --mem=1280M --time=00:30:00"


def test_the_largest_of_the_recent_runs_counts_in_the_lines_and_in_the_advice(jobspool):
    larger = run(2, start=7200, seconds=2400, cores=3, memory=8 * GIB)
    row = report(jobspool, 1, *run(1, **THREADED), *larger)
    assert options(row) == "--ntasks=1 --cpus-per-task=4 --mem=10G --time=01:00:00"
    assert row["suggested_request"]["based_on"] == ["1", "2"]
    assert "--mem=10G" in row["advice"]["excess_memory"] and "Request" not in row["advice"]["one_core"]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("run", {"user": "bo"}),
        ("r*", {"name": "run"}),
        ("wrap", {"name": "wrap"}),
        ("run", {"outcome": "failed", "state": "FAILED"}),
    ],
)
def test_unrelated_runs_do_not_count(jobspool, name, other):
    row = report(jobspool, 1, *run(1, name=name), *run(2, start=7200, memory=8 * GIB, **other))
    assert row["suggested_request"]["based_on"] == ["1"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([step("0", tasks=2)], "--ntasks=2 --cpus-per-task=1 "),
        ([step("0", tasks=8)], ""),
        ([step("0"), step("1")], ""),
        ([step("0", tasks=2), step("1", 600, 900)], ""),
    ],
)
def test_the_tasks_stay_as_they_were(jobspool, steps, expected):
    row = report(jobspool, 1, *run(1, steps=[one | {"max_rss_kb": 9, "user_cpu_seconds": 1} for one in steps]))
    assert options(row).startswith(f"{expected}--mem")


@pytest.mark.parametrize(
    ("rates", "absent"), [({"cpu_stall_seconds": 0.5}, "--cpus"), ({"memory_stall_seconds": 0.5}, "--mem=1280M")]
)
def test_a_resource_that_the_job_waited_for_is_not_lowered(jobspool, rates, absent):
    found = options(report(jobspool, 1, *run(1, rates=rates)))
    assert found and absent not in found


def test_a_request_that_was_nearly_used_up_is_raised(jobspool):
    row = report(jobspool, 1, *run(1, cores=8, memory=62 * GIB, time_limit_minutes=21))
    assert options(row) == "--mem=78G --time=00:30:00"


@pytest.mark.parametrize(("node_gib", "expected"), [(256, "--mem=128G"), (100, "--mem=102400M"), (64, "")])
def test_more_memory_is_no_more_than_the_node_has(jobspool, node_gib, expected):
    killed = run(1, memory=63 * GIB, outcome="failed", state="OUT_OF_MEMORY")
    assert options(report(jobspool, 1, *killed, slurm_nodes(0, "c1", memory_kb=node_gib * GIB))) == expected


def test_a_job_whose_step_failed_shows_nothing_about_its_needs(jobspool):
    assert options(report(jobspool, 1, *run(1, steps=[step("0", state="CANCELLED", signal=11)]))) == ""


@pytest.mark.parametrize("more", [{}, {"steps": [step("0", max_rss_kb=9, user_cpu_seconds=1) | {"name": "orted"}]}])
def test_a_job_that_may_use_mpirun_keeps_its_cpus(jobspool, more):
    assert options(report(jobspool, 1, *run(1, cores=3, **more))).startswith("--mem")


def test_a_short_parallel_phase_keeps_its_cpus(jobspool):
    counters = {time: 8 * min(time, 600) + max(time - 600, 0) for time in range(60, 9001, 60)}
    readings = [cgroup("c1", time, 1, cpu_seconds=used, memory_kb=GIB) for time, used in counters.items()]
    assert options(report(jobspool, 1, attempt(1, 0, 9000, had=HAD, **THREADED), *readings)).startswith("--mem")


def test_more_memory_is_more_than_the_fullest_node_had(jobspool):
    killed = run(1, memory=64 * GIB, had="cpu=35,mem=70G", hosts="c[1-4]", outcome="failed", state="OUT_OF_MEMORY")
    assert options(report(jobspool, 1, *killed)) == "--mem=128G"


def test_every_task_of_an_array_counts(jobspool):
    def task(index):
        memory = 32 * GIB if index == 2 else GIB
        return run(index, 1300 * index, memory=memory, array_job_id=13, array_task_id=index)

    assert "--mem=40G" in options(report(jobspool, "13_1", *(line for index in range(1, 14) for line in task(index))))


def test_a_run_that_was_killed_for_memory_keeps_the_request_from_being_lowered(jobspool):
    killed = run(2, start=7200, had="cpu=8,mem=48G", outcome="failed", state="OUT_OF_MEMORY")
    assert "--mem=64G" in options(report(jobspool, 1, *run(1), *killed))


@pytest.mark.parametrize(("other_gib", "extent"), [(0.1, "twice"), (0.5, "2.5 times"), (30, "150 times")])
def test_the_reason_for_more_memory_gives_a_plain_factor(jobspool, other_gib, extent):
    killed = run(1, memory=GIB // 4, had="cpu=8,mem=256M", outcome="failed", state="OUT_OF_MEMORY")
    row = report(jobspool, 1, *killed, *run(2, start=7200, memory=int(other_gib * GIB)))
    assert row["suggested_request"]["reasons"] == [f"Memory: its need is unknown, so this is {extent} as much."]


def test_the_smallest_memory_request_is_not_said_to_be_the_peak_plus_a_quarter(jobspool):
    row = report(jobspool, 1, *run(1, cores=8, memory=5 << 10, time_limit_minutes=30))
    assert options(row) == "--mem=100M"
    assert "and at least 100 MiB" in row["suggested_request"]["reasons"][0]


def test_a_small_memory_request_that_was_hardly_used_is_not_raised(jobspool):
    job = run(1, cores=8, memory=5 << 10, had="cpu=8,mem=64M", time_limit_minutes=30)
    assert options(report(jobspool, 1, *job)) == ""


def test_a_shorter_time_is_not_advised_if_another_run_reached_the_limit(jobspool):
    assert "excess_time" in report(jobspool, 1, *run(1))["advice"]
    row = report(jobspool, 1, attempt(2, 7200, 43_200, had=HAD, outcome="timeout", state="TIMEOUT"))
    assert "--time=15:00:00" in options(row)
    assert "excess_time" not in row["advice"]


def test_fewer_gpus_are_not_advised_if_another_run_used_them(jobspool):
    def on_two_gpus(job, start, loads):
        readings = steady("c1", job, start, start + 1200, gpu=loads)
        return [attempt(job, start, start + 1200, had="cpu=1,gres/gpu=2"), *readings]

    assert "Request --gpus=1" in report(jobspool, 1, *on_two_gpus(1, 0, [90, 0]))["advice"]["idle_gpu"]
    row = report(jobspool, 1, *on_two_gpus(2, 7200, [90, 90]))
    assert "--gpus" not in options(row)
    assert row["advice"]["idle_gpu"] == "The job used only 1 of 2 GPUs. Job 2 of the same name used 2."

import shutil
import time

import pytest

from collector.api import Archive
from tests.collector.jobs.generated_records import GIB, attempt, process, sample, steady, take
from tests.support import DATA, T0, Jobspool, drop, envelope, iso, line_of, parts, shared

ADVISED = {
    1: set(),
    2: {"one_core"},
    3: {"idle"},
    4: {"excess_memory"},
    5: {"idle_gpu"},
    6: {"unbalanced", "low_cpu"},
    7: {"out_of_memory"},
    8: {"timeout"},
    9: {"short"},
    10: {"idle_gpu"},
}


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    jobspool = Jobspool(tmp_path_factory.mktemp("known"))
    lines = [attempt(1, 0, 600, "n1", cpu=2300, user="bo"), *steady("n1", 1, 0, 600, 3.8)]
    lines += [attempt(2, 0, 600, "n2", "cpu=64,mem=2G", site="big"), *steady("n2.example", 2, 0, 600)]
    lines += [attempt(3, 0, 600, "n3"), *steady("n3", 3, 0, 600, 0)]
    lines += [attempt(4, 0, 600, "n4", "cpu=1,mem=10G"), *steady("n4", 4, 0, 600)]
    lines += [attempt(5, 0, 600, "n5", "cpu=1,gres/gpu:a100=1"), *steady("n5", 5, 0, 600, gpu=[])]
    lines += [attempt(6, 0, 600, "n[6-7]", "cpu=8"), *steady("n6", 6, 0, 600, 3), *steady("n7", None, 0, 600)]
    lines += [attempt(7, 0, 600, "n8", outcome="failed", state="OUT_OF_MEMORY")]
    lines += [attempt(8, 0, 600, "n8", outcome="timeout", time_limit_minutes=10, array_job_id=9, array_task_id=0)]
    lines += [attempt(9, 70, 72, "n1", cpu=1, array_job_id=9, array_task_id=4)]
    lines += [attempt(10, 0, 600, "n9", "cpu=1,gres/gpu=4"), *steady("n9", 10, 0, 600, gpu=[90, 0])]
    lines += [
        attempt(11, 0, 600, "n8", het_job_id=10, het_job_offset=1),
        attempt("3.0", 0, 60, source="condor", cpu=30),
    ]
    take(jobspool, *lines)
    return jobspool


@pytest.mark.parametrize("job", ADVISED)
def test_each_kind_of_problem_gets_its_advice(known, job):
    (row,) = (row for row in known.rows("job", job) if row["job_id"] == str(job))
    assert {advice["kind"] for advice in row["advice"]} == ADVISED[job]


def test_a_report_names_its_sources_and_numbers(known):
    text = " ".join(known("job", "2").stdout.decode().split())
    assert "CPU 2% 1.00 of 64 CPUs busy, CPU time 10m samples, 100% coverage" in text
    assert "Request --ntasks=1 --cpus-per-task=1" in text and "Memory ▅▅▅▅▅▅▅▅▅▅ 0 to 2 GiB" in text
    assert "3.83 of 4 CPUs busy, CPU time 38m 20s accounting" in " ".join(known("job", "1").stdout.decode().split())
    assert known.rows("job", "9_4")[0]["missing"] == ["The job ran for 2s, less than the sampling interval of 1m."]
    assert known.rows("job", "7")[0]["missing"][-1] == "No samples from n8 for 10m: no agent has reported."
    assert [(n["node"], n["busy_cores"]) for n in known.rows("job", "6")[0]["per_node"]] == [("n6", 3), ("n7", 0)]


def test_every_kind_of_id_finds_its_job(known):
    found = {name: [row["job_id"] for row in known.rows("job", name)] for name in ("9_0", "9", "10+1", "3.0", "3")}
    assert found == {"9_0": ["8"], "9": ["8", "9"], "10+1": ["11"], "3.0": ["3.0"], "3": ["3"]}
    assert known.rows("job", "3.0")[0]["samples"] == 0
    assert "Invalid job ID" in known("job", "9_", code=2).stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--user b*", "1"),
        ("--partition big", "2"),
        ("--node n[6-7]", "6"),
        ("--outcome timeout --outcome failed", "7 8"),
        ("--outcome timeout,FAILED", "7 8"),
        ("--max-efficiency 10% --sort cpu", "3 2"),
        ("--min-efficiency 0.9 --sort -id", "10 5 4 1"),
        ("--max-gpu-efficiency 0.3 --sort=-gpu --limit 1", "10"),
        (f"--from {iso(T0 + 601)}", ""),
    ],
)
def test_jobs_filters_and_sorts(known, options, expected):
    assert [row["job_id"] for row in known.rows("jobs", *options.split())] == expected.split()


def test_a_running_job_is_read_from_the_spool(jobspool):
    start = int(time.time()) - 610 - T0
    drop(jobspool.root, "c1", "a.jsonl", attempt(7, start, None), *steady("c1", 7, start, start + 600, 2))
    (row,) = jobspool.rows("job", "7")
    assert (row["outcome"], row["end_time"], row["cpu_efficiency"], row["coverage"]) == ("running", None, 0.5, 1)


def test_a_reused_id_gives_the_later_job_unless_a_time_is_given(jobspool):
    year = 365 * 86400
    take(jobspool, attempt(7, 0, 600, cpu=5), attempt(7, year, year + 600, cpu=9), *steady("c1", 8, 0, 120))
    take(jobspool, *steady("c1", 8, year, year + 180))
    for job, expected in (("7", [9, 5]), ("8", [180, 120])):
        assert [jobspool.rows("job", job, *to)[0]["cpu_seconds"] for to in ((), ("--to", "2026-01-01"))] == expected
    assert len(jobspool.rows("jobs")) == 4


def test_sonars_partial_rows_make_a_job(jobspool):
    first = {"job_id": 7, "job_state": "RUNNING", "user_name": "ann", "nodes": ["c1"], "time_limit": 1202}
    first |= {"start_time": iso(T0), "requested_cpus": 2, "requested_memory_per_node": 4 * GIB}
    last = {"job_id": 7, "job_state": "CANCELLED by 5", "end_time": iso(T0 + 600), "sacct": {"UserCPU": 610}}
    records = [line_of(envelope("job", T0 + time, slurm_jobs=[row])) for time, row in ((60, first), (660, last))]
    take(jobspool, *records, *steady("c1", 7, 0, 600))
    (row,) = jobspool.rows("job", "7")
    shares = [row[f"{name}_efficiency"] for name in ("cpu", "memory", "time")]
    assert (row["user"], row["outcome"], shares) == ("ann", "cancelled", [0.5083, 0.25, 0.5])


def test_published_sonar_data_and_a_condor_log_can_be_queried(jobspool, tmp_path):
    jobspool("import", shared("data/public/sonar"), code=None)
    jobspool.configure(f'[follow]\nlogs = ["{DATA}/condor/02-scripts/jobstate.log"]')
    jobspool("collect", "--flush")
    rows = jobspool.rows("jobs")
    assert {"slurm", "jobstate"} == {row["source"] for row in rows}
    for row in {(row["source"], row["cluster"]): row for row in rows}.values():
        assert row["job_id"].encode() in jobspool("job", row["job_id"], "--cluster", row["cluster"]).stdout


def test_the_index_avoids_reading_other_hours_and_is_optional(jobspool):
    take(jobspool, *steady("c1", 7, 60, 600), *steady("c1", 8, 7200, 7800))
    expected = jobspool.rows("job", "7")
    other = parts(jobspool.root, "sample")[-1]
    sound = other.read_bytes()
    other.write_bytes(b"damaged")
    assert jobspool.rows("job", "7") == expected
    (index := jobspool.root / "state/jobs.db").write_bytes(b"damaged" * 1000)
    assert jobspool.rows("job", "7", code=1) == expected
    other.write_bytes(sound)
    shutil.rmtree(jobspool.root / "state")
    assert jobspool.rows("job", "7") == expected and not index.parent.exists()
    jobspool("collect")
    other.write_bytes(b"damaged")
    assert jobspool.rows("job", "7") == expected


def test_an_index_that_is_behind_or_of_another_archive_hides_nothing(jobspool):
    take(jobspool, *steady("c1", 7, 0, 600))
    stale = (index := jobspool.root / "state/jobs.db").read_bytes()
    take(jobspool, *steady("c2", 7, 0, 600))
    index.write_bytes(stale)
    assert jobspool.rows("job", "7")[0]["nodes"] == ["c1", "c2"]
    shutil.rmtree(jobspool.root / "archive")
    take(jobspool, sample("c3", 0, {9: []}))
    index.write_bytes(stale)
    assert jobspool.rows("job", "9")[0]["nodes"] == ["c3"]


def test_pruned_samples_are_named_as_the_reason_and_leave_the_index(jobspool):
    take(jobspool, attempt(7, 0, 600, cpu=5), *steady("c1", 7, 0, 600), *steady("c1", 8, 660, 900))
    jobspool.configure('[prune]\nkeep = { sample = "1d", usage = "1d" }')
    jobspool("collect")
    assert jobspool.rows("job", "7")[0]["missing"] == ["No samples from c1 for 10m: its samples were pruned."]
    assert "Job 8 not found" in jobspool("job", "8", code=1).stderr


def test_python_gets_the_same_rows(known):
    archive = Archive(known.root, known.config)
    assert (archive.job("9_4"), list(archive.jobs())) == (known.rows("job", "9_4"), known.rows("jobs"))


def advice(row):
    return {advice["kind"]: advice["text"] for advice in row["advice"]}


def test_time_that_was_not_seen_is_neither_wasted_nor_judged(jobspool):
    take(jobspool, attempt(1, 0, 36000, had="cpu=10,gres/gpu=1"), *steady("c1", 1, 0, 360, 0, gpu=[]))
    (row,), (total,) = jobspool.rows("job", 1), jobspool.rows("jobs", "--by", "user")
    hours = [total[f"{kind}_{what}_hours"] for what in ("core", "gpu") for kind in ("wasted", "unmeasured")]
    assert (advice(row), hours) == ({}, pytest.approx([1, 99, 0.1, 9.9], abs=0.01))


def test_a_gap_in_which_a_process_ended_is_left_out_of_the_mean(jobspool):
    after = (sample("c1", time, {1: [process(77, 4 * (time - 7140))]}) for time in range(7200, 10801, 60))
    take(jobspool, attempt(1, 0, 10800), *steady("c1", 1, 0, 1200, 4), *after)
    (row,) = jobspool.rows("job", 1)
    assert (row["cpu_efficiency"], row["wasted_core_hours"], row["cpu_coverage"]) == (1, 0, 0.4444)


def test_memory_advice_uses_the_highest_node_peak_and_notes_the_accounting_peak(jobspool):
    steps = [{"step": "batch", "max_rss_kb": 60 * GIB}]
    lines = [attempt(1, 0, 600, "c[1-4]", "cpu=4,mem=256G"), attempt(2, 0, 600, "d[1-2]", "cpu=2,mem=128G")]
    lines += [line for n in range(1, 5) for line in steady(f"c{n}", 1, 0, 600, memory=GIB * (60 if n == 1 else 1))]
    lines += [*steady("d1", 2, 0, 600, memory=8 * GIB), *steady("d2", 2, 0, 600)]
    take(jobspool, *lines, attempt(3, 0, 600, "e1", "cpu=1,mem=64G", steps=steps), *steady("e1", 3, 0, 600))
    first, second, third = (jobspool.rows("job", job)[0] for job in (1, 2, 3))
    assert advice(first) == advice(third) == {} and "Request --mem=10G." in advice(second)["excess_memory"]
    assert any("accounting reports 60 GiB" in note for note in third["missing"])


def test_a_job_whose_end_was_lost_stops_at_its_last_sample(jobspool):
    take(jobspool, attempt(1, 0, None), *steady("c1", 1, 0, 600, 4), *steady("c1", None, 600, 9000))
    (row,) = jobspool.rows("job", 1)
    assert (row["outcome"], row["run_seconds"], row["wasted_core_hours"]) == ("unknown", 600, 0)


def test_a_job_that_runs_when_an_archive_ends_is_not_stretched_or_judged_early(jobspool):
    take(jobspool, attempt(1, 0, None), *steady("c1", 1, 0, 120, 0))
    (row,) = jobspool.rows("job", 1)
    assert (row["outcome"], row["run_seconds"], row["coverage"], row["advice"]) == ("running", 121, 1, [])


def test_a_parallel_job_that_mostly_waited_is_not_called_serial(jobspool):
    series = (sample("c1", time, {1: [process(9, 4 * min(time, 900))]}) for time in range(60, 3601, 60))
    take(jobspool, attempt(1, 0, 3600, had="cpu=4"), *series)
    assert "but 4 at times" in advice(jobspool.rows("job", 1)[0])["low_cpu"]

import csv
import gzip
import io
import json
import os
import subprocess
import time

import pytest

from tests.collector.jobs.generated_records import attempt, take
from tests.support import T0, drop, envelope, iso, line_of, sample, sealed, shared, spooled


def values_of(path):
    text, decoder = path.read_text().strip(), json.JSONDecoder()
    while text:
        value, end = decoder.raw_decode(text)
        yield value
        text = text[end:].lstrip()


def test_everything_that_sonar_really_wrote_comes_back(jobspool):
    directory = shared("data/public/sonar")
    expected = [value for path in directory.rglob("*.json") for value in values_of(path)]
    expected = [value for value in expected if "data" in value or "time" in value["errors"][0]]
    for value in expected:
        value["meta"].pop("token", None)
    jobspool("import", directory / "tree")
    for _ in range(2):
        jobspool("import", directory, code=3)
        assert sorted(map(line_of, map(json.loads, jobspool.lines()))) == sorted(map(line_of, expected))
        assert [row["reason"] for row in jobspool.rows("rejected")] == [
            "the error record has no time, so it cannot be archived"
        ]
    assert len(sealed(jobspool.root)) == len(expected) == 29
    assert set(next(directory.rglob("0+job-slurm.json")).read_bytes().splitlines()) <= set(
        jobspool.lines("--type", "job")
    )


def test_import_reads_a_pipe_and_another_archive_and_fills_in_the_cluster(jobspool, tmp_path):
    nameless = sample().replace(b'"cluster":"lab",', b"")
    jobspool("import", "-", "--cluster", "fox", input=gzip.compress(nameless))
    assert [record["cluster"] for record in jobspool.records("sample")] == ["fox"]
    (jobspool.root / "archive").rename(tmp_path / "other")
    jobspool("import", tmp_path / "other")
    assert len(sealed(jobspool.root)) == 1


def test_each_bad_thing_costs_only_itself_and_status_says_why(jobspool, tmp_path):
    root = jobspool.root
    bad = {
        "truncated": sample()[:-20],
        'cpu_time is "n/a", expected a whole number': sample().replace(b"600", b'"n/a"'),
        "is not UTF-8": sample().replace(b"a.out", b"\xff"),
        "time with a zone": sample(time="2025-06-15T15:00:00"),
        "nested deeper": sample(extra=7.25).replace(b"7.25", b"[" * 9999 + b"]" * 9999),
        'cluster is "../x"': sample(cluster="../x"),
    }
    good = [sample(seconds=T0 + n + 1) for n in range(len(bad))]
    drop(root, "c1", "a.jsonl", *(line for pair in zip(bad.values(), good, strict=True) for line in pair))
    outside = drop(tmp_path, "elsewhere", "secret.jsonl", sample("secret"))
    os.mkfifo(root / "spool/c1/fifo.jsonl")
    (root / "spool/c1/link.jsonl").symlink_to(outside)
    (root / "spool/linked").symlink_to(outside.parent)
    (root / "spool/c1/notes.txt").write_text("hello")
    (root / "spool/c1/.partial.jsonl").write_bytes(sample("unfinished"))

    assert "spool/c1/a.jsonl line 3: jobs[0]" in jobspool("collect", "--flush", code=3).stderr
    assert sealed(root, "sample") == good
    assert outside.exists() and not (root / "x").exists()
    status = jobspool("status").stdout.decode()
    for reason in [
        *bad,
        "fifo.jsonl: Not a regular file: it is a FIFO",
        "link.jsonl: Not a regular file: it is a symbolic link",
        "notes.txt is ignored",
    ]:
        assert reason in status
    kept = b"".join(path.read_bytes() for path in root.glob("rejected/*.data"))
    assert all(line in kept for line in bad.values())
    jobspool("collect", "--flush")
    assert sorted(path.name for path in spooled(root)) == [".partial.jsonl", "notes.txt"]


def test_rejected_input_can_be_mended_retried_and_dropped(jobspool):
    drop(jobspool.root, "c1", "a.jsonl", sample("c0"), sample().replace(b"600", b'"n/a"'), sample("c2"), b"junk")
    jobspool("collect", "--flush", code=3)
    jobspool("rejected", "--retry", code=3)
    assert [(row["source"], row["line"]) for row in jobspool.rows("rejected")] == [
        ("spool/c1/a.jsonl", n) for n in (2, 4)
    ]
    (data,) = jobspool.root.glob("rejected/*.data")
    data.write_bytes(data.read_bytes().replace(b'"n/a"', b"600"))
    jobspool("rejected", "--retry", code=3)
    assert sample() in sealed(jobspool.root)
    (left,) = jobspool.rows("rejected")
    assert left["line"] == 4
    jobspool("rejected", "--drop", left["id"])
    assert list(jobspool.root.glob("rejected/*")) == []


@pytest.mark.parametrize("flush", [False, True], ids=["spool", "archive"])
def test_cat_filters(jobspool, flush):
    jobspool.configure('[aliases]\nfox = "fox.example"')
    now = int(time.time())
    lines = {
        "early": sample("c1", T0, job=42),
        "late": sample("c2.lab", T0 + 90, job=420),
        "group": line_of(envelope(node="c3", seconds=T0 + 3600, jobs=[{"job": 42, "epoch": 5}])),
        "task": line_of(envelope("job", T0 + 30, slurm_jobs=[{"job_id": 50, "array_job_id": 42}])),
        "fox": sample("c1", now - 600, cluster="fox.example"),
    }
    drop(jobspool.root, "p", "a.jsonl", *lines.values())
    if flush:
        jobspool("collect", "--flush")
    for options, names in [
        (["--type", "jobs"], "task"),
        (["--node", "c[2-3]"], "late group"),
        (["--job", "42"], "task early"),
        (["--job", "42_0"], "task"),
        (["--cluster", "fox"], "fox"),
        (["--from", iso(T0 + 30), "--to", iso(T0 + 3600)], "task late"),
        (["--to", "2025-06-15"], ""),
        (["--from", "2h", "--type", "sample"], "fox"),
    ]:
        found = [line for line in jobspool.lines(*options) if b'"type":"usage"' not in line]
        assert found == [lines[name] for name in names.split()], options
    assert "Invalid time" in jobspool("cat", "--from", "soon", code=2).stderr


def test_users_text_stays_text_in_tables_and_csv(jobspool):
    drop(jobspool.root, "p", "a.jsonl", line_of(envelope("note", text="=1+1", more="\x1b[2J\nx", count=-1)))
    (row,) = csv.DictReader(io.StringIO(jobspool("cat", "--format", "csv").stdout.decode()))
    assert (row["text"], row["count"]) == ("'=1+1", "-1")
    assert rb"\x1b[2J\nx" in jobspool("cat", "--format", "table").stdout
    drop(jobspool.root, "p", "\x1b[2J\udcff.jsonl", b"junk")
    assert "\x1b" not in jobspool("collect", code=3).stderr
    assert b"\x1b" not in jobspool("status").stdout


def test_a_sample_of_this_machine_goes_all_the_way_and_every_pass_leaves_a_heartbeat(jobspool):
    jobspool("sample")
    (record,) = jobspool.records("sample")
    assert os.getpid() in [process["pid"] for job in record["jobs"] for process in job["processes"]]
    assert len(record["system"]["cpus"]) >= 1 and jobspool.records("sysinfo")[0]["os_name"] == "Linux"
    jobspool("collect")
    jobspool("collect", "--flush")
    assert (len(sealed(jobspool.root, "heartbeat")), len(sealed(jobspool.root, "s*")), spooled(jobspool.root)) == (
        2,
        2,
        [],
    )


def test_reading_creates_nothing_and_a_closed_pipe_is_no_error(jobspool):
    for command in ("cat", "status", "verify", "rejected", "lifecycle"):
        jobspool(command)
    assert not jobspool.root.exists()
    drop(jobspool.root, "p", "a.jsonl", *(sample(seconds=T0 + n) for n in range(3000)))
    process = jobspool.start("cat", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == b""


def test_jobs_has_short_names_for_all_three_times(jobspool):
    take(jobspool, attempt(7, 0, 900), attempt(8, 60, 600))
    header, first, _ = jobspool("jobs", "-o", "job,submit,start,end", "--sort", "end").stdout.decode().splitlines()
    assert header.split() == ["JOB", "SUBMIT", "START", "END"] and first.startswith("8 ")
    assert list(jobspool.rows("job", "7", "-o", "end")[0]) == ["end_time"]


def test_prune_says_when_there_is_nothing_to_delete(jobspool):
    take(jobspool, sample())
    assert "Nothing to delete" in jobspool("prune", "--older-than", "50y", "--dry-run").stderr
    assert "Would delete 1 KiB" in jobspool("prune", "--older-than", "1d", "--dry-run").stderr


def test_lifecycle_lists_an_attempt_once_under_all_names_of_its_cluster(jobspool):
    take(jobspool, attempt(7, 0, None), attempt(7, 0, 900, cluster="old"), attempt(7, 0, None, cluster="other"))
    jobspool.configure('[aliases]\nold = "lab"')
    found = [(row["cluster"], row["outcome"]) for row in jobspool.rows("lifecycle")]
    assert sorted(found) == [("old", "succeeded"), ("other", "running")]

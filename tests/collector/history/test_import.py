"""`jobspool import` with dumps of old jobs."""

import bz2
import gzip
import json
import lzma
import tarfile
import time
from collections import Counter
from datetime import datetime

import pytest
import zstandard

from tests.slurm.dump_texts import COLUMNS, jobcomp, row, table, xdmod
from tests.support import T0, shared

SONAR_COLUMNS = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,ExitCode,"
    "Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,TimelimitRaw,"
    "UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)


def jobs(jobspool, *options):
    return jobspool.rows("jobs", "--from", "2016-01-01", *options)


def as_xdmod(jobspool, cluster):
    return jobspool("jobs", "--cluster", cluster, "--format", "xdmod").stdout.decode().splitlines()


def assert_sums(jobspool, runs):
    """Compare the totals by account with those of some runs. Each is an account, a TRES list and its seconds."""
    expected = Counter()
    for account, tres, seconds in runs:
        amounts = dict(item.split("=") for item in tres.split(",") if item)
        expected[account, "jobs"] += 1
        expected[account, "core_hours"] += int(amounts.get("cpu", 0)) * seconds / 3600
        expected[account, "gpu_hours"] += int(amounts.get("gres/gpu", 0)) * seconds / 3600
    totals = jobspool.rows("usage", "--by", "account")
    found = {(total["account"], name): total[name] for total in totals for name in ("jobs", "core_hours", "gpu_hours")}
    assert found == pytest.approx(expected, abs=0.01)  # each job's hours are rounded to four decimals


def test_xdmods_own_log_has_the_right_sums_and_comes_back_unchanged(jobspool):
    path = shared("data/public/slurm/xdmod-phillips.log")
    lines = path.read_text().splitlines()
    assert "4,285 jobs and 0 steps of cluster phillips" in jobspool("import", path).stderr
    rows = [line.split("|") for line in lines]
    seconds = [(datetime.fromisoformat(row[13]) - datetime.fromisoformat(row[12])).total_seconds() for row in rows]
    assert_sums(jobspool, [(row[5], row[22], elapsed) for row, elapsed in zip(rows, seconds, strict=True)])
    assert sorted(as_xdmod(jobspool, "phillips")) == sorted(lines)


def test_a_dump_without_a_header_and_with_unfinished_jobs_has_the_right_sums(jobspool):
    path = shared("data/public/slurm/sacct_output.txt")
    assert "the end of 63 jobs is not in the dump" in jobspool("import", "--columns", SONAR_COLUMNS, path).stderr
    rows = [line.split("|") for line in path.read_text().splitlines()]
    assert_sums(jobspool, [(row[3], row[29], int(row[12])) for row in rows if "." not in row[0]])
    outcomes = Counter(job["outcome"] for job in jobs(jobspool))
    assert outcomes == {"unknown": 63, "succeeded": 49, "cancelled": 5, "timeout": 3, "failed": 2}
    assert "peak of 1.3 GiB" in jobspool("job", "1956889").stdout.decode()  # from its batch step


def test_a_directory_of_dumps_in_any_encoding_and_standard_input(jobspool, tmp_path):
    (directory := tmp_path / "dumps").mkdir()
    (directory / "a").write_bytes(gzip.compress(table(row(1)).encode("utf-16")))
    (directory / "b.log").write_bytes(zstandard.compress(xdmod(row(2)).encode()))
    (directory / "c.csv").write_bytes(table(row(3)).replace("\n", "\r\n").encode("utf-8-sig"))
    (directory / "README").write_text("Old jobs")
    arguments = "import", "--timezone", "UTC", directory, "-"
    assert "Archived 4 records, skipped 0" in jobspool(*arguments, input=jobcomp(row(4)).encode()).stderr
    assert "Archived 0 records, skipped 4" in jobspool(*arguments, input=jobcomp(row(4)).encode()).stderr
    found = [(job["job_id"], job["name"], job["core_hours"]) for job in jobs(jobspool)]
    assert found == [(number, "run", 4) for number in "1234"]


def test_time_zones(jobspool):
    jobspool.configure('[follow]\ntimezone = "Asia/Tokyo"')
    jobspool("import", "-", input=table(row(1)).encode())
    jobspool("import", "-", input=xdmod(row(2)).encode())
    jobspool("import", "-", "--timezone", "-08:00", input=xdmod(row(3)).encode())
    assert [job["start_time"][11:16] for job in jobs(jobspool)] == ["06:01", "15:01", "23:01"]


def test_clusters(jobspool):
    jobspool.configure('[aliases]\nshort = "lab"')
    jobspool("import", "-", input=xdmod(row(1, Cluster="fox"), row(2, Cluster="short"), row(3, Cluster="")).encode())
    two_clusters = xdmod(row(4, Cluster="fox"), row(5, Cluster="owl")).encode()
    done = jobspool("import", "-", "--cluster", "new", input=two_clusters, code=3)
    assert "line 2: the dump has a second cluster, 'owl'" in done.stderr
    assert "invalid cluster name" in jobspool("import", "-", input=xdmod(row(Cluster="../x")).encode(), code=3).stderr
    assert [job["cluster"] for job in jobs(jobspool)] == ["fox", "lab", "lab", "new"]


def test_cluster_replaces_one_name_in_all_files(jobspool, tmp_path):
    (fox := tmp_path / "fox").write_text(table(row(1, Cluster="fox")))
    (owl := tmp_path / "owl").write_text(table(row(2, Cluster="owl")))
    assert "second cluster, 'owl', after 'fox'" in jobspool("import", "--cluster", "x", fox, owl, code=3).stderr
    assert [job["job_id"] for job in jobs(jobspool)] == ["1"]


@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_dump_without_a_cluster_joins_the_only_one(jobspool, is_sealed):
    jobspool.config.write_text("[slurm]\nenabled = false\n")
    submit = T0 if is_sealed else int(time.time())
    unnamed = table(row(1, submit, Cluster="")).encode()
    jobspool("import", "-", input=table(row(1, submit, Cluster="fox")).encode())
    assert "of cluster fox" in jobspool("import", "-", input=unnamed).stderr
    assert "machine's name" not in jobspool("import", "-", input=table(row(2, Cluster="owl")).encode()).stderr
    assert "has jobs of fox, owl. Use --cluster" in jobspool("import", "-", input=unnamed, code=3).stderr


@pytest.mark.parametrize("names", [("fox", ""), ("fox", "fox.example"), ("fox.example", "fox")])
@pytest.mark.parametrize("in_one_command", [True, False])
def test_dumps_of_another_cluster_stay_under_one_of_its_names(jobspool, tmp_path, names, in_one_command):
    jobspool.config.write_text('[slurm]\nenabled = false\n[aliases]\nfox = "fox.example"\n')
    paths = [tmp_path / "first", tmp_path / "second"]
    for path, name in zip(paths, names, strict=True):
        path.write_text(table(row(Cluster=name)))
    for some_paths in [paths] if in_one_command else [paths[:1], paths[1:]]:
        jobspool("import", *some_paths)
    assert [attempt["cluster"] for attempt in jobspool.rows("lifecycle", "--from", "2016-01-01")] == [names[0]]


def test_jobs_under_the_host_name_get_a_warning(jobspool):
    jobspool.config.write_text("[slurm]\nenabled = false\n")
    assert "will not be merged" in jobspool("import", "-", input=table(row(Cluster="")).encode()).stderr
    named = table(row(Cluster="fox")).encode()
    assert "names the new cluster fox" in jobspool("import", "-", input=named).stderr
    assert "new cluster" not in jobspool("import", "-", input=named).stderr


def test_a_directory_skips_what_is_not_clearly_a_dump(jobspool, tmp_path):
    (directory := tmp_path / "files").mkdir()
    dump = table(row()).encode()
    (directory / "dump").write_bytes(dump)
    with tarfile.open(directory / "a.tgz", "w:gz") as tar:
        tar.add(directory / "dump")
    (directory / "b.xz").write_bytes(lzma.compress(dump))
    (directory / "c.bz2").write_bytes(bz2.compress(dump))
    (directory / "d.zip").write_bytes(b"PK\x03\x04")
    (directory / "e.log").write_text("Mar 1 10:00:00 n1 sonar: upload FAILED, retrying\n")
    others = sorted(directory.glob("*.*"))
    messages = jobspool("import", directory).stderr
    assert "Skipped 5 files" in messages and ", ".join(map(str, others)) in messages
    assert len(jobs(jobspool)) == 1 and not list(jobspool.root.glob("rejected/*"))
    messages = jobspool("import", *others, code=3).stderr
    for text in ("a.tgz: this is a tar file", "b.xz: this is an xz file", "c.bz2: this is a bzip2 file"):
        assert text in messages


def test_notes_on_missing_columns(jobspool):
    columns = ["JobID", "Submit", "Start", "End"]
    messages = jobspool("import", "-", input=table(row(), columns=columns).encode()).stderr
    assert "no column gives the allocation of 1 job" in messages and "the end of" not in messages
    assert "allocation" not in jobspool("import", "-", input=table(row(), columns=[*columns, "NCPUS"]).encode()).stderr


def test_a_wrong_zone_gets_a_warning(jobspool):
    rows = [row(number, submit=T0 + 600 * number) for number in range(1, 100)]
    jobspool("import", "-", "--timezone", "UTC", input=table(*rows[80:]).encode())
    assert "twice" not in jobspool("import", "-", "--timezone", "+00:00", input=xdmod(*rows[70:]).encode()).stderr
    messages = jobspool("import", "-", "--timezone", "Asia/Kolkata", input=table(*rows).encode()).stderr
    assert "of lab is in the archive twice, 5h 30m apart" in messages


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("has_tables", [True, False])
def test_array_tasks_without_raw_ids_count_once(jobspool, order, has_tables):
    rows = [row(8, JobID="7_0"), row(9, JobID="7_1"), row(7, JobID="7_2"), row(21, JobID="20+1")]
    pending = row(7, JobID="7_[1-2]", State="PENDING", Start="Unknown", End="Unknown", elapsed=0)
    without_raw_ids = table(pending, *rows, columns=[name for name in COLUMNS if name != "JobIDRaw"])
    for dump in (without_raw_ids, table(rows[0], rows[3]))[::order]:
        jobspool("import", "-", input=dump.encode())
        if has_tables:
            jobspool("summarise")
    found = sorted((job["full_id"], job["job_id"]) for job in jobs(jobspool))
    assert found == [("20+1", "21"), ("7_0", "8"), ("7_1", "100000070000001"), ("7_2", "100000070000002")]
    assert [total["core_hours"] for total in jobspool.rows("usage", "--by", "account")] == [16]
    assert sorted(attempt["job_id"] for attempt in jobspool.rows("lifecycle")) == sorted(job_id for _, job_id in found)
    assert "3 tasks: 3 succeeded" in jobspool("job", "7").stdout.decode()
    assert sorted(line.split("|")[1] for line in as_xdmod(jobspool, "lab")) == ["", "", "21", "8"]


def test_what_cannot_be_read_is_named_and_kept(jobspool, tmp_path):
    (bad_row := tmp_path / "row.txt").write_text(table(row(1), row(2, End="soon"), row(3)))
    (no_submit := tmp_path / "columns.txt").write_text(table(row(4), columns=["JobID", "State"]))
    (cut := tmp_path / "cut.gz").write_bytes(gzip.compress(table(row(5), row(6)).encode(), 0)[:-12])
    (workbook := tmp_path / "jobs.xlsx").write_bytes(b"PK\x03\x04")
    messages = jobspool("import", bad_row, no_submit, cut, workbook, code=3).stderr
    assert f"{bad_row} line 3: End: invalid time 'soon'" in messages
    assert f"{no_submit}: the header in line 1 has no Submit" in messages
    assert f"{cut}: the gzip data is truncated" in messages
    assert f"{workbook}: this is a spreadsheet" in messages
    kept = {path.read_bytes() for path in jobspool.root.glob("rejected/*.data")}
    assert kept == {xdmod(row(2, End="soon")).encode(), *(path.read_bytes() for path in (no_submit, cut, workbook))}
    assert [job["job_id"] for job in jobs(jobspool)] == ["1", "3", "5"]


def test_the_suggested_command_has_columns_that_can_be_imported(jobspool):
    message = jobspool("import", "-", input=b"JobID|State\n", code=3).stderr
    columns = message.partition(" -o ")[2].partition(";")[0].split(",")
    assert set(COLUMNS) < set(columns)
    usage = {"UserCPU": "02:00:00", "SystemCPU": "00:00:00", "MaxRSS": ""}
    jobspool("import", "-", input=table(row(**usage), columns=columns, delimiter="|~|").encode())
    assert [job["used_core_hours"] for job in jobs(jobspool)] == [2]


def test_an_import_claims_no_polls(jobspool):
    jobspool("import", "-", input=table(row()).encode())
    assert jobspool.rows("coverage") == []
    assert {json.loads(line)["data"]["type"] for line in jobspool.lines()} == {"event", "lifecycle"}


def test_a_name_cannot_add_a_line_for_xdmod(jobspool):
    jobspool("import", "-", input=xdmod(row(JobName="a|b\nc")).encode())
    assert as_xdmod(jobspool, "lab") == xdmod(row(JobName="a|b c")).splitlines()

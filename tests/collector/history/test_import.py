"""`jobspool import` with dumps of old jobs."""

import gzip
import json
from collections import Counter
from datetime import datetime

import pytest
import zstandard

from tests.slurm.dump_texts import COLUMNS, jobcomp, row, table, xdmod
from tests.support import shared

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

"""Recognising, splitting and converting dumps. The texts are made up, in the forms that Slurm 22.05 writes."""

import csv
import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm.dumps.derived import with_derived_values
from slurm.dumps.jobs import JobConverter
from slurm.dumps.recognise import recognise
from slurm.dumps.rows import BadRow, DumpError
from tests.slurm.dump_texts import COLUMNS, jobcomp, row, table, xdmod
from tests.support import T0

OSLO = ZoneInfo("Europe/Oslo")
#: The first 02:00 in Oslo on the day on which daylight saving time ended in 2025.
REPEATED = int(datetime(2025, 10, 26, tzinfo=UTC).timestamp())


def read(text, columns=(), zone=UTC, sensitive=True):
    """Return the jobs, and the reason for each rejected line."""
    lines = text.split("\n")
    dump = recognise(lines, columns)
    converter = JobConverter(dump.name, zone, sensitive)
    jobs, rejected = [], {}
    for found in dump.rows(enumerate(lines, 1)):
        try:
            if isinstance(found, BadRow):
                raise ValueError(found.reason)
            jobs.append(converter.convert(found)[0])
        except ValueError as error:
            rejected[found.line] = str(error)
    return jobs, rejected


def only(text, **options):
    (job,), rejected = read(text, **options)
    assert not rejected
    return job


def test_the_three_formats_give_the_same_job():
    for text in (table(row()), xdmod(row()), jobcomp(row())):
        job = only(text)
        assert (job.job_id, job.state, job.submit, job.start, job.end) == (7, "COMPLETED", T0, T0 + 60, T0 + 3660)
        assert (job.user, job.uid, job.group, job.gid, job.account) == ("ann", 1001, "bio", 200, "phys")
        assert (job.name, job.nodes, job.allocated_cpus, job.time_limit_minutes) == ("run", "c[1,3]", 4, 120)


@given(
    columns=st.permutations(COLUMNS),
    delimiter=st.sampled_from(["|", ",", ";", " ", "\t", "|~|", "\x1f", "@@", "¦"]),
    has_line_end=st.booleans(),
    has_header=st.booleans(),
)
def test_the_order_and_the_delimiter_do_not_matter(columns, delimiter, has_line_end, has_header):
    rows = row(), row(8, State="CANCELLED by 5")
    text = table(*rows, columns=columns, delimiter=delimiter, end=delimiter * has_line_end, header=has_header)
    try:
        jobs, rejected = read(text, () if has_header else columns)
    except DumpError:
        jobs, rejected = [], {1: "", 2: ""}
    if rejected:  # A comma is also inside values, which is ambiguous if two such columns are neighbours.
        assert (delimiter, jobs) == (",", [])
    else:
        assert jobs == read(table(*rows))[0]


@given(
    name=st.text('ab7|\n ,"=', min_size=1, max_size=8),
    position=st.integers(0, len(COLUMNS) - 1),
    end=st.sampled_from(["", "|"]),
)
def test_a_name_changes_no_other_value_and_no_job_is_lost_silently(name, position, end):
    columns = [column for column in COLUMNS if column != "JobName"]
    columns.insert(position, "JobName")
    jobs, rejected = read(table(row(6), row(7, JobName=name), row(8), columns=columns, end=end))
    expected = {job.job_id: job for job in read(table(row(6), row(7), row(8)))[0]}
    for job in jobs:
        job.name = "run"
        assert job == expected[job.job_id]
    assert rejected or [job.job_id for job in jobs] == [6, 7, 8]


@pytest.mark.parametrize("name", ["a|b", "|", "two\nlines", "a|b\nc|d\ne", "x JobId=5", "None"])
@pytest.mark.parametrize("position", [1, 10, len(COLUMNS) - 1])
def test_names_with_delimiters_and_newlines(name, position):
    columns = [column for column in COLUMNS if column != "JobName"]
    columns.insert(position, "JobName")
    rows = row(6), row(7, JobName=name), row(8)
    for text in (table(*rows, columns=columns), table(*rows, columns=columns, end="|"), xdmod(*rows), jobcomp(*rows)):
        jobs, rejected = read(text)
        assert ([job.name for job in jobs], rejected) == (["run", name, "run"], {})


def test_two_texts_with_delimiters_are_split_unless_they_are_neighbours():
    odd = row(JobName="a|b", Constraints="intel|amd")
    job = only(table(odd, columns=["Constraints", *COLUMNS]))
    assert (job.name, job.constraints) == ("a|b", "intel|amd")
    jobs, rejected = read(table(odd, row(8, Constraints=""), columns=[*COLUMNS, "Constraints"]))
    assert [job.job_id for job in jobs] == [8]
    assert "more than one column could contain the delimiter '|'" in rejected[2] and "sacct -a -D -P" in rejected[2]


@pytest.mark.parametrize("columns", [COLUMNS, ["JobIDRaw", "JobName", *COLUMNS[2:-1]]])
def test_a_short_row_costs_only_itself(columns):
    lines = table(row(6), row(7), row(8), columns=columns).split("\n")
    lines[2] = lines[2][:70]
    jobs, rejected = read("\n".join(lines))
    assert [(job.job_id, job.name) for job in jobs] == [(6, "run"), (8, "run")]
    assert list(rejected) == [3] and f"instead of {len(columns)}" in rejected[3]


@pytest.mark.parametrize("short_rows", [5, 20, 2000])
def test_names_with_newlines_are_read_after_many_short_rows(short_rows):
    columns = ["JobIDRaw", "JobName", "Submit", "Start", "End"]
    names = ["plain", "a\n" * 50 + "b", *["plain"] * 50, "c|\n" * 20 + "d"]
    good = [row(job_id, JobName=name) for job_id, name in enumerate(names, 1)]
    damage = "99|x|\n" * short_rows
    jobs, rejected = read(table(columns=columns) + damage + table(*good, columns=columns, header=False))
    assert [job.name for job in jobs] == names
    assert list(rejected) == list(range(2, 2 + short_rows))


@pytest.mark.parametrize("short_rows", [23, 24, 2000])
def test_the_rest_of_a_name_is_no_job_after_many_short_rows(short_rows):
    columns = ["JobIDRaw", "JobName", "Submit", "Start", "End"]
    last_rows = table(row(1), row(2, JobName="a\nb\n7|d"), columns=columns, header=False)
    jobs, _ = read(table(columns=columns) + "99|x|\n" * short_rows + last_rows)
    assert [job.job_id for job in jobs] == [1]


@pytest.mark.parametrize("short_rows", [25, 30, 2000])
@pytest.mark.parametrize(
    ("first_columns", "short_row", "name"),
    [
        (["JobIDRaw", "JobName"], "99|x|", "a\nb|\n7|c\nd"),
        (["User", "JobName", "JobIDRaw"], "ann|x|9", "a\nb|c\nd|e\nf"),
        (["JobName", "JobIDRaw"], "x|9", "a\nb|c\nd|e\nf"),
    ],
)
def test_a_row_of_several_lines_after_many_short_rows_is_right_or_rejected(first_columns, short_row, name, short_rows):
    columns = [*first_columns, "Submit", "Start", "End"]
    last_rows = table(row(1), row(2, JobName=name), row(3), row(4), columns=columns, header=False)
    right_jobs, _ = read(table(columns=columns) + last_rows)
    jobs, rejected = read(table(columns=columns) + f"{short_row}\n" * short_rows + last_rows)
    assert [job.job_id for job in right_jobs] == [1, 2, 3, 4]
    assert [job for job in jobs if job not in right_jobs] == []
    assert jobs[-1] == right_jobs[-1]
    assert right_jobs[1] in jobs or short_rows + 3 in rejected


def test_a_name_that_contains_a_whole_row_adds_no_job():
    columns = ["JobIDRaw", "JobName", "Submit", "Start", "End"]
    name = "x\n99|y|1750000000|1750000000|1750000000\nz"
    jobs, rejected = read(table(row(JobName=name), row(8), columns=columns))
    assert ([job.job_id for job in jobs], list(rejected)) == ([8], [2, 3, 4])
    for name in ("x\n" + jobcomp(row(99)), "x" + jobcomp(row(99)).partition("Name=run")[2].rstrip()):
        jobs, rejected = read(jobcomp(row(6), row(JobName=name), row(8)))
        assert [job.job_id for job in jobs] == [6, 8] and "a key twice" in rejected[2]


def test_concatenated_dumps_can_have_different_columns():
    assert only(table(row()).replace("|", " | ", len(COLUMNS) - 1)) == only(table(row()))
    jobs, rejected = read("sacct: warning\n" + table(row(7)) + table(row(8), columns=COLUMNS[::-1], delimiter=";"))
    assert (jobs, rejected) == read(table(row(7), row(8)))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("has_header", [True, False])
def test_a_spreadsheets_csv_reads_the_same(quoting, delimiter, has_header):
    rows = [row(7, JobName='say "a, b"'), row(8, JobName="two\nlines"), row(9)]
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    if has_header:
        writer.writeheader()
    writer.writerows(rows)
    assert read(text.getvalue().replace("-15T", "-15 ")) == read(table(*rows))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"Submit": "6/15/2025 15:00"}, "Submit: invalid time '6/15/2025 15:00'"),
        ({"Submit": "2025-06-15 15:00"}, "A spreadsheet"),
        ({"End": "45823.6"}, "End: invalid time"),
        ({"Submit": "Unknown"}, "no submit time"),
        ({"JobIDRaw": "1.23E+06"}, "invalid job id '1.23E+06'"),
        ({"JobIDRaw": "8.0"}, "7 may have become 7.0"),
        ({"JobIDRaw": "7", "User": ""}, "may have changed 7.0 to 7"),
        ({"JobIDRaw": "5_1"}, "invalid job id '5_1'"),
        ({"NCPUS": "1,024"}, "NCPUS: invalid value '1,024'"),
        ({"ExitCode": "12:00:00 AM"}, "ExitCode: invalid"),
        ({"State": "DONE"}, "State: invalid value 'DONE'"),
        ({"End": "2025-06-15T15:00:30"}, "ends before it starts"),
        ({"Submit": "2025-03-30T02:30:00"}, "--timezone"),
    ],
)
def test_an_invalid_value_rejects_its_row(changes, cause):
    jobs, rejected = read(table(row(7), row(8, **changes)), zone=OSLO)
    assert len(jobs) == 1 and cause in rejected[3]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        (table(row(), columns=["JobID", "State", "End"]), (), "the header in line 1 has no Submit"),
        (table(row(), columns=["JobID", "Submit", "End"]), (), "needs two of Start, End and Elapsed"),
        (table(row(), columns=["User", "Submit"]), (), "has no JobIDRaw"),
        (table(row(), columns=COLUMNS[1:], header=False), (), "--columns"),
        (table(row(), columns=COLUMNS[1:], header=False), ("JobID", "Submit"), "does not fit the 2 names"),
        (table(row(), end=",,,"), (), "A spreadsheet may have changed it"),
        ("JobID   Submit\n------- -------\n7       2025-0+\n", (), "without -P"),
    ],
)
def test_an_unusable_dump_is_refused_with_the_right_command(text, columns, cause):
    with pytest.raises(DumpError) as error:
        read(text, columns)
    assert cause in str(error.value) and "sacct -a -D -P" in str(error.value)


@pytest.mark.parametrize("text", ["", "hello", '{"JobID": 7, "State": "FAILED", "End": "10:00"}', '[\n{"a": 1}]'])
def test_other_files_are_no_dumps(text):
    assert recognise(text.split("\n")) is None


def test_a_missing_column_is_unknown_unless_it_follows_from_others():
    job = with_derived_values(only(table(row(), columns=["JobID", "Submit", "Start", "End"])))
    assert (job.state, job.end, job.allocated_resources, job.user_cpu_seconds) == ("UNKNOWN", T0 + 3660, None, None)
    for known in ("Start", "End"):
        text = table(
            row(TotalCPU="01:00.5"), columns=["JobID", "Submit", "State", known, "Elapsed", "NCPUS", "TotalCPU"]
        )
        job = with_derived_values(only(text))
        assert (job.start, job.end, job.allocated_resources, job.user_cpu_seconds) == (T0 + 60, T0 + 3660, "cpu=4", 60)
    assert with_derived_values(only(table(row(Elapsed="00:50:00")))).suspended_seconds == 600


@pytest.mark.parametrize(
    ("more", "resources"),
    [
        ({"CPUTimeRAW": "14400"}, "cpu=4"),
        ({"CPUTime": "1-00:00:00", "Elapsed": "00:30:00"}, "cpu=48"),
        ({"CPUTimeRAW": "0"}, None),
        ({"CPUTimeRAW": "14400", "NCPUS": "8"}, "cpu=8"),
        ({"AllocGRES": "gpu:2", "NNodes": "2"}, "node=2,gres/gpu=2"),
        ({"AllocGRES": "mic:1,gpu:v100:2,gpu:1080:3,gpumem:9"}, "gres/gpu=5"),
        ({"AllocGRES": "7696487:2", "AllocTRES": "cpu=4"}, "cpu=4,gres/gpu=2"),
        ({"AllocGRES": "gpu:2", "AllocTRES": "gres/gpu=2"}, "gres/gpu=2"),
        ({"AllocGRES": "gpu:0"}, None),
    ],
)
def test_the_allocation_follows_from_other_columns(more, resources):
    text = table(row(**more), columns=["JobID", "Submit", "Start", "End", *more])
    assert with_derived_values(only(text)).allocated_resources == resources


@pytest.mark.parametrize(
    ("gres", "gpus"), [("gpu", 2), ("gpu:v100", 2), ("gpu:3", 6), ("PER_NODE:gpu:3", 6), ("PER_JOB:gpu:k80:3", 3)]
)
def test_requested_gpus_are_for_each_node(gres, gpus):
    job = with_derived_values(only(table(row(ReqGRES=gres), columns=[*COLUMNS, "ReqGRES"])))
    assert job.requested_resources == f"cpu=4,mem=8G,node=2,gres/gpu={gpus}"


def test_ids_without_the_raw_id():
    shown = "5+2", "5+2.batch", "5_1", "5_1.0", "5_9", "5_[3-9:2%20]"
    jobs, _ = read(table(*map(row, shown), columns=["JobID", "Submit", "Start", "End"]))
    first, last = 100000050000001, 100000050000009
    expected = [(7, ""), (7, "batch"), (first, ""), (first, "0"), (last, ""), (last, "")]
    assert [(job.job_id, job.step) for job in jobs] == expected


def test_columns_can_be_abbreviated():
    columns = ["JobID", "Submit", "Start", "Elapsed", "NCPUS", "Partition", "ReqCPUS"]
    job = only(
        table(row(), columns=columns, header=False),
        columns=["jobid", "submit", "start", "elap", "ncpu", "part%9", "req"],
    )
    assert (job.elapsed_seconds, job.allocated_cpus, job.partition, job.requested_cpus) == (3600, 4, "normal", None)


@pytest.mark.parametrize("columns", [["JobID", "Submit", "Elapsed"], ["Submit", "Start", "End"]])
def test_each_header_is_checked(columns):
    jobs, rejected = read(table(row(6)) + table(row(7), columns=columns) + table(row(8)))
    assert [job.job_id for job in jobs] == [6, 8]
    assert list(rejected) == [3, 4] and "the header in line 3" in rejected[4]


@pytest.mark.parametrize("name", ['run "meta" analysis', 'a {"meta": 1}', "[test] a", "{a}"])
def test_a_name_does_not_make_a_dump_json(name):
    columns = ["JobName", *COLUMNS[:-1]]
    assert only(table(row(JobName=name), columns=columns, header=False), columns=columns).name == name
    assert only(table(row(JobName=name))).name == only(jobcomp(row(JobName=name))).name == name
    assert recognise(['10:00:00 n1 FAILED {"meta": {}}']) is None


def test_the_zero_cpu_time_of_sacct_without_steps_is_unknown():
    assert only(table(row(UserCPU="00:00:00"), columns=[*COLUMNS, "UserCPU"])).user_cpu_seconds is None


@pytest.mark.parametrize(("text", "mib"), [("8G", 8192), ("1000Mc", 4000), ("1000Mn", 2000), ("2147486648Mn", 12000)])
def test_requested_memory_is_the_total(text, mib):
    assert only(xdmod(row(ReqMem=text))).requested_memory_kb == mib * 1024


def test_sensitive_fields_follow_the_config():
    assert only(jobcomp(row())).work_directory == "/home/a b"
    assert only(jobcomp(row()), sensitive=False).work_directory is None


def test_jobcomp_of_an_old_release_has_no_submit_time():
    job = only(jobcomp(row(), old=True))
    assert (job.submit_is_unknown, job.submit, job.account, job.work_directory) == (True, T0 + 60, None, "/home/a b")


def test_a_truncated_jobcomp_entry_is_rejected():
    first, second = jobcomp(row(7)), jobcomp(row(8))
    for cut in (" NodeCnt", " SubmitTime"):
        jobs, rejected = read(first.partition(cut)[0] + "\n" + second + "junk\n")
        assert [job.job_id for job in jobs] == [8] and "incomplete" in rejected[1] and list(rejected) == [1, 3]


@given(st.integers(-7200, 14400), st.integers(0, 4000), st.integers(0, 9000))
def test_the_repeated_hour_keeps_the_duration_and_one_right_submit_time(offset, wait, elapsed):
    submit = REPEATED + offset
    job = only(table(row(submit=submit, wait=wait, elapsed=elapsed, zone=OSLO)), zone=OSLO)
    assert job.end - job.start == elapsed and job.submit <= job.start
    assert submit in (job.submit, job.other_submit)


@pytest.mark.parametrize("write", [table, jobcomp])
def test_the_order_of_rows_tells_the_two_passes_apart(write):
    submits = [REPEATED + minutes * 60 for minutes in (10, 45, 70, 105)]
    rows = [row(number, submit=submit, wait=5, elapsed=60, zone=OSLO) for number, submit in enumerate(submits, 1)]
    jobs, _ = read(write(*rows), zone=OSLO)
    assert [(job.submit, job.end) for job in jobs] == [(submit, submit + 65) for submit in submits]

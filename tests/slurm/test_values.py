"""Parsing Slurm's values, rows and host lists, and running its commands."""

import os
import time
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm import hostlist, values
from slurm.as_sonar import sonar_job
from slurm.commands import split_rows
from slurm.errors import SlurmError
from slurm.rows import from_sacct
from slurm.run import runner
from spool.control import stop_when
from tests.support import epoch, shared

SONARS_COLUMNS = [
    "JobID",
    "JobIDRaw",
    "User",
    "Account",
    "State",
    "Start",
    "End",
    "AveCPU",
    "AveDiskRead",
    "AveDiskWrite",
    "AveRSS",
    "AveVMSize",
    "ElapsedRaw",
    "ExitCode",
    "Layout",
    "MaxRSS",
    "MaxVMSize",
    "MinCPU",
    "ReqCPUS",
    "ReqMem",
    "ReqNodes",
    "Reservation",
    "Submit",
    "Suspended",
    "SystemCPU",
    "TimelimitRaw",
    "UserCPU",
    "NodeList",
    "Partition",
    "AllocTRES",
    "Priority",
    "JobName",
]


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (values.seconds, "45:21.005", 2721),
        (values.seconds, "2-03:04:05", 183845),
        (values.seconds, "0:04", 4),
        (values.size_kb, "128G", 128 << 20),
        (values.size_kb, "0.50M", 512),
        (values.size_kb, "1T", 1 << 30),
        (values.size_kb, "1025", 2),
        (values.size_kb, "1.0001K", 2),
        (values.size_kb, "", None),
        (values.size_kb, "18446744073709551616.00M", None),
        (values.size_kb, "18446744073709551614", None),
        (values.count, "1K", 1024),
        (values.count, "2-4", 2),
        (values.limit_minutes, "UNLIMITED", -1),
        (values.limit_minutes, "Partition_Limit", None),
        (values.limit_minutes, "1-00:00:00", 1440),
        (values.exit_status, "0:9", (0, 9)),
        (values.exit_status, "768", (3, None)),
        (values.exit_status, "9", (0, 9)),
        (values.timestamp, "Unknown", None),
    ],
)
def test_value(parse, text, value):
    assert parse(text) == value


def test_requested_memory_is_the_jobs_total():
    assert [values.requested_memory_kb(text, 8, 2) // 1024 for text in ("4000Mc", "4Gn", "2000M", "100")] == [
        32000,
        8192,
        2000,
        100,
    ]


@pytest.mark.parametrize("parse", [values.seconds, values.size_kb, values.count, values.timestamp, values.exit_status])
def test_nonsense_is_an_error_and_not_a_zero(parse):
    with pytest.raises(ValueError, match="lots"):
        parse("lots")


def test_a_july_time_read_in_december_is_the_right_instant():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        found = (
            values.timestamp("2025-07-01T12:00:00"),
            values.timestamp("2025-12-01T12:00:00"),
            values.timestamp("1751364000"),
        )
    time.tzset()
    assert found == (epoch("2025-07-01T10:00:00Z"), epoch("2025-12-01T11:00:00Z"), 1751364000)


def test_301_real_rows_give_the_right_sizes_and_durations():
    def kb(text):
        return text not in ("", "0") and -(-Fraction(text[:-1]) * {"K": 1, "M": 1024, "G": 1024**2}[text[-1]] // 1)

    def seconds(text):
        days, _, clock = text.partition(".")[0].rpartition("-")
        return int(days or 0) * 86400 + sum(int(n or 0) * 60**i for i, n in enumerate(clock.split(":")[::-1]))

    lines = shared("data/public/slurm/sacct_output.txt").read_text().splitlines()
    seen = Counter()
    for row in (dict(zip(SONARS_COLUMNS, line.split("|", 31), strict=True)) for line in lines):
        job = sonar_job(from_sacct(row, pytest.fail))
        assert job.requested_memory_per_node == kb(row["ReqMem"]) // int(row["ReqNodes"])
        assert job.time_limit == (int(row["TimelimitRaw"]) + 2 if row["TimelimitRaw"] else 0)
        assert " " not in job.job_state and "None assigned" not in job.nodes
        for names, expected in [
            (("AveRSS", "MaxRSS", "AveVMSize", "MaxVMSize", "AveDiskRead", "AveDiskWrite"), kb),
            (("UserCPU", "SystemCPU", "AveCPU", "MinCPU"), seconds),
            (("ElapsedRaw",), int),
        ]:
            for name in names:
                assert getattr(job.sacct, name, 0) == expected(row[name]), (row["JobID"], name)
                seen[name] += bool(expected(row[name]))
    assert len(lines) == 301 and min(seen["MaxRSS"], seen["UserCPU"], seen["AveDiskRead"]) > 20


AWKWARD_NAMES = st.lists(
    st.sampled_from(["|", "\n", "\r", "\x1f", "\u2028", "~", "9|COMPLETED|", "é", "a"]), max_size=3
).map("".join)


@given(st.lists(st.tuples(AWKWARD_NAMES, AWKWARD_NAMES), min_size=1, max_size=30))
def test_no_name_can_forge_or_break_a_row(name_pairs):
    rows = [[str(number), *names] for number, names in enumerate(name_pairs)]
    output = "".join("".join(f"{field}~mark" for field in row) + "\n" for row in rows).encode()
    assert [list(row.values()) for row in split_rows("sacct", output, "~mark", "abc")] == rows
    for broken in (output[:-1], output + b"x~mark\n"):
        with pytest.raises(SlurmError):
            list(split_rows("sacct", broken, "~mark", "abc"))


def test_a_call_has_a_deadline_and_an_environment_that_cannot_filter():
    run = runner(os.environ | {"SQUEUE_USERS": "ann", "SLURM_TIME_FORMAT": "relative"}, 0.3)
    assert run(["sh", "-c", "echo $SQUEUE_USERS$SLURM_TIME_FORMAT"]) == b"%s\n"
    for command, message in [
        (["sh", "-c", "sleep 100 & sleep 100"], "did not answer within 0.3 s"),
        (["sh", "-c", "exec >&- 2>&-; sleep 100"], "did not answer within 0.3 s"),
        (["sh", "-c", "while echo; do :; done"], "did not answer within 0.3 s"),
        (["sh", "-c", "echo down >&2; exit 1"], "exit code 1: down"),
        (["/absent/sacct"], "sacct could not be run"),
    ]:
        with pytest.raises(SlurmError, match=message):
            run(command)


def test_a_call_that_fills_both_pipes_is_read_whole():
    run = runner(os.environ, 60)
    assert run(["sh", "-c", "head -c 300000 /dev/zero >&2; head -c 300000 /dev/zero"]) == bytes(300_000)


def test_stopping_ends_a_call_that_hangs():
    with pytest.raises(SlurmError, match="the collector is stopping"), stop_when(lambda: True):
        runner(os.environ, 60)(["sleep", "100"])


def test_a_resource_is_found_by_its_whole_name():
    text = "vmem=9,mem=2G,gres/gpu:a100=1"
    assert [values.resource(text, name) for name in ("vmem", "mem", "gres/gpu")] == ["9", "2G", ""]


def test_host_lists():
    assert hostlist.ranges("b-1,c1-[5,9-10],g[1-2]-[3,4].fox") == ["b-1", "c1-[5,9-10]", "g[1-2]-[3,4].fox"]
    assert hostlist.expand("c[1,3]-[09-10].fox") == ["c1-09.fox", "c1-10.fox", "c3-09.fox", "c3-10.fox"]
    for text in ("None assigned", "c[1-99999]-[1-99999]", "@group", "c[1"):
        with pytest.raises(ValueError):
            hostlist.expand(text)


@pytest.mark.parametrize("text", ["c[1-]", "c[-1]", "c[1,]", "c[1,,2]", "c[1-2-3]", "c[1--3]"])
def test_a_mistyped_range_is_called_an_invalid_host_list(text):
    with pytest.raises(ValueError, match=r"Invalid host list .* Use a list such as"):
        hostlist.expand(text)


HOST_NAMES = st.builds(str.format, st.sampled_from(["c{}", "c{:03}", "r1-{}.fox", "login"]), st.integers(0, 119))


@given(st.sets(HOST_NAMES, min_size=1, max_size=200) | st.sets(HOST_NAMES, min_size=60, max_size=200))
def test_folding_loses_no_name(names):
    assert set(hostlist.expand(",".join(hostlist.fold(names)))) == names

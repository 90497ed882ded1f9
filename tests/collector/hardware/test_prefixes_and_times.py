"""The prefixes of kernel lines, and the times in them."""

import json
import os
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.collector.hardware.run_reader import faults
from tests.support import T0, envelope, iso, line_of

XID = "NVRM: Xid (PCI:0000:01:00): 31, MMU Fault"
AER = [
    "pcieport 0000:40:01.1: PCIe Bus Error: severity=Corrected, type=Data Link Layer, (Receiver ID)",
    "pcieport 0000:40:01.1:   device [1022:1483] error status/mask=00000040/00006000",
]
OCTOBER = "2024-10-12T08:15:02Z"


def seconds_of(text):
    return datetime.fromisoformat(text).timestamp()


def times(records):
    return [None if record.time_estimated else iso(record.time.timestamp()) for record in records]


@pytest.mark.parametrize(
    ("prefix", "node", "time"),
    [
        ("okt. 12 08:15:02 n1 kernel: ", "n1", OCTOBER),
        ("Okt 12 08:15:02 n1 kernel: [ 5.5] ", "n1", OCTOBER),
        ("окт 12 08:15:02 n1 kernel: ", "n1", OCTOBER),
        ("10月 12 08:15:02 n1 kernel: ", "n1", OCTOBER),
        ("říj 12 08:15:02.000000 n1.example kernel: ", "n1.example", OCTOBER),
        ("lis 12 08:15:02 n1 kernel: ", "n1", None),  # October in Croatian, and November in Polish
        ("أكتوبر 12 08:15:02 n1 kernel: ", "n1", None),
        ("[sam. oct. 12 08:15:02 2024] ", "", OCTOBER),
        ("sam. 2024-10-12 08:15:02 UTC n1 kernel: ", "n1", OCTOBER),
        ("n1: Oct 12 08:15:02 n1 kernel: ", "n1", OCTOBER),
        ("1234:Oct 12 08:15:02 n1 kernel: ", "n1", OCTOBER),
        ("Oct 12 08:15:02 n1 kernel[0]: ", "n1", OCTOBER),
        ("Oct 12 08:15:02 n1 [ 5.5] ", "n1", OCTOBER),
        ("2024-10-12T10:15:02+02:00 c0-0c0s1n1 ", "c0-0c0s1n1", OCTOBER),
        ("2024-10-12 08:15:02 n1: [ 5.5] ", "n1", OCTOBER),
        ("2024-10-12T08:15:02Z|n1|kernel|err|", "n1", OCTOBER),
        ("12/10/2024 08:15 n1 kernel: ", "n1", None),
        ("n1: ", "n1", None),
        ("> ", "", None),
        ("    MESSAGE=", "", None),
        ("Oct 12 08:15:02 -bad- kernel: ", "", OCTOBER),
    ],
)
def test_a_fault_is_read_whatever_its_prefix(prefix, node, time):
    (record,) = faults(*(prefix + text for text in AER))
    assert (record.kind, record.component, record.message) == ("aer", "0000:40:01.1", "bad TLP")
    assert (record.node, times([record])) == (node, [time])


@given(st.text(st.characters(codec="utf-8", exclude_characters="\n:;<"), max_size=40))
def test_any_prefix_without_a_tag_is_accepted(prefix):
    assert [record.decoded["xid"] for record in faults(f"{prefix} {XID}")] == [31]


def test_the_journals_json_is_read_from_a_file_and_a_followed_log(jobspool, tmp_path):
    entry = {"__REALTIME_TIMESTAMP": f"{T0}000000", "_HOSTNAME": "n1", "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": XID}
    entries = (entry, entry | {"SYSLOG_IDENTIFIER": "ann"})
    (followed := tmp_path / "followed").write_text("".join(json.dumps(one) + "\n" for one in entries))
    (reordered := tmp_path / "reordered").write_text(json.dumps(entry, sort_keys=True))
    jobspool.configure(f'[follow]\nhardware = ["{followed}"]')
    jobspool("collect", "--flush")
    assert len(jobspool.records("hardware")) == 1
    jobspool("hardware", reordered, "--archive")
    jobspool("collect", "--flush")
    assert [(row["node"], row["time"], row["message"]) for row in jobspool.records("hardware")] == [
        ("n1", iso(T0), "MMU Fault")
    ]


@pytest.mark.parametrize(
    "line",
    [
        f"okt. 12 08:15:02 n1 ann[5]: {XID}",
        f"okt. 12 08:15:02 n1 ann: kernel: [ 5.5] {XID}",
        f"Oct 12 08:15:02 n1 {XID}",
        f"[ 5.5] n1 ann: {XID}",
        f"<13>1 2024-10-12T08:15:02Z n1 ann - - - {XID}",
        "Oct 12 08:15:02 n1 mcelog: Hardware event. This is not a software error.",
    ],
)
def test_another_programs_line_is_skipped_with_a_warning(jobspool, tmp_path, line):
    (path := tmp_path / "log").write_text(line)
    done = jobspool("hardware", path)
    assert not done.stdout and "Skipped 1 line" in done.stderr and "No hardware errors" not in done.stderr


@pytest.mark.parametrize(
    ("stamps", "modified", "expected"),
    [
        (["Dec 31 23:59:59", "Jan  1 00:00:01"], "2026-01-01T00:05:00Z", ["2025-12-31", "2026-01-01"]),
        (["Mar  2 10:00:00", "Feb 27 10:00:00"], "2026-03-03T00:00:00Z", ["2026-03-02", "2026-02-27"]),
        (["Apr  1 10:00:00", "Mar  2 10:00:00"], "2026-03-03T00:00:00Z", ["2025-04-01", "2026-03-02"]),
        (["Feb 29 10:00:00"], "2025-01-10T00:00:00Z", ["2024-02-29"]),
        (["Jan  1 05:00:00"], "2025-12-31T23:00:00Z", ["2026-01-01"]),  # the node's clock or zone is ahead
    ],
)
def test_a_date_with_no_year_is_in_the_year_before_the_file_was_modified(stamps, modified, expected):
    records = faults(*(f"{stamp} n1 kernel: {XID}" for stamp in stamps), modified=seconds_of(modified))
    assert [time[:10] for time in times(records)] == expected


CLOCK_CHANGE = seconds_of("2025-10-26T01:00:00Z")  # in Oslo, 03:00 becomes 02:00
FAULT, OTHER = f"n1 kernel: {XID}", "n1 cron[5]: ran"


@pytest.mark.parametrize("chunk_lines", [None, 1, 2])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            [f"Oct 26 02:50:00 {FAULT}", f"Oct 26 02:10:00 {FAULT}", f"Oct 26 02:55:00 {FAULT}"],
            ["00:50", "01:10", "01:55"],
        ),
        (
            [
                f"Oct 26 02:59:00 {OTHER}",
                f"Oct 26 02:01:00 {OTHER}",
                f"Oct 26 02:30:00 {OTHER}",
                f"Oct 26 02:40:00 {FAULT}",
            ],
            ["01:40"],
        ),
        ([f"Oct 26 02:31:00 {OTHER}", f"Oct 26 02:30:00 {FAULT}", f"Oct 26 03:30:00 {FAULT}"], ["00:30", "02:30"]),
        ([f"Oct 26 03:30:00 {FAULT}", f"Oct 26 02:30:00 {FAULT}"], ["02:30", "00:30"]),
        (["Oct 26 01:00:00 n1 kernel: [ 100.0] up", f"Oct 26 02:30:00 n1 kernel: [9100.0] {XID}"], ["01:30"]),
        (["Oct 26 01:00:00 n1 kernel: [ 100.0] up", f"Oct 26 02:30:00 n1 kernel: [5500.0] {XID}"], ["00:30"]),
        ([f"Sun 2025-10-26 02:30:00 CET {FAULT}", f"Sun 2025-10-26 02:20:00 CEST {FAULT}"], ["01:30", "00:20"]),
        ([f"2025-10-26T02:50:00+02:00 {FAULT}", f"2025-10-26T02:10:00+02:00 {FAULT}"], ["00:50", "00:10"]),
    ],
)
def test_the_repeated_hour_is_told_from_the_first(lines, expected, chunk_lines):
    records = faults(*lines, zone="Europe/Oslo", modified=CLOCK_CHANGE + 9000, chunk_lines=chunk_lines)
    assert [time[11:16] for time in times(records)] == expected


@pytest.mark.parametrize("followed", [False, True])
def test_a_fault_that_release_0_1_stored_an_hour_early_is_not_stored_again(jobspool, tmp_path, followed):
    lines = [f"Oct 26 02:50:00 {OTHER}", f"Oct 26 02:10:00 {FAULT}", f"Oct 26 02:20:00 {FAULT}"]
    old = envelope("hardware", CLOCK_CHANGE - 3000, node="n1", kind="xid", raw=lines[1], log="file")
    (tmp_path / "old.jsonl").write_bytes(line_of(old))
    jobspool("import", tmp_path / "old.jsonl")
    (path := tmp_path / "log").write_text("\n".join(lines) + "\n")
    os.utime(path, (CLOCK_CHANGE + 9000,) * 2)
    if followed:
        jobspool.configure(f'[follow]\ntimezone = "Europe/Oslo"\nhardware = ["{path}"]')
    else:
        jobspool("hardware", path, "--archive", "--timezone", "Europe/Oslo")
    jobspool("collect", "--flush")
    assert [row["time"][11:16] for row in jobspool.records("hardware")] == ["00:10", "01:20"]

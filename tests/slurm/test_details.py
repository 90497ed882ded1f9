"""The details of jobs and nodes, placeholders, and statuses that are no signal."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.config.site import Site
from collector.polling import backends
from slurm import values
from slurm.commands import Commands
from slurm.details import ALL_DETAILS, MAX_TEXT_LENGTH, merge_dependencies, parse_dependency
from slurm.errors import SlurmError
from slurm.run import runner
from tests.slurm.printed import PrintedSlurm, accounted, queued, sacct_row, squeue_row
from tests.support import T0


@given(st.text("a|\n\r\x1f\"'\\~é\u2028 ", min_size=1))
def test_any_text_is_kept_intact(text):
    (job,) = accounted(sacct_row(SubmitLine=text, WorkDir=text, StdOut=text))
    assert job.submit_line == job.work_directory == job.output_path == text
    (node,) = PrintedSlurm(sinfo=[{"NodeList": "c1", "Reason": text}]).backend().nodes().rows
    assert node.reason == text


def test_a_byte_that_is_not_utf8_is_escaped():
    assert queued(squeue_row(WorkDir=os.fsdecode(b"/a\xff")))[0].work_directory == r"/a\xff"


def test_a_huge_submit_line_is_cut_and_held_once():
    first, second = accounted(*(sacct_row(JobID=number, SubmitLine="x" * 1_000_000) for number in "12"))
    assert (len(first.submit_line), first.submit_line[-4:]) == (MAX_TEXT_LENGTH, "x...")
    assert first.submit_line is second.submit_line


@pytest.mark.parametrize(
    ("unknown", "failed_node", "extra_calls"),
    [
        ((), "c1", 0),
        (("StdOut",), "c1", 1),
        (("StdOut", "FailedNode"), None, 1),
        (("SubmitLine", "FailedNode"), None, 2),
    ],
)
def test_a_column_that_sacct_lacks_is_left_out_from_then_on(unknown, failed_node, extra_calls):
    slurm = PrintedSlurm(unknown, sacct=[sacct_row(FailedNode="c1", TRESUsageInTot="cpu=00:01:00")])
    backend = slurm.backend()
    for _ in range(3):
        (job,) = backend.accounted(0, 1).rows
        assert (job.failed_node, job.tres_usage) == (failed_node, "cpu=00:01:00")
    assert len(slurm.calls) == 3 + extra_calls


def test_a_missing_column_that_is_no_detail_is_an_error():
    with pytest.raises(SlurmError, match="Invalid field"):
        PrintedSlurm(["ReqTRES"]).backend().accounted(0, 1)


def test_a_wrapper_that_hides_the_error_message_still_works(tmp_path):
    (tmp_path / "sacct").write_text('#!/bin/sh\ncase "$*" in *FailedNode*) exit 1;; esac\n')
    (tmp_path / "sacct").chmod(0o755)
    assert Commands(runner({"PATH": str(tmp_path)}, 30), details=ALL_DETAILS).accounted(0, 1).rows == []


@pytest.mark.parametrize("backend", ["commands", "pyslurm"])
@pytest.mark.parametrize("is_on", [True, False])
def test_sensitive_fields_are_requested_only_if_they_are_on(jobspool, monkeypatch, backend, is_on):
    jobspool.configure(f'backend = "{backend}"\nsensitive_fields = {str(is_on).lower()}')
    words = []
    monkeypatch.setattr(backends, "runner", lambda *_: lambda command: words.extend(command) or b"")
    slurm = backends.backend_of(Site.find(jobspool.root, jobspool.config, None), 1)
    slurm.queue()
    slurm.accounted(0, 1)
    requested = " ".join(words)
    names = ["SubmitLine", "WorkDir", "StdOut"]
    if backend == "pyslurm":
        names += ["submit_line", "work_directory", "output_path"]
    assert {name in requested for name in names} == {is_on}
    assert "TRESUsageInTot" in requested


@pytest.mark.parametrize(("text", "joules"), [("4200", 4200), ("0", None), ("", None), ("18446744073709551614", None)])
def test_energy_that_was_not_measured_is_unknown(text, joules):
    assert accounted(sacct_row(ConsumedEnergyRaw=text))[0].consumed_energy_joules == joules


def test_the_output_path_that_squeue_22_05_makes_up_is_corrected():
    shown = {"WorkDir": "/w", "StdOut": "/w/slurm-7.out", "BatchFlag": 1}
    jobs = queued(squeue_row(**shown), squeue_row(**shown, JobArrayID="5_2"), squeue_row(**shown | {"BatchFlag": 0}))
    assert [job.output_path for job in jobs] == ["/w/slurm-7.out", "/w/slurm-%A_%a.out", None]


@pytest.mark.parametrize(
    ("earlier", "later", "merged"),
    [
        ("afterok:1(unfulfilled),singleton(unfulfilled)", "singleton(unfulfilled)", "afterok:1,singleton"),
        ("afterok:1_*(unfulfilled)", "afterok:1_*(failed)", "afterok:1_*"),
        ("after:1+5(unfulfilled)?afterok:2(unfulfilled)", "(null)", "after:1+5?afterok:2"),
        ("afterok:1(unfulfilled)", "afterok:12(unfulfilled)", "afterok:1,afterok:12"),
        ("(null)", "", None),
    ],
)
def test_dependencies_are_merged(earlier, later, merged):
    assert merge_dependencies(parse_dependency(earlier), parse_dependency(later)) == merged


@pytest.mark.parametrize("placeholder", ["(null)", "N/A", "Unknown", "None"])
def test_a_placeholder_is_no_value(placeholder):
    columns = "Account Partition QOS Reservation User UserName Group GroupName Constraints Feature ReqTRES AllocTRES"
    columns += " tres-alloc WorkDir StdOut SubmitLine Dependency FailedNode TRESUsageInTot"
    shown = dict.fromkeys(columns.split(), placeholder) | {"JobName": "(null)", "Name": "(null)"}
    assert accounted(sacct_row(**shown)) == accounted(sacct_row())
    assert queued(squeue_row(**shown)) == queued(squeue_row())


def test_an_unset_number_is_no_value_but_a_job_may_be_named_none():
    unset = dict.fromkeys(("UID", "Priority", "TimelimitRaw"), 0xFFFFFFFE)
    (job,) = accounted(sacct_row(**unset, JobName="None", State="CANCELLED by 4294967295"))
    assert (job.uid, job.priority, job.time_limit_minutes, job.cancelled_by) == (None,) * 4
    assert job.name == "None"


@pytest.mark.parametrize("status", ["0:125", "253", "0:126", "0:127", "65535", "0:65", "0:53", "4021", "4294967294"])
def test_slurms_own_codes_are_neither_a_signal_nor_an_exit_code(status):
    assert values.exit_status(status) == (None, None)


@pytest.mark.parametrize(("status", "expected"), [("125:0", (125, None)), ("139", (0, 11)), ("0:64", (0, 64))])
def test_real_statuses_are_kept(status, expected):
    assert values.exit_status(status) == expected


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (("none", "Unknown", "Unknown"), (None, None, None)),
        (("none", "root", T0), ("none", "root", T0)),
        (("Unknown", "Unk(1500)", T0), ("Unknown", "1500", T0)),
    ],
)
def test_a_nodes_reason(shown, expected):
    row = dict(zip(("Reason", "User", "TimeStamp"), shown, strict=True))
    (node,) = PrintedSlurm(sinfo=[row]).backend().nodes().rows
    assert (node.reason, node.reason_user, node.reason_time) == expected


def test_an_invalid_capacity_is_reported_and_unknown():
    answer = PrintedSlurm(sinfo=[{"NodeList": "c1", "CPUs": "lots", "Threads": 0, "Memory": 2}]).backend().nodes()
    (node,) = answer.rows
    assert (node.cpus, node.threads_per_core, node.memory_kb) == (None, None, 2048)
    assert answer.problems == ["sinfo: node c1: CPUs: invalid count 'lots'"]

"""The runs, resources and usage that HTCondor's logs give, and what they do not give."""

import itertools
import json
import shutil
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.lifecycle.attempts import attempts_of_events
from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.resources import read_resources
from collector.lifecycle.condor.table import parse_table
from collector.lifecycle.logs import JobLogs
from spool.follow.format import LogFile
from spool.intake.read import IgnoredRejections
from spool.records.times import moment
from tests.collector.lifecycle.test_event_logs import EVENT_LOGS, attempts, events
from tests.collector.lifecycle.test_jobstate import CONDOR
from tests.fuzz.oracles import assert_archivable
from tests.support import epoch, sealed

UTC = Clock.named("UTC")
START = epoch("2026-03-02T10:00Z")
MIB = 1024


def event(number, minute, text, job="040.000.000"):
    return f"{number:03d} ({job}) {moment(START + minute * 60):%Y-%m-%d %H:%M:%S} {text}\n...\n"


def submit(minute=0, **options):
    return event(0, minute, "Job submitted from host: <192.0.2.1:9618>", **options)


def execute(minute, host="n1", job="040.000.000", **slot):
    lines = "".join(f"\n\t{name} = {value}" for name, value in slot.items())
    return event(1, minute, f"Job executing on host: <192.0.2.7:9618?alias={host}>{lines}", job)


def size(minute, memory_mb):
    return event(
        6,
        minute,
        f"Image size of job updated: 9000000\n\t{memory_mb}  -  MemoryUsage of job (MB)\n"
        f"\t{memory_mb * 1000}  -  ResidentSetSize of job (KB)",
    )


def table(**rows):
    """Each row is (usage, request, allocated)."""
    lines = [f"\n\t   {name:<20} : {row[0]:>8} {row[1]:>8} {row[2]:>9} " for name, row in rows.items()]
    return "\n\tPartitionable Resources :    Usage  Request Allocated " + "".join(lines) if rows else ""


def cpu(seconds, label):
    return f"\n\t\tUsr 0 {timedelta(seconds=seconds)!s:0>8}, Sys 0 00:00:00  -  {label} Remote Usage"


def evicted(minute, seconds, **rows):
    return event(4, minute, f"Job was evicted.\n\t(0) CPU times{cpu(seconds, 'Run')}{table(**rows)}")


def terminated(minute, seconds, total=None, job="040.000.000", **rows):
    usage = cpu(seconds, "Run") + cpu(seconds if total is None else total, "Total")
    return event(5, minute, f"Job terminated.\n\t(1) Normal termination (return value 0){usage}{table(**rows)}", job)


def held(minute, reason="by hand"):
    return event(12, minute, f"Job was held.\n\t{reason}\n\tCode 34 Subcode 0")


def other(number, minute, **options):
    return event(number, minute, "Job", **options)


def jobstate(*steps):
    return "".join(f"{START + minute * 60:.0f} A {name} {value} - - 1\n" for minute, name, value in steps)


def fold(*texts):
    """Return the one attempt in these logs."""
    records = []
    for index, text in enumerate(texts):
        log = LogFile(f"/dag/{index}.log", 0, START + 86400, lambda size, offset: b"")
        records += JobLogs("lab", UTC).whole_file(log, text.encode(), IgnoredRejections())[0]
    (attempt,) = attempts_of_events(records, UTC)
    assert_archivable(attempt)
    return attempt


def minutes(time):
    return time and (time.timestamp() - START) / 60


def runs(attempt):
    return [(minutes(run.start_time), minutes(run.end_time), run.user_cpu_seconds) for run in attempt.periods]


def test_the_resource_table_and_size_updates_are_read():
    rows = (
        "\n\tPartitionable Resources :    Usage  Request Allocated Assigned"
        "\n\t   Cpus                 :     0.99        8         8"
        "\n\t   Disk (KB)            :    40        1024      4096"
        '\n\t   Gpus (Average)       :     0.95        1         1 "CUDA0"'
        "\n\t   GpusMemory (MB)      : 30000"
        "\n\t   Memory (MB)          :   690       16000     16384\n..."
    )
    attempt = fold(submit() + execute(1) + size(6, 700) + terminated(61, 3570).replace("\n...", rows))
    assert attempt.requested_resources == "cpu=8,gres/gpu=1,mem=16000M"
    (run,) = attempt.periods
    assert attempt.allocated_resources == run.allocated_resources == "cpu=8,gres/gpu=1,mem=16384M"
    assert (run.hosts, run.user_cpu_seconds, run.peak_memory_kb, run.busy_gpus) == (["n1"], 3570, 700 * MIB, 0.95)


@given(
    st.permutations(["Usage", "Request", "Allocated", "Assigned"]),
    st.fixed_dictionaries(
        {},
        optional={
            "Usage": st.sampled_from([0, 0.25, 1.5, 12]),
            "Request": st.sampled_from([0.5, 1, 16000]),
            "Allocated": st.integers(1, 10**7),
            "Assigned": st.sampled_from(["CUDA0", "a, b"]),
        },
    ),
)
def test_a_table_is_read_with_any_order_of_columns_and_any_blank_cells(titles, cells):
    header = " ".join(f"{title:>10}" for title in titles)
    row = " ".join(f"{json.dumps(cells[title]) if title in cells else '':>10}" for title in titles)
    names = {"Usage": "GPUsUsage", "Request": "RequestGPUs", "Allocated": "GPUs", "Assigned": "AssignedGPUs"}
    found = parse_table(f"\tPartitionable Resources : {header}\n\t   GPUs (Average) : {row}\n...")
    assert found == {names[title]: value for title, value in cells.items()}


def test_a_row_with_a_blank_cell_is_unknown_if_the_alignment_is_lost():
    text = "Partitionable Resources : Usage Request Allocated\nCpus : 1 2 4\nMemory (MB) : 16000 16000\n..."
    assert parse_table(text) == {"CpusUsage": 1, "RequestCpus": 2, "Cpus": 4}


@pytest.mark.parametrize("name", [name for name in EVENT_LOGS if name.endswith(".log")])
def test_resources_agree_with_htcondors_own_reader(name, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    import htcondor2

    # HTCondor's reader leaves out the table of an eviction.
    theirs = [dict(entry) for entry in htcondor2.JobEventLog(str(CONDOR / name)).events(0) if entry.type == 5]
    ours = [record.raw for record in events(CONDOR / name) if record.event == "JOB_TERMINATED"]
    for raw, ad in zip(ours, theirs, strict=True):
        if raw[0].isdigit():
            assert read_resources(parse_table(raw)) == read_resources(ad)


@pytest.mark.parametrize("path", sorted((CONDOR / "formats").iterdir()), ids=lambda path: path.name)
def test_every_format_gives_the_same_resources(path):
    first, *_, removed = attempts(path)
    assert (first.requested_resources, first.allocated_resources) == ("cpu=1,mem=32M", "cpu=1,mem=128M")
    assert (first.user_cpu_seconds, first.periods[0].user_cpu_seconds) == (0, 0)
    assert [(run.allocated_resources, run.peak_memory_kb) for run in removed.periods] == [("cpu=1,mem=128M", 2 * MIB)]


@pytest.mark.parametrize("names", [["runs.log"], ["EventLog.json"], ["runs.log", "EventLog.json"]])
def test_the_recorded_runs_of_a_vacated_a_held_and_a_lost_job(names):
    vacated, on_hold, lost = found = attempts(*(CONDOR / "runs" / name for name in names))
    assert [[run.system_cpu_seconds for run in attempt.periods] for attempt in found] == [[2, None], [2, 1], [None, 1]]
    assert [attempt.system_cpu_seconds for attempt in found] == [2, 3, 3]
    assert (vacated.requested_resources, lost.requested_resources) == ("cpu=2,gres/gpu=2,mem=200M", "cpu=2,mem=200M")
    assert [(run.allocated_resources, run.busy_gpus) for run in vacated.periods] == [
        ("cpu=2,gres/gpu=2,mem=256M", None)
    ] * 2
    assert [run.suspended_seconds for run in vacated.periods] == [pytest.approx(3, abs=1), 0]
    assert [run.peak_memory_kb for run in on_hold.periods] == [69 * MIB, 74 * MIB]


def test_trailing_spaces_change_nothing():
    log = submit() + execute(1, Cpus=2) + size(2, 700) + terminated(9, 400, Memory=("", 32, 32))
    assert fold(log.replace("\n", "  \n")).periods == fold(log).periods


def test_gpus_in_json():
    stamp = {"Cluster": 1, "Proc": 0, "EventTime": "2026-03-02T10:00:00"}
    start = {"EventTypeNumber": 1, "ExecuteProps": {"Cpus": 2, "AssignedGPUs": "GPU-a,GPU-b", "MemoryUsage": 9}}
    end = {"EventTypeNumber": 5, "RequestGpus": 2, "RequestCpus": True, "GpusAverageUsage": 1.5, "GpusUsage": 0.1}
    attempt = fold("".join(json.dumps(stamp | ad) + "\n" for ad in (start, end)))
    assert (attempt.requested_resources, attempt.allocated_resources) == ("gres/gpu=2", "cpu=2,gres/gpu=2")
    assert (attempt.periods[0].busy_gpus, attempt.periods[0].peak_memory_kb) == (1.5, None)


@pytest.mark.parametrize(("load", "expected"), [("", None), (0, 0), (2.04, 2), (85, None), (-1, None), ("error", None)])
def test_a_blank_or_impossible_gpu_load_is_unknown(load, expected):
    assert fold(execute(1) + terminated(9, 60, Gpus=(load, 2, 2))).periods[0].busy_gpus == expected


IDLE = {"Cpus": (0, 1, 1), "Memory": (5, 32, 32)}
SECOND_RUN = execute(102) + terminated(106, 235)
#: A log after its submit and a start at minute 1; each run's start, end and CPU time; the attempt's CPU time.
RUNS = {
    "running": (size(6, 700), [(1, None, None)], None),
    "disconnected": (other(22, 61), [(1, None, None)], None),
    "a failed reconnect": (other(22, 61) + other(24, 101) + SECOND_RUN, [(1, 101, None), (102, 106, 235)], 235),
    "an eviction with the last report before a disconnect": (
        other(22, 61) + other(24, 101) + evicted(101, 3000) + SECOND_RUN,
        [(1, 101, None), (102, 106, 235)],
        3235,
    ),
    "a reconnect": (other(22, 5) + other(23, 6) + evicted(9, 400), [(1, 9, 400)], 400),
    "a shadow exception, with a part of its usage in the total": (
        other(7, 61) + execute(102) + terminated(106, 235, total=900),
        [(1, 61, None), (102, 106, 235)],
        900,
    ),
    "a total that omits the evicted run": (evicted(61, 3000) + SECOND_RUN, [(1, 61, 3000), (102, 106, 235)], 3235),
    "a held run that only the total has": (
        held(61) + other(13, 70) + execute(102) + terminated(106, 235, total=3235),
        [(1, 61, 3000), (102, 106, 235)],
        3235,
    ),
    "a held run that nothing has": (held(61) + other(13, 70) + SECOND_RUN, [(1, 61, None), (102, 106, 235)], 235),
    "an eviction after the hold": (held(61) + evicted(62, 3000), [(1, 61, 3000)], 3000),
    "an eviction before the next start": (evicted(9, 400) + evicted(10, 0), [(1, 9, 400)], 400),
    "an abort": (other(9, 61), [(1, 61, None)], None),
    "a start after a run with no end": (size(6, 700) + SECOND_RUN, [(1, 6, None), (102, 106, 235)], 235),
    "a start that is written twice": (execute(1) + terminated(9, 400), [(1, 9, 400)], 400),
    "a termination that is written twice": (terminated(9, 400) + terminated(10, 400), [(1, 9, 400)], 400),
    "an end before the start": (terminated(0, 400), [(1, 1, None)], 400),
    "zeros and no other measurement": (terminated(61, 0), [(1, 61, None)], None),
    "zeros and no memory": (terminated(61, 0, Cpus=(0, 1, 1), Memory=(0, 32, 32)), [(1, 61, None)], None),
    "zeros beside a load": (terminated(61, 0, Cpus=(0.99, 1, 1), Memory=(5, 32, 32)), [(1, 61, None)], None),
    "zeros of an idle job": (terminated(61, 0, **IDLE), [(1, 61, 0)], 0),
    "zeros of an eviction with no load": (size(6, 5) + evicted(61, 0), [(1, 61, None)], None),
    "zeros of an eviction that repeats the table of the run before": (
        evicted(61, 0, **IDLE) + execute(62) + evicted(63, 0, Cpus=(0, 1, 1), Memory=(6, 32, 32)),
        [(1, 61, 0), (62, 63, None)],
        0,
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_each_run_has_its_own_cpu_time_or_none(name):
    text, expected, total = RUNS[name]
    attempt = fold(submit() + execute(1) + text)
    assert (runs(attempt), attempt.user_cpu_seconds) == (expected, total)


@pytest.mark.parametrize("ending", [held(31), evicted(31, 0), other(7, 31), other(24, 31), held(31) + other(11, 32)])
def test_a_job_that_waits_again_is_pending_and_its_run_has_ended(ending):
    attempt = fold(submit() + execute(1) + ending)
    assert (attempt.outcome, attempt.end_time, attempt.run_seconds) == ("pending", None, 1800)
    assert runs(attempt) == [(1, 31, None)]


def test_each_run_has_its_own_slot_memory_and_suspensions():
    first = execute(1, Cpus=1, Memory=2048) + size(2, 2000) + other(10, 3) + other(11, 5)
    first += evicted(9, 60, Memory=(2000, 2048, 2048)) + held(9, "Over the limit. Peak usage: 2100 megabytes.")
    second = other(13, 10) + execute(11, host="n2", Cpus=0.5, Memory=4096, GPUs=0)
    running = fold(submit() + first + second)
    assert (running.requested_resources, running.allocated_resources) == (None, "cpu=0.5,mem=4096M")
    attempt = fold(submit() + first + second + terminated(20, 60, Memory=(2000, 4000, 4096)))
    assert attempt.requested_resources == "mem=4000M"
    assert [
        (run.hosts, run.allocated_resources, run.peak_memory_kb, run.suspended_seconds) for run in attempt.periods
    ] == [
        (["n1"], "cpu=1,mem=2048M", 2100 * MIB, 120),
        (["n2"], "cpu=0.5,mem=4096M", None, 0),  # HTCondor repeats the peak of the first run.
    ]


def test_a_size_update_dates_the_record_of_a_running_job():
    attempt = fold(submit() + execute(1) + size(300, 700))
    assert (minutes(attempt.time), attempt.periods[0].peak_memory_kb) == (300, 700 * MIB)


def test_a_parallel_job_holds_the_slots_of_all_its_nodes():
    nodes = "".join(event(14, 1, f"Node {n} executing on host: <10.0.0.{n}:1>", f"040.000.00{n}") for n in (0, 1))
    start = event(1, 1, "Job executing on host: MPI_job")
    attempt = fold(submit() + nodes + start + terminated(2, 470, Cpus=(3.9, 4, 4), Memory=(90, 100, 128)))
    (run,) = attempt.periods
    assert attempt.hosts == run.hosts == ["10.0.0.0", "10.0.0.1"]
    assert (attempt.requested_resources, run.allocated_resources) == ("cpu=8,mem=200M", "cpu=8,mem=256M")
    assert (run.user_cpu_seconds, run.peak_memory_kb) == (470, None)


def test_a_log_without_the_start_gives_totals_but_no_run():
    attempt = fold(terminated(9, 400, Cpus=(1, 2, 2)))
    assert (attempt.periods, attempt.user_cpu_seconds, attempt.allocated_resources) == ([], 400, "cpu=2")


def json_end(**status):
    return (
        json.dumps({"EventTypeNumber": 5, "Cluster": 40, "Proc": 0, "EventTime": "2026-03-02T10:09:00"} | status) + "\n"
    )


STATEMENTS = {
    "perhaps submitted on hold": (submit(), {"held_seconds": None, "outcome": "pending"}),
    "never held": (submit() + execute(1), {"held_seconds": 0, "suspended_seconds": 0}),
    "a release without its hold": (
        submit() + execute(1) + size(2, 5) + other(13, 50),
        {"held_seconds": None, "run_seconds": 60, "outcome": "pending"},
    ),
    "a start before the submit": (submit(5) + execute(1), {"queue_seconds": None}),
    "an end before the start": (execute(5) + terminated(1, 9), {"run_seconds": None}),
    "no status": (json_end(), {"outcome": "unknown", "exit_code": None, "sent_bytes": None}),
    "a signal beside an unset code": (
        json_end(TerminatedNormally=False, ReturnValue=0, TerminatedBySignal=9),
        {"outcome": "failed", "exit_code": None, "signal": 9},
    ),
    "a code beside an unset signal": (
        json_end(TerminatedNormally=True, ReturnValue=0, TerminatedBySignal=0),
        {"outcome": "succeeded", "exit_code": 0, "signal": None},
    ),
    "an abnormal end with no signal": (
        json_end(TerminatedNormally=False, ReturnValue=0),
        {"outcome": "failed", "exit_code": None, "signal": None},
    ),
    "a code of Windows": (
        terminated(9, 1).replace("value 0", "value -1073741819"),
        {"outcome": "failed", "exit_code": -1073741819},
    ),
    "no host": (event(1, 1, "Job executing on host: (null)"), {"hosts": []}),
    "only a slot": (event(1, 1, "Job executing on host: \n\tSlotName: slot1@n7"), {"hosts": ["n7"]}),
    "no reason": (held(1, "(null)"), {"hold_reasons": []}),
    "the bytes of a lost run": (
        execute(1) + event(7, 2, "Shadow exception!\n\tlost\n\t12  -  Run Bytes Received By Job"),
        {"received_bytes": 12, "sent_bytes": None},
    ),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_a_field_has_only_what_the_log_states(name):
    text, expected = STATEMENTS[name]
    attempt = fold(text)
    assert {key: getattr(attempt, key) for key in expected} == expected


TWO_RUNS = [(0, "SUBMIT", "40.0"), (1, "EXECUTE", "40.0"), (9, "JOB_EVICTED", "40.0"), (11, "EXECUTE", "40.0")]


def test_jobstate_gives_the_runs_that_the_event_log_does_not_have_yet():
    assert runs(fold(jobstate(*TWO_RUNS))) == [(1, 9, None), (11, None, None)]
    attempt = fold(jobstate(*TWO_RUNS), submit() + execute(1) + evicted(9, 400))
    assert runs(attempt) == [(1, 9, 400), (11, None, None)]


@pytest.mark.parametrize("logs", [[], [submit() + execute(1)]], ids=["alone", "joined"])
def test_no_run_is_open_once_the_post_script_has_started(logs):
    attempt = fold(jobstate(*TWO_RUNS[:2], (9, "POST_SCRIPT_STARTED", "40.0")), *logs)
    assert (runs(attempt), attempt.end_time) == ([(1, 1, None)], None)


def test_a_node_with_two_processes_has_their_sum_and_no_exit_code_until_both_end():
    steps = [(minute, name, f"40.{n}") for minute, name in enumerate(["SUBMIT", "EXECUTE"]) for n in (0, 1)]
    log = "".join(submit(job=job) + execute(1, job=job, Cpus=2) for job in ("040.000.000", "040.001.000"))
    attempt = fold(jobstate(*steps), log + terminated(9, 400))
    assert (attempt.outcome, attempt.exit_code, attempt.allocated_resources) == ("running", None, "cpu=4")
    assert runs(attempt) == [(1, 9, 400), (1, None, None)]
    attempt = fold(jobstate(*steps), log + terminated(9, 400) + other(9, 10, job="040.001.000"))
    assert (attempt.outcome, attempt.exit_code) == ("cancelled", None)


@given(
    st.lists(st.tuples(st.sampled_from([1, 1, 1, 4, 4, 6, 7, 10, 11, 12, 13, 22, 23, 24, 5, 9]), st.integers(0, 60)))
)
def test_the_runs_of_any_history_agree_with_its_totals(steps):
    writers = {
        1: lambda minute, _: execute(minute),
        4: lambda minute, amount: evicted(minute, amount, **IDLE),
        5: lambda minute, amount: terminated(minute, amount, total=amount * 2),
        6: size,
    }
    log = submit()
    for minute, (number, amount) in enumerate(steps, 1):
        log += writers[number](minute, amount) if number in writers else other(number, minute)
    attempt = fold(log)
    periods = attempt.periods
    assert bool(periods) == bool(attempt.start_time)
    assert [run for run in periods if run.end_time is None] == (periods[-1:] if attempt.outcome == "running" else [])
    assert all(run.end_time <= following.start_time for run, following in itertools.pairwise(periods))
    assert sum(run.user_cpu_seconds or 0 for run in periods) <= (attempt.user_cpu_seconds or 0)
    if periods and attempt.outcome != "running":
        seconds = sum((run.end_time - run.start_time).total_seconds() - run.suspended_seconds for run in periods)
        assert attempt.run_seconds == seconds


def test_a_rebuild_adds_the_runs_to_old_records_and_doubles_no_event(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["job.log"]\ntimezone = "UTC"')
    (tmp_path / "job.log").write_text(submit() + execute(1) + terminated(9, 400, Cpus=(1, 2, 2)))
    jobspool("collect", "--flush")
    event_lines = sealed(jobspool.root, "event")
    (old,) = map(json.loads, sealed(jobspool.root, "lifecycle"))
    del old["data"]["attributes"]["periods"]
    old["data"]["attributes"] |= {"requested_resources": None, "allocated_resources": None}
    (tmp_path / "old.jsonl").write_bytes(b"\n".join([*event_lines, json.dumps(old).encode(), b""]))
    shutil.rmtree(jobspool.root)
    jobspool("import", tmp_path / "old.jsonl")
    jobspool("lifecycle", "--rebuild")
    jobspool("collect", "--flush")
    (row,) = jobspool.rows("lifecycle")
    assert (row["allocated_resources"], row["periods"][0]["user_cpu_seconds"]) == ("cpu=2", 400)
    assert sealed(jobspool.root, "event") == event_lines

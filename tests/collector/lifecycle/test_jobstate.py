import csv
import random
import shutil
import signal
import subprocess
import time

import pytest

from collector.lifecycle.attempts import attempts_of_events, events_of_file
from collector.lifecycle.clock import Clock
from collector.lifecycle.derive import derive
from collector.lifecycle.logs import JobLogs
from spool.report import Report
from tests.support import DATA, epoch, sealed, shared, wait_for

CONDOR = DATA / "condor"
CAPTURES = sorted(path.parent.name for path in CONDOR.glob("*/jobstate.log"))
with (CONDOR / "TRUTH.tsv").open() as file:
    TRUTH = list(csv.DictReader(file, delimiter="\t"))


def attempts(path):
    report = Report()
    found = attempts_of_events(events_of_file(path, JobLogs("lab", Clock()), report), Clock())
    assert report.problems == []
    return found


@pytest.fixture
def fold(tmp_path):
    def of(*lines):
        (tmp_path / "jobstate.log").write_text("".join(f"{line}\n" for line in lines))
        return attempts(tmp_path / "jobstate.log")

    return of


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_recorded_log_agrees_with_condor_history(capture):
    found = {a.job_id.split(".")[0]: a for a in attempts(CONDOR / capture / "jobstate.log") if a.job_id}
    jobs = [row for row in TRUTH if row["capture"] == capture and row["DAGNodeName"] != "(dagman)"]
    assert set(found) - {"0"} == {row["cluster"] for row in jobs}
    for number, attempt in found.items():
        if number == "0":
            continue
        procs = [row for row in jobs if row["cluster"] == number]
        codes = [int(row["ExitCode"]) for row in procs if row["outcome"].startswith("exit")]
        assert attempt.name == procs[0]["DAGNodeName"]
        assert attempt.exit_code == max(codes, default=None)
        if capture != "02-scripts":
            assert attempt.outcome == ("cancelled" if not codes else "failed" if max(codes) else "succeeded")
        assert attempt.submit_time.timestamp() == pytest.approx(int(procs[0]["QDate"]), abs=1)
        if procs[0]["JobStartDate"]:
            assert attempt.start_time.timestamp() == pytest.approx(int(procs[0]["JobStartDate"]), abs=1)
            assert attempt.run_seconds == pytest.approx(max(float(p["RemoteWallClockTime"]) for p in procs), abs=1)
        else:
            assert (attempt.start_time, attempt.run_seconds) == (None, None)


def summary(capture, *fields):
    found = attempts(CONDOR / capture / "jobstate.log")
    return {(a.name, a.attempt): tuple(getattr(a, field) for field in fields) for a in found}


def test_scripts_holds_and_reruns_that_condor_history_does_not_show():
    assert summary("02-scripts", "outcome", "exit_code", "pre_seconds", "post_seconds") == {
        ("ok", 1): ("succeeded", 0, 3, 4),
        ("prefail", 1): ("failed", None, 1, None),
        ("prefail", 2): ("failed", None, 1, None),
        ("skip", 1): ("succeeded", None, 1, None),
        ("postfail", 1): ("failed", 0, None, 1),
        ("rescued", 1): ("succeeded", 3, None, 1),
        ("noop", 1): ("succeeded", 0, None, 2),
    }
    assert summary("04-hold-release", "held_seconds", "run_seconds") == {("A", 1): (4, 5), ("B", 1): (10, 1)}
    assert summary("13-submit-failure", "outcome", "job_id")["bad", 1] == ("failed", None)
    assert summary("14-force-rerun", "job_id") == {("A", 1): ("34.0",), ("A", 2): ("51.0",)}
    assert summary("15-odd-names", "site")["a.b-é", 1] == ("two words",)


def test_a_log_that_ends_inside_a_job_id_gives_no_false_job():
    found = attempts(CONDOR / "16-burst/jobstate-first-4144-bytes.log")
    assert {attempt.job_id for attempt in found} == {"0.2147483647"}


def test_every_public_log_is_read_and_agrees_with_pegasus_statistics():
    compared = 0
    for path in shared("data/public/jobstate").glob("*/jobstate.log"):
        found = {(a.name, a.attempt): a for a in attempts(path)}
        assert found
        if (statistics := path.with_name("stats-jobs.txt")).exists():
            header, *rows = (line.split() for line in statistics.read_text().splitlines()[1:])
            assert len(rows) == len(found)
            for row in (dict(zip(header, row, strict=True)) for row in rows):
                attempt = found[row["Job"], int(row["Try"])]
                ran = attempt.run_seconds + attempt.held_seconds  # Pegasus counts held time as run time
                assert (attempt.queue_seconds, ran, attempt.post_seconds, attempt.site) == (
                    *(float(row[name]) for name in ("CondorQTime", "Runtime", "Post")),
                    row["Site"],
                )
                compared += 1
    assert compared == 11


STARTED, FINISHED = "{} INTERNAL *** DAGMAN_STARTED {} ***", "{} INTERNAL *** DAGMAN_FINISHED {} ***"
RUNS = ["1 A SUBMIT 7.0 s - 1", "2 A EXECUTE 7.0 s - 1"]
SIX = ["1 A SUBMIT 7.0 s 60", "2 A EXECUTE 7.0 s 60", "5 A JOB_TERMINATED 7.0 s 60"]
CASES = {
    "running": (RUNS, [{"outcome": "running", "run_seconds": None, "end_time": None}]),
    "evicted at the end of the file": (
        [*RUNS, "4 A JOB_EVICTED 7.0 s - 1"],
        [{"outcome": "pending", "run_seconds": 2}],
    ),
    "killed": (
        [*RUNS, "3 A JOB_TERMINATED 7.0 s - 1", "3 A JOB_FAILURE -9 s - 1"],
        [{"outcome": "failed", "exit_code": None, "signal": 9}],
    ),
    "suspended": (
        [*RUNS, "3 A JOB_SUSPENDED 7.0 s - 1", "8 A JOB_UNSUSPENDED 7.0 s - 1", "9 A JOB_TERMINATED 7.0 s - 1"],
        [{"run_seconds": 2}],
    ),
    "an unknown event": ([*RUNS, "3 A SOMETHING_NEW 7.0 s - 1"], [{"outcome": "running", "state": "EXECUTE"}]),
    "a failed submit, then a start": (
        ["1 A SUBMIT_FAILED - s - 1", "2 A EXECUTE 7.0 - - 2"],
        [{"outcome": "failed"}, {"outcome": "running", "attempt": 2}],
    ),
    "a failed submit that is tried again": (["1 A SUBMIT_FAILURE - s - 1", *RUNS], [{"outcome": "running"}]),
    "straight to the POST script": (
        [*RUNS, "9 A POST_SCRIPT_STARTED 7.0 s - 1", "10 A POST_SCRIPT_SUCCESS 7.0 s - 1"],
        [{"outcome": "succeeded", "end_time": None, "run_seconds": None}],
    ),
    "a PRE script on both sides of a restart": (
        [STARTED.format(1, "5.0"), "1 A PRE_SCRIPT_SUCCESS - s - 1", STARTED.format(1, "5.0")]
        + ["1 A PRE_SCRIPT_SUCCESS - s - 1", *RUNS],
        [{"outcome": "running"}],
    ),
    "two starts with no finish": (
        [
            STARTED.format(1, "5.0"),
            *RUNS,
            STARTED.format(3, "6.0"),
            "4 A JOB_TERMINATED 7.0 s - 1",
            "4 A JOB_SUCCESS 0 s - 1",
        ],
        [{"outcome": "succeeded", "run_seconds": 2}],
    ),
    "the finish that monitord invents": (
        [STARTED.format(1, "5.0"), *RUNS, FINISHED.format(3, 2), STARTED.format(4, "5.0")],
        [{"outcome": "running"}],
    ),
    "a finish with a job unaccounted for": ([*RUNS, FINISHED.format(3, 1)], [{"outcome": "unknown"}]),
    "a forced rerun of a failed PRE script": (
        [
            line
            for run in (5, 6)
            for line in (
                STARTED.format(run, f"{run}.0"),
                f"{run} A PRE_SCRIPT_STARTED - s - 1",
                f"{run} A PRE_SCRIPT_FAILURE - s - 1",
            )
        ],
        [{"outcome": "failed"}, {"outcome": "failed"}],
    ),
    "a retry with a lower cluster number": (
        [*RUNS, "3 A JOB_FAILURE 1 s - 1", "4 A SUBMIT 2.0 s - 2"],
        [{"job_id": "7.0", "attempt": 1}, {"job_id": "2.0", "attempt": 2}],
    ),
    "six columns and no verdict": (SIX, [{"outcome": "unknown", "exit_code": None, "site": "s", "run_seconds": 3}]),
    "six columns and a retry": (
        [*SIX, "6 A POST_SCRIPT_FAILURE 1 s -", "7 A PRE_SCRIPT_STARTED - s -", "8 A SUBMIT 8.0 s -"],
        [{"outcome": "failed", "exit_code": None}, {"outcome": "pending", "job_id": "8.0"}],
    ),
    "the shell runner": (
        ["INTERNAL *** SHELL_SCRIPT_STARTED ***", "1 A SUBMIT  - local", "1 A EXECUTE - local"]
        + ["4 A JOB_TERMINATED - local", "4 A JOB_FAILURE - local", "INTERNAL *** SHELL_SCRIPT_FINISHED 1 ***"],
        [{"outcome": "failed", "exit_code": None, "site": "local", "run_seconds": 3}],
    ),
    "AWS Batch": (
        ["1700000000000 A SUBMITTED ab-1", "1700000001500 A RUNNING ab-1", "1700000004000 A SUCCEEDED ab-1"],
        [{"outcome": "succeeded", "job_id": "ab-1", "queue_seconds": 1.5, "run_seconds": 2.5}],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sequences_of_lines_give_the_expected_attempts(fold, name):
    lines, expected = CASES[name]
    found = fold(*lines)
    assert len(found) == len(expected)
    assert [{key: getattr(a, key) for key in want} for a, want in zip(found, expected, strict=True)] == expected


@pytest.mark.parametrize("capture", CAPTURES)
def test_every_change_to_an_attempt_raises_its_revision(fold, capture):
    lines = (CONDOR / capture / "jobstate.log").read_text().splitlines()
    before = {}
    for count in range(1, len(lines) + 1):
        now = {attempt.id: attempt for attempt in fold(*lines[:count])}
        assert all(now[key] == old or now[key].revision > old.revision for key, old in before.items())
        before = now


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_log_in_another_encoding_gives_the_same_attempts(fold, tmp_path, encoding):
    lines = (CONDOR / "15-odd-names/jobstate.log").read_text().splitlines()[:-1]
    clean = fold(*lines)
    (tmp_path / "jobstate.log").write_bytes("\r\n\r\n".join(lines).encode(encoding))
    assert attempts(tmp_path / "jobstate.log") == clean


def test_a_log_written_in_small_pieces_under_serve_with_restarts_gives_the_same_attempts(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["dags/**/jobstate.log"]\ninterval = "1s"\n[merge]\ninterval = "1s"')
    path = tmp_path / "dags/a/b/jobstate.log"
    path.parent.mkdir(parents=True)
    data = b"".join((CONDOR / name / "jobstate.log").read_bytes() for name in ("02-scripts", "14-force-rerun"))
    rng = random.Random(1)
    with path.open("wb", buffering=0) as file:
        for turn, start in enumerate(range(0, len(data), 550)):
            service = jobspool.start("serve")
            for at in range(start, start + 550, 5):
                file.write(data[at : at + 5])
                time.sleep(rng.random() / 30)
            if turn % 2:
                service.kill()
                shutil.rmtree(jobspool.root / "state", ignore_errors=True)
            else:
                wait_for(lambda: jobspool.records("event"), "an event")
                service.send_signal(signal.SIGTERM)
                assert service.wait(30) == 0
    jobspool.start("serve")
    whole = jobspool.rows("lifecycle", path)
    assert len(whole) == 9
    wait_for(lambda: jobspool.rows("lifecycle") == whole, "the same attempts")
    jobspool.stop_all()
    jobspool("collect", "--flush")
    assert len(sealed(jobspool.root, "event")) == data.count(b"\n")
    records = sealed(jobspool.root, "lifecycle")
    shutil.rmtree(jobspool.root / "state")
    jobspool("collect", "--flush")
    assert (sealed(jobspool.root, "lifecycle"), len(sealed(jobspool.root, "event"))) == (records, data.count(b"\n"))


def test_serve_is_woken_by_a_change(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["dag/jobstate.log"]\ninterval = "1h"')
    path = tmp_path / "dag/jobstate.log"
    path.parent.mkdir()
    path.write_text(RUNS[0] + "\n")
    service = jobspool.start("serve", stderr=subprocess.PIPE)
    wait_for(lambda: jobspool.rows("lifecycle"), "the first scan")
    with path.open("a") as file:
        file.write(RUNS[1] + "\n")
    wait_for(lambda: jobspool.rows("lifecycle")[0]["outcome"] == "running", "the change to be noticed")
    service.terminate()
    assert b"Traceback" not in service.communicate()[1]
    sources = {
        (s["name"], s.get("interval_seconds")) for beat in jobspool.records("heartbeat") for s in beat["sources"]
    }
    assert sources >= {("logs", 3600), ("merge", 60)}


def test_an_attempt_spans_a_rotation_and_a_late_retry_reloads_the_evicted_events(jobspool, tmp_path, store):
    jobspool.configure('[follow]\nlogs = ["jobstate.log"]')
    path = tmp_path / "jobstate.log"
    path.write_text("\n".join(RUNS) + "\n")
    jobspool("collect", "--flush")
    path.rename(f"{path}.1")
    path.write_text("5 A JOB_TERMINATED 7.0 s - 1\n5 A JOB_FAILURE 3 s - 1\n")
    jobspool("collect", "--flush")
    derive(store, "lab", time.time() + 3 * 86400, Clock())
    assert b"JOB_FAILURE" not in (jobspool.root / "state/lifecycle-lab.db").read_bytes()
    with path.open("a") as file:
        file.write("9000 A SUBMIT 8.0 s - 2\n")
    jobspool("collect")
    first, second = jobspool.rows("lifecycle")
    assert (first["exit_code"], first["run_seconds"], second["attempt"], epoch(second["time"])) == (3, 3, 2, 9000)

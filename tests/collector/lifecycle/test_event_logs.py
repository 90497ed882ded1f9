import itertools
import os
import random
import re
import shutil
import time

import pytest

from collector.lifecycle.attempts import attempts_of_events, events_of_file
from collector.lifecycle.clock import Clock
from collector.lifecycle.condor.eventlog import parse_event
from collector.lifecycle.derive import derive
from collector.lifecycle.logs import JobLogs
from spool.follow.format import FileChunk, LogFile
from spool.intake.read import IgnoredRejections
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.identity import identity
from spool.report import Report
from tests.collector.lifecycle.test_jobstate import CAPTURES, CONDOR, TRUTH
from tests.support import epoch, sealed, shared

PACIFIC = Clock.named("America/Los_Angeles")
RECORDED = 1798186700
EVENT_LOGS = sorted(
    str(path.relative_to(CONDOR))
    for pattern in ("*/events.xml", "*/nodes.log", "formats/*", "rotation/*", "extras/*.log")
    for path in CONDOR.glob(pattern)
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Copy the recorded logs with their original modification time, which decides the year of a date without one."""
    directory = shutil.copytree(CONDOR, tmp_path_factory.mktemp("recorded") / "condor")
    for path in directory.rglob("*"):
        os.utime(path, (RECORDED, RECORDED))
    return directory


def events(*paths, clock=PACIFIC, problems=0):
    report = Report()
    found = [event for path in paths for event in events_of_file(path, JobLogs("lab", clock), report)]
    assert len(report.problems) == problems, report.problems
    return found


def attempts(*paths):
    return attempts_of_events(events(*paths), PACIFIC)


@pytest.mark.parametrize("name", [name for name in EVENT_LOGS if not name.startswith(("rotation", "extras"))])
def test_a_recorded_log_agrees_with_condor_history(recorded, name):
    found = {attempt.job_id: attempt for attempt in attempts(recorded / name) if attempt.job_id != "0.2147483647"}
    rows = [row for row in TRUTH if row["capture"] in (name, name.split("/")[0]) and row["DAGNodeName"] != "(dagman)"]
    rows = rows[1:] if name == "14-force-rerun/nodes.log" else rows  # The rerun overwrote that log.
    assert set(found) == {f"{row['cluster']}.{row['proc']}" for row in rows}
    for row in rows:
        attempt = found[f"{row['cluster']}.{row['proc']}"]
        word, _, number = row["outcome"].partition(" ")
        outcome = {"exit 0": "succeeded", "removed": "cancelled"}.get(row["outcome"], "failed")
        status = (int(number) if word == "exit" else None, int(number) if word == "signal" else None)
        assert (attempt.outcome, attempt.exit_code, attempt.signal, attempt.name or "") == (
            outcome,
            *status,
            row["DAGNodeName"],
        )
        assert attempt.submit_time.timestamp() == pytest.approx(int(row["QDate"]), abs=1.5)
        assert (attempt.run_seconds or 0) == pytest.approx(float(row["RemoteWallClockTime"]), abs=1.1)
        assert (attempt.user_cpu_seconds or 0) == float(row["RemoteUserCpu"])
        assert attempt.hosts == (["localhost"] if row["JobStartDate"] else [])


def test_the_rotated_global_log_and_late_materialisation_agree_with_condor_history(recorded):
    rows = map(str.split, (CONDOR / "extras/TRUTH.txt").read_text().splitlines())
    truth = {f"{cluster}.{proc}": {"3": "cancelled", "4": "succeeded"}[status] for cluster, proc, status, *_ in rows}
    logs = [recorded / "rotation/EventLog", recorded / "rotation/EventLog.1"]
    assert {a.job_id: (a.outcome, a.user) for a in attempts(*logs)} == {
        job: (word, None) for job, word in truth.items()
    }
    both = attempts(*logs, recorded / "extras/factory.classic.log")
    assert {a.job_id: a.outcome for a in both} == truth and len(both) == len(truth)


@pytest.mark.parametrize("name", EVENT_LOGS)
def test_every_event_agrees_with_htcondors_own_reader(recorded, name, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    import htcondor2

    theirs = [
        e for e in htcondor2.JobEventLog(str(recorded / name)).events(0) if "Global JobLog" not in e.get("Info", "")
    ]
    ours = [parse_event(event.raw) for event in events(recorded / name)]
    assert len(ours) == len(theirs) > 0
    compared = [
        "MyType",
        "EventTypeNumber",
        "Cluster",
        "Proc",
        "Subproc",
        "SubmitHost",
        "ExecuteHost",
        "LogNotes",
        "TerminatedNormally",
        "ReturnValue",
        "TerminatedBySignal",
        "TotalRemoteUsage",
        "RunRemoteUsage",
        "SentBytes",
        "TotalReceivedBytes",
        "Reason",
        "HoldReasonCode",
        "Size",
    ]
    for ad, event in zip(ours, theirs, strict=True):
        # HTCondor's reader adds TerminatedNormally to an eviction, although the log does not have it.
        keys = [
            key for key in compared if key in event and not (ad["EventTypeNumber"] == 4 and key == "TerminatedNormally")
        ]
        if event["MyType"] == "FutureEvent":  # It also has no name for PRESKIP.
            keys.remove("MyType")
        assert {key: ad.get(key) for key in keys} == {key: event[key] for key in keys}
        assert re.search(r"\d\d:\d\d:\d\d", ad["EventTime"])[0] in event["EventTime"] or ad["EventTime"].endswith("Z")


@pytest.mark.parametrize(
    "name", ["legacy", "iso_date-utc-sub_second", pytest.param("xml", marks=pytest.mark.slow), "json"]
)
def test_a_log_written_in_two_parts_cut_at_every_byte_is_read_once_and_whole(name):
    data = (CONDOR / f"formats/{name}.log").read_bytes()
    logs, log = JobLogs("lab", PACIFIC), LogFile("/log", 0, RECORDED, lambda size, at: data[at : at + size])

    class Strict(IgnoredRejections):
        def reject(self, line, reason, data):
            pytest.fail(reason)

    def read(cut):
        records = []
        used, context = logs.read(log, FileChunk(data[:cut], 0, 1, False), b"", records.append, Strict())
        logs.read(log, FileChunk(data[used:], used, 1, False), context, records.append, Strict())
        return list({identity("event", record.line): record.line for record in records}.values())

    whole = read(0)
    assert len(whole) == data.count(b"EventTypeNumber") + data.count(b"\n...\n") > 15
    assert [cut for cut in range(len(data) + 1) if read(cut) != whole] == []


def classic(number, job, stamp, text="Job"):
    return f"{number:03d} ({job}.000.000) {stamp} {text}\n...\n"


def write_log(tmp_path, text, modified=RECORDED, name="job.log"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    os.utime(tmp_path / name, (modified, modified))
    return tmp_path / name


@pytest.mark.parametrize(
    ("stamps", "modified", "expected"),
    [
        (
            ["12/31 23:59:58", "01/01 00:00:02", "12/31 23:59:59"],
            "2026-01-03T00:00Z",
            ["2026-01-01T07:59:58Z", "2026-01-01T08:00:02Z", "2026-01-01T07:59:59Z"],
        ),
        (["02/29 12:00:00"], "2026-01-03T00:00Z", ["2024-02-29T20:00:00Z"]),
        (
            ["2025-07-01 12:00:00", "2025-12-01 12:00:00.250"],
            "2026-01-03T00:00Z",
            ["2025-07-01T19:00Z", "2025-12-01T20:00:00.25Z"],
        ),
        (
            [f"2025-11-02 {clock}:00" for clock in ("01:30", "01:29", "01:50", "01:10", "01:55", "02:05")],
            "2026-01-03T00:00Z",
            [f"2025-11-02T{clock}Z" for clock in ("08:30", "08:29", "08:50", "09:10", "09:55", "10:05")],
        ),
    ],
    ids=["the year turns", "a leap day", "summer and winter", "the hour that comes twice"],
)
def test_timestamps_without_a_year_or_a_zone(tmp_path, stamps, modified, expected):
    path = write_log(tmp_path, "".join(classic(1, 1, stamp) for stamp in stamps), epoch(modified))
    assert [event.time.timestamp() for event in events(path)] == list(map(epoch, expected))


def test_entities_are_not_expanded_beyond_the_standard_ones(tmp_path):
    prolog = '<?xml version="1.0"?>\n<!DOCTYPE classads [<!ENTITY x SYSTEM "file:///etc/passwd">]>\n<classads>\n'
    fields = '<a n="EventTypeNumber"><i>12</i></a><a n="EventTime"><s>2025-01-01T00:00:00</s></a>'
    job = '<a n="Cluster"><i>1</i></a><a n="Proc"><i>0</i></a>'
    reason = '<a n="HoldReason"><s>&x; &lt;b&gt; &amp;lt; &quot;&apos;&#233;&#xe9; &#xD800;</s></a>'
    (attempt,) = attempts_of_events(
        events(write_log(tmp_path, f"{prolog}<c>{fields}{job}{reason}</c>\n</classads>\n"), problems=1), PACIFIC
    )
    assert attempt.hold_reasons == ["&x; <b> &lt; \"'éé &#xD800;"]


@pytest.mark.parametrize("name", ["iso_date", "xml", "json"])
def test_a_truncated_event_nul_bytes_and_crlf_do_not_affect_other_events(tmp_path, name):
    whole = [event.raw.encode() for event in events(CONDOR / f"formats/{name}.log")]
    torn = b"\n".join(whole[5].split(b"\n")[:3])
    data = b"\xef\xbb\xbf" + b"\n\0\0\0".join(whole[:5]) + b"\n" + b"\n".join([torn, *whole[6:]])
    found = events(write_log(tmp_path, data.replace(b"\n", b"\r\n")), problems=1)
    assert [event.raw.encode() for event in found] == whole[:5] + whole[6:]


def test_usage_bytes_and_hold_reasons_are_kept(tmp_path):
    end = (
        "Job terminated.\n\t(1) Normal termination (return value 0)\n"
        "\t\tUsr 1 00:00:07, Sys 0 00:01:00  -  Total Remote Usage\n"
        "\t12  -  Total Bytes Sent By Job\n\t34  -  Total Bytes Received By Job"
    )
    steps = [(0, "Job submitted from host: <10.0.0.1:1>"), (12, "Job was held.\n\tout of <disk>\n\tCode 1 Subcode 0")]
    steps += [(13, "Job was released."), (1, "Job executing on host: <10.0.0.2:9618>"), (5, end)]
    (a,) = attempts(
        write_log(
            tmp_path, "".join(classic(n, 12345, f"2025-01-01 00:00:0{t}", text) for t, (n, text) in enumerate(steps))
        )
    )
    assert (a.job_id, a.user_cpu_seconds, a.system_cpu_seconds, a.sent_bytes, a.received_bytes) == (
        "12345.0",
        86407,
        60,
        12,
        34,
    )
    assert (a.hold_reasons, a.held_seconds, a.hosts) == (["out of <disk>"], 1, ["10.0.0.2"])


def test_two_pools_that_use_one_id_stay_two_jobs(tmp_path):
    logs = [
        write_log(
            tmp_path,
            classic(0, 1, f"2025-01-0{day} 00:00:00") + classic(9, 1, f"2025-01-0{day} 00:01:00"),
            name=f"{day}.log",
        )
        for day in (1, 2)
    ]
    assert [len(attempt.events) for attempt in attempts(*logs)] == [2, 2]


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_dags_logs_are_joined_into_one_lifecycle_per_attempt(recorded, capture):
    logs = [recorded / capture / name for name in ("jobstate.log", "events.xml", "nodes.log")]
    alone, joined = attempts(logs[0]), attempts(*logs)
    assert sorted((a.id, a.outcome, a.site, a.exit_code) for a in joined) == sorted(
        (a.id, a.outcome, a.site, a.exit_code) for a in alone
    )
    assert all(attempt.hosts == ["localhost"] for attempt in joined if attempt.start_time)
    assert all(attempts(*order) == joined for order in itertools.permutations(logs))


def test_the_event_log_adds_what_jobstate_lacks(recorded):
    (removed,) = attempts(recorded / "12-rm-dag/jobstate.log", recorded / "12-rm-dag/events.xml")
    assert (removed.state, removed.events[-1].event) == (
        "JOB_ABORTED",
        "JOB_ABORTED",
    ) and "OtherJobRemove" in removed.events[-1].detail
    assert [a.attempt for a in attempts(recorded / "14-force-rerun/events.xml")] == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_followed_logs_join_in_whatever_order_they_grow(jobspool, recorded, store, tmp_path, seed):
    jobspool.configure('[follow]\nlogs = ["dag/*"]\ntimezone = "-08:00"')
    (tmp_path / "dag").mkdir()
    rng = random.Random(seed)
    left = {name: (recorded / "02-scripts" / name).read_bytes() for name in ("jobstate.log", "events.xml", "nodes.log")}
    while names := [name for name in left if left[name]]:
        name = rng.choice(names)
        cut = rng.randint(1, len(left[name]) + 1500)
        with (tmp_path / "dag" / name).open("ab") as file:
            file.write(left[name][:cut])
        left[name] = left[name][cut:]
        jobspool("collect")
        derive(store, "lab", time.time() + 3 * 86400 * rng.randrange(2), Clock())

    def bare(rows):
        return [row | {"revision": 0} for row in rows]

    assert bare(jobspool.rows("lifecycle")) == bare(jobspool.rows("lifecycle", *(tmp_path / "dag").iterdir()))
    jobspool("collect", "--flush")
    before = sealed(jobspool.root, "lifecycle"), sealed(jobspool.root, "event")
    shutil.rmtree(jobspool.root / "state")
    jobspool("collect", "--flush")
    assert (sealed(jobspool.root, "lifecycle"), sealed(jobspool.root, "event")) == before


def test_the_global_log_is_followed_through_a_rotation_that_rewrites_its_header(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["EventLog"]\ntimezone = "-08:00"')
    older = (CONDOR / "rotation/EventLog.1").read_bytes()
    (tmp_path / "EventLog").write_bytes(older[:1500].replace(b"size=3046", b"size=0   "))
    jobspool("collect", "--flush")
    (tmp_path / "EventLog").write_bytes(older)
    (tmp_path / "EventLog").rename(tmp_path / "EventLog.1")
    shutil.copy(CONDOR / "rotation/EventLog", tmp_path)
    jobspool("collect", "--flush")
    whole = events(*tmp_path.glob("EventLog*"))
    assert sorted(decode(line, Event).raw for line in sealed(jobspool.root, "event")) == sorted(e.raw for e in whole)
    assert [row["outcome"] for row in jobspool.rows("lifecycle")] == ["cancelled"] * 3 + ["succeeded"] * 3


def test_a_rebuild_repairs_a_wrong_zone(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["job.log"]\ntimezone = "UTC"')
    write_log(tmp_path, "".join(classic(0, job, f"2025-0{job}-01 12:00:00") for job in (1, 2)))
    jobspool("collect", "--flush")
    jobspool.config.write_text(jobspool.config.read_text().replace("UTC", "Asia/Tokyo"))
    jobspool("lifecycle", "--rebuild", "--from", "2025-02-01")
    for _ in range(2):
        found = [(row["submit_time"], row["generation"]) for row in jobspool.rows("lifecycle")]
        assert found == [("2025-01-01T12:00:00Z", 0), ("2025-02-01T03:00:00Z", 1)]
        jobspool("collect", "--flush")
    assert "Invalid time zone" in jobspool("lifecycle", "--timezone", "Mars", code=2).stderr


def test_a_rebuild_hides_no_attempt_and_reads_the_repeated_hour_as_the_file_does(jobspool, recorded, tmp_path):
    steps = [(0, "02:40"), (1, "02:50"), (9, "02:20")]
    logs = (
        write_log(tmp_path, "".join(classic(n, 1, f"2026-10-25 {at}:00") for n, at in steps)),
        recorded / "02-scripts/nodes.log",
    )
    jobspool.configure(f'[follow]\nlogs = ["{logs[0]}", "{logs[1]}"]\ntimezone = "UTC"')
    jobspool("collect", "--flush")
    jobspool.config.write_text(jobspool.config.read_text().replace("UTC", "Europe/Oslo"))
    jobspool("lifecycle", "--rebuild")
    rebuilt = jobspool.rows("lifecycle")
    assert [row | {"generation": 0} for row in rebuilt] == jobspool.rows("lifecycle", *logs)
    assert (len(rebuilt), rebuilt[0]["run_seconds"]) == (6, 1800)


def test_two_dags_in_one_directory_stay_apart(tmp_path):
    submit = "Job submitted from host: <h>\n    DAG Node: A"
    logs = [
        write_log(tmp_path, classic(0, n, "2025-01-01 00:00:00", submit), name=f"{n}.dag.nodes.log") for n in (1, 2)
    ]
    assert [(a.workflow, a.attempt) for a in attempts(*logs)] == [(f"{tmp_path}/{n}.dag", 1) for n in (1, 2)]


def test_all_ten_netlogger_lines_of_the_specification(jobspool, tmp_path):
    page = shared("specs/condor-log-formats.txt").read_text()
    expected = re.findall(r"(?m)^ts=.*", page.replace("terminatedNormally=0", "terminatedNormally=1"))
    numbered, *examples = re.findall(r"(?s)<c>.*?</c>", page)
    logs = (
        write_log(tmp_path, "\n".join(re.findall(r"(?m)^1239\d+ .*", page)), name="a"),
        write_log(tmp_path, "\n\n".join(examples)),
    )
    printed = jobspool("lifecycle", *logs, "--format", "netlogger", "--timezone", "America/Los_Angeles").stdout.decode()
    assert len(expected) == 10
    assert [sorted(line.split()) for line in printed.splitlines()] == [sorted(line.split()) for line in expected]
    assert parse_event(numbered)["Cluster"] == 5


def test_netlogger_quotes_values_with_spaces(jobspool):
    printed = jobspool("lifecycle", *(CONDOR / "15-odd-names").glob("[je]*"), "--format", "netlogger").stdout.decode()
    assert 'site.id="two words"' in printed and 'logNotes="DAG Node: a.b-é"' in printed and "toE.exitCode=0" in printed


def test_summary_and_filters(jobspool):
    scripts, sites = CONDOR / "02-scripts/jobstate.log", CONDOR / "01-success/jobstate.log"
    (row,) = jobspool.rows("lifecycle", scripts, "--summary")
    names = [
        "nodes",
        "succeeded",
        "failed",
        "attempts",
        "retries",
        "wall_seconds",
        "good_run_seconds",
        "wasted_run_seconds",
    ]
    assert [row[name] for name in names] == [6, 4, 2, 7, 1, 11, 4, 2]
    rows = jobspool.rows("lifecycle", sites, "--summary")
    assert [(row["site"], row["good_run_seconds"]) for row in rows] == [(None, 2), ("isi_viz", 1), ("siteB", 4)]
    for options, expected in [
        (["--outcome", "failed", "--name", "p*fail"], ["postfail", "prefail", "prefail"]),
        (["--site", "siteB"], ["B"]),
        (["--user", "somebody-else"], []),
        (["--job", "42.*"], ["ok"]),
        (["--from", "2026-12-25T08:14:14Z"], ["B", "ok"]),
        (["--to", "2026-12-25T08:14:05Z"], ["ok", "prefail", "skip"]),
    ]:
        assert sorted(row["name"] for row in jobspool.rows("lifecycle", scripts, sites, *options)) == expected

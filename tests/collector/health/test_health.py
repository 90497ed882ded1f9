import os
import re
import signal
import socket
import subprocess
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from collector.config.site import Site
from collector.health.doctor import run_checks
from tests.support import REPO, T0, drop, envelope, iso, line_of, need, sample, sealed, wait_for
from tests.testbed.filesystems import broken


def test_check_is_a_nagios_plugin(jobspool):
    assert jobspool("status", "--check", code=2).stdout.startswith(b"JOBSPOOL CRITICAL - collector: Has not run yet")
    drop(jobspool.root, "c1", "a.jsonl", sample("c1", time.time()))
    jobspool("collect")
    line = b"JOBSPOOL OK - 8 tasks working, 1 node reporting | "
    line += b"spool_files=2 overdue_files=0 rejected=0 silent_nodes=0\n"
    assert jobspool("status", "--check").stdout == line
    drop(jobspool.root, "c2", "a.jsonl", sample("c2", time.time() - 5000))
    jobspool("collect", "--flush")
    assert b"WARNING - nodes (1): c2: stopped sending samples |" in jobspool("status", "--check", code=1).stdout


def test_a_failing_source_shows_its_last_success_whatever_other_clusters_say(jobspool):
    now = int(time.time())

    def beat(ago, ok, cluster="lab"):
        sources = [{"name": "sacct", "ok": ok, "problems": [] if ok else ["it is down"]}]
        return line_of(envelope("heartbeat", now - ago, cluster=cluster, node="h", role="collector", sources=sources))

    drop(jobspool.root, "p", "a.jsonl", beat(30_000, True), beat(20_000, False), beat(9, False), beat(1, True, "other"))
    row = jobspool.rows("status")[0]
    assert (row["state"], row["detail"], row["last_success"]) == (
        "failed",
        "it is down",
        envelope(seconds=now - 30_000)["data"]["attributes"]["time"],
    )


def test_promtool_passes_the_metrics_and_the_rules_which_use_only_those(jobspool, tmp_path):
    need("promtool")
    jobspool.configure('[health]\ntextfile = "jobspool.prom"')
    drop(jobspool.root, "c1", "a.jsonl", sample("c1", time.time() - 5000), b"junk")
    jobspool("collect", code=3)
    text = (tmp_path / "jobspool.prom").read_text()
    assert 'jobspool_rejected_pieces{cluster="lab"} 1.0' in text and 'state="silent"} 1.0' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", REPO / "conf/jobspool-rules.yml"], check=True)
    used = set(re.findall(r"jobspool_\w+", (REPO / "conf/jobspool-rules.yml").read_text()))
    assert used <= set(re.findall(r"(?m)^jobspool_\w+", text))


def test_times_in_details_and_warnings_are_in_the_sites_zone(jobspool):
    drop(jobspool.root, "c1", "a.jsonl", sample("c1", T0))
    jobspool("import", jobspool.root / "spool/c1/a.jsonl")
    details = [row["detail"] for row in jobspool.rows("status", "--tz", "Asia/Tokyo")]
    hour = datetime.fromtimestamp(T0, ZoneInfo("Asia/Tokyo"))
    assert f"Commits to the archive of lab. Newest hour: {hour:%Y-%m-%d %H:%M} JST" in details
    assert f"after {hour:%Y-%m-%d} {hour.hour + 1:02}:00 JST" in jobspool("coverage", "--tz", "Asia/Tokyo").stderr


def test_doctor_says_what_to_do(jobspool, tmp_path):
    jobspool("collect")
    assert {row["state"] for row in jobspool.rows("doctor") if row["check"] != "space"} == {"ok"}
    (jobspool.root / "archive").chmod(0o755)
    jobspool.configure(f'[folders]\nspool = "{tmp_path}/away"\n[samplers.meminfi]')
    wrong = [row for row in jobspool.rows("doctor", code=1) if row["state"] != "ok"]
    assert all(row["advice"] for row in wrong)
    for cause in ("Unknown sampler 'meminfi'", "is its file system mounted", "open to everyone"):
        assert any(cause in row["detail"] for row in wrong), cause


def test_serve_notifies_systemd_logs_for_journald_and_reloads(jobspool, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, (tmp_path / "journal").open("wb") as journal:
        systemd.bind(f"\0jobspool-test-{os.getpid()}")
        systemd.settimeout(30)
        status = os.fstat(journal.fileno())
        environment = {"NOTIFY_SOCKET": f"@jobspool-test-{os.getpid()}", "WATCHDOG_USEC": "1000000"}
        environment["JOURNAL_STREAM"] = f"{status.st_dev}:{status.st_ino}"
        service = jobspool.start("serve", env=os.environ | environment, stderr=journal)

        def told(state):
            wait_for(lambda: state in systemd.recv(999), state)

        told(b"READY=1")
        told(b"WATCHDOG=1")
        good = jobspool.config.read_text()
        (tmp_path / "jobstate.log").write_text("1 A SUBMIT 7.0 s - 1\n")
        for addition in ("[folow]", '[follow]\nlogs = ["jobstate.log"]'):
            jobspool.config.write_text(good + addition)
            service.send_signal(signal.SIGHUP)
            told(b"RELOADING=1")
            told(b"READY=1")
        wait_for(lambda: jobspool.rows("lifecycle"), "the new config to work")
        service.terminate()
        told(b"STOPPING=1")
        assert service.wait(30) == 0
    lines = (tmp_path / "journal").read_text().splitlines()
    assert [line[:16] for line in lines] == ["<6>Collecting fo", "<3>Reload failed", "<6>Reloaded the ", "<6>Stopped"]


def test_a_hung_mount_under_one_source_delays_no_other(jobspool, tmp_path):
    (tmp_path / "hung").mkdir()
    jobspool.configure('[follow]\nlogs = ["hung/jobstate.log"]\nsonar = ["s.json"]\ntimeout = "2s"\ninterval = "1s"')
    jobspool.configure('[merge]\ninterval = "1s"')
    (tmp_path / "s.json").write_bytes(sample("c1") + b"\n")
    with broken(tmp_path / "hung", "hanging") as jobspool.prefix:
        assert "Check for a hung mount" in jobspool("collect", code=3).stderr
        assert sealed(jobspool.root, "sample") == [sample("c1")]
        jobspool.start("serve")
        with (tmp_path / "s.json").open("ab") as file:
            file.write(sample("c2", 10**9) + b"\n")
        wait_for(lambda: len(sealed(jobspool.root, "sample")) == 2, "the merge")


def test_a_timer_and_a_service_at_once_do_no_harm(jobspool, tmp_path):
    jobspool.configure('[follow]\nlogs = ["jobstate.log"]\ninterval = "0.2s"\n[merge]\ninterval = "0.2s"')
    service = jobspool.start("serve")
    for turn in range(1, 7):
        with (tmp_path / "jobstate.log").open("a") as file:
            file.write(f"{turn} n{turn} SUBMIT {turn}.0 s - {turn}\n")
        drop(jobspool.root, "c1", "a.jsonl" if turn == 1 else f"{turn}.jsonl", sample(seconds=10**9 + turn * 3600))
        timers = [jobspool.start("collect"), jobspool.start("collect", "--flush")]
        assert [timer.wait() for timer in timers] == [0, 0]
    service.terminate()
    assert service.wait() == 0
    jobspool("collect", "--flush")
    assert [len(sealed(jobspool.root, kind)) for kind in ("sample", "event", "lifecycle")] == [6, 6, 6]
    assert jobspool.rows("verify") == []


def test_the_textfile_s_failure_and_its_recovery_both_show(jobspool, tmp_path):
    jobspool.configure('[health]\ntextfile = "away/jobspool.prom"')
    jobspool("collect", code=3)
    assert "textfile" in jobspool("status", "--check", code=2).stdout.decode()
    (tmp_path / "away").mkdir()
    time.sleep(1)
    jobspool("collect")
    assert "textfile" not in jobspool("status", "--check", code=None).stdout.decode()


def test_coverage_shows_outages_that_began_before_its_range(jobspool):
    now = time.time()
    drop(jobspool.root, "c1", "a.jsonl", sample("c1", now - 40 * 3600), sample("c2", now - 30 * 3600))
    jobspool("import", jobspool.root / "spool/c1/a.jsonl")
    for since in ("2h", "3d"):
        last = jobspool.rows("coverage", "--gaps", "--from", since)[-2:]
        assert [(row["node"], row["received"]) for row in last] == [("c1", 0), ("c2", 0)]
        assert last[0]["hour"] > iso(now - 3 * 3600)


def test_a_heartbeat_from_the_future_does_not_hide_a_dead_collector(jobspool):
    def beat(seconds, node):
        sources = [{"name": "sacct", "ok": True, "interval_seconds": 60}]
        return line_of(envelope("heartbeat", time.time() + seconds, node=node, role="collector", sources=sources))

    drop(jobspool.root, "_collector", "a.jsonl", beat(-7200, "head"), beat(20 * 3600, "head"))
    assert b"sacct: Overdue" in jobspool("status", "--check", code=2).stdout
    assert b'source_up{cluster="lab",source="sacct"} 0.0' in jobspool("status", "--format", "prometheus").stdout


def test_doctor_reports_a_node_check_that_failed(jobspool, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("collector.health.status.check_nodes", fail)
    findings = {finding.check: finding for finding in run_checks(Site.find(jobspool.root, jobspool.config, None))}
    assert (findings["nodes"].state, findings["nodes"].detail) == ("failed", "Input/output error")
    assert "clocks" not in findings


@pytest.mark.parametrize("is_sealed", [False, True])
def test_status_finds_the_nodes_that_use_an_alias(jobspool, is_sealed):
    jobspool.configure('[aliases]\nlab = "lab.example"')
    jobspool("collect")
    now = time.time()
    drop(jobspool.root, "p", "a.jsonl", sample("c1", now), sample("c2", now - 5000))
    drop(jobspool.root, "q", "a.jsonl", *(sample(node, now, cluster="lab.example") for node in ("c2", "c3")))
    if is_sealed:
        jobspool("collect", "--flush")
    assert [(row["state"], row["count"]) for row in jobspool.rows("status") if row["item"] == "nodes"] == [("ok", 3)]


def test_a_node_that_is_powering_down_is_not_silent(jobspool):
    now = time.time()
    poll = line_of(envelope("cluster", now, slurm=True, nodes=[{"names": ["c1"], "states": ["IDLE", "POWERING_DOWN"]}]))
    drop(jobspool.root, "p", "a.jsonl", poll, sample("c1", now - 5000))
    assert ("ok", "c1: down in Slurm") in [(row["state"], row["detail"]) for row in jobspool.rows("status")]


def test_doctor_quotes_the_path_in_a_command(jobspool, tmp_path):
    jobspool.root = tmp_path / "my root"
    (jobspool.root / "state").mkdir(parents=True)
    (jobspool.root / "state").chmod(0o755)
    assert f"chmod o= '{jobspool.root}/state'" in [row["advice"] for row in jobspool.rows("doctor", code=None)]


def test_the_collectors_heartbeat_does_not_hide_the_agents_on_the_same_host(jobspool):
    now = int(time.time())

    def beat(ago, role, problems):
        sources = [{"name": "sample", "ok": not problems, "problems": problems}]
        return line_of(envelope("heartbeat", now - ago, node="h", role=role, sources=sources))

    drop(jobspool.root, "h", "a.jsonl", beat(90, "agent", ["an old problem"]), beat(30, "agent", ["cannot sample"]))
    drop(jobspool.root, "_collector", "a.jsonl", beat(5, "collector", []))
    assert [row["detail"] for row in jobspool.rows("status") if row["item"] == "nodes"][1:] == ["h: cannot sample"]

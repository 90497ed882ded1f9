"""Idle warnings, the weekly digest and the notices to administrators."""

import socket

import pytest

from collector.notify.context import Context
from spool.control import stop_when
from spool.records.times import DAY, HOUR
from tests.collector.jobs.generated_records import attempt, own_record, process, sample, steady
from tests.collector.nodes.generated_polls import drained, node, polls
from tests.support import T0, iso
from tests.testbed.mail import running_webhook, text_of, words_of

GPU = "cpu=4,mem=2G,gres/gpu=1"
#: T0 is a Sunday at 15:00, so this is Monday at 08:00.
DIGEST_DUE = 17 * HOUR
ADMINS = 'admins.to = ["ops@lab.example"]\n'


def running(job, until, cores=0.0, start=0, skip=(), gpu=None, **more):
    had = {"had": GPU} if gpu else {}
    readings = steady(f"c{job}", job, start, until, cores, skip=skip, gpu=gpu)
    return [attempt(job, start, None, hosts=f"c{job}", **had | more), *readings]


def busy_between(job, until, first, last):
    cpu_seconds = (4 * min(max(time - first, 0), last - first) for time in range(60, until + 1, 60))
    readings = (sample(f"c{job}", 60 * n, {job: [process(9, cpu)]}) for n, cpu in enumerate(cpu_seconds, 1))
    return [attempt(job, 0, None, hosts=f"c{job}"), *readings]


def users_of(mails):
    return sorted(mail.recipients[0].partition("@")[0] for mail in mails)


def test_only_jobs_that_are_measured_idle_for_long_enough_get_a_warning(site):
    site.configure('[notify.idle]\ncpu_after = "2h"\ngpu_after = "2h"')
    now = 3 * HOUR
    suspension = [{"time": iso(T0), "event": "RUNNING"}, {"time": iso(T0 + 60), "event": "SUSPENDED"}]
    resumed = [*suspension, {"time": iso(T0 + now - 600), "event": "RUNNING"}]
    site.add(
        *running(1, now, user="idlecpu"),
        *running(2, now, cores=4, gpu=[0], user="idlegpu"),
        *running(3, now, cores=1, user="busycpu"),
        *running(4, now, gpu=[90], user="busygpu"),
        *running(5, now, start=2 * HOUR, user="young"),
        *running(6, 0, user="unsampled"),
        *running(7, now - 50 * 60, user="stale"),
        *running(8, now, had=GPU, user="gpuunknown"),
        *running(9, now, gpu=[0], skip=range(HOUR, now - 1800), user="gap"),
        *running(10, now, state="SUSPENDED", events=suspension, user="suspended"),
        *running(11, now, events=resumed, user="resumed"),
        attempt(12, 0, now, hosts="c12", user="ended"),
        *steady("c12", 12, 0, now, 0),
        *busy_between(13, now, now - 120, now),
    )
    cpu, gpu = sorted(site.mails_at(now), key=lambda mail: mail["To"])
    assert users_of([cpu, gpu]) == ["idlecpu", "idlegpu"]
    assert cpu["Subject"] == "[lab] Job 1 has left its CPUs idle for 3h"
    assert "GPUs in use: 0 of 1." in words_of(gpu) and "scancel 2" in text_of(gpu)


def test_a_job_that_was_busy_first_is_warned_of_the_time_since(site):
    site.configure('idle.cpu_after = "1h"')
    site.add(*busy_between(1, 4 * HOUR, 0, 2 * HOUR))
    assert site.mails_at(4 * HOUR)[0]["Subject"].endswith("idle for 2h")


def test_no_warning_comes_after_all_records_have_stopped(site):
    site.configure('idle.cpu_after = "50m"')
    assert site.mails_at(0) == []
    site.add(*running(1, HOUR - 60))
    assert site.mails_at(2 * HOUR + 60) == []


def test_suspended_jobs_neither_hide_an_idle_one_nor_count_as_idle(site):
    site.configure('idle.cpu_after = "1h"')
    now = 2 * HOUR
    site.add(*(line for job in range(1, 7) for line in running(job, now, state="SUSPENDED")), *running(7, now, 0.01))
    (mail,) = site.mails_at(now)
    assert mail["Subject"].startswith("[lab] Job 7 ") and "other job" not in words_of(mail)


def test_thresholds_by_partition_and_exclusions(site):
    site.configure(
        '[notify.idle]\ncpu_after = "1h"\nexclude_users = ["svc-*"]\nexclude_qos = ["debug"]\n'
        'partitions = { long = { cpu_after = "9h" }, strict = { below_percent = 50 } }'
    )
    now = 2 * HOUR
    site.add(
        *running(1, now, user="svc-x"),
        *running(2, now, user="bob", qos="debug"),
        *running(3, now, user="cy", site="long"),
        *running(4, now, cores=1, user="di", site="strict"),
        *running(5, now, cores=1, user="ed"),
    )
    assert users_of(site.mails_at(now)) == ["di"]


def test_a_user_gets_one_warning_for_all_jobs_and_then_a_pause_that_survives_deleted_state(site):
    site.configure('[notify.idle]\ncpu_after = "1h"\npause = "3h"')
    site.add(*(line for job in range(1, 8) for line in running(job, 2 * HOUR)))
    (mail,) = site.mails_at(2 * HOUR)
    assert words_of(mail).count("measured idle") == 5 and "2 other jobs of yours" in words_of(mail)
    site.add(*running(1, 6 * HOUR), *running(9, 6 * HOUR, start=2 * HOUR))
    site.delete_state()
    assert site.mails_at(5 * HOUR - 60) == []
    assert [mail["Subject"][:11] for mail in site.mails_at(6 * HOUR)] == ["[lab] Job 9"]


def test_a_job_that_only_looks_idle_does_not_use_up_every_pass(site, monkeypatch):
    site.configure('idle.cpu_after = "1h"')
    now = 2 * HOUR
    site.add(*busy_between(1, now, now - 60, now), *running(2, now, user="bob"))
    site.seal()
    analysed = []
    analyse = Context.jobs_of_owner
    monkeypatch.setattr(Context, "jobs_of_owner", lambda *given: analysed.append(given[2]) or analyse(*given))
    with stop_when(lambda: bool(analysed)):
        assert site.run(now, scheduled=True).has_backlog
    assert users_of(site.mails_at(now + 60, scheduled=True)) == ["bob"] and analysed == ["1", "2"]


def ended(job, user, hours, efficiency, start=-2 * DAY, **more):
    cpu = None if efficiency is None else int(100 * hours * HOUR * efficiency)
    return attempt(job, start, start + hours * HOUR, had="cpu=100,mem=2G", cpu=cpu, user=user, **more)


def test_the_digest_goes_once_to_those_who_wasted_the_most(site):
    site.configure(
        '[notify.digest]\nmax_users = 2\nexclude_accounts = ["staff"]\npartitions.dear = { min_wasted_core_hours = 10 }'
    )
    site.add(
        ended(1, "ann", 20, 0.1, name="mesh"),
        ended(2, "ann", 10, 0.01, name="serial"),
        ended(3, "bob", 1, 0.2, site="dear"),
        ended(4, "third", 15, 0.1),
        ended(5, "efficient", 100, 0.6, start=-5 * DAY),
        ended(6, "unmeasured", 40, None),
        ended(7, "staff", 40, 0.1, account="staff"),
    )
    assert site.mails_at(DIGEST_DUE - 60) == []
    bob, ann = site.mails_at(DIGEST_DUE)
    assert users_of([ann, bob]) == ["ann", "bob"]
    assert ann["Subject"] == "[lab] Your jobs left 2,790 core-hours unused last week"
    assert "week from 2025-06-09" in words_of(ann) and "for jobs like 2 (serial)" in text_of(ann)
    assert "mesh" not in text_of(bob)
    site.add(ended(8, "backfilled", 45, 0.01))
    site.delete_state()
    assert site.mails_at(DIGEST_DUE + DAY) == []
    site.add(ended(9, "ann", 20, 0.1, start=2 * DAY), ended(10, "small", 2, 0.1, start=2 * DAY))
    assert users_of(site.mails_at(DIGEST_DUE + 7 * DAY)) == ["ann"]


def test_the_collector_waits_for_the_query_tables_before_it_reads_a_week(site):
    site.configure("digest.max_users = 1")
    site.add(ended(1, "ann", 20, 0.1))
    assert site.mails_at(DIGEST_DUE, scheduled=True) == []
    site.seal()
    assert len(site.mails_at(DIGEST_DUE + 60, scheduled=True)) == 1


def fault(seconds, name="g1", severity="fatal", message="GPU has fallen off the bus"):
    fields = {"kind": "xid", "component": "0000:3b:00", "raw": f"{name} {seconds}", "log": "kmsg"}
    return own_record("hardware", seconds, node=name, severity=severity, message=message, **fields)


def test_an_outage_is_reported_once_with_its_reason_and_an_old_one_is_not(site):
    site.configure(ADMINS + 'admins.exclude_reasons = ["Reboot*"]\nadmins.exclude_nodes = ["test*"]')

    def rows_at(time):
        old = node("old", "DOWN", "dead", -30 * DAY)
        if time < 600:
            return [old, *map(node, ("c1", "c2", "c3", "test1"))]
        failed = [node(name, "IDLE+DRAIN", "bad DIMM", 590) for name in ("c1", "c2", "test1")]
        return [old, *failed, node("c3", "DOWN", "Reboot ASAP", 590)]

    site.add(*polls(range(0, 900, 60), rows_at))
    (mail,) = site.mails_at(900)
    assert mail["Subject"] == "[lab] Each of c[1-2] is drained"
    assert words_of(mail) == "- Each of c[1-2] is drained (2025-06-15 15:09 UTC). Reason: bad DIMM (set by root)"
    site.add(*polls(range(5 * HOUR, 6 * HOUR, 60), rows_at))  # after a time without polls
    site.delete_state()
    assert site.mails_at(6 * HOUR) == []


def test_a_time_without_polls_neither_repeats_an_outage_nor_hides_the_next(site):
    site.configure(ADMINS)
    counts = []
    for start, rows_at in enumerate((drained(60, DAY), drained(60, DAY), drained(6 * HOUR + 300, DAY))):
        start *= 3 * HOUR
        site.add(*polls(range(start, start + 900, 60), rows_at, with_reasons=False))
        counts.append(len(site.mails_at(start + 900)))
    assert counts == [1, 0, 1]


def test_a_node_that_recovered_before_a_time_without_polls_and_is_drained_after_it_is_reported(site):
    site.configure(ADMINS)
    site.add(*polls(range(0, 900, 60), drained(60, 300), with_reasons=False))
    assert len(site.mails_at(900)) == 1
    site.add(*polls(range(3 * HOUR, 3 * HOUR + 900, 60), drained(HOUR, DAY), with_reasons=False))
    assert len(site.mails_at(3 * HOUR + 900)) == 1


def test_a_flapping_node_causes_few_notices_and_none_of_its_outages_is_lost(site):
    site.configure(ADMINS)

    def rows_at(time):
        return drained(time // 1000 * 1000 + 100, time // 1000 * 1000 + 400, f"check {time // 1000} failed")(time)

    counts = []
    for start in range(0, 6000, 1000):
        site.add(*polls(range(start, start + 1000, 50), rows_at))
        counts.append(len(site.mails_at(start + 1000)))
    assert counts == [1, 1, 1, 0, 0, 0]
    site.add(fault(6000))
    text = words_of(*site.mails_at(6010))
    assert "g1" in text and [f"check {number} " in text for number in range(6)] == [False] * 3 + [True] * 3
    site.add(*polls(range(6000, 7000, 50), rows_at))
    assert site.mails_at(7000) == []
    assert "check 6 " in words_of(*site.mails_at(7 * HOUR))


def test_a_notice_from_a_clock_that_was_ahead_starts_no_pause(site):
    site.configure(ADMINS)
    assert site.mails_at(0) == []
    site.add(fault(10, "g2"))
    assert len(site.mails_at(3 * DAY)) == 1
    site.add(fault(2000, "g3"))
    assert [mail["Subject"] for mail in site.mails_at(2010)] == ["[lab] Node g3 had a fatal hardware error"]


def test_events_in_the_pause_are_combined_and_a_backfill_or_a_repeating_fault_sends_nothing(site):
    site.configure(ADMINS)
    site.add(fault(0), fault(1, "g2", severity="corrected"))
    (mail,) = site.mails_at(10)
    assert mail["Subject"] == "[lab] Node g1 had a fatal hardware error" and "fallen off the bus" in words_of(mail)
    site.add(fault(20), fault(30, "g3"), *polls(range(0, 900, 60), drained(120, 300)))
    assert site.mails_at(900) == []
    (mail,) = site.mails_at(920)
    assert mail["Subject"] == "[lab] Node c1 was drained, and 1 other event"
    assert "g3" in text_of(mail) and "g1" not in text_of(mail)
    site.add(*(fault(-day * DAY, f"g{day}") for day in range(1, 20)), fault(2000))
    assert site.mails_at(3000) == []


def test_a_fault_that_a_node_ships_hours_late_is_reported(site):
    site.configure(ADMINS)
    assert site.mails_at(0) == site.mails_at(5 * HOUR) == []
    site.add(fault(60))
    assert len(site.mails_at(6 * HOUR)) == 1


def heartbeat(seconds, ok):
    source = {"name": "sacct", "ok": ok, "problems": [] if ok else ["sacct timed out"]}
    return own_record("heartbeat", seconds, node="head", role="collector", sources=[source])


@pytest.mark.parametrize("earlier", [[], [heartbeat(-2 * HOUR, ok=True)]], ids=["new", "restarted"])
def test_a_source_that_fails_once_when_the_collector_starts_is_not_reported(site, earlier):
    site.configure(ADMINS)
    site.add(*earlier, heartbeat(0, ok=False))
    assert site.mails_at(1) == []


def test_a_source_is_reported_when_it_has_failed_for_a_while(site):
    site.configure(ADMINS)
    for seconds, expected in ((0, 0), (600, 0), (1000, 0), (1500, 1), (3000, 0), (DAY + 2000, 1)):
        site.add(heartbeat(seconds, ok=not seconds))
        mails = site.mails_at(seconds + 1)
        assert len(mails) == expected
    assert mails[0]["Subject"] == "[lab] Source sacct is failing" and "sacct timed out" in words_of(mails[0])


def test_a_suspect_node_is_reported_once(site):
    site.configure(ADMINS)
    failed = {"outcome": "failed", "state": "FAILED", "exit_code": 1}
    site.add(
        *(
            attempt(job, 900 * job, 900 * job + 600, f"c{job % 10}", user=f"u{job % 7}", name=f"n{job}", **outcome)
            for job in range(1, 301)
            for outcome in [failed if job % 10 == 0 else {}]
        )
    )
    (mail,) = site.mails_at(900 * 301)
    assert mail["Subject"] == "[lab] Node c0 is suspect" and "30 of 30 jobs failed, of 7 users" in words_of(mail)
    assert site.mails_at(900 * 301 + DAY) == []


def test_a_webhook_that_answers_too_late_is_not_posted_to_in_each_pass(site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.configure(f'admins.webhook = "http://127.0.0.1:{silent.getsockname()[1]}/"', timeout="1s")
        site.add(fault(0))
        assert [bool(site.run(seconds).problems) for seconds in (10, 70, 320)] == [True, False, True]


@pytest.mark.parametrize("status", [500, 302])
def test_a_webhook_and_mail_fail_separately_and_the_url_stays_secret(site, tmp_path, status):
    with running_webhook() as webhook:
        (tmp_path / "hook.url").write_text(webhook.url + "\n")
        site.configure(ADMINS + 'admins.webhook_file = "hook.url"\nadmins.pause = 0')
        site.add(fault(0, message="<!channel>"))
        webhook.status = status
        assert site.run(10).problems == [f"Cannot post to notify.admins.webhook_file: HTTP status {status}"]
        assert len(site.server.take()) == 1
        webhook.status = 200
        site.server.stop()
        site.add(fault(15, "g2"))
        assert len(site.run(20).problems) == 1
        (document,) = webhook.documents
        assert [(event["type"], event["name"]) for event in document["events"]] == [
            ("hardware", "g1"),
            ("hardware", "g2"),
        ]
        assert "&lt;!channel&gt;" in document["text"]
        site.configure(trial_address="me@lab.example")
        site.server.start()
        site.add(fault(25, "g3"))
        assert users_of(site.mails_at(30)) == ["me", "me"] and len(webhook.documents) == 1
    assert b"SECRET" not in b"".join(site.jobspool.lines())

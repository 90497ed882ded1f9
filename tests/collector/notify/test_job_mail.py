"""The mail that Slurm asks for, from generated records to a real SMTP server."""

import asyncio
import shutil
import time

import pytest

from collector.notify import courier, job_mail
from spool.errors import JobspoolError
from spool.records.times import DAY, HOUR
from tests.collector.jobs.generated_records import attempt, own_record, steady, step
from tests.collector.notify.mail_site import request
from tests.support import T0, drop, envelope, line_of, parts
from tests.testbed.mail import text_of, words_of


def began(jobs, seconds, **more):
    return [request(job, seconds, "Began", **more) for job in jobs]


def test_the_report_comes_once_and_only_after_the_settling_time(site):
    job = attempt(7, 0, 1800, cpu=1800, time_limit_minutes=600, submit_line="sbatch --export=TOKEN=hunter2 a.sh")
    site.add(job, *steady("c1", 7, 0, 1800), request(7, 1800))
    assert site.mails_at(1830) == []
    (mail,) = site.mails_at(1930)
    assert (mail.recipients, mail["From"]) == (["ann@lab.example"], "hpc@lab.example")
    assert mail["Subject"] == "[lab] Job 7 (run): succeeded (COMPLETED)"
    text = text_of(mail)
    assert "What to request next time" in text and "#SBATCH --time=" in text and "CPU 25%" in words_of(mail)
    assert "hunter2" not in text and "not complete" not in text
    assert site.mails_at(2000) == []
    (notice,) = (one for one in site.jobspool.records("notice") if one["kind"] == "job")
    assert (notice["outcome"], notice["user"], notice["recipient"]) == ("sent", "ann", "ann@lab.example")


def test_the_report_waits_for_accounting(site):
    site.add(attempt(7, 0, 600), request(7, 600))
    assert site.mails_at(800) == []
    site.add(attempt(7, 0, 600, cpu=600, revision=1, steps=[step("0") | {"end_time": None}]))
    assert site.mails_at(900) == []
    site.add(attempt(7, 0, 600, cpu=1200, revision=2, steps=[step("0", user_cpu_seconds=1200)]))
    assert "CPU 50%" in words_of(*site.mails_at(1000))


def test_without_accounting_or_the_job_the_mail_still_comes_in_the_end(site):
    site.mails_at(0)
    site.add(attempt(7, 0, 600), request(7, 600), request(8, 601))
    assert site.mails_at(5 * HOUR) == []  # the collector was down, and gets time to catch up
    incomplete, unknown = site.mails_at(6 * HOUR)
    assert "accounting for this job was not complete" in words_of(incomplete)
    assert unknown["Subject"] == "[lab] Slurm Job_id=8 Name=run Ended"


@pytest.mark.parametrize("earlier_job", [{"user": "bob", "start": 0}, {"user": "ann", "start": -DAY}])
def test_another_job_with_the_same_id_is_not_reported(site, earlier_job):
    site.configure("jobs.max_wait = 0")
    start = earlier_job["start"]
    site.add(attempt(7, start, start + 600, cpu=1, user=earlier_job["user"], name="PLANTED"), request(7, 700))
    (mail,) = site.mails_at(900)
    assert "PLANTED" not in mail.as_string() and "Job_id=7" in mail["Subject"]


def test_a_report_has_nothing_of_other_users_jobs_on_the_node(site):
    ours = attempt(7, 0, 1800, cpu=1800, outcome="failed", state="FAILED", exit_code=1, dependency="afterany:987654")
    kill = {"node": "c1", "kind": "oom", "severity": "warning", "job_id": "987654", "raw": "x", "log": "kmsg"}
    site.add(
        ours,
        attempt(987654, -600, 1800, cpu=9, user="PLANTED", name="PLANTED", account="PLANTED"),
        own_record("hardware", 1790, message="Killed process 5 (PLANTED)", component="PLANTED", **kill),
        *steady("c1", 7, 0, 1800),
        request(7, 1800, "Failed"),
    )
    assert "PLANTED" in site.jobspool("job", 7).stdout.decode()
    text = text_of(*site.mails_at(2000))
    assert "Why it ended" in text and "PLANTED" not in text


def test_the_subject_has_the_final_state_of_a_job_that_was_cancelled_after_a_requeue(site):
    cancelled = {"outcome": "cancelled", "state": "CANCELLED", "start_time": None, "run_seconds": None}
    site.add(
        attempt(7, 0, 600, cpu=1, outcome="requeued", state="REQUEUED"),
        attempt(7, 640, 700, attempt=2, **cancelled),
        request(7, 700),
    )
    assert site.mails_at(900)[0]["Subject"] == "[lab] Job 7 (run): cancelled (CANCELLED)"


def test_an_array_gets_one_summary_and_a_task_its_own_report(site):
    failed = {"outcome": "failed", "state": "FAILED", "exit_code": 3}
    site.add(
        *(attempt(10 + n, 0, 600, cpu=60, array_job_id=12, array_task_id=n, **failed if n else {}) for n in range(3)),
        request(12, 600, "Failed", subject="Slurm Array Summary Job_id=12_*", array_job_id=12, array_task_id=2),
        request(12, 601, "Failed", subject="Slurm Array Task Job_id=12_2", array_job_id=12, array_task_id=2),
    )
    summary, task = site.mails_at(800)
    assert summary["Subject"] == "[lab] Job 12 (run) had 3 tasks: 2 failed, 1 succeeded."
    assert "--array=1-2" in text_of(summary)
    assert task["Subject"] == "[lab] Job 12_2 (run): failed (FAILED, exit code 3)"


@pytest.mark.parametrize(
    ("mail_user", "expected"),
    [
        ("x@uni.example, bob,x@uni.example", ["x@uni.example", "bob@lab.example"]),
        ("x@UNI.example,x@elsewhere.example", ["x@UNI.example", "ann@lab.example"]),
        *(
            (invalid, ["ann@lab.example"])
            for invalid in (
                *("", "-oQ/tmp", "|id", "/tmp/file", "x@uni.example\nBcc: y@uni.example", "x@uni.example\r\nDATA"),
                *(
                    "X <x@uni.example>",
                    "x%elsewhere.example@uni.example",
                    "a!b",
                    "å@uni.example",
                    "=?x?q?a?=@uni.example",
                ),
            )
        ),
    ],
)
def test_only_plain_and_allowed_addresses_get_mail_and_the_owner_stands_in_for_others(site, mail_user, expected):
    site.configure(allowed_domains=["uni.*"])
    drop(site.jobspool.root, "ctld", "a.jsonl", *began([7], 0, to=mail_user))
    mails = site.mails_at(10)
    assert [(mail["To"], *mail.recipients) for mail in mails] == [(address, address) for address in expected]
    assert ("as the job's owner" in text_of(mails[-1])) == (expected[-1] == "ann@lab.example")


@pytest.mark.parametrize("name", ["a\r\nBcc: x@y\n\nb", "=?utf-8?q?=0D=0ABcc:_x@y?=", "a\u2028Bcc: x", "<b>$å" * 300])
def test_a_job_name_stays_text(site, name):
    site.add(attempt(7, 0, 600, cpu=1, name=name), request(7, 600), request(7, 0, "Began", subject=name))
    mails = site.mails_at(800)
    assert len(mails) == 2
    for mail in mails:
        assert set(mail) == {"From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "MIME-Version"} | {
            "Content-Type"
        }
        assert mail["Subject"].isprintable() and "<b>" not in mail.get_body(("html",)).get_content()


def test_a_burst_becomes_lists_that_lose_nothing(site):
    site.configure("jobs.max_per_hour = 3")
    site.add(*began(range(3), 0))
    assert len(site.mails_at(10)) == 3
    site.add(*began(range(3, 50), 20), request(50, -200, "Failed"), *began([51], 20, to="bob", user="bob"))
    listed, of_bob = site.mails_at(30)
    assert listed["Subject"] == "[lab] 48 mails about the jobs of ann" and of_bob.recipients == ["bob@lab.example"]
    lines = [line for line in text_of(listed).splitlines() if line.startswith("Slurm")]
    assert len(set(lines)) == 48 and lines[0].endswith("Failed")
    site.add(*began([60, 61], 40))
    assert site.mails_at(900) == []
    assert [mail["Subject"] for mail in site.mails_at(940)] == ["[lab] 2 mails about the jobs of ann"]
    site.add(*began([62], 3700))
    assert "Job_id=62" in site.mails_at(3710)[0]["Subject"]


def test_the_oldest_of_a_large_backlog_go_without_a_report(site, monkeypatch):
    monkeypatch.setattr(job_mail, "MAX_WAITING_REPORTS", 2)
    site.add(*(line for job in range(1, 5) for line in (attempt(job, 0, 600, cpu=1), request(job, 600 + job))))
    assert ["Efficiency" in text_of(mail) for mail in site.mails_at(800)] == [False, False, True, True]


def test_a_server_that_is_down_for_days_loses_nothing_even_without_state(site):
    site.server.stop()
    site.add(*began([7], 0))
    for day in range(5):
        (problem,) = site.run(10 + day * DAY).problems
        assert problem == f"Cannot send mail through 127.0.0.1:{site.server.port}: Connection refused"
        site.delete_state()
    site.server.start()
    assert len(site.mails_at(5 * DAY)) == 1


def test_a_refused_address_blocks_no_other_and_is_tried_ever_less_often(site):
    site.server.replies["typo@lab.example"] = "550 5.1.1 No such user"
    site.add(*began([7], 0, to="typo,ann"))
    assert site.run(10).note == "1 mail refused. The last, to typo@lab.example: 550 5.1.1 No such user"
    assert [mail.recipients for mail in site.server.take()] == [["ann@lab.example"]]
    assert [bool(site.run(seconds).note) for seconds in (300, 320, 900, 930)] == [False, True, False, True]
    site.server.replies.clear()
    assert [mail.recipients for mail in site.mails_at(3000)] == [["typo@lab.example"]]


@pytest.mark.parametrize("reply", ["530 5.7.0 Authentication is required for relaying", "421 4.7.0 Closing"])
def test_an_address_that_ends_the_connection_does_not_block_the_mail_behind_it(site, reply):
    site.server.replies["x@far.example"] = reply
    site.add(*began([7], 0, to="x@far.example"), *began([8], 1))
    assert reply in site.run(10).problems[0]
    assert [mail.recipients for mail in site.mails_at(70)] == [["ann@lab.example"]]
    site.server.replies.clear()
    assert [mail.recipients for mail in site.mails_at(400)] == [["x@far.example"]]


def test_a_mail_that_the_server_confirms_too_late_is_not_repeated_in_each_pass(site):
    accept = site.server.handle_DATA

    async def accept_slowly(*details):
        reply = await accept(*details)
        await asyncio.sleep(60)
        return reply

    site.server.stop()
    site.server.handle_DATA = accept_slowly
    site.server.start()
    site.configure(timeout="1s")
    site.add(*began([7], 0))
    assert [bool(site.run(seconds).problems) for seconds in (10, 70, 130)] == [True, False, False]
    assert len(site.server.take()) == 1


def test_an_internal_error_does_not_repeat_the_mail_before_it(site, monkeypatch):
    as_mail = courier.as_mail
    monkeypatch.setattr(courier, "as_mail", lambda one, *more: as_mail(one, *more) if "=7" in one.body else int("x"))
    site.add(*began([7], 0), *began([8], 1))
    with pytest.raises(ValueError, match="invalid literal"):  # this looks like damage, so the state is rebuilt
        site.run(10)
    assert len(site.server.take()) == 1


def test_a_clock_that_was_far_ahead_for_one_pass_loses_no_waiting_mail(site):
    site.mails_at(-5 * HOUR)
    site.add(*began([7], -3 * HOUR))
    assert len(site.mails_at(-3 * HOUR)) == 1
    site.add(attempt(8, -600, 1, cpu=1), request(8, 1))
    assert site.mails_at(10) == []
    site.seal()
    assert site.mails_at(20) == site.mails_at(365 * DAY) == []
    assert [mail["Subject"][:11] for mail in site.mails_at(200)] == ["[lab] Job 8"]


def test_a_mail_from_a_clock_that_was_ahead_does_not_wait_for_that_time(site):
    site.configure('jobs.max_wait = "10m"')
    site.add(request(7, 5 * HOUR))
    assert site.mails_at(0, scheduled=True) == []
    assert len(site.mails_at(700, scheduled=True)) == 1
    site.add(request(8, 800))
    assert site.mails_at(DAY, scheduled=True) == site.mails_at(DAY + 60, scheduled=True) == []
    assert site.mails_at(900, scheduled=True) == []
    assert len(site.mails_at(1600, scheduled=True)) == 1


def test_switching_on_sends_only_the_last_hour(site):
    site.add(*began([1], -3 * HOUR), *began([2], -1800))
    assert ["Job_id=2" in mail["Subject"] for mail in site.mails_at(0)] == [True]
    site.add(*began([3], 20 * DAY))  # notices were off again for weeks
    assert site.mails_at(21 * DAY) == []


def test_nothing_is_sent_again_after_state_is_deleted_or_the_address_changes(site):
    site.add(*began(range(5), 0))
    assert len(site.mails_at(10)) == 5
    for is_sealed in (False, True):
        if is_sealed:
            site.seal()
        site.delete_state()
        site.configure(domain="new.example")
        assert site.mails_at(20) == []


def test_nothing_is_sent_again_after_a_restore(site, tmp_path):
    archive = site.jobspool.root / "archive"
    site.add(*began(range(5), 0))
    shutil.copytree(archive, tmp_path / "backup")
    assert len(site.mails_at(10)) == 5
    site.seal()
    assert site.mails_at(20) == []
    shutil.rmtree(archive)
    shutil.copytree(tmp_path / "backup", archive)
    site.add(*began([9], 25))
    assert ["Job_id=9" in mail["Subject"] for mail in site.mails_at(30)] == [True]


def test_nothing_is_sent_again_if_the_notices_are_damaged_and_state_is_deleted(site):
    site.mails_at(-2 * HOUR)
    site.add(*began(range(5), 0))
    assert len(site.mails_at(10)) == 5
    site.seal()
    site.delete_state()
    parts(site.jobspool.root, "notice")[-1].write_bytes(b"damaged")
    assert site.run(2 * HOUR).problems and site.server.take() == []


def test_nothing_more_is_sent_while_notices_cannot_be_recorded(site):
    site.mails_at(0)
    site.add(*began([7], 0))
    directory = site.jobspool.root / "spool/_notify"
    shutil.rmtree(directory)
    directory.touch()
    for _ in range(2):
        with pytest.raises((OSError, JobspoolError)):
            site.run(10)
    directory.unlink()
    assert len(site.mails_at(20)) == 1
    assert [notice["kind"] for notice in site.jobspool.records("notice")] == ["job"]


def test_other_clusters_and_other_programs_records_cause_no_mail(site):
    own_type = envelope("mail", producer="site", recipient="ann", subject="Hello", user="ann")
    site.add(request(7, 0, "Began", cluster="partner"), line_of(own_type))
    assert site.mails_at(10) == []


def test_a_trial_sends_everything_to_one_address_and_its_end_repeats_nothing(site):
    site.configure(trial_address="me@lab.example")
    site.add(*began([7], 0))
    (mail,) = site.mails_at(10)
    assert (mail.recipients, mail["To"]) == (["me@lab.example"], "me@lab.example")
    assert mail["Subject"].startswith("[Trial, for ann@lab.example] [lab] Slurm Job_id=7")
    site.configure(trial_address=None)
    assert site.mails_at(20) == []


def test_notices_are_off_by_default_and_a_dry_run_changes_nothing(site):
    site.configure(enabled=None)
    site.add(*began([7], time.time() - T0))
    site.jobspool("collect")
    assert "Notices are off" in site.jobspool("notify", code=2).stderr

    def files():
        return {path: path.stat().st_mtime_ns for path in site.jobspool.root.rglob("*")}

    before = files()
    printed = site.jobspool("notify", "--dry-run").stdout.decode()
    assert printed.startswith("To: ann@lab.example\nSubject: [lab] Slurm Job_id=7 Name=run Began\n")
    assert files() == before and site.server.take() == []
    site.configure(enabled=True)
    assert "Sent 1 notice" in site.jobspool("notify").stderr and len(site.server.take()) == 1
    assert site.jobspool("notify", "--dry-run").stdout == b""

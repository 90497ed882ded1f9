"""The poll limits its load on slurmdbd, and never treats an incomplete answer as complete."""

import shutil
import time
from collections import Counter
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from collector.lifecycle.fold_slurm import fold_slurm_job
from collector.polling import job_cache
from collector.polling.accounting import MAX_ID_CALLS, MAX_WINDOW_CALLS
from slurm.backend import Answer
from slurm.errors import SlurmError, SlurmTimeoutError
from spool.merge.merge import merge
from spool.mounts import HungMountError
from spool.progress import displayed_by
from spool.records.decode import decode
from spool.records.event import Event
from spool.records.times import DAY, HOUR
from tests.collector.polling.scripted_slurm import ended, job
from tests.support import T0

MAX_CALLS = 1 + MAX_WINDOW_CALLS + MAX_ID_CALLS


def long_job(number, end):
    """Return a job and its steps. The first step used nearly all the CPU time, and ended long before the job."""
    start = T0 - 5 * DAY
    whole = job(number, "COMPLETED" if end else "RUNNING", start, start=start, end=end, nodes="c1")
    early = replace(whole, step="0", state="COMPLETED", end=start + HOUR, user_cpu_seconds=3000)
    return [whole, early, replace(whole, step="batch", user_cpu_seconds=end and 7)]


def poll_counting(slurm, **settings):
    before = slurm.calls
    reports = slurm.poll(**settings)
    assert slurm.calls - before <= MAX_CALLS
    return reports["sacct"]


def test_jobs_that_started_before_the_window_get_every_step_over_polls_of_bounded_calls(slurm):
    slurm.database = [row for number in range(1, 2501) for row in long_job(number, T0 - number % 100)]
    first = poll_counting(slurm)
    assert first.has_backlog and 0 < len(slurm.latest()) < 7500
    slurm.lose_state()
    for _ in range(2):
        poll_counting(slurm)
    assert {row.user_cpu_seconds for (_, step), row in slurm.latest().items() if not step} == {3007}
    assert len(slurm.events()) == 7500 and max(map(len, slurm.id_lists)) < 200
    assert sum(map(len, slurm.id_lists)) == 2500


def test_a_step_that_reaches_accounting_late_corrects_the_jobs_cpu_time(slurm):
    whole, early, batch = long_job(1, T0)
    slurm.database = [whole, early, replace(batch, user_cpu_seconds=None)]
    slurm.poll()
    slurm.database = [whole, early, batch]
    slurm.poll()
    assert slurm.latest()[1, ""].user_cpu_seconds == 3007


def test_a_job_that_runs_at_the_first_poll_gets_its_earlier_steps_once(slurm):
    slurm.database = long_job(1, None)
    slurm.live = slurm.database[:1]
    for _ in range(3):
        slurm.poll()
    assert slurm.latest()[1, "0"].user_cpu_seconds == 3000 and len(slurm.id_lists) == 1
    slurm.live, slurm.database = [], long_job(1, slurm.now)
    slurm.poll()
    assert slurm.latest()[1, ""].user_cpu_seconds == 3007 and len(slurm.events()) == len(slurm.rows()) == 5


def test_a_backfill_corrects_the_cpu_time_of_a_job_that_was_archived_without_its_early_step(slurm):
    whole, early, batch = long_job(1, T0)
    slurm.database = [whole, batch]
    slurm.poll()
    slurm.database = [whole, early, batch]
    slurm.poll(after=DAY, since=T0 - HOUR)
    assert slurm.latest()[1, ""].user_cpu_seconds == 3007


def test_many_jobs_that_left_unseen_take_turns(slurm):
    slurm.live = [job(number, "PENDING") for number in range(1, 3001)]
    slurm.poll()
    slurm.live, slurm.database = [], [job(3000, "CANCELLED", end=T0 - DAY)]
    for _ in range(4):
        poll_counting(slurm)
    assert slurm.latest()[3000, ""].state == "CANCELLED" and max(map(len, slurm.id_lists)) < 200


def test_after_a_timeout_accounting_is_left_alone_for_ever_longer_and_nothing_is_missed(slurm):
    slurm.poll()
    slurm.failure = SlurmTimeoutError("sacct did not answer")
    slurm.database = [ended(1, slurm.now + 100)]
    asked_at = []
    for minute in range(200):
        before = len(slurm.windows)
        assert slurm.poll()["sacct"].problems
        if len(slurm.windows) > before:
            asked_at.append(minute)
    assert asked_at == [0, 2, 6, 14, 30, 62, 122, 182]
    slurm.failure = None
    assert slurm.poll(after=HOUR)["sacct"].problems == [] and slurm.events() == [(1, "COMPLETED")]


@pytest.mark.parametrize("max_range_seconds", [5 * 60, HOUR, DAY])
def test_max_query_time_range_blocks_neither_the_present_nor_the_daily_reread(slurm, max_range_seconds):
    slurm.max_range_seconds = max_range_seconds
    slurm.now = (T0 // DAY + 1) * DAY - 300
    slurm.poll()
    slurm.database = [ended(1, slurm.now - 20 * HOUR), ended(2, slurm.now + 350)]
    reports = [poll_counting(slurm) for _ in range(150 if max_range_seconds < HOUR else 40)]
    assert not any(report.problems for report in reports)
    assert sorted(slurm.events()) == [(1, "COMPLETED"), (2, "COMPLETED")]
    assert reports[-1].complete_until > slurm.now - HOUR


def test_a_reread_that_fails_does_not_hold_up_the_present(slurm):
    slurm.now = (T0 // DAY + 1) * DAY - 2 * HOUR
    for _ in range(20):
        slurm.poll(after=300)
    slurm.old_window_failure = SlurmError("sacct failed")
    for _ in range(20):
        report = slurm.poll(after=300)["sacct"]
    slurm.database = [ended(1, slurm.now)]
    slurm.poll()
    assert report.problems == ["sacct failed"] and report.complete_until > slurm.now - HOUR
    assert slurm.events() == [(1, "COMPLETED")]


def test_a_quiet_year_is_backfilled_in_few_calls_unless_the_site_limits_the_window(slurm):
    slurm.database = [ended(number, T0 - number * 30 * DAY) for number in range(12)]
    slurm.poll(since=T0 - 365 * DAY)
    assert len(slurm.events()) == 12 and len(slurm.windows) < 65
    slurm.windows.clear()
    slurm.poll(since=T0 - 2 * DAY, window_seconds=6 * HOUR)
    assert max(slurm.windows) == 6 * HOUR


def test_a_busy_window_makes_the_next_one_narrower(slurm, monkeypatch):
    monkeypatch.setattr("collector.polling.accounting._FEW_ROWS", 5)
    monkeypatch.setattr("collector.polling.accounting.MANY_ROWS", 20)
    slurm.database = [ended(number, T0 - number * 300) for number in range(1, 280)]
    slurm.poll(since=T0 - DAY)
    assert slurm.windows[1:5] == [6 * HOUR, 3 * HOUR, 1.5 * HOUR, 1.5 * HOUR] and len(slurm.events()) == 279


def test_a_backfill_reports_its_progress(slurm):
    totals, amounts = [], []

    def display(description, total):
        totals.append(total)
        return nullcontext(amounts.append)

    with displayed_by(display):
        slurm.poll()
        assert totals == []
        slurm.poll(since=T0 - 10 * DAY)
    assert len(amounts) > 1 and totals == [sum(amounts)] and 9 * DAY < sum(amounts) < 11 * DAY


def test_a_backfill_that_fails_says_where_to_continue(slurm):
    slurm.old_window_failure = SlurmError("sacct failed")
    assert slurm.poll(since=T0 - DAY)["sacct"].problems[-1].endswith("collect --since 2025-06-14T15:00:00Z")


@pytest.mark.parametrize("sign", ["a running job", "an ended job", "a vanished job", "the config"])
def test_a_window_that_omits_jobs_is_not_complete_and_is_read_again_once_accounting_shows_them(slurm, sign):
    running = job(2, "RUNNING", start=T0, nodes="c1")
    shown = slurm.live = {"an ended job": [ended(2, T0)], "the config": []}.get(sign, [running])
    for _ in range(60):
        report = poll_counting(slurm, after=300, is_private=lambda: sign == "the config")
        slurm.live = [row for row in shown if sign == "a running job"]
    assert "PrivateData" in report.problems[0] and report.complete_until < T0 + 600
    assert max(slurm.windows[-20:]) <= HOUR

    slurm.database = [*shown, ended(1, T0 + HOUR)]  # job 1 was never in the queue
    for _ in range(5):
        report = poll_counting(slurm, after=300)
    assert report.problems == [] and report.complete_until > slurm.now - HOUR
    assert Counter(slurm.events())[1, "COMPLETED"] == 1


def test_jobs_that_accounting_need_not_list_are_no_omission(slurm):
    slurm.live = [job(1, "PENDING"), job(2, "SUSPENDED", start=T0, nodes="c1"), job(3, "REVOKED", end=T0)]
    assert not any(slurm.poll(after=HOUR)["sacct"].problems for _ in range(3))


def test_a_revoked_copy_is_no_job_unless_it_was_seen_waiting_and_then_it_is_not_cancelled(slurm):
    slurm.live = [job(1, "PENDING")]
    slurm.poll()
    slurm.live = slurm.database = [job(number, "REVOKED", end=slurm.now) for number in (1, 2)]
    slurm.poll()
    assert slurm.events() == [(1, "PENDING"), (1, "REVOKED")]
    (attempt,) = fold_slurm_job([decode(line, Event) for line in slurm.lines("event")], [], "lab")
    assert attempt.outcome == "revoked"


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_after_a_restore_the_poll_brings_back_what_ended_since_the_backup(slurm, root, state, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: slurm.now)

    def run_for(hours, merging=True):
        for _ in range(2 * hours):
            slurm.database.append(ended(len(slurm.database) + 1, slurm.now + 60))
            slurm.poll(after=1800)
            if merging:
                merge(slurm.store, "lab", slurm.now)

    run_for(6)
    shutil.copytree(root / "archive", root / "backup")
    run_for(10)
    run_for(7, merging=False)  # the archive's disk has died
    shutil.rmtree(root / "archive")
    (root / "backup").rename(root / "archive")
    if state == "lost":
        slurm.lose_state()
    merge(slurm.store, "lab", slurm.now)
    slurm.windows.clear()
    run_for(1)
    assert sum(slurm.windows) < 2 * 24 * HOUR
    assert Counter(slurm.events()) == {(row.job_id, "COMPLETED"): 1 for row in slurm.database}


def test_an_unchanged_poll_decodes_each_step_of_a_job_once(slurm, monkeypatch):
    running = job(1, "RUNNING", start=T0, nodes="c1")
    slurm.live, slurm.database = [running], [running, *(replace(running, step=str(n)) for n in range(3000))]
    slurm.poll()
    decoded = []
    monkeypatch.setattr(job_cache, "_decode", lambda body, decode=job_cache._decode: decoded.append(1) or decode(body))
    slurm.poll()
    assert len(slurm.events()) == 3001 <= len(decoded) <= 3010


def test_a_job_that_is_suspended_between_squeue_and_sacct_is_no_omission(slurm):
    slurm.live = slurm.database = [job(1, "RUNNING", start=T0 - HOUR, nodes="c1")]
    slurm.accounted = lambda start, end: Answer()
    assert slurm.poll()["sacct"].problems == []


def test_a_recent_window_that_times_out_is_narrowed(slurm):
    def accounted(start, end, real=slurm.accounted):
        if end - start > 20 * 60:
            raise SlurmTimeoutError("sacct did not answer")
        return real(start, end)

    slurm.accounted, slurm.database = accounted, [ended(1, T0)]
    for _ in range(5):
        slurm.poll(after=600)
    assert slurm.events() == [(1, "COMPLETED")]


def test_a_job_whose_steps_always_time_out_holds_up_no_other(slurm):
    def accounted_by_id(job_ids, real=slurm.accounted_by_id):
        if 1 in job_ids:
            raise SlurmTimeoutError("sacct did not answer")
        return real(job_ids)

    slurm.accounted_by_id = accounted_by_id
    slurm.database = [row for number in range(1, 21) for row in long_job(number, T0 + number)]
    for _ in range(20):
        report = slurm.poll(after=600)["sacct"]
    cpu_seconds = [row.user_cpu_seconds for (_, step), row in sorted(slurm.latest().items()) if not step]
    assert cpu_seconds == [None] + [3007] * 19 and report.complete_until > slurm.now - HOUR


def test_an_archive_that_hangs_does_not_stop_the_poll(slurm, monkeypatch):
    def hang(directories, work):
        raise HungMountError(directories[0], 10)

    slurm.poll()
    monkeypatch.setattr("spool.state.run_unless_hung", hang)
    slurm.database = [ended(1, slurm.now)]
    assert slurm.poll()["sacct"].records == 1


def test_one_timeout_does_not_cost_a_job_its_early_steps(slurm):
    def time_out_once(job_ids):
        del slurm.accounted_by_id
        raise SlurmTimeoutError("sacct did not answer")

    slurm.accounted_by_id, slurm.database = time_out_once, long_job(1, T0)
    assert slurm.poll()["sacct"].problems == ["sacct did not answer"]
    assert slurm.poll(after=600)["sacct"].problems == []
    assert slurm.latest()[1, ""].user_cpu_seconds == 3007


def test_a_step_that_ends_after_its_job_and_after_the_window_is_kept(slurm):
    whole = ended(1, T0 - 18 * HOUR)
    slurm.database = [whole, replace(whole, step="batch", end=whole.end + 1)]
    slurm.poll(since=T0 - DAY)
    assert slurm.windows[1] == 6 * HOUR and slurm.latest().keys() == {(1, ""), (1, "batch")}

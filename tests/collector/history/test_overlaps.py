"""Each job counts once, whichever dumps have it, whether it was also polled, and in whatever order."""

import itertools
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from collector.archive.reader import Archive
from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.derive import derive
from collector.lifecycle.fold_slurm import fold_slurm_job
from collector.polling.records import event_record, imported_event_record
from slurm.dumps.jobs import JobConverter
from slurm.dumps.recognise import recognise
from spool.batch import deliver
from spool.query import Query
from spool.records.decode import decode
from spool.records.event import Event, PolledJob
from spool.records.lifecycle import Lifecycle
from spool.records.times import moment
from spool.store import Store
from tests.collector.polling.scripted_slurm import ScriptedSlurm, ended
from tests.slurm.dump_texts import jobcomp, row, table, xdmod
from tests.support import T0

OSLO = ZoneInfo("Europe/Oslo")
#: The second 02:10 in Oslo on the day on which daylight saving time ended in 2025.
SECOND_PASS = int(datetime(2025, 10, 26, 1, 10, tzinfo=UTC).timestamp())
TRES = "billing=9,cpu=4,gres/gpu=1,mem=8G,node=2"
RUNNING = PolledJob(7, T0, "RUNNING", user="ann", start=T0 + 60, nodes="c[1,3]", allocated_resources=TRES)
ENDED = replace(RUNNING, state="COMPLETED", end=T0 + 3660, exit_code=0, user_cpu_seconds=99, accounted=True)


def imported(text, zone=UTC, at=T0 + 10**8):
    lines = text.splitlines()
    dump = recognise(lines)
    converter = JobConverter(dump.name, zone, keeps_sensitive_fields=True)
    jobs = [converter.convert(found)[0] for found in dump.rows(enumerate(lines, 1))]
    return [imported_event_record("lab", job, dump.name, str(zone), moment(at)) for job in jobs]


def polled(job):
    time = job.end or job.start
    return [event_record("lab", job, time, seen=time + 30)]


@pytest.fixture
def attempts_of(tmp_path):
    """Archive some sources one by one, in every order. Return the attempts, which must always be the same."""
    roots = (tmp_path / str(number) for number in itertools.count())

    def in_order(sources):
        store = Store.at(next(roots))
        for records in sources:
            deliver(store.spool, "test", records)
            derive(store, "lab", T0, Clock())
        attempts = current(Archive(store, "lab").records(Query(), Lifecycle))
        return [replace(attempt, revision=0) for attempt in attempts]

    def in_every_order(*sources):
        first, *others = map(in_order, itertools.permutations(sources))
        assert all(other == first for other in others)
        return first

    return in_every_order


def test_dumps_of_all_formats_give_one_attempt_with_what_each_knows(attempts_of):
    poor = table(row(UserCPU="10:00"), columns=["JobID", "Submit", "State", "Start", "End", "NCPUS", "UserCPU"])
    (attempt,) = attempts_of(imported(poor), imported(xdmod(row())), imported(jobcomp(row(), old=True)))
    assert (attempt.user_cpu_seconds, attempt.account, attempt.work_directory) == (600, "phys", "/home/a b")
    assert (attempt.allocated_resources, attempt.queue_seconds) == ("billing=4,cpu=4,mem=8G,node=2", 60)


@pytest.mark.parametrize("text", [table(row(User="x", State="FAILED")), jobcomp(row()), jobcomp(row(), old=True)])
def test_a_polled_job_keeps_its_values(attempts_of, text):
    (attempt,) = attempts_of(polled(RUNNING) + polled(ENDED), imported(text))
    assert (attempt.user, attempt.outcome, attempt.user_cpu_seconds) == ("ann", "succeeded", 99)
    assert (attempt.allocated_resources, attempt.submit_time, attempt.group) == (TRES, moment(T0), "bio")


def test_a_dump_ends_a_job_that_the_poll_lost(attempts_of):
    lost = [event_record("lab", replace(RUNNING, state="UNKNOWN"), None, seen=T0 + 900)]
    (attempt,) = attempts_of(polled(RUNNING), lost, imported(jobcomp(row(), old=True)))
    assert (attempt.outcome, attempt.run_seconds, attempt.allocated_resources) == ("succeeded", 3600, TRES)
    assert attempt.submit_time == moment(T0)


def test_a_job_that_runs_in_a_dump_runs_only_while_a_poll_follows_it(attempts_of):
    early, late = (imported(table(row(elapsed=seconds, State="RUNNING", End="Unknown"))) for seconds in (600, 1200))
    (attempt,) = attempts_of(early, late)
    assert (attempt.outcome, attempt.time, attempt.end_time) == ("unknown", moment(T0 + 1260), None)
    assert [attempt.outcome for attempt in attempts_of(late, polled(RUNNING))] == ["running"]
    (attempt,) = attempts_of(late, imported(jobcomp(row())))
    assert (attempt.outcome, attempt.run_seconds) == ("succeeded", 3600)


@pytest.mark.parametrize("number", range(1, 5))
@pytest.mark.parametrize("swapped", [("User", "Account"), ("Start", "Eligible")])
def test_a_later_import_corrects_an_earlier_one(attempts_of, number, swapped):
    right = row(number)
    wrong = right | dict(zip(swapped, (right[column] for column in reversed(swapped)), strict=True))
    (attempt,) = attempts_of(imported(table(wrong), at=T0 + 10**7), imported(table(right)))
    assert (attempt.user, attempt.account, attempt.run_seconds) == ("ann", "phys", 3600)


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETED"])
@pytest.mark.parametrize("delay", [-1, 1])
def test_the_parts_of_a_run_that_sacct_truncated_are_joined(attempts_of, state, delay):
    first = imported(table(row(elapsed=2000, State=state)), at=T0 + 10**8 + delay)
    last = imported(table(row(wait=2060, elapsed=1600)))
    pending = imported(table(row(wait=30, elapsed=0)), at=T0 + 10**8 + 2 * delay)
    for sources in ([first, last], [first, last, pending], [last, imported(table(row()), at=T0 + 10**8 + delay)]):
        (attempt,) = attempts_of(*sources)
        assert (attempt.outcome, attempt.queue_seconds, attempt.run_seconds) == ("succeeded", 60, 3600)
        assert attempt.time == moment(T0 + 3660)


def test_a_run_that_is_an_hour_off_in_the_repeated_hour_is_not_joined(attempts_of):
    times = {"submit": SECOND_PASS - 9000, "wait": 9000, "elapsed": 60}
    (attempt,) = attempts_of(imported(table(row(**times, zone=OSLO)), OSLO), imported(table(row(**times))))
    assert attempt.run_seconds == 60


def test_a_resized_job_whose_last_size_is_missing_does_not_run_for_ever(attempts_of):
    first = imported(table(row(State="RESIZING")))
    assert [attempt.outcome for attempt in attempts_of(first)] == ["unknown"]
    at_once = row(wait=0, elapsed=0, State="RESIZING")
    reused_id = row(submit=T0 + 10**7)
    assert [attempt.outcome for attempt in attempts_of(imported(table(at_once, reused_id)))] == ["unknown", "succeeded"]
    (attempt,) = attempts_of(first, imported(table(row(submit=T0 + 3660, wait=0))))
    assert (attempt.outcome, attempt.run_seconds, len(attempt.periods)) == ("succeeded", 7200, 2)


def test_a_job_without_a_submit_time_has_no_wait(attempts_of):
    (attempt,) = attempts_of(imported(jobcomp(row(), old=True)))
    assert (attempt.submit_time, attempt.queue_seconds, attempt.run_seconds) == (None, None, 3600)
    assert [event.event for event in attempt.events] == ["RUNNING", "COMPLETED"]


def test_requeues_and_reused_ids_stay_apart(attempts_of):
    later = row(submit=T0 + 3660, wait=0), row(submit=T0 + 10**7)
    from_jobcomp = imported(jobcomp(row(State="PENDING"), *later, old=True))
    expected = [(1, "requeued"), (2, "succeeded"), (1, "succeeded")]
    for sources in ([from_jobcomp], [from_jobcomp, imported(table(row(State="REQUEUED"), *later))]):
        assert [(attempt.attempt, attempt.outcome) for attempt in attempts_of(*sources)] == expected


def test_a_job_in_the_repeated_hour_gets_the_times_of_a_source_that_knows_them(attempts_of):
    local = row(submit=SECOND_PASS, elapsed=60, zone=OSLO)
    in_utc = imported(xdmod(row(submit=SECOND_PASS, elapsed=60)))
    (attempt,) = attempts_of(imported(table(local), OSLO), imported(jobcomp(local, old=True), OSLO), in_utc)
    assert (attempt.submit_time, attempt.end_time) == (moment(SECOND_PASS), moment(SECOND_PASS + 120))


def test_a_step_counts_once():
    step = row("7.0", submit=T0 + 60, wait=0, User="", UserCPU="00:10")
    text = table(row(UserCPU="00:10"), step, columns=["JobID", "User", "Submit", "State", "Start", "End", "UserCPU"])
    polled_step = replace(ENDED, step="0", submit=T0 + 60, max_rss_kb=5)
    events = [decode(record.line, Event) for record in polled(polled_step) + imported(text)]
    (attempt,) = fold_slurm_job(events, [], "lab")
    assert [(step.step, step.user_cpu_seconds, step.max_rss_kb) for step in attempt.steps] == [("0", 99, 5)]


def test_the_poll_does_the_same_after_an_import(tmp_path):
    def poll_and_backfill(name, records):
        slurm = ScriptedSlurm(Store.at(tmp_path / name))
        deliver(slurm.store.spool, "test", records)
        slurm.database = [ended(1, T0 - 9000), ended(2, T0)]
        slurm.poll()
        slurm.poll(since=T0 - 20000)
        events = [event for event in Archive(slurm.store, "lab").records(Query(), Event) if event.seen]
        return events, slurm.windows, slurm.id_lists

    rows = [row(number, submit=end - 20, wait=10, elapsed=10) for number, end in ((1, T0 - 9000), (2, T0))]
    expected = poll_and_backfill("plain", [])
    assert len(expected[0]) == 2
    assert poll_and_backfill("imported", imported(table(*rows, row(3, elapsed=0, State="RUNNING")))) == expected

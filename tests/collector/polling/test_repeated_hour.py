"""Local times from the hour that is repeated when daylight saving ends."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.lifecycle.attempts import attempts_of_events
from collector.lifecycle.clock import Clock
from collector.polling.poll import Poll
from collector.polling.records import event_record
from spool.records.decode import decode
from spool.records.event import Event, PolledJob
from spool.records.times import DAY, HOUR
from tests.slurm.printed import PrintedSlurm, accounted, queued, sacct_row, squeue_row
from tests.support import epoch

#: At this instant, the clocks go back from 03:00 to 02:00.
CHANGE = int(epoch("2025-10-26T01:00:00Z"))
LATER = CHANGE + DAY


@pytest.fixture(autouse=True, scope="module")
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def at(minutes):
    return CHANGE + 60 * minutes


def local(minutes):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(at(minutes)))


def ended_row(submit, start, end, suspended=0, **columns):
    """Return a row of sacct. The times are minutes after the change of the clocks."""
    times = {"Submit": local(submit), "Eligible": local(submit), "Start": local(start), "End": local(end)}
    return sacct_row(**times, ElapsedRaw=60 * (end - start - suspended), Suspended=f"{suspended}:00", **columns)


@pytest.mark.parametrize(
    ("submit", "start", "end", "suspended"),
    [(-20, -20, 10, 0), (20, 20, 70, 0), (-10, 5, 90, 0), (-50, -50, 20, 0), (-70, -50, -40, 0), (-90, -80, 30, 60)],
)
def test_the_elapsed_time_and_the_order_decide(submit, start, end, suspended):
    (job,) = accounted(ended_row(submit, start, end, suspended), now=LATER)
    assert (job.submit, job.eligible, job.start, job.end) == (at(submit), at(submit), at(start), at(end))


@given(st.lists(st.integers(-130, 130), min_size=3, max_size=3).map(sorted))
def test_times_are_in_order_and_the_run_has_its_elapsed_time(minutes):
    submit, start, end = minutes
    (job,) = accounted(ended_row(submit, start, end), now=LATER)
    assert job.submit <= job.eligible <= job.start
    assert job.end - job.start == at(end) - at(start)


@pytest.mark.parametrize(("job_start", "job_end", "step_start"), [(-70, -10, -30), (10, 70, 30)])
def test_a_step_lies_within_its_job(job_start, job_end, step_start):
    step_row = ended_row(step_start, step_start, step_start + 5, JobID="7.0")
    _, step = accounted(ended_row(job_start, job_start, job_end), step_row, now=LATER)
    assert (step.submit, step.start, step.end) == (at(step_start), at(step_start), at(step_start + 5))


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETING"])
@pytest.mark.parametrize("start", [-5, 5])
def test_a_running_job_started_its_elapsed_time_ago(start, state):
    times = {"SubmitTime": local(-10), "StartTime": local(start), "TimeUsed": f"{100 - start}:00"}
    (job,) = queued(squeue_row(State=state, NodeList="c1", **times), now=at(100))
    assert (job.state, job.submit, job.start) == (state, at(-10), at(start))


def test_later_polls_keep_the_times_that_the_first_poll_chose(slurm):
    printed = PrintedSlurm(
        squeue=[squeue_row(JobID="1", SubmitTime=local(-40), EligibleTime=local(-40))],
        sacct=[ended_row(-50, -45, -35), ended_row(-45, -45, -35, JobID="7.batch")],
    )

    def poll(now):
        Poll(slurm.store, "lab", "head", printed.backend(clock=lambda: now), clock=lambda: now).run()

    poll(at(-30))
    first_events = slurm.lines("event")
    poll(at(30))
    slurm.lose_state()
    poll(at(90))
    assert slurm.lines("event") == first_events
    assert [job.submit for job in slurm.latest().values()] == [at(-40), at(-50), at(-45)]


@pytest.mark.parametrize(("start", "end"), [(-20, 10), (20, 70)])
def test_a_lifecycle_corrects_the_times_that_release_0_1_archived(start, end):
    def first_pass(minutes):
        return at(minutes) - HOUR if 0 <= minutes < 60 else at(minutes)

    job = PolledJob(7, at(-90), "COMPLETED", accounted=True, nodes="c1", elapsed_seconds=at(end) - at(start))
    job.start = first_pass(start)
    job.end = first_pass(end)
    (attempt,) = attempts_of_events([decode(event_record("lab", job, job.end, LATER).line, Event)], Clock())
    assert (attempt.start_time.timestamp(), attempt.time.timestamp()) == (at(start), at(end))
    assert attempt.run_seconds == job.elapsed_seconds

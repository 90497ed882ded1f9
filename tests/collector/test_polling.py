"""The poll's reasoning about time, against a scripted Slurm. `test_real_slurm.py` has the real one."""

import itertools
import shutil
from collections import Counter

import pytest
from msgspec.structs import replace

from collector.polling.changes import combine, is_change, repeats
from collector.polling.poll import Poll
from collector.service.passes import result_of
from slurm.backend import Answer
from slurm.errors import NoAccountingError, SlurmError
from spool.batch import Batch, deliver
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from spool.records.decode import decode
from spool.records.event import Event, PolledJob
from spool.records.heartbeat import Heartbeat
from spool.records.record import make_record
from spool.records.sonar import JobsAttributes
from spool.records.times import DAY, moment
from tests.support import T0, parts


def job(number, state, submit=T0, **fields):
    return PolledJob(number, submit, state, **fields)


def ended(number, end):
    return job(number, "COMPLETED", end - 20, start=end - 10, end=end, exit_code=0, nodes="c1")


class Scripted:
    def __init__(self, store):
        self.store = store
        self.now = T0 + 60
        self.live, self.database, self.windows = [], [], []
        self.failure = None
        self.calls = 0

    def queue(self):
        self.calls += 1
        return Answer([replace(row) for row in self.live])

    def _rows(self, wanted):
        self.calls += 1
        if self.failure:
            raise self.failure
        return Answer([replace(row, accounted=True) for row in self.database if wanted(row)])

    def accounted(self, start, end):
        self.windows.append(end - start)
        return self._rows(lambda row: start <= row.end <= end if row.end else True)

    def accounted_by_id(self, job_ids):
        return self._rows(lambda row: row.job_id in job_ids)

    def nodes(self):
        return Answer()

    def poll(self, after=60, since=None):
        self.now += after
        reports = Poll(self.store, "lab", "head", self, clock=lambda: self.now).run(since)
        results = [result_of(name, report, 0) for name, report in reports.items()]
        deliver(
            self.store.spool, "head", [make_record(Heartbeat(moment(self.now), "lab", "head", "collector", results))]
        )
        return reports

    def lose_state(self):
        shutil.rmtree(self.store.state.path)

    def lines(self, kind):
        return [stored.line for stored in read(self.store, Query(frozenset({kind})))]

    def events(self):
        events = sorted((decode(line, Event) for line in self.lines("event")), key=lambda event: event.seen)
        return [(event.job.job_id, event.event) for event in events]

    def rows(self):
        return [(j.job_id, j.job_state) for line in self.lines("jobs") for j in decode(line, JobsAttributes).slurm_jobs]


@pytest.fixture
def slurm(store):
    return Scripted(store)


@pytest.mark.parametrize("forgetful", [False, True])
def test_only_changes_are_archived_with_or_without_state(slurm, forgetful):
    held, waiting = job(1, "PENDING", reason="JobHeldUser"), job(1, "PENDING", reason="Priority", priority=5)
    running = job(1, "RUNNING", start=T0 + 400, nodes="c1", elapsed_seconds=1)
    for state in (
        held,
        held,
        waiting,
        replace(waiting, priority=6),
        held,
        running,
        replace(running, elapsed_seconds=61),
    ):
        slurm.live = [state]
        slurm.poll()
        if forgetful:
            slurm.lose_state()
    assert slurm.events() == slurm.rows() == [(1, "PENDING")] * 3 + [(1, "RUNNING")]


def test_the_last_jobs_record_has_the_last_state(slurm):
    done = ended(1, T0 + 100)
    slurm.live = [replace(done, state="COMPLETING", end=None)]
    slurm.poll()
    slurm.live = slurm.database = [done]
    slurm.poll()
    slurm.database = [replace(done, state="RUNNING", end=None)]
    slurm.poll()
    assert slurm.rows() == [(1, "COMPLETING"), (1, "COMPLETED")]


def test_unfinished_jobs_are_archived_again_once_a_day(slurm):
    slurm.live = [job(1, "PENDING")]
    for _ in range(8):
        slurm.poll(after=DAY // 4)
    assert (len(slurm.events()), len(slurm.rows())) == (1, 3)


@pytest.mark.parametrize("forgetful", [False, True])
def test_records_that_reach_accounting_late_after_an_outage_are_not_missed(slurm, forgetful):
    for _ in range(30):
        slurm.poll()
    missed = ended(5, slurm.now + 3600)
    slurm.failure = SlurmError("sacct failed")
    assert slurm.poll(after=3 * DAY)["sacct"].problems == ["sacct failed"]
    assert len(slurm.lines("error")) == 1
    slurm.failure = None
    slurm.poll()
    slurm.poll()
    if forgetful:
        slurm.lose_state()
    slurm.database = [missed]
    slurm.poll()
    assert slurm.events() == [(5, "COMPLETED")]
    for _ in range(30):
        slurm.poll()
    assert max(slurm.windows) <= 6 * 3600 and slurm.windows[-1] <= 3 * 600


def test_a_backfill_goes_into_the_hours_when_things_happened_and_a_second_adds_nothing(slurm, root):
    slurm.database = [ended(n, T0 - n * 5 * 3600) for n in range(40)]
    slurm.poll()
    slurm.poll(since=T0 - 10 * DAY)
    merge(slurm.store, "lab", slurm.now, flush=True)
    assert len({part.parent for part in parts(root, "jobs")}) == 40 and max(slurm.windows) <= 6 * 3600
    slurm.poll(since=T0 - 9 * DAY - 77)
    slurm.lose_state()
    slurm.poll(since=T0 - 11 * DAY)
    assert Counter(slurm.rows()) == Counter(slurm.events()) == {(n, "COMPLETED"): 1 for n in range(40)}


def test_a_crash_between_the_spool_and_the_state_doubles_nothing(slurm, monkeypatch):
    slurm.live = [job(1, "PENDING")]
    slurm.poll()
    slurm.live = [job(1, "PENDING", reason="Resources")]

    def publish_and_die(batch, real=Batch.publish):
        real(batch)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Batch, "publish", publish_and_die)
        slurm.poll()
    slurm.poll()
    assert slurm.events() == slurm.rows() == [(1, "PENDING")] * 2


def test_a_job_that_left_unseen_is_asked_about_and_at_last_closed(slurm):
    slurm.live = [job(1, "PENDING", T0 - 9 * DAY), job(2, "PENDING")]
    slurm.poll()
    slurm.live, slurm.database = [], [job(1, "CANCELLED", T0 - 9 * DAY, end=T0 - 8 * DAY)]
    slurm.poll()
    assert slurm.events()[2:] == [(1, "CANCELLED")]
    slurm.poll(after=700)
    slurm.poll()
    assert slurm.events()[3:] == [(2, "UNKNOWN")]


def test_without_accounting_a_requeue_is_inferred(slurm):
    slurm.failure = NoAccountingError("none")
    slurm.live = [job(1, "RUNNING", start=T0, nodes="c1", restarts=0)]
    slurm.poll()
    slurm.live = [job(1, "PENDING", T0 + 130, restarts=1)]
    assert slurm.poll()["sacct"].problems == []
    assert sorted(slurm.events()) == [(1, "PENDING"), (1, "REQUEUED"), (1, "RUNNING")]


def test_3000_rows_make_records_under_a_megabyte_and_no_more_calls(slurm):
    slurm.live = [job(n, "PENDING", name="x" * 900) for n in range(1, 3001)]
    slurm.poll()
    sizes = [len(line) for line in slurm.lines("jobs")]
    assert len(sizes) > 1 and max(sizes) < 1_000_000 and len(slurm.rows()) == 3000
    slurm.live = []
    slurm.poll()
    assert slurm.calls == 5


def test_each_of_many_jobs_is_compared_with_its_own_past(slurm):
    slurm.live = [job(n, "RUNNING", start=T0, nodes="c1") for n in range(1, 701)]
    slurm.database = [replace(row, step=step) for row in slurm.live for step in ("batch", "extern")]
    slurm.poll()
    changed = range(1, 701, 83)
    slurm.live = [replace(row, priority=9, nodes="c2" if row.job_id in changed else "c1") for row in slurm.live]
    slurm.poll()
    assert sorted(slurm.events()[2100:]) == [(n, "RUNNING") for n in changed]


def test_answers_that_repeat_what_is_known_combine_to_no_change():
    rows = [
        job(1, state, accounted=accounted, priority=priority, requested_cpus=cpus, start=start, exit_code=code)
        for state, start, code in [
            ("PENDING", None, None),
            ("RUNNING", T0, None),
            ("FAILED", T0, 9),
            ("FAILED", T0, 137),
        ]
        for accounted, priority, cpus in itertools.product((False, True), (None, 5), (None, 0, 2))
    ]
    for known, queued, accounted in itertools.product(rows, [None, *rows], [None, *rows]):
        if repeats(known, queued, accounted):
            assert not is_change(known, combine(known, queued, accounted))

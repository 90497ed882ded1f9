"""What the poll archives over time, tested with a scripted Slurm. `test_real_slurm.py` uses a real one."""

import itertools
from collections import Counter

import pytest
from msgspec.structs import replace

from collector.polling.changes import combine, is_change, is_unchanged
from slurm.errors import NoAccountingError, SlurmError
from spool.batch import Batch
from spool.merge.merge import merge
from spool.records.times import DAY
from tests.collector.polling.scripted_slurm import ended, job
from tests.support import T0, parts


@pytest.mark.parametrize("loses_state", [False, True])
def test_only_changes_are_archived_with_or_without_state(slurm, loses_state):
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
        if loses_state:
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


@pytest.mark.parametrize("loses_state", [False, True])
def test_records_that_reach_accounting_late_after_an_outage_are_not_missed(slurm, loses_state):
    for _ in range(30):
        slurm.poll()
    missed = ended(5, slurm.now + 3600)
    slurm.failure = SlurmError("sacct failed")
    assert slurm.poll(after=3 * DAY)["sacct"].problems == ["sacct failed"]
    assert len(slurm.lines("error")) == 1
    slurm.failure = None
    slurm.poll()
    slurm.poll()
    if loses_state:
        slurm.lose_state()
    slurm.database = [missed]
    for _ in range(30):
        slurm.poll()
    assert slurm.events() == [(5, "COMPLETED")]
    assert slurm.windows[-1] <= 3 * 600 and sum(slurm.windows) < 12 * DAY


def test_a_backfill_goes_into_the_hours_when_things_happened_and_a_second_adds_nothing(slurm, root):
    slurm.database = [ended(n, T0 - n * 5 * 3600) for n in range(40)]
    slurm.poll()
    slurm.poll(since=T0 - 10 * DAY)
    merge(slurm.store, "lab", slurm.now, flush=True)
    assert len({part.parent for part in parts(root, "jobs")}) == 40
    slurm.poll(since=T0 - 9 * DAY - 77)
    slurm.lose_state()
    slurm.poll(since=T0 - 11 * DAY)
    assert Counter(slurm.rows()) == Counter(slurm.events()) == {(n, "COMPLETED"): 1 for n in range(40)}


def test_a_crash_between_the_spool_and_the_state_creates_no_duplicates(slurm, monkeypatch):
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


def test_a_job_that_vanishes_from_the_queue_is_queried_by_id_and_finally_marked_unknown(slurm):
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
    assert slurm.calls == 2


def test_each_of_many_jobs_is_compared_with_its_own_past(slurm):
    slurm.live = [job(n, "RUNNING", start=T0, nodes="c1") for n in range(1, 701)]
    slurm.database = [replace(row, step=step) for row in slurm.live for step in ("", "batch", "extern")]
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
        if is_unchanged(known, queued, accounted):
            assert not is_change(known, combine(known, queued, accounted))

"""An import of new jobs when its ledger is busy, damaged or on a full disk."""

import itertools
import os
import sqlite3
import time
from types import SimpleNamespace

import pytest

from collector.history import events_by_job, importing, new_jobs
from collector.lifecycle.ledger import Ledger
from spool import lock
from spool.control import lock_wait_seconds
from spool.errors import JobspoolError
from spool.records.times import DAY
from tests.collector.history.test_new_jobs import Importing, both  # noqa: F401
from tests.slurm.dump_texts import row, table
from tests.support import T0, sealed

DUMP = table(*(row(job_id, T0 + job_id % 2 * DAY) for job_id in range(1, 41)))


def fail_in_third_batch(monkeypatch, error):
    calls, add_finished = itertools.count(1), Ledger.add_finished

    def add_or_fail(ledger, finished):
        if next(calls) == 3:
            raise error
        add_finished(ledger, finished)

    monkeypatch.setattr(Ledger, "add_finished", add_or_fail)


def test_a_rebuilt_ledger_does_not_make_duplicates(both, monkeypatch):  # noqa: F811
    quick, general = both
    general.load(DUMP)
    fail_in_third_batch(monkeypatch, sqlite3.DatabaseError("database disk image is malformed"))
    report = quick.load(DUMP)
    assert (report.records, report.duplicates) == (40, 0)
    assert quick.records() == general.records()


def test_a_collector_that_gets_the_ledger_after_a_full_disk_learns_of_the_lifecycles(both, monkeypatch):  # noqa: F811
    quick, _ = both
    error = sqlite3.OperationalError("database or disk is full")
    error.sqlite_errorcode = sqlite3.SQLITE_FULL
    fail_in_third_batch(monkeypatch, error)
    written = []

    def fail_then_collect(*arguments):
        with pytest.raises(JobspoolError, match="disk is full"):
            new_jobs.seal_with_new_lifecycles(*arguments)
        written.append(len(sealed(quick.root, "lifecycle")) + quick.derive())
        raise JobspoolError("The disk is full")

    monkeypatch.setattr(importing, "seal_with_new_lifecycles", fail_then_collect)
    quick.load(DUMP)
    assert written == [40] and len(quick.attempts()) == 40


def test_the_archive_is_not_locked_for_long_while_the_ledger_is_busy(both, monkeypatch):  # noqa: F811
    quick, general = both
    general.load(DUMP)
    waited, try_lock = [], lock._try_lock

    def is_free(descriptor, path):
        if path.name == "lifecycle-lab.lock" and not (quick.root / "archive/lab").exists():
            waited.append(lock_wait_seconds())
            return False
        return try_lock(descriptor, path)

    monkeypatch.setattr(lock, "_try_lock", is_free)
    monkeypatch.setattr(lock, "time", SimpleNamespace(monotonic=itertools.count(step=1000).__next__, sleep=time.sleep))
    quick.load(DUMP)
    assert 0 < max(waited) <= 60
    assert quick.records() == general.records()


def test_a_temporary_file_that_has_filled_the_disk_is_deleted_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(events_by_job, "_SCHEMA", f"{events_by_job._SCHEMA} PRAGMA max_page_count = 3;")
    target = Importing(tmp_path / "full")

    def count_open_files():
        paths = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
        return sum(path.startswith(f"{target.root}/state/.scratch-") for path in paths)

    with events_by_job.EventsByJob(target.store) as events:
        events.add(1, b"small")
        assert list(events.groups()) and count_open_files() == 1
        events.add(2, b"large" * (1 << 20))
        assert count_open_files() == 0


@pytest.mark.parametrize("job_id", [2**63 - 1, 2**63, 2**64 - 1, 10**25])
def test_a_huge_job_id_does_not_stop_the_import(both, job_id):  # noqa: F811
    for target in both:
        target.load(table(row(job_id), row(8)))
    quick, general = both
    assert quick.records() == general.records()
    assert "8" in [attempt.job_id for attempt in quick.attempts()]

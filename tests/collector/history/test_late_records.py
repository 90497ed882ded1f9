"""Late records and rebuilds of imported jobs, after parts of the archive were pruned or damaged."""

import math
import shutil
from contextlib import contextmanager

import pytest

from collector.archive.reader import Archive
from collector.lifecycle.clock import Clock
from collector.lifecycle.derive import derive
from collector.lifecycle.rebuild import Rebuild
from collector.polling.records import imported_event_record
from spool.archive.prune import Retention, prune
from spool.batch import deliver
from spool.merge.merge import merge
from spool.query import Query
from spool.records.event import PolledJob
from spool.records.hook import Hook
from spool.records.lifecycle import Lifecycle
from spool.records.record import make_record
from spool.records.times import DAY, moment
from spool.report import Report
from tests.collector.history.test_new_jobs import Importing, both  # noqa: F401
from tests.slurm.dump_texts import row, table
from tests.support import T0


@pytest.fixture(params=["folded by import", "folded by derive"])
def target(request, both):  # noqa: F811
    quick, general = both
    return quick if request.param == "folded by import" else general


def prune_before(target, seconds, *kinds):
    assert prune(
        target.store, Retention(dict.fromkeys(kinds, target.now - seconds)), target.now, Report(), dry_run=False
    )


def rebuild(target):
    assert not derive(target.store, "lab", target.now, Clock(), Rebuild(0, math.inf)).problems


def revisions(target):
    records = Archive(target.store, "lab").records(Query(), Lifecycle)
    return sorted((record.revision, record.account) for record in records)


@contextmanager
def damaged(target, pattern):
    contents = {path: path.read_bytes() for path in (target.root / "archive/lab").rglob(pattern)}
    assert contents
    for path in contents:
        path.chmod(0o640)
        path.write_bytes(b"damaged")
    yield
    for path, content in contents.items():
        path.write_bytes(content)


@pytest.mark.parametrize("has_collector", [True, False])
def test_a_job_that_is_pruned_and_imported_again_within_a_day_gets_its_lifecycle(target, has_collector):
    target.load(table(row()))
    prune_before(target, T0 + DAY, "event", "lifecycle")
    if has_collector:
        target.derive()
    target.load(table(row()))
    assert revisions(target) == [(1, "phys")]


@pytest.mark.parametrize("has_collector", [True, False])
def test_a_corrected_job_that_is_pruned_and_imported_again_gets_its_lifecycle(target, has_collector):
    target.load(table(row()))
    target.load(table(row(Account="chem")))
    prune_before(target, T0 + DAY, "event", "lifecycle")
    if has_collector:
        target.derive()
    target.load(table(row(Account="chem")))
    assert [attempt.account for attempt in target.attempts()] == ["chem"]


def test_a_correction_outranks_a_lifecycle_that_was_unreadable_at_the_time(target):
    target.load(table(row()))
    job = PolledJob(7, T0, "COMPLETED", account="chem", start=T0 + 60, end=T0 + 3660)
    deliver(target.store.spool, "test", [imported_event_record("lab", job, "sacct", "UTC", moment(target.now + 1))])
    with damaged(target, "lifecycle.*"):
        target.derive()
    assert revisions(target) == [(1, "phys"), (2, "chem")]


def test_a_damaged_manifest_does_not_make_the_ledger_forget_a_lifecycle(target):
    target.load(table(row()))
    manifests = sorted((target.root / "archive/lab").rglob("manifest.*"))
    prune_before(target, T0 + DAY, "event")
    with damaged(target, manifests[-1].name):
        target.derive()
    target.load(table(row(Account="chem")))
    assert revisions(target) == [(1, "phys"), (2, "chem")]


@pytest.mark.parametrize("loses_state", [False, True])
def test_a_rebuild_keeps_an_earlier_attempt_whose_events_were_pruned(target, loses_state):
    target.load(table(row(State="REQUEUED"), row(submit=T0 + 2 * DAY)))
    target.now += 2 * DAY
    prune_before(target, T0 + DAY, "event")
    if loses_state:
        shutil.rmtree(target.root / "state")
    target.derive()
    rebuild(target)
    assert [(attempt.outcome, attempt.generation) for attempt in target.attempts()] == [
        ("requeued", 0),
        ("succeeded", 1),
    ]


@pytest.mark.parametrize("then", ["import", "rebuild", "lose state"])
def test_an_attempt_from_hooks_stays_superseded_after_the_hooks_were_pruned(tmp_path, then):
    target = Importing(tmp_path / "hooks")
    deliver(target.store.spool, "c1", [make_record(Hook(moment(T0 + 60), "lab", "c1", "prolog", "7", 0))])
    target.derive()
    assert [attempt.outcome for attempt in target.attempts()] == ["running"]
    target.load(table(row()))
    merge(target.store, "lab", target.now)
    target.now += 2 * DAY
    prune_before(target, T0 + DAY, "hook")
    target.derive()
    if then == "import":
        target.load(table(row(Account="chem")))
    elif then == "rebuild":
        rebuild(target)
    else:
        shutil.rmtree(target.root / "state")
        target.derive()
    assert [attempt.outcome for attempt in target.attempts()] == ["succeeded"]

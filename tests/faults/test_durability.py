"""Minimal reproductions of durability bugs. Leaving a `running` block checks every guarantee."""

import os
import random
import sqlite3
import time
from contextlib import closing

import pytest

from collector.export.send import Export
from collector.export.targets import send_to, unsent
from spool.archive.commit import recover_commit
from spool.archive.prune import Retention, prune
from spool.durable import make_directory, write_file
from spool.records.times import DAY, HOUR, hour_of
from spool.report import Report
from spool.state import with_state
from tests.faults.disk import Disk, ProcessKilled
from tests.faults.runs import running
from tests.support import parts, sealed

_INDEX = ("subject", "link", "log", "attempt", "ending")


def inject(run, fault, operation, is_time=lambda: True, mount=None):
    """Inject a fault at the first such operation for which `is_time` is true. The returned list is filled then."""
    injected, point = [], run.disk.point

    def watch(name):
        if not injected and name == operation and is_time():
            injected.append(name)
            if mount:
                run.disk.unmount(run.site.disk / mount)
            else:
                run.plan = {run.points + 1: fault}
        point(name)

    run.disk.point = watch
    return injected


def spool_a_due_hour(run):
    run.step("sample", "c1")
    run.step("ship", "c1")
    run.clock.now += 2 * HOUR


def test_a_directory_whose_maker_died_is_made_durable_by_its_first_user(tmp_path, monkeypatch):
    def die_once_made(operation):
        if (tmp_path / "a").exists():
            raise ProcessKilled

    disk = Disk(tmp_path, die_once_made)
    disk.install(monkeypatch)
    with pytest.raises(ProcessKilled):
        make_directory(tmp_path / "a")
    disk.point = lambda operation: None
    make_directory(tmp_path / "a/b")
    write_file(tmp_path / "a/b/file", b"kept")
    disk.cut_power(random.Random(), 0)
    assert (tmp_path / "a/b/file").read_bytes() == b"kept"


def test_the_outbox_keeps_what_was_shipped_into_a_bare_mount_point():
    with running(0) as run:
        run.step("sample", "c1")
        injected = inject(run, None, "mkdir", mount="spool")
        run.step("ship", "c1")
        assert injected and os.listdir(run.site.disk / "c1/outbox")


@pytest.mark.parametrize(
    ("mount", "operation", "after"),
    [
        ("archive", "create", "archive/.lock"),
        ("archive", "mkdir", "archive/_origin.json"),
        ("rejected", "create", "spool/claimed-*"),
        ("spool", "mkdir", "head/state/logs.db"),
        ("spool", "mkdir", "head/state/lifecycle-lab.db"),
    ],
)
def test_nothing_is_given_up_for_a_copy_in_a_bare_mount_point(mount, operation, after):
    with running(0) as run:
        spool_a_due_hour(run)
        run.deliver()
        run.site.log()
        run.site.end_logs()
        injected = inject(run, None, operation, lambda: any(run.site.disk.glob(after)), mount)
        run.step("collect")
        assert injected


def test_the_files_of_an_undone_commit_stay_removed():
    with running(0) as run:
        archive = run.site.disk / "archive"
        spool_a_due_hour(run)
        run.step("collect", "head", True)
        run.clock.now -= 2 * HOUR
        spool_a_due_hour(run)
        inject(run, "kill", "link", lambda: any(archive.glob("lab/**/20/.*.tmp")))
        run.step("collect", "head", True)
        for staged in (found := list(archive.glob("lab/**/20/.*.tmp"))):  # as by a recovery that then died
            staged.unlink()
        recover_commit(archive, "lab")
        run.cut_power(0)
        assert found and not any(staged.exists() for staged in found)


def test_lifecycles_that_a_killed_pass_left_unsynced_are_not_taken_for_written():
    with running(0) as run:
        run.site.log()
        run.site.end_logs()
        injected = inject(run, "kill", "sync directory", lambda: any(run.site.disk.glob("spool/_lifecycle/*.jsonl")))
        run.step("collect")
        run.step("collect")
        run.cut_power(0)
        assert injected and any(run.site.disk.glob("spool/_lifecycle/*.jsonl"))


def test_losing_the_ledger_adds_no_revision_to_a_job_that_ran_for_no_time():
    with running(0) as run:
        run.site.log()
        run.site.end_logs()
        run.step("collect", "head", True)
        (run.site.disk / "head/state/lifecycle-lab.db").unlink()
        run.step("collect", "head", True)
        assert len(sealed(run.site.disk, "lifecycle")) == 1


def test_a_database_that_is_cut_inside_its_last_page_starts_anew(store):
    schema = "CREATE TABLE t (n);"
    with_state(store, "x", schema, lambda state: state.executemany("INSERT INTO t VALUES (?)", [(7,), (8,)]))
    os.truncate(path := store.state.path / "x.db", path.stat().st_size - 1)
    assert with_state(store, "x", schema, lambda state: state.execute("SELECT n FROM t").fetchall()) == []


def prune_samples(run):
    return prune(run.site.sites["head"].store, Retention({"sample": 1}), run.clock(), Report(), dry_run=False)


def test_pruned_files_stay_removed():
    with running(0) as run:
        spool_a_due_hour(run)
        run.step("collect")
        assert prune_samples(run)
        run.cut_power(0)
        assert parts(run.site.disk, "sample") == []


def test_a_receipt_that_a_killed_export_left_unsynced_is_secured_before_prune_may_go_ahead():
    with running(0) as run:
        spool_a_due_hour(run)
        receipt = run.site.disk / "export/_journal/lab/000/000001.json"
        injected = inject(run, "kill", "sync directory", receipt.exists)
        run.step("collect")
        assert (
            send_to(run.site.sites["head"], "out", scheduled=True).cursors["lab"].commit == 2
        )  # the samples, and their summary
        run.cut_power(0)
        assert injected and receipt.exists()


def test_an_archive_that_vanishes_during_an_export_is_not_taken_for_sent():
    with running(0) as run:
        spool_a_due_hour(run)
        injected = inject(run, None, "mkdir", (run.site.disk / "export").exists, "archive")
        run.step("collect")
        assert injected and unsent(run.site.sites["head"])("lab", hour_of(run.clock()) - 2, "sample")


def test_an_export_that_another_overtakes_does_not_replace_what_prune_has_thinned_since(monkeypatch):
    def overtaken(export, *arguments, batch=Export._send_batch):
        monkeypatch.undo()
        assert send_to(run.site.sites["standby"], "out", scheduled=True).records == 2
        run.site.observer.check_after_step()
        assert prune_samples(run)
        batch(export, *arguments)

    with running(0) as run:
        spool_a_due_hour(run)
        monkeypatch.setattr(Export, "_send_batch", overtaken)
        run.step("collect")
        (manifest,) = run.site.disk.glob("export/lab/**/manifest.000001.json")
        assert b'"sample"' in manifest.read_bytes()


def test_the_ledger_forgets_a_job_only_when_prune_has_removed_it(jobspool, tmp_path):
    def rows():
        jobspool("collect", "--flush")
        with closing(sqlite3.connect(jobspool.root / "state/lifecycle-lab.db")) as ledger:
            counts = {table: ledger.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in _INDEX}
            ledger.executescript(f"UPDATE subject SET touched = touched - {2 * DAY}")
        return counts

    then, log = int(time.time()) - 9 * DAY, tmp_path / "jobstate.log"
    events = ("SUBMIT 11.0", "EXECUTE 11.0", "JOB_TERMINATED 11.0", "JOB_SUCCESS 0")
    log.write_text("".join(f"{then} A {event} local - 1\n" for event in events))
    jobspool.configure(f'[follow]\nlogs = ["{log}"]')
    assert rows() == rows() == dict.fromkeys(_INDEX, 1)
    assert jobspool.rows("prune", "--older-than", "7d", "--type", "event")
    assert rows() == dict.fromkeys(_INDEX, 0) | {"attempt": 1, "ending": 1}
    assert jobspool.rows("prune", "--older-than", "7d", "--type", "lifecycle")
    assert rows() == dict.fromkeys(_INDEX, 0)

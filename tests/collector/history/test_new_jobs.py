"""The lifecycles that an import seals with their events are exactly those that `derive` would write."""

import itertools
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from msgspec.structs import fields, replace

from collector.archive.reader import Archive
from collector.config.site import Site
from collector.history import events_by_job, importing, new_jobs
from collector.lifecycle import fold_slurm
from collector.lifecycle.clock import Clock
from collector.lifecycle.current import current
from collector.lifecycle.derive import derive
from collector.polling.records import event_record, imported_event_record
from slurm.states import ENDED
from spool import sorter
from spool.archive.commit import Commit
from spool.archive.feed import Feed
from spool.archive.prune import Retention, prune
from spool.archive.verify import Verifier
from spool.batch import deliver
from spool.query import Query
from spool.records.decode import decode
from spool.records.event import Event, PolledJob
from spool.records.lifecycle import Lifecycle
from spool.records.times import DAY, HOUR, moment
from spool.report import Report
from tests.slurm.dump_texts import jobcomp, row, table, xdmod
from tests.support import T0, parts, sealed

NOW = T0 + 30 * DAY


class Crash(BaseException):
    pass


class Importing:
    """A root into which dumps are imported. Unless it `is_quick`, `derive` writes all lifecycles."""

    def __init__(self, directory, is_quick=True, config=""):
        directory.mkdir()
        (directory / "config").write_text(f'cluster = "lab"\n{config}')
        self.directory, self.root, self.is_quick = directory, directory / "root", is_quick
        self.site = Site.find(self.root, directory / "config", None, {})
        self.store = self.site.store
        self.now = NOW

    def load(self, *texts, crash_at_commit=None):
        paths = [self.directory / f"dump{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        self.now += 2 * HOUR
        commits, finish = itertools.count(), Commit.finish

        def finish_or_crash(commit):
            if next(commits) == crash_at_commit:
                raise Crash
            return finish(commit)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: self.now)
            patch.setattr(Commit, "finish", finish_or_crash)
            if not self.is_quick:
                patch.setattr(importing, "_seal_with_new_lifecycles", lambda *_: Report())
            report, lifecycle_reports = importing.import_files(self.site, paths, "UTC", (), workers=0)
        assert not any(each.problems for each in (report, *lifecycle_reports))
        return report

    def poll(self, job):
        seconds = job.end or job.start
        deliver(self.store.spool, "test", [event_record("lab", job, seconds, seen=seconds + 30)])

    def derive(self):
        return derive(self.store, "lab", self.now, Clock()).records

    def records(self):
        assert list(Verifier(self.root / "archive", Query()).findings()) == []
        return sorted(Archive(self.store, "lab").stored(Query()))

    def attempts(self):
        attempts = current(Archive(self.store, "lab").records(Query(), Lifecycle))
        return [replace(attempt, revision=0) for attempt in attempts]


@pytest.fixture
def both(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr(new_jobs, "_BATCH_BYTES", 5000)
    monkeypatch.setattr(events_by_job, "_BUFFER_BYTES", 5000)
    return Importing(tmp_path / "quick"), Importing(tmp_path / "general", is_quick=False)


def random_rows(rng):
    """Return the rows of some jobs, with steps, requeues, resizes and reused ids, and jobs that have not ended."""
    rows = []
    for job_id in range(1, 31):
        submit = T0 + rng.randrange(3 * HOUR)
        earlier_states = rng.choices(["REQUEUED", "NODE_FAIL", "RESIZING", "COMPLETED"], k=rng.choice([0, 0, 1, 2]))
        for state in [*earlier_states, rng.choice(["COMPLETED", "FAILED", "TIMEOUT", "RUNNING", "RESIZING"])]:
            elapsed = rng.randrange(10, 2 * HOUR)
            rows.append(row(job_id, submit, wait=0, elapsed=elapsed, State=state))
            for step in range(rng.choice([0, 0, 1, 3])):
                rows.append(row(f"{job_id}.{step}", submit + 1, wait=0, elapsed=rng.randrange(elapsed), User=""))
            submit += elapsed
    return rows


def random_dump(rng, rows):
    chosen = rng.choices(rows, k=rng.randrange(5, 40))
    jobs = [found for found in chosen if found["User"]] or rows[:1]
    return rng.choice([table(*chosen), table(*chosen), xdmod(*jobs), jobcomp(*jobs), jobcomp(*jobs, old=True)])


@pytest.mark.parametrize("seed", range(6))
def test_any_history_of_imports_gives_the_same_records(both, seed, monkeypatch):
    if seed % 3 == 0:  # the sealer commits before all rows are read
        monkeypatch.setattr(sorter, "MAX_GROUP_BYTES", 9000)
    results = []
    for target in both:
        rng = random.Random(seed)
        rows, seen = random_rows(rng), []
        for _ in range(4):
            polled = rng.randrange(1, 31)
            target.poll(PolledJob(polled, T0, "RUNNING", user="ann", start=T0 + polled, nodes="c1"))
            dumps = [random_dump(rng, rows) for _ in range(rng.choice([1, 2]))]
            for _ in range(rng.choice([1, 1, 2])):
                report = target.load(*dumps)
                seen.append((report.records, report.duplicates, report.rejected, target.records()))
            if rng.random() < 0.3:
                shutil.rmtree(target.root / "state")
            assert target.derive() == 0
        results.append(seen)
    assert results[0] == results[1]


@pytest.mark.parametrize("commit", [1, 3])
@pytest.mark.parametrize("then", ["nothing", "derive", "delete state"])
def test_importing_again_completes_an_import_that_crashed(both, commit, then):
    dump = table(*random_rows(random.Random(commit)))
    for target in both:
        target.load(table(row(99)))
        with pytest.raises(Crash):
            target.load(dump, crash_at_commit=commit)
        if then == "derive":
            target.derive()
        elif then == "delete state":
            shutil.rmtree(target.root / "state")
        target.load(dump)
    quick, general = both
    assert quick.attempts() == general.attempts()
    if then != "derive":  # That writes revisions from the events that were sealed before the crash.
        assert quick.records() == general.records()


def test_a_correction_outranks_a_lifecycle_that_was_sealed_before_a_crash(both):
    quick, _ = both
    quick.load(table(row(99)))
    with pytest.raises(Crash):
        quick.load(table(row(1), row(2, T0 + DAY)), crash_at_commit=1)
    quick.load(table(row(1, Account="chem")))
    records = Archive(quick.store, "lab").records(Query(job="1"), Lifecycle)
    assert sorted((record.revision, record.account) for record in records) == [(1, "phys"), (2, "chem")]


def test_new_jobs_need_one_commit_an_hour_and_no_copy_in_the_ledger(both):
    quick, _ = both
    rows = random_rows(random.Random(1))
    assert quick.load(table(*rows)).records == len(rows)
    assert Feed(quick.root / "archive", "lab").head() == len({path.parent for path in parts(quick.root)})
    assert len(sealed(quick.root, "lifecycle")) == len(quick.attempts()) > 30
    assert quick.derive() == 0
    assert ledger_rows(quick, "fact") == 0
    assert not list((quick.root / "state").glob(".*"))


def test_a_job_whose_events_were_pruned_gets_its_next_revision(both):
    for target in both:
        target.load(table(row()))
        target.now += 2 * DAY
        target.derive()
        assert prune(target.store, Retention({"event": DAY}), target.now, Report(), dry_run=False)
        target.derive()
        target.load(table(row(Account="chem")))
    quick, general = both
    assert quick.records() == general.records()
    assert [attempt.account for attempt in quick.attempts()] == ["chem"]


@pytest.mark.parametrize("has_collector", [True, False])
def test_importing_pruned_hours_again_restores_their_lifecycles(both, has_collector):
    for target in both:
        target.load(table(row()))
        target.now += 2 * DAY
        if has_collector:
            target.derive()
        assert prune(target.store, Retention({"event": DAY, "lifecycle": DAY}), target.now, Report(), dry_run=False)
        if has_collector:
            target.derive()
        target.load(table(row()))
        assert [attempt.account for attempt in target.attempts()] == ["phys"]
        target.load(table(row(Account="chem")))
        records = Archive(target.store, "lab").records(Query(), Lifecycle)
        assert sorted((record.revision, record.account) for record in records) == [(1, "phys"), (2, "chem")]


def test_records_of_a_job_in_another_file_of_the_import_are_part_of_its_lifecycle(both):
    polled = event_record("lab", PolledJob(7, T0, "PENDING", reason="Priority"), T0, seen=T0 + 30)
    for target in both:
        target.load(table(row()), polled.line.decode())
    quick, general = both
    assert quick.records() == general.records()
    assert [attempt.pending_reasons for attempt in quick.attempts()] == [["Priority"]]


def test_a_lifecycle_that_is_too_large_is_rejected(tmp_path):
    target = Importing(tmp_path / "small", config='[limits]\nrecord_size = "4 KiB"')
    steps = [row(f"7.{step}", T0 + 60, wait=0, User="") for step in range(30)]
    target.load(table(row(7), *steps, row(8)))
    assert [attempt.job_id for attempt in target.attempts()] == ["8"]
    assert list((target.root / "rejected").iterdir())


def test_a_full_disk_under_the_temporary_file_only_slows_the_import(both, monkeypatch):
    monkeypatch.setattr(events_by_job, "_SCHEMA", f"{events_by_job._SCHEMA} PRAGMA max_page_count = 3;")
    for target in both:
        target.load(table(*(row(job_id) for job_id in range(1, 200))))
    quick, general = both
    assert quick.records() == general.records() and len(quick.attempts()) == 199
    assert Feed(quick.root / "archive", "lab").head() == 2


def ledger_rows(target, table_name):
    with closing(sqlite3.connect(target.root / "state/lifecycle-lab.db")) as ledger:
        return ledger.execute(f"SELECT count(*) FROM {table_name}").fetchone()[0]


def test_the_ledger_keeps_an_imported_job_until_its_lifecycles_are_pruned(both):
    quick, _ = both
    quick.load(table(row(1), row(2, T0 + 5 * HOUR)))
    assert (ledger_rows(quick, "subject"), ledger_rows(quick, "attempt")) == (2, 0)
    for kind, jobs_left in (("event", 2), ("lifecycle", 0)):
        assert prune(quick.store, Retention({kind: DAY}), quick.now, Report(), dry_run=False)
        quick.derive()
        assert ledger_rows(quick, "subject") == jobs_left


def test_a_late_event_that_changes_nothing_adds_no_revision_to_an_imported_job(both):
    for target in both:
        target.load(table(row(1), row(2)))
        target.load(table(row(1, GID="77")))
        assert len(sealed(target.root, "event")) == 3
        assert len(sealed(target.root, "lifecycle")) == 2


def random_ended_job(rng):
    """Return a row of a dump, in which any value can be missing or a placeholder."""
    start = T0 + rng.choice([0, 50])
    values = {
        "state": rng.choice([*ENDED, "UNKNOWN"]),
        "eligible": rng.choice([T0, T0 + 5]),
        "start": start,
        "end": start + rng.choice([0, 70, 2 * HOUR]),
        "elapsed_seconds": rng.choice([0, 70, HOUR]),
        "nodes": rng.choice(["c[1-2],g1", "None assigned"]),
        "exit_code": rng.choice([0, 3]),
        "signal": rng.choice([9, 125]),
        "restarts": rng.choice([0, 0, 0, 2]),
        "step": rng.choice(["", "", "", "batch"]),
        "submit_is_unknown": rng.random() < 0.2,
        "accounted": rng.random() < 0.5,
        "dependency": "afterok:5",
    }
    job = PolledJob(7, T0, values.pop("state"))
    for field in fields(PolledJob):
        if field.name in values and rng.random() < 0.85:
            setattr(job, field.name, values[field.name])
        elif field.name not in values and field.default is None and rng.random() < 0.5:
            setattr(job, field.name, field.name if "str" in str(field.type) else rng.randrange(1, 50))
    return job


def test_a_job_of_one_row_is_folded_as_any_other(monkeypatch):
    rng = random.Random(1)
    records = [imported_event_record("lab", random_ended_job(rng), "sacct", "UTC", moment(NOW)) for _ in range(2000)]
    events = [decode(record.line, Event) for record in records]
    assert sum(fold_slurm.attempt_from_only_row(event, "lab") is not None for event in events) > 500
    quick = [fold_slurm.fold_slurm_job([event], [], "lab") for event in events]
    monkeypatch.setattr(fold_slurm, "attempt_from_only_row", lambda *_: None)
    assert quick == [fold_slurm.fold_slurm_job([event], [], "lab") for event in events]

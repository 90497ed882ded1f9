"""No record is lost or duplicated when a merge is killed, runs out of space, or runs beside a reader."""

import itertools
import os
import random
import shutil
import time

import pytest

from spool.archive.verify import Verifier
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from spool.store import Store
from tests.support import T0, drop, parts, sample, sealed, spooled

NOW = T0 + 3 * 3600


def in_child(work):
    """Run `work` in a child process, and return its pid. The child exits with 0 if `work` succeeds."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def fill_spool_and_archive(root):
    lines = [sample(node, T0 + seconds) for node in ("c1", "c2") for seconds in (0, 9, 3600, 3 * 3600)]
    drop(root, "c1", "a.jsonl", *lines[:3])
    merge(Store.at(root), "lab", NOW, flush=True)
    drop(root, "c1", "a.jsonl", *lines[1:6], b"torn")
    drop(root, "c2", "a.jsonl", *lines[4:])
    return sorted(lines)


def at_step(step, action):
    """Call `action` before disk-changing call number `step`."""
    count = itertools.count()
    patch = pytest.MonkeyPatch()
    for name in ("fsync", "rename", "link", "unlink", "mkdir", "rmdir"):

        def counted(*arguments, real=getattr(os, name), **options):
            if next(count) == step:
                action()
            return real(*arguments, **options)

        patch.setattr(os, name, counted)
    return patch


def assert_whole_after_one_more_pass(root, lines):
    store = Store.at(root)
    assert sorted(stored.line for stored in read(store, Query())) == lines
    assert list(Verifier(root / "archive", Query()).findings()) == []
    before = {part: part.read_bytes() for part in parts(root)}
    merge(store, "lab", NOW, flush=True)
    assert sorted(sealed(root)) == lines
    assert all(part.read_bytes() == data for part, data in before.items())
    assert [path.read_bytes() for path in root.glob("rejected/*.data")] == [b"torn\n"]
    assert list(Verifier(root / "archive", Query()).findings()) == []
    assert [path.name for path in (root / "archive").rglob(".*")] == [".lock"]


def test_death_before_every_sync_rename_and_delete(tmp_path):
    for step in itertools.count():
        root = tmp_path / str(step)
        lines = fill_spool_and_archive(root)

        def work(step=step, root=root):
            at_step(step, lambda: os.kill(os.getpid(), 9))
            merge(Store.at(root), "lab", NOW)

        status = os.waitpid(in_child(work), 0)[1]
        assert status in (0, 9)
        assert_whole_after_one_more_pass(root, lines)
        if status == 0:
            break
    assert step > 30


def test_a_full_disk_at_every_sync_rename_and_delete(tmp_path):
    failures = []

    def full():
        failures.append(1)
        raise OSError(28, "No space left on device")

    for step in itertools.count():
        root = tmp_path / str(step)
        lines = fill_spool_and_archive(root)
        patch = at_step(step, full)
        try:
            merge(Store.at(root), "lab", NOW)
        except Exception as error:
            assert "No space" in str(error)
        finally:
            patch.undo()
        assert_whole_after_one_more_pass(root, lines)
        if len(failures) <= step:
            break
    assert step > 30


def test_sigkill_at_random_moments_with_duplicates_late_records_and_lost_state(root, store):
    rng = random.Random(2)
    pool = [sample(f"c{n % 20}", T0 + rng.randrange(3 * 3600), job=n, cmd="x" * 500) for n in range(4000)]
    delivered, killed = set(), 0
    for turn in range(60):
        for producer in range(3):
            some = rng.choices(pool, k=60)
            delivered.update(some)
            drop(root, f"p{producer}", f"{turn}.jsonl", *some)
        pid = in_child(lambda: merge(store, "lab", NOW, flush=True))
        time.sleep(rng.random() ** 2 * 0.15)
        os.kill(pid, 9)
        killed += os.waitpid(pid, 0)[1] == 9
        if turn % 7 == 0:
            shutil.rmtree(root / "state", ignore_errors=True)
    merge(store, "lab", NOW, flush=True)
    assert killed
    assert sorted(sealed(root)) == sorted(delivered)
    assert spooled(root) == []
    assert list(Verifier(root / "archive", Query()).findings()) == []


def test_a_reader_misses_nothing_whenever_a_merge_overtakes_it(tmp_path):
    for step in itertools.count():
        root = tmp_path / str(step)
        lines = fill_spool_and_archive(root)
        count = itertools.count()
        with pytest.MonkeyPatch.context() as patch:
            for name in ("open", "scandir", "listdir"):

                def overtaken(*arguments, real=getattr(os, name), at=(step, count, root), **options):
                    if next(at[1]) == at[0]:
                        merge(Store.at(at[2]), "lab", NOW)
                    return real(*arguments, **options)

                patch.setattr(os, name, overtaken)
            assert sorted(stored.line for stored in read(Store.at(root), Query())) == lines, step
        if next(count) <= step:
            break
    assert step > 15


def test_a_reader_misses_nothing_beside_a_running_merge(root, store):
    lines = []
    for turn in range(8):
        for node in range(40):
            lines += [sample(f"c{node}", T0 + turn + hour * 3600) for hour in (0, 3)]
            drop(root, f"c{node}", "a.jsonl", *lines[-2:])
        pid = in_child(lambda flush=turn % 2: merge(store, "lab", NOW, flush=flush))
        while True:
            assert sorted(stored.line for stored in read(store, Query())) == sorted(lines)
            assert list(Verifier(root / "archive", Query()).findings()) == []
            if os.waitpid(pid, os.WNOHANG)[0]:
                break

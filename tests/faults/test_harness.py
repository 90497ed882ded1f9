"""A short run of the fault harness, and proof that it catches bugs."""

import os
import random
import subprocess
import sys

import pytest

import spool.durable
import spool.ship
import spool.state
from collector.export import targets
from collector.export.send import Export, TargetHistory
from spool.archive.sealed import SealedHour
from spool.durable import Draft
from spool.merge.sealer import Sealer
from tests.faults.disk import Disk
from tests.faults.installation import write_unsynced
from tests.faults.observer import BrokenGuaranteeError
from tests.faults.runs import POINT_FAULTS, at_point, at_random
from tests.support import REPO, need


@pytest.fixture(autouse=True)
def zstd():
    need("zstd")


def test_random_faults_of_every_kind():
    runs = [at_random(seed) for seed in range(6)]
    injected = {fault for run in runs for fault, _ in run.faults}
    between_steps = {"clock jumps ahead", "clock jumps back", "state deleted", "state damaged", "restore from backup"}
    assert injected == {*POINT_FAULTS, *between_steps}
    assert any(run.site.observer.pruned for run in runs)


def test_one_fault_at_some_of_the_points():
    points = range(1, at_point(0, None).points, 23)
    runs = [at_point(point, POINT_FAULTS[point % 4]) for point in points]
    assert sum(run.faults.total() for run in runs) == len(points) > 10
    assert any(run.site.observer.dropped and run.site.observer.pruned for run in runs)


def test_a_seed_gives_the_same_run_in_any_process():
    command = [sys.executable, "-m", "tests.faults", "--seed=100", "--faults=1"]
    environments = (os.environ | {"PYTHONHASHSEED": str(number)} for number in (1, 2))
    first, second = (subprocess.check_output(command, cwd=REPO, env=env).split()[-1] for env in environments)
    assert first == second


def _no_file_sync(patch):
    patch.setattr(Draft, "_sync", lambda draft: draft._file.close())


def _no_directory_sync(patch):
    patch.setattr(spool.durable, "sync_directory", lambda directory: None)


def _spool_emptied_before_the_commit(patch):
    patch.setattr(Sealer, "seal", lambda sealer, seal=Sealer.seal: (sealer._on_durable(), seal(sealer)))


def _outbox_emptied_before_the_copy(patch):
    def take(path, real=spool.ship.open_regular):
        file = real(path)
        path.unlink()
        return file

    patch.setattr(spool.ship, "open_regular", take)


def _no_check_for_duplicates(patch):
    patch.setattr(SealedHour, "overlapping_slices", lambda *_: [])


def _receipts_trusted_by_number(patch):
    patch.setattr(Export, "_check_divergence", lambda *_: None)


def _bare_mount_point_taken_for_the_target(patch):
    patch.setattr(Export, "_check_header_exists", lambda *_: None)
    patch.setattr(targets, "TargetHistory", lambda name, clusters, cursors: TargetHistory(name, set(), cursors))


def _caches_survive_a_restore(patch):
    patch.setattr(spool.state, "history_id", lambda store: "")


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (_no_file_sync, "lost|changed"),
        (_no_directory_sync, "lost"),
        (_spool_emptied_before_the_commit, "lost"),
        (_outbox_emptied_before_the_copy, "lost"),
        (_no_check_for_duplicates, "doubled"),
        pytest.param(_receipts_trusted_by_number, "lost on the way|the export", marks=pytest.mark.slow),
        pytest.param(_bare_mount_point_taken_for_the_target, "lost on the way|the export", marks=pytest.mark.slow),
        pytest.param(_caches_survive_a_restore, "lost log entries", marks=pytest.mark.slow),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, complaint):
    plant(monkeypatch)
    with pytest.raises(BrokenGuaranteeError, match=f"^({complaint})"):
        for seed in range(20):
            at_random(seed)


@pytest.mark.parametrize(
    ("synced", "outcomes"),
    [
        ((), {"gone", "torn", "whole"}),
        (("file",), {"gone", "whole"}),
        (("directory",), {"torn", "whole"}),
        (("file", "directory"), {"whole"}),
    ],
)
def test_a_power_cut_leaves_every_legal_outcome_and_no_other(tmp_path, monkeypatch, synced, outcomes):
    disk, seen = Disk(tmp_path, lambda operation: None), set()
    disk.install(monkeypatch)
    for seed in range(30):
        path = tmp_path / str(seed)
        write_unsynced(path, b"0123456789")
        for what in synced:
            descriptor = os.open(path if what == "file" else tmp_path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        disk.cut_power(random.Random(seed), 0.5)
        seen.add("gone" if not path.exists() else "whole" if path.read_bytes() == b"0123456789" else "torn")
    assert seen == outcomes

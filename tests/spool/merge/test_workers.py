"""A merge with worker processes must give the same result as one without them."""

import random
import shutil
import signal

import pytest

from spool.archive.manifest import Manifest, load
from spool.hints import FileNameHint, hinted_name
from spool.merge import feeder, workers
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from spool.rejected import list_rejected
from spool.store import Store
from tests.support import T0, drop, parts, sample, sealed, spooled

NOW = T0 + 3 * 3600


@pytest.fixture(autouse=True)
def start_workers_immediately(monkeypatch):
    monkeypatch.setattr(feeder, "START_WORKERS_AFTER_BYTES", 0)


def fill_spool(root, seed):
    """Spool large and small groups, duplicates, late and early records and invalid lines, under both kinds of name."""
    rng = random.Random(seed)
    for producer in range(12):
        for number in range(rng.choice((1, 3, 250))):
            times = [T0 + rng.randrange(4 * 3600) for _ in range(rng.randrange(6))]
            lines = [
                sample(f"c{rng.randrange(4)}", time, job=time % 5, cmd="x" * rng.choice((1, 3000))) for time in times
            ]
            lines += lines[: rng.randrange(2)] + [b"{torn"] * (rng.random() < 0.05)
            name = rng.choice((f"{number}.jsonl", hinted_name(FileNameHint(T0 // 3600, T0 // 3600 + 3, frozenset()))))
            drop(root, f"p{producer}", name, *lines)


def outcome(root, count):
    store = Store.at(root)
    report = merge(store, "lab", NOW, workers=count)
    waiting = sorted(line for path in spooled(root) for line in path.read_bytes().splitlines())
    refused = sorted((r.source, r.line) for batch in list_rejected(store.rejected) for r in batch.rejections())
    return sorted(sealed(root)), waiting, refused, (report.records, report.duplicates, report.held, report.problems)


@pytest.mark.parametrize("worker_signal", [None, signal.SIGKILL, signal.SIGSTOP])
def test_workers_change_nothing_even_if_they_die_or_stop(tmp_path, monkeypatch, worker_signal):
    if worker_signal == signal.SIGSTOP:
        monkeypatch.setattr(workers, "_TIMEOUT_SECONDS", 2)
    fill_spool(tmp_path / "alone", 1)
    shutil.copytree(tmp_path / "alone", tmp_path / "helped")
    answered, ended = [], workers.Workers._wait_for_results

    def watched(self):
        if worker_signal and len(answered) > 3:
            for process in self._processes:
                process.send_signal(worker_signal)
        for task, result in ended(self):
            answered.append(len(result.sizes))
            yield task, result

    monkeypatch.setattr(workers.Workers, "_wait_for_results", watched)
    alone = outcome(tmp_path / "alone", 1)
    assert all(alone[:3]) and not answered
    assert outcome(tmp_path / "helped", 2) == alone and sum(answered) > 0


@pytest.mark.parametrize("count", [1, 2])
def test_a_frame_lists_the_jobs_of_its_samples(root, store, count):
    drop(root, "c1", "a.jsonl", *(sample("c1", T0 + n, job=n % 3 + 1, cmd="x" * 2000) for n in range(100)))
    merge(store, "lab", NOW, workers=count)
    (frame,) = load(parts(root)[0].with_name("manifest.000001.json"), Manifest).parts[0].frames
    assert frame.jobs == [1, 2, 3]


def test_a_reader_that_trusts_directories_still_finds_what_others_relay(root, store):
    hint = FileNameHint(T0 // 3600, T0 // 3600, frozenset({"sample"}))
    for producer, node, second in (
        ("c1", "c1", 0),
        ("c2", "c2", 0),
        ("c2", "c2", 1),
        ("relay", "c2", 2),
        ("relay", "c1", 3),
    ):
        drop(root, producer, hinted_name(hint), sample(node, T0 + second))
    drop(root, "c2", "other.jsonl", sample("c1", T0 + 4))
    found = read(store, Query(nodes=frozenset({"c1"}), skip_other_nodes_directories=True))
    assert [stored.line for stored in found] == [sample("c1", T0 + second) for second in (0, 3, 4)]

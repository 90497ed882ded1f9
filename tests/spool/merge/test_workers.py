"""A merge or an import with worker processes must give the same result as one without them."""

import gzip
import io
import json
import random
import shutil
import signal

import pytest
import zstandard

from spool.archive.manifest import Manifest, load
from spool.hints import FileNameHint, hinted_name
from spool.merge import feeder, importer, importing, workers
from spool.merge.importing import import_records
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from spool.rejected import list_rejected
from spool.store import Store
from tests.support import T0, drop, parts, progress_bars, sample, sealed, spooled

NOW = T0 + 3 * 3600


@pytest.fixture(autouse=True)
def start_workers_immediately(monkeypatch):
    monkeypatch.setattr(feeder, "START_WORKERS_AFTER_BYTES", 0)
    monkeypatch.setattr(importing, "START_WORKERS_AFTER_BYTES", 0)


@pytest.fixture(params=[None, signal.SIGKILL, signal.SIGSTOP], ids=["healthy", "killed", "stopped"])
def results(request, monkeypatch):
    """The results of the workers' tasks. After the first few, one worker may get a signal."""
    if request.param == signal.SIGSTOP:
        monkeypatch.setattr(workers, "_TIMEOUT_SECONDS", 2)
    found, finish_oldest = [], workers.Workers._finish_oldest

    def watched(self):
        if request.param and len(found) == 4:
            self._processes[0].send_signal(request.param)
        task, result = finish_oldest(self)
        found.append(result)
        return task, result

    monkeypatch.setattr(workers.Workers, "_finish_oldest", watched)
    yield found
    assert (None in found) == bool(request.param)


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


def test_workers_do_not_change_a_merge(tmp_path, results):
    fill_spool(tmp_path / "alone", 1)
    shutil.copytree(tmp_path / "alone", tmp_path / "helped")
    alone = outcome(tmp_path / "alone", 1)
    assert all(alone[:3]) and not results
    assert outcome(tmp_path / "helped", 2) == alone
    assert any(result and result.sizes for result in results)


def import_inputs():
    """Return files by name. They share nodes and times, so a change of order would change the archive."""
    rng = random.Random(1)

    def lines(count):
        return b"".join(
            sample(
                f"c{rng.randrange(2)}",
                T0 + rng.choice((0, 1, 2, 3600, 100 * 3600)),
                job=rng.randrange(40),
                cmd="x" * rng.choice((1, 9000)),
                version=rng.choice(("0.18.0", "0.19.0")),  # of two duplicates, this shows which one was kept
            )
            + b"\n"
            for _ in range(count)
        )

    compress = zstandard.ZstdCompressor(write_checksum=True).compress
    contents = {
        "large.jsonl": lines(600),
        "late junk.jsonl": lines(300) + b"junk\n" + lines(300) + b"{torn",
        "early junk.jsonl": b"junk\n" + lines(300),
        "large.jsonl.zst": compress(lines(600) + b'{"meta": 1}\n' + lines(10)),
        "truncated.jsonl.gz": gzip.compress(lines(300), 1)[:-4],
        "damaged.jsonl.zst": compress(lines(10))[:-1] + b"\0",
        "long line.jsonl": lines(20) + sample(cmd="x" * (3 << 20)) + b"\n" + lines(20),
        "pretty.json": json.dumps(json.loads(lines(1)), indent=2).encode(),
        "no last newline.jsonl": lines(3)[:-1],
        "utf-16.jsonl": lines(5).decode().encode("utf-16"),
        "empty.jsonl": b"",
    }
    return contents | {f"{letter}.jsonl": lines(rng.choice((1, 30))) for letter in "abcdefghijklmnopqrstuvwxyz"}


def import_outcome(root, directory, stream, count):
    store = Store.at(root)
    with progress_bars() as bars:
        report = import_records(store, "lab", NOW, [directory, io.BytesIO(stream)], workers=count)
    stored = {path.relative_to(root): path.read_bytes() for path in parts(root) + list(root.glob("rejected/*.data"))}
    reasons = sorted(str(rejection) for batch in list_rejected(store.rejected) for rejection in batch.rejections())
    held = sorted(line for path in spooled(root) for line in path.read_bytes().splitlines())
    return stored, reasons, held, bars, report


def test_workers_do_not_change_an_import(tmp_path, monkeypatch, results):
    monkeypatch.setattr(importer, "_BLOCK_BYTES", 100_000)
    inputs = import_inputs()
    (directory := tmp_path / "input").mkdir()
    for name, content in inputs.items():
        (directory / name).write_bytes(content)
    alone = import_outcome(tmp_path / "alone", directory, inputs["late junk.jsonl"], 1)
    assert all(alone) and alone[-1].duplicates and not results
    assert import_outcome(tmp_path / "helped", directory, inputs["late junk.jsonl"], 2) == alone
    assert any(packed.groups for result in results for packed in result or ())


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

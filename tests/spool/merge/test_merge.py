import json
import os
import random
import resource
import shutil
import stat
import tracemalloc

import pytest

from spool import sorter
from spool.archive.commit import writing
from spool.archive.verify import Verifier
from spool.errors import BusyError, JobspoolError
from spool.hints import FileNameHint, hinted_name
from spool.merge.merge import merge
from spool.merge.sealer import Sealer
from spool.query import Query
from spool.reader import read
from spool.store import Limits, Store
from tests.support import T0, drop, envelope, line_of, need_root, parts, sample, sealed, spooled

LATER = T0 + 10 * 3600


def everything(store, **query):
    return [stored.line for stored in read(store, Query(**query))]


def test_an_hour_is_visible_at_once_and_sealed_after_its_grace(root, store):
    lines = [sample("c1", T0 + 3599), sample("c1", T0 + 3600)]
    drop(root, "c1", "a.jsonl", *lines)
    for now, count in [(T0 + 3600 + 599, 0), (T0 + 3600 + 600, 1), (T0 + 7200 + 600, 2)]:
        assert everything(store) == lines
        merge(store, "lab", now)
        assert sealed(root) == lines[:count]
    assert [str(part.relative_to(root)) for part in parts(root)] == [
        "archive/lab/2025/06/15/15/sample.000001.jsonl.zst",
        "archive/lab/2025/06/15/16/sample.000002.jsonl.zst",
    ]
    assert spooled(root) == []


def test_files_of_the_open_hour_stay_and_hide_no_file_that_is_due(root, store):
    def name(hour):
        return hinted_name(FileNameHint(hour, hour, frozenset({"sample"})))

    open_hour = LATER // 3600
    waiting = []
    for node in ("c1", "c2"):
        waiting += [drop(root, node, name(open_hour), sample(node, LATER + second)) for second in range(3)]
        drop(root, node, name(T0 // 3600), sample(node, T0))
        drop(root, node, name(open_hour)[:18] + "not-ours.jsonl", sample(node, T0 + 1))
    merge(store, "lab", LATER + 60)
    assert sealed(root) == [sample(node, T0 + second) for node in ("c1", "c2") for second in (0, 1)]
    assert sorted(spooled(root)) == sorted(waiting)


def test_a_file_that_grows_while_it_is_merged_is_not_deleted(root, store, monkeypatch):
    path = drop(root, "c1", "a.jsonl", sample("c1"))
    seal = Sealer.seal
    with path.open("ab", buffering=0) as file, monkeypatch.context() as patch:
        patch.setattr(Sealer, "seal", lambda self: (file.write(sample("c2") + b"\n"), seal(self)))
        merge(store, "lab", LATER, flush=True)
    merge(store, "lab", LATER, flush=True)
    assert (sealed(root), spooled(root)) == ([sample("c1"), sample("c2")], [])


def test_a_file_with_any_bytes_in_its_name_is_deleted_after_the_merge(root, store):
    drop(root, os.fsdecode(b"c\xff 1"), os.fsdecode(b"a\n\xed\xa0\x80\xc3\xa9.jsonl"), sample())
    merge(store, "lab", LATER)
    assert (sealed(root), spooled(root)) == ([sample()], [])


def test_late_records_add_a_part_at_most_hourly_and_change_nothing(root, store):
    drop(root, "c1", "a.jsonl", sample(seconds=T0 + 5))
    merge(store, "lab", LATER)
    first = parts(root)[0].read_bytes()
    for minutes in (1, 2, 59):
        drop(root, "c1", "a.jsonl", sample(seconds=T0 + minutes * 60), sample(seconds=T0 + 5, version="9"))
        merge(store, "lab", LATER + minutes * 60)
        assert len(parts(root)) == 1
    expected = [sample(seconds=T0 + offset) for offset in (5, 60, 120, 3540)]
    assert everything(store) == expected
    merge(store, "lab", LATER + 3600)
    assert (sealed(root), len(parts(root)), parts(root)[0].read_bytes()) == (expected, 2, first)


def test_a_record_over_a_day_ahead_waits_even_for_a_flush(root, store):
    drop(root, "c1", "a.jsonl", sample(seconds=T0 + 26 * 3600), sample())
    assert merge(store, "lab", T0, flush=True).future_records == 1
    assert (sealed(root), len(everything(store))) == ([sample()], 2)
    merge(store, "lab", T0 + 30 * 3600)
    assert len(sealed(root)) == 2


@pytest.mark.parametrize("seed", range(12))
def test_any_arrival_order_ends_grouped_ordered_and_once(root, store, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(sorter, "BUFFER_BYTES", rng.choice([3000, 200_000, 1 << 24]))
    monkeypatch.setattr(sorter, "MAX_SCRATCH_FRAMES", rng.choice([20, 1000]))
    monkeypatch.setattr(sorter, "MAX_GROUP_BYTES", rng.choice([100_000, 1 << 24]))
    monkeypatch.setattr("spool.archive.frames.FRAME_BYTES", 80_000)
    pool = [
        sample(f"c{rng.randrange(5)}", T0 + rng.randrange(120) * 60, cmd="x" * rng.choice([1, 9000]), job=job)
        for job in range(300)
    ]
    delivered = set()
    for _ in range(3):
        for number in range(4):
            some = rng.choices(pool, k=60)
            delivered.update(some)
            drop(root, f"p{number}", "a.jsonl", *some)
        assert sorted(everything(store)) == sorted(delivered)
        merge(store, "lab", LATER, flush=True)
    assert sorted(sealed(root)) == sorted(delivered)
    keys = [
        (a["time"][:13], a["node"], a["time"]) for a in (json.loads(x)["data"]["attributes"] for x in everything(store))
    ]
    assert keys == sorted(keys) and len(keys) == len(delivered)
    assert list(Verifier(root / "archive", Query()).findings()) == []


def test_memory_does_not_grow_with_the_backlog(tmp_path, monkeypatch):
    monkeypatch.setattr(sorter, "BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(sorter, "MAX_SCRATCH_FRAMES", 100)

    def peak(nodes):
        root = tmp_path / str(nodes)
        for node in range(nodes):
            drop(root, f"c{node}", "a.jsonl", *(sample(f"c{node}", T0 + n, cmd="x" * 2000) for n in range(40)))
        tracemalloc.start()
        assert merge(Store.at(root), "lab", LATER).records == nodes * 40
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(600) < 1.3 * peak(150)


def test_a_flooding_producer_starves_no_other(root):
    store = Store.at(root, limits=Limits(pass_bytes=300))
    for n in range(5):
        drop(root, "a-flood", f"{n}.jsonl", sample("a", T0 + n))
    drop(root, "z", "1.jsonl", sample("z"))
    assert merge(store, "lab", LATER).has_backlog and sample("z") in sealed(root)
    while merge(store, "lab", LATER).has_backlog:
        pass
    assert len(sealed(root)) == 6


def test_a_cluster_that_cannot_be_sealed_waits_and_stops_no_other(root, store):
    (root / "archive").mkdir(parents=True)
    (root / "archive/bad").write_text("in the way")
    drop(root, "c1", "a.jsonl", sample(cluster="bad"), sample())
    assert "bad/2025/06/15/15 could not be sealed" in merge(store, "lab", LATER, flush=True).problems[0]
    assert sealed(root) == [sample()]
    (root / "archive/bad").unlink()
    merge(store, "lab", LATER, flush=True)
    assert len(sealed(root)) == 2


def test_half_a_restore_is_left_alone_and_its_names_are_not_reused(root, store):
    drop(root, "c1", "a.jsonl", sample())
    merge(store, "lab", LATER, flush=True)
    shutil.rmtree(root / "archive/_journal")
    next(root.rglob("manifest.*")).unlink()
    drop(root, "c1", "a.jsonl", sample("c2"))
    merge(store, "lab", LATER, flush=True)
    assert sealed(root) == [sample(), sample("c2")]


def test_one_merge_at_a_time_and_a_leftover_lock_file_means_nothing(root, store):
    with writing(store), pytest.raises(BusyError):
        merge(store, "lab", LATER)
    (root / "archive/.lock").write_text("12345")
    drop(root, "c1", "a.jsonl", sample())
    assert merge(store, "lab", LATER).records == 1


def test_a_moved_directory_without_its_marker_is_refused(root, tmp_path):
    store = Store.at(root, {"spool": tmp_path / "mount"})
    (tmp_path / "mount").mkdir()
    with pytest.raises(JobspoolError, match="is its file system mounted"):
        merge(store, "lab", LATER)
    (tmp_path / "mount/.jobspool-spool").touch()
    assert merge(store, "lab", LATER).problems == []


def test_nothing_is_open_to_the_world_whatever_the_umask(root, store):
    drop(root, "c1", "a.jsonl", sample(), b"junk", line_of(envelope("weather")))
    before = os.umask(0)
    try:
        merge(store, "lab", LATER)
    finally:
        os.umask(before)
    made = [path for name in ("archive", "rejected", "state") for path in (root / name, *(root / name).rglob("*"))]
    assert [path for path in made if path.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP)] == []
    assert len(sealed(root, "weather")) == 1


def test_a_query_for_one_node_reads_one_frame(root, store):
    for node in range(6):
        drop(root, "p", f"{node}.jsonl", sample(f"c{node}.lab", cmd=os.urandom(40_000).hex()))
    merge(store, "lab", LATER)
    frames = json.loads(next(root.rglob("manifest.*")).read_text())["parts"][0]["frames"]
    data = parts(root)[0].read_bytes()
    start, stop = frames[3]["offset"], frames[4]["offset"]
    parts(root)[0].write_bytes(bytes(start) + data[start:stop] + bytes(len(data) - stop))
    assert len(everything(store, nodes=frozenset({"c3"}))) == 1
    with pytest.raises(JobspoolError, match="damaged"):
        everything(store)


def test_what_root_makes_in_a_service_accounts_directory_is_that_accounts(root, store):
    need_root()
    root.mkdir()
    os.chown(root, 1234, 1234)
    drop(root, "c1", "a.jsonl", sample(), b"junk")
    merge(store, "lab", LATER)
    assert {path.stat().st_uid for name in ("archive", "rejected", "state") for path in root.glob(f"{name}/**/*")} == {
        1234
    }


def test_a_field_that_one_type_knows_may_be_anything_in_another(root, store):
    for seconds in (T0, T0 + 1):
        drop(root, "p", "a.jsonl", line_of(envelope("jobs", seconds, node=5)))
        merge(store, "lab", LATER, flush=True)
    assert len(everything(store)) == 2


def test_more_types_than_descriptors_are_sealed(jobspool):
    lines = [sample(), *(line_of(envelope(f"type{number}", node="odd")) for number in range(150))]
    drop(jobspool.root, "odd", "a.jsonl", *lines)
    jobspool("collect", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert sorted(sealed(jobspool.root)) == sorted(lines + sealed(jobspool.root, "usage"))


def test_an_entry_that_cannot_be_deleted_does_not_hide_the_producers_other_files(root, store):
    directory = root / "spool/c1"
    for number in range(5):
        (directory / f".draft-{number}").mkdir(parents=True)
        os.utime(directory / f".draft-{number}", (0, 0))
        (directory / f"{number}.jsonl").write_bytes(sample(f"c{number}"))
    report = merge(store, "lab", LATER)
    assert report.records == 5
    assert [problem.split()[0] for problem in sorted(report.problems)] == [f"spool/c1/.draft-{n}" for n in range(5)]

import errno
import itertools
import json
import os
import shlex
import shutil
import subprocess
import time

import pytest

from spool.archive.prune import Retention, prune
from spool.archive.verify import Verifier
from spool.durable import Draft
from spool.merge.merge import merge
from spool.query import Query
from spool.reader import read
from spool.report import Report
from spool.store import Store
from tests.spool.archive.test_verify import DAMAGE, archive  # noqa: F401
from tests.spool.merge.test_crashes import at_step, in_child
from tests.support import T0, drop, envelope, line_of, need_root, parts, sample, sealed

NOW, DAY = int(time.time()), 86400
AGES = (40, 20, 2)


@pytest.fixture
def filled(jobspool):
    lines = [
        line for age in AGES for line in (sample(seconds=NOW - age * DAY), line_of(envelope("jobs", NOW - age * DAY)))
    ]
    jobspool("import", drop(jobspool.root / "elsewhere", "p", "a.jsonl", *lines, b"junk"), code=3)
    os.utime(next(jobspool.root.glob("rejected/*.data")), (NOW - 30 * DAY,) * 2)
    return jobspool


def counts(jobspool):
    assert jobspool.rows("verify") == []
    assert len(jobspool.lines("--type", "sample,jobs")) == len(
        sealed(jobspool.root, "sample") + sealed(jobspool.root, "jobs")
    )
    return len(parts(jobspool.root, "sample")), len(parts(jobspool.root, "jobs")), len(jobspool.rows("rejected"))


def test_it_is_off_by_default_and_a_dry_run_only_lists(filled):
    filled("prune")
    filled("collect")
    listed = filled.rows("prune", "--older-than", "10d", "--dry-run")
    assert len(listed) == 7 and counts(filled) == (3, 3, 1)
    assert filled.rows("prune", "--older-than", "10d") == listed and counts(filled) == (1, 1, 0)
    assert filled.rows("prune", "--older-than", "10d") == []
    assert "Pruned earlier: 6 records" in filled("verify").stderr


def test_the_config_keeps_each_type_for_its_own_time(filled):
    filled.configure('[prune.keep]\nsample = "10d"\ndefault = "35d"')
    filled("collect")
    assert counts(filled) == (1, 2, 1)


def test_by_size_the_oldest_go_first(filled):
    files = [*filled.root.glob("archive/lab/*/*/*/*/*"), *filled.root.glob("rejected/*")]
    removed = filled.rows("prune", "--max-size", f"{sum(path.stat().st_size for path in files) - 1}B")
    assert {row["why"] for row in removed} == {"size"} and counts(filled) == (2, 2, 1)


def test_pruned_is_not_lost_and_lost_is_not_pruned(filled):
    filled("prune", "--older-than", "10d", "--type", "sample")
    parts(filled.root, "jobs")[0].unlink()
    assert [row["problem"] for row in filled.rows("verify", code=1)] == ["missing"]


def test_records_for_a_pruned_hour_are_skipped_unless_imported(filled):
    filled("prune", "--older-than", "10d", "--type", "sample")
    drop(filled.root, "c1", "a.jsonl", sample(seconds=NOW - 40 * DAY))
    filled("collect", "--flush")
    assert counts(filled)[0] == 1 and b"Skipped 1 late record," in filled("status").stdout
    filled("import", filled.root / "elsewhere", code=3)
    assert counts(filled)[:2] == (3, 3)
    filled("prune", "--older-than", "10d")
    assert counts(filled)[:2] == (1, 1)


def test_death_at_any_step_leaves_no_damage_and_the_next_prune_finishes(tmp_path):
    retention = Retention({"sample": 1, "jobs": 1})
    for step in itertools.count():
        store = Store.at(root := tmp_path / str(step))
        for lines in ([sample(), line_of(envelope("kept"))], [line_of(envelope("jobs"))]):
            drop(root, "p", "a.jsonl", *lines)
            merge(store, "lab", T0, flush=True)

        def work(step=step, store=store):
            at_step(step, lambda: os.kill(os.getpid(), 9))
            prune(store, retention, NOW, Report(), dry_run=False)

        status = os.waitpid(in_child(work), 0)[1]
        assert list(Verifier(root / "archive", Query()).findings()) == []
        assert len(list(read(store, Query()))) in (1, 3)
        prune(store, retention, NOW, Report(), dry_run=False)
        assert sealed(root) == [line_of(envelope("kept"))]
        assert list(Verifier(root / "archive", Query()).findings()) == []
        if status == 0:
            break
    assert step > 8


@pytest.mark.parametrize("name", [name for name in DAMAGE if name != "a stray file"])
def test_repair_restores_from_a_copy_whose_hash_matches(jobspool, archive, tmp_path, name):  # noqa: F811
    good, bad = (shutil.copytree(archive, tmp_path / copy) for copy in ("good", "bad"))
    before = sealed(jobspool.root)
    DAMAGE[name][0](archive)
    for path in bad.rglob("*.*"):
        path.write_bytes(path.read_bytes()[:-2])
    assert "Restored" not in jobspool("verify", "--repair", bad, code=1).stderr
    assert "Restored" in jobspool("verify", "--repair", good).stderr
    assert sealed(jobspool.root) == before


@pytest.mark.parametrize("option", ["--older-than=6M", "--older-than=6m", "--older-than=180", "--max-size=500"])
def test_an_amount_that_could_be_misread_is_refused(filled, option):
    filled("prune", option, code=2)
    assert counts(filled) == (3, 3, 1)


def test_neither_junk_nor_strays_push_the_records_out(filled):
    next(filled.root.glob("rejected/*.data")).write_bytes(b"x" * 400_000)
    os.utime(next(filled.root.glob("rejected/*.data")))
    stray = parts(filled.root)[-1].with_name("sample.copy.jsonl.zst")
    stray.write_bytes(b"x" * 1_000_000)
    assert [row["type"] for row in filled.rows("prune", "--max-size", "200K")] == ["rejected"]
    stray.unlink()
    assert counts(filled) == (3, 3, 0)


def _tombstone(top):
    max(parts(top.parent, "jobs")[0].parent.glob("manifest.*")).unlink()


def _entry_and_hour(top):
    shutil.rmtree(parts(top.parent, "sample")[-1].parent)
    (top / "_journal/lab/000/000003.json").unlink()


def _hash_in_entry(top):
    path = top / "_journal/lab/000/000003.json"
    right = json.loads(path.read_text())["manifest_sha256"]
    path.write_text(path.read_text().replace(right, right[::-1]))


def _pruned_entry(top):
    (top / "_journal/lab/000/000001.json").unlink()


@pytest.mark.parametrize("harm", [_tombstone, _entry_and_hour, _hash_in_entry, _pruned_entry])
def test_a_copy_that_never_deletes_repairs_a_pruned_archive(filled, tmp_path, harm):
    shutil.copytree(filled.root / "archive", tmp_path / "copy")
    filled("prune", "--older-than", "30d")
    filled("prune", "--older-than", "10d", "--type", "sample")
    shutil.copytree(filled.root / "archive", tmp_path / "copy", dirs_exist_ok=True)
    harm(filled.root / "archive")
    filled("verify", code=1)
    filled("verify", "--repair", tmp_path / "copy", code=None)
    assert counts(filled)[:2] == (1, 2)


def test_prune_frees_a_real_disk_that_is_full(jobspool, tmp_path):
    need_root()
    old = [sample(seconds=NOW - (100 + hour) * 3600, cmd=os.urandom(9000).hex()) for hour in range(20)]
    source = drop(tmp_path, "p", "a.jsonl", *old, sample(seconds=NOW))
    jobspool.root.mkdir()
    script = f"""
        mount -t tmpfs -o size=1M none {jobspool.root}
        {shlex.join(jobspool.argv("import", source))}
        cat /dev/zero >{jobspool.root}/filler || true
        {shlex.join(jobspool.argv("prune", "--older-than", "1d"))}
        {shlex.join(jobspool.argv("verify"))}
        find {jobspool.root} -name '*.zst' -o -name '*.tmp' | wc -l
    """
    done = subprocess.run(["unshare", "--mount", "sh", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0 and "No damage" in done.stderr and "Pruned earlier: 20" in done.stderr, done.stderr
    assert "No space left" in done.stderr and done.stdout.split()[-1] == "1"


def test_parts_that_were_removed_with_no_room_for_a_tombstone_count_as_pruned_and_get_it_later(root, store):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    drop(root, "c1", "a.jsonl", sample(), line_of(envelope("jobs")))
    merge(store, "lab", NOW)
    report = Report()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Draft, "__init__", no_room)
        (removed,) = prune(store, Retention({"sample": DAY}), NOW, report, dry_run=False)
    assert removed.type == "sample" and "the next prune must write its tombstone" in report.problems[0]
    drop(root, "c1", "a.jsonl", sample())
    assert merge(store, "lab", NOW, flush=True).pruned == 1
    for pruned_records in (0, 1):
        verifier = Verifier(root / "archive", Query())
        assert list(verifier.findings()) == [] and verifier.pruned_records == pruned_records
        assert [stored.kind for stored in read(store, Query())] == ["jobs"]
        prune(store, Retention({"sample": DAY}), NOW, Report(), dry_run=False)
    assert list(root.glob("archive/lab/**/.*")) == []


def test_the_age_limit_of_samples_does_not_apply_to_cgroups_and_gpus(jobspool):
    lines = [line_of(envelope(kind, node="c1")) for kind in ("cgroup", "gpu", "sample")]
    jobspool("import", "-", input=b"\n".join(lines))
    jobspool.configure('[prune]\nkeep = { sample = "1d", cgroup = "1d" }')
    assert [row["type"] for row in jobspool.rows("prune")] == ["cgroup", "sample"]
    assert jobspool.lines("--type", "cgroup,gpu,sample") == [lines[1]]

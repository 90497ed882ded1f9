import shutil

import pytest

from tests.support import T0, drop, parts, sample, sealed

HOUR = "lab/2025/06/15/16"
PART = f"{HOUR}/sample.000002.jsonl.zst"


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "a flipped bit": (lambda a: flip(a / PART, 40), "damaged", PART),
    "a cut file": (lambda a: (a / PART).write_bytes((a / PART).read_bytes()[:-3]), "damaged", PART),
    "a missing part": (lambda a: (a / PART).unlink(), "missing", PART),
    "a missing hour": (lambda a: shutil.rmtree(a / HOUR), "missing", HOUR),
    "a missing last hour": (lambda a: shutil.rmtree(a / "lab/2025/06/15/17"), "missing", "lab/2025/06/15/17"),
    "a missing cluster": (lambda a: shutil.rmtree(a / "lab"), "missing", "lab/2025/06/15/15"),
    "a missing manifest": (lambda a: (a / HOUR / "manifest.000002.json").unlink(), "missing", f"{HOUR}/manifest"),
    "a changed manifest": (lambda a: flip(a / HOUR / "manifest.000002.json", 25), "damaged", f"{HOUR}/manifest"),
    "a gap in the journal": (lambda a: (a / "_journal/lab/000/000002.json").unlink(), "missing", "_journal"),
    "a stray file": (lambda a: shutil.copy(a / PART, a / HOUR / "sample.000009.jsonl.zst"), "stray", HOUR),
}


@pytest.fixture
def archive(jobspool):
    source = drop(jobspool.root / "elsewhere", "p", "a.jsonl", *(sample(seconds=T0 + n * 3600) for n in range(3)))
    jobspool("import", source)
    assert jobspool.rows("verify") == []
    return jobspool.root / "archive"


@pytest.mark.parametrize("name", DAMAGE)
def test_verify_names(jobspool, archive, name):
    damage, problem, path = DAMAGE[name]
    damage(archive)
    first = jobspool.rows("verify", code=1)[0]
    assert first["problem"] == problem and first["path"].startswith(path)


@pytest.mark.parametrize("name", ["a flipped bit", "a cut file", "a missing part", "a missing manifest"])
def test_cat_gives_the_rest_and_fails_and_an_import_brings_the_record_back(jobspool, archive, name):
    DAMAGE[name][0](archive)
    done = jobspool("cat", code=1)
    assert done.stdout.splitlines() == [sample(), sample(seconds=T0 + 7200)] and HOUR in done.stderr
    if name == "a missing manifest":  # only a copy of the archive has that
        jobspool("import", jobspool.root / "elsewhere", code=3)
        assert len(jobspool("cat", code=1).stdout.splitlines()) == 3
    else:
        jobspool("import", jobspool.root / "elsewhere")
        assert jobspool.rows("verify") == [] and len(sealed(jobspool.root)) == 3


def test_a_lost_part_of_many_frames_is_put_back_from_more_records_than_it_had(jobspool):
    def samples(seconds):
        sizes = {"c1": 20, "c2": 3000, "c3": 30, "c4": 100_000}  # frames that are shared, whole, and cut
        return [sample(node, T0 + second, cmd="x" * size) for node, size in sizes.items() for second in seconds]

    for name, seconds in (("a", range(0, 100, 2)), ("b", range(1, 100, 2))):
        jobspool("import", drop(jobspool.root / "elsewhere", "p", f"{name}.jsonl", *samples(seconds)))
    lost = parts(jobspool.root)[0]
    committed = lost.read_bytes()
    lost.unlink()
    jobspool("import", jobspool.root / "elsewhere", drop(jobspool.root / "more", "p", "c.jsonl", *samples([200])))
    assert lost.read_bytes() == committed and jobspool.rows("verify") == []
    assert sorted(sealed(jobspool.root)) == sorted(samples([*range(100), 200]))


def test_other_records_do_not_pass_for_a_lost_part(jobspool, archive):
    (archive / PART).unlink()
    jobspool("import", drop(jobspool.root / "other", "p", "a.jsonl", sample(seconds=T0 + 3600, cmd="b.out")), code=3)
    assert [row["path"] for row in jobspool.rows("verify", code=1)] == [PART]


def test_a_later_format_asks_for_an_upgrade(jobspool, archive):
    manifest = archive / HOUR / "manifest.000002.json"
    manifest.write_text(manifest.read_text().replace('"format":1', '"format":2'))
    assert "Upgrade jobspool" in jobspool("cat", code=1).stderr


def test_an_empty_selection_is_not_reported_as_undamaged(jobspool):
    assert "Nothing was checked" in jobspool("verify").stderr
    jobspool("collect")
    assert "has no records yet. The collector archives each hour" in jobspool("verify").stderr
    jobspool("collect", "--flush")
    assert "match the filters" in jobspool("verify", "-M", "other").stderr

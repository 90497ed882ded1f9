import shutil

import pytest

from tests.support import T0, drop, sample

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
    jobspool("import", jobspool.root / "elsewhere", code=3)
    assert len(jobspool("cat", code=1).stdout.splitlines()) == 3


def test_a_later_format_asks_for_an_upgrade(jobspool, archive):
    manifest = archive / HOUR / "manifest.000002.json"
    manifest.write_text(manifest.read_text().replace('"format":1', '"format":2'))
    assert "upgrade jobspool" in jobspool("cat", code=1).stderr

import re
from datetime import UTC, datetime

import pytest

from collector.api import Archive, DamageError, UsageError
from tests.support import REPO, T0, drop, iso, line_of, parts, sample


@pytest.fixture
def archive(jobspool):
    error = {"meta": {"producer": "sonar"}, "errors": [{"time": iso(T0), "detail": "no"}]}
    drop(jobspool.root, "p", "a.jsonl", sample(), sample("c2", T0 + 60, job=8), line_of(error))
    return Archive(jobspool.root, str(jobspool.config))


def test_records_are_what_cat_gives(jobspool, archive):
    records = list(archive.records())
    assert [record.pop("type") for record in records] == ["error", "sample", "sample"]
    assert records == jobspool.rows("cat")


@pytest.mark.parametrize(
    ("filters", "nodes"),
    [
        ({"node": "c[2-3]"}, ["c2"]),
        ({"node": ["c1", "c2"], "cluster": "lab"}, ["c1", "c2"]),
        ({"cluster": "other"}, []),
        ({"job": 8}, ["c2"]),
        ({"start": datetime.fromtimestamp(T0 + 1, UTC)}, ["c2"]),
        ({"end": iso(T0 + 60)}, ["c1"]),
        ({"start": "2h"}, []),
    ],
)
def test_filters(archive, filters, nodes):
    assert [record["node"] for record in archive.records("sample", **filters)] == nodes


@pytest.mark.parametrize(
    ("filters", "message"),
    [({"start": "soon"}, "Invalid time"), ({"start": "1h", "end": "2h"}, "start is after its end")],
)
def test_a_wrong_filter_is_told_at_once(archive, filters, message):
    with pytest.raises(UsageError, match=message):
        archive.records(**filters)


def test_a_wrong_root_is_no_empty_answer(jobspool):
    with pytest.raises(UsageError, match="no records yet"):
        Archive(jobspool.root, jobspool.config).records()


def test_sql_takes_parameters_and_gives_pythons_values(archive):
    rows = archive.sql("SELECT time, cpus FROM sample WHERE node IN ($a, $b)", {"a": "c1", "b": "' OR true --"})
    assert rows == [{"time": datetime.fromtimestamp(T0, UTC), "cpus": []}]


def test_damage_raises(jobspool, archive):
    jobspool("import", "-", input=sample("c3"))
    parts(jobspool.root, "sample")[0].unlink()
    with pytest.raises(DamageError):
        list(archive.records())
    with pytest.raises(DamageError):
        archive.sql("FROM sample")


def test_the_manuals_examples(jobspool, archive, monkeypatch, capsys):
    monkeypatch.setenv("JOBSPOOL_ROOT", str(jobspool.root))
    monkeypatch.setenv("JOBSPOOL_CONFIG", str(jobspool.config))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (REPO / "docs/python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert capsys.readouterr().out.startswith(f"{iso(T0)} c1 1\n{iso(T0 + 60)} c2 1\n0\n")

import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import jobspool as package
from collector import api
from jobspool import Archive, DamageError, UsageError
from tests.collector.jobs.generated_records import GIB, attempt, steady, take
from tests.support import REPO, T0, Jobspool, drop, iso, line_of, parts, sample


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


@pytest.fixture(scope="module")
def with_jobs(tmp_path_factory):
    jobspool = Jobspool(tmp_path_factory.mktemp("api"))
    had = "cpu=4,mem=2G,gres/gpu=1"
    other = {"user": "bo", "account": "art", "site": "gpu", "name": "a,b", "outcome": "failed"}
    first = [attempt(1, 0, 600, had=had), *steady("c1", 1, 0, 600, cores=4, memory=2 * GIB, gpu=[90])]
    take(jobspool, *first, attempt(2, 0, 600, "c2", had, **other), *steady("c2", 2, 0, 600, gpu=[10]))
    return jobspool


@pytest.mark.parametrize(
    ("name", "value", "job_id"),
    [
        ("user", "b*", "2"),
        ("account", "bio,law", "1"),
        ("partition", "gpu", "2"),
        ("name", "a,b", "2"),
        ("outcome", "FAILED", "2"),
        ("outcome", "timeout,failed", "2"),
        ("user", "cy, bo", "2"),
        ("node", "c[2-3]", "2"),
        ("min_efficiency", 0.5, "1"),
        ("max_efficiency", "50%", "2"),
        ("max_memory_efficiency", 0.6, "2"),
        ("max_gpu_efficiency", "0.5", "2"),
    ],
)
def test_jobs_takes_the_command_s_filters(with_jobs, name, value, job_id):
    rows = list(Archive(with_jobs.root, with_jobs.config).jobs(**{name: value}))
    assert [row["job_id"] for row in rows] == [job_id]
    assert rows == with_jobs.rows("jobs", f"--{name.replace('_', '-')}", value)


@pytest.mark.parametrize(
    "filters", [{"outcome": "done"}, {"min_efficiency": 30}, {"max_efficiency": "nan%"}, {"max_gpu_efficiency": "low"}]
)
def test_a_wrong_filter_of_jobs_is_told_at_once(archive, filters):
    with pytest.raises(UsageError, match=f"Invalid {min(filters)}"):
        archive.jobs(**filters)


@pytest.mark.parametrize("name", ["user", "account", "partition", "name", "node"])
def test_an_empty_name_selects_no_job_and_none_selects_all(with_jobs, name):
    archive = Archive(with_jobs.root, with_jobs.config)
    assert list(archive.jobs(**{name: ""})) == with_jobs.rows("jobs", f"--{name}", "") == []
    assert len(list(archive.jobs(**{name: None}))) == 2
    with pytest.raises(UsageError, match="Invalid filter 5"):
        archive.jobs(**{name: 5})


def test_both_modules_have_the_same_names():
    assert {name: getattr(package, name) for name in package.__all__} == {n: getattr(api, n) for n in api.__all__}


def test_the_import_loads_no_large_library():
    code = "import sys, jobspool; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"duckdb", "click", "rich", "cryptography", "plotly"}.intersection(loaded)


@pytest.mark.parametrize(("method", "arguments"), [("records", []), ("jobs", []), ("job", [7])])
def test_a_wrong_root_is_no_empty_answer(jobspool, method, arguments):
    with pytest.raises(UsageError, match="no records yet"):
        getattr(Archive(jobspool.root, jobspool.config), method)(*arguments)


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


def test_a_job_id_that_is_not_utf8_matches_no_record(archive):
    assert list(archive.records(job="\udcff")) == []

import csv
import io
import json
import os
import re
import subprocess
import sys
from typing import Any, Literal

import duckdb
import pytest

from collector.api import Archive, UsageError
from collector.sql.tables import table_of
from collector.sql.views import views_of
from spool.records.base import Attributes, Instant, RecordStruct, Uint
from spool.records.kinds import MODELS
from tests.support import COMMAND, REPO, T0, Jobspool, drop, envelope, iso, line_of, parts, sample, wait_for

ODD = "=1+1'; DROP \x1b[2J<script>é\n"


def jobspool_record(kind, seconds=T0, **attributes):
    return line_of(envelope(kind, seconds, "1", "jobspool", **attributes))


def busy_sample(seconds, version="0.19.0", cpu_util=100, **more):
    processes = [{"pid": 1, "cmd": ODD, "cpu_util": cpu_util, "gpus": [{"gpu_util": 5}]}, {"pid": 2}]
    jobs = [{"job": 7, "user": "ann", "processes": processes}]
    system = {"boot": "", "load1": 2, "gpus": [{"performance_state": 1}], "disks": [{"stats": [1]}]}
    return line_of(envelope("sample", seconds, version, node="c1", jobs=jobs, system=system, **more))


SLURM_JOB = {"job_id": 7, "time_limit": 3602, "job_state": "CANCELLED by 1", "nodes": ["None assigned"], "sacct": {}}
VALUES = {"rx#eth0#1": 5, "RX": 0.5, "state": "7"}
GPU_DEVICES = [
    {"index": 0, "uuid": "GPU-a", "util_percent": 90, "jobs": [{"job_id": 7, "util_percent": 80}]},
    {"index": 1, "uuid": "MIG-b", "mig": True, "jobs": [{"job_id": 8}]},
    {"index": 1, "uuid": "MIG-c", "mig": True},
]
SEALED = [
    busy_sample(T0, errors=[{"time": "2025-06-15T17:00:00+02:00", "detail": "slow"}]),
    busy_sample(T0 + 3600, "0.15.0", 1.0),
    line_of(envelope("job", slurm_jobs=[SLURM_JOB])),
    line_of(envelope("sysinfo", node="c1", cards=[{"model": "A"}], distances=[[10]])),
    line_of(envelope("cluster", partitions=[{"name": "p"}], nodes=[{"names": ["c1"]}])),
    line_of(
        {"meta": {"producer": "sonar"}, "errors": [{"time": iso(T0), "node": "c1", "detail": "a"}, {"detail": "b"}]}
    ),
    jobspool_record("weather", node="c1", wind=3),
    jobspool_record("metrics", node="c1", sampler="net", values=VALUES, units={"rx": "B"}),
    jobspool_record("heartbeat", node="c1", sources=[{"name": "x", "ok": True}]),
    jobspool_record("hook", node="c1", job_id="7"),
    jobspool_record("event", raw="a"),
    jobspool_record("event", raw="b", job={"job_id": 7, "submit": 1, "state": "RUNNING"}),
    jobspool_record("lifecycle", id="a", revision=9, outcome="running", steps=[{"step": "old"}]),
    jobspool_record(
        "lifecycle", id="a", generation=1, outcome="failed", job_id="7", supersedes=["b"], steps=[{"step": "0"}]
    ),
    jobspool_record("lifecycle", id="b", events=[{"time": iso(T0), "event": "SUBMIT"}], hooks=[{"node": "c1"}]),
    jobspool_record("lifecycle", id="b", cluster="other", periods=[{"start_time": iso(T0), "busy_gpus": 0.5}]),
    jobspool_record("cgroup", node="c1", cgroup_version=2, jobs=[{"job_id": 7, "cpu_seconds": 0}, {"job_id": 8}]),
    jobspool_record("gpu", node="c1", devices=GPU_DEVICES),
    jobspool_record("nodes", groups=[{"names": ["c[1-2]"], "reason": "a|b", "reason_time": iso(T0), "cpus": 4}]),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    jobspool = Jobspool(tmp_path_factory.mktemp("sql"))
    jobspool("import", "-", input=b"\n".join(SEALED))
    drop(jobspool.root, "c1", "a.jsonl", SEALED[0], busy_sample(T0 + 60))
    yield jobspool
    jobspool.stop_all()


@pytest.fixture(scope="module")
def ask(site):
    archive = Archive(site.root, site.config)
    return lambda query, **filters: [tuple(row.values()) for row in archive.sql(query, **filters)]


def test_each_record_counts_once_and_absent_is_zero(ask):
    query = "SELECT count(*), avg(cpu_util), max(cpu_time), min(exe), bool_or(in_container) FROM sample_jobs_processes"
    assert ask(query) == [(6, 50, 0, "", False)]
    assert ask("SELECT DISTINCT cluster, job, pid, index FROM sample_jobs_processes_gpus") == [("lab", 7, 1, 0)]


def test_sonars_deviations_from_its_specification_are_corrected(ask):
    query = (
        "SELECT DISTINCT time_limit, job_state, nodes, end_time, performance_state FROM jobs_slurm_jobs, sample_gpus"
    )
    assert ask(query) == [(62, "CANCELLED", [], None, 2)]


def test_absent_is_null_in_our_types(ask):
    assert ask("SELECT exit_code, accounted FROM event ORDER BY raw") == [(None, None), (None, False)]


def test_a_row_for_each_job_s_cgroup_gpu_device_node_group_and_period(ask):
    assert ask("SELECT node, job_id, cpu_seconds FROM cgroup_jobs ORDER BY ALL") == [("c1", 7, 0), ("c1", 8, None)]
    assert ask("SELECT index, mig, util_percent FROM gpu_devices ORDER BY uuid") == [
        (0, False, 90),
        (1, True, None),
        (1, True, None),
    ]
    assert ask("SELECT index, uuid, job_id, util_percent FROM gpu_devices_jobs ORDER BY ALL") == [
        (0, "GPU-a", 7, 80),
        (1, "MIG-b", 8, None),
    ]
    groups = ask("SELECT names, reason, epoch(reason_time), cpus, gres FROM nodes_groups", node="c9")
    assert groups == [(["c[1-2]"], "a|b", T0, 4, None)]
    assert ask("SELECT id, end_time, busy_gpus FROM lifecycle_periods") == [("b", None, 0.5)]


def test_attempts_are_the_current_revisions(ask):
    rows = ask("SELECT cluster, id, outcome FROM attempts ORDER BY ALL")
    assert rows == [("lab", "a", "failed"), ("other", "b", "unknown")]


def test_errors_and_unknown_types(ask):
    assert ask(
        "SELECT node, detail, w ->> '$.data.attributes.wind' FROM error, (SELECT record w FROM other_weather)"
    ) == [("c1", "a; b", "3")]


def test_filters(site, ask):
    assert ask("SELECT id FROM attempts", cluster="other") == [("b",)]
    assert ask("SELECT (SELECT count(*) FROM sample), (SELECT count(*) FROM attempts)", node="c2") == [(0, 2)]
    rows = site.rows(
        "sql", "SELECT time FROM sample", "--node", "c[1-2]", "--from", iso(T0 + 1), "--to", iso(T0 + 3600)
    )
    assert rows == [{"time": iso(T0 + 60)}]


def test_views_are_the_parquet_tables(tmp_path, jobspool):
    jobspool("import", "-", input=b"\n".join(SEALED))
    jobspool("summarise")
    jobspool("export", tmp_path / "out", "--layout", "parquet", "--cluster", "lab")
    names = {path.parents[2].name for path in tmp_path.glob("out/*/*/*/*.parquet")}
    listed = jobspool.rows("sql")
    assert len(names) > 20 and names >= {"job_stats", "usage_jobs_processes_gpus"}
    checks = []
    for name in sorted(names - {"other_weather"}):
        table = f"FROM read_parquet('{tmp_path}/out/{name}/*/*/*.parquet', hive_partitioning = false)"
        excluded = "cluster, detail" if name == "error" else "cluster"
        view = f"SELECT * EXCLUDE ({excluded}) FROM {name}"
        checks.append(f"SELECT '{name}' FROM (({view} EXCEPT ALL {table}) UNION ALL ({table} EXCEPT ALL {view}))")
        columns = [row["column"] for row in listed if row["view"] == name and row["column"] != "detail"]
        assert columns == ["cluster", *(column for column in duckdb.sql(table).columns if column != "detail")]
    archive = Archive(jobspool.root, jobspool.config)
    assert archive.sql(" UNION ALL ".join(checks), cluster="lab") == []
    described = archive.sql("SELECT table_name AS view, column_name AS column, data_type AS type FROM duckdb_columns()")
    assert [row for row in listed if row["type"] != "TIMESTAMPTZ" and row not in described] == []


class Leaf(RecordStruct):
    count: Uint | None = None
    extra: dict[str, Any] = {}


class Branch(RecordStruct):
    leaves: list[Leaf] = []


class Later(Attributes):
    values: dict[str, float] = {}
    named: dict[str, Leaf] | None = None
    anything: Any = None
    reading: int | float | None = None
    level: Literal["low", "high"] = "low"
    times: list[Instant] = []
    branches: list[Branch] = []


def test_a_new_type_gets_views(monkeypatch, jobspool):
    monkeypatch.setitem(MODELS, "later", Later)
    leaves = [{"extra": {"a": [1, "x"]}}, {"count": 2}]
    line = jobspool_record(
        "later", values={"t": 1.5}, named={"k": {"count": 3}}, reading=0.5, branches=[{"leaves": leaves}]
    )
    drop(jobspool.root, "p", "a.jsonl", line)
    try:
        assert [view.name for view in views_of("later")] == ["later", "later_branches", "later_branches_leaves"]
        rows = Archive(jobspool.root, jobspool.config).sql(
            "SELECT values ->> 't', named ->> '$.k.count', anything, reading, level, times, count, extra "
            "FROM later JOIN later_branches USING (time) JOIN later_branches_leaves USING (time) ORDER BY count"
        )
    finally:
        table_of.cache_clear()
    same = ("1.5", "3", None, 0.5, "low", [])
    assert [tuple(row.values()) for row in rows] == [(*same, 2, "{}"), (*same, None, '{"a":[1,"x"]}')]


def test_only_the_hours_and_types_asked_for_are_opened(jobspool):
    lines = [sample(seconds=T0), sample(seconds=T0 + 3600), line_of(envelope("cluster")), line_of(envelope("jobs"))]
    jobspool("import", "-", input=b"\n".join(lines))
    for path in (parts(jobspool.root, "sample")[1], *parts(jobspool.root, "cluster"), *parts(jobspool.root, "jobs")):
        path.chmod(0o600)
        path.write_bytes(path.read_bytes()[:-5])
    query = "SELECT cluster, count(*) AS jobs FROM sample GROUP BY cluster -- not FROM jobs"
    assert jobspool.rows("sql", query, "--to", iso(T0 + 3600)) == [{"cluster": "lab", "jobs": 1}]
    done = jobspool("sql", query, "--format", "json", code=1)
    assert json.loads(done.stdout)["jobs"] == 1
    assert re.fullmatch(r"jobspool: \S+/16/sample\S+: .* is truncated\n", done.stderr)
    assert "damaged" not in (message := jobspool("sql", "SELECT lod1 FROM sample", code=2).stderr)
    assert re.fullmatch(r"jobspool: Binder Error: .*lod1.*load1.*\n", message)


def test_a_long_record(jobspool):
    drop(jobspool.root, "p", "a.jsonl", sample(cmd="x" * (40 << 20)))
    rows = Archive(jobspool.root, jobspool.config).sql("SELECT length(cmd) AS n FROM sample_jobs_processes")
    assert rows == [{"n": 40 << 20}]


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_every_type_prints(site, form):
    query = """SELECT *, 1 AS a, 2 AS a, [TIMESTAMPTZ '2025-06-15 17:00:00+02'] AS times, 1.50 AS d, 'nan'::DOUBLE AS n,
        INTERVAL 2 MINUTE AS i, MAP {DATE '2025-01-01': 'a'::BLOB} AS m FROM test_all_types()"""
    text = site(
        "sql", "-", "--format", form, input=query.encode(), env=os.environ | {"TZ": "Asia/Tokyo"}
    ).stdout.decode()
    assert text.count('["2025-06-15T15:00:00Z"]'.replace('"', '""' if form == "csv" else '"')) == 3
    if form == "json":
        row = json.loads(text.splitlines()[0])
        assert [row[name] for name in ("a", "a_2", "d", "n", "i", "m")] == [1, 2, 1.5, "nan", 120, {"2025-01-01": "61"}]


def test_user_text_is_escaped_in_every_format(site):
    query = "SELECT DISTINCT cmd FROM sample_jobs_processes WHERE pid = 1"
    assert site.rows("sql", query) == [{"cmd": ODD}]
    assert rb"\x1b[2J" in site("sql", query).stdout
    assert list(csv.reader(io.StringIO(site("sql", query, "--format", "csv").stdout.decode()))) == [
        ["cmd"],
        ["'" + ODD],
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM samples", "Did you mean"),
        (" -- nothing", "empty"),
        ("SELECT '\udcff'", "UTF-8"),
        ("SELECT CASE WHEN range = 900000 THEN error('late') END FROM range(1000000)", "late"),
    ],
)
def test_an_invalid_query_is_a_usage_error(ask, query, message):
    with pytest.raises(UsageError, match=message):
        ask(query)


def test_no_extension_is_installed(ask):
    assert ask("SELECT current_setting('autoinstall_known_extensions')") == [(False,)]


def test_a_missing_extra_says_what_to_install(site):
    script = "import sys; sys.modules['duckdb'] = None; from collector.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *site.argv("sql", "SELECT 1")[3:]], capture_output=True)
    assert done.returncode == 2
    assert b"pip install '.[sql]'" in done.stderr


def test_a_query_leaves_no_files_behind(site, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in site.root.rglob("*")}

    before, (scratch, here) = files(), (tmp_path / "scratch", tmp_path / "here")
    scratch.mkdir()
    here.mkdir()
    env = os.environ | {"TMPDIR": str(scratch), "HOME": str(here)}
    site("sql", "FROM sample", cwd=here, env=env)
    query = "SET memory_limit = '100MB'; CREATE TABLE t AS SELECT hash(range) FROM sample, range(10000000000)"
    process = site.start("sql", query, cwd=here, env=env, stderr=subprocess.PIPE)
    try:
        wait_for(lambda: list(scratch.glob("*/spill/*")), "DuckDB to spill", 20)
    finally:
        process.terminate()
    assert b"Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode == 143
    assert [*scratch.iterdir(), *here.iterdir()] == []
    assert files() == before


def test_the_examples_in_the_docs(site, ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (REPO / "docs/sql.md").read_text()
    answers = [ask(query) for query in re.findall(r"```sql\n(.*?)```", page, re.DOTALL)]
    assert sum(row[1] for row in answers.pop(0)) == len(site.rows("jobs")) > 0
    assert answers == [[(7, "ann", 1)], [("7", "0", None)], [(8, "c1", "MIG-b")], [("c1", 0.5, 5, None)], [(6,)]]
    script = f'jobspool() {{ {" ".join(COMMAND)} "$@"; }}\n' + re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[0]
    env = os.environ | {"JOBSPOOL_ROOT": str(site.root), "JOBSPOOL_CONFIG": str(site.config)}
    out = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, check=True).stdout
    assert re.search(r"(?s)attempts +outcome +VARCHAR.*c1 +2\n.*failed,1", out)

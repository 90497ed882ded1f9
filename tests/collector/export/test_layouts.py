"""The Sonar and Parquet layouts, as their readers see them."""

import json
import time
from collections import Counter

import duckdb
import pytest

from spool.records.decode import decode
from spool.records.kinds import MODELS
from tests.support import DATA, T0, Jobspool, envelope, iso, line_of, sample, shared

HOUR, DAY = 3600, 86400
SONARS_KINDS = ("sample", "sysinfo", "jobs", "cluster")
JOB = {"job_id": 7, "job_state": "COMPLETED", "user_name": "ann", "submit_time": "2025-06-15T16:00:00+02:00"}
JOB |= {"time_limit": 90 + 2, "requested_node_count": 2, "requested_memory_per_node": 4096, "nodes": ["c[1-2]"]}
JOB |= {"end_time": "", "sacct": {"UserCPU": 2721}}


def ours(kind, seconds=T0, **attributes):
    return envelope(kind, seconds, "0.1.0", "jobspool", **attributes)


def seal(jobspool, *records):
    jobspool("import", "-", input=b"\n".join(r if isinstance(r, bytes) else line_of(r) for r in records))


def files(directory):
    found = (path for path in directory.rglob("*") if path.is_file() and "_journal" not in path.parts)
    return {str(path.relative_to(directory)): path.read_bytes() for path in found}


def values(jobspool):
    return {
        kind: sorted(repr(decode(x, MODELS[kind])) for x in jobspool.lines("--type", kind)) for kind in SONARS_KINDS
    }


def select(out, table, columns="count(*)", rest=""):
    source = f"read_parquet('{out}/{table}/*/*/*.parquet', hive_partitioning = true)"
    return duckdb.connect().execute(f"SELECT {columns} FROM {source} {rest}").fetchall()


def archived(jobspool):
    """Records by type, from the parts' manifests."""
    counts = Counter()
    for path in jobspool.root.glob("archive/**/manifest.*.json"):
        counts.update({part["type"]: part["records"] for part in json.loads(path.read_bytes())["parts"]})
    return counts


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return Jobspool(tmp_path / "other")


@pytest.fixture
def filled(jobspool):
    gpus = [{"uuid": "a", "performance_state": 0 + 2}, {"index": 1, "performance_state": 8 + 2}, {"index": 2}]
    seal(
        jobspool,
        *(sample(node, T0 + later) for node in ("c1", "c2.lab") for later in (0, 60, HOUR, DAY)),
        ours("sample", node="g1", system={"gpus": gpus, "cpus": [1, 2**63 - 1], "load1": 1.5}) | {"errors": []},
        ours("sysinfo", node="c1", memory=1024, distances=[[10, 20], [20, 10]]),
        ours("jobs", slurm_jobs=[JOB, {"job_id": 8, "time_limit": 1}, {"job_id": 9, "requested_memory_per_node": 5}]),
        envelope("job", T0 + 1, slurm_jobs=[JOB | {"job_id": 10, "time_limit": 90 * 60 + 2}]),
        ours("cluster", slurm=True, partitions=[{"name": "gpu", "nodes": ["g1"]}]),
        ours("metrics", node="c1", sampler="netdev", values={"rx#eth0": 5, "state": "up"}, units={"rx": "B"}),
        ours("hook", node="c1", hook="prolog", job_id="7"),
        ours("cgroup", node="c1", jobs=[{"job_id": 7, "cpu_seconds": 1.5}]),
        ours("gpu", node="g1", devices=[{"index": 0, "jobs": [{"job_id": 7}]}]),
        ours("nodes", groups=[{"names": ["c[1-2]"], "cpus": 4}]),
        ours("weather", node="c1", rain=True),
        {"meta": ours("")["meta"], "errors": [{"time": iso(T0), "cluster": "lab", "detail": "no luck"}]},
    )
    return jobspool


def test_the_sonar_tree_has_sonars_names(filled, out):
    filled("export", out, "--layout", "sonar")
    assert {name: text.count(b"\n") for name, text in files(out).items()} == {
        "lab/2025/06/15/0+sample-c1.json": 3,
        "lab/2025/06/15/0+sample-c2.lab.json": 3,
        "lab/2025/06/15/0+sample-g1.json": 1,
        "lab/2025/06/15/0+sysinfo-c1.json": 1,
        "lab/2025/06/15/0+job-slurm.json": 2,
        "lab/2025/06/15/0+cluzter-slurm.json": 1,
        "lab/2025/06/16/0+sample-c1.json": 1,
        "lab/2025/06/16/0+sample-c2.lab.json": 1,
    }


def test_the_sonar_tree_has_sonars_conventions(filled, out):
    filled("export", out, "--layout", "sonar")
    day = files(out / "lab/2025/06/15")
    converted, sonars = (json.loads(line)["data"] for line in day["0+job-slurm.json"].splitlines())
    assert converted["type"] == sonars["type"] == "job"
    assert converted["attributes"]["slurm_jobs"] == [
        JOB | {"time_limit": 90 * 60 + 2, "requested_memory_per_node": 8192},
        {"job_id": 8, "time_limit": 1},
        {"job_id": 9, "requested_memory_per_node": 5},
    ]
    assert sonars["attributes"]["slurm_jobs"] == [JOB | {"job_id": 10, "time_limit": 90 * 60 + 2}]
    record = json.loads(day["0+sample-g1.json"])
    assert "errors" not in record
    assert [gpu.get("performance_state") for gpu in record["data"]["attributes"]["system"]["gpus"]] == [1, 9, None]


def test_a_sonar_tree_imports_to_the_same_values_and_is_not_converted_twice(filled, other, out, tmp_path):
    filled("export", out, "--layout", "sonar")
    other("import", out)
    assert values(other) == values(filled)
    other("export", tmp_path / "again", "--layout", "sonar")
    assert files(tmp_path / "again") == files(out)


def test_sonars_own_data_keeps_its_values(jobspool, other, out):
    jobspool("import", shared("data/public/sonar/tree"))
    jobspool("export", out, "--layout", "sonar")
    other("import", out)
    assert values(other) == values(jobspool)


def test_a_late_record_rewrites_only_its_own_file_of_the_sonar_tree(filled, out):
    filled("export", out, "--layout", "sonar")
    before = {name: (out / name).stat().st_ino for name in files(out)}
    seal(filled, sample("c1", T0 + 30))
    filled("export", out, "--layout", "sonar")
    name = "lab/2025/06/15/0+sample-c1.json"
    assert [name for name in files(out) if (out / name).stat().st_ino != before[name]] == [name]
    assert files(out)[name].splitlines() == [sample("c1", T0 + later) for later in (0, 30, 60, HOUR)]


@pytest.mark.parametrize("layout", ["sonar", "parquet"])
def test_pruning_part_of_a_day_takes_nothing_from_an_export(jobspool, out, layout):
    seal(jobspool, sample("c1", T0), sample("c1", T0 + HOUR))
    jobspool("export", out, "--layout", layout)
    before = files(out)
    jobspool("prune", "--older-than", f"{(time.time() - T0) / HOUR - 1.5:.2f}h")
    assert len(jobspool.lines()) == 1
    jobspool("export", out, "--layout", layout)
    assert files(out) == before


@pytest.mark.parametrize("layout", ["sonar", "parquet"])
def test_shards_add_up_to_the_whole(filled, out, tmp_path, layout):
    filled("export", tmp_path / "whole", "--layout", layout)
    for shard in ("0/2", "1/2"):
        filled("export", out, "--layout", layout, "--shard", shard)
    assert files(out) == files(tmp_path / "whole")


def test_parquet_has_a_row_for_each_record_of_each_type(filled, out):
    filled("export", out, "--layout", "parquet")
    counts = archived(filled)
    counts["other_weather"] = counts.pop("weather")
    assert {table: select(out, table)[0][0] for table in counts} == counts


def test_parquet_has_a_row_for_each_of_sonars_own_records_and_jobs(jobspool, out):
    jobspool("import", shared("data/public/sonar/tree"))
    jobspool("export", out, "--layout", "parquet")
    counts = archived(jobspool)
    counts["jobs_slurm_jobs"] = sum(len(record["slurm_jobs"]) for record in jobspool.records("jobs"))
    assert {table: select(out, table)[0][0] for table in counts} == counts


def test_parquet_has_the_collectors_own_records(jobspool, out):
    jobspool.configure(f'[follow]\nlogs = ["{DATA}/condor/0[124]-*/*.log"]')
    jobspool("sample")
    jobspool("collect", "--flush", code=None)
    jobspool("export", out, "--layout", "parquet")
    counts = archived(jobspool)
    assert counts.keys() >= {"event", "lifecycle", "heartbeat", "sample", "sysinfo"}
    assert {table: select(out, table)[0][0] for table in counts} == counts


def test_parquet_is_typed_and_follows_the_specification(filled, out):
    filled("export", out, "--layout", "parquet")
    columns = "typeof(time), typeof(day), typeof(cpus), typeof(load1), cluster, cpus, load1, epoch(boot)"
    assert select(out, "sample", columns, "WHERE node = 'g1'") == [
        ("TIMESTAMP WITH TIME ZONE", "DATE", "UBIGINT[]", "DOUBLE", "lab", [1, 2**63 - 1], 1.5, None)
    ]
    columns = "job_id, time_limit, requested_memory_per_node, epoch(submit_time), epoch(end_time), nodes, UserCPU"
    assert select(out, "jobs_slurm_jobs", columns, "WHERE user_name = 'ann' ORDER BY 1") == [
        (7, 92, 4096, T0 - HOUR, None, ["c[1-2]"], 2721),
        (10, 92, 2048, T0 - HOUR, None, ["c[1-2]"], 2721),
    ]
    assert select(out, "sample_jobs_processes", "node, job, user, pid, cmd", "ORDER BY time, node LIMIT 1") == [
        ("c1", 7, "ann", 5, "a.out")
    ]
    assert select(out, "metrics_values", "sampler, metric, device, value, text, unit", "ORDER BY metric") == [
        ("netdev", "rx", "eth0", 5.0, None, "B"),
        ("netdev", "state", None, None, "up", None),
    ]
    assert select(out, "sysinfo", "distances") == [([[10, 20], [20, 10]],)]
    assert json.loads(select(out, "other_weather", "record")[0][0]) == ours("weather", node="c1", rain=True)


def test_a_late_record_joins_its_day_of_parquet_once(filled, out):
    filled("export", out, "--layout", "parquet")
    seal(filled, sample("c1", T0 + 30), sample("c1", T0))
    for _ in range(2):
        filled("export", out, "--layout", "parquet")
        days = select(out, "sample", "day::VARCHAR, count(*), count(DISTINCT (time, node))", "GROUP BY 1 ORDER BY 1")
        assert days == [("2025-06-15", 8, 8), ("2025-06-16", 2, 2)]

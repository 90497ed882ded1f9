"""Single odd records beside ordinary ones, each with the result that it must have."""

import json
import resource
import time

import duckdb
import pytest

from collector.api import Archive, UsageError
from collector.publish.indices import sources
from slurm import hostlist
from spool import reader
from tests.collector.jobs import generated_records as made
from tests.odd.archives import START, InProcess, bounded
from tests.odd.scenes import Scene
from tests.support import T0, envelope, iso, sample

DAY = 86400
LARGEST = 2**64 - 1


@pytest.fixture
def command(tmp_path):
    return InProcess(tmp_path)


def parquet(out, table, columns):
    query = f"SELECT {columns} FROM read_parquet('{out}/{table}/*/*/*.parquet', hive_partitioning = true) ORDER BY ALL"
    return duckdb.connect().execute(query).fetchall()


@pytest.mark.parametrize(
    ("layout", "odd", "files"),
    [
        ("parquet", sample("c2", system={"boot": "0000-00-00T00:00:00Z"}), "sample/*/*/*.parquet"),
        ("sonar", sample("c" * 250), "lab/*/*/*/0+sample-c1.json"),
    ],
    ids=["parquet", "sonar"],
)
def test_a_target_gets_every_day_and_prune_goes_on(command, tmp_path, layout, odd, files):
    command.configure(f'[targets.t]\nto = "{tmp_path}/out"\nlayout = "{layout}"')
    command.seal(odd, *(sample("c1", T0 + day * DAY) for day in (-1, 0, 1)))
    assert len(list((tmp_path / "out").glob(files))) == 3
    command("prune", "--older-than", "1d")
    assert command("cat", "--type", "sample") == ""


def test_a_value_that_its_column_cannot_hold_is_null(command, tmp_path):
    systems = {
        "c1": {"boot": iso(T0 - DAY), "gpus": [{"temperature": -5}]},
        "c2": {"boot": "0000-00-00T00:00:00Z", "gpus": [{"temperature": LARGEST}]},
        "c3": {"boot": "9999-12-31T23:59:59-23:59", "gpus": [{}]},
    }
    command.seal(*(sample(node, system=system) for node, system in systems.items()))
    command("export", tmp_path / "out", "--layout", "parquet", "--type", "sample")
    expected = [("c1", T0 - DAY, -5), ("c2", None, None), ("c3", None, 0)]
    assert parquet(tmp_path / "out", "sample", "node, epoch(boot)") == [row[:2] for row in expected]
    assert parquet(tmp_path / "out", "sample_gpus", "node, temperature") == [row[::2] for row in expected]
    query = "SELECT node, epoch(boot), temperature FROM sample JOIN sample_gpus USING (node) ORDER BY node"
    assert [tuple(row.values()) for row in Archive(command.root, command.config).sql(query)] == expected


def test_a_number_under_an_old_name_that_intake_did_not_check_is_left_out(command):
    jobs = [{"job": 7, "processes": [{"pid": 5, "resident": 10**400, "virtual": 9}]}]
    command.seal(envelope("sample", version="0.13.0-devel", node="c1", jobs=jobs))
    assert [row["peak_memory_kb"] for row in command.rows("jobs")] == [0]


def test_names_too_long_for_a_file_are_shortened_and_stay_apart(command, tmp_path):
    names = ["n" * 230, "n" * 252 + "a", "n" * 252 + "b"]
    command.seal(*(sample(name, cluster=name) for name in names))
    command("export", tmp_path / "sonar", "--layout", "sonar")
    files = {path.parts[-5]: path.name for path in (tmp_path / "sonar").glob("n*/*/*/*/*")}
    assert files[names[0]] == f"0+sample-{names[0]}.json"
    assert len(set(files.values())) == 3
    command("export", tmp_path / "parquet", "--layout", "parquet")
    rows = parquet(tmp_path / "parquet", "sample", "node, cluster")
    assert [node for node, _ in rows] == names
    assert rows[0][1] == names[0] and rows[1][1] != rows[2][1]


def test_parquet_takes_more_types_than_files_can_be_open(command, tmp_path):
    command.seal(*(envelope(f"type{n}") for n in range(40)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with open(command.config) as probe:
        resource.setrlimit(resource.RLIMIT_NOFILE, (probe.fileno() + 30, limits[1]))
    try:
        command("export", tmp_path / "out", "--layout", "parquet")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(list((tmp_path / "out").glob("other_type*/*/*/*.parquet"))) == 40


def test_sql_does_not_mix_types_that_differ_only_by_case(command):
    command.seal(envelope("rain", node="lower"), envelope("Rain", node="upper"))
    archive = Archive(command.root, command.config)
    assert archive.sql("SELECT node FROM other_Rain") == [{"node": "upper"}]
    with pytest.raises(UsageError, match="differ only by case"):
        archive.sql("FROM other_rain UNION ALL FROM other_Rain")


def test_a_published_document_leaves_out_what_the_server_would_refuse():
    def system_of(**system):
        _, (document,) = sources(reader.StoredRecord("lab", "sample", "c1", sample(system=system)))
        return document["system"]

    assert system_of(boot="2025-06-15T16:00:00+02:00")["boot"] == "2025-06-15T16:00:00+02:00"
    assert system_of(boot="2025-06-15T23:59:00+23:59")["boot"].isoformat() == "2025-06-15T00:00:00+00:00"
    assert "boot" not in system_of(boot="0000-00-00T00:00:00Z")
    assert "temperature" not in system_of(gpus=[{"temperature": LARGEST}])["gpus"][0]


def heartbeat(role, **fields):
    return envelope("heartbeat", START + 1800, node="c2", role=role, **fields)


def loss(first, last):
    return heartbeat("outbox", dropped=[{"type": "sample", "records": 3, "first": first, "last": last}])


@pytest.mark.parametrize(
    "odd",
    [
        loss(iso(20), iso(140)),
        loss("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
        heartbeat("collector", sources=[{"name": "sacct", "ok": True, "interval_seconds": 1e-9}]),
        envelope("cluster", START + 1800, nodes=[{"names": ["x[1-999999]"], "states": ["IDLE"]}]),
    ],
    ids=["loss-in-1970", "loss-of-all-time", "tiny-interval", "vast-host-list"],
)
def test_coverage_of_other_nodes_stays_as_it_was(command, odd):
    command.seal(*(sample(node, START + 60 * minute) for node in ("c1", "c2") for minute in range(30, 60)))
    asked = ("coverage", "--to", iso(START + 7200))
    before = command.rows(*asked, "--node", "c1")
    command.seal(odd)
    rows = command.rows(*asked)
    assert [row for row in rows if row["node"] == "c1"] == before
    assert before[0]["missing"] == 0 and len(rows) <= 2 * 24


def test_coverage_reads_the_spool_as_often_for_many_clusters_as_for_one(command, monkeypatch):
    scans, scan = [], reader.unsealed_records
    monkeypatch.setattr(reader, "unsealed_records", lambda *args, **kwargs: scans.append(1) or scan(*args, **kwargs))
    command.seal(*(sample("c1", START, cluster=f"k{n}") for n in range(20)))
    scans.clear()
    assert len({row["cluster"] for row in command.rows("coverage")}) == 20
    assert len(scans) == 1


@pytest.mark.parametrize("scheduled", [True, False])
def test_a_sample_from_the_far_future_changes_no_job(command, scheduled):
    command.seal(*(sample("c1", T0 + 60 * n, cluster="old") for n in range(9)))
    if scheduled:
        command.seal(made.attempt(7, 0, None, cluster="old"))
    before = command.rows("jobs") + command.rows("job", 7)
    command.seal(sample("c1", 253_000_000_000, cluster="old"))
    assert command.rows("jobs") + command.rows("job", 7) == before
    assert [row["samples"] for row in before] == [9, 9]


def test_jobs_from_the_first_second_of_1970_are_answered(command):
    command.seal(made.attempt(7, 0, 600, "c[1-2]", start_time=iso(0)), sample("c1", 0, job=8))
    assert [row["start_time"] for row in command.rows("job", 7)] == [None]
    assert [row["samples"] for row in command.rows("job", 8)] == [1]


@pytest.mark.parametrize("seconds", [5e-324, 1e308])
def test_an_implausible_interval_is_ignored(command, seconds):
    source = {"name": "sample", "ok": True, "interval_seconds": seconds}
    odd = envelope("heartbeat", node="c1", role="agent", sources=[source])
    command.seal(odd, made.attempt(7, 0, 1200), *made.steady("c1", 7, 0, 1200, skip=range(300, 600)))
    assert command.rows("job", 7)[0]["coverage"] == 0.75


@pytest.mark.parametrize("odd", [{"raw": "no event"}, {"log": None}], ids=["unreadable", "no-log"])
def test_an_odd_event_leaves_its_condor_job_a_lifecycle(command, odd):
    events = [event for event in Scene(0, T0).records()["event"] if event["data"]["attributes"]["source"] == "condor"]
    command.seal(*events, envelope("event", **events[0]["data"]["attributes"] | odd))
    assert [row["outcome"] for row in command.rows("lifecycle")] == ["succeeded"]


def test_a_job_id_of_thousands_of_digits_stops_no_selection(command, tmp_path):
    row = {"job_id": 7, "partition": "normal"}
    command.seal(envelope("jobs", slurm_jobs=[row]), *(envelope("hook", job_id=job) for job in ("7", "7" * 5000)))
    command("export", tmp_path / "out", "--partition", "normal", "--type", "hook")
    manifests = (json.loads(path.read_bytes()) for path in (tmp_path / "out").glob("lab/**/manifest.*"))
    assert sum(part["records"] for manifest in manifests for part in manifest["parts"]) == 1


def test_a_source_with_no_name_has_its_metrics(command):
    command.seal(envelope("heartbeat", time.time(), role="collector", sources=[{"name": "", "ok": True}]))
    assert 'jobspool_source_up{cluster="lab",source=""} 1.0' in command("status", "--format", "prometheus")


def test_an_event_in_another_zone_is_shown_in_utc(command):
    command.seal(made.attempt(7, 0, 60, events=[{"time": "2025-06-16T14:59:00+23:59", "event": "RUNNING"}]))
    assert "2025-06-15 15:00:00 UTC  RUNNING" in command("job", 7)


def test_a_host_list_of_thousands_of_parts_is_expanded_in_order():
    with bounded():
        names = hostlist.expand(",".join(f"r{2 * n}c[{n}-{n + 1}]" for n in reversed(range(3000))))
    assert names == [f"r{2 * n}c{n + step}" for n in range(3000) for step in (0, 1)]


def test_a_host_list_of_very_long_names_is_refused():
    with pytest.raises(ValueError, match="more than 253 characters"):
        hostlist.expand("x" * 10_000 + "[1-60000]")

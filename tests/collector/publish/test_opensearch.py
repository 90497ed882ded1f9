"""Every record type through a real OpenSearch."""

import json
import shutil

import pytest

from spool.records.kinds import MODELS
from tests.collector.publish.fake_search_server import publisher, spool_queue
from tests.support import DATA, T0, drop, envelope, iso, line_of, sample
from tests.testbed.receivers import running_search

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def search():
    with running_search() as running:
        yield running


def nested(path, **terms):
    inner = [{"term": {f"{path}.{key}": value}} for key, value in terms.items()]
    return {"nested": {"path": path, "query": {"bool": {"filter": inner}}}}


def test_nested_fields_answer_and_a_second_publish_adds_nothing(jobspool, search):
    jobspool.configure(publisher("os", url=search.url, index_prefix="all"))
    processes = [{"cmd": "idle"}, {"cmd": "busy", "cpu_time": 2**64 - 1}]
    error = {"meta": {"producer": "sonar"}, "errors": [{"time": iso(T0), "detail": "x" * 40_000, "node": "c1"}]}
    records = [
        envelope(node="c1", jobs=[{"job": 1, "processes": processes}], system={"boot": ""}),
        envelope("jobs", slurm_jobs=[{"job_id": n, "time_limit": 602} for n in range(10_001)]),
        envelope("cluster", partitions=[{"name": "gpu", "nodes": ["c[1-2]"]}]),
        envelope("metrics", node="c1", values={"a": 2**64 - 1, "a.b": "text"} | {f"k{n}": n for n in range(2000)}),
        envelope("metrics", node="c2", values={"a": "text", "": -0.5}),
        envelope("hook", node="c1", hook="prolog", job_id="1", gpus=[0, 1]),
        envelope("event", source="test", job={"job_id": 1, "submit": T0, "state": "PENDING"}),
        envelope("Home-Made", decoded={"bank": {"valid": True, "code": [1, "x"]}}),
        error,
    ]
    drop(jobspool.root, "test", "a.jsonl", *map(line_of, records))
    flat = spool_queue(jobspool.root, T0)
    jobspool.configure(f'[follow]\nlogs = ["{DATA}/condor/02-scripts/jobstate.log"]')
    jobspool("sample")
    jobspool("publish")
    assert len(search.sources("all-queue-*")) == len(flat)
    jobspool("collect", "--flush")
    jobspool("publish")
    count = len(jobspool.lines()) - 1 + len(flat)
    kinds = [source["meta"]["type"] for source in search.sources("all-*")]
    assert len(kinds) == count and set(kinds) >= {"sysinfo", "lifecycle", "heartbeat", "error", "Home-Made"}

    def hits(family, query):
        return len(search.sources(f"all-{family}-*", query))

    assert hits("sample", nested("jobs.processes", cmd="idle", cpu_time=0)) == 1
    assert hits("sample", nested("jobs.processes", cmd="busy", cpu_time=0)) == 0
    assert hits("sample", nested("jobs.processes", cmd="busy", cpu_time=2**64 - 1)) == 1
    assert hits("jobs", nested("slurm_jobs", job_id=10_000, time_limit=12)) == 1
    assert [hits("metrics", nested("values", key="a", unsigned=2**64 - less)) for less in (1, 2)] == [1, 0]
    assert hits("other", nested("attributes", key="decoded.bank.valid", flag=True)) == 1
    assert hits("event", {"range": {"job.submit": {"lte": iso(T0), "format": "date_time_no_millis"}}}) == 1
    sums = search.find(
        "all-queue-*", {"term": {"type": "work_site_unique"}}, aggs={"n": {"sum": {"field": "sum_jobs"}}}
    )
    assert sums["aggregations"]["n"]["value"] == 500
    shutil.rmtree(jobspool.root / "state")
    assert f"as {count} documents" in jobspool("publish").stderr
    jobspool("publish", search.url, "--index-prefix", "all", "--from", iso(T0))
    assert len(search.sources("all-*")) == count


def test_the_server_takes_every_types_template(jobspool, search):
    printed = jobspool("publish", search.url, "--index-prefix", "printed", "--templates").stdout.splitlines()
    templates = {row["name"]: row["body"] for row in map(json.loads, printed)}
    assert templates.keys() >= {f"printed-{kind}" for kind in MODELS}
    templates["printed-sample"]["template"]["settings"]["index.number_of_replicas"] = 0
    for name, body in templates.items():
        assert search.ask("PUT", f"_index_template/{name}", body)["acknowledged"]
    drop(jobspool.root, "test", "a.jsonl", sample())
    jobspool("publish", search.url, "--index-prefix", "printed")
    assert search.ask("GET", "_cat/indices/printed-*?format=json")[0]["rep"] == "0"


def test_a_refused_document_blocks_no_others_and_a_closed_index_loses_none(jobspool, search):
    jobspool.configure(publisher("os", url=search.url, index_prefix="some"))
    # The index of the previous month has a mapping that no node name matches.
    assert search.ask("PUT", "some-sample-2025.05", {"mappings": {"properties": {"node": {"type": "long"}}}})[
        "acknowledged"
    ]
    bad = [sample("mismatched", T0 - 30 * 86400), sample("huge", cmd="x" * (9 << 20))]
    drop(jobspool.root, "test", "a.jsonl", sample("c1"), *bad, sample("c2"))
    stderr = jobspool("publish", code=3).stderr
    assert stderr.count("was rejected") == 2 and "mapper_parsing_exception" in stderr and "413" in stderr
    assert "sent 0 records" in jobspool("publish").stderr
    search.ask("POST", "some-sample-2025.06/_close")
    drop(jobspool.root, "test", "b.jsonl", sample("c3"))
    assert "index_closed_exception" in jobspool("publish", code=1).stderr
    search.ask("POST", "some-sample-2025.06/_open")
    jobspool("publish")
    assert sorted(source["node"] for source in search.sources("some-*")) == ["c1", "c2", "c3"]

"""All commands and the API share one policy for problems, one rule for host names, and one choice of cluster."""

import json
import time

import pytest

from collector import api
from spool.archive.commit import Commit, writing
from spool.archive.frames import Codec
from tests.collector.jobs import generated_records as generated
from tests.support import T0, drop, envelope, line_of, parts, sample


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def test_status_and_doctor_report_the_damage_that_they_meet(jobspool):
    drop(jobspool.root, "c1", "a.jsonl", sample("c1", time.time() - 5))
    jobspool("collect", "--flush")
    (part,) = parts(jobspool.root, "sample")
    damage(part)
    assert any(part.name in row["detail"] for row in jobspool.rows("status") if row["state"] == "failed")
    assert b"CRITICAL" in jobspool("status", "--check", code=2).stdout
    (finding,) = (row for row in jobspool.rows("doctor", code=1) if row["state"] == "failed")
    assert part.name in finding["detail"] and "jobspool verify" in finding["advice"]


def test_a_stored_record_that_does_not_fit_its_type_costs_only_itself(jobspool, store):
    unfit = line_of(envelope("sample", T0 + 30, node="c9", jobs="none"))
    with writing(store) as archive, Commit(archive, "lab", T0 // 3600, Codec()) as commit:  # past intake's checks
        commit.part("sample").add("c9", [(T0 + 30, unfit)])
        commit.finish()
    drop(jobspool.root, "c1", "a.jsonl", generated.attempt(7, 0, 600), *generated.steady("c1", 7, 0, 600))
    for command in (["jobs"], ["sql", "SELECT DISTINCT node FROM sample"]):
        result = jobspool(*command, "--format", "json", code=1)
        assert len(result.stdout.splitlines()) == 1
        assert result.stderr.count("Invalid sample record of lab/c9") == 1
    assert unfit in jobspool.lines()
    with pytest.raises(api.DamageError, match="Invalid sample record"):
        list(api.Archive(jobspool.root, jobspool.config).jobs())


@pytest.mark.parametrize(
    ("node", "expected"),
    [("c1.a", {"c1.a"}), ("c1", {"c1.a", "c1.b"}), ("c2.example", {"c2"}), ("c2", {"c2"}), ("c1.c", set())],
)
def test_every_command_finds_the_same_nodes(jobspool, node, expected):
    for job, name in enumerate(["c1.a", "c1.b", "c2"], 1):
        drop(jobspool.root, name, "a.jsonl", generated.attempt(job, 0, 300, name), *generated.steady(name, job, 0, 300))
    assert {name for row in jobspool.rows("jobs", "--node", node) for name in row["nodes"]} == expected
    assert {row["node"] for row in jobspool.records("sample", "--node", node)} == expected
    assert {row["node"] for row in jobspool.rows("coverage", "--node", node)} == expected


def of_cluster(cluster):
    document = json.loads(sample())
    document["data"]["attributes"]["cluster"] = cluster
    return line_of(document)


def test_a_report_is_of_the_imported_cluster_if_the_own_one_is_empty(jobspool):
    def title():
        return jobspool("report", "--html", "-").stdout.partition(b"<title>")[2].partition(b"</title>")[0]

    jobspool("import", "-", input=of_cluster("fox"))
    jobspool("collect", "--flush")
    assert b"fox" in title()
    jobspool("import", "-", input=of_cluster("owl"))
    assert "fox, owl. Choose one with --cluster" in jobspool("report", "--html", "-", code=2).stderr
    drop(jobspool.root, "c1", "a.jsonl", of_cluster("lab"))
    assert b"lab" in title()


def test_an_old_event_with_an_invalid_new_field_does_not_stop_lifecycles(jobspool, store):
    def event(job_id, **more):
        job = {"job_id": job_id, "submit": T0, "state": "PENDING"} | more
        return T0, line_of(envelope("event", source="slurm", job_id=str(job_id), job=job))

    with writing(store) as archive, Commit(archive, "lab", T0 // 3600, Codec()) as commit:  # past intake's checks
        commit.part("event").add("", [event(1, group=5), event(2)])
        commit.finish()
    assert "Skipped an invalid event record" in jobspool("collect", "--flush", code=3).stderr
    assert [row["job_id"] for row in jobspool.rows("jobs")] == ["2"]

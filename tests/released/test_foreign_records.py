"""Records that a site called `cgroup`, `gpu`, `nodes`, `usage`, `mail` or `notice` before jobspool had those types."""

import json

import duckdb
import pytest

from collector.api import Archive
from collector.publish.indices import family_of_record, sources
from spool.reader import StoredRecord
from spool.records.check import Checker, InvalidRecordError
from spool.records.kinds import ADDED_KINDS
from spool.records.strict import strict_decoder
from tests.collector.jobs.generated_records import attempt, steady, take
from tests.support import T0, Jobspool, drop, envelope, line_of, parts, sealed

NAME = "zebedee"
FOREIGN_FIELDS = [
    ("cgroup", {"owner": NAME}),
    ("cgroup", {"jobs": NAME, "job_id": 7}),
    ("cgroup", {"jobs": [{"job_id": 7, "memory_kb": NAME}]}),
    ("cgroup", {"jobs": [{"job_id": 7, "memory_kb": 10**400}], "owner": NAME}),
    ("gpu", {"devices": [NAME]}),
    ("gpu", {"devices": [{"uuid": NAME, "jobs": [7]}]}),
    ("nodes", {"owner": NAME}),
    ("nodes", {"groups": {"names": [NAME]}}),
    ("usage", {"owner": NAME}),
    ("usage", {"jobs": [NAME], "revision": 10**6}),
    ("mail", {"owner": NAME}),
    ("notice", {"keys": NAME}),
]
FOREIGN = [
    line_of(envelope(kind, T0 + number, producer="site", node="c1", **fields))
    for number, (kind, fields) in enumerate(FOREIGN_FIELDS)
]
OWN = [
    line_of(envelope("cgroup", producer="jobspool", node="c1", jobs=[{"job_id": 7}])),
    line_of(envelope("gpu", producer="jobspool", node="c1", devices=[{"index": 0, "jobs": [{"job_id": 7}]}])),
    line_of(envelope("nodes", producer="jobspool")),
    line_of(envelope("usage", producer="jobspool", node="c9", jobs=[{"job_id": 7}])),
    line_of(envelope("mail", producer="jobspool", job_id="8")),
    line_of(envelope("notice", producer="jobspool", kind="start")),
]
FOREIGN_COUNTS = {"cgroup": 4, "gpu": 2, "nodes": 2, "usage": 2, "mail": 1, "notice": 1}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    jobspool = Jobspool(tmp_path_factory.mktemp("foreign"))
    row = line_of(envelope("jobs", slurm_jobs=[{"job_id": 7, "account": "bio"}]))
    take(jobspool, *FOREIGN, *OWN, row, attempt(7, 0, 600), *steady("c1", 7, 0, 600))
    jobspool("summarise", "--workers", 1)
    return jobspool


def without_summaries(lines):
    """Leave out the `usage` records that the collector has made."""
    return [line for line in lines if b'"inputs"' not in line]


def exported(site, directory, *options):
    site("export", directory / "archive", *options)
    return without_summaries(line for kind in sorted(ADDED_KINDS) for line in sealed(directory, kind))


def test_intake_files_them_as_unknown_types():
    assert {Checker("lab").check(line).node for line in FOREIGN} == {"c1"}


def test_intake_takes_our_own_records_by_the_fast_path_and_rejects_invalid_ones():
    assert {strict_decoder().decode(line).data.kind for line in OWN} == ADDED_KINDS
    invalid = envelope("cgroup", producer="jobspool", node="c1", jobs=[{"job_id": 7, "cpu_seconds": -1}])
    with pytest.raises(InvalidRecordError, match="cpu_seconds"):
        Checker("lab").check(line_of(invalid))


def test_they_are_not_damage_and_are_not_stored_twice(site):
    drop(site.root, "site", "again.jsonl", *FOREIGN)
    site("collect", "--flush")
    assert len(parts(site.root, "nodes")) == 1
    for command in (["verify"], ["job", "7"], ["jobs"], ["report", "--html", "-"], ["cat", "--format", "csv"]):
        site(*command)


def test_cat_finds_them_as_before(site):
    assert sorted(without_summaries(site.lines("--type", ",".join(ADDED_KINDS)))) == sorted(FOREIGN + OWN)
    assert site.lines("--type", "cgroup,gpu", "--job", "7") == [OWN[0], FOREIGN[1], OWN[1]]
    assert site.lines("--type", "gpu,nodes", "--node", "c1") == [OWN[1], *FOREIGN[4:8]]


def test_sql_has_them_in_the_views_of_unknown_types(site):
    counts = ", ".join(f"(SELECT count(*) FROM {view})" for kind in FOREIGN_COUNTS for view in (kind, f"other_{kind}"))
    (row,) = Archive(site.root, site.config).sql(f"SELECT {counts}")
    assert list(row.values()) == [1, 4, 1, 2, 1, 2, 2, 2, 1, 1, 1, 1]
    assert Archive(site.root, site.config).sql("FROM other_nodes", node="c2") == []


def test_parquet_has_them_in_the_tables_of_unknown_types(site, tmp_path):
    site("export", tmp_path / "out", "--layout", "parquet")
    for kind, count in FOREIGN_COUNTS.items():
        assert len(duckdb.sql(f"FROM '{tmp_path}/out/{kind}/*/*/*.parquet'")) == 1 + (kind == "usage")
        assert len(duckdb.sql(f"FROM '{tmp_path}/out/other_{kind}/*/*/*.parquet'")) == count


def test_a_whole_export_has_them(site, tmp_path):
    assert sorted(exported(site, tmp_path)) == sorted(FOREIGN + OWN)


def test_a_selection_of_jobs_drops_them(site, tmp_path):
    assert exported(site, tmp_path, "--account", "bio") == OWN[:-2]  # nor does it have mail and notices


def test_pseudonyms_drop_them(site, tmp_path):
    (tmp_path / "key").write_bytes(b"k" * 32)
    assert sorted(exported(site, tmp_path, "--pseudonymize", tmp_path / "key")) == sorted(OWN)


def test_they_are_published_as_unknown_types():
    for line in FOREIGN:
        record = StoredRecord("lab", json.loads(line)["data"]["type"], "c1", line)
        (document,) = sources(record)[1]
        assert family_of_record(record) == "other"
        assert NAME in [pair.get("text") for pair in document["attributes"]]

"""Pseudonyms, and the choice of types, times and jobs."""

import json
import os

import msgspec
import pytest
from msgspec import inspect

from spool.records.kinds import MODELS
from tests.support import T0, Jobspool, envelope, iso, line_of, sample, sealed

NAME = "zebedee"
#: Text that only the site or its hardware chooses, and times. Every other text field gets the name.
SITES = {"cluster", "node", "nodes", "hosts", "names", "states", "partition", "os_name", "os_release", "cpu_model"}
SITES |= {"uuid", "address", "manufacturer", "model", "architecture", "driver", "firmware", "compute_mode"}
SITES |= {"SampleDisk.name", "ClusterPartition.name", "SourceResult.name", "Dropped.type"}
SITES |= {"component", "Reading.name", "Reading.unit", "Site.name", "failed_node"}
TIMES = {"time", "boot", "submit_time", "start_time", "end_time"}


def planted(kind, owner="", field=""):
    if isinstance(kind, inspect.UnionType):
        texts = [one for one in kind.types if isinstance(one, inspect.StrType)]
        return planted((texts or kind.types)[0], owner, field)
    if isinstance(kind, inspect.Metadata):
        return planted(kind.type, owner, field)
    if isinstance(kind, inspect.StructType):
        fields = {one.encode_name: planted(one.type, kind.cls.__name__, one.name) for one in kind.fields}
        return fields | {"added_later": NAME, NAME: 1}
    if isinstance(kind, inspect.ListType):
        return [planted(kind.item_type, owner, field)]
    if isinstance(kind, inspect.DictType):
        return {NAME: planted(kind.value_type)}
    if isinstance(kind, inspect.DateTimeType) or field in TIMES:
        return iso(T0)
    if isinstance(kind, inspect.StrType):
        return "lab" if {field, f"{owner}.{field}"} & SITES else NAME
    return True if isinstance(kind, inspect.BoolType) else min(4242, kind.le or 4242)


@pytest.fixture
def key(tmp_path):
    (tmp_path / "key").write_bytes(os.urandom(32))
    return tmp_path / "key"


def exported(jobspool, tmp_path, *options):
    """Records by type, as a second site has them."""
    (directory := tmp_path / f"site{len(list(tmp_path.glob('site*')))}").mkdir()
    jobspool("export", directory / "out", *options)
    (centre := Jobspool(directory))("import", directory / "out")
    found = {}
    for record in map(json.loads, sealed(centre.root)):
        data = record.get("data", {"type": "error"})
        found.setdefault(data["type"], []).append(data.get("attributes"))
    return found


def test_a_name_planted_everywhere_is_nowhere_in_a_pseudonymised_export(jobspool, tmp_path, key):
    records = [envelope(kind, **planted(inspect.type_info(model))) for kind, model in MODELS.items()]
    records += [
        envelope(NAME, note=NAME),
        envelope("metrics", node="c1", sampler="meminfo", values={"a": NAME, "b": 1}),
    ]
    records += [
        {"meta": records[0]["meta"], "errors": [{"time": iso(T0), "cluster": "lab", "node": "c1", "detail": NAME}]}
    ]
    for record in records:
        record |= {"meta": {"producer": NAME, "version": NAME, "attrs": [{"key": NAME, "value": NAME}]}, NAME: NAME}
    jobspool("import", "-", input=b"\n".join(map(line_of, records)))
    assert sum(NAME.encode() in line for line in sealed(jobspool.root)) == len(records)
    found = exported(jobspool, tmp_path, "--pseudonymize", key)
    assert set(found) == {*MODELS, "error"}
    files = [path for path in (tmp_path / "site0/out").rglob("*") if path.is_file()]
    everything = [*sealed(tmp_path / "site0/root"), *(p.read_bytes() for p in files), *map(bytes, files)]
    assert [text for text in everything if NAME.encode() in text] == []
    (hook,), (event,), (row,) = found["hook"], found["event"], found["jobs"][0]["slurm_jobs"]
    users = {hook["user"], event["job"]["user"], row["user_name"], found["sample"][0]["jobs"][0]["user"]}
    assert users == {found["lifecycle"][0]["user"]} and hook["uid"] == event["job"]["uid"] != 4242
    assert row["job_id"] == 4242 and exported(jobspool, tmp_path, "--pseudonymize", key) == found
    key.write_bytes(os.urandom(32))
    assert exported(jobspool, tmp_path, "--pseudonymize", key)["hook"][0]["user"] not in users
    assert "different pseudonym key" in jobspool("export", tmp_path / "site0/out", "--pseudonymize", key, code=1).stderr


def test_a_short_key_is_refused(jobspool, tmp_path, key):
    jobspool("import", "-", input=sample())
    key.write_bytes(b"short")
    assert "at least 32 bytes" in jobspool("export", tmp_path / "out", "--pseudonymize", key, code=2).stderr


def test_types_times_partitions_and_accounts_are_chosen(jobspool, tmp_path):
    rows = [
        {"job_id": 7, "partition": "gpu", "account": "physics"},
        {"job_id": 7, "job_step": "batch"},
        {"job_id": 8, "partition": "cpu", "account": "art"},
    ]
    lines = [msgspec.json.encode(envelope("jobs", slurm_jobs=rows)), sample(job=7), sample("c2", T0 + 3600, job=8)]
    jobspool("import", "-", input=b"\n".join(lines))

    def chosen(*options):
        found = exported(jobspool, tmp_path, *options)
        jobs = [row["job_id"] for record in found.get("jobs", []) for row in record["slurm_jobs"]]
        return jobs, [record["node"] for record in found.get("sample", [])]

    assert chosen("--partition", "gpu") == ([7, 7], ["c1"])
    assert chosen("--account", "art") == ([8], ["c2"])
    assert chosen("--type", "sample") == ([], ["c1", "c2"])
    assert chosen("--from", iso(T0 + 3600)) == ([], ["c2"])


def test_a_selection_of_jobs_has_nothing_of_other_jobs_cgroups_gpus_or_drain_reasons(jobspool, tmp_path):
    rows = [{"job_id": 7, "account": "physics"}, {"job_id": 8, "account": "art"}]
    own, other = {"job_id": 7, "memory_kb": 70}, {"job_id": 8, "memory_kb": 80}
    devices = [{"index": 0, "jobs": [own]}, {"index": 1, "jobs": [own, other]}, {"index": 2, "jobs": [other]}]
    devices += [{"index": 3, "jobs": []}, {"index": 4, "util_percent": 5}]
    capacity = {"names": ["c1"], "states": ["DRAIN"], "cpus": 4}
    records = [
        envelope("jobs", slurm_jobs=rows),
        envelope("cgroup", node="c1", jobs=[own, other]),
        envelope("cgroup", node="c2", jobs=[other]),
        envelope("gpu", node="c1", devices=[device | {"problem": "denied"} for device in devices]),
        envelope("gpu", node="c2", devices=[{"index": 0, "jobs": [other, {"job_id": 0}]}]),
        envelope("nodes", groups=[capacity | {"reason": "job 8 of bob", "reason_user": "eve"}]),
    ]
    jobspool("import", "-", input=b"\n".join(map(line_of, records)))
    found = exported(jobspool, tmp_path, "--account", "physics")
    (cgroups,), (gpus,), (nodes,) = found["cgroup"], found["gpu"], found["nodes"]
    assert cgroups["jobs"] == [own]
    assert gpus["devices"] == [
        {"index": 0, "jobs": [own]},
        {"index": 1, "jobs": [own, {"job_id": 0}]},
        {"index": 2, "jobs": [{"job_id": 0}]},
        {"index": 3, "jobs": []},
        {"index": 4, "util_percent": 5},
    ]
    assert nodes["groups"] == [capacity]


def test_pseudonyms_keep_the_mark_of_sonar_s_conventions(jobspool, tmp_path, key):
    record, mark = envelope("jobs", producer="jobspool"), {"key": "conventions", "value": "sonar"}
    record["meta"]["attrs"] = [{"key": "who", "value": NAME}, mark]
    jobspool("import", "-", input=line_of(record))
    jobspool("export", tmp_path / "out", "--pseudonymize", key)
    (centre := Jobspool(tmp_path / "out"))("import", tmp_path / "out")
    assert json.loads(sealed(centre.root)[0])["meta"]["attrs"] == [mark]

"""Index templates and documents follow from the record types alone."""

import pytest

from collector.publish.indices import sources, template
from spool.reader import StoredRecord
from spool.records.base import Instant, NodeAttributes, RecordStruct, Uint
from spool.records.kinds import MODELS
from tests.support import envelope, line_of


class NovelItem(RecordStruct):
    name: str
    count: Uint = 0
    value: int | float | None = None
    seen: Instant | None = None


class Novel(NodeAttributes):
    readings: list[NovelItem] = []
    decoded: dict[str, bool | int | float | str] = {}


def document(kind, **attributes):
    return sources(StoredRecord("lab", kind, "c1", line_of(envelope(kind, node="c1", **attributes))))[1][0]


def test_a_new_record_type_needs_no_code(monkeypatch):
    monkeypatch.setitem(MODELS, "novel", Novel)
    fields = template("p", "novel")["template"]["mappings"]["properties"]
    assert [fields[name]["type"] for name in ("time", "node", "readings", "decoded")] == [
        "date",
        "keyword",
        "nested",
        "nested",
    ]
    assert [part["type"] for part in fields["readings"]["properties"].values()] == [
        "keyword",
        "unsigned_long",
        "double",
        "date",
    ]
    made = document("novel", readings=[{"name": "fan"}], decoded={"valid": True, "bank": 4, "delta": -1, "a.b": "x"})
    assert made["readings"] == [{"name": "fan", "count": 0}]
    assert made["decoded"] == [
        {"key": "valid", "flag": True},
        {"key": "bank", "number": 4, "unsigned": 4},
        {"key": "delta", "number": -1},
        {"key": "a.b", "text": "x"},
    ]


def test_an_unknown_gpu_load_is_left_out_and_a_load_of_zero_is_not():
    devices = [{"index": 0, "util_percent": 0, "jobs": []}, {"index": 1}]
    assert document("gpu", devices=devices)["devices"] == [
        {"index": 0, "mig": False, "util_percent": 0, "jobs": []},
        {"index": 1, "mig": False},
    ]
    mapping = template("p", "gpu")["template"]["mappings"]["properties"]["devices"]
    assert mapping["type"] == mapping["properties"]["jobs"]["type"] == "nested"


def fields_of(mapping):
    for field in mapping.get("properties", {}).values():
        yield field
        yield from fields_of(field)


@pytest.mark.parametrize("kind", MODELS)
def test_a_mapping_is_within_the_server_s_default_limits(kind):
    fields = list(fields_of(template("p", kind)["template"]["mappings"]))
    assert len(fields) <= 1000 and sum(field.get("type") == "nested" for field in fields) <= 50


def test_a_series_is_one_nested_object_with_lists_of_numbers():
    series = {"start": -60, "ends": [0, 300.5], "readings": [1, 5], "cpu_seconds": [60, 0.5]}
    assert document("usage", load=[series])["load"] == [series | {"cards": [], "gpus": []}]
    load = template("p", "usage")["template"]["mappings"]["properties"]["load"]
    assert [load["type"], load["properties"]["cpu_seconds"]] == ["nested", {"type": "double"}]


def test_sonar_documents_have_zeros_and_corrected_values_but_no_empty_times():
    (job,) = document("jobs", slurm_jobs=[{"job_state": "CANCELLED by 5", "time_limit": 602, "end_time": ""}])[
        "slurm_jobs"
    ]
    assert (job["job_state"], job["time_limit"], job["exit_code"]) == ("CANCELLED", 12, 0)
    assert not job.keys() & {"end_time", "sacct"}

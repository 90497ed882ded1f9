"""Validating, identifying and decoding records."""

import json
import re

import msgspec
import pytest

from spool.records import base, sonar
from spool.records.check import Checker, InvalidRecordError
from spool.records.decode import decode
from spool.records.identity import identity
from tests.support import T0, envelope, line_of, sample, shared

check = Checker("home").check


def test_every_type_and_field_of_the_specification_is_there():
    specification = json.loads(shared("specs/sonar-format.json").read_text())
    assert (len(specification), sum(map(len, specification.values()))) == (26, 171)
    for name, fields in specification.items():
        generic_name = re.sub("^(Sysinfo|Sample|Jobs|Cluster)", "", name)  # one Data and one Envelope serve all types
        model = getattr(sonar, name, None) or getattr(base, generic_name)
        assert set(model.__struct_fields__) == set(fields), name


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (sample().replace(b'"cpu_time":600', b'"cpu_time":"n/a"'), 'cpu_time is "n/a", expected a whole number'),
        (sample().replace(b'"pid":5', b'"pid":5.0'), "jobs[0].processes[0].pid is 5.0, expected a whole number"),
        (sample().replace(b'"pid":5', b'"pid":-5'), "pid is -5, expected a whole number, not negative"),
        (sample().replace(b'"pid":5', b'"pid":%d' % 2**64), "does not fit in 64 bits"),
        (sample(time="2025-06-15T15:00:00"), "expected an RFC 3339 time with a zone"),
        (sample(time="1969-12-31T23:00:00Z"), "outside the years"),
        (sample(system={"boot": "yesterday"}), 'system.boot is "yesterday"'),
        (sample(cluster="../x"), 'cluster is "../x"'),
        (sample(cluster="_journal"), 'cluster is "_journal"'),
        (sample(cluster="lab\n"), "cluster is"),
        (sample(node="a/b"), 'node is "a/b"'),
        (sample(node=""), "has no node"),
        (line_of(envelope("../x")), 'type is "../x"'),
        (sample(extra="X").replace(b'"X"', b'"\xff"'), "(0xff) is not UTF-8"),
        (sample(cmd="X").replace(b'"X"', b'"\xff"'), "(0xff) is not UTF-8"),
        (sample(cmd="X").replace(b'"X"', b'"\\ud800"'), "invalid JSON"),
        (sample().decode().encode("utf-16-le"), "looks like UTF-16"),
        (sample(extra="X").replace(b'"X"', b"[" * 62 + b"]" * 62), "nested deeper than 64"),
        (sample(extra="X").replace(b'"X"', b"[" * 200_000 + b"]" * 200_000), "nested deeper than 64"),
        (line_of(envelope("lifecycle", revision=2**64 - 1)), "expected a smaller number"),
        (sample()[:70], "truncated"),
        (b'{"meta":{}}', "neither data nor errors"),
        (b'{"meta":{},"errors":[{"detail":"x"}]}', "has no time"),
        (b'{"meta":{},"errors":[{"time":"2025-13-45T00:00:00Z"}]}', "expected a valid date and time"),
        (b'{"data":{"type":"sample"}}', "has no"),
        (b"[1]", "the record is [1], expected an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rejection_names_the_field_and_the_cause(line, reason):
    with pytest.raises(InvalidRecordError) as caught:
        check(line)
    assert reason in str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        sample(extra="X").replace(b'"X"', b"[" * 61 + b"]" * 61),
        sample(cmd="[" * 500),
        sample().replace(b'"pid":5', b'"pid":%d' % (2**64 - 1)),
        json.dumps(envelope("weather", wind=1.50, place="Tromsø")).encode(),
        line_of(envelope("jobs") | {"errors": []}),
    ],
)
def test_a_good_record_keeps_its_bytes(line):
    assert check(line).line == line


def test_the_three_edits_touch_nothing_else():
    line = b'{"meta":{"token":"s3","producer":"x"}, "data":{"type":"job","attributes":{"time":"%s", "k":1.50}}}'
    record = check(line % b"2025-06-15T17:00:00+02:00")
    assert record.line == (
        b'{"meta":{"producer":"x"}, "data":{"type":"job","attributes":'
        b'{"time":"2025-06-15T17:00:00+02:00", "k":1.50,"cluster":"home"}}}'
    )
    assert (record.cluster, record.kind, record.seconds) == ("home", "jobs", T0)
    assert check(record.line) == record
    assert check(msgspec.json.format(sample())).line == sample()
    error = check(b'{"meta":{},"errors":[{"time":"2025-06-15T15:00:00Z","cluster":""}]}')
    assert (error.kind, json.loads(error.line)["errors"][0]["cluster"]) == ("error", "home")


def test_identity_ignores_the_version_and_nothing_else():
    assert identity("sample", sample(version="1")) == identity("sample", sample(version="2.0"))
    assert identity("sample", sample(producer="a")) != identity("sample", sample(producer="b"))
    one, other = (line_of(envelope("thing", attrs={"version": v})) for v in "12")
    assert identity("thing", one) != identity("thing", other)


def test_an_events_identity_is_its_text_its_log_and_its_rank():
    def event(**more):
        return identity("event", line_of(envelope("event", **{"raw": "1 A SUBMIT 1.0", "log": "x"} | more)))

    assert event() == event(name="A", workflow="/moved", seconds=T0 + 5)
    assert len({event(), event(rank=1), event(log="y"), event(raw="other")}) == 4


@pytest.mark.parametrize(
    ("producer", "version", "written", "minutes"),
    [("sonar", "0.14.0", 602, 12), ("sonar", "0.14.0", 1, 1), ("sonar", "0.13.0-devel", 601, 12)]
    + [("sonar", "0.13.0-devel", -1, 1), ("jobspool", "0.1.0", 12, 12)],
)
def test_time_limits_are_read_as_the_specification_has_them(producer, version, written, minutes):
    line = line_of(envelope("job", producer=producer, version=version, slurm_jobs=[{"time_limit": written}]))
    assert decode(check(line).line, sonar.JobsAttributes).slurm_jobs[0].time_limit == minutes


def test_sonars_other_deviations_are_corrected_on_reading():
    job = {"job_state": "CANCELLED by 12", "nodes": ["None assigned"], "requested_memory_per_node": 8}
    line = line_of(envelope("job", slurm_jobs=[job | {"requested_node_count": 2}]))
    (read,) = decode(line, sonar.JobsAttributes).slurm_jobs
    assert (read.job_state, read.nodes, read.requested_memory_per_node) == ("CANCELLED", [], 4)

    old = [{"processes": [{"resident": 3, "virtual": 4, "cpu_util": 0.5}]}]
    line = line_of(envelope(version="0.13.0-devel", jobs=old, system={"gpus": [{"performance_state": 1}]}))
    read = decode(line, sonar.SampleAttributes)
    (process,) = read.jobs[0].processes
    assert (process.resident_memory, process.virtual_memory, process.cpu_util) == (3, 4, 50)
    assert read.system.gpus[0].performance_state == 2

    raw = [{"JobID": "7_0.batch", "JobIDRaw": "9.batch", "User": "ann"}]
    (read,) = decode(
        line_of(envelope("slurm_jobs", version="0.13.0-devel", slurm_jobs=raw)), sonar.JobsAttributes
    ).slurm_jobs
    assert (read.job_id, read.job_step, read.array_job_id, read.user_name) == (9, "batch", 7, "ann")

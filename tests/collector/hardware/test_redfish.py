import json
import random

import pytest

from collector.hardware import redfish
from collector.hardware.context import Context
from collector.render.hardware_tables import sensor_rows
from spool.records.identity import identity
from spool.records.record import make_record
from tests.collector.hardware.run_reader import read
from tests.support import epoch, shared

TIME = "2022-09-22T13:15:05-05:00"
ALERT = {"EventTimestamp": TIME, "MessageId": "CrayAlerts.1.0.HardwareNotSeated", "MessageArgs": ["DIMM 3"]}
SENSOR = {"Timestamp": TIME, "Location": "x1000c0s1b0n1", "PhysicalContext": "CPU", "Index": 0, "Value": "4"}


def message(*events, sender="x1000c0s1b0"):
    return json.dumps({"Context": sender, "Events": events}) + "\n"


def telemetry(*sensors, kind="Power"):
    return {"EventTimestamp": TIME, "MessageId": f"CrayTelemetry.{kind}", "Oem": {"Sensors": list(sensors)}}


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("telemetry-energy", 20, "Energy/PowerSupply 1"),
        ("telemetry-power", 55, "Power/Chassis 0"),
        ("telemetry-temperature", 275, "Temperature/Baseboard 0/BB Lft Rear Temp"),
        ("telemetry-voltage", 112, "Voltage/ASIC/VoltageRegulator 5/Output"),
        ("fabric-perf", 96, "RFC3635/IfInOctets 0/edge 12"),
    ],
)
def test_every_reading_of_the_samples(name, count, first):
    text = shared(f"data/public/cray_ex/{name}.json").read_text()
    units = {"Energy": "J", "Power": "W", "Temperature": "degC", "Voltage": "V"}
    expected = [
        (
            pytest.approx(epoch(sensor["Timestamp"]), abs=2e-6),
            sensor["Location"],
            float(sensor["Value"]) if sensor["Value"] else None,
            "B" if "Octets" in sensor["PhysicalContext"] else units.get(event["MessageId"].split(".")[1]),
        )
        for sent in json.loads(text)["metrics"]["messages"]
        for event in sent["Events"]
        for sensor in event["Oem"]["Sensors"]
    ]
    records, errors = read(redfish, text)
    rows = [row for record in records for row in sensor_rows(record)]
    assert (len(rows), rows[0]["name"], errors) == (count, first, [])
    assert [(row["time"].timestamp(), row["component"], row["value"], row["unit"]) for row in rows] == expected
    assert read(redfish, json.dumps(json.loads(text), indent=2))[0] == records


def test_the_registries_give_every_alert_a_message_and_a_severity():
    texts = [shared(f"data/public/cray_ex/registry_Cray{name}.json").read_text() for name in ("Alerts", "Telemetry")]
    assert all(map(redfish.lists_names, texts)) and read(redfish, *texts) == ([], [])
    entries = json.loads(texts[0])["Messages"]
    events = [ALERT | {"MessageId": f"CrayAlerts.1.0.{name}", "MessageArgs": list("abcde")} for name in entries]
    records, _ = read(redfish, *texts, message(*events))
    grades = {"OK": "info", "Warning": "warning", "Critical": "fatal"}
    assert [record.severity for record in records] == [grades[entry["Severity"]] for entry in entries.values()]
    assert len(records) == 33 and not any("%" in record.message for record in records)
    assert records[2].message.startswith("Sensor 'a' of the redundant leak sensors in the 'b' cabinet")


@pytest.mark.parametrize("origin", ["/redfish/v1/Systems/Node1", {"@odata.id": "/redfish/v1/Systems/Node1/Memory/3"}])
def test_an_alert_belongs_to_the_node_of_its_origin(origin):
    text = message(ALERT | {"OriginOfCondition": origin, "Severity": "Warning"}, ALERT)
    (own, other), _ = read(redfish, text, nodes={"x1000c0s1b0n1": "nid5"}, node="head")
    assert (own.node, own.component, own.severity, own.time.timestamp()) == (
        "nid5",
        "x1000c0s1b0n1",
        "warning",
        epoch(TIME),
    )
    assert own.location == {"cabinet": 1000, "chassis": 0, "slot": 1, "controller": 0, "node": 1}
    assert (other.node, other.severity, other.message) == ("", "unknown", "HardwareNotSeated DIMM 3")


def test_a_repeat_is_one_record_however_it_is_wrapped():
    wrapped = json.dumps({"metrics": {"messages": [json.loads(message(ALERT))]}}, indent=1, sort_keys=True)
    records, _ = read(redfish, message(ALERT), wrapped, message(ALERT, sender="x1000c0s2b0"))
    first, again, other = (identity("hardware", make_record(record).line) for record in records)
    assert first == again != other


def test_telemetry_is_split_by_node_and_no_unit_is_guessed():
    event = telemetry(SENSOR, SENSOR | {"Location": "x1000c0s1b0n0", "Value": "NaN"}, kind="Current")
    records, _ = read(redfish, message(event))
    assert [(record.node, r.value, r.unit, r.text) for record in records for r in record.readings] == [
        ("x1000c0s1b0n1", 4, None, None),
        ("x1000c0s1b0n0", None, None, "NaN"),
    ]


def test_a_truncated_line_does_not_affect_other_lines():
    line = message(telemetry(SENSOR))
    for end in range(1, len(line) - 1):
        records, errors = read(redfish, f"{line}{line[:end]}\n{line}{line}")
        assert (len(records), len(errors)) == (3, 1), line[:end]
        assert errors[0].startswith("line 2: "), errors


def test_errors_give_the_line_and_the_event():
    text = message(ALERT | {"EventTimestamp": "soon"}, telemetry(5, SENSOR), ALERT) + '{"a": 1}\n' + "[" * 5000
    records, errors = read(redfish, text)
    assert len(records) == 2
    positions = ["line 1: event 1: ", "line 1: event 2: sensor 1: ", "line 2: invalid Redfish", "line 3: invalid JSON"]
    for error, position in zip(errors, positions, strict=True):
        assert error.startswith(position)


def test_an_error_in_a_followed_line_has_no_line_number_of_its_own():
    errors = []
    records = list(redfish.read_line(message({}, ALERT), Context(add_error=errors.append)))
    assert (len(records), errors) == (1, ["event 1: MessageId is missing"])


@pytest.mark.parametrize("seed", range(3))
def test_odd_values_make_no_record_that_the_merge_refuses(seed):
    odd = [None, True, -1, 10**30, float("nan"), "1e999", "\ud800", "../a b", "", [], [[1]], {"a": {}}, "0001-01-01"]
    rng, made = random.Random(seed), 0

    def with_odd_value(thing, *more):
        return thing | {rng.choice([*thing, *more]): rng.choice(odd)}

    for _ in range(200):
        events = (
            with_odd_value(ALERT, "Severity", "Message", "OriginOfCondition"),
            with_odd_value(telemetry(with_odd_value(SENSOR)), "Id"),
        )
        records, errors = read(redfish, message(*events, sender=rng.choice(odd)))
        assert records or errors
        made += len(records)
    assert made > 200

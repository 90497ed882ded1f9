import csv
import json
import re
import time

import pytest

from collector.hardware import ipmi, mlxlink, redfish, sedc
from collector.node.jobs import NodeJobs
from collector.node.plan import SamplerPlan
from collector.node.record_samplers import NodeContext, create_sampler
from collector.render.hardware_tables import print_sensors
from collector.render.output import Output
from tests.collector.hardware.run_reader import accepted, read
from tests.support import DATA, T0, epoch, shared


def take(name, **options):
    plan = SamplerPlan(name, 60, 0, 5, True, {key: str(value) for key, value in options.items()})
    record = create_sampler(plan, NodeContext("lab", "c1", NodeJobs(None))).take(T0)
    return record and accepted(record)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def program(directory, script):
    (directory / "program").write_text(script)
    return f"sh {directory / 'program'}"


@pytest.fixture
def exporter(tmp_path):
    """node_exporter's readings, by family, of the tree that is put into `tmp_path`."""
    tree = json.loads(shared("data/public/node/sysfs_tree.json").read_text())
    write(tmp_path, tree["files"])
    for name, target in tree["symlinks"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)
    text = shared("data/public/node/expected_node_exporter.prom").read_text()
    return lambda family: [
        (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
        for name, labels, value in re.findall(rf"(?m)^node_({family})\{{(.*)\}} (\S+)$", text)
    ]


def test_hwmon_agrees_with_node_exporter(tmp_path, exporter):
    chips = {"nct6779": "nct6779", "hwmon4": "hwmon4"}
    chips |= {f"platform_coretemp_{n}": f"coretemp/coretemp.{n}" for n in range(2)}
    chips |= {f"ieee80211_phy0_mt7996_phy0_{n}": f"mt7996_phy0_{n}/phy0" for n in range(3)}
    units = {"temp_celsius": "degC", "in_volts": "V", "fan_rpm": "rpm", "freq_freq_mhz": "Hz"}
    theirs = {
        (chips[labels["chip"]], labels["sensor"]): (value * (1e6 if "mhz" in name else 1), units[name[6:]])
        for name, labels, value in exporter(f"hwmon_(?:{'|'.join(units)})")
        if "applesmc" not in labels["chip"]  # the tree has none of its files
    }
    readings = take("hwmon", root=tmp_path).readings
    assert len(theirs) == 20
    assert {(r.component, r.name if r.unit == "Hz" else r.key): (r.value, r.unit) for r in readings} == theirs
    assert [r.name for r in readings if r.component == "coretemp/coretemp.1"][:2] == ["Physical id 0", "Core 0"]
    assert [(r.component, r.key) for r in readings if r.status == "alarm"] == [("nct6779", "in1")]


def test_edac_agrees_with_node_exporter(tmp_path, exporter):
    theirs = {}
    for name, labels, value in exporter(r"edac_\w+"):
        what = "uncorrected_errors" if "uncorrectable" in name else "corrected_errors"
        if labels.get("csrow") == "unknown":
            what, labels = f"{what}_unplaced", {"controller": labels["controller"]}
        parts = {"controller": "mc", "csrow": "csrow", "channel": "ch"}
        theirs["/".join(short + labels[part] for part, short in parts.items() if part in labels), what] = value
    ours = {(r.component, r.name): r for r in take("edac", root=tmp_path).readings}
    assert len(theirs) == 20
    assert {key: reading.value for key, reading in ours.items()} == theirs
    assert ours["mc0/csrow1/ch0", "corrected_errors"].text == "mc0csrow1channel0"


def test_an_unreadable_sensor_does_not_affect_the_others(tmp_path):
    assert take("hwmon", root=tmp_path) is take("edac", root=tmp_path) is None
    files = {"name": "old", "temp1_input": "nan", "temp2_input/a": "", "temp3_input": "-1500", "temp4_input": "0"}
    files |= {"temp4_fault": "1", "power1_average": "2500000", "fan1_input": "9" * 30, "in0_input": "9" * 400}
    write(tmp_path / "sys/class/hwmon/hwmon0/device", files)
    assert {r.name: (r.value, r.status) for r in take("hwmon", root=tmp_path).readings} == {
        "fan1": (1e30, None),
        "in0": (None, "unreadable"),
        "power1": (2.5, None),
        "temp1": (None, "unreadable"),
        "temp2": (None, "unreadable"),
        "temp3": (-1.5, None),
        "temp4": (None, "fault"),
    }
    write(tmp_path / "sys/devices/system/edac/mc/mc1/dimm3", {"dimm_ce_count": "7\n", "dimm_label": "A3\n"})
    assert [(r.component, r.value, r.text) for r in take("edac", root=tmp_path).readings] == [("mc1/dimm3", 7, "A3")]


def test_ipmitool_in_three_columns():
    text = shared("data/public/node/ipmitool_sdr.txt").read_text()
    (record,), errors = read(ipmi, text)
    assert not errors and record.time_estimated
    assert [r.name for r in record.readings] == [line.split("|")[0].strip() for line in text.splitlines()]
    found = [(r.value, r.unit) for r in record.readings]
    volts, fans = (3.29, 4.9, 12.04, 3.05), (2610, 1775, 2001, 1275, 2929, 2125)
    assert found[:13] == [(20, "degC"), (80, "ft"), (210, "W"), *((v, "V") for v in volts), *((v, "rpm") for v in fans)]
    assert set(found[13:]) == {(0, None), (None, None)}
    assert [(r.status, r.text) for r in record.readings if r.value is None] == [("ns", "Not Readable")] * 2


def test_ipmitool_in_five_columns_from_a_file_and_from_the_agent(tmp_path):
    path = shared("data/public/node/ipmitool_sdr_elist.txt")
    (record,), _ = read(ipmi, path.read_text())
    assert [(r.name, r.key, r.value, r.unit, r.status, r.text) for r in record.readings] == [
        ("SEL", "72h", None, None, "ns", "No Reading"),
        ("Intrusion", "73h", None, None, "ok", None),
        ("Fan1", "30h", 5040, "rpm", "ok", None),
        ("Inlet Temp", "04h", 25, "degC", "ok", None),
        ("USB Cable Pres", "50h", None, None, "ok", "Connected"),
        ("Current 1", "6Ah", 7.2, "A", "ok", None),
        ("Power Supply 1", "03h", 110, "W", "ok", "Presence detected"),
    ]
    command = program(tmp_path, f'[ "$*" = "sdr elist" ] && cat {path}; exit 1')
    assert take("ipmi", command=command).readings == record.readings


def test_ipmitool_sensor_and_a_broken_row():
    text = "T | 41.000 | degrees C | cr" + " | na" * 6 + "\nFan | 12\nV | 3,29 Volts | ok\n"
    (record,), errors = read(ipmi, text)
    assert [(r.value, r.unit, r.text) for r in record.readings] == [(41, "degC", None), (None, None, "3,29 Volts")]
    assert [error[:7] for error in errors] == ["line 2:"]


def test_a_program_that_fails_hangs_or_is_absent(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="exit code 1: no BMC"):
        take("ipmi", command=program(tmp_path, "echo no BMC >&2; exit 1"))
    start = time.monotonic()
    with pytest.raises(TimeoutError, match=r"within 0\.2 s"):
        take("ipmi", command=program(tmp_path, "sleep 30 & sleep 30"), deadline=0.2)
    assert time.monotonic() - start < 10
    monkeypatch.setenv("PATH", str(tmp_path))
    assert take("ipmi") is None
    with pytest.raises(OSError, match="ipmitol could not be run"):
        take("ipmi", command="ipmitol")


def test_mlxlink_asks_each_physical_card_and_one_may_fail(tmp_path):
    write(tmp_path / "sys/class/infiniband", {"mlx5_0/a": "", "mlx5_1/a": "", "mlx5_2/device/physfn": ""})
    command = program(tmp_path, f"[ $2 = mlx5_1 ] && echo busy || cat {DATA / 'hardware/mlxlink_retyped.json'}")
    found = {(r.component, r.name): r for r in take("mlxlink", command=command, root=tmp_path).readings}
    assert {component for component, _ in found} == {"mlx5_0:1", "mlx5_1:1"}
    assert (found["mlx5_0:1", "raw_ber"].value, found["mlx5_1:1", "state"].status) == (5e-10, "unreadable")
    with pytest.raises(OSError, match=r"mlx5_1:1: .*busy"):
        take("mlxlink", command=command, devices="mlx5_1")


def test_every_scan_id_gets_its_name_and_unit():
    names = shared("data/public/cray_xc/sedc_scanids.csv").read_text()
    rows = list(csv.reader(names.splitlines()))[1:]
    dump = "ts,source,id,value\n" + "".join(f"2015-03-01 10:00:00-06,c0-0c1s2,{row[0]},4.5\n" for row in rows)
    records, errors = read(sedc, names, dump)
    assert sedc.lists_names(names) and not sedc.lists_names(dump) and not errors and len(rows) == 1792
    assert [[r.key, r.name, r.unit or ""] for record in records for r in record.readings] == rows
    assert records[0].time.timestamp() == epoch("2015-03-01T16:00:00Z")
    assert records[0].readings[0].location == {"column": 0, "row": 0, "chassis": 1, "slot": 2}


@pytest.mark.parametrize(
    "names",
    [
        "7,CC_T_X,degC\n",
        "id,name,unit\n7,CC_T_X,degC\n",
        'Our ids\n\nNummer;Navn;Enhet\n7;"CC_T_X";degC\n;;\n',
        "units\tname\trow\tscanid\ndegC\tCC_T_X\t1\t7\n",
        " sensor_id | sensor_name | sensor_units\n-----+-----+-----\n   7 | CC_T_X | degC\n(1 row)\n",
    ],
)
def test_scan_ids_in_any_layout_and_an_id_without_a_name(names):
    dump = "Value;ID;Source;TS\n21,5;7;c0-0c0s1n2;2015-03-01 10:00:00\n3;8;c0-0;2015-03-01 10:00:00\n"
    records, errors = read(sedc, names, dump, nodes={"c0-0c0s1n2": "nid6"}, node="head")
    found = [(record.node, r.name, r.value, r.unit) for record in records for r in record.readings]
    assert (found, errors) == ([("nid6", "CC_T_X", 21.5, "degC"), ("", "8", 3, None)], [])


def test_a_list_may_start_with_names_of_another_kind():
    names, dump = "id,name,unit\n6,Inlet,V\n7,CC_T_X,degC\n", "ts,source,id,value\n2015-03-01 10:00:00,c0-0,6,1\n"
    (record,), _ = read(sedc, names, dump)
    assert (record.readings[0].name, record.readings[0].unit) == ("Inlet", "V")


@pytest.mark.parametrize("row", ["x,c0-0,7,1", "T,c0-0,x,1", "T,c0-0,7,NaN", "T,c0-0,7,1,5", 'T,c0-0,7,"1,234"', "T"])
def test_an_invalid_sedc_row_is_reported_and_skipped(row):
    records, errors = read(sedc, f"ts,source,id,value\n{row}\nT,a/b,7,1e30\n".replace("T", "2015-03-01 10:00:00"))
    assert [record.readings[0].value for record in records] == [1e30]
    assert [error[:7] for error in errors] == ["line 2:"]


def test_each_file_is_recognised_by_only_its_own_reader():
    owners = {"ipmitool": [ipmi], "mlxlink": [mlxlink], "sedc": [sedc], "cray_ex": [redfish]}
    for directory in ("public/cray_ex", "public/cray_xc", "public/gpu", "public/node", "recorded/hardware"):
        for path in shared(f"data/{directory}").glob("*.*"):
            expected = next((owner for word, owner in owners.items() if word in f"{directory}/{path.name}"), [])
            assert [r for r in (ipmi, mlxlink, sedc, redfish) if r.recognises(path.read_text()[:65536])] == expected, (
                path
            )


def test_readings_print_as_flat_rows(capsys):
    records, _ = read(ipmi, "Inlet | 20 degrees C | ok\n", node="c1")
    print_sensors(records, Output("json"))
    expected = {"kind": "sensor", "time": "2025-06-15T15:00:00Z", "node": "c1", "name": "Inlet", "value": 20}
    assert json.loads(capsys.readouterr().out).items() >= expected.items()
    print_sensors(records, Output())
    assert capsys.readouterr().out.split()[-5:] == ["c1", "Inlet", "20", "degC", "ok"]

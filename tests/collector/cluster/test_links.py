import json
import random

import pytest

from collector.cluster.links import is_link, ranked_links
from collector.hardware import mlxlink
from collector.node.jobs import NodeJobs
from collector.node.plan import SamplerPlan
from collector.node.record_samplers import NodeContext, create_sampler
from collector.render.hardware_tables import print_links
from collector.render.output import Output
from spool.records.metrics import Metrics
from spool.records.sensor import Reading, Sensor
from spool.records.times import DAY, moment
from tests.collector.hardware.run_reader import read
from tests.support import DATA, T0, shared

SAMPLE = (DATA / "hardware/mlxlink_retyped.json").read_text()
RATE = 10**11
TEXT = """
Operational Info
----------------
State                           : \x1b[32mActive\x1b[0m
Speed                           : IB-NDR
Width                           : 4x

Physical Counters and BER Info
------------------------------
Time Since Last Clear [Min]     : {}
Effective Physical Errors       : 0
Effective Physical BER          : 15E-255
Raw Physical Errors Per Lane    : {}
Raw Physical BER                : 5E-10
"""


def port(seconds, errors, node="c1", **more):
    values = {"symbol_error": errors, "rate": RATE // 8} | more
    return Metrics(moment(T0 + seconds), "lab", node, "infiniband", [], {f"{k}#p:1": v for k, v in values.items()})


def card(seconds, errors, age):
    values = {"raw_errors": errors, "seconds_since_clear": age, "bit_rate": RATE}
    return Sensor(moment(T0 + seconds), "lab", "c1", "mlxlink", [Reading(k, v, None, "p:1") for k, v in values.items()])


def only(*records):
    (link,) = ranked_links(records, "rate")
    return link


def test_the_mlxlink_sample(capsys):
    (record,), complaints = read(mlxlink, SAMPLE)
    assert is_link(record) and not complaints
    print_links([record], Output("json"))
    expected = {"kind": "link", "ber": 5e-10, "basis": "raw", "errors": 34752382, "seconds": 163086, "effective_ber": 0}
    assert json.loads(capsys.readouterr().out).items() >= expected.items()
    values = {reading.name: reading.value for reading in record.readings}
    assert [values[f"raw_ber_lane{n}"] for n in range(4)] == [1e-10, 1e-9, 4e-10, 5e-10]
    record.readings = [reading for reading in record.readings if reading.name != "raw_ber"]
    assert only(record).ber == 5.014e-10


def test_plain_text_is_joined_only_under_a_command_line_that_names_the_link():
    reports = TEXT.format("10.0", "1,2,3,4"), TEXT.format("20.0", "1,2,3,259")
    link = only(*read(mlxlink, "".join(f"# mlxlink -d mlx5_3 -c\n{report}" for report in reports))[0])
    assert (link.link, link.errors, link.seconds, link.ber) == ("mlx5_3:1", 255, 600, 1e-12)
    links = ranked_links(read(mlxlink, "".join(reports), SAMPLE)[0], "rate")
    assert [(link.link, link.ber) for link in links] == [(f"unnamed {n}", 5e-10) for n in (1, 2, 3)]


def test_a_bad_mlxlink_field_costs_only_itself():
    records, complaints = read(mlxlink, TEXT.format("1e308", "1,nan"))
    assert len(complaints) == 2 and "line 1: Raw Physical Errors Per Lane is '1,nan'" in complaints[1]
    assert (only(*records).ber, only(*records).errors) == (5e-10, None)
    with pytest.raises(ValueError, match="no complete report"):
        read(mlxlink, SAMPLE[:300])


def test_the_infiniband_trees(tmp_path):
    files = json.loads(shared("data/public/node/sysfs_tree.json").read_text())["files"]
    h100 = json.loads(shared("data/public/node/infiniband_h100_mlx5_0.json").read_text())
    for name, text in (files | {f"sys/class/infiniband/{name}": text for name, text in h100.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    source = create_sampler(
        SamplerPlan("infiniband", 60, 0, 5, True, {"root": str(tmp_path)}), NodeContext("lab", "c1", NodeJobs(None))
    )
    first = source.take(T0)
    for name, count in (("symbol_error", "40"), ("port_rcv_errors", "17")):
        (tmp_path / "sys/class/infiniband/mlx5_0/ports/1/counters" / name).write_text(count)
    links = ranked_links([first, source.take(T0 + 100)], "rate")
    assert [(link.link, link.ber, link.basis, link.port_rcv_errors) for link in links] == [
        ("mlx5_0:1", 1e-12, "estimated", 3),
        ("mlx4_0:1", None, None, 0),
        ("mlx4_0:2", None, None, None),
    ]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([port(0, 500)], (None, None, 0, False)),
        ([port(0, 5), port(DAY, 9), port(DAY, 9)], (4, DAY, 0, False)),
        ([port(0, 5), port(60, 9), port(120, 2)], (6, 120, 1, False)),
        ([port(0, 5), port(60, 9), port(DAY, 2), port(DAY + 60, 3)], (5, 120, 1, False)),
        ([port(0, 5, port_rcv_data=99), port(60, 8, port_rcv_data=1)], (8, 60, 1, False)),
        ([port(0, 5, port_rcv_data=99), port(60, 5, port_rcv_data=1)], (0, 60, 0, False)),
        ([port(0, 65000), port(60, 65535), port(120, 65535), port(180, 5)], (540, 120, 1, True)),
        ([port(0, 65000), port(60, 65535), port(120, 66000)], (1000, 120, 0, False)),
        ([port(0, 250), port(60, 255), port(120, 255)], (5, 120, 0, False)),
        ([port(0, 0), port(60, 4), port(120, 4, phys_state=2), port(DAY, 4, phys_state=2)], (4, 120, 0, False)),
        ([card(0, 5, 100), card(DAY, 50, 1000)], (50, 1000, 1, False)),
    ],
)
def test_errors_and_their_time(records, expected):
    link = only(*records)
    assert (link.errors, link.seconds, link.resets, link.saturated) == expected
    assert link.ber == (link.seconds and pytest.approx(link.errors / link.seconds / RATE, rel=1e-3, abs=0))


def test_the_boot_time_shows_a_reset_that_the_counters_hide():
    boot = Metrics(moment(T0 + DAY), "lab", "c1", "procstat", [], {"boot_time": T0 + DAY - 100})
    link = only(port(0, 5), boot, port(DAY, 8))
    assert (link.errors, link.seconds, link.resets) == (8, 100, 1)


def test_ranking_and_notes(capsys):
    counts = {"steady": lambda n: 50 * n, "rising": lambda n: max(n - 900, 0), "clean": lambda n: 0}
    counts |= {"full": lambda n: 65535, "healed": lambda n: min(n, 400)}
    records = [port(600 * n, count(n), node, link_downed=255) for n in range(1000) for node, count in counts.items()]
    assert [link.node for link in ranked_links(records, "rate")] == ["full", "steady", "healed", "rising", "clean"]
    trends = [(link.node, link.trend) for link in ranked_links(records, "trend")]
    assert [node for node, _ in trends] == ["rising", "steady", "clean", "healed", "full"]
    assert trends[1:3] == [("steady", 1), ("clean", 1)]
    print_links(records, Output())
    assert capsys.readouterr().out.splitlines()[1].endswith("link_downed saturated, symbol_error saturated")


@pytest.mark.parametrize("seed", range(30))
def test_a_steady_rate_comes_out_whatever_the_clears_reboots_and_gaps(seed):
    rng = random.Random(seed)
    each_second, now, age, ports, cards = rng.randint(1, 9), 0, 1000, [], []
    for _ in range(200):
        ports.append(port(now, min(age * each_second, 65535), port_rcv_data=age * 10**6))
        cards.append(card(now, age * each_second, age))
        step = rng.choice([60, 60, 60, 60, 60, 300])
        now, age = now + step, age + step
        if rng.random() < 0.03 and age > 1000:
            now, age = now + rng.choice([0, DAY]), step
        elif rng.random() < 0.02:
            now, age = now + 3600, age + 3600
    truth, estimated, raw = each_second / RATE, only(*ports), only(*cards)
    assert raw.ber == pytest.approx(truth, rel=1e-3, abs=0) and raw.trend == 1
    assert estimated.resets == raw.resets
    assert estimated.saturated == any(record.values["symbol_error#p:1"] == 65535 for record in ports)
    assert truth * (0.5 if estimated.saturated else 0.999) <= estimated.ber <= truth * 1.001
    both = only(*ports, *cards)
    assert (both.basis, both.ber, both.estimated_ber) == ("raw", raw.ber, estimated.ber)


@pytest.mark.parametrize("seed", range(10))
def test_leaving_out_samples_between_resets_changes_no_total(seed):
    rng, count, records = random.Random(seed), 0, []
    for n in range(100):
        records.append(port(60 * n, count := count + rng.choice([0, 0, 1, 600])))
    thinned = [records[0], *(record for record in records[1:-1] if rng.random() < 0.2), records[-1]]
    whole, part = only(*records), only(*thinned)
    assert (part.ber, part.errors, part.seconds) == (whole.ber, whole.errors, 99 * 60)

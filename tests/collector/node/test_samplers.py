import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from collector.node.plan import SamplerPlan
from collector.node.record_samplers import NodeContext, create_sampler
from tests.support import REPO, T0, drop, envelope, line_of, shared


def source(tree, name):
    return create_sampler(
        SamplerPlan(name, 60, 0, 5, True, {"root": str(tree.root)}), NodeContext("lab", "c1", tree.jobs)
    )


def values(tree, name):
    return source(tree, name).take(T0).values


@pytest.fixture
def exporter(tree):
    """node_exporter's readings, by family, of the files that are put into the tree."""
    directory = shared("data/public/node")
    shutil.copytree(directory / "proc", tree.root / "proc", dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name, text in json.loads((directory / "sysfs_tree.json").read_text())["files"].items():
        tree.write(name, text)
    text = (directory / "expected_node_exporter.prom").read_text()

    def family(prefix):
        found = re.findall(rf"(?m)^node_{prefix}(\w*)(\{{.*\}})? (\S+)$", text)
        return [(name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)) for name, labels, value in found]

    return family


def assert_same(ours, theirs, least):
    assert len(theirs) >= least
    assert {name: ours.get(name) for name in theirs} == pytest.approx(theirs, rel=1e-12)


def test_memory_load_and_cpu_agree_with_node_exporter(tree, exporter):
    assert_same(values(tree, "meminfo"), {n.removesuffix("_bytes"): v for n, _, v in exporter("memory_")}, 40)
    assert_same(values(tree, "vmstat"), {name: value for name, _, value in exporter("vmstat_")}, 7)
    assert_same(values(tree, "loadavg"), {f"load{name}": value for name, _, value in exporter("load")}, 3)
    cpus = {f"{labels['mode']}#cpu{labels['cpu']}": value for _, labels, value in exporter("cpu_seconds_total")}
    assert_same(values(tree, "procstat"), cpus, 64)


def test_disks_agree_with_node_exporter(tree, exporter):
    theirs = {}
    for name, labels, value in exporter("disk_"):
        if name == "discarded_sectors_total":
            name, value = "discarded_bytes", value * 512
        if not re.match("ata_|.*info", name):
            theirs[f"{name.removesuffix('_total').removesuffix('_seconds')}#{labels['device']}"] = value
    assert_same(values(tree, "diskstats"), theirs, 150)


def test_infiniband_agrees_with_node_exporter(tree, exporter):
    def ours(name):
        name = name.removesuffix("_total").removesuffix("_id").replace("physical", "phys")
        name = {"port_transmit_wait": "port_xmit_wait", "rate_bytes_per_second": "rate"}.get(name, name)
        moved = re.fullmatch(r"(legacy_|port_)?(\w+?)_(received|transmitted)(?:_bytes)?", name)
        if not moved:
            return name
        kind, way = moved[2], "rcv" if moved[3] == "received" else "xmit"
        what = kind.replace("cast_", f"cast_{way}_") if "cast" in kind else f"{way}_{kind}"
        return ("port_" if moved[1] else "") + what + ("_64" if moved[1] == "legacy_" and "cast" not in kind else "")

    found = values(tree, "infiniband")
    rows = [row for row in exporter("infiniband_") if row[0] != "info"]
    assert_same(found, {f"{ours(name)}#{labels['device']}:{labels['port']}": value for name, labels, value in rows}, 45)
    assert "VL15_dropped#i40iw0:1" not in found


def test_nfs_and_lustre_on_real_files(tree, exporter):
    tree.write(
        "proc/fs/lustre/llite/scratch-ffff88105db50000/stats", shared("data/public/node/lustre_llite_stats").read_text()
    )
    lustre = {"write_bytes#scratch": 93813797294080, "write_calls#scratch": 89467810, "open#scratch": 136}
    assert_same(values(tree, "lustre"), lustre, 3)
    nfs = {"rpc_retransmissions": 374636, "v3_getattr": 1061909262, "v3_commit": 23729, "v4_read": 51}
    assert_same(values(tree, "nfs"), nfs, 4)


def test_vmstat_declares_as_counters_only_the_values_that_never_fall(tree):
    counters = ["nr_dirtied", "nr_throttled_written", "nr_foll_pin_acquired", "nr_foll_pin_released", "pgfault"]
    tree.write("proc/vmstat", "".join(f"{name} 1\n" for name in ["nr_dirty", "workingset_nodes", *counters]))
    assert source(tree, "vmstat").take(T0).counters == counters


def test_netdev_and_a_wrapping_energy_counter(tree):
    tree.write("proc/net/dev", "head\nhead\n  eth0:12345678901 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16\n")
    record = source(tree, "netdev").take(T0)
    assert (record.values["receive_bytes#eth0"], record.values["transmit_packets#eth0"]) == (12345678901, 10)
    assert record.units == {"receive_bytes": "B", "transmit_bytes": "B"} and len(record.counters) == 16

    rapl, zone = source(tree, "rapl"), "sys/class/powercap/intel-rapl:0"
    assert rapl.take(T0) is None
    tree.write(f"{zone}/name", "package-0\n")
    tree.write(f"{zone}/max_energy_range_uj", "10000000\n")
    for microjoules, joules in [(9_000_000, 9), (1_500_000, 11.5), (2_000_000, 12)]:
        tree.write(f"{zone}/energy_uj", f"{microjoules}\n")
        assert rapl.take(T0).values == {"energy#package-0:0": joules}

    cray = source(tree, "pm_counters")
    assert cray.take(T0) is None
    tree.write("sys/cray/pm_counters/energy", "123456 J 1700000000000000 us\n")
    record = cray.take(T0)
    assert (record.values, record.units, record.counters) == ({"energy": 123456}, {"energy": "J"}, ["energy"])


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        ("meminfi", r"Unknown sampler 'meminfi' \(.*\).* meminfo\b"),
        ("netdev exclud=lo", r"Sampler netdev: unknown key 'exclud'.* exclude\b"),
        ("netdev interval=soon", "Sampler netdev, key interval: (?=.*soon).*duration"),
        ("netdev interval=10ms", "invalid interval 0.01s. Use at least 0.1s"),
        ("netdev timeout=0", "invalid timeout 0s"),
        ("netdev lo", "Invalid --sampler 'netdev lo'. Use 'NAME KEY=VALUE"),
    ],
)
def test_a_mistake_is_a_clear_error(jobspool, sampler, message):
    assert re.search(message, jobspool("sample", "--sampler", sampler, code=2).stderr)


def test_the_plugin_in_the_docs_installs_and_runs(jobspool, tmp_path):
    page = (REPO / "docs/samplers.md").read_text().partition("## Writing a plugin")[2]
    (tmp_path / "plugin").mkdir()
    for name, language in [("count_files.py", "python"), ("pyproject.toml", "toml")]:
        (tmp_path / "plugin" / name).write_text(re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1])
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "site", tmp_path / "plugin"]
    subprocess.run(install, check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert (
        "required key 'directory' is missing"
        in jobspool("sample", "--sampler", "count_files", code=2, env=environment).stderr
    )
    jobspool("sample", "--sampler", f"count_files directory={tmp_path}/plugin suffix=.py", env=environment)
    (record,) = jobspool.records("metrics")
    size = (tmp_path / "plugin/count_files.py").stat().st_size
    assert (record["values"], record["units"]) == ({"files": 1, "size": size}, {"size": "B"})


def test_csv_is_right_when_the_set_of_metrics_changes(jobspool):
    sets = [{"a": 1, "b": 0}, {"b": 2, "c#sda": 3.5, "time": 9}]
    drop(
        jobspool.root,
        "p",
        "a.jsonl",
        *(line_of(envelope("metrics", T0 + n, node="c1", sampler="s", values=v)) for n, v in enumerate(sets)),
    )
    rows = csv.DictReader(io.StringIO(jobspool("cat", "--type", "metrics", "--format", "csv").stdout.decode()))
    assert [[row[name] for name in ("a", "b", "c#sda", "s.time")] for row in rows] == [
        ["1", "0", "", ""],
        ["", "2", "3.5", "9"],
    ]

import csv
import json
import re

import jsonlines
import pytest

from collector.hardware.locations import location_levels, node_at, node_map
from collector.hardware.registers import Decoder
from spool.errors import UsageError
from tests.support import DATA, shared

CASES = json.loads((DATA / "hardware/mce_field_cases.json").read_text())
with jsonlines.open(DATA / "hardware/mcelog_sweep.jsonl") as reader:
    SWEEP = list(reader)
FLAGS = {"overflow": "Error overflow", "enabled": "Error enabled", "context_corrupt": "Processor context corrupt"}
FLAGS |= {"misc_valid": "MCi_MISC register valid", "address_valid": "MCi_ADDR register valid"}
SIMPLE = {"no error": "No Error", "unclassified": "Unclassified", "external": "External error", "FRC": "FRC error"}
SIMPLE |= {"microcode ROM parity": "Microcode ROM parity error", "internal parity": "Internal parity error"}
SIMPLE |= {"internal timer": "Internal Timer error"}
WORDS = {"fetch": "Instruction-Fetch", "originated": "Local-CPU-originated-request", "I/O": "IO"}
WORDS |= {"observed": "Observed-error-as-third-party", "memory": "Memory-access", "other": "Other-transaction"}
MEMORY = {"generic": "GEN", "read": "RD", "write": "WR", "address/command": "AC", "scrub": "MS"}
MEMORY |= {f"unknown ({n})": f"RES{n}" for n in (5, 6, 7)}
decode = Decoder().decode


def mcelog_text(d):
    def word(name, unknown="Unknown"):
        return unknown if d[name].startswith("unknown") else WORDS.get(d[name], d[name].title().replace(" ", "-"))

    match d["error"]:
        case "memory controller" | "memory as cache":
            channel = "unspecified" if d["channel"] is None else d["channel"]
            as_cache = "Memory as cache: " * (d["error"] == "memory as cache")
            return f"{as_cache}MEMORY CONTROLLER {MEMORY[d['request']]}_CHANNEL{channel}_ERR"
        case "cache":  # mcelog counts only a cache's levels from 1
            level = "UNKNOWN" if d["level"] == 3 else f"Level-{d['level'] + 1}"
            return f"{word('transaction')} CACHE {level} {word('request', 'UNKNOWN')} Error"
        case "TLB":
            return f"{word('transaction')} TLB Level-{d['level']} Error"
        case "generic cache":
            return f"Level-{d['level']} Generic cache hierarchy error"
        case "bus":
            timeout = "Request-timed-out" if d["timeout"] else "Request-did-not-timeout"
            words = f"{word('participation')} {word('request', 'UNKNOWN')} {word('space')}"
            return f"BUS error: -1 0 Level-{d['level']} {words} {timeout}"
        case "internal unclassified":
            return f"Internal unclassified error: {d['code']:x}"
    return f"Unknown Error {d['code']:x}" if d["error"].startswith("unknown") else SIMPLE[d["error"]]


def test_intel_status_registers_are_decoded_as_by_mcelog():
    for case in SWEEP + CASES["intel"]:
        d = decode({"status": int(case["status"], 16)}, {"kind": "mce", "vendor": "intel"})
        expected = [line.removeprefix("MCA: ") for line in case["mcelog"]]
        assert d["valid"] and d["uncorrected"] == ("Uncorrected error" in expected), case
        assert {name for name in FLAGS if d[name]} == {name for name, text in FLAGS.items() if text in expected}, case
        if not d["context_corrupt"]:  # otherwise mcelog does not print them
            assert (d["signalled"], d["action_required"]) == tuple(
                bool({w, "SRAR"} & {*expected}) for w in ("SRAO", "AR")
            )
        assert d["filtered"] == any("filtering" in line for line in expected), case
        assert mcelog_text(d) in expected, case


def test_amd_and_aer_bits_match_published_reports():
    names = {"overflow": {"overflow", "Over"}, "corrected_ecc": {"CECC"}}
    for case in CASES["amd"]:
        d = decode({"status": int(case["status"], 16)}, {"kind": "mce", "vendor": "amd"})
        assert {name: d[name] for name in names} == {
            name: bool(expected & {*case["flags"]}) for name, expected in names.items()
        }
        assert not d["uncorrected"] and "corrected_count" not in d
        assert "SyndV" not in case["flags"] or (d["syndrome_valid"], d["scrub"]) == (True, "Scrub" in case["flags"])
    words = {"0": "receiver error", "6": "bad TLP", "7": "bad DLLP", "12": "replay timeout"}
    for case in CASES["aer_correctable"]:
        active = int(case["status"], 16) & ~int(case["mask"], 16)
        assert decode({"active": active}, {"kind": "aer", "severity": "corrected"}) == {
            "errors": [words[n] for n in case["bits"]]
        }
    assert decode({"active": 1 << 20 | 8}, {"kind": "aer", "severity": "fatal"})["errors"] == [
        "unknown (bit 3)",
        "unsupported request",
    ]


def test_a_site_adds_a_map_with_no_code(jobspool, tmp_path):
    (log := tmp_path / "hwerr").write_text("2015-04-24 08:16:06 | HWERR[c1-0c2s8a0n3][7]:0x6718:State:Info1=0xff29\n")
    text = 'applies = { kind = "hwerr", code = 0x6718 }\nregister = "Info1"\n[[cases]]\nset.severity = "warning"\n'
    (path := tmp_path / "own.toml").write_text(
        text + '[fields]\nlanes = "15:8"\nstate = { bits = "7:0", values = { 0x29 = "L0" } }'
    )
    (row,) = jobspool.rows("hardware", log, "--map", path)
    assert (row["decoded"]["lanes"], row["decoded"]["state"], row["severity"]) == (255, "L0", "warning")
    assert (row["registers"], row["node"]) == ({"code": "0x6718", "Info1": "0xff29"}, "c1-0c2s8n3")
    path.write_text(text + '[fields]\nlanes = "64:8"')
    assert (
        f"Invalid register map {path}: field lanes: bits is '64:8'"
        in jobspool("hardware", log, "--map", path, code=2).stderr
    )


def test_published_hwerr_lines(jobspool):
    path = shared("data/public/cray_xc/hwerr.txt")
    rows = jobspool.rows("hardware", path, "--timezone", "America/Chicago")
    assert [row["raw"] for row in rows] == path.read_text().splitlines()
    assert (rows[0]["time"], rows[0]["severity"], rows[0]["status"]) == ("2015-04-24T13:15:33Z", "corrected", "0x5b03")
    assert rows[4]["location"] == {"column": 0, "row": 0, "chassis": 1, "slot": 8, "aries": 0, "nic": 0}
    assert (rows[4]["message"], rows[4]["registers"]["Info1"]) == ("Current state of the LTSSM", "0x202020000d001e29")


def test_published_cnames_keep_every_number():
    for name in shared("data/public/cray_xc/cnames.txt").read_text().split():
        assert list(location_levels(name).values()) == list(map(int, re.findall("[0-9]+", name)))


def test_locations_are_mapped_to_nodes():
    assert location_levels("x3000c0s19b1n0") == {"cabinet": 3000, "chassis": 0, "slot": 19, "controller": 1, "node": 0}
    assert (location_levels("x1000c7r3b0")["switch"], location_levels("x1c8"), location_levels("c1-4x")) == (3, {}, {})
    nodes = node_map(["10.128.0.2 nid00001 c0-0c0s0n1 # a hosts file", "x1c0s0b0n1,gpu7"])
    places = ("c0-0c0s0a0n1", "x1c0s0b0n1p0", "c0-0c0s0a0l12", "c0-0c0s0n2")
    assert [node_at(name, nodes) for name in places] == ["nid00001", "gpu7", "", "c0-0c0s0n2"]


def test_published_xids(jobspool):
    lines, catalogue = shared("data/public/gpu/xid_lines.txt"), shared("data/public/gpu/xid_catalog.csv")
    rows = jobspool.rows("hardware", lines, catalogue)
    names = {int(row["xid"]): row["mnemonic"] for row in csv.DictReader(catalogue.read_text().splitlines())}
    for row, line in zip(rows, lines.read_text().splitlines(), strict=True):
        xid = int(line.split("): ")[1].partition(",")[0])
        assert (row["decoded"]["xid"], row["decoded"].get("mnemonic"), row["time"]) == (xid, names.get(xid), None)
        assert f"{row['component']})" in line and line.endswith(row["message"]) and "pid=" not in row["message"]
        assert (row["severity"] == "fatal") == (" Fatal " in line or xid == 79)
    assert [row["decoded"]["error"] for row in rows if row["decoded"]["xid"] == 99999] == ["unknown (99999)"]
    rows = jobspool.rows("hardware", shared("data/public/gpu/dmesg-with-xid-119.log"), "--timezone", "UTC")
    assert [(row["time"][11:], row["decoded"]["pid"], row["decoded"]["command"]) for row in rows[::4]] == [
        ("16:24:18Z", 2024380, "nvidia-smi"),
        ("16:30:13Z", 1240590, "gpud"),
    ]
    assert len(rows) == 5


@pytest.mark.parametrize(("status", "channel"), [("900000400009008f", None), ("8c00004000010092", 2)])
def test_a_machine_checks_row(jobspool, status, channel):
    line = f"mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 9: {status}".encode()
    row = json.loads(jobspool("hardware", "-", "--format", "json", input=line).stdout)
    flags = [row["decoded"][name] for name in ("valid", "overflow", "uncorrected", "context_corrupt")]
    assert (row["kind"], row["status"], row["decoded"]["channel"]) == ("mce", f"0x{status}", channel)
    assert json.dumps(flags) == "[true, false, false, false]"


@pytest.mark.parametrize(
    ("applies", "rest", "expected"),
    [
        ('kind = "hwer"', 'register = "code"', "invalid kind 'hwer'. Use one of"),
        ('code = "0x6718"', 'register = "code"', "Remove the quotes"),
        ('kind = "hwerr"', 'register = "info1"', "code, Info1"),
        ("", 'register = "code"\nfields.severity = { bits = 1, values = { 1 = "Fatal" } }', "invalid severity 'Fatal'"),
    ],
)
def test_a_mistake_that_would_make_a_map_do_nothing_is_an_error(tmp_path, applies, rest, expected):
    (tmp_path / "own.toml").write_text(f"applies = {{ {applies} }}\n{rest}\n")
    with pytest.raises(UsageError, match=expected):
        Decoder([tmp_path])

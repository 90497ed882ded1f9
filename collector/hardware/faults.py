"""What each line of a log says of a fault, and the record that a fault's lines make together. Pure."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from collector.hardware.context import Context
from collector.hardware.lines import Line
from collector.hardware.locations import levels, node_at
from collector.hardware.registers import UNKNOWN, Decoder
from slurm.membership import job_of_cgroup
from spool.records.hardware import SEVERITIES, Decoded, Hardware
from spool.records.times import moment

_HEX = "(?:0x)?[0-9a-fA-F]{1,16}"
_PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
_MCE = r"(?P<by>(?:mce: )?\[Hardware Error\]|EDAC [\w ]*MC\d+): "
_AER = rf"[\w-]+ (?P<device>{_PCI}): +(?:AER: +)?"
_REGISTER = re.compile(rf"\b(TSC|ADDR|MISC|SYND|IPID|PPIN|Addr|Syndrome):? ({_HEX})\b")
_ALIASES = {"addr": "address", "synd": "syndrome"}
_VENDORS = {"0": "intel", "2": "amd", "9": "amd"}
_SUMMED_UP = ("error", "errors", "request", "transaction")
_DIGITS = {("mce", "status"): 16, ("aer", "status"): 8, ("aer", "mask"): 8}


class Said(Struct):
    """One line's part of a fault. A line that does not `open` one only adds to the last of its kind."""

    kind: str
    opens: bool = True
    #: Whether more lines may follow.
    goes_on: bool = True
    by: str = ""
    component: str = ""
    severity: str = UNKNOWN
    message: str = ""
    count: int | None = None
    time: int | None = None
    job_id: str | None = None
    registers: dict[str, int] = {}
    facts: Decoded = {}


def _check(m: re.Match[str]) -> Said:
    facts: Decoded = {"cpu": int(m["cpu"]), "bank": int(m["bank"])}
    facts |= {"vendor": "amd"} if "_STATUS" in m[0] else {}
    return Said("mce", by=m["by"], component=f"cpu{m['cpu']}", registers={"status": int(m["status"], 16)}, facts=facts)


def _check_detail(m: re.Match[str]) -> Said | None:
    text, said = m["text"], Said("mce", opens=False, by=m["by"])
    said.registers = {_ALIASES.get(k.lower(), k.lower()): int(value, 16) for k, value in _REGISTER.findall(text)}
    if cpu := re.match(rf"PROCESSOR (\d+):({_HEX}) TIME (\d{{1,10}}) SOCKET (\d{{1,5}})", text):
        said.time = int(cpu[3]) or None
        said.facts = {"vendor": _VENDORS.get(cpu[1], UNKNOWN), "cpuid": cpu[2], "socket": int(cpu[4])}
    elif unit := re.match(r"(.*) Ext(?:\.|ended) Error Code: \d+(?:, (.*?))?\.?$", text):
        said.message = ": ".join(filter(None, unit.groups()))
    return said if said.registers or said.facts or said.message or text.startswith(("RIP ", "cache level")) else None


def _edac(m: re.Match[str]) -> Said:
    said = Said("edac", component=f"mc{m['mc']}/{m['label']}", message=m["what"] or "error", count=int(m["count"] or 1))
    said.severity, said.facts = "corrected" if m["class"] == "CE" else "uncorrected", {"controller": int(m["mc"])}
    for name, value in re.findall(
        r"\b(csrow|channel|slot|page|offset|syndrome):(0x[0-9a-f]{1,16}|\d{1,9})\b", m["rest"]
    ):
        if value.startswith("0x"):
            said.registers[name] = int(value, 16)
        else:
            said.facts[f"edac_{name}"] = int(value)
    said.facts["dimm"] = m["label"]
    return said


def _aer(m: re.Match[str]) -> Said:
    words = m["severity"].lower()
    severity = "corrected" if words.startswith("correct") else "fatal" if "(fatal" in words else "uncorrected"
    return Said("aer", component=m["device"], severity=severity, facts={"layer": m["layer"]})


def _aer_status(m: re.Match[str]) -> Said:
    status, mask = int(m["status"], 16), int(m["mask"], 16)
    registers = {"status": status, "mask": mask, "active": status & ~mask}
    return Said(
        "aer", False, False, component=m["device"], registers=registers, facts={"device_id": m.groupdict().get("id")}
    )


def _aer_by_firmware(m: re.Match[str]) -> Said:
    """It is a corrected one unless a line on its severity follows."""
    said = _aer_status(m)
    said.opens, said.goes_on, said.severity = True, True, "corrected"
    return said


def _aer_severity(m: re.Match[str]) -> Said:
    return Said("aer", False, False, component=m["device"], registers={"fatal_mask": int(m["mask"], 16)})


def _xid(m: re.Match[str]) -> Said:
    said = Said("xid", goes_on=False, component=m["device"].lower(), message=m["text"])
    said.registers, said.facts = {"xid": int(m["xid"])}, {"xid": int(m["xid"])}
    if re.fullmatch("[0-9]{1,9}", m["pid"] or ""):
        said.facts |= {"pid": int(m["pid"]), "command": m["name"]}
    if told := re.search(r"\b(Fatal|Nonfatal) +XC", m["text"]):
        said.severity = "fatal" if told[1] == "Fatal" else "warning"
    return said


def _kill(m: re.Match[str]) -> Said:
    job = job_of_cgroup(f"0::{m['cgroup']}")
    said = Said("oom", component="memory", severity="warning", job_id=str(job) if isinstance(job, int) else None)
    if pid := re.search(r",pid=([0-9]{1,9})\b", m.string):
        said.facts = {"pid": int(pid[1])}
    elif m.string.startswith("Tasks"):
        said.facts = {"group": True}
    return said


def _killed(m: re.Match[str]) -> Said:
    said = Said("oom", opens=False, component="memory", severity="warning")
    said.message, said.facts = f"{m['name']} was killed for memory", {"pid": int(m["pid"]), "command": m["name"]}
    said.facts |= {"resident_kb": int(m["kb"])} if m["kb"] else {}
    return said


def _hwerr(m: re.Match[str]) -> Said:
    text = re.split(r":Info\d=", m["text"])[0]
    said = Said("hwerr", goes_on=False, component=m["place"], message=text)
    infos = re.findall(rf":(Info\d)=({_HEX})\b", m["text"])
    said.registers = {"code": int(m["code"], 16)} | {name: int(value, 16) for name, value in infos}
    said.facts = {"code": said.registers["code"], "sequence": int(m["number"])}
    if told := re.search(r"(?i)\b(un|non[- ]?|not )?correct(?:able|ed)\b", text):
        said.severity = "uncorrected" if told[1] else "corrected"
    return said


_CPU, _BANK = r"(?P<cpu>\d{1,6})", r"(?P<bank>\d{1,4})"
_LINES: dict[str, Callable[[re.Match[str]], Said | None]] = {
    rf"NVRM: Xid \((?:PCI:)?(?P<device>{_PCI})[^)]*\): (?P<xid>\d{{1,9}}),? ?"
    r"(?:pid=(?P<pid>[^,]*), (?:name=(?P<name>[^,]*), )?)?(?P<text>.*)": _xid,
    rf"{_MCE}CPU {_CPU}: Machine Check[\w ]*: \w+ Bank {_BANK}: (?P<status>{_HEX})\b": _check,
    rf"{_MCE}CPU: ?{_CPU}\s.*?MC{_BANK}_STATUS\[[^\]]*\]: (?P<status>{_HEX})\b": _check,
    r"EDAC MC(?P<mc>\d{1,4}): (?:(?P<count>\d{1,9}) )?(?P<class>CE|UE) "
    r"(?:(?P<what>.{0,80}?) )??on (?P<label>.{1,200}?) \((?P<rest>.*)": _edac,
    rf"{_MCE}(?P<text>.*)": _check_detail,
    rf"{_AER}PCIe Bus Error: severity=(?P<severity>[^,]+), type=(?P<layer>[^,]+)": _aer,
    rf"{_AER}device \[(?P<id>\w+:\w+)\] error status/mask=(?P<status>{_HEX})/(?P<mask>{_HEX})\b": _aer_status,
    rf"{_AER}aer_status: (?P<status>{_HEX}), aer_mask: (?P<mask>{_HEX})\b": _aer_by_firmware,
    rf"{_AER}aer_uncor_severity: (?P<mask>{_HEX})\b": _aer_severity,
    r"oom-kill:constraint=(?:.*?,task_memcg=)?(?P<cgroup>[^,]*)": _kill,
    r"Tasks? in (?P<cgroup>\S+) (?:killed as a result of limit|are going to be killed)": _kill,
    r"(?:.*ut of memory[^:]*: )?Killed process (?P<pid>\d{1,9}) \((?P<name>.{0,64}?)\)"
    r"(?:,? total-vm|, UID|$)(?:.*anon-rss:(?P<kb>\d{1,15})kB)?": _killed,
    r"HWERR\[(?P<place>[\w-]+)\]\[(?P<number>\d{1,15})\]:(?P<code>0x[0-9a-fA-F]{1,8}):(?P<text>.*)": _hwerr,
}
_READERS = [(re.compile(pattern, re.ASCII).match, read) for pattern, read in _LINES.items()]


def said_by(text: str) -> Said | None:
    return next((read(match) for matches, read in _READERS if (match := matches(text))), None)


class Fault(Struct):
    """It can be stored between two readings of a log."""

    parts: list[tuple[Line, Said]]
    rank: int
    #: When a reader last added to it.
    touched: float = 0

    def value(self, name: str) -> Any:
        """The first that a line gives."""
        for _, said in self.parts:
            if (value := getattr(said, name)) not in (None, "", UNKNOWN):
                return value
        return None

    @property
    def registers(self) -> dict[str, int]:
        return {name: value for _, said in self.parts for name, value in said.registers.items()}

    @property
    def kind(self) -> str:
        return "mce" if any(said.kind == "mce" for _, said in self.parts) else self.parts[0][1].kind


def _check_severity(decoded: Decoded) -> str:
    if not decoded.get("valid"):
        return UNKNOWN
    if decoded.get("uncorrected"):
        return "fatal" if decoded.get("context_corrupt") else "uncorrected"
    return "uncorrected" if decoded.get("deferred") else "corrected"


def record_of(fault: Fault, decoder: Decoder, context: Context, log: str) -> Hardware:
    (first, _), kind, registers = fault.parts[0], fault.kind, fault.registers
    facts: Decoded = {"vendor": "intel"} if kind == "mce" else {}
    facts |= {name: value for _, said in fault.parts[::-1] for name, value in said.facts.items() if value is not None}
    time, severity = first.time or fault.value("time"), fault.value("severity")
    if "fatal_mask" in registers:
        severity = "fatal" if registers["fatal_mask"] & registers.get("active", 0) else "uncorrected"
    record = Hardware(moment(time or int(context.modified)), context.cluster, first.host or context.node, kind)
    record.decoded = decoded = facts | decoder.decode(registers, facts | {"kind": kind, "severity": severity})
    if kind == "xid":
        decoded |= context.names.get("xid", {}).get(facts["xid"], {})
    judged = decoded.pop("severity", None) or (_check_severity(decoded) if kind == "mce" else None)
    record.severity = str(judged if judged in SEVERITIES else severity or UNKNOWN)
    # EDAC knows which module it was, and a machine check only the CPU that noticed.
    dimm = next((said for _, said in fault.parts if said.kind == "edac"), None)
    record.component = dimm.component if dimm else fault.value("component")
    if kind == "hwerr":
        record.location, record.node = levels(record.component or ""), node_at(record.component or "", context.nodes)
    words = (value if isinstance(value, list) else [value] for name in _SUMMED_UP if (value := decoded.get(name)))
    record.message = fault.value("message") or ", ".join(str(word) for some in words for word in some) or None
    counted = decoded.get("corrected_count")
    record.count = first.repeats * (fault.value("count") or (counted if isinstance(counted, int) else 0) or 1)
    record.registers = {name: f"0x{value:0{_DIGITS.get((kind, name), 1)}x}" for name, value in registers.items()}
    record.status = record.registers.get("status") or record.registers.get("code")
    record.job_id, record.uptime_seconds, record.time_estimated = fault.value("job_id"), first.uptime, not time
    record.raw, record.log, record.rank = "\n".join(line.raw for line, _ in fault.parts), log, fault.rank
    return record
